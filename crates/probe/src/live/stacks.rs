//! The names on the stack of a thread that stands at a hit.

use std::rc::Rc;

use arcprof_collect::{Assembler, Collector, LiveProcess, StackSample, ThisMachine};
use arcprof_linux::procfs::Memory;
use arcprof_symbols::DebugSearch;
use rustc_hash::FxHashMap;

use super::hit::Hit;

/// Each keeps a descriptor.
const MOST_PROCESSES: usize = 256;

pub struct Stacks {
    pub collector: Collector,
    pub assembler: Assembler,
    processes: FxHashMap<u32, (Rc<Memory>, LiveProcess)>,
    /// By the collector's numbers.
    names: FxHashMap<u32, Rc<[String]>>,
}

impl Stacks {
    pub fn new(search: &DebugSearch) -> Self {
        let collector = Collector::new(Vec::new(), Box::new(ThisMachine), search.clone());
        let (processes, names) = Default::default();
        Self { collector, assembler: Assembler::new(search.clone()), processes, names }
    }

    /// Innermost first. `None` if the thread has gone on.
    pub fn of(&mut self, hit: &Hit) -> Option<Rc<[String]>> {
        let (registers, task) = ((hit.registers)()?, hit.task);
        // The memory of an earlier program reads as empty.
        let is_current = |(memory, _): &(Rc<Memory>, _)| {
            registers.sp().is_some_and(|sp| memory.word(sp).is_ok())
        };
        if !self.processes.get(&task.pid).is_some_and(is_current) {
            let memory = Rc::new(Memory::for_reading(task.tid).ok()?);
            if self.processes.len() >= MOST_PROCESSES {
                self.processes.clear();
            }
            self.processes.insert(task.pid, (memory.clone(), LiveProcess::new(Some(memory))));
        }
        let stack =
            self.processes.get_mut(&task.pid)?.1.unwind(task, registers, &mut self.collector);
        (hit.registers)()?;
        let sample =
            StackSample { metric: 0, task, time_ns: 0, weight: 0, kernel: &[], user: None };
        let number = self.collector.place(&sample, &stack.frames, stack.ending).stack;
        let names = self.names.entry(number).or_insert_with(|| {
            self.assembler.add(self.collector.take_batch());
            self.assembler.functions_in(number).into()
        });
        // What is inlined at a function's first instruction has not been called yet.
        let names = match names.iter().position(|name| *name == hit.site.site.function) {
            Some(first @ 1..) if names[0] != hit.site.site.function => names[first..].into(),
            _ => names.clone(),
        };
        if self.collector.stacks.is_empty() {
            self.names.clear();
        }
        Some(names)
    }
}

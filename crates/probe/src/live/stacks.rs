//! The names on the stack of a thread that stands at a hit.

use std::rc::Rc;

use arcprof_collect::{Assembler, Collector, LiveProcess, StackSample, ThisMachine, UserStack};
use arcprof_linux::Task;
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
        if let Some(names) = (hit.recorded_stack)() {
            return Some(names);
        }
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
        Some(self.names(task, &[], &stack, &hit.site.site.function))
    }

    /// Of a stack whose innermost function is `function`, or one that is inlined at its start.
    pub fn names(
        &mut self,
        task: Task,
        kernel: &[u64],
        user: &UserStack,
        function: &str,
    ) -> Rc<[String]> {
        let sample = StackSample { metric: 0, task, time_ns: 0, weight: 0, kernel };
        let number = self.collector.place(&sample, &user.frames, user.ending).stack;
        let names = self.names.get(&number).cloned().unwrap_or_else(|| {
            self.catch_up();
            let names: Rc<[String]> = self.assembler.functions_in(number).into();
            self.names.extend((!self.collector.stacks.is_empty()).then(|| (number, names.clone())));
            names
        });
        // What is inlined at a function's first instruction has not been called yet.
        match names.iter().position(|name| name == function) {
            Some(first @ 1..) => names[first..].into(),
            _ => names,
        }
    }

    /// Passes on what the collector has gathered, which also has it forget processes that have ended.
    pub fn catch_up(&mut self) {
        self.assembler.add(self.collector.take_batch());
        if self.collector.stacks.is_empty() {
            self.names.clear();
        }
    }
}

//! Follows what the profiled processes do, and reduces each sample to a stack that is stored once.

mod kernel;
mod mappings;
mod renewal;
mod samples;

use std::collections::BTreeSet;

use arcprof_profile::{Metric, ModuleKind, Run, Thread};
use arcprof_symbols::DebugSearch;
use rustc_hash::FxHashMap;

use crate::batch::{Batch, CallFrames, RawStack};
use crate::images::{Finder, ImageId, Images};
use crate::kernel::RunningKernelCode;
use crate::processes::{AddressSpace, Process, Task, ThreadState};
use crate::unsampled::Unsampled;

/// Past this many stacks the collector starts afresh, so that a long run does not fill memory.
const STACKS_REMEMBERED: usize = 1 << 15;

/// Events must arrive in the order in which they happened.
pub struct Collector {
    pub run: Run,
    pub metrics: Vec<Metric>,
    pub images: Images,
    processes: FxHashMap<u32, Process>,
    /// The parts of the kernel of which the source has told.
    kernel_parts: AddressSpace,
    /// Made when it is first needed.
    running_kernel: Option<RunningKernelCode>,
    pub stacks: FxHashMap<RawStack, u32>,
    pub batch: Batch,
    /// Whether it has ever had several.
    has_several_processes: bool,
    has_several_threads: bool,
    /// Only if the sampler tells of each thread's CPU time.
    pub unsampled: Option<Unsampled>,
    /// The `-pg` images that were mapped in a process without the runtime.
    uncounted: BTreeSet<ImageId>,
    /// The images in the stacks of the batches that were taken.
    sampled: BTreeSet<ImageId>,
    /// Only if calls are probed. Whoever takes them must give each its labels, in some batch.
    pub call_frames: Option<Vec<CallFrames>>,
    next_number: u64,
    /// Whence samples are timed, if that is known on the monotonic clock.
    pub origin_ns: Option<u64>,
}

impl Collector {
    pub fn new(metrics: Vec<Metric>, finder: Box<dyn Finder>, search: DebugSearch) -> Self {
        let (run, processes, stacks, batch, uncounted) = Default::default();
        Self {
            run,
            metrics,
            images: Images::new(finder, search),
            processes,
            kernel_parts: AddressSpace::default(),
            running_kernel: None,
            stacks,
            batch,
            has_several_processes: false,
            has_several_threads: false,
            unsampled: None,
            uncounted,
            sampled: BTreeSet::new(),
            call_frames: None,
            next_number: 0,
            origin_ns: None,
        }
    }

    /// `parent` has started a thread or a process.
    pub fn started(&mut self, parent: Task, child: Task) {
        self.seek_command_line(parent.pid);
        let process = self.processes.entry(parent.pid).or_default();
        let thread =
            ThreadState { name: Some(process.describe(parent).name), ..ThreadState::default() };
        if child.pid == parent.pid {
            process.threads.insert(child.tid, thread);
        } else {
            let threads = [(child.tid, thread)].into_iter().collect();
            let copy = Process {
                space: process.space.clone(),
                name: process.name.clone(),
                command_line: process.command_line.clone(),
                command_line_attempts: 0,
                threads,
                inherited_code: self.images.generated_by(parent.pid).or(process.inherited_code),
            };
            self.replace(child.pid, Some(copy));
        }
    }

    /// The process has replaced its program, and has mapped nothing of the new one yet.
    pub fn executed(&mut self, task: Task, name: &str) {
        self.replace(task.pid, Some(Process::default()));
        self.named(task, name);
    }

    /// For a source that does not tell an exec from a main thread's new name.
    pub fn may_have_executed(&mut self, task: Task, name: &str) {
        let space = self.processes.entry(task.pid).or_default().space.clone();
        self.replace(task.pid, Some(Process { space, ..Process::default() }));
        self.named(task, name);
    }

    pub fn named(&mut self, task: Task, name: &str) {
        let process = self.processes.entry(task.pid).or_default();
        if task.tid == task.pid && process.name.is_empty() {
            process.name = name.to_owned();
        }
        let thread = process.threads.entry(task.tid).or_default();
        thread.name = Some(name.to_owned());
        // A thread usually names itself just after its first samples.
        if let Some(index) = thread.in_batch {
            self.batch.threads[index as usize].name = name.to_owned();
        }
    }

    pub fn set_command_line(&mut self, pid: u32, line: &str) {
        let process = self.processes.entry(pid).or_default();
        process.command_line = line.into();
        for index in process.threads.values().filter_map(|thread| thread.in_batch) {
            self.batch.threads[index as usize].command_line = process.command_line.clone();
        }
    }

    /// A process has none in the middle of an exec, and a kernel thread never has one.
    fn seek_command_line(&mut self, pid: u32) {
        const MOST_ATTEMPTS: u8 = 8;
        let process = self.processes.entry(pid).or_default();
        if process.command_line.is_empty() && process.command_line_attempts < MOST_ATTEMPTS {
            process.command_line_attempts += 1;
            let name = process.threads.get(&pid).and_then(|main| main.name.as_ref());
            let line = self.images.finder.command_line(pid, name.unwrap_or(&process.name));
            line.inspect(|line| self.set_command_line(pid, line));
        }
    }

    /// The thread is forgotten at the next batch, since a last sample may follow its exit.
    pub fn exited(&mut self, task: Task) {
        if let Some(thread) =
            self.processes.get_mut(&task.pid).and_then(|process| process.threads.get_mut(&task.tid))
        {
            thread.has_exited = true;
        }
    }

    pub fn has_exited(&self, task: Task) -> bool {
        let thread = self.processes.get(&task.pid).and_then(|it| it.threads.get(&task.tid));
        thread.is_some_and(|thread| thread.has_exited)
    }

    /// The processes that have a thread left.
    pub fn running(&self) -> impl Iterator<Item = u32> {
        let is_running =
            |process: &Process| process.threads.values().any(|thread| !thread.has_exited);
        self.processes.iter().filter(move |(_, process)| is_running(process)).map(|(&pid, _)| pid)
    }

    /// What is known of a thread, which may have been forgotten.
    pub fn describe(&mut self, task: Task) -> Thread {
        let known =
            self.processes.get(&task.pid).is_some_and(|it| it.threads.contains_key(&task.tid));
        if !known {
            return Thread { pid: task.pid, tid: task.tid, ..Thread::default() };
        }
        self.seek_command_line(task.pid);
        self.processes.entry(task.pid).or_default().describe(task)
    }

    /// Whose the CPU time is that the kernel tells of for no thread: it stops doing so before a
    /// thread has freed its memory, and when one gains privileges.
    pub fn owner_of_the_rest(&mut self) -> Thread {
        let is_one_process = self.processes.len() == 1 && !self.has_several_processes;
        match self.processes.iter_mut().next().filter(|_| is_one_process) {
            Some((&pid, process)) if !self.has_several_threads && process.threads.len() <= 1 => {
                process.describe(Task { pid, tid: pid })
            }
            Some((&pid, process)) => {
                let (name, process_name) = ("[exiting threads]".into(), process.name.clone());
                Thread { pid, name, process_name, ..Thread::default() }
            }
            None => {
                let name = String::from("[exiting or privileged processes]");
                Thread { process_name: name.clone(), name, ..Thread::default() }
            }
        }
    }

    pub fn take_batch(&mut self) -> Batch {
        let mut ended = Vec::new();
        self.has_several_processes |= self.processes.len() > 1;
        for (&pid, process) in &mut self.processes {
            self.has_several_threads |= process.threads.len() > 1;
            let had_threads = !process.threads.is_empty();
            process.threads.retain(|_, thread| !thread.has_exited);
            process.threads.values_mut().for_each(|thread| thread.in_batch = None);
            ended.extend((had_threads && process.threads.is_empty()).then_some(pid));
        }
        ended.into_iter().for_each(|pid| self.replace(pid, None));
        self.batch.drop_unsampled_threads();
        self.images.code_lists.look();

        let images = self.images.take_new();
        self.sampled.extend(images_in(&self.batch));
        let next =
            Batch { renumbers_stacks: self.stacks.len() > STACKS_REMEMBERED, ..Batch::default() };
        if next.renumbers_stacks {
            self.stacks.clear();
        }
        Batch {
            run: self.run.clone(),
            metrics: self.metrics.clone(),
            images,
            listed: std::mem::take(&mut self.images.code_lists.news),
            looked_ns: self.images.code_lists.looked_ns(),
            origin_ns: self.origin_ns,
            ..std::mem::replace(&mut self.batch, next)
        }
    }

    fn replace(&mut self, pid: u32, new: Option<Process>) {
        self.images.forget_process(pid);
        let old = match new {
            Some(new) => self.processes.insert(pid, new),
            None => self.processes.remove(&pid),
        };
        self.uncounted.extend(old.iter().flat_map(|old| lacking_runtime(old, &self.images)));
    }

    /// The `-pg` images that ran without the runtime, or that have samples and are not among `counted`.
    pub fn uncounted_images(&self, counted: &BTreeSet<ImageId>) -> BTreeSet<ImageId> {
        /// A process that has only its program, the loader and the vDSO may yet load the runtime.
        const MAPPED_BY_EXEC: usize = 3;
        let loaded =
            self.processes.values().filter(|it| it.space.images().count() > MAPPED_BY_EXEC);
        let current = loaded.flat_map(|process| lacking_runtime(process, &self.images));
        let sampled = self.sampled.iter().copied().chain(images_in(&self.batch));
        let silent = sampled
            .filter(|image| self.images.get(*image).wants_counting && !counted.contains(image));
        self.uncounted.iter().copied().chain(current).chain(silent).collect()
    }
}

fn images_in(batch: &Batch) -> impl Iterator<Item = ImageId> {
    batch.stacks.iter().filter_map(|stack| Some(stack.frame.place()?.image))
}

fn lacking_runtime(process: &Process, images: &Images) -> impl Iterator<Item = ImageId> {
    let has_runtime = process
        .space
        .images()
        .any(|image| images.get(image).image.module.kind == ModuleKind::Runtime);
    process.space.images().filter(move |&image| !has_runtime && images.get(image).wants_counting)
}

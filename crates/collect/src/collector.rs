//! Follows what the profiled processes do, and reduces each sample to a stack that is stored once.

use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use arcprof_linux::procfs::MappedFile;
use arcprof_profile::{Amount, Metric, Module, ModuleAddress, ModuleKind, Run, Thread};
use arcprof_symbols::unwind::{CodeMap, Ending, Registers, StackCopy, StackMemory, unwind};
use arcprof_symbols::{Binary, CodePointer, DebugSearch, RuntimeAddress};
use rustc_hash::FxHashMap;

use crate::batch::{Batch, CallFrame, CallFrames, ImageAddress, RawFrame, RawSample, RawStack};
use crate::images::{Excerpts, Finder, ImageId, Images, Names};
use crate::processes::{AddressSpace, Mapping, Process, ProcessCode, Task, ThreadState};
use crate::stack::UserStack;
use crate::unsampled::Unsampled;

/// Past this many stacks the collector starts afresh, so that a long run does not fill memory.
const STACKS_REMEMBERED: usize = 1 << 15;

pub struct StackSample<'a> {
    /// An index into the collector's metrics.
    pub metric: usize,
    pub task: Task,
    /// Since the recording began.
    pub time_ns: u64,
    pub weight: u64,
    /// The kernel's frames, innermost first.
    pub kernel: &'a [u64],
    /// The registers and stack in user mode, which a kernel thread lacks.
    pub user: Option<(Registers, StackCopy<'a>)>,
}

/// Events must arrive in the order in which they happened.
pub struct Collector {
    pub run: Run,
    pub metrics: Vec<Metric>,
    pub images: Images,
    processes: FxHashMap<u32, Process>,
    /// Where a source lists none, the whole kernel is `Images::KERNEL`.
    kernel_parts: AddressSpace,
    pub stacks: FxHashMap<RawStack, u32>,
    pub batch: Batch,
    images_sent: usize,
    pointers: Vec<CodePointer>,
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
}

impl Collector {
    pub fn new(metrics: Vec<Metric>, finder: Box<dyn Finder>, search: DebugSearch) -> Self {
        let (run, processes, stacks, batch, pointers, uncounted) = Default::default();
        Self {
            run,
            metrics,
            images: Images::new(finder, search),
            processes,
            kernel_parts: AddressSpace::default(),
            stacks,
            batch,
            images_sent: 0,
            pointers,
            has_several_processes: false,
            has_several_threads: false,
            unsampled: None,
            uncounted,
            sampled: BTreeSet::new(),
            call_frames: None,
            next_number: 0,
        }
    }

    pub fn mapped(&mut self, mapped: &MappedFile) {
        self.add_mapping(mapped);
    }

    pub fn add_mapping(&mut self, mapped: &MappedFile) -> Option<Mapping> {
        let (start, end) = (mapped.addresses.start, mapped.addresses.end);
        (start < end).then_some(())?;
        let image = self.images.of_mapping(mapped);
        let first = match &self.images.get(image).image.names {
            Names::Binary(binary) if !binary.has_code() => whole_code_segment(binary, end - start)?,
            Names::Binary(binary) => binary
                .address_of_mapping(mapped.offset, end - start)
                .map_or(mapped.offset.0, |at| at.0),
            Names::Missing(_) => mapped.offset.0,
            Names::Kernel(_) | Names::Excerpts(_) | Names::PerfMap(_) => start,
        };
        let space = &mut self.processes.entry(mapped.pid).or_default().space;
        let mapping = Mapping { end, image, bias: start.wrapping_sub(first) };
        Rc::make_mut(space).insert(start, mapping);
        Some(mapping)
    }

    /// Names a part of the kernel by a function that gives the symbols around sampled addresses.
    pub fn listed_in_kernel(
        &mut self,
        addresses: Range<u64>,
        module: Module,
        symbols: Result<Excerpts, String>,
    ) {
        self.add_kernel_part(
            addresses,
            0,
            module,
            symbols.map_or_else(Names::Missing, Names::Excerpts),
        );
    }

    /// Names a part of the kernel by its file, to whose addresses `bias` was added.
    pub fn loaded_in_kernel(&mut self, addresses: Range<u64>, bias: u64, binary: Arc<Binary>) {
        self.add_kernel_part(addresses, bias, binary.describe(), Names::Binary(binary));
    }

    fn add_kernel_part(&mut self, addresses: Range<u64>, bias: u64, module: Module, names: Names) {
        if !addresses.is_empty() {
            let image = self.images.add(Module { kind: ModuleKind::Kernel, ..module }, names);
            self.kernel_parts.insert(addresses.start, Mapping { end: addresses.end, image, bias });
        }
    }

    pub fn is_mapped(&self, pid: u32, address: RuntimeAddress) -> bool {
        self.processes.get(&pid).is_some_and(|process| process.space.place(address).is_some())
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

    pub fn sampled(&mut self, sample: &StackSample) {
        let mut pointers = std::mem::take(&mut self.pointers);
        pointers.clear();
        let user = sample.user.as_ref();
        let ending = user.map_or(Ending::Whole, |(registers, stack)| {
            self.unwind(sample.task.pid, registers.clone(), stack, &mut pointers)
        });
        self.sampled_frames(sample, &pointers, ending);
        self.pointers = pointers;
    }

    /// Appends the frames of a stack in this process, innermost first.
    pub fn unwind(
        &mut self,
        pid: u32,
        registers: Registers,
        stack: &impl StackMemory,
        frames: &mut Vec<CodePointer>,
    ) -> Ending {
        unwind(registers, stack, &self.code_of(pid), frames)
    }

    /// Adds a sample whose user frames are known already, innermost first; `sample.user` is not read.
    pub fn sampled_frames(&mut self, sample: &StackSample, user: &[CodePointer], ending: Ending) {
        let sample = self.place(sample, user, ending);
        self.add_sample(sample);
    }

    /// The same in two steps, of which this is the first. Both must fall in one batch.
    pub fn place(
        &mut self,
        sample: &StackSample,
        user: &[CodePointer],
        ending: Ending,
    ) -> RawSample {
        let is_one_kernel = self.kernel_parts.images().next().is_none();
        let Self { processes, kernel_parts, stacks, batch, images, .. } = self;
        let process = processes.entry(sample.task.pid).or_default();
        let code = ProcessCode { space: &process.space, images };
        let is_counting =
            matches!(user, [CodePointer::Instruction(pc)] if code.detour_at(*pc).is_some());
        let frame = |pointer: CodePointer, place: Option<ImageAddress>| match (pointer, place) {
            (CodePointer::Instruction(_), Some(place)) => RawFrame::Interrupted(place),
            (CodePointer::Return(_), Some(place)) => RawFrame::Calling(place),
            (_, None) => RawFrame::Unmapped,
        };
        let user =
            user.iter().rev().map(|&pointer| frame(pointer, process.space.place(pointer.inside())));
        // During an exec, the user registers still belong to the program before.
        let user = user.filter(|frame| sample.kernel.is_empty() || *frame != RawFrame::Unmapped);
        let kernel = sample.kernel.iter().enumerate().rev().map(|(depth, &address)| {
            let pointer = if depth == 0 { CodePointer::Instruction } else { CodePointer::Return }(
                RuntimeAddress(address),
            );
            let core =
                ImageAddress { image: Images::KERNEL, address: ModuleAddress(pointer.inside().0) };
            frame(pointer, kernel_parts.place(pointer.inside()).or(is_one_kernel.then_some(core)))
        });
        let mut push = |callers, frame| intern(stacks, batch, RawStack { callers, frame });
        let root = (ending == Ending::Cut).then(|| push(None, RawFrame::Cut));
        let stack = match is_counting {
            true => Some(push(None, RawFrame::Counting)),
            false => user.chain(kernel).fold(root, |callers, frame| Some(push(callers, frame))),
        };
        let stack =
            stack.filter(|_| stack != root).unwrap_or_else(|| push(root, RawFrame::Unmapped));

        let StackSample { metric, task, weight, time_ns, .. } = *sample;
        RawSample {
            metric: metric as u32,
            thread: self.thread_in_batch(task),
            stack,
            amount: Amount { samples: 1, weight },
            time_ns: Some(time_ns),
            awaits_labels: None,
        }
    }

    pub fn code_of(&mut self, pid: u32) -> ProcessCode<'_> {
        ProcessCode { space: &self.processes.entry(pid).or_default().space, images: &self.images }
    }

    /// As `place`, for a sample that may have been taken in probed calls.
    pub fn place_stack(&mut self, sample: &StackSample, stack: &UserStack) -> RawSample {
        let placed = self.place(sample, &stack.frames, stack.ending);
        let Some(all) = &mut self.call_frames else { return placed };
        let space = &self.processes.entry(sample.task.pid).or_default().space;
        let known = stack.frames.windows(2).zip(stack.stack_pointers.iter().skip(1));
        let frames = known.filter_map(|(pair, &address)| {
            let CodePointer::Return(RuntimeAddress(return_address)) = pair[1] else { return None };
            let callee = space.place(pair[0].inside()).map(|place| place.address);
            Some(CallFrame { address, return_address, callee })
        });
        let is_whole =
            stack.ending == Ending::Whole && stack.stack_pointers.len() >= stack.frames.len();
        self.next_number += 1;
        all.push(CallFrames {
            number: self.next_number,
            task: sample.task,
            time_ns: stack.time_ns,
            frames: frames.collect(),
            unknown_above: stack.stack_pointers.last().copied().filter(|_| !is_whole),
            goroutine: stack.goroutine,
        });
        RawSample { awaits_labels: Some(self.next_number), ..placed }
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

    /// CPU time of a thread that has no stack to show for it.
    pub fn place_unsampled(&mut self, task: Task, metric: u32, weight: u64) -> RawSample {
        let thread = self.thread_in_batch(task);
        unsampled_time(&mut self.stacks, &mut self.batch, metric, thread, weight)
    }

    pub fn add_sample(&mut self, sample: RawSample) {
        if let Some(unsampled) = self.unsampled.as_mut().filter(|it| it.metric == sample.metric) {
            unsampled.sampled(sample.thread, sample.amount.weight);
        }
        self.batch.samples.push(sample);
    }

    fn thread_in_batch(&mut self, task: Task) -> u32 {
        self.seek_command_line(task.pid);
        let process = self.processes.entry(task.pid).or_default();
        let known = process.threads.get(&task.tid).and_then(|thread| thread.in_batch);
        known.unwrap_or_else(|| {
            self.batch.threads.push(process.describe(task));
            let index = self.batch.threads.len() as u32 - 1;
            *process.threads.entry(task.tid).or_default().in_batch.insert(index)
        })
    }

    /// The thread has run for this much more, whether or not it was sampled.
    pub fn used(&mut self, task: Task, ns: u64) {
        if ns > 0 && self.unsampled.is_some() {
            let thread = self.thread_in_batch(task);
            if let Some(unsampled) = &mut self.unsampled {
                unsampled.used(thread, ns);
            }
        }
    }

    /// Adds to the batch what its samples lack of `cpu_ns`, the recording's CPU time so far. In the
    /// last batch, time that is not known to be any thread's goes to `rest`.
    pub fn add_unsampled(&mut self, cpu_ns: u64, rest: Option<Thread>) {
        let Self { unsampled: Some(unsampled), stacks, batch, .. } = self else { return };
        if let Some((thread, ns)) = rest.zip(unsampled.unowned_ns(cpu_ns)) {
            unsampled.used(batch.threads.len() as u32, ns);
            batch.threads.push(thread);
        }
        for (thread, weight) in unsampled.settle(&batch.threads, cpu_ns) {
            let sample = unsampled_time(stacks, batch, unsampled.metric, thread, weight);
            batch.samples.push(sample);
        }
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

        let unsent = std::mem::replace(&mut self.images_sent, self.images.entries.len());
        let images =
            self.images.entries[unsent..].iter().map(|entry| entry.image.clone()).collect();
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
            ..std::mem::replace(&mut self.batch, next)
        }
    }

    fn replace(&mut self, pid: u32, new: Option<Process>) {
        let old = match new {
            Some(new) => self.processes.insert(pid, new),
            None => self.processes.remove(&pid),
        };
        self.uncounted.extend(old.iter().flat_map(|old| lacking_runtime(old, &self.images)));
    }

    /// The `-pg` images that ran without the runtime, or that have samples and are not among `counted`.
    pub fn uncounted_images(&self, counted: &BTreeSet<ImageId>) -> BTreeSet<ImageId> {
        let current =
            self.processes.values().flat_map(|process| lacking_runtime(process, &self.images));
        let sampled = self.sampled.iter().copied().chain(images_in(&self.batch));
        let silent = sampled
            .filter(|image| self.images.get(*image).wants_counting && !counted.contains(image));
        self.uncounted.iter().copied().chain(current).chain(silent).collect()
    }
}

fn images_in(batch: &Batch) -> impl Iterator<Item = ImageId> {
    batch.stacks.iter().filter_map(|stack| Some(stack.frame.place()?.image))
}

fn intern(stacks: &mut FxHashMap<RawStack, u32>, batch: &mut Batch, stack: RawStack) -> u32 {
    let next = stacks.len() as u32;
    *stacks.entry(stack).or_insert_with(|| {
        batch.stacks.push(stack);
        next
    })
}

fn unsampled_time(
    stacks: &mut FxHashMap<RawStack, u32>,
    batch: &mut Batch,
    metric: u32,
    thread: u32,
    weight: u64,
) -> RawSample {
    let stack = intern(stacks, batch, RawStack { callers: None, frame: RawFrame::Unsampled });
    RawSample {
        metric,
        thread,
        stack,
        amount: Amount { samples: 0, weight },
        time_ns: None,
        awaits_labels: None,
    }
}

/// A debug file has lost its file offsets, so a mapping is placed by its length: the result is the
/// first address of the pages of the one code segment that fills it.
fn whole_code_segment(binary: &Binary, length: u64) -> Option<u64> {
    use object::{Object, ObjectSegment};
    binary.with_object(|object| {
        let code = object.segments().filter(|segment| segment.permissions().executable());
        let mut fitting = code.filter_map(|segment| {
            [1 << 12, 1 << 14, 1 << 16].into_iter().find_map(|page: u64| {
                let first = segment.address() / page * page;
                let end = segment.address().checked_add(segment.size())?;
                (end.checked_next_multiple_of(page)? - first == length).then_some(first)
            })
        });
        fitting.next().filter(|_| fitting.next().is_none())
    })
}

fn lacking_runtime(process: &Process, images: &Images) -> impl Iterator<Item = ImageId> {
    let has_runtime = process
        .space
        .images()
        .any(|image| images.get(image).image.module.kind == ModuleKind::Runtime);
    process.space.images().filter(move |&image| !has_runtime && images.get(image).wants_counting)
}

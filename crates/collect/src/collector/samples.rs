//! Reduces each sample to a stack that is stored once.

use std::sync::Arc;

use arcprof_linux::now_ns;
use arcprof_profile::{Amount, Labels, Thread};
use arcprof_symbols::unwind::{CodeMap, Ending, Registers, StackMemory, unwind};
use arcprof_symbols::{CodePointer, RuntimeAddress};
use rustc_hash::FxHashMap;

use super::Collector;
use crate::batch::{Batch, CallFrame, CallFrames, ImageAddress, RawFrame, RawSample, RawStack};
use crate::images::Names;
use crate::processes::{ProcessCode, Task};
use crate::stack::{StackSample, UserStack};

impl Collector {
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

    /// `user` is innermost first. The result must be added before the batch is taken.
    pub fn place(
        &mut self,
        sample: &StackSample,
        user: &[CodePointer],
        ending: Ending,
    ) -> RawSample {
        let kernel = self.kernel_frames(sample);
        let Self { processes, stacks, batch, images, .. } = self;
        let process = processes.entry(sample.task.pid).or_default();
        if let Some(parent) = process.inherited_code.take() {
            batch.inherited.push((images.generated(sample.task.pid), (parent, now_ns())));
        }
        let code = ProcessCode { space: &process.space, images };
        // Code in a mapping from the parent may have been generated since the fork.
        let own = images.generated_by(sample.task.pid);
        let place = |pointer: CodePointer| {
            let place = process.space.place(pointer.inside())?;
            let own =
                own.filter(|_| matches!(images.get(place.image).image.names, Names::Generated));
            Some(ImageAddress { image: own.unwrap_or(place.image), ..place })
        };
        let is_counting =
            matches!(user, [CodePointer::Instruction(pc)] if code.detour_at(*pc).is_some());
        let frame = |pointer: CodePointer, place: Option<ImageAddress>| match (pointer, place) {
            (CodePointer::Instruction(_), Some(place)) => RawFrame::Interrupted(place),
            (CodePointer::Return(_), Some(place)) => RawFrame::Calling(place),
            (_, None) => RawFrame::Unmapped,
        };
        let user = user.iter().rev().map(|&pointer| frame(pointer, place(pointer)));
        // During an exec, the user registers still belong to the program before.
        let user = user.filter(|frame| sample.kernel.is_empty() || *frame != RawFrame::Unmapped);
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
            amount: Amount::new(1, weight),
            time_ns: Some(time_ns),
            awaits_labels: None,
        }
    }

    /// The number of a stack whose frames are placed already. It holds until the batch is taken.
    pub fn stack(&mut self, callers: Option<u32>, frame: RawFrame) -> u32 {
        intern(&mut self.stacks, &mut self.batch, RawStack { callers, frame })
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

    /// The same for a sample with labels of its own, beside any that probed calls give it.
    pub fn add_with_labels(&mut self, mut sample: RawSample, labels: Labels) {
        match sample.awaits_labels {
            Some(number) => self.batch.own_labels.push((number, labels)),
            None => {
                self.next_number += 1;
                sample.awaits_labels = Some(self.next_number);
                self.batch.labels.push((self.next_number, labels));
            }
        }
        self.add_sample(sample);
    }

    fn thread_in_batch(&mut self, task: Task) -> u32 {
        self.seek_command_line(task.pid);
        let process = self.processes.entry(task.pid).or_default();
        let known = process.threads.get(&task.tid).and_then(|thread| thread.in_batch);
        known.unwrap_or_else(|| {
            self.batch.threads.push(process.describe(task));
            let index = self.batch.threads.len() as u32 - 1;
            let thread = process.threads.entry(task.tid).or_default();
            self.batch.thread_labels.extend(thread.labels.clone().map(|labels| (index, labels)));
            *thread.in_batch.insert(index)
        })
    }

    /// The thread's samples have these labels from now on.
    pub fn label_thread(&mut self, task: Task, labels: &Arc<Labels>) {
        let process = self.processes.entry(task.pid).or_default();
        let thread = process.threads.entry(task.tid).or_default();
        if thread.labels.as_ref() != Some(labels) {
            (thread.labels, thread.in_batch) = (Some(labels.clone()), None);
        }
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

    /// Adds to the batch what its samples lack of `cpu_ns`, the recording's CPU time so far. In a
    /// profile's last batch, time that is not known to be any thread's goes to `rest`.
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
        amount: Amount::new(0, weight),
        time_ns: None,
        awaits_labels: None,
    }
}

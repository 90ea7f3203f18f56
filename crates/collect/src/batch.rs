//! What a collector hands to an assembler: plain addresses, not yet named.

use std::sync::Arc;

use arcprof_linux::Task;
use arcprof_profile::{
    Amount, CallFigures, Intercepted, Labels, Metric, ModuleAddress, Run, Thread,
};
use arcprof_symbols::generated::Growth;
use rustc_hash::FxHashMap;

use crate::images::{Image, ImageId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ImageAddress {
    pub image: ImageId,
    pub address: ModuleAddress,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RawFrame {
    Interrupted(ImageAddress),
    /// The last byte of a call that has not returned.
    Calling(ImageAddress),
    /// An address at which nothing is known to be mapped.
    Unmapped,
    Cut,
    /// CPU time that no sample stands for.
    Unsampled,
    /// In the part of a trampoline that counts.
    Counting,
}

impl RawFrame {
    pub fn place(self) -> Option<ImageAddress> {
        match self {
            Self::Interrupted(place) | Self::Calling(place) => Some(place),
            Self::Unmapped | Self::Cut | Self::Unsampled | Self::Counting => None,
        }
    }
}

/// Stacks are numbered in the order in which they were first seen, across batches.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RawStack {
    pub callers: Option<u32>,
    pub frame: RawFrame,
}

pub struct RawSample {
    pub metric: u32,
    /// An index into the batch's threads.
    pub thread: u32,
    pub stack: u32,
    pub amount: Amount,
    pub time_ns: Option<u64>,
    /// The number of its [`CallFrames`]. Its labels come in this batch or a later one.
    pub awaits_labels: Option<u64>,
}

/// An event of the heap or of a lock. Its stack still ends in the library that it went through.
pub struct RawIntercept {
    pub event: Intercepted,
    pub thread: Arc<Thread>,
    pub stack: u32,
    pub lock: Option<Arc<str>>,
    pub amount: Amount,
    pub time_ns: u64,
}

/// The calls that a sample's thread was in, by which probed calls know their samples.
pub struct CallFrames {
    pub number: u64,
    pub task: Task,
    /// On the monotonic clock.
    pub time_ns: u64,
    pub frames: Vec<CallFrame>,
    /// If the frames are not all known: the others lie above this address.
    pub unknown_above: Option<u64>,
    /// What is in the register that holds a goroutine.
    pub goroutine: Option<u64>,
}

pub struct CallFrame {
    /// The stack pointer after the return.
    pub address: u64,
    pub return_address: u64,
    /// Where the called function is at work.
    pub callee: Option<ModuleAddress>,
}

/// The calls of a probe that are alike.
pub struct RawCalls<T> {
    pub probe: Arc<str>,
    pub thread: Thread,
    /// The last byte of the call, and the callee's entry.
    pub arc: Option<RawArc>,
    pub labels: Labels,
    pub measured: T,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RawArc {
    /// The last byte of the call.
    pub site: Option<ImageAddress>,
    /// The callee's entry, or the last byte of its call to `mcount`.
    pub callee: ImageAddress,
}

/// All that is new since the batch before, except `run` and `metrics`, which are whole.
#[derive(Default)]
pub struct Batch {
    pub run: Run,
    pub metrics: Vec<Metric>,
    pub images: Vec<(ImageId, Image)>,
    /// The collector forgot its stacks before this batch, and all images but these.
    pub kept_images: Option<Vec<ImageId>>,
    /// What JIT compilers have listed. `None` says that the image's lists are complete.
    pub listed: Vec<(ImageId, Option<Growth>)>,
    /// The generated code of forked processes, each with its parent's and the time.
    pub inherited: Vec<(ImageId, (ImageId, u64))>,
    /// On the monotonic clock: when the lists were last looked at, and whence samples are timed.
    pub looked_ns: u64,
    pub origin_ns: Option<u64>,
    /// The collector forgot its stacks before this batch, and numbers them from 0 again.
    pub renumbers_stacks: bool,
    pub stacks: Vec<RawStack>,
    pub threads: Vec<Thread>,
    /// For the samples of some of those, by index.
    pub thread_labels: FxHashMap<u32, Arc<Labels>>,
    pub samples: Vec<RawSample>,
    pub arcs: Vec<(RawArc, u64)>,
    pub timed_calls: Vec<RawCalls<CallFigures>>,
    /// With the start and the duration.
    pub slow_calls: Vec<RawCalls<(u64, u64)>>,
    /// For the samples that await them.
    pub labels: Vec<(u64, Labels)>,
    /// What some of those samples have already.
    pub own_labels: Vec<(u64, Labels)>,
    pub intercepts: Vec<RawIntercept>,
    /// The peak and the leaks so far, in place of those before.
    pub provisional: Option<Vec<RawIntercept>>,
}

impl Batch {
    /// Most of a great many short threads have no sample.
    pub fn drop_unsampled_threads(&mut self) {
        let mut all = std::mem::take(&mut self.threads);
        let mut new_indices = vec![None; all.len()];
        for RawSample { thread, .. } in &mut self.samples {
            let old = *thread as usize;
            *thread = *new_indices[old].get_or_insert_with(|| {
                self.threads.push(std::mem::take(&mut all[old]));
                self.threads.len() as u32 - 1
            });
        }
        let moved = |(old, labels): (u32, _)| Some((new_indices[old as usize]?, labels));
        self.thread_labels = self.thread_labels.drain().filter_map(moved).collect();
    }
}

//! A hit as those who print it or add it up see it.

use std::rc::Rc;
use std::sync::Arc;

use arcprof_linux::Task;
use arcprof_symbols::Binary;
use arcprof_symbols::unwind::Registers;
use rustc_hash::FxHashMap;

use super::sites::{CodeAddress, LiveSite};
use crate::arch::Arch;
use crate::value::Value;
use crate::value::expr::Machine;

/// What identifies a frame for as long as it lives.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Frame {
    Address(u64),
    /// Go moves a stack to grow it, which keeps each frame's distance from the top.
    OfGoroutine {
        goroutine: u64,
        depth: u64,
    },
}

impl Frame {
    /// Go keeps the goroutine in a register, and it begins with the bounds of its stack.
    pub fn of_goroutine(address: u64, machine: &dyn Machine) -> Option<Self> {
        let goroutine = machine.register(Arch::NATIVE.goroutine_register()).ok()? as u64;
        let bound = |offset| machine.load(goroutine.wrapping_add(offset), 8).ok();
        let (bottom, top) = (bound(0)?, bound(8)?);
        (bottom..=top)
            .contains(&address)
            .then(|| Self::OfGoroutine { goroutine, depth: top - address })
    }
}

/// An index into [`Callers`].
pub type CallerId = u32;

/// The call sites so far, each as a call's last byte.
#[derive(Default)]
pub struct Callers {
    pub all: Vec<CodeAddress>,
    ids: FxHashMap<(usize, u64), CallerId>,
}

impl Callers {
    pub fn id(&mut self, binary: &Arc<Binary>, address: u64) -> CallerId {
        let key = (Arc::as_ptr(binary).addr(), address);
        self.intern(key, || CodeAddress::File(binary.clone(), address))
    }

    pub fn id_in_kernel(&mut self, address: u64) -> CallerId {
        self.intern((0, address), || CodeAddress::Kernel(address))
    }

    /// For an inlined copy, which is its own call site.
    pub fn id_of_site(&mut self, live: &LiveSite) -> CallerId {
        match live.kernel_address {
            Some(address) => self.id_in_kernel(address),
            None => self.id(&live.binary, live.site.address),
        }
    }

    fn intern(&mut self, key: (usize, u64), code: impl FnOnce() -> CodeAddress) -> CallerId {
        *self.ids.entry(key).or_insert_with(|| {
            self.all.push(code());
            self.all.len() as CallerId - 1
        })
    }
}

#[derive(Clone, Copy)]
pub enum Outcome {
    /// The site has no return.
    Reached,
    /// `overhead_ns` is an estimate of the probes' part in the duration.
    Returned {
        duration_ns: u64,
        overhead_ns: u64,
    },
    Unfinished,
    /// Its return may have been dropped.
    Lost,
}

/// Where and since when a call had its frame.
#[derive(Clone, Copy)]
pub struct Stay {
    pub frame: Frame,
    pub return_address: u64,
    pub began_ns: u64,
}

pub struct Hit<'a> {
    pub site: &'a Arc<LiveSite>,
    pub task: Task,
    /// On the monotonic clock. Of a call that is unfinished, when it was known to be over.
    pub time_ns: u64,
    pub outcome: Outcome,
    pub stay: Option<Stay>,
    pub caller: Option<CallerId>,
    /// By the argument's index. Values are worked out only if they are asked for.
    pub value: &'a dyn Fn(usize) -> Value,
    /// To unwind from, for as long as the thread stands still.
    pub registers: &'a dyn Fn() -> Option<Registers>,
    pub recorded_stack: &'a dyn Fn() -> Option<Rc<[String]>>,
}

pub trait Sink {
    fn take(&mut self, hit: &Hit);

    /// So many hits of the site were dropped.
    fn lose(&mut self, site: &Arc<LiveSite>, hits: u64);
}

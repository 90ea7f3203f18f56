//! What the ledgers give out.

use std::hash::{Hash, Hasher};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use arcprof_linux::Task;
use arcprof_profile::{Amount, Intercepted, Thread};

/// A thread, for as long as it runs one program.
pub struct Actor {
    pub task: Task,
    /// The name of that program's file.
    pub program: Arc<str>,
    /// Its process has gone on to another program, whose name the collector now has.
    pub is_replaced: Arc<AtomicBool>,
    pub has_ended: AtomicBool,
    pub described: OnceLock<Arc<Thread>>,
}

/// A thread and a stack.
#[derive(Clone)]
pub struct Origin {
    pub actor: Arc<Actor>,
    pub stack: u32,
}

impl PartialEq for Origin {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.actor, &other.actor) && self.stack == other.stack
    }
}

impl Eq for Origin {}

impl Hash for Origin {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (Arc::as_ptr(&self.actor), self.stack).hash(state);
    }
}

/// All that happened at one origin within a short time, as one sample.
pub struct Event {
    pub kind: Intercepted,
    pub origin: Origin,
    pub lock: Option<Arc<str>>,
    pub amount: Amount,
    pub ticks: u64,
}

//! What is to be done where a thread meets a probe.

use std::ops::Range;
use std::sync::Arc;

use arcprof_symbols::Binary;

use crate::resolve::Site;
use crate::value::expr::Expr;

/// A site, with what a hit needs to know of its module.
pub struct LiveSite {
    /// Among all sites.
    pub index: usize,
    pub site: Site,
    /// Under which its figures are added up with those of other sites.
    pub probe: Arc<str>,
    pub image: usize,
    pub binary: Arc<Binary>,
    pub module_name: String,
    /// The symbol that holds it.
    pub function: Range<u64>,
    /// Whether its frame is on a goroutine's stack, which may move.
    pub has_moving_frame: bool,
    /// Whether its function jumps back to it.
    pub is_loop_head: bool,
}

/// What sites further on need to know of a function's entry.
pub struct Notes {
    pub image: usize,
    pub function: u64,
    pub values: Vec<Expr>,
}

#[derive(Clone)]
pub enum Action {
    Note(Arc<Notes>),
    Site(Arc<LiveSite>),
    /// The program's libraries are loaded, and its own code is about to run.
    Start {
        entry: u64,
    },
}

impl Action {
    pub fn address(&self) -> u64 {
        match self {
            Self::Note(notes) => notes.function,
            Self::Site(live) => live.site.address,
            Self::Start { entry } => *entry,
        }
    }

    pub fn site(&self) -> Option<&Arc<LiveSite>> {
        if let Self::Site(site) = self { Some(site) } else { None }
    }
}

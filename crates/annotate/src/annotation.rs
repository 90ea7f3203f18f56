//! One function's lines and instructions, with what was measured on each.

use std::collections::BTreeMap;
use std::sync::Arc;

use arcprof_profile::{Amount, ModuleAddress, Unit};

use crate::SourceFile;

pub struct Annotation {
    pub function: String,
    /// A file name without its folder.
    pub module: String,
    pub is_inlined: bool,
    pub unit: Unit,
    /// Without stacks, no total holds the time of the functions that were called.
    pub has_stacks: bool,
    /// The samples in the function itself. The instructions add up to it, and so do the lines
    /// if there are any.
    pub own: Amount,
    /// The samples whose stacks hold the function.
    pub total: Amount,
    /// The samples of the whole profile.
    pub all: Amount,
    /// How often it was entered, if that was counted.
    pub calls: Option<u64>,
    /// The lines that have code: the function's own in order, then those of inlined functions.
    pub lines: Vec<Line>,
    /// In order of address, except that a `.cold` part comes last.
    pub instructions: Vec<Instruction>,
    /// By the path that the lines give; a file that is missing or has changed is not here.
    pub sources: BTreeMap<Arc<str>, Arc<SourceFile>>,
    /// Another build has replaced the binary, so the instructions have no text.
    pub binary_changed: bool,
    /// What is missing, changed or approximate, as sentences. Whatever shows the rest must show these.
    pub warnings: Vec<String>,
}

impl Annotation {
    /// The source text of a line.
    pub fn text_at(&self, place: &SourceLocation) -> Option<std::borrow::Cow<'_, str>> {
        self.sources.get(place.file.as_ref()?)?.line(place.line)
    }
}

/// A line, and the function that it is a line of.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SourceLocation {
    /// The inlined function, or `None` for the one that is annotated.
    pub inlined: Option<Arc<str>>,
    pub file: Option<Arc<str>>,
    /// From 1; 0 when unknown.
    pub line: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    pub own: Amount,
    /// With what was called or inlined there.
    pub total: Amount,
    /// The counted calls from there, the most first.
    pub calls: Vec<Calls>,
}

impl Cost {
    pub fn call_count(&self) -> u64 {
        self.calls.iter().fold(0, |sum, calls| sum.saturating_add(calls.count))
    }

    pub(crate) fn add_calls(&mut self, callee: &str, count: u64) {
        match self.calls.iter_mut().find(|known| known.callee == callee) {
            Some(known) => known.count = known.count.saturating_add(count),
            None => self.calls.push(Calls { callee: callee.to_owned(), count }),
        }
        self.calls.sort_by_key(|calls| std::cmp::Reverse(calls.count));
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Calls {
    pub callee: String,
    pub count: u64,
}

#[derive(Clone, Debug)]
pub struct Line {
    pub place: SourceLocation,
    pub cost: Cost,
    /// The functions that were inlined at this line.
    pub inlines: Vec<Arc<str>>,
}

#[derive(Clone, Debug)]
pub struct Instruction {
    pub address: ModuleAddress,
    /// In bytes from the start of the function that holds it. A `.cold` part may lie before that.
    pub offset: i64,
    /// 0 when the machine code is not at hand. Only sampled addresses are listed then.
    pub size: u8,
    pub text: Option<String>,
    /// Where it is not in the function's main body: the `.cold` part, or the function that an
    /// inlined one was copied into.
    pub part: Option<Arc<str>>,
    /// Another instruction of the function branches here.
    pub is_target: bool,
    /// The function's own line, then that of each inlined function.
    pub places: Arc<[SourceLocation]>,
    pub cost: Cost,
}

//! The table with which Go's runtime walks its own stacks, `.gopclntab`. It has each function's
//! name, lines, inlined calls and frame sizes, and stripping leaves it in place.

mod function;
mod image;
mod layout;

use std::borrow::Cow;
use std::ops::{Range, RangeInclusive};

use arcprof_profile::ModuleAddress;

pub use function::GoFunction;
pub(crate) use function::LONGEST_NAME;

use crate::Binary;
use layout::{Layout, Version};

/// Calls that are inlined more deeply are taken as damage.
const DEEPEST_INLINING: usize = 256;
/// The words of `moduledata` among which releases have had `gofunc`, with room for later ones.
const GOFUNC_WORDS: RangeInclusive<u64> = 38..=48;
/// How many functions' inlined calls must read right for a word to be taken as `gofunc`.
const WITNESSES: usize = 32;

/// Holds only addresses, so each method takes the binary that it was read from.
pub struct GoTable {
    layout: Layout,
    /// What the lists of inlined calls are relative to, if they can be read.
    calls_base: Option<u64>,
}

/// One function at an address, and the line that it has reached.
pub struct GoFrame<'a> {
    pub name: Option<Cow<'a, str>>,
    pub file: Option<Cow<'a, str>>,
    pub line: u32,
    /// 0 where the table does not tell.
    pub declared_line: u32,
    /// The same for all the inlined copies of one function; `None` for the outermost frame.
    pub inlined: Option<u32>,
}

impl GoTable {
    /// `None` if it has no Go code, which is told at once unless it lacks section headers.
    pub fn read(binary: &Binary) -> Option<Self> {
        let table = Self { layout: Layout::find(binary)?, calls_base: None };
        Some(Self { calls_base: table.find_calls_base(binary), ..table })
    }

    /// The function at `address`, by a binary search.
    pub fn function_at<'a>(
        &'a self,
        binary: &'a Binary,
        address: ModuleAddress,
    ) -> Option<GoFunction<'a>> {
        self.span(binary).contains(&address).then_some(())?;
        let (mut below, mut above) = (0, self.layout.function_count);
        while above - below > 1 {
            let middle = below.midpoint(above);
            match self.layout.entry(binary, middle)? <= address.0 {
                true => below = middle,
                false => above = middle,
            }
        }
        GoFunction::read(binary, &self.layout, below)
    }

    pub fn name_at<'a>(
        &'a self,
        binary: &'a Binary,
        address: ModuleAddress,
    ) -> Option<Cow<'a, str>> {
        self.function_at(binary, address)?.name()
    }

    /// In order of address.
    pub fn functions<'a>(&'a self, binary: &'a Binary) -> impl Iterator<Item = GoFunction<'a>> {
        let all = 0..self.layout.function_count;
        all.filter_map(|position| GoFunction::read(binary, &self.layout, position))
    }

    /// False if an external linker has put C code around the Go code.
    pub fn covers_all_code(&self, binary: &Binary) -> bool {
        self.span(binary).contains(&binary.entry())
    }

    /// From the first function to the end of the last.
    fn span(&self, binary: &Binary) -> Range<ModuleAddress> {
        let entry = |position| ModuleAddress(self.layout.entry(binary, position).unwrap_or(0));
        entry(0)..entry(self.layout.function_count)
    }

    /// The frames at `address`, innermost first.
    pub fn frames<'a>(
        &'a self,
        binary: &'a Binary,
        mut address: ModuleAddress,
    ) -> Vec<GoFrame<'a>> {
        let Some(function) = self.function_at(binary, address) else { return Vec::new() };
        let frame = |address, name, declared_line, inlined| {
            let (file, line) = (function.file(address), function.line(address));
            GoFrame { name, file, line, declared_line, inlined }
        };
        let calls = self.calls_base.and_then(|base| base.checked_add(function.inlined_calls()?));
        // A call is listed after the one that it lies in.
        let (mut frames, mut inner) = (Vec::new(), u32::MAX);
        while let Some(number) = function.call_number(address).filter(|&number| number < inner)
            && let Some(call) = calls.and_then(|calls| function.call(calls, number))
            && frames.len() < DEEPEST_INLINING
        {
            frames.push(frame(address, function.name_from(call.name), call.line, Some(call.name)));
            (address, inner) = (call.site, number);
        }
        let outermost = frame(address, function.name(), function.declared_line(), None);
        if outermost.file.is_some() || !frames.is_empty() {
            frames.push(outermost);
        }
        frames
    }

    /// Since Go 1.18 that is `gofunc`, whose place in `moduledata` changes while the table's
    /// version does not.
    fn find_calls_base(&self, binary: &Binary) -> Option<u64> {
        if self.layout.version < Version::Go1_18 {
            return Some(0);
        }
        let lists = self.functions(binary).filter_map(|it| Some((it, it.inlined_calls()?)));
        let witnesses: Vec<_> = lists.take(WITNESSES).collect();
        let reads_right = |base: &u64| {
            witnesses.iter().all(|(function, offset)| {
                let first = function.call(base.wrapping_add(*offset), 0);
                first.is_some_and(|call| function.is_name(call.name))
            })
        };
        let word = |index| self.layout.image.word_at(binary, self.layout.module, index);
        GOFUNC_WORDS.filter_map(word).find(reads_right).or_else(|| {
            log::debug!("{}: its inlined Go calls cannot be read", binary.path().display());
            None
        })
    }
}

//! The functions of one unit, and the calls that were inlined into them.

use std::cell::OnceCell;

use gimli::{AttributeValue, DebuggingInformationEntry, Range, UnitOffset, UnitRef};

use super::lines::FileLine;
use super::spans::Spans;
use super::store::Reader;

#[derive(Default)]
pub struct Scopes {
    functions: Vec<Function>,
    by_address: Spans<usize>,
}

pub struct Function {
    pub entry: UnitOffset,
    /// One for each depth of inlining, outermost first.
    inlined: OnceCell<Vec<Spans<InlinedCall>>>,
}

#[derive(Clone, Copy)]
pub struct InlinedCall {
    pub entry: UnitOffset,
    pub site: FileLine,
}

/// Which of a unit's functions are read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// Those inside other functions or types may be left out, with the bulk of the entries.
    Outermost,
    All,
}

impl Scopes {
    pub fn read(unit: UnitRef<Reader>, code_start: u64, reach: Reach) -> gimli::Result<Self> {
        let (mut functions, mut ranges) = (Vec::new(), Vec::new());
        let mut entries = unit.entries_raw(None)?;
        while !entries.is_empty() {
            let entry = entries.next_offset();
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            let (tag, attributes) = (abbreviation.tag(), abbreviation.attributes());
            let position = |name| attributes.iter().position(|it| it.name() == name);
            if tag == gimli::DW_TAG_subprogram && position(gimli::DW_AT_declaration).is_none() {
                if position(gimli::DW_AT_low_pc).or(position(gimli::DW_AT_ranges)).is_some() {
                    let own = ranges_of(unit, &unit.entry(entry)?);
                    ranges.extend(own.map(|range| (range, functions.len())));
                }
                functions.push(Function { entry, inlined: OnceCell::new() });
            }
            let may_skip = reach == Reach::Outermost
                && abbreviation.has_children()
                && entry != unit.header.root_offset()
                && !matches!(tag, gimli::DW_TAG_namespace | gimli::DW_TAG_module);
            let Some(sibling) = may_skip.then(|| position(gimli::DW_AT_sibling)).flatten() else {
                entries.skip_attributes(attributes)?;
                continue;
            };
            entries.skip_attributes(&attributes[..sibling])?;
            match entries.read_attribute(attributes[sibling])?.value() {
                AttributeValue::UnitRef(next)
                    if next > entry && next.is_in_bounds(&unit.header) =>
                {
                    entries = unit.entries_raw(Some(next))?;
                }
                _ => entries.skip_attributes(&attributes[sibling + 1..])?,
            }
        }
        Ok(Self { functions, by_address: Spans::new(ranges, code_start) })
    }

    pub fn at(&self, address: u64) -> Option<&Function> {
        self.by_address.at(address).next().map(|&index| &self.functions[index])
    }

    /// Every function that the unit defines, whether or not its code survived.
    pub fn defined(&self) -> impl Iterator<Item = UnitOffset> {
        self.functions.iter().map(|function| function.entry)
    }
}

impl Function {
    /// The inlined calls that lead to `address`, outermost first.
    pub fn inlined_at(&self, unit: UnitRef<Reader>, address: u64) -> Vec<InlinedCall> {
        let levels =
            self.inlined.get_or_init(|| read_inlined(unit, self.entry).unwrap_or_default());
        levels.iter().map_while(|level| level.at(address).next().copied()).collect()
    }
}

fn read_inlined(
    unit: UnitRef<Reader>,
    function: UnitOffset,
) -> gimli::Result<Vec<Spans<InlinedCall>>> {
    let mut levels: Vec<Vec<(Range, InlinedCall)>> = Vec::new();
    // The depths in the tree of the inlined calls, and of a nested function, around the entry.
    let (mut enclosing, mut nested) = (Vec::new(), None);
    let mut entries = unit.entries_raw(Some(function))?;
    while !entries.is_empty() {
        let (offset, depth) = (entries.next_offset(), entries.next_depth());
        if offset != function && depth <= 0 {
            break;
        }
        let Some(abbreviation) = entries.read_abbreviation()? else { continue };
        entries.skip_attributes(abbreviation.attributes())?;
        nested = nested.filter(|&outer| outer < depth);
        enclosing.truncate(enclosing.partition_point(|&outer| outer < depth));
        match abbreviation.tag() {
            _ if nested.is_some() => {}
            gimli::DW_TAG_subprogram if offset != function => nested = Some(depth),
            gimli::DW_TAG_inlined_subroutine => {
                let entry = unit.entry(offset)?;
                let file = number(&entry, gimli::DW_AT_call_file).unwrap_or(u32::MAX);
                let line = number(&entry, gimli::DW_AT_call_line).unwrap_or(0);
                let call = InlinedCall { entry: offset, site: FileLine { file, line } };
                levels.resize_with(levels.len().max(enclosing.len() + 1), Vec::new);
                levels[enclosing.len()].extend(ranges_of(unit, &entry).map(|range| (range, call)));
                enclosing.push(depth);
            }
            _ => {}
        }
    }
    Ok(levels.into_iter().map(|level| Spans::new(level, 0)).collect())
}

/// An attribute that holds a line, or the index of a file.
pub fn number(entry: &DebuggingInformationEntry<Reader>, name: gimli::DwAt) -> Option<u32> {
    match entry.attr_value(name)? {
        AttributeValue::FileIndex(index) => index.try_into().ok(),
        value => value.udata_value()?.try_into().ok(),
    }
}

/// The ranges of discarded code may overflow, which is no damage.
fn ranges_of<'data>(
    unit: UnitRef<Reader<'data>>,
    entry: &DebuggingInformationEntry<Reader<'data>>,
) -> impl Iterator<Item = Range> + use<'data> {
    unit.die_ranges(entry).unwrap_or_default().map_while(Result::ok)
}

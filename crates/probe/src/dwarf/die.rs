//! One entry of the debug information, with the links that lead to others.

use arcprof_symbols::dwarf::{MOST_LINKS, Reader, Units, file_path};
use gimli::{Abbreviation, AttributeValue, DwAt, DwTag, EntriesRaw, Range, UnitOffset, UnitRef};

/// Programs nest scopes a few dozen deep. Past this, work and names would grow with its square.
const DEEPEST_NESTING: isize = 2048;

pub type Attribute<'d> = AttributeValue<Reader<'d>>;
/// Tells entries apart across units.
pub type Key = (usize, usize);

#[derive(Clone, Copy)]
pub struct Die<'a, 'd> {
    pub units: Units<'a, 'd>,
    pub unit: UnitRef<'a, Reader<'d>>,
    pub offset: UnitOffset,
}

impl<'a, 'd> Die<'a, 'd> {
    pub fn root(units: Units<'a, 'd>, unit: UnitRef<'a, Reader<'d>>) -> Self {
        Self { units, unit, offset: unit.header.root_offset() }
    }

    pub fn unit_root(self) -> Self {
        Self::root(self.units, self.unit)
    }

    /// Another entry of the same unit.
    pub fn at(self, offset: UnitOffset) -> Self {
        Self { offset, ..self }
    }

    pub fn key(self) -> Key {
        (std::ptr::from_ref(self.unit.unit).addr(), self.offset.0)
    }

    pub fn tag(self) -> DwTag {
        self.read().map_or(gimli::DW_TAG_null, |(abbreviation, _)| abbreviation.tag())
    }

    /// Its abbreviation, and the bytes of its attributes.
    fn read(self) -> Option<(&'a Abbreviation, EntriesRaw<'a, Reader<'d>>)> {
        let mut entries = self.units.checked(self.unit.unit.entries_raw(Some(self.offset)))?;
        Some((self.units.checked(entries.read_abbreviation())??, entries))
    }

    pub fn own(self, name: DwAt) -> Option<Attribute<'d>> {
        let (abbreviation, mut entries) = self.read()?;
        let specifications = abbreviation.attributes();
        let position = specifications.iter().position(|it| it.name() == name)?;
        self.units.checked(entries.skip_attributes(&specifications[..position]))?;
        Some(self.units.checked(entries.read_attribute(specifications[position]))?.value())
    }

    pub fn follow(self, reference: Attribute<'d>) -> Option<Self> {
        let (unit, offset) = self.units.resolve(self.unit, reference)?;
        Some(Self { unit, offset, ..self })
    }

    pub fn link(self, name: DwAt) -> Option<Self> {
        self.follow(self.own(name)?)
    }

    /// This, what it is a copy of, and that one's declaration.
    pub fn lineage(self) -> impl Iterator<Item = Self> {
        let next = |die: &Self| {
            die.link(gimli::DW_AT_abstract_origin).or_else(|| die.link(gimli::DW_AT_specification))
        };
        std::iter::successors(Some(self), next).take(MOST_LINKS)
    }

    /// What it is a copy of, or else itself.
    pub fn origin(self) -> Self {
        let copies =
            std::iter::successors(Some(self), |die| die.link(gimli::DW_AT_abstract_origin));
        copies.take(MOST_LINKS).last().unwrap_or(self)
    }

    /// An attribute from anywhere in the lineage, with the entry that has it.
    pub fn inherited(self, name: DwAt) -> Option<(Self, Attribute<'d>)> {
        self.lineage().find_map(|die| Some((die, die.own(name)?)))
    }

    pub fn number(self, name: DwAt) -> Option<u64> {
        match self.inherited(name)?.1 {
            AttributeValue::Sdata(number) => Some(number as u64),
            other => other.udata_value(),
        }
    }

    pub fn flag(self, name: DwAt) -> bool {
        matches!(self.inherited(name), Some((_, AttributeValue::Flag(true))))
    }

    pub fn text(self, name: DwAt) -> Option<String> {
        let (die, value) = self.inherited(name)?;
        Some(self.units.checked(die.unit.attr_string(value))?.to_string_lossy().into_owned())
    }

    pub fn name(self) -> Option<String> {
        self.text(gimli::DW_AT_name)
    }

    pub fn linkage_name(self) -> Option<String> {
        self.text(gimli::DW_AT_linkage_name).or_else(|| self.text(gimli::DW_AT_MIPS_linkage_name))
    }

    pub fn type_entry(self) -> Option<Self> {
        let (die, reference) = self.inherited(gimli::DW_AT_type)?;
        die.follow(reference)
    }

    pub fn declared_file(self) -> Option<String> {
        match self.inherited(gimli::DW_AT_decl_file)? {
            (die, AttributeValue::FileIndex(index)) => file_path(die.unit, index),
            _ => None,
        }
    }

    pub fn declared_line(self) -> u64 {
        self.number(gimli::DW_AT_decl_line).unwrap_or(0)
    }

    pub fn language(self) -> Option<gimli::DwLang> {
        match self.origin().unit_root().own(gimli::DW_AT_language)? {
            AttributeValue::Language(language) => Some(language),
            _ => None,
        }
    }

    pub fn address(self, name: DwAt) -> Option<u64> {
        self.unit.attr_address(self.own(name)?).ok()?
    }

    pub fn ranges(self) -> Vec<Range> {
        let ranges = self.unit.entry(self.offset).and_then(|entry| self.unit.die_ranges(&entry));
        ranges.map(|ranges| ranges.map_while(Result::ok).collect()).unwrap_or_default()
    }

    /// Where its code is entered, which need not be its lowest address.
    pub fn entry_address(self) -> Option<u64> {
        self.address(gimli::DW_AT_entry_pc).or_else(|| {
            // Beside a list of ranges, the low address is only their base, which BOLT leaves at 0.
            let (low, ranges) = (
                self.address(gimli::DW_AT_low_pc),
                self.own(gimli::DW_AT_ranges).map(|_| self.ranges()),
            );
            let is_inside = |low: &u64| {
                ranges
                    .as_ref()
                    .is_none_or(|all| all.iter().any(|it| (it.begin..it.end).contains(low)))
            };
            let base = low.filter(is_inside).or_else(|| Some(ranges.as_ref()?.first()?.begin))?;
            base.checked_add(
                self.own(gimli::DW_AT_entry_pc).and_then(|it| it.udata_value()).unwrap_or(0),
            )
        })
    }

    pub fn children(self) -> Vec<Self> {
        let mut children = Vec::new();
        self.walk(|child, _, depth| children.extend((depth == 1).then_some(child)));
        children
    }

    /// The named entries with this tag that lie below it, and outside any function.
    pub fn globals(self, tag: DwTag) -> Vec<Self> {
        use gimli::{DW_AT_abstract_origin, DW_AT_name, DW_AT_specification, DW_TAG_subprogram};
        const NAMING: [DwAt; 3] = [DW_AT_name, DW_AT_specification, DW_AT_abstract_origin];
        let (mut found, mut function_depth) = (Vec::new(), isize::MAX);
        self.walk(|die, abbreviation, depth| {
            if depth <= function_depth {
                let own = abbreviation.tag();
                function_depth = if own == DW_TAG_subprogram { depth } else { isize::MAX };
                found.extend((own == tag && has_attribute(abbreviation, &NAMING)).then_some(die));
            }
        });
        found
    }

    /// Visits all that lies below, each with its abbreviation and its depth, from 1. Damage ends
    /// the walk, with a warning.
    pub fn walk(self, mut visit: impl FnMut(Self, &Abbreviation, isize)) -> Option<()> {
        let mut entries = self.unit.entries_raw(Some(self.offset)).ok()?;
        loop {
            let (offset, depth) = (entries.next_offset(), entries.next_depth());
            if entries.is_empty() || (depth <= 0 && offset != self.offset) {
                return Some(());
            }
            let Some(abbreviation) = self.units.checked(entries.read_abbreviation())? else {
                continue;
            };
            self.units.checked(entries.skip_attributes(abbreviation.attributes()))?;
            if depth > DEEPEST_NESTING {
                self.units.warn_of_damage();
                return None;
            }
            if depth > 0 {
                visit(self.at(offset), abbreviation, depth);
            }
        }
    }
}

pub fn holds(ranges: &[Range], address: u64) -> bool {
    ranges.iter().any(|range| (range.begin..range.end).contains(&address))
}

pub fn has_attribute(abbreviation: &Abbreviation, names: &[DwAt]) -> bool {
    abbreviation.attributes().iter().any(|it| names.contains(&it.name()))
}

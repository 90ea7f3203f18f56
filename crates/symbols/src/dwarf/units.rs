//! A module's compilation units, each parsed when it is first needed.

use std::cell::{OnceCell, RefCell};

use arcprof_profile::ModuleAddress;
use gimli::{
    AttributeValue, DebugTypeSignature, Dwarf, DwoId, Range, Reader as _, Section, Unit,
    UnitHeader, UnitOffset, UnitRef, UnitType,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::lines::{LineRow, Lines, for_each_sequence};
use super::scopes::{Function, Reach, Scopes};
use super::spans::Spans;
use super::store::Reader;
use super::store::{Detail, Store};
use super::type_units::{Package, TypeUnits, type_of};

pub(super) struct Index<'data> {
    detail: Detail,
    dwarf: Dwarf<Reader<'data>>,
    slots: Vec<Slot<'data>>,
    /// The units of the file that `dwz` shares.
    shared: Vec<Slot<'data>>,
    packages: OnceCell<Vec<Package<'data>>>,
    types: OnceCell<TypeUnits<'data>>,
    /// The offsets of the skeletons whose split units have been read.
    skeletons: RefCell<FxHashMap<DwoId, usize>>,
    /// The slots by address, as `.debug_aranges` lists them, and the offsets of those that it lists.
    listed: (Spans<usize>, FxHashSet<usize>),
    /// The others, each of which must be parsed to learn its addresses.
    unlisted: OnceCell<Spans<usize>>,
    code_start: u64,
}

struct Slot<'data> {
    header: UnitHeader<Reader<'data>>,
    parsed: OnceCell<Option<Box<ParsedUnit<'data>>>>,
}

pub(super) struct ParsedUnit<'data> {
    unit: Unit<Reader<'data>>,
    /// The sections of a split unit.
    split: Option<Dwarf<Reader<'data>>>,
    /// The type units among those sections.
    types: OnceCell<TypeUnits<'data>>,
    lines: OnceCell<Lines>,
    outermost: OnceCell<Scopes>,
    scopes: OnceCell<Scopes>,
}

impl<'data> Index<'data> {
    pub fn new(store: &'data Store, detail: Detail) -> Self {
        let dwarf = store.dwarf(detail);
        let slots = |dwarf: &Dwarf<Reader<'data>>| -> Vec<_> {
            let headers =
                dwarf.units().map_while(|header| header.map_err(|_| store.warn_of_damage()).ok());
            headers.map(|header| Slot { header, parsed: OnceCell::new() }).collect()
        };
        let (slots, shared) = (slots(&dwarf), dwarf.sup().map(slots).unwrap_or_default());
        if slots.is_empty() {
            store.warn_of_damage();
        }
        let code_start = store.main.code_start().0;
        let listed = listed_ranges(&dwarf, &slots, code_start);
        let (packages, types, skeletons, unlisted) = Default::default();
        Self {
            detail,
            dwarf,
            slots,
            shared,
            packages,
            types,
            skeletons,
            listed,
            unlisted,
            code_start,
        }
    }
}

fn listed_ranges(
    dwarf: &Dwarf<Reader>,
    slots: &[Slot],
    code_start: u64,
) -> (Spans<usize>, FxHashSet<usize>) {
    let (mut ranges, mut listed) = (Vec::new(), FxHashSet::default());
    let mut headers = dwarf.debug_aranges.headers();
    while let Ok(Some(header)) = headers.next() {
        let offset = header.debug_info_offset().0;
        let Ok(slot) = slots.binary_search_by_key(&offset, |slot| slot.header.offset().0) else {
            continue;
        };
        listed.insert(slot);
        ranges.extend(header.entries().flatten().map(|entry| (entry.range(), slot)));
    }
    (Spans::new(ranges, code_start), listed)
}

impl Slot<'_> {
    fn is_compilation(&self) -> bool {
        matches!(self.header.type_(), UnitType::Compilation | UnitType::Skeleton(_))
    }

    /// Whether its root has addresses. Half the units of libc have none, and parsing them to learn
    /// that would take longer than all the naming.
    fn has_code(&self, dwarf: &Dwarf<Reader>) -> gimli::Result<bool> {
        let root = self.header.range_from(self.header.root_offset()..)?.read_uleb128()?;
        let mut table = *dwarf.debug_abbrev.reader();
        table.skip(self.header.debug_abbrev_offset().0)?;
        loop {
            let code = table.read_uleb128()?;
            if code == 0 {
                return Err(gimli::Error::MissingUnitDie);
            }
            let (_tag, _has_children) = (table.read_uleb128()?, table.read_u8()?);
            loop {
                let name = gimli::DwAt(table.read_uleb128_u16()?);
                match (name, gimli::DwForm(table.read_uleb128_u16()?)) {
                    (gimli::DW_AT_null, _) if code == root => return Ok(false),
                    (gimli::DW_AT_null, _) => break,
                    (gimli::DW_AT_high_pc | gimli::DW_AT_ranges, _) if code == root => {
                        return Ok(true);
                    }
                    (_, gimli::DW_FORM_implicit_const) => _ = table.read_sleb128()?,
                    _ => {}
                }
            }
        }
    }
}

/// All the DWARF of a module. A split unit stands in place of its skeleton, whose line program
/// it carries, and the file that `dwz` shares is attached.
#[derive(Clone, Copy)]
pub struct Units<'a, 'data> {
    pub(super) store: &'data Store,
    pub(super) index: &'a Index<'data>,
}

impl<'a, 'data> Units<'a, 'data> {
    /// Every compilation unit. Each stays parsed; `for_each` keeps none.
    pub fn iter(self) -> impl Iterator<Item = UnitRef<'a, Reader<'data>>> {
        let slots = self.index.slots.iter().filter(|slot| slot.is_compilation());
        slots.filter_map(move |slot| Some(self.unit_ref(self.parsed(slot)?)))
    }

    pub fn for_each(self, mut visit: impl FnMut(UnitRef<Reader<'data>>)) {
        for slot in self.index.slots.iter().filter(|slot| slot.is_compilation()) {
            if let Some(parsed) = self.parse(&self.index.dwarf, slot) {
                visit(parsed.unit.unit_ref(parsed.split.as_ref().unwrap_or(&self.index.dwarf)));
            }
        }
    }

    /// Visits each sequence of the unit's line table, up to any damage.
    pub fn for_each_sequence(self, unit: UnitRef<Reader>, visit: impl FnMut(&[LineRow], Range)) {
        self.checked(for_each_sequence(unit, self.index.code_start, visit));
    }

    /// The value, or else a warning that the debug information is damaged.
    pub fn checked<T>(self, read: gimli::Result<T>) -> Option<T> {
        read.inspect_err(|_| self.warn_of_damage()).ok()
    }

    pub fn warn_of_damage(self) {
        self.store.warn_of_damage();
    }

    /// The compilation unit whose code holds `address`.
    pub fn at(self, address: ModuleAddress) -> Option<UnitRef<'a, Reader<'data>>> {
        self.holding(address.0).next().map(|(_, parsed)| self.unit_ref(parsed))
    }

    /// The entry that an attribute of `unit` refers to, in whichever unit or file it lies.
    pub fn resolve<'unit>(
        self,
        unit: UnitRef<'unit, Reader<'data>>,
        reference: AttributeValue<Reader<'data>>,
    ) -> Option<(UnitRef<'unit, Reader<'data>>, UnitOffset)>
    where
        'a: 'unit,
    {
        let Index { dwarf, slots, shared, .. } = self.index;
        let is_shared = dwarf.sup().is_some_and(|shared| std::ptr::eq(shared, unit.dwarf));
        let (dwarf, slots, offset) = match reference {
            AttributeValue::UnitRef(offset) => return Some((unit, offset)),
            AttributeValue::DebugTypesRef(signature) => {
                return self.find_type(unit.dwo_id, signature);
            }
            AttributeValue::DebugInfoRef(offset)
                if unit.dwarf.file_type == gimli::DwarfFileType::Dwo =>
            {
                return Some((unit, offset.to_unit_offset(&unit.header)?));
            }
            AttributeValue::DebugInfoRef(offset) if !is_shared => (dwarf, slots, offset),
            AttributeValue::DebugInfoRef(offset) | AttributeValue::DebugInfoRefSup(offset) => {
                (dwarf.sup()?, shared, offset)
            }
            _ => return None,
        };
        let after = slots.partition_point(|slot| slot.header.offset().0 <= offset.0);
        let slot = &slots[after.checked_sub(1)?];
        let parsed = slot.parsed.get_or_init(|| self.parse(dwarf, slot)).as_ref()?;
        Some((parsed.unit.unit_ref(dwarf), offset.to_unit_offset(&slot.header)?))
    }

    /// A type that the module's own units refer to, or else the split unit with this id.
    fn find_type(
        self,
        dwo_id: Option<DwoId>,
        signature: DebugTypeSignature,
    ) -> Option<(UnitRef<'a, Reader<'data>>, UnitOffset)> {
        let Index { dwarf, slots, types, skeletons, .. } = self.index;
        let Some(id) = dwo_id else {
            return types.get_or_init(|| TypeUnits::of(dwarf)).find(dwarf, None, signature);
        };
        let beside_unit = || {
            let offset = *skeletons.borrow().get(&id)?;
            let slot = slots.binary_search_by_key(&offset, |slot| slot.header.offset().0).ok()?;
            let parsed = self.parsed(&slots[slot])?;
            let split = parsed.split.as_ref()?;
            parsed.types.get_or_init(|| TypeUnits::of(split)).find(split, dwo_id, signature)
        };
        beside_unit().or_else(|| {
            let mut own = self.packages().iter().filter(|it| it.file.cu_index.find(id.0).is_some());
            own.find_map(|package| package.find_type(dwarf, dwo_id, signature))
        })
    }

    fn packages(self) -> &'a [Package<'data>] {
        self.index
            .packages
            .get_or_init(|| self.store.packages().into_iter().map(Package::new).collect())
    }

    /// The units that claim `address`, each with its number.
    pub(super) fn holding(
        self,
        address: u64,
    ) -> impl Iterator<Item = (usize, &'a ParsedUnit<'data>)> {
        let unlisted = std::iter::once(()).flat_map(move |()| {
            self.index.unlisted.get_or_init(|| self.unlisted_ranges()).at(address)
        });
        let slots = self.index.listed.0.at(address).chain(unlisted);
        slots.filter_map(move |&slot| Some((slot, self.parsed(&self.index.slots[slot])?)))
    }

    pub(super) fn unit_ref(self, parsed: &'a ParsedUnit<'data>) -> UnitRef<'a, Reader<'data>> {
        parsed.unit.unit_ref(parsed.split.as_ref().unwrap_or(&self.index.dwarf))
    }

    pub(super) fn lines(self, parsed: &'a ParsedUnit<'data>) -> &'a Lines {
        parsed.lines.get_or_init(|| {
            let lines = Lines::read(self.unit_ref(parsed), self.index.code_start);
            self.checked(lines).unwrap_or_default()
        })
    }

    pub(super) fn scopes(self, parsed: &'a ParsedUnit<'data>) -> &'a Scopes {
        parsed.scopes.get_or_init(|| self.read_scopes(parsed, Reach::All))
    }

    pub(super) fn function_at(
        self,
        parsed: &'a ParsedUnit<'data>,
        address: u64,
    ) -> Option<&'a Function> {
        let outermost = parsed.outermost.get_or_init(|| self.read_scopes(parsed, Reach::Outermost));
        outermost.at(address).or_else(|| self.scopes(parsed).at(address))
    }

    fn read_scopes(self, parsed: &'a ParsedUnit<'data>, reach: Reach) -> Scopes {
        let scopes = Scopes::read(self.unit_ref(parsed), self.index.code_start, reach);
        self.checked(scopes).unwrap_or_default()
    }

    fn unlisted_ranges(self) -> Spans<usize> {
        let Index { dwarf, slots, listed: (_, listed), code_start, .. } = self.index;
        let mut ranges: Vec<(Range, usize)> = Vec::new();
        for (number, slot) in slots.iter().enumerate() {
            if slot.is_compilation()
                && !listed.contains(&number)
                && slot.has_code(dwarf) != Ok(false)
            {
                let read = dwarf.unit(slot.header).and_then(|unit| dwarf.unit_ranges(&unit));
                let Some(own) = self.checked(read) else { continue };
                ranges.extend(own.map_while(Result::ok).map(|range| (range, number)));
            }
        }
        Spans::new(ranges, *code_start)
    }

    fn parsed(self, slot: &'a Slot<'data>) -> Option<&'a ParsedUnit<'data>> {
        slot.parsed.get_or_init(|| self.parse(&self.index.dwarf, slot)).as_deref()
    }

    fn parse(
        self,
        dwarf: &Dwarf<Reader<'data>>,
        slot: &Slot<'data>,
    ) -> Option<Box<ParsedUnit<'data>>> {
        let unit = self.checked(dwarf.unit(slot.header))?;
        let (split, unit) = match self.split(&unit) {
            Some((split, unit)) => (Some(split), unit),
            None => (None, unit),
        };
        let (types, lines, outermost, scopes) = Default::default();
        Some(Box::new(ParsedUnit { unit, split, types, lines, outermost, scopes }))
    }

    /// The unit in a `.dwp` or `.dwo` file that `skeleton` stands for.
    fn split(
        self,
        skeleton: &Unit<Reader<'data>>,
    ) -> Option<(Dwarf<Reader<'data>>, Unit<Reader<'data>>)> {
        let (id, parent) = (skeleton.dwo_id?, &self.index.dwarf);
        let name = parent.attr_string(skeleton, skeleton.dwo_name().ok()??).ok()?;
        let folder = skeleton.comp_dir.map(|folder| folder.slice()).unwrap_or_default();
        self.index.skeletons.borrow_mut().insert(id, skeleton.header.offset().0);
        let packaged = self.packages().iter().filter_map(|it| it.file.find_cu(id, parent).ok()?);
        let loose = self.store.split_files(folder, name.slice(), self.index.detail);
        let found = packaged.chain(loose).find_map(|mut dwarf| {
            dwarf.make_dwo(parent);
            dwarf.debug_line_str = parent.debug_line_str;
            let headers = dwarf.units().map_while(Result::ok).filter(|it| type_of(it).is_none());
            let units = headers.filter_map(|header| dwarf.unit(header).ok());
            let mut unit = { units }.find(|unit| unit.dwo_id == Some(id))?;
            unit.copy_relocated_attributes(skeleton);
            unit.comp_dir = skeleton.comp_dir;
            unit.line_program.clone_from(&skeleton.line_program);
            Some((dwarf, unit))
        });
        if found.is_none() {
            self.store.warn(
                "a .dwo or .dwp file was not found, or is from another build; name its folder with --debug-dir",
            );
        }
        found
    }
}

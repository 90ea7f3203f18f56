//! The units that `-fdebug-types-section` gives to types, which others refer to by signature.

use std::cell::OnceCell;

use gimli::{
    DebugTypeSignature, Dwarf, DwarfPackage, DwoId, Unit, UnitHeader, UnitOffset, UnitRef, UnitType,
};
use rustc_hash::FxHashMap;

use super::store::Reader;

type Lazy<T> = OnceCell<Option<Box<T>>>;
/// A type unit, and the entry of its type.
type Found<'a, 'data> = (UnitRef<'a, Reader<'data>>, UnitOffset);

/// Those of one file.
pub struct TypeUnits<'data>(
    FxHashMap<DebugTypeSignature, (UnitHeader<Reader<'data>>, Lazy<Unit<Reader<'data>>>)>,
);

impl<'data> TypeUnits<'data> {
    pub fn of(dwarf: &Dwarf<Reader<'data>>) -> Self {
        Self(headers(dwarf).map(|(signature, header)| (signature, (header, Lazy::new()))).collect())
    }

    /// A unit that is found gets the id of the split unit whose file it is in, so that its own
    /// references lead to the same file.
    pub fn find<'a>(
        &'a self,
        dwarf: &'a Dwarf<Reader<'data>>,
        dwo_id: Option<DwoId>,
        signature: DebugTypeSignature,
    ) -> Option<Found<'a, 'data>> {
        let (header, unit) = self.0.get(&signature)?;
        let parse = || Some(Box::new(Unit { dwo_id, ..dwarf.unit(*header).ok()? }));
        Some((unit.get_or_init(parse).as_ref()?.unit_ref(dwarf), type_of(header)?.1))
    }
}

type Row<'data> = (Dwarf<Reader<'data>>, TypeUnits<'data>);

/// A `.dwp` file, in which each type unit has its own parts of the sections.
pub struct Package<'data> {
    pub file: DwarfPackage<Reader<'data>>,
    /// By their rows in its index, which count from 1.
    types: OnceCell<Vec<Lazy<Row<'data>>>>,
}

impl<'data> Package<'data> {
    pub fn new(file: DwarfPackage<Reader<'data>>) -> Self {
        Self { file, types: OnceCell::new() }
    }

    pub fn find_type<'a>(
        &'a self,
        parent: &Dwarf<Reader<'data>>,
        dwo_id: Option<DwoId>,
        signature: DebugTypeSignature,
    ) -> Option<Found<'a, 'data>> {
        let index = &self.file.tu_index;
        let row = index.find(signature.0)?;
        let rows =
            self.types.get_or_init(|| (0..=index.unit_count()).map(|_| Lazy::new()).collect());
        let read = || {
            let dwarf = self.file.tu_sections(row, parent).ok()?;
            let units = TypeUnits::of(&dwarf);
            Some(Box::new((dwarf, units)))
        };
        let (dwarf, units) = rows.get(row as usize)?.get_or_init(read).as_deref()?;
        units.find(dwarf, dwo_id, signature)
    }
}

/// DWARF 4 has them in a section of their own, and DWARF 5 among the other units.
fn headers<'data>(
    dwarf: &Dwarf<Reader<'data>>,
) -> impl Iterator<Item = (DebugTypeSignature, UnitHeader<Reader<'data>>)> {
    let all = dwarf.units().map_while(Result::ok).chain(dwarf.type_units().map_while(Result::ok));
    all.filter_map(|header| Some((type_of(&header)?.0, header)))
}

pub fn type_of(header: &UnitHeader<Reader>) -> Option<(DebugTypeSignature, UnitOffset)> {
    match header.type_() {
        UnitType::Type { type_signature, type_offset }
        | UnitType::SplitType { type_signature, type_offset } => {
            Some((type_signature, type_offset))
        }
        _ => None,
    }
}

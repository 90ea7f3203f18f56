//! A function's name and the place where it is defined.

use gimli::{UnitOffset, UnitRef};

use super::scopes::number;
use super::{lines::file_path, store::Reader, units::Units};

/// A copy points to its abstract function, and that to a declaration; more links are a loop.
pub const MOST_LINKS: usize = 8;

#[derive(Clone, Debug, Default)]
pub struct Declaration {
    /// Mangled where the compiler gave a linkage name.
    pub name: Option<String>,
    /// As in the source, without scopes; that of a generic function has its arguments.
    pub source_name: Option<String>,
    pub file: Option<String>,
    pub line: u32,
}

impl Declaration {
    /// Takes each part from the first entry that has it, along the links that start at `entry`.
    pub(super) fn read<'data>(
        units: Units<'_, 'data>,
        unit: UnitRef<Reader<'data>>,
        entry: UnitOffset,
    ) -> Self {
        let (mut declaration, mut linkage_name) = (Self::default(), None);
        let mut next = Some((unit, entry));
        for _ in 0..MOST_LINKS {
            let Some((unit, offset)) = next else { break };
            let Some(entry) = units.checked(unit.entry(offset)) else { break };
            let text = |name| {
                let text = units.checked(unit.attr_string(entry.attr_value(name)?))?;
                Some(text.to_string_lossy().into_owned())
            };
            linkage_name = linkage_name
                .or_else(|| text(gimli::DW_AT_linkage_name))
                .or_else(|| text(gimli::DW_AT_MIPS_linkage_name));
            declaration.source_name = declaration.source_name.or_else(|| text(gimli::DW_AT_name));
            declaration.file = (declaration.file)
                .or_else(|| file_path(unit, number(&entry, gimli::DW_AT_decl_file)?.into()));
            if declaration.line == 0 {
                declaration.line = number(&entry, gimli::DW_AT_decl_line).unwrap_or(0);
            }
            let link = entry.attr_value(gimli::DW_AT_abstract_origin);
            let link = link.or_else(|| entry.attr_value(gimli::DW_AT_specification));
            next = link.and_then(|link| units.resolve(unit, link));
        }
        Self { name: linkage_name.or_else(|| declaration.source_name.clone()), ..declaration }
    }
}

//! A function's name and the place where it is defined.

use std::path::PathBuf;

use gimli::{AttributeValue, UnitOffset, UnitRef};

use super::Reader;

/// A copy points to its abstract function, and that to a declaration; more links are a loop.
const MOST_LINKS: usize = 8;

#[derive(Clone, Debug, Default)]
pub struct Declaration {
    /// Mangled where the compiler gave a linkage name.
    pub name: Option<String>,
    pub file: Option<String>,
    pub line: u32,
}

impl Declaration {
    pub(super) fn read(
        unit: UnitRef<Reader>,
        entry: Option<UnitOffset>,
        name: Option<Reader>,
    ) -> Self {
        let mut declaration =
            Self { name: name.map(|name| name.to_string_lossy().into_owned()), ..Self::default() };
        entry.and_then(|entry| declaration.follow(unit, entry, MOST_LINKS));
        declaration
    }

    /// Takes whatever is still missing from this entry, then from the one that it points to.
    fn follow(
        &mut self,
        unit: UnitRef<Reader>,
        offset: UnitOffset,
        links_left: usize,
    ) -> Option<()> {
        let entry = unit.entry(offset).ok()?;
        if self.line == 0 {
            self.line = entry
                .attr_value(gimli::DW_AT_decl_line)
                .and_then(|line| line.udata_value())
                .unwrap_or(0) as u32;
        }
        if let (None, Some(AttributeValue::FileIndex(index))) =
            (&self.file, entry.attr_value(gimli::DW_AT_decl_file))
        {
            self.file = file_path(unit, index);
        }
        if self.line != 0 && self.file.is_some() {
            return Some(());
        }
        let links_left = links_left.checked_sub(1)?;
        match entry
            .attr_value(gimli::DW_AT_abstract_origin)
            .or(entry.attr_value(gimli::DW_AT_specification))?
        {
            AttributeValue::UnitRef(offset) => self.follow(unit, offset, links_left),
            AttributeValue::DebugInfoRef(offset) => {
                let mut headers = unit.dwarf.units().map_while(Result::ok);
                let (offset, header) =
                    headers.find_map(|header| Some((offset.to_unit_offset(&header)?, header)))?;
                self.follow(unit.dwarf.unit(header).ok()?.unit_ref(unit.dwarf), offset, links_left)
            }
            _ => None,
        }
    }
}

/// Spelled as `addr2line` spells the files of lines, so that both name one file.
fn file_path(unit: UnitRef<Reader>, index: u64) -> Option<String> {
    let header = unit.line_program.as_ref()?.header();
    let file = header.file(index)?;
    let folder = file.directory(header).filter(|_| file.directory_index() != 0);
    let parts =
        folder.into_iter().chain([file.path_name()]).filter_map(|part| unit.attr_string(part).ok());
    let path: PathBuf = unit
        .comp_dir
        .into_iter()
        .chain(parts)
        .map(|part| part.to_string_lossy().into_owned())
        .collect();
    path.into_os_string().into_string().ok()
}

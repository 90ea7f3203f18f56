//! Finds the units that may mention a name by searching their bytes, which is many times faster
//! than parsing them.

use gimli::{AttributeValue, Section};
use memchr::memmem::{Finder, find_iter};

use super::Dwarf;
use super::die::Die;

/// Below this, parsing everything takes no time worth saving.
const WORTHWHILE_BYTES: usize = 1 << 20;

impl<'a, 'd> Dwarf<'a, 'd> {
    /// The units in which an entry may be named `identifier`.
    pub fn roots_naming(&self, identifier: Option<&str>) -> Vec<Die<'a, 'd>> {
        identifier.and_then(|name| self.search(name)).unwrap_or_else(|| {
            let name = self.module.name();
            log::debug!("{name}: parsing every unit, since a search for the name would be unsound or no quicker");
            self.roots().collect()
        })
    }

    /// `None` where a unit could use a name without holding it or its offset: with indexed
    /// strings, or where dwz or link-time optimisation made units refer to each other.
    fn search(&self, name: &str) -> Option<Vec<Die<'a, 'd>>> {
        let first = self.roots().next()?;
        let dwarf = first.unit.dwarf;
        let bytes = dwarf.debug_info.reader().slice();
        let is_indexed =
            !dwarf.debug_str_offsets.reader().is_empty() || !dwarf.debug_addr.reader().is_empty();
        if bytes.len() < WORTHWHILE_BYTES || is_indexed || dwarf.sup().is_some() {
            return None;
        }
        let strings = dwarf.debug_str.reader().slice();
        let terminated = [name.as_bytes(), b"\0"].concat();
        let template = [name.as_bytes(), b"<"].concat();
        let offsets = find_iter(strings, &terminated).chain(find_iter(strings, &template));
        let mut needles: Vec<Vec<u8>> =
            offsets.map(|at| (at as u32).to_le_bytes().into()).collect();
        (needles.len() <= 16).then_some(())?;
        needles.push(terminated.clone());
        let finders: Vec<_> = needles.iter().map(Finder::new).collect();

        let mut found = Vec::new();
        for header in dwarf.units() {
            let header = header.ok()?;
            let unit = bytes.get(header.offset().0..)?.get(..header.length_including_self())?;
            if finders.iter().any(|finder| finder.find(unit).is_some()) {
                let offset = header.root_offset().to_debug_info_offset(&header)?;
                found.push(first.follow(AttributeValue::DebugInfoRef(offset))?);
            }
        }
        found.iter().all(|root| stands_alone(*root)).then_some(found)
    }
}

/// GCC lets other units refer only into partial ones and the codeless ones that LTO starts from.
fn stands_alone(root: Die) -> bool {
    let producer = root.text(gimli::DW_AT_producer).unwrap_or_default();
    let has_code = root.own(gimli::DW_AT_low_pc).or(root.own(gimli::DW_AT_ranges)).is_some();
    let is_without_lto = producer.contains(" -") && !producer.contains(" -flto");
    producer.starts_with("GNU ") && !producer.contains("GIMPLE") && (has_code || is_without_lto)
}

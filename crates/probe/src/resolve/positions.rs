//! The addresses that a specification's function and position stand for.

use anyhow::{Result, bail, ensure};
use arcprof_profile::names::Pattern;
use arcprof_symbols::demangle;

use super::lines::source_of;
use super::points::{Finder, Point};
use crate::spec::{Position, Spec};
use crate::{code, markers};

impl<'a, 'd> Finder<'_, 'a, 'd> {
    pub fn points(self, spec: &Spec, warnings: &mut Vec<String>) -> Result<Vec<Point<'a, 'd>>> {
        if let Some(name) = &spec.marker {
            return Ok(self.at_markers(name));
        }
        let Some(name) = &spec.function else {
            let (Some(file), Position::Lines(lines)) = (&spec.file, &spec.position) else {
                return Ok(Vec::new());
            };
            return self.at_file_line(file, *lines.start());
        };
        let copies = self.copies(name, spec.file.as_deref())?;
        if copies.is_empty() {
            return Ok(copies);
        }
        let (inlined, out_of_line): (Vec<_>, Vec<_>) =
            copies.iter().cloned().partition(Point::is_inlined);
        let is_glob = Pattern::new(name).is_glob();
        let mut points = match &spec.position {
            Position::Entry => copies.into_iter().map(|copy| self.past_prologue(copy)).collect(),
            Position::Lines(lines) => self.at_function_line(&copies, *lines.start())?,
            _ if out_of_line.is_empty() => bail!(
                "`{name}` is inlined everywhere, so it has no offsets and never returns; probe its entry or a line"
            ),
            Position::Offset(offset) => out_of_line
                .into_iter()
                .map(|copy| self.at_offset(copy, *offset))
                .collect::<Result<_>>()?,
            Position::Return => {
                if !inlined.is_empty() {
                    let sites = arcprof_profile::text::counted(inlined.len() as u64, "site");
                    warnings.push(format!(
                        "`{name}` is also inlined at {sites}, where no return can be probed"
                    ));
                }
                // The kernel would overwrite what these have in place of a return address.
                let is_called = |copy: &Point| !self.module.is_start(copy.entry);
                ensure!(
                    is_glob || out_of_line.iter().any(is_called),
                    "the program begins at `{name}`, which never returns; probe its entry"
                );
                out_of_line
                    .into_iter()
                    .filter(is_called)
                    .map(|copy| self.past_prologue(copy))
                    .collect()
            }
        };
        points.sort_by_key(|point: &Point| point.address);
        if !is_glob && matches!(spec.position, Position::Entry | Position::Return) {
            warnings.extend(points.iter().filter_map(|point| self.repeated_hits(point, spec)));
        }
        Ok(points)
    }

    fn at_markers(self, name: &str) -> Vec<Point<'a, 'd>> {
        let points = markers::named(self.module, name).into_iter().map(|marker| {
            let (address, function) = (marker.address, marker.name.clone());
            let code =
                self.dwarf.and_then(|dwarf| Some(dwarf.code(dwarf.function_at(address)?.die)));
            let instance =
                code.as_ref().and_then(|code| code.instances_at(address).last().cloned());
            let source = code.as_ref().and_then(|code| source_of(code, code.row_at(address)?));
            let entry = self.module.symbol_at(address).map_or(address, |symbol| symbol.start.0);
            Point { function, address, entry, instance, source, marker: Some(marker.into()) }
        });
        points.collect()
    }

    /// Why the hits of `point` may be more than the calls.
    fn repeated_hits(self, point: &Point, spec: &Spec) -> Option<String> {
        let symbol = self.module.symbol_at(point.address).filter(|_| !point.is_inlined())?;
        let name = demangle(&symbol.name);
        if symbol.name.contains(".part.")
            && spec.function.as_ref().is_some_and(|it| !it.contains(".part."))
        {
            return Some(format!(
                "{name} is the later part of {}; one call may hit both",
                point.function
            ));
        }
        let loops =
            !spec.is_return() && !spec.times_calls && self.module.is_jumped_to(point.address);
        loops.then(|| {
            format!("{name} loops back to its first instruction, so one call may hit it many times")
        })
    }

    fn at_offset(self, copy: Point<'a, 'd>, offset: u64) -> Result<Point<'a, 'd>> {
        let name = &copy.function;
        let Some(symbol) = self.module.symbol_at(copy.entry) else {
            bail!("{name} has no symbol to count an offset from")
        };
        ensure!(
            offset < symbol.size,
            "{name}+{offset} lies outside the function, which is {} bytes long",
            symbol.size
        );
        let address = symbol.start.0 + offset;
        let start = code::instruction_start(self.module, symbol, address);
        ensure!(
            start == address,
            "{name}+{offset} is inside an instruction, which starts at {name}+{}",
            start - symbol.start.0
        );
        let code = self.dwarf.zip(copy.instance.as_ref()).map(|(dwarf, it)| dwarf.code(it.die));
        let source = code.and_then(|code| source_of(&code, code.row_at(address)?));
        Ok(Point { address, source, ..copy })
    }
}

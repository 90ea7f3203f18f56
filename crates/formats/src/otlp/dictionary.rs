//! The tables that a request's profiles share. Each row is there once, and only if it is used.

use std::hash::Hash;

use arcprof_profile::*;
use arcprof_symbols::hexadecimal;

use super::wire::{self, Value};
use crate::numbering::Numbering;
use crate::pprof::line_in_own_file;

pub struct Dictionary<'a> {
    profile: &'a Profile,
    /// The number of each of the profile's locations that has one so far.
    numbers: Table<LocationId, Option<u32>>,
    strings: Rows<String>,
    attributes: Rows<wire::Attribute>,
    mappings: Rows<wire::Mapping>,
    functions: Rows<wire::Function>,
    locations: Rows<wire::Location>,
    stacks: Rows<wire::Stack>,
}

/// The first row is empty, and stands for none.
struct Rows<T>(Numbering<T>);

impl<T: Clone + Default + Eq + Hash> Rows<T> {
    fn new() -> Self {
        let mut rows = Numbering::default();
        rows.number(T::default());
        Self(rows)
    }

    fn number(&mut self, row: T) -> u32 {
        self.0.number(row) as u32
    }
}

impl<'a> Dictionary<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        Self {
            profile,
            numbers: profile.locations.map(|_| None),
            strings: Rows::new(),
            attributes: Rows::new(),
            mappings: Rows::new(),
            functions: Rows::new(),
            locations: Rows::new(),
            stacks: Rows::new(),
        }
    }

    pub fn text(&mut self, text: &str) -> u32 {
        self.strings.number(text.into())
    }

    pub fn attribute(&mut self, key: &str, value: Value, unit: &str) -> u32 {
        let (key, unit) = (self.text(key), self.text(unit));
        self.attributes.number(wire::Attribute { key, value: Some(value.into()), unit })
    }

    /// From the innermost location out.
    pub fn stack(&mut self, locations: impl Iterator<Item = LocationId>) -> u32 {
        let locations = locations.map(|id| self.location(id)).collect();
        self.stacks.number(wire::Stack { locations })
    }

    fn location(&mut self, id: LocationId) -> u32 {
        if let Some(known) = self.numbers[id] {
            return known;
        }
        let profile = self.profile;
        let module = profile.module_of(profile.function_at(id));
        let frame_type = match module.map(|module| module.kind) {
            Some(ModuleKind::Kernel) => Some("kernel"),
            Some(ModuleKind::Generated) | None => None,
            Some(_) => Some("native"),
        };
        let frame_type =
            frame_type.map(|it| self.attribute("profile.frame.type", Value::Text(it.into()), ""));
        let lines = profile.locations[id].frames().rev().map(|frame| wire::Line {
            function: self.function(&profile.functions[frame.function]),
            line: line_in_own_file(profile, frame),
        });
        let row = wire::Location {
            lines: lines.collect(),
            mapping: module.map_or(0, |module| self.mapping(module)),
            address: profile.locations[id].address.0,
            attributes: Vec::from_iter(frame_type),
        };
        *self.numbers[id].insert(self.locations.number(row))
    }

    fn function(&mut self, function: &Function) -> u32 {
        let profile = self.profile;
        let row = wire::Function {
            name: self.text(&function.name),
            mangled: self.text(&function.mangled),
            file: function.declared.file.map_or(0, |file| self.text(&profile.files[file])),
            line: function.declared.line,
        };
        self.functions.number(row)
    }

    /// The offset equals the start, as in pprof's files.
    fn mapping(&mut self, module: &Module) -> u32 {
        let build_id = (!module.build_id.is_empty()).then(|| {
            let id = Value::Text(hexadecimal(&module.build_id));
            self.attribute("process.executable.build_id.gnu", id, "")
        });
        let row = wire::Mapping {
            start: module.text.start.0,
            limit: module.text.end.0,
            offset: module.text.start.0,
            path: self.text(&module.path.to_string_lossy()),
            attributes: Vec::from_iter(build_id),
        };
        self.mappings.number(row)
    }

    pub fn finish(self) -> wire::Dictionary {
        wire::Dictionary {
            mappings: self.mappings.0.values,
            locations: self.locations.0.values,
            functions: self.functions.0.values,
            links: vec![wire::Link {}],
            strings: self.strings.0.values,
            attributes: self.attributes.0.values,
            stacks: self.stacks.0.values,
        }
    }
}

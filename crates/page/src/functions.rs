//! The profile's functions, as the page lists them.

use arcprof_profile::analysis::{Grouping, Groups};
use arcprof_profile::text::{file_name, printable};
use arcprof_profile::*;
use serde::Serialize;

use crate::names::{Named, forms};

/// The forms of its name, its own name, kind, module, file, line, and the function whose row it
/// shares when inlined.
#[derive(Serialize)]
pub struct FunctionRow(Vec<String>, String, &'static str, Option<usize>, Option<usize>, u32, usize);

pub fn functions(profile: &Profile) -> Vec<FunctionRow> {
    let mut rows: Vec<_> = profile.functions.ids().collect();
    let groups = Groups::new(profile, Grouping::Inline);
    for (id, location) in profile.locations.iter() {
        for (frame, &group) in location.frames().zip(&groups.of_location[id]) {
            rows[frame.function.index()] =
                groups.groups[group].function().unwrap_or(frame.function);
        }
    }
    let named = profile.functions.map(|function| named(profile, function));
    let describe = |((function, forms), row): ((&Function, Vec<String>), FunctionId)| {
        let SourceLine { file, line } = function.declared;
        let (module, file) = (function.module.map(Id::index), file.map(Id::index));
        FunctionRow(forms, own_name(function), kind(function), module, file, line, row.index())
    };
    profile.functions.rows().iter().zip(forms(named.rows())).zip(rows).map(describe).collect()
}

fn named(profile: &Profile, function: &Function) -> Named {
    let SourceLine { file, line } = function.declared;
    let file = file.map_or("", |file| file_name(&profile.files[file]));
    let module = profile.module_of(function).map(Module::name).unwrap_or_default();
    Named {
        name: printable(&function.name).into(),
        beside: format!("{module} {}", kind(function)),
        origin: [
            printable(file).into(),
            format!("line {line}"),
            format!("{:#x}", function.start.0),
        ],
    }
}

/// Without scope, templates and parameters; empty if the name has none of those.
fn own_name(function: &Function) -> String {
    let is_code = matches!(function.kind, FunctionKind::Code | FunctionKind::Inlined);
    let is_decorated = function.name.contains("::") || function.name.ends_with([')', '>']);
    match is_code && is_decorated && !function.name.starts_with("<cycle ") {
        true => printable(&names::short(&function.name)).into(),
        false => String::new(),
    }
}

fn kind(function: &Function) -> &'static str {
    match function.kind {
        FunctionKind::Code => "",
        FunctionKind::Inlined => "inlined",
        FunctionKind::Counting => "counting",
        FunctionKind::CutMarker => "cut",
        FunctionKind::Unnamed | FunctionKind::Unsampled => "unknown",
    }
}

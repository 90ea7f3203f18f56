//! Finds the one function that a user means.

use std::cmp::Reverse;
use std::path::Path;

use anyhow::{Result, bail};
use arcprof_profile::names::{coroutine_of, find_by_name, without_tier};
use arcprof_profile::text::{counted, file_name, printable};
use arcprof_profile::*;
use arcprof_symbols::{demangle, hexadecimal};

use crate::Annotator;
use crate::costs::Subject;

const MOST_CANDIDATES: usize = 20;

impl Annotator {
    /// `wanted` is a name or an entry address such as `0x1130`, perhaps after a source file or
    /// module and a colon. Machine code is preferred to inlined copies, unless `inlined`.
    /// Of several versions of one function, it is the hottest.
    pub fn find(
        &mut self,
        profile: &Profile,
        metric: MetricId,
        wanted: &str,
        inlined: bool,
    ) -> Result<Function> {
        let of_kind = |is_inlined: bool| {
            let markers = [FunctionKind::CutMarker, FunctionKind::Unsampled];
            let functions =
                profile.functions.rows().iter().filter(move |it| !markers.contains(&it.kind));
            functions.filter(move |it| (it.kind == FunctionKind::Inlined) == is_inlined)
        };
        let found = match matching(profile, wanted, of_kind(inlined)) {
            Err(_) if !inlined => matching(profile, wanted, of_kind(false).chain(of_kind(true)))
                .or_else(|unknown| {
                    log::debug!("`{wanted}` has no samples; looking in the binaries");
                    // The kernel has a namesake for many a function of a program.
                    let mut unsampled = self.functions_in_binaries(profile, false);
                    if matching(profile, wanted, unsampled.iter()).is_err() {
                        unsampled = self.functions_in_binaries(profile, true);
                    }
                    // An alias leads to the row that its code has under another name.
                    let row = |found: Function| {
                        let mut rows = of_kind(false);
                        rows.find(|row| (row.module, row.start) == (found.module, found.start))
                            .cloned()
                            .unwrap_or(found)
                    };
                    let found = matching(profile, wanted, unsampled.iter()).map_err(|_| unknown)?;
                    anyhow::Ok(found.into_iter().map(row).collect())
                }),
            Err(_) if matching(profile, wanted, of_kind(false)).is_ok() => bail!(
                "`{}` has no inlined copies in this profile; leave --inlined out",
                printable(wanted)
            ),
            found => found,
        };
        let mut distinct: Vec<Function> = Vec::new();
        for function in found? {
            if !distinct.iter().any(|known| Subject { profile, function: known }.is(&function)) {
                distinct.push(function);
            }
        }
        if distinct.len() == 1 {
            return Ok(distinct.remove(0));
        }
        if !distinct[1..].iter().all(|other| are_versions(profile, &distinct[0], other)) {
            let list = list_candidates(profile, metric, &distinct);
            bail!(
                "`{}` is ambiguous; name one of these {} functions:{list}",
                printable(wanted),
                distinct.len()
            );
        }
        Ok(ranked(profile, metric, &distinct)[0].1.clone())
    }

    /// The functions of the profile's modules, sampled or not.
    fn functions_in_binaries(&mut self, profile: &Profile, of_kernel: bool) -> Vec<Function> {
        let mut functions = Vec::new();
        for (id, module) in
            profile.modules.iter().filter(|(_, it)| (it.kind == ModuleKind::Kernel) == of_kernel)
        {
            let Some(code) = self.code(module) else { continue };
            let Some(shift) = code.shift else { continue };
            let table = &code.symbols.table;
            functions.extend(table.symbols().iter().filter_map(|symbol| {
                let owner = table.find(symbol.start)?;
                let named = if owner.start == symbol.start { symbol } else { owner };
                Some(Function {
                    module: Some(id),
                    name: demangle(&named.name).into(),
                    mangled: symbol.name.clone(),
                    start: ModuleAddress(owner.start.0.wrapping_sub(shift)),
                    size: owner.size,
                    ..Function::default()
                })
            }));
        }
        functions
    }
}

/// Says which other code of the same source function has samples, if any has.
pub fn other_versions(profile: &Profile, metric: MetricId, function: &Function) -> Option<String> {
    let is_other = |other: &&Function| {
        are_versions(profile, function, other) && !(Subject { profile, function }).is(other)
    };
    let others: Vec<_> = profile.functions.rows().iter().filter(is_other).cloned().collect();
    let sampled = ranked(profile, metric, &others).into_iter().filter(|(samples, _)| *samples > 0);
    let describe = |(samples, other): (u64, &Function)| {
        format!("`{}` at {:#x} has {}", other.name, other.start.0, counted(samples, "sample"))
    };
    let list: Vec<_> = sampled.take(MOST_CANDIDATES).map(describe).collect();
    (!list.is_empty()).then(|| format!("It has other code too: {}.", printable(&list.join(", "))))
}

/// Whether both are code of one source function: parts of a coroutine, or what a runtime has
/// generated at different times.
fn are_versions(profile: &Profile, a: &Function, b: &Function) -> bool {
    let is_generated =
        |it| profile.module_of(it).is_some_and(|it| it.kind == ModuleKind::Generated);
    if is_generated(a) && is_generated(b) {
        return without_tier(&a.name) == without_tier(&b.name);
    }
    let (whole_a, whole_b) = (coroutine_of(&a.name), coroutine_of(&b.name));
    a.module == b.module
        && whole_a.or(whole_b).is_some()
        && whole_a.unwrap_or(&a.name) == whole_b.unwrap_or(&b.name)
        && (a.declared.file.zip(b.declared.file)).is_none_or(|(a, b)| a == b)
}

/// At least one function, or else an error with the nearest names.
fn matching<'a>(
    profile: &Profile,
    wanted: &str,
    functions: impl Iterator<Item = &'a Function> + Clone,
) -> Result<Vec<Function>> {
    let search = |scope: Option<&str>, name: &str| {
        let within =
            functions.clone().filter(|it| scope.is_none_or(|scope| is_within(profile, it, scope)));
        let address =
            name.strip_prefix("0x").and_then(|digits| u64::from_str_radix(digits, 16).ok());
        let at_address: Vec<_> =
            within.clone().filter(|it| it.size > 0 && Some(it.start.0) == address).collect();
        match at_address.is_empty() {
            true => {
                find_by_name(name, within.map(|it| (it, it.name.as_str(), it.mangled.as_str())))
            }
            false => Ok(at_address),
        }
    };
    let scoped = wanted.split_once(':').filter(|(_, name)| !name.starts_with(':'));
    let found = search(None, wanted).or_else(|unknown| match scoped {
        Some((scope, name)) => search(Some(scope), name).map_err(|_| unknown),
        None => Err(unknown),
    })?;
    Ok(found.into_iter().cloned().collect())
}

fn source_of<'a>(profile: &'a Profile, function: &Function) -> Option<&'a str> {
    function.declared.file.map(|file| profile.files[file].as_str())
}

/// Whether `scope` is the end of the path of its source or module, or its module's build id.
fn is_within(profile: &Profile, function: &Function, scope: &str) -> bool {
    let module = profile.module_of(function);
    source_of(profile, function).is_some_and(|path| Path::new(path).ends_with(scope))
        || module.is_some_and(|it| it.path.ends_with(scope) || hexadecimal(&it.build_id) == scope)
}

/// Each with its own samples, the hottest first.
fn ranked<'a>(
    profile: &Profile,
    metric: MetricId,
    candidates: &'a [Function],
) -> Vec<(u64, &'a Function)> {
    if candidates.is_empty() {
        return Vec::new();
    }
    let mut own = profile.functions.map(|_| 0);
    for sample in profile.samples_of(metric) {
        let frames = profile.locations[profile.stacks[sample.stack].location].frames();
        frames.for_each(|frame| own[frame.function] += sample.amount.samples);
    }
    let samples = |function| -> u64 {
        let rows =
            profile.functions.iter().filter(|(_, row)| Subject { profile, function }.is(row));
        rows.map(|(id, _)| own[id]).sum()
    };
    let mut ranked: Vec<_> =
        candidates.iter().map(|function| (samples(function), function)).collect();
    ranked.sort_by_key(|(samples, _)| Reverse(*samples));
    ranked
}

/// A line for each, the hottest first, which starts with the shortest way to name it.
fn list_candidates(profile: &Profile, metric: MetricId, candidates: &[Function]) -> String {
    let ranked = ranked(profile, metric, candidates);
    let describe = |&(samples, function): &(u64, &Function)| {
        let module = profile.module_of(function).map(Module::name).unwrap_or_default();
        let source = source_of(profile, function)
            .map(|path| format!(", {}:{}", file_name(path), function.declared.line));
        let (name, source) = (selector(profile, function, candidates), source.unwrap_or_default());
        format!(
            "\n  {}",
            printable(&format!("{name}  ({module}{source}, {})", counted(samples, "sample")))
        )
    };
    let more = (ranked.len() > MOST_CANDIDATES)
        .then(|| format!("\n  and {} more", ranked.len() - MOST_CANDIDATES));
    ranked.iter().take(MOST_CANDIDATES).map(describe).chain(more).collect()
}

fn selector(profile: &Profile, function: &Function, candidates: &[Function]) -> String {
    let (module, source) = (profile.module_of(function), source_of(profile, function));
    let scopes = [
        source.map(|path| file_name(path).to_owned()),
        module.map(|module| module.name().into()),
        source.map(str::to_owned),
        module.map(|module| module.path.display().to_string()),
        module.map(|module| hexadecimal(&module.build_id)),
    ];
    let scoped = |name: String| scopes.iter().flatten().map(move |scope| format!("{scope}:{name}"));
    let spellings = scoped(function.name.clone()).chain(scoped(format!("{:#x}", function.start.0)));
    let is_unique = |spelling: &String| {
        matching(profile, spelling, candidates.iter())
            .is_ok_and(|found| found.len() == 1 && found[0] == *function)
    };
    [function.name.clone()]
        .into_iter()
        .chain(spellings)
        .find(is_unique)
        .unwrap_or_else(|| function.name.clone())
}

//! Finds the functions that a user means by a name.

use crate::Function;
use crate::text::printable;

#[derive(Debug, thiserror::Error)]
#[error("no function is named `{}` in this profile{}", printable(.name), suggest(.nearest))]
pub struct NoSuchFunction {
    name: String,
    nearest: Vec<String>,
}

fn suggest(nearest: &[String]) -> String {
    if nearest.is_empty() {
        return String::new();
    }
    let lines: String = nearest.iter().map(|name| format!("\n  {}", printable(name))).collect();
    format!("; the nearest names are:{lines}")
}

/// Chooses among `candidates`, each with its readable and mangled name. The closest kind of match
/// wins: the whole name, then the name without arguments or clone suffix, then without its scope,
/// then as Fortran source spells it. A stub is meant only by a name that ends in `@plt`.
pub fn find_by_name<'a, T>(
    wanted: &str,
    candidates: impl IntoIterator<Item = (T, &'a str, &'a str)>,
) -> Result<Vec<T>, NoSuchFunction> {
    let (mut found, mut others) = (Vec::new(), Vec::new());
    for (candidate, name, mangled) in candidates {
        let spellings = name.split(Function::FOLDED_SEPARATOR).chain([name, mangled]);
        match spellings.filter_map(|spelling| distance(wanted, spelling)).min() {
            Some(distance) => found.push((distance, candidate)),
            None => others.push(name),
        }
    }
    let Some(best) = found.iter().map(|(distance, _)| *distance).min() else {
        return Err(NoSuchFunction { name: wanted.to_owned(), nearest: nearest(wanted, others) });
    };
    Ok(found
        .into_iter()
        .filter(|(distance, _)| *distance == best)
        .map(|(_, found)| found)
        .collect())
}

fn distance(wanted: &str, name: &str) -> Option<u8> {
    let (wanted, name) = match name.strip_suffix("@plt") {
        Some(target) => (wanted.strip_suffix("@plt")?, target),
        None => (wanted, name),
    };
    as_scoped_name(wanted, name).or_else(|| is_fortran_name(wanted, name).then_some(3))
}

/// Fortran ignores case, and its compilers decorate names: `relax` in the module `grid` is
/// `__grid_MOD_relax` to GNU's, `grid_mp_relax_` to Intel's and `_QMgridPrelax` to LLVM's.
fn is_fortran_name(wanted: &str, symbol: &str) -> bool {
    let symbol = symbol.split('.').next().unwrap_or(symbol);
    let gnu = || symbol.strip_prefix("__")?.split_once("_MOD_");
    let llvm = || symbol.strip_prefix("_QM")?.split_once('P');
    let external = || symbol.strip_suffix('_').map(|it| it.split_once("_mp_").unwrap_or(("", it)));
    let Some((module, procedure)) = gnu().or_else(llvm).or_else(external) else { return false };
    let (scope, name) = wanted.split_once("::").unwrap_or((module, wanted));
    scope.eq_ignore_ascii_case(module) && !name.is_empty() && name.eq_ignore_ascii_case(procedure)
}

fn as_scoped_name(wanted: &str, name: &str) -> Option<u8> {
    if wanted.is_empty() || !name.contains(wanted) {
        return None;
    }
    let ends_a_name = |rest: &str| {
        rest.is_empty() || rest.starts_with(['(', '<', '.', '[']) || rest.starts_with(" [clone")
    };
    let signature = name.replace("(anonymous namespace)", "");
    let depth = |before: &str| {
        before.matches(['<', '(']).count() as isize - before.matches(['>', ')']).count() as isize
    };
    match name.strip_prefix(wanted) {
        Some("") => Some(0),
        Some(rest) if ends_a_name(rest) => Some(1),
        _ => signature.match_indices(wanted).find_map(|(at, _)| {
            let (before, rest) = (&signature[..at], &signature[at + wanted.len()..]);
            let starts_a_name = before.ends_with("::") || before.ends_with(' ');
            (starts_a_name && depth(before) == 0 && ends_a_name(rest)).then_some(2)
        }),
    }
}

fn nearest(wanted: &str, names: Vec<&str>) -> Vec<String> {
    let wanted = wanted.to_lowercase();
    let mut scored: Vec<_> = names
        .into_iter()
        .map(|name| {
            let base = name.split('(').next().unwrap_or(name).to_lowercase();
            let bonus = if base.contains(&wanted) { 1.0 } else { 0.0 };
            (strsim::jaro_winkler(&wanted, &base) + bonus, name)
        })
        .filter(|(score, _)| *score > 0.7)
        .collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(b.1)));
    scored.dedup();
    scored.into_iter().take(5).map(|(_, name)| name.to_owned()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAMES: [&str; 14] = [
        "parse(int)",
        "parse(char const*)",
        "parser_init",
        "by_field.isra.0",
        "void ns::run<ns::job>(int)",
        "left = right",
        "(anonymous namespace)::hidden()",
        "text::count(int)@plt",
        "__grid_MOD_relax.constprop.0",
        "mesh_mp_relax_",
        "_QMgridPsmooth",
        "norm_",
        "dot_",
        "dot",
    ];

    fn find(wanted: &str) -> Result<Vec<usize>, NoSuchFunction> {
        find_by_name(wanted, NAMES.iter().enumerate().map(|(index, name)| (index, *name, "")))
    }

    #[test]
    fn the_closest_kind_of_match_wins() {
        assert_eq!(find("parse(int)").unwrap(), [0]);
        assert_eq!(find("parse").unwrap(), [0, 1]);
        assert_eq!(find("by_field").unwrap(), [3]);
        assert_eq!(find("run").unwrap(), [4]);
        assert_eq!(find("ns::run").unwrap(), [4]);
        assert_eq!(find("right").unwrap(), [5]);
        assert_eq!(find("hidden").unwrap(), [6]);
        assert!(find("job").is_err());
    }

    #[test]
    fn a_stub_is_not_its_function() {
        assert!(find("count").is_err() && find("text::count(int)").is_err());
        assert_eq!(find("count@plt").unwrap(), [7]);
        assert_eq!(find("text::count(int)@plt").unwrap(), [7]);
    }

    #[test]
    fn fortran_procedures_go_by_their_source_names() {
        assert_eq!(find("relax").unwrap(), [8, 9]);
        assert_eq!(find("Grid::RELAX").unwrap(), [8]);
        assert_eq!(find("smooth").unwrap(), [10]);
        assert_eq!(find("NORM").unwrap(), [11]);
        assert_eq!(find("dot").unwrap(), [13]);
        assert!(find("mesh::smooth").is_err());
    }

    #[test]
    fn an_unknown_name_gets_the_nearest() {
        assert!(find("parser_int").unwrap_err().to_string().contains("are:\n  parser_init"));
    }
}

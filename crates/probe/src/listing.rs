//! What can be probed: functions, lines and variables.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;

use anyhow::{Result, anyhow, ensure};
use arcprof_profile::text::{path_from_text, printable};

use crate::markers;
use crate::module::Module;
use crate::resolve::not_found;
use crate::spec::{Position, Spec};
use crate::value::expr::Expr;
use crate::value::shape::Shape;
use arcprof_profile::names::Pattern;

fn all_names(modules: &[&Module]) -> BTreeSet<String> {
    let functions = modules.iter().flat_map(|it| it.with_finder(|finder| finder.names(true)));
    functions.chain(modules.iter().flat_map(|module| markers::names(module))).collect()
}

/// The lines that `functions` can print, in order.
pub fn function_names(modules: &[&Module]) -> Vec<String> {
    let names = all_names(modules);
    let mut lines: Vec<_> = names.iter().map(|name| printable(name).into_owned()).collect();
    lines.sort_unstable();
    lines
}

pub fn functions(modules: &[&Module], glob: Option<&str>, out: &mut dyn Write) -> Result<()> {
    let mut names = all_names(modules);
    if let Some(pattern) = glob.map(Pattern::new) {
        names.retain(|name| pattern.fit(name, "").is_some());
    }
    let path = modules.first().map(|it| it.binary.path().to_string_lossy()).unwrap_or_default();
    ensure!(!names.is_empty(), "no function of {path} matches `{}`", glob.unwrap_or("*"));
    Ok(names.iter().try_for_each(|name| writeln!(out, "{}", printable(name)))?)
}

pub fn variables(
    module: &Module,
    spec: &Spec,
    out: &mut dyn Write,
    warn: &dyn Fn(&str),
) -> Result<()> {
    let path = module.binary.path().display();
    module.btf_fault().into_iter().for_each(warn);
    let has_types = module.symbols.debug.is_some() || module.btf().is_some();
    ensure!(has_types, "{path} has no debug information; {}", module.debug_remedy());
    let everything: Spec = match spec {
        Spec { marker: Some(_), .. } => "f $params",
        _ if spec.is_return() => "f%return $retval $params",
        _ => "f $vars",
    }
    .parse()?;
    let resolution = module.require(&Spec { arguments: everything.arguments, ..spec.clone() })?;
    resolution.warnings.iter().for_each(|warning| warn(warning));
    writeln!(out, "Available variables at {}", printable(&spec.text))?;
    for site in &resolution.sites {
        let inlined =
            if site.is_inlined { format!(" ({} inlined)", site.function) } else { String::new() };
        writeln!(out, "\t@<{}>{}", printable(&site.label), printable(&inlined))?;
        for variable in &site.arguments {
            let note = match &variable.shape {
                Shape::Missing(reason) | Shape::Scalar { word: Expr::Missing(reason), .. } => {
                    format!("\t({reason})")
                }
                _ if variable.is_unset => "\t(not yet initialised)".into(),
                _ => String::new(),
            };
            writeln!(
                out,
                "\t\t{}\t{}{note}",
                printable(&variable.type_name),
                printable(&variable.name)
            )?;
        }
    }
    Ok(())
}

/// A heading, a file, and the line that counts as 0.
type Section = (String, String, u64);

/// Prints source, with numbers on the lines that can be probed.
pub fn lines(module: &Module, spec: &Spec, out: &mut dyn Write, warn: &dyn Fn(&str)) -> Result<()> {
    let path = module.binary.path().display();
    ensure!(
        module.symbols.debug.is_some(),
        "{path} has no debug information; {}",
        module.debug_remedy()
    );
    let sections = module.with_finder(|finder| {
        let mut sections: BTreeMap<Section, BTreeSet<u64>> = BTreeMap::new();
        let Some(name) = &spec.function else {
            finder.file_statements(spec.file.as_deref().unwrap_or_default(), |_, file, row| {
                sections.entry((file.into(), file.into(), 0)).or_default().insert(row.line);
            });
            return anyhow::Ok(sections);
        };
        for copy in finder.copies(name, spec.file.as_deref())? {
            let Some((file, first)) = copy.source.clone() else { continue };
            let lines =
                sections.entry((format!("{}@{file}", copy.function), file, first)).or_default();
            lines.extend(finder.statements(&copy).iter().map(|row| row.line - first).chain([0]));
        }
        Ok(sections)
    })?;
    if sections.is_empty() {
        return Err(anyhow!("{path}: {}", not_found(spec, &[module])));
    }
    for ((heading, file, zero), lines) in sections {
        let source = read_source(&file).unwrap_or_else(|error| {
            warn(&format!("cannot read {file}: {error}; showing line numbers only"));
            String::new()
        });
        let source: Vec<_> = source.lines().collect();
        let end =
            if zero == 0 { source.len() as u64 } else { 0 }.max(lines.last().copied().unwrap_or(0));
        let (first, last) = match &spec.position {
            Position::Lines(range) => (*range.start(), end.min(*range.end())),
            _ => (u64::from(zero == 0), end),
        };
        writeln!(out, "<{}:{first}>", printable(&heading))?;
        let shown: BTreeSet<u64> =
            (first..=last.min(source.len() as u64)).chain(lines.iter().copied()).collect();
        for number in shown.into_iter().filter(|number| (first..=last).contains(number)) {
            let text = source.get((zero + number).wrapping_sub(1) as usize);
            let text =
                text.unwrap_or(&"").split('\t').map(printable).collect::<Vec<_>>().join("\t");
            let label = if lines.contains(&number) { number.to_string() } else { String::new() };
            writeln!(out, "{label:>7}  {text}")?;
        }
    }
    Ok(())
}

fn read_source(path: &str) -> Result<String> {
    let path = path_from_text(path);
    ensure!(path.metadata()?.is_file(), "it is not a file");
    Ok(String::from_utf8_lossy(&std::fs::read(path)?).into_owned())
}

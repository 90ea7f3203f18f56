//! Which functions and files a name or glob means.

mod runtimes;
mod spelling;

use std::borrow::Cow;
use std::path::{Component, Path};

use regex::Regex;

pub use runtimes::{coroutine_of, without_tier};
pub use spelling::{short, without_suffix};

use crate::Function;
use crate::text::printable;

/// How well a name fits, the best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    Exact,
    /// Without its return type, template arguments, parameters or clone's suffix.
    Undecorated,
    WithoutScope,
    /// What comes before a dot that may start a clone's suffix, or end a package's name.
    BeforeDot,
    Fortran,
    Glob,
}

/// A function's name as a user writes it, for any command.
pub struct Pattern {
    text: String,
    /// Every spelling that fits holds this, which rules out most names cheaply.
    word: String,
    glob: Option<Regex>,
}

fn is_word_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

impl Pattern {
    pub fn new(text: &str) -> Self {
        let signs = text.split("operator").next().unwrap_or_default();
        // Names such as `[unknown]` are arcprof's own.
        let is_marker = text.starts_with('[') && text.find(']') == Some(text.len() - 1);
        let is_glob = !text.contains('(') && signs.contains(['*', '?', '[']) && !is_marker;
        let word = text.split(|c| !is_word_character(c)).max_by_key(|word| word.len());
        Self {
            text: without_spaces(text).into(),
            word: word.filter(|_| !is_glob).unwrap_or_default().into(),
            glob: is_glob.then(|| glob(text, "::")).flatten(),
        }
    }

    pub fn is_glob(&self) -> bool {
        self.glob.is_some()
    }

    /// A word that the function's own name in the debug information must start with.
    pub fn identifier(&self) -> Option<&str> {
        let is_mangled = self.text.starts_with("_Z") || self.text.starts_with("_R");
        (self.text.chars().all(is_word_character) && !is_mangled).then_some(&self.text)
    }

    /// `name` is demangled, and may be that of several folded functions. `mangled` may be empty.
    pub fn fit(&self, name: &str, mangled: &str) -> Option<Fit> {
        if self.text.is_empty() || self.text == mangled {
            return (!self.text.is_empty()).then_some(Fit::Exact);
        }
        let folded = name.contains(Function::FOLDED_SEPARATOR).then_some(name);
        let names = name.split(Function::FOLDED_SEPARATOR);
        let whole = folded.filter(|name| without_spaces(name) == self.text).map(|_| Fit::Exact);
        whole.or_else(|| names.filter_map(|name| self.fit_one(name)).min())
    }

    /// A stub is meant only by a name that ends in `@plt`.
    fn fit_one(&self, name: &str) -> Option<Fit> {
        let (wanted, name, stub) = match name.strip_suffix("@plt") {
            Some(target) => (self.text.strip_suffix("@plt")?, target, "@plt"),
            None => (&*self.text, name, ""),
        };
        let fit = |spelling: &str, whole| match without_spaces(spelling).strip_suffix(wanted) {
            Some("") => Some(whole),
            Some(scope) if scope.ends_with("::") => Some(Fit::WithoutScope),
            _ => {
                let glob = self.glob.as_ref()?;
                glob.is_match(&(without_spaces(spelling) + stub)).then_some(Fit::Glob)
            }
        };
        let may_fit = !stub.is_empty() || name.contains(&self.word);
        let is_decorated = may_fit && !name.chars().all(is_word_character);
        let shorter = is_decorated.then(|| spelling::spellings(name)).into_iter().flatten();
        let fits = shorter.filter_map(|spelling| fit(&spelling, Fit::Undecorated));
        let exact = may_fit.then(|| fit(name, Fit::Exact)).flatten();
        let dotted = is_decorated.then(|| self.fit_dotted(wanted, name, stub)).flatten();
        let fortran = is_fortran_name(wanted, name).then_some(Fit::Fortran);
        fits.chain(exact).chain(dotted).chain(fortran).min()
    }

    fn fit_dotted(&self, wanted: &str, name: &str, stub: &str) -> Option<Fit> {
        let wanted_path = wanted.replace("::", ".");
        let fit = |path: &String| {
            let path = without_spaces(path);
            match path.strip_suffix(wanted).or_else(|| path.strip_suffix(&wanted_path)) {
                Some("") => Some(Fit::Undecorated),
                Some(scope) if scope.ends_with(['.', '/']) => Some(Fit::WithoutScope),
                _ => {
                    let (glob, last) = (self.glob.as_ref()?, path.rsplit('.').next()?);
                    let is_match = |it: &&str| glob.is_match(&format!("{it}{stub}"));
                    [&path, last].iter().any(is_match).then_some(Fit::Glob)
                }
            }
        };
        let is_before_dot = name.split_once('.').is_some_and(|(before, _)| before == wanted);
        let paths = runtimes::dotted_paths(name);
        paths.iter().filter_map(fit).chain(is_before_dot.then_some(Fit::BeforeDot)).min()
    }

    /// Those of `candidates`, each with its readable and mangled name, that fit best.
    pub fn best<'a, T>(
        &self,
        candidates: impl Iterator<Item = (T, &'a str, &'a str)>,
    ) -> Option<(Fit, Vec<T>)> {
        let fitting =
            candidates.filter_map(|(it, name, mangled)| Some((self.fit(name, mangled)?, it)));
        let fitting: Vec<_> = fitting.collect();
        let best = fitting.iter().map(|(fit, _)| *fit).min()?;
        Some((
            best,
            fitting.into_iter().filter(|(fit, _)| *fit == best).map(|(_, it)| it).collect(),
        ))
    }
}

/// A generic Rust function's name as its symbol has it. In the legacy scheme, only the debug
/// information adds the instance, so one function may come with either name.
pub fn name_in_symbol(function: &Function) -> &str {
    match function.mangled.starts_with("_ZN") {
        true => spelling::without_instance(&function.name),
        false => &function.name,
    }
}

/// What [`Pattern::best`] finds, or else an error with the nearest names.
pub fn find_by_name<'a, T>(
    wanted: &str,
    candidates: impl Iterator<Item = (T, &'a str, &'a str)> + Clone,
) -> Result<Vec<T>, NoSuchFunction> {
    let found = Pattern::new(wanted).best(candidates.clone()).map(|(_, found)| found);
    found.ok_or_else(|| NoSuchFunction::new(wanted, candidates.map(|(_, name, _)| name)))
}

#[derive(Debug, thiserror::Error)]
#[error("no function is named `{}`{}", printable(.name), suggest(.nearest))]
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

impl NoSuchFunction {
    pub fn new<'a>(wanted: &str, names: impl Iterator<Item = &'a str>) -> Self {
        let [lowered, last] = [wanted.into(), short(wanted)].map(|it| it.to_lowercase());
        // A name of under a tenth of the length cannot score enough, and takes long to compare.
        let likeness = |wanted: &str, name: &str| match name.len() * 10 < wanted.len() {
            true => 0.0,
            false => strsim::jaro_winkler(wanted, name),
        };
        let score = |name: &str| {
            let base = name.split('(').next().unwrap_or(name).to_lowercase();
            let of_last = likeness(&last, &short(name).to_lowercase());
            let bonus = if base.contains(&lowered) { 1.0 } else { 0.0 };
            likeness(&lowered, &base).max(of_last) + bonus
        };
        let scored = names.map(|name| (score(name), name));
        let mut scored: Vec<_> = scored.filter(|(score, _)| *score > 0.7).collect();
        scored.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(b.1)));
        scored.dedup();
        let nearest = scored.into_iter().take(5).map(|(_, name)| name.to_owned()).collect();
        Self { name: wanted.to_owned(), nearest }
    }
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

/// Matches a whole name, or what follows a `separator` in it.
fn glob(text: &str, separator: &str) -> Option<Regex> {
    let (mut pattern, mut in_class) = (format!("(^|{separator})"), false);
    for c in text.chars() {
        match (c, in_class) {
            ('*', false) => pattern += "[^(<]*",
            ('?', false) => pattern += ".",
            ('[', false) | (']', true) => {
                in_class = !in_class;
                pattern.push(c);
            }
            ('!' | '^', true) if pattern.ends_with('[') => pattern += "^",
            ('-', true) => pattern += "-",
            _ => pattern += &regex::escape(c.encode_utf8(&mut [0; 4])),
        }
    }
    Regex::new(&(pattern + "$")).ok()
}

/// For names that are no function's: `*` is any text and `?` any character. `None` without either.
pub fn wildcard(text: &str) -> Option<Regex> {
    let pattern = regex::escape(text).replace(r"\*", ".*").replace(r"\?", ".");
    text.contains(['*', '?']).then(|| Regex::new(&format!("(?s)^{pattern}$")).ok())?
}

/// Tells whether a path ends in the file that the user named.
pub fn file_matcher(wanted: &str) -> impl Fn(&str) -> bool {
    let relative = |part: &Component| matches!(part, Component::CurDir | Component::ParentDir);
    let tail: std::path::PathBuf = Path::new(wanted).components().skip_while(relative).collect();
    let glob = wanted.contains(['*', '?']).then(|| glob(wanted, "/")).flatten();
    move |path| Path::new(path).ends_with(&tail) || glob.as_ref().is_some_and(|g| g.is_match(path))
}

/// A module answers to a path or link to it, to a glob, and to its file name with or without `.so.1.2`.
pub fn names_module(name: &str, path: &Path) -> bool {
    let file_name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_suffix = |rest: &str| {
        rest.is_empty()
            || rest.starts_with(".so")
            || (name.contains(".so") && rest.starts_with('.'))
    };
    let leads_there = |link: &Path| link.canonicalize().is_ok_and(|target| target == path);
    file_name.strip_prefix(name).is_some_and(is_suffix)
        || file_matcher(name)(&path.to_string_lossy())
        || leads_there(name.as_ref())
        || leads_there(&path.with_file_name(name))
}

fn without_spaces(text: &str) -> Cow<'_, str> {
    if text.contains(' ') { text.replace(' ', "").into() } else { text.into() }
}

#[cfg(test)]
mod tests;

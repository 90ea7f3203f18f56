//! Which functions and files a name or glob means.

use std::borrow::Cow;
use std::path::{Component, Path};

use regex::Regex;

/// How well a name fits. Only the best kind that a module has is used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    Whole,
    WithoutScope,
    Glob,
}

pub struct Pattern {
    text: String,
    glob: Option<Regex>,
}

impl Pattern {
    pub fn new(text: &str) -> Self {
        let signs = text.split("operator").next().unwrap_or_default();
        let is_glob = !text.contains('(') && signs.contains(['*', '?', '[']);
        Self {
            text: without_spaces(text).into(),
            glob: is_glob.then(|| glob(text, "::")).flatten(),
        }
    }

    pub fn is_glob(&self) -> bool {
        self.glob.is_some()
    }

    /// A word that the function's own name in the debug information must start with.
    pub fn identifier(&self) -> Option<&str> {
        let is_plain = self.text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        (is_plain && !self.text.starts_with("_Z") && !self.text.starts_with("_R"))
            .then_some(&self.text)
    }

    /// `name` is demangled, and may have a return type, template arguments and a clone's suffix.
    pub fn fit(&self, name: &str) -> Option<Fit> {
        if name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
            return self.fit_spelling(name);
        }
        let unsuffixed = without_suffix(name);
        let signature = without_return_type(unsuffixed);
        let path = &signature[..parameters_start(signature)];
        let bare = without_templates(&inherent(path));
        let spellings =
            [name, unsuffixed, signature, signature.trim_end_matches(" const"), path, &bare];
        spellings.into_iter().filter_map(|name| self.fit_spelling(&without_spaces(name))).min()
    }

    fn fit_spelling(&self, name: &str) -> Option<Fit> {
        match name.strip_suffix(&self.text) {
            Some("") => Some(Fit::Whole),
            Some(scope) if scope.ends_with("::") => Some(Fit::WithoutScope),
            _ => self.glob.as_ref()?.is_match(name).then_some(Fit::Glob),
        }
    }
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

/// Tells whether a path ends in the file that the user named.
pub fn file_matcher(wanted: &str) -> impl Fn(&str) -> bool {
    let relative = |part: &Component| matches!(part, Component::CurDir | Component::ParentDir);
    let tail: std::path::PathBuf = Path::new(wanted).components().skip_while(relative).collect();
    let glob = wanted.contains(['*', '?']).then(|| glob(wanted, "/")).flatten();
    move |path| Path::new(path).ends_with(&tail) || glob.as_ref().is_some_and(|g| g.is_match(path))
}

fn without_spaces(text: &str) -> Cow<'_, str> {
    if text.contains(' ') { text.replace(' ', "").into() } else { text.into() }
}

/// `f` for `f.isra.0`.
pub fn without_suffix(name: &str) -> &str {
    let after = name.rfind([')', '>']).unwrap_or(0);
    name[after..].find('.').map_or(name, |dot| &name[..after + dot])
}

/// The characters outside angle brackets and braces, up to an operator's signs.
fn outer_characters(name: &str) -> impl Iterator<Item = (usize, char)> {
    let operator = name.find("operator").map_or(usize::MAX, |at| at + "operator".len());
    let mut depth = 0_u32;
    name.char_indices().filter(move |&(at, c)| {
        let was_outside = depth == 0;
        let is_sign =
            at >= operator && name.as_bytes()[operator..=at].iter().all(|b| b"<>=-".contains(b));
        match c {
            '<' | '{' if !is_sign => depth += 1,
            '>' | '}' if !is_sign && !name[..at].ends_with('-') => depth = depth.saturating_sub(1),
            _ => {}
        }
        was_outside && depth == 0
    })
}

fn parameters_start(name: &str) -> usize {
    let opens = |&(at, c): &(usize, char)| {
        c == '(' && !name[at..].starts_with("(anonymous") && !name[..at].ends_with("operator")
    };
    // The last one, since a local class or lambda is named within its function's parameters.
    let mut starts = outer_characters(name).filter(opens).map(|(at, _)| at);
    starts.find(|&at| !name[at..].contains(")::")).unwrap_or(name.len())
}

fn without_return_type(name: &str) -> &str {
    let path = &name[..parameters_start(name)];
    let before = &path[..path.find("operator").or(path.find('(')).unwrap_or(path.len())];
    outer_characters(before)
        .filter(|(_, c)| *c == ' ')
        .last()
        .map_or(name, |(at, _)| &name[at + 1..])
}

fn without_templates(path: &str) -> String {
    let outer: String = outer_characters(path).map(|(_, c)| c).collect();
    let untagged = outer.split("[abi:").next().unwrap_or_default();
    untagged.trim_end_matches("::").replace("(anonymous namespace)::", "")
}

/// `Type::method` for Rust's `<Type as Trait>::method`.
fn inherent(path: &str) -> Cow<'_, str> {
    let parts = path.strip_prefix('<').and_then(|rest| rest.rsplit_once(">::"));
    parts.map_or(path.into(), |(owner, method)| {
        format!("{}::{method}", owner.split(" as ").next().unwrap_or(owner)).into()
    })
}

/// The last part of a name, without scope, templates or parameters.
pub fn short(name: &str) -> String {
    let signature = without_return_type(without_suffix(name));
    let bare = without_templates(&inherent(&signature[..parameters_start(signature)]));
    bare.rsplit("::").next().unwrap_or_default().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn readable_names() {
        let (whole, unscoped) = (Some(Fit::Whole), Some(Fit::WithoutScope));
        for (wanted, name, fit) in [
            ("f", "f.constprop.0.isra.0", whole),
            ("f", "of", None),
            ("parse(char const *)", "parse(char const*)", whole),
            ("parse(int)", "parse(char const*)", None),
            ("ns::twice", "int ns::twice<ns::job>(int)", whole),
            ("twice<ns::job>", "int ns::twice<ns::job>(int)", unscoped),
            ("job", "int ns::twice<ns::job>(int)", None),
            ("hidden", "(anonymous namespace)::hidden(int)", whole),
            ("Box::get", "Box<int>::get[abi:cxx11]() const", whole),
            ("operator<", "A::operator<(A const&)", unscoped),
            ("operator()", "A::operator()(int)", unscoped),
            ("run", "run(int)::{lambda(int)#1}::operator()(int) const", None),
            ("Square::area", "<demo::Square as demo::Shape>::area", unscoped),
            ("site_[a-c]*", "site_const", Some(Fit::Glob)),
            ("site_[!c]*", "site_const", None),
            ("*int*", "parse(int)", None),
            ("é", "operatoré(é)", None),
        ] {
            assert_eq!(Pattern::new(wanted).fit(name), fit, "{wanted} for {name}");
        }
    }

    #[test]
    fn files_match_by_whole_components() {
        assert!(file_matcher("./src/a.c")("/x/src/a.c") && file_matcher("*.h")("/x/a.h"));
        assert!(!file_matcher("a.c")("/x/data.c"));
    }
}

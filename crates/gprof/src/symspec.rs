//! Symspecs: how options name functions, files and lines.

use std::path::Path;

use crate::rows::row::{Row, Rows};

/// A part that is not given matches anything.
#[derive(Debug, Default, PartialEq)]
pub struct Symspec {
    pub text: String,
    file: Option<String>,
    function: Option<String>,
    line: Option<u32>,
}

impl Symspec {
    pub fn new(text: &str) -> Self {
        let (file, rest) = match text.rsplit_once(':') {
            Some(parts) => parts,
            None if text.contains('.') => (text, ""),
            None => ("", text),
        };
        let given = |part: &str| (!part.is_empty()).then(|| part.to_owned());
        let line = rest.parse().ok();
        let function = given(rest).filter(|_| line.is_none());
        Self { text: text.into(), file: given(file), function, line }
    }

    pub fn needs_source(&self) -> bool {
        self.file.is_some() || self.line.is_some()
    }

    pub fn matches(&self, rows: &Rows, row: &Row) -> bool {
        let is_in =
            |file: &String| rows.path(row).is_some_and(|path| Path::new(path).ends_with(file));
        let by_parts = self.function.as_ref().is_none_or(|function| *function == row.name)
            && self.line.is_none_or(|line| line == row.line)
            && self.file.as_ref().is_none_or(is_in);
        // A name as the report prints it may hold dots and colons.
        by_parts
            || self.text == row.name
            || self.text.contains(['(', ':']) && self.text == row.demangled()
    }
}

pub struct ArcSpec {
    pub caller: Symspec,
    pub callee: Symspec,
}

impl ArcSpec {
    pub fn new(text: &str) -> Self {
        let (caller, callee) = text.split_once('/').unwrap_or((text, ""));
        Self { caller: Symspec::new(caller), callee: Symspec::new(callee) }
    }

    pub fn matches(&self, rows: &Rows, caller: &Row, callee: &Row) -> bool {
        self.caller.matches(rows, caller) && self.callee.matches(rows, callee)
    }
}

/// What one pair of options includes and excludes.
pub struct Choice<T> {
    only: Vec<T>,
    except: Vec<T>,
}

impl<T> Default for Choice<T> {
    fn default() -> Self {
        Self { only: Vec::new(), except: Vec::new() }
    }
}

impl<T> Choice<T> {
    pub fn add(&mut self, includes: bool, spec: T) {
        if includes { self.only.push(spec) } else { self.except.push(spec) }
    }

    pub fn specs(&self) -> impl Iterator<Item = &T> {
        self.only.iter().chain(&self.except)
    }

    pub fn is_empty(&self) -> bool {
        self.only.is_empty() && self.except.is_empty()
    }

    /// Inclusion beats exclusion. What is `inherited` from a chosen caller needs no inclusion.
    pub fn admits(&self, inherited: bool, matches: impl Fn(&T) -> bool) -> bool {
        self.only.iter().any(&matches)
            || (inherited || self.only.is_empty()) && !self.except.iter().any(&matches)
    }
}

impl Choice<Symspec> {
    pub fn has(&self, rows: &Rows, row: &Row) -> bool {
        self.admits(false, |spec| spec.matches(rows, row))
    }
}

#[cfg(test)]
mod tests {
    use super::Symspec;

    #[test]
    fn the_parts_of_a_symspec() {
        for (text, file, function, line) in [
            ("main", None, Some("main"), None),
            ("main.c", Some("main.c"), None, None),
            ("134", None, None, Some(134)),
            ("main.c:134", Some("main.c"), None, Some(134)),
            ("main.c:main", Some("main.c"), Some("main"), None),
            ("odd:", Some("odd"), None, None),
            (":.mul", None, Some(".mul"), None),
        ] {
            let spec = Symspec::new(text);
            assert_eq!(
                (spec.file.as_deref(), spec.function.as_deref(), spec.line),
                (file, function, line)
            );
        }
    }
}

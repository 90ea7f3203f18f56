//! The specification syntax: `[NAME=]PLACE [ARGUMENT...]`.

mod arguments;

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spec {
    pub(crate) text: String,
    pub(crate) group: Option<String>,
    pub(crate) event: Option<String>,
    pub(crate) function: Option<String>,
    pub(crate) file: Option<String>,
    /// `PROVIDER:NAME` or `NAME`, in place of a function and a file.
    pub(crate) marker: Option<String>,
    pub(crate) position: Position,
    pub(crate) arguments: Vec<Argument>,
    /// Whether the calls that begin at an entry are followed to their returns.
    pub(crate) times_calls: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Position {
    #[default]
    Entry,
    Return,
    Offset(u64),
    /// Counted from the function's first line if a function is named. Only `-L` takes several.
    Lines(RangeInclusive<u64>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Argument {
    /// The name given with `name=`, or else the text without its cast.
    pub name: String,
    pub root: Root,
    pub steps: Vec<Step>,
    pub cast: Option<Cast>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Root {
    Parameters,
    Variables,
    ReturnValue,
    Variable(String),
    Register(String),
    /// An integer argument by the calling convention, from 0.
    Nth(usize),
    Stack,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Member(String),
    Index(i64),
    /// The kernel's `+OFFSET(...)`.
    Load(i64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cast {
    /// `s`, `u`, `x` or `f`, and a size in bytes unless the value keeps its own.
    Number(char, Option<u64>),
    Bits {
        width: u64,
        offset: u64,
        container: u64,
    },
    String,
}

/// A fault, shown under its place in the text.
#[derive(Debug, PartialEq)]
pub struct SpecError {
    text: String,
    at: usize,
    problem: String,
}

impl fmt::Display for SpecError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let indent = " ".repeat(self.text[..self.at].chars().count());
        let text = self.text.replace(char::is_control, " ");
        write!(f, "bad probe specification: {}\n  {text}\n  {indent}^", self.problem)
    }
}

impl std::error::Error for SpecError {}

type Parsed<T> = Result<T, SpecError>;

impl FromStr for Spec {
    type Err = SpecError;

    fn from_str(text: &str) -> Parsed<Self> {
        Parser { text, at: 0, takes_range: false }.spec()
    }
}

impl Spec {
    /// The form that `-L` takes, in which a line may be `FIRST-LAST` or `FIRST+COUNT`.
    pub fn line_range(text: &str) -> Parsed<Self> {
        Parser { text, at: 0, takes_range: true }.spec()
    }

    pub fn may_have_value(&self, name: &str) -> bool {
        self.arguments
            .iter()
            .any(|it| it.name == name || matches!(it.root, Root::Parameters | Root::Variables))
    }

    pub(crate) fn is_return(&self) -> bool {
        self.position == Position::Return
    }
}

struct Parser<'a> {
    text: &'a str,
    at: usize,
    takes_range: bool,
}

impl<'a> Parser<'a> {
    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn fault<T>(&self, at: usize, problem: &str) -> Parsed<T> {
        Err(SpecError { text: self.text.into(), at, problem: problem.into() })
    }

    fn eat(&mut self, token: &str) -> bool {
        let found = self.rest().starts_with(token);
        self.at += if found { token.len() } else { 0 };
        found
    }

    fn expect(&mut self, token: &str) -> Parsed<()> {
        if self.eat(token) { Ok(()) } else { self.fault(self.at, &format!("expected `{token}`")) }
    }

    fn take(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let rest = self.rest();
        let taken = &rest[..rest.find(|c| !wanted(c)).unwrap_or(rest.len())];
        self.at += taken.len();
        taken
    }

    fn number(&mut self, what: &str) -> Parsed<u64> {
        let start = self.at;
        let radix = if self.eat("0x") { 16 } else { 10 };
        u64::from_str_radix(self.take(|c| c.is_digit(radix)), radix)
            .or_else(|_| self.fault(start, &format!("expected {what}")))
    }

    fn signed(&mut self, what: &str) -> Parsed<i64> {
        let sign = if !self.eat("+") && self.eat("-") { -1 } else { 1 };
        Ok((self.number(what)? as i64).wrapping_mul(sign))
    }

    fn identifier(&mut self, what: &str) -> Parsed<&'a str> {
        match self.take(is_word) {
            "" => self.fault(self.at, &format!("expected {what}")),
            word => Ok(word),
        }
    }

    /// Takes `word=` if that comes next.
    fn label(&mut self, allowed: impl Fn(char) -> bool) -> Option<&'a str> {
        let start = self.at;
        let word = self.take(allowed);
        let is_name = word.starts_with(|c: char| is_word(c) && !c.is_ascii_digit());
        if is_name && !word.ends_with("operator") && self.eat("=") {
            return Some(word);
        }
        self.at = start;
        None
    }

    fn spec(mut self) -> Parsed<Spec> {
        let mut spec = Spec { text: self.text.trim().into(), ..Spec::default() };
        self.take(char::is_whitespace);
        if let Some(label) = self.label(|c| is_word(c) || c == ':') {
            let (group, event) = label.split_once(':').map_or((None, label), |(g, e)| (Some(g), e));
            (spec.group, spec.event) = (group.map(Into::into), Some(event.into()));
        }
        match self.marker()? {
            Some(name) => spec.marker = Some(name),
            None => self.place(&mut spec)?,
        }
        loop {
            let is_separated = !self.take(char::is_whitespace).is_empty();
            match self.rest().chars().next() {
                None if spec.marker.is_some() && spec.arguments.is_empty() => {
                    let (name, root) = ("$params".into(), Root::Parameters);
                    spec.arguments.push(Argument { name, root, steps: Vec::new(), cast: None });
                }
                None => return Ok(spec),
                Some(c) if !is_separated => {
                    return self.fault(self.at, &format!("unexpected `{c}`"));
                }
                Some(_) => {
                    let (start, new) = (self.at, self.argument(spec.is_return())?);
                    let is_rival = |it: &Argument| {
                        it.name == new.name && (&it.root, &it.steps) != (&new.root, &new.steps)
                    };
                    if spec.arguments.iter().any(is_rival) {
                        return self.fault(start, "another value has this name");
                    }
                    spec.arguments.push(new);
                }
            }
        }
    }

    /// `%PROVIDER:NAME`, `%NAME`, or as perf lists them, `sdt_PROVIDER:NAME`.
    fn marker(&mut self) -> Parsed<Option<String>> {
        let word = self.rest().split(char::is_whitespace).next().unwrap_or_default();
        let is_listed = |it: &&str| {
            it.split_once(':').is_some_and(|(_, name)| {
                !name.starts_with(|c: char| c.is_ascii_digit() || c == ':')
            })
        };
        let bare = word.strip_prefix('%');
        match bare.unwrap_or(word).strip_prefix("sdt_").filter(is_listed).or(bare) {
            Some("") => self.fault(self.at + 1, "expected a marker, as in `%provider:name`"),
            name => Ok(name.inspect(|_| self.at += word.len()).map(Into::into)),
        }
    }

    fn place(&mut self, spec: &mut Spec) -> Parsed<()> {
        const SOURCE_ENDINGS: [&str; 8] = ["c", "h", "cc", "cpp", "cxx", "hpp", "rs", "go"];
        let name = self.name()?;
        // Go's functions have dots too, so it takes a line or a usual ending to mean a file.
        let end = self.at;
        let has_lines = self.eat(":") || self.takes_range;
        self.at = end;
        let is_source =
            name.rsplit_once('.').is_some_and(|(_, ending)| SOURCE_ENDINGS.contains(&ending));
        let field = if is_file(&name) && (has_lines || is_source) {
            &mut spec.file
        } else {
            &mut spec.function
        };
        *field = Some(name);
        loop {
            let start = self.at;
            if spec.file.is_none() && self.eat("@") {
                spec.file = Some(self.file()?);
                continue;
            }
            let position = if self.eat("%") {
                if self.take(is_word) != "return" {
                    return self.fault(start, "expected `%return`");
                }
                Position::Return
            } else if self.eat("+") {
                Position::Offset(self.number("an offset in bytes")?)
            } else if self.eat(":") {
                Position::Lines(self.lines()?)
            } else {
                break;
            };
            if spec.position != Position::Entry {
                return self.fault(start, "give only one of `+offset`, `:line` and `%return`");
            }
            spec.position = position;
        }
        let has_line = matches!(spec.position, Position::Lines(_));
        if spec.function.is_none() && !has_line && !self.takes_range {
            return self.fault(self.at, "a file needs a line, as in `main.c:12`");
        }
        Ok(())
    }

    fn lines(&mut self) -> Parsed<RangeInclusive<u64>> {
        let first = self.number("a line number")?;
        let start = self.at;
        let last = match self.takes_range.then_some(()) {
            None => first,
            _ if self.eat("-") => self.number("the last line")?,
            _ if self.eat("+") => first.saturating_add(self.number("a count")?).saturating_sub(1),
            _ => u64::MAX,
        };
        if last < first { self.fault(start, "the range is empty") } else { Ok(first..=last) }
    }

    fn quoted(&mut self) -> Parsed<Option<String>> {
        if !self.eat("\"") {
            return Ok(None);
        }
        let name = self.take(|c| c != '"');
        self.expect("\"").map(|()| Some(name.into()))
    }

    fn file(&mut self) -> Parsed<String> {
        if let Some(name) = self.quoted()? {
            return Ok(name);
        }
        match self.take(|c| !c.is_whitespace() && !":%+".contains(c)) {
            "" => self.fault(self.at, "expected a source file"),
            name => Ok(name.into()),
        }
    }

    /// A function or file. Within brackets anything goes, as C++ and Rust names need.
    fn name(&mut self) -> Parsed<String> {
        if let Some(name) = self.quoted()? {
            return Ok(name);
        }
        let (mut name, mut open) = (String::new(), Vec::new());
        while let Some(c) = self.rest().chars().next() {
            let start = self.at;
            if name.ends_with("operator") && OPERATOR_SIGNS.contains(c) {
                name += self.take(|c| OPERATOR_SIGNS.contains(c));
            } else if name.ends_with(')') && self.eat_const() {
                name += " const";
            } else if self.eat("::") {
                name += "::";
            } else if self.eat("\\x") {
                // This is how the bytes of a path that is not UTF-8 are spelled.
                name += "\\x";
            } else if self.eat("\\") {
                name.extend(self.rest().chars().next().inspect(|c| self.at += c.len_utf8()));
            } else if open.is_empty() && (c.is_whitespace() || ":@+%;=$".contains(c)) {
                break;
            } else {
                match c {
                    '(' | '<' | '[' => open.push(start),
                    '>' if name.ends_with('-') => {}
                    ')' | '>' | ']' if open.pop().is_none() => {
                        return self.fault(start, "this bracket closes nothing");
                    }
                    _ => {}
                }
                name.push(c);
                self.at += c.len_utf8();
            }
        }
        match open.pop() {
            Some(at) => self.fault(at, "this bracket is never closed"),
            None if name.is_empty() => self.fault(self.at, "expected a function or a file"),
            None => Ok(name),
        }
    }

    fn eat_const(&mut self) -> bool {
        self.rest().strip_prefix(" const").is_some_and(|after| !after.starts_with(is_word))
            && self.eat(" const")
    }
}

const OPERATOR_SIGNS: &str = "+-*/^&|~!=<>,";

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// A dot makes it a file, unless it starts the suffix of a clone or lies in a C++ name.
fn is_file(name: &str) -> bool {
    const CLONES: [&str; 7] = ["isra", "constprop", "part", "cold", "lto_priv", "llvm", "clone"];
    let Some((_, suffix)) = name.rsplit_once('.') else { return false };
    !name.contains(['(', '<'])
        && suffix.starts_with(char::is_alphabetic)
        && !CLONES.contains(&suffix)
}

#[cfg(test)]
mod tests;

//! The syntax of an argument.

use super::{Argument, Cast, Parsed, Parser, Root, Step, is_word};

/// Deeper paths and fetches are refused, so that nothing recurses without bound.
const MOST_STEPS: usize = 32;

impl Parser<'_> {
    pub fn argument(&mut self, at_return: bool) -> Parsed<Argument> {
        let label = self.label(is_word);
        let start = self.at;
        let mut steps = Vec::new();
        let root = self.fetch(&mut steps, 0)?;
        if root == Root::ReturnValue && !at_return {
            return self.fault(start, "`$retval` needs a `%return` probe");
        }
        let name = label.unwrap_or(&self.text[start..self.at]).to_owned();
        let cast = if self.eat(":") { Some(self.cast()?) } else { None };
        let is_plain = label.is_none() && steps.is_empty() && cast.is_none();
        if matches!(root, Root::Parameters | Root::Variables) && !is_plain {
            return self.fault(start, "`$params` and `$vars` take no name, member or type");
        }
        Ok(Argument { name, root, steps, cast })
    }

    fn fetch(&mut self, steps: &mut Vec<Step>, depth: usize) -> Parsed<Root> {
        if depth > MOST_STEPS {
            return self.fault(self.at, "the argument is nested too deeply");
        }
        if self.eat("*") {
            let root = self.fetch(steps, depth + 1)?;
            steps.push(Step::Index(0));
            return Ok(root);
        }
        if self.rest().starts_with(['+', '-']) {
            let offset = self.signed("an offset in bytes")?;
            self.expect("(")?;
            let root = self.fetch(steps, depth + 1)?;
            steps.push(Step::Load(offset));
            return self.expect(")").map(|()| root);
        }
        let root = self.root(steps)?;
        while steps.len() <= MOST_STEPS {
            if self.eat("->") || self.eat(".") {
                steps.push(Step::Member(self.identifier("a member's name")?.into()));
            } else if self.eat("[") {
                steps.push(Step::Index(self.signed("an index, as a number")?));
                self.expect("]")?;
            } else {
                return Ok(root);
            }
        }
        self.fault(self.at, "the argument is nested too deeply")
    }

    fn root(&mut self, steps: &mut Vec<Step>) -> Parsed<Root> {
        let start = self.at;
        if self.eat("%") {
            return Ok(Root::Register(self.identifier("a register")?.into()));
        }
        if !self.eat("$") {
            self.eat("@");
            if self.rest().starts_with(|c: char| c.is_ascii_digit()) {
                return self.fault(start, "expected a variable");
            }
            let mut name = self.identifier("a variable")?.to_owned();
            while self.eat("::") {
                name = format!("{name}::{}", self.identifier("a variable")?);
            }
            return Ok(Root::Variable(name));
        }
        let word = self.take(char::is_alphabetic);
        Ok(match (word, self.take(is_word)) {
            ("params", "") => Root::Parameters,
            ("vars", "") => Root::Variables,
            ("retval", "") => Root::ReturnValue,
            ("stack", "") => Root::Stack,
            (word, digits) => match (word, digits.parse::<u16>()) {
                ("arg", Ok(number @ 1..)) => Root::Nth(usize::from(number) - 1),
                ("stack", Ok(slot)) => {
                    steps.push(Step::Load(i64::from(slot) * 8));
                    Root::Stack
                }
                _ => return self.fault(start, "expected $params, $vars, $retval, $argN or $stack"),
            },
        })
    }

    fn cast(&mut self) -> Parsed<Cast> {
        let start = self.at;
        let kind = self.take(char::is_alphabetic);
        if kind == "b" {
            let width = self.number("a width in bits")?;
            let offset = self.expect("@").and_then(|()| self.number("an offset in bits"))?;
            let container = self.expect("/").and_then(|()| self.number("a size in bits"))?;
            let fits = width > 0 && width.saturating_add(offset) <= container;
            if !fits || ![8, 16, 32, 64].contains(&container) {
                return self.fault(start, "the bits must lie within 8, 16, 32 or 64");
            }
            return Ok(Cast::Bits { width, offset, container });
        }
        let letter = kind.chars().next().unwrap_or_default();
        match (kind, self.take(is_word)) {
            ("string" | "ustring", "") => Ok(Cast::String),
            ("s" | "u" | "x", bits @ ("" | "8" | "16" | "32" | "64"))
            | ("f", bits @ ("32" | "64")) => {
                Ok(Cast::Number(letter, bits.parse().ok().map(|bits: u64| bits / 8)))
            }
            _ => self
                .fault(start, "expected a type: s8 to s64, u8 to u64, x8 to x64, f32, f64, string"),
        }
    }
}

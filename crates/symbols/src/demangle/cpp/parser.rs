//! The state of reading a symbol. Its grammar is in the files `parse_*`, where a method that gives
//! `None` has met something invalid.

use super::tree::{Id, Node, Tree};

/// Parts that nest more deeply would overflow the stack, so such a symbol stays mangled.
pub const DEEPEST: usize = 400;

pub struct Parser<'a> {
    pub rest: &'a str,
    pub tree: Tree<'a>,
    /// The parts that later ones may refer back to.
    pub substitutions: Vec<Id>,
    /// What a constructor would be called here.
    pub class_name: Option<Id>,
    /// In a conversion operator's type, template arguments are the operator's own.
    pub is_in_conversion: bool,
    /// Whether `sr` is followed by a type, as GCC once had it. Only trying tells.
    pub has_former_scopes: bool,
    depth: usize,
}

/// Makes a `Node::Sequence` of nodes and strings.
macro_rules! sequence {
    ($parser:expr, $($part:expr),+) => {{
        let parts = vec![$({
            let part = $part;
            super::parser::Part::into_id(part, &mut $parser.tree)
        }),+];
        $parser.tree.add(Node::Sequence(parts))
    }};
}
pub(super) use sequence;

pub trait Part<'a> {
    fn into_id(self, tree: &mut Tree<'a>) -> Id;
}

impl Part<'_> for Id {
    fn into_id(self, _: &mut Tree) -> Id {
        self
    }
}

impl<'a> Part<'a> for &'a str {
    fn into_id(self, tree: &mut Tree<'a>) -> Id {
        tree.add(Node::Text(self))
    }
}

impl Part<'_> for usize {
    fn into_id(self, tree: &mut Tree) -> Id {
        tree.add(Node::Number(self))
    }
}

impl<'a> Parser<'a> {
    pub fn new(rest: &'a str, has_former_scopes: bool) -> Self {
        let (tree, substitutions, class_name, is_in_conversion, depth) = Default::default();
        Self { rest, tree, substitutions, class_name, is_in_conversion, has_former_scopes, depth }
    }

    /// Every loop of the grammar's rules passes through here.
    pub fn deeper<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        (self.depth < DEEPEST).then_some(())?;
        self.depth += 1;
        let result = read(self);
        self.depth -= 1;
        result
    }

    pub fn ahead(&self) -> &'a [u8] {
        self.rest.as_bytes()
    }

    pub fn eat(&mut self, code: &str) -> bool {
        self.rest.strip_prefix(code).map(|rest| self.rest = rest).is_some()
    }

    pub fn expect(&mut self, code: &str) -> Option<()> {
        self.eat(code).then_some(())
    }

    pub fn take(&mut self, length: usize) -> Option<&'a str> {
        let (taken, rest) = self.rest.split_at_checked(length)?;
        self.rest = rest;
        Some(taken)
    }

    pub fn take_while(&mut self, test: impl Fn(char) -> bool) -> &'a str {
        let taken;
        (taken, self.rest) =
            self.rest.split_at(self.rest.find(|c| !test(c)).unwrap_or(self.rest.len()));
        taken
    }

    pub fn digits(&mut self) -> &'a str {
        self.take_while(|c| c.is_ascii_digit())
    }

    /// `_` is 0, `0_` is 1, and so on.
    pub fn ordinal(&mut self, radix: u32) -> Option<usize> {
        let digits = self.take_while(|c| c.is_digit(radix) && !c.is_ascii_lowercase());
        self.expect("_")?;
        match digits {
            "" => Some(0),
            _ => Some(u32::from_str_radix(digits, radix).ok()? as usize + 1),
        }
    }

    /// Items up to `end`, which is eaten.
    pub fn until(&mut self, end: &str, item: fn(&mut Self) -> Option<Id>) -> Option<Vec<Id>> {
        let mut items = Vec::new();
        while !self.eat(end) {
            items.push(item(self)?);
        }
        Some(items)
    }

    pub fn list_until(&mut self, end: &str, item: fn(&mut Self) -> Option<Id>) -> Option<Id> {
        let items = self.until(end, item)?;
        Some(self.tree.add(Node::List(items)))
    }

    pub fn text(&mut self, text: &'a str) -> Id {
        self.tree.add(Node::Text(text))
    }

    pub fn substitutable(&mut self, id: Id) -> Id {
        self.substitutions.push(id);
        id
    }
}

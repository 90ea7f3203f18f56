//! Types, as far as reading a value needs them.

use std::rc::Rc;
use std::sync::Arc;

/// The target of a pointer type, among those that one reader of types has met.
#[derive(Clone, Copy, Debug)]
pub struct TypeId(pub usize);

/// What has read a type, and so can follow its pointers.
pub trait Targets {
    /// A struct that is only declared is sought elsewhere.
    fn target(&self, target: Option<TypeId>) -> Rc<Type>;
}

/// Types nest deeper only in damaged files.
pub const MOST_DEPTH: usize = 48;
/// Members share their types, so a few dozen definitions can have more parts than any search ends.
const MOST_PARTS: u32 = 1 << 24;

#[derive(Clone, Debug)]
pub struct Type {
    /// As the source spells it.
    pub name: String,
    /// In bytes.
    pub size: u64,
    pub kind: Kind,
    /// Of the tree that it unfolds to.
    depth: usize,
    parts: u32,
    /// Whether it lies at multiples of 16 bytes.
    pub is_widely_aligned: bool,
}

#[derive(Clone, Debug)]
pub enum Kind {
    Scalar(Format),
    /// The target is read only when it is followed, since types refer to each other in circles.
    Pointer {
        target: Option<TypeId>,
        is_string: bool,
    },
    Record(Rc<Record>),
    Array {
        element: Rc<Type>,
        count: Option<u64>,
        /// Such as `__m128`, which calls pass in one register.
        is_vector: bool,
    },
    /// `void`, a function, or something that is only declared.
    Opaque,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Format {
    Signed,
    Unsigned,
    Hex,
    Bool,
    /// Plain `char`, of which strings are made.
    Char {
        is_signed: bool,
    },
    Float,
    /// The x87's 80 bits.
    Extended,
    Enum {
        is_signed: bool,
        names: Arc<[(u64, String)]>,
    },
}

#[derive(Debug, Default)]
pub struct Record {
    pub members: Vec<Member>,
    /// For a Rust enum: the member that tells which variant is held, if there is a choice.
    pub tag: Option<Member>,
    /// Each with its value of the tag; the one without takes all other values.
    pub variants: Vec<(Option<u64>, Member)>,
    /// A C++ class that calls pass by address, however small it is.
    pub is_passed_by_address: bool,
}

#[derive(Debug)]
pub struct Member {
    /// Empty for an anonymous struct or union.
    pub name: String,
    pub is_base: bool,
    /// In bits, as is `width`. `None` for a virtual base.
    pub offset: Option<u64>,
    pub width: u64,
    pub of: Rc<Type>,
}

impl Type {
    /// One that is too deep or too large to be walked is opaque.
    pub fn new(name: &str, size: u64, kind: Kind) -> Rc<Self> {
        let inner: Vec<&Type> = match &kind {
            Kind::Record(record) => {
                let variants = record.variants.iter().map(|(_, variant)| variant);
                record.members.iter().chain(&record.tag).chain(variants).map(|it| &*it.of).collect()
            }
            Kind::Array { element, .. } => vec![element],
            _ => Vec::new(),
        };
        let depth = inner.iter().map(|it| it.depth + 1).max().unwrap_or(0);
        let parts = inner.iter().map(|it| it.parts).fold(1, u32::saturating_add);
        if depth > 4 * MOST_DEPTH || parts > MOST_PARTS {
            return Self::new(name, size, Kind::Opaque);
        }
        let is_widely_aligned = match kind {
            Kind::Record(_) | Kind::Array { is_vector: false, .. } => {
                inner.iter().any(|it| it.is_widely_aligned)
            }
            _ => size == 16,
        };
        Rc::new(Self { name: name.into(), size, kind, depth, parts, is_widely_aligned })
    }

    /// The same under a typedef's name, or with qualifiers.
    pub fn renamed(&self, name: &str) -> Rc<Self> {
        Rc::new(Self { name: name.into(), ..self.clone() })
    }

    pub fn spell_pointer(target: &str, sign: &str) -> String {
        format!("{target}{}{sign}", if target.ends_with('*') { "" } else { " " })
    }

    pub fn spell_qualified(plain: &str, word: &str) -> String {
        if plain.ends_with('*') { format!("{plain}{word}") } else { format!("{word} {plain}") }
    }

    /// What a register or a raw word of memory is shown as.
    pub fn word() -> Rc<Self> {
        Self::raw(8)
    }

    /// For a variable of which only the size is known: all of it, or its first word.
    pub fn raw(size: u64) -> Rc<Self> {
        let size = if (1..8).contains(&size) { size } else { 8 };
        Self::new(&format!("x{}", size * 8), size, Kind::Scalar(Format::Hex))
    }

    pub fn is_passed_by_address(&self) -> bool {
        match &self.kind {
            Kind::Record(record) => record.is_passed_by_address,
            Kind::Array { element, .. } => element.is_passed_by_address(),
            _ => false,
        }
    }

    pub fn width(&self) -> u64 {
        self.size.saturating_mul(8)
    }
}

impl Format {
    pub fn is_signed(&self) -> bool {
        matches!(
            self,
            Self::Signed | Self::Char { is_signed: true } | Self::Enum { is_signed: true, .. }
        )
    }
}

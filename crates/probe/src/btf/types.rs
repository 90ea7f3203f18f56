//! Turns BTF's entries into types and prototypes.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::table::{Btf, Entry, kind};
use crate::value::types::{Format, Kind, MOST_DEPTH, Member, Record, Targets, Type, TypeId};

/// Of types, members and enumerators, for one specification. Each may have a name of 1 KB.
pub(super) const MOST_PARTS_READ: usize = 200_000;

pub struct Prototype {
    pub parameters: Vec<(String, Rc<Type>)>,
    pub result: Rc<Type>,
}

/// A BTF file, with what has been learnt from it so far.
pub struct BtfTypes<'a> {
    btf: &'a Btf,
    types: RefCell<FxHashMap<u32, Rc<Type>>>,
    parts_left: Cell<usize>,
}

impl Targets for BtfTypes<'_> {
    fn target(&self, target: Option<TypeId>) -> Rc<Type> {
        let id = target.map_or(0, |TypeId(id)| id as u32);
        let declared = self.underlying(id).filter(|it| it.kind == kind::FORWARD);
        let defined = declared.and_then(|it| {
            let kind = if it.flag { kind::UNION } else { kind::STRUCT };
            self.btf.definition(kind, self.btf.name(it.name))
        });
        self.read(defined.map_or(id, |it| it.id), 0)
    }
}

impl<'a> BtfTypes<'a> {
    pub fn new(btf: &'a Btf) -> Self {
        Self { btf, types: RefCell::default(), parts_left: MOST_PARTS_READ.into() }
    }

    /// Without the parameters that `...` stands for.
    pub fn prototype(&self, function: &str) -> Option<Prototype> {
        /// The most that C promises.
        const MOST_PARAMETERS: usize = 127;
        let function = self.btf.definition(kind::FUNCTION, function)?;
        let prototype = self.btf.entry(function.size_or_type)?;
        (prototype.kind == kind::PROTOTYPE).then_some(())?;
        let declared = prototype.items().take_while(|&[_, of]| of != 0).take(MOST_PARAMETERS);
        let parameters =
            declared.enumerate().map(|(index, [name, of])| match self.btf.name(name) {
                "" => (format!("arg{}", index + 1), self.read(of, 0)),
                name => (name.to_owned(), self.read(of, 0)),
            });
        let result = self.read(prototype.size_or_type, 0);
        Some(Prototype { parameters: parameters.collect(), result })
    }

    /// Looks through typedefs and qualifiers.
    fn underlying(&self, id: u32) -> Option<Entry<'a>> {
        let next = |entry: &Entry| self.btf.entry(entry.size_or_type);
        let chain = std::iter::successors(self.btf.entry(id), next);
        chain
            .take(MOST_DEPTH)
            .find(|entry| !matches!(entry.kind, kind::TYPEDEF..=kind::RESTRICT | kind::TYPE_TAG))
    }

    fn read(&self, id: u32, depth: usize) -> Rc<Type> {
        if let Some(known) = self.types.borrow().get(&id) {
            return known.clone();
        }
        let name = self.spell(id, 0);
        let opaque = Type::new(&name, 0, Kind::Opaque);
        let Some(entry) = self.underlying(id).filter(|_| depth < MOST_DEPTH) else { return opaque };
        let parts = 1 + if entry.id == id { entry.count } else { 0 };
        let Some(parts_left) = self.parts_left.get().checked_sub(parts) else { return opaque };
        self.parts_left.set(parts_left);
        // A damaged type may hold itself, and finds this.
        self.types.borrow_mut().insert(id, opaque);
        let read = match entry.id == id {
            true => {
                let (size, kind) = self.layout(entry, depth);
                Type::new(&name, size, kind)
            }
            false => self.read(entry.id, depth).renamed(&name),
        };
        self.types.borrow_mut().insert(id, read.clone());
        read
    }

    fn layout(&self, entry: Entry, depth: usize) -> (u64, Kind) {
        let size = u64::from(entry.size_or_type);
        match entry.kind {
            kind::INT => (size, Kind::Scalar(self.integer(entry))),
            kind::FLOAT => (size, Kind::Scalar(Format::Float)),
            kind::ENUM | kind::ENUM64 => (size, Kind::Scalar(self.enumeration(entry))),
            kind::STRUCT | kind::UNION => (size, Kind::Record(self.record(entry, depth).into())),
            kind::POINTER => {
                let is_char = |it: Entry| matches!(self.integer(it), Format::Char { .. });
                let integer = self.underlying(entry.size_or_type).filter(|it| it.kind == kind::INT);
                let target = Some(TypeId(entry.size_or_type as usize));
                (8, Kind::Pointer { target, is_string: integer.is_some_and(is_char) })
            }
            kind::ARRAY => {
                let [element, _, count] = entry.items().next().unwrap_or_default();
                let (element, count) = (self.read(element, depth + 1), u64::from(count));
                let size = element.size.saturating_mul(count);
                let count = Some(count).filter(|&count| count > 0);
                (size, Kind::Array { element, count, is_vector: false })
            }
            _ => (0, Kind::Opaque),
        }
    }

    fn integer(&self, entry: Entry) -> Format {
        const SIGNED: u32 = 1 << 24;
        const BOOL: u32 = 4 << 24;
        let [encoding] = entry.items().next().unwrap_or_default();
        let is_signed = encoding & SIGNED != 0;
        match self.btf.name(entry.name) {
            "char" if entry.size_or_type == 1 => Format::Char { is_signed },
            _ if encoding & BOOL != 0 => Format::Bool,
            _ if is_signed => Format::Signed,
            _ => Format::Unsigned,
        }
    }

    fn enumeration(&self, entry: Entry) -> Format {
        let (is_signed, name) = (entry.flag, |offset| self.btf.name(offset).to_owned());
        let narrow = |[offset, value]: [u32; 2]| {
            (if is_signed { value as i32 as u64 } else { value.into() }, name(offset))
        };
        let wide =
            |[offset, low, high]: [u32; 3]| (u64::from(high) << 32 | u64::from(low), name(offset));
        let names = match entry.kind {
            kind::ENUM => entry.items().map(narrow).collect(),
            _ => entry.items().map(wide).collect(),
        };
        Format::Enum { is_signed, names }
    }

    fn record(&self, entry: Entry, depth: usize) -> Record {
        let member = |[name, id, place]: [u32; 3]| {
            let of = self.read(id, depth + 1);
            // A bit field is described by its member, or in the older way by its integer type.
            let integer = self.underlying(id).filter(|it| it.kind == kind::INT);
            let (offset, width) = match integer.and_then(|it| it.items().next()) {
                _ if entry.flag => (place & 0xff_ffff, place >> 24),
                Some([encoding]) => (place.saturating_add(encoding >> 16 & 0xff), encoding & 0xff),
                None => (place, 0),
            };
            let width = if width == 0 { of.width() } else { width.into() };
            let name = self.btf.name(name).to_owned();
            Member { name, is_base: false, offset: Some(offset.into()), width, of }
        };
        Record { members: entry.items().map(member).collect(), ..Record::default() }
    }

    fn spell(&self, id: u32, depth: usize) -> String {
        let Some(entry) = self.btf.entry(id).filter(|_| depth < MOST_DEPTH) else {
            return "void".into();
        };
        let inner = || self.spell(entry.size_or_type, depth + 1);
        let tagged = |tag| match self.btf.name(entry.name) {
            "" => format!("{tag} {{...}}"),
            name => format!("{tag} {name}"),
        };
        match entry.kind {
            kind::UNION => tagged("union"),
            kind::FORWARD if entry.flag => tagged("union"),
            kind::STRUCT | kind::FORWARD => tagged("struct"),
            kind::ENUM | kind::ENUM64 => tagged("enum"),
            kind::POINTER => Type::spell_pointer(&inner(), "*"),
            kind::CONST => Type::spell_qualified(&inner(), "const"),
            kind::VOLATILE => Type::spell_qualified(&inner(), "volatile"),
            kind::RESTRICT | kind::TYPE_TAG => inner(),
            kind::PROTOTYPE => format!("{} (...)", inner()),
            kind::ARRAY => {
                let [element, _, count] = entry.items().next().unwrap_or_default();
                format!("{}[{count}]", self.spell(element, depth + 1))
            }
            _ => self.btf.name(entry.name).to_owned(),
        }
    }
}

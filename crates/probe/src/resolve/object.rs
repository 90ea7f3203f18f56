//! A typed variable, the members and elements that it leads to, and its casts.

use std::rc::Rc;

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::spec::{Cast, Step};
use crate::value::expr::Expr;
use crate::value::shape::{Shape, is_slice_of_text};
use crate::value::storage::Storage;
use crate::value::types::{Format, Kind, MOST_DEPTH, Record, Targets, Type};

/// A variable, or a part of one.
pub struct Object {
    pub place: Storage,
    of: Rc<Type>,
    /// Where a bit field starts in `place`, and the width of any value, in bits.
    offset: u64,
    width: u64,
    pub at_return: bool,
    pub is_unset: bool,
}

impl Object {
    pub fn new(place: Storage, of: Rc<Type>) -> Self {
        Self { place, offset: 0, width: of.width(), of, at_return: false, is_unset: false }
    }

    pub fn read_at_return(self, at_return: bool) -> Self {
        Self { at_return, ..self }
    }

    fn moved(self, place: Storage, of: Rc<Type>) -> Self {
        Self { at_return: self.at_return, is_unset: self.is_unset, ..Self::new(place, of) }
    }

    pub fn step(self, types: Option<&dyn Targets>, step: &Step) -> Result<Object> {
        let of = self.of.clone();
        Ok(match (step, &of.kind) {
            (Step::Load(offset), _) => {
                let place = self.place.pointee(*offset);
                self.moved(place, Type::new(MEMORY, 8, Kind::Scalar(Format::Hex)))
            }
            (Step::Index(index), Kind::Pointer { target, .. }) => {
                let target = types.context("its type is not known")?.target(*target);
                ensure!(
                    !matches!(target.kind, Kind::Opaque),
                    "what `{}` points to is not described",
                    of.name
                );
                let place = self.place.pointee(index.wrapping_mul(target.size as i64));
                self.moved(place, target)
            }
            (Step::Index(index), Kind::Array { element, count, .. }) => {
                // An array of one or none, at the end of a struct, often stands for a longer one.
                let length = count.filter(|count| *count > 1).unwrap_or(1 << 32);
                ensure!(
                    (0..length as i64).contains(index),
                    "index {index} is outside `{}`",
                    of.name
                );
                let place = self
                    .place
                    .part((*index as u64).saturating_mul(element.width()), element.width());
                self.moved(place, element.clone())
            }
            (Step::Member(_), Kind::Pointer { .. }) => {
                self.past_pointers(types)?.step(types, step)?
            }
            (Step::Member(name), Kind::Record(record)) => {
                let (offset, width, member) = find_member(record, name).ok_or_else(|| {
                    let names: Vec<_> = record.members.iter().map(|it| it.name.as_str()).collect();
                    anyhow!("`{}` has no member `{name}`; it has: {}", of.name, names.join(", "))
                })?;
                match (self.place.clone(), width == member.width() && offset.is_multiple_of(8)) {
                    (whole, true) => self.moved(whole.part(offset, width.max(8)), member),
                    (whole, false) => Object { offset, width, ..self.moved(whole, member) },
                }
            }
            (Step::Index(_), _) => bail!("`{}` is neither an array nor a pointer", of.name),
            (Step::Member(name), _) => {
                bail!("`{}` is not a struct, so it has no member `{name}`", of.name)
            }
        })
    }

    /// A pointer's type may point to itself, in Go or in a damaged file.
    fn past_pointers(mut self, types: Option<&dyn Targets>) -> Result<Self> {
        for _ in 0..MOST_DEPTH {
            self = self.step(types, &Step::Index(0))?;
            if !matches!(self.of.kind, Kind::Pointer { .. }) {
                return Ok(self);
            }
        }
        bail!("it leads only to more pointers")
    }

    pub fn capture(self, name: &str, cast: Option<Cast>) -> Capture {
        let Self { place, of, offset, width, at_return, is_unset } = self;
        let (type_name, shape) = match (cast, &of.kind) {
            (None, Kind::Scalar(format)) => {
                (of.name.clone(), Shape::scalar(&place, offset, width, format.clone()))
            }
            (None, _) => (of.name.clone(), Shape::of(&place, &of, width)),
            (Some(Cast::String), Kind::Record(record)) if is_slice_of_text(&of.name, record) => {
                ("string".into(), Shape::of(&place, &of, width))
            }
            (Some(Cast::String), kind) => {
                let holds_text = matches!(kind, Kind::Array { .. } | Kind::Record(_))
                    || of.size != 8
                    || of.name == MEMORY;
                let address = match place {
                    Storage::Memory(address) if holds_text => address,
                    _ if holds_text => Expr::missing("it is not in memory"),
                    pointer => pointer.bits(0, 64),
                };
                ("string".into(), Shape::string(address, None))
            }
            (Some(Cast::Bits { width, offset, container }), _) => (
                format!("b{width}@{offset}/{container}"),
                Shape::scalar(&place, offset, width, Format::Unsigned),
            ),
            (Some(Cast::Number(letter, size)), kind) => {
                let bits = size.map_or(of.width().clamp(8, 64), |size| size * 8);
                let (width, format) = cast_number((letter, bits), (kind, width));
                (format!("{letter}{bits}"), Shape::scalar(&place, offset, width, format))
            }
        };
        let is_plain_pointer = cast.is_none() && matches!(of.kind, Kind::Pointer { .. });
        Capture { name: name.into(), type_name, shape, at_return, is_unset, is_plain_pointer }
    }
}

/// How many bits a cast reads, and as what. The bits past a number's own belong to something else.
fn cast_number((letter, bits): (char, u64), (kind, width): (&Kind, u64)) -> (u64, Format) {
    let wanted = match letter {
        's' => Format::Signed,
        'u' => Format::Unsigned,
        'f' => Format::Float,
        _ => Format::Hex,
    };
    let Kind::Scalar(own) = kind else { return (bits, wanted) };
    match (own, wanted) {
        (Format::Float | Format::Extended, Format::Float) => (width, own.clone()),
        (_, Format::Signed) if bits > width && !own.is_signed() && *own != Format::Hex => {
            (width, Format::Unsigned)
        }
        (_, wanted) => (width.min(bits), wanted),
    }
}

/// The type of `+OFFSET(...)`, whose string starts at that address.
const MEMORY: &str = "x64 in memory";

pub struct Capture {
    pub name: String,
    pub type_name: String,
    pub shape: Shape,
    /// Read when the function returns, and not when it begins.
    pub at_return: bool,
    /// A local whose declaration has not been reached: its memory holds something else still.
    pub is_unset: bool,
    /// A `char *`, which the kernel's definitions show as an address unless it is cast.
    pub is_plain_pointer: bool,
}

impl Capture {
    pub(super) fn unavailable(name: &str, reason: &anyhow::Error) -> Self {
        let place = Storage::Value(Expr::Missing(reason.to_string().into()));
        Object::new(place, Type::new("unknown", 0, Kind::Opaque)).capture(name, None)
    }
}

/// Its offset, width and type. Bases and anonymous members are searched too.
fn find_member(record: &Record, name: &str) -> Option<(u64, u64, Rc<Type>)> {
    // rustc names the fields of a tuple `__0` and so on.
    let own = record.members.iter().find(|it| {
        it.name == name || it.name.strip_prefix("__") == Some(name) && name.parse::<u32>().is_ok()
    });
    if let Some(member) = own {
        return Some((member.offset?, member.width, member.of.clone()));
    }
    record.members.iter().filter(|it| it.is_base || it.name.is_empty()).find_map(|outer| {
        let Kind::Record(inner) = &outer.of.kind else { return None };
        let (offset, width, of) = find_member(inner, name)?;
        Some((outer.offset? + offset, width, of))
    })
}

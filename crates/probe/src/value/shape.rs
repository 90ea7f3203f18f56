//! A typed variable laid out as the words that must be computed to show it.

use super::Value;
use super::expr::{Context, Expr, NULL_POINTER, Reason};
use super::storage::Storage;
use super::types::{Format, Kind, Member, Record, Type};

/// Longer strings, arrays and structs are cut, and marked so.
pub const MOST_TEXT_BYTES: usize = 4096;
const MOST_ELEMENTS: u64 = 256;
const MOST_PARTS: usize = 4096;
const TOO_LARGE: &str = "the value is too large; name the member that you want";

#[derive(Clone, Debug)]
pub enum Shape {
    Missing(Reason),
    /// `upper` holds the bits past 64.
    Scalar {
        word: Expr,
        upper: Option<Expr>,
        width: u8,
        format: Format,
    },
    /// Text that ends at a NUL or after `capacity` bytes.
    CString {
        address: Expr,
        capacity: Option<u64>,
    },
    Str {
        address: Expr,
        length: Expr,
    },
    /// A `char` array that is not in memory.
    Characters(Vec<Expr>),
    Record(Vec<(String, Shape)>),
    Array {
        elements: Vec<Shape>,
        is_cut: bool,
    },
    Variants {
        tag: Expr,
        cases: Vec<(Option<u64>, String, Shape)>,
    },
}

impl Shape {
    pub fn missing(reason: &'static str) -> Self {
        Self::Missing(reason.into())
    }

    /// `width` is in bits, and is less than the type's for a bit field.
    pub fn of(place: &Storage, of: &Type, width: u64) -> Self {
        Layout { parts_left: MOST_PARTS }.shape(place, of, 0, width)
    }

    pub fn scalar(place: &Storage, offset: u64, width: u64, format: Format) -> Self {
        let width = if format == Format::Extended { 80 } else { width };
        if !(1..=128).contains(&width) || (format == Format::Float && width != 32 && width != 64) {
            return Self::missing("numbers of its size are not supported");
        }
        let upper = (width > 64).then(|| place.bits(offset + 64, width - 64));
        match place.bits(offset, width.min(64)) {
            Expr::Missing(reason) => Self::Missing(reason),
            word => Self::Scalar { word, upper, width: width as u8, format },
        }
    }

    pub fn string(address: Expr, capacity: Option<u64>) -> Self {
        match address {
            Expr::Missing(reason) => Self::Missing(reason),
            address => Self::CString { address, capacity },
        }
    }

    /// Visits this and the shapes within it.
    pub fn visit<'a>(&'a self, visitor: &mut dyn FnMut(&'a Self)) {
        visitor(self);
        match self {
            Self::Record(members) => members.iter().for_each(|(_, shape)| shape.visit(visitor)),
            Self::Array { elements, .. } => elements.iter().for_each(|shape| shape.visit(visitor)),
            Self::Variants { cases, .. } => cases.iter().for_each(|case| case.2.visit(visitor)),
            _ => {}
        }
    }

    /// Visits every part of every computation in it.
    pub fn visit_words<'a>(&'a self, visitor: &mut dyn FnMut(&'a Expr)) {
        self.visit(&mut |shape| {
            let words: Vec<&Expr> = match shape {
                Self::Scalar { word, upper, .. } => upper.iter().chain([word]).collect(),
                Self::CString { address: word, .. } | Self::Variants { tag: word, .. } => {
                    vec![word]
                }
                Self::Str { address, length } => vec![address, length],
                Self::Characters(characters) => characters.iter().collect(),
                _ => Vec::new(),
            };
            words.into_iter().for_each(|word| word.visit(visitor));
        });
    }

    pub fn read(&self, context: &Context) -> Value {
        self.try_read(context).unwrap_or_else(Value::Unavailable)
    }

    fn try_read(&self, context: &Context) -> Result<Value, Reason> {
        let evaluate = |word: &Expr| word.evaluate(context);
        let text = |address: u64, length: Option<u64>, terminated: bool| {
            let fits = length.filter(|&length| length <= MOST_TEXT_BYTES as u64);
            let limit = fits.map_or(MOST_TEXT_BYTES, |length| length as usize);
            let (bytes, ended) = context.machine.text(address, limit, terminated)?;
            Ok(Value::text(&bytes, !ended && length != Some(bytes.len() as u64)))
        };
        Ok(match self {
            Self::Missing(reason) => return Err(reason.clone()),
            Self::Scalar { word, upper, width, format } => {
                let upper = upper.as_ref().map_or(Ok(0), evaluate)?;
                Value::scalar(u128::from(upper) << 64 | u128::from(evaluate(word)?), *width, format)
            }
            Self::CString { address, capacity } => match evaluate(address)? {
                0 => return Err(NULL_POINTER.into()),
                address => return text(address, *capacity, true),
            },
            Self::Str { address, length } => match evaluate(length)? {
                0 => Value::text(&[], false),
                length => return text(evaluate(address)?, Some(length), false),
            },
            Self::Characters(words) => {
                let bytes = words.iter().map(|word| evaluate(word).map(|byte| byte as u8));
                let bytes: Result<Vec<_>, _> = bytes.take_while(|byte| *byte != Ok(0)).collect();
                Value::text(&bytes?, false)
            }
            Self::Record(members) => Value::record(
                members.iter().map(|(name, shape)| (name.clone(), shape.read(context))).collect(),
            ),
            Self::Array { elements, is_cut } => {
                Value::array(elements.iter().map(|shape| shape.read(context)).collect(), *is_cut)
            }
            Self::Variants { tag, cases } => {
                let find = |tag| cases.iter().find(|case| case.0 == tag);
                let (_, name, shape) =
                    find(Some(evaluate(tag)?)).or(find(None)).ok_or("no variant has its tag")?;
                match shape.try_read(context)? {
                    Value::Record(fields) if fields.is_empty() => Value::Name(name.clone()),
                    fields => Value::Record(vec![(name.clone(), fields)]),
                }
            }
        })
    }
}

struct Layout {
    parts_left: usize,
}

impl Layout {
    fn shape(&mut self, place: &Storage, of: &Type, offset: u64, width: u64) -> Shape {
        if let Some(reason) = place.absence() {
            return Shape::Missing(reason.clone());
        }
        if self.parts_left == 0 || offset > u64::MAX / 4 {
            return Shape::missing(TOO_LARGE);
        }
        self.parts_left -= 1;
        match &of.kind {
            Kind::Scalar(format) => Shape::scalar(place, offset, width, format.clone()),
            Kind::Pointer { is_string: true, .. } => match place.part(offset, 64) {
                Storage::PointerTo(target) => match *target {
                    Storage::Bytes(bytes) => {
                        characters(&Storage::Bytes(bytes.clone()), bytes.len() as u64)
                    }
                    _ => Shape::string(place.bits(offset, 64), None),
                },
                pointer => Shape::string(pointer.bits(0, 64), None),
            },
            Kind::Pointer { .. } => Shape::scalar(place, offset, 64, Format::Hex),
            Kind::Record(record) if is_slice_of_text(&of.name, record) => {
                Shape::Str { address: place.bits(offset, 64), length: place.bits(offset + 64, 64) }
            }
            Kind::Record(record) => self.record(&place.part(offset, width), record),
            Kind::Array { element, count, .. } => {
                self.array(&place.part(offset, width.max(8)), element, *count)
            }
            Kind::Opaque => Shape::missing("its type is not described"),
        }
    }

    fn member(&mut self, place: &Storage, member: &Member) -> Shape {
        match member.offset {
            Some(offset) if member.width == member.of.width() && offset.is_multiple_of(8) => {
                self.shape(&place.part(offset, member.width.max(8)), &member.of, 0, member.width)
            }
            Some(offset) => self.shape(place, &member.of, offset, member.width),
            None => Shape::missing("it is a virtual base"),
        }
    }

    fn record(&mut self, place: &Storage, record: &Record) -> Shape {
        if !record.variants.is_empty() {
            let tag = record.tag.as_ref().map_or(Expr::Constant(0), |tag| {
                place.bits(tag.offset.unwrap_or(0), tag.width.clamp(1, 64))
            });
            let cases = record.variants.iter();
            let cases =
                cases.map(|(tag, case)| (*tag, case.name.clone(), self.member(place, case)));
            return Shape::Variants { tag, cases: cases.collect() };
        }
        let mut members = Vec::new();
        for member in &record.members {
            if self.parts_left == 0 {
                members.push(("...".into(), Shape::missing(TOO_LARGE)));
                break;
            }
            match self.member(place, member) {
                Shape::Record(inner) if member.name.is_empty() => members.extend(inner),
                Shape::Record(inner) if member.is_base && inner.is_empty() => {}
                shape => members.push((member.name.clone(), shape)),
            }
        }
        Shape::Record(members)
    }

    fn array(&mut self, place: &Storage, element: &Type, count: Option<u64>) -> Shape {
        match (place, &element.kind, count) {
            (Storage::Memory(address), Kind::Scalar(Format::Char { .. }), _) => {
                Shape::string(address.clone(), count.filter(|&count| count > 0))
            }
            (_, Kind::Scalar(Format::Char { .. }), Some(count @ ..=MOST_ELEMENTS)) => {
                characters(place, count)
            }
            (_, _, None) => Shape::missing("its length is not known; give an index"),
            (_, _, Some(count)) => {
                let width = element.width();
                let elements = Vec::from_iter((0..count.min(MOST_ELEMENTS)).map_while(|index| {
                    let offset = index.saturating_mul(width);
                    (index == 0 || self.parts_left > 0)
                        .then(|| self.shape(place, element, offset, width))
                }));
                Shape::Array { is_cut: count > elements.len() as u64, elements }
            }
        }
    }
}

/// Rust's `&str`, or Go's `string`.
pub fn is_slice_of_text(name: &str, record: &Record) -> bool {
    let has_members = |names: [&str; 2]| record.members.iter().map(|it| it.name.as_str()).eq(names);
    matches!(name, "&str" | "&mut str") || has_members(["str", "len"]) && name == "string"
}

fn characters(place: &Storage, count: u64) -> Shape {
    Shape::Characters((0..count).map(|index| place.bits(index * 8, 8)).collect())
}

//! Values: where they are, how they are computed, and how they are shown.

pub mod abi;
pub mod expr;
pub mod shape;
pub mod storage;
pub mod types;

use std::fmt;

use arcprof_profile::LabelValue;
use arcprof_profile::text::printable;
use serde::{Serialize, Serializer};

use expr::Reason;
use types::Format;

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Unavailable(Reason),
    Signed(i128),
    Unsigned(u128),
    Hex(u128),
    Bool(bool),
    Single(f32),
    Double(f64),
    /// An enumerator.
    Name(String),
    Text {
        text: String,
        is_cut: bool,
    },
    Record(Vec<(String, Value)>),
    Array {
        elements: Vec<Value>,
        is_cut: bool,
    },
}

impl Value {
    fn scalar(bits: u128, width: u8, format: &Format) -> Self {
        let unused = 128 - u32::from(width);
        let (unsigned, signed) = (bits << unused >> unused, (bits << unused) as i128 >> unused);
        let integer =
            if format.is_signed() { Self::Signed(signed) } else { Self::Unsigned(unsigned) };
        match format {
            Format::Hex => Self::Hex(unsigned),
            Format::Bool if unsigned <= 1 => Self::Bool(unsigned == 1),
            Format::Float if width == 32 => Self::Single(f32::from_bits(bits as u32)),
            Format::Float => Self::Double(f64::from_bits(bits as u64)),
            Format::Extended => Self::Double(from_extended(bits)),
            Format::Enum { is_signed, names } => {
                let number = if *is_signed { signed as u64 } else { unsigned as u64 };
                let found = names.iter().find(|(value, _)| *value == number);
                found.map_or(integer, |(_, name)| Self::Name(name.clone()))
            }
            _ => integer,
        }
    }

    fn text(bytes: &[u8], is_cut: bool) -> Self {
        Self::Text { text: String::from_utf8_lossy(bytes).into_owned(), is_cut }
    }

    fn record(members: Vec<(String, Self)>) -> Self {
        Self::if_none_is_read(members.iter().map(|(_, value)| value))
            .unwrap_or(Self::Record(members))
    }

    fn array(elements: Vec<Self>, is_cut: bool) -> Self {
        Self::if_none_is_read(elements.iter()).unwrap_or(Self::Array { elements, is_cut })
    }

    fn if_none_is_read<'a>(mut parts: impl Iterator<Item = &'a Self> + Clone) -> Option<Self> {
        let is_unread =
            |part: &Self| matches!(part, Self::Unavailable(why) if why != expr::NULL_POINTER);
        parts.clone().all(is_unread).then(|| parts.next().cloned())?
    }

    #[inline]
    pub fn into_label(self) -> LabelValue {
        let number = match self {
            Self::Signed(number) => i64::try_from(number).ok(),
            Self::Unsigned(number) => i64::try_from(number).ok(),
            Self::Unavailable(_) => return LabelValue::Text(LabelValue::UNAVAILABLE.into()),
            Self::Name(text) | Self::Text { text, is_cut: false } => return LabelValue::Text(text),
            Self::Text { text, .. } => return LabelValue::Text(text + "..."),
            _ => None,
        };
        number.map_or_else(
            || LabelValue::Text(self.to_string()),
            |it| LabelValue::Number(it, String::new()),
        )
    }

    /// Whether a string or array in it was cut short.
    pub fn is_cut(&self) -> bool {
        match self {
            Self::Text { is_cut, .. } => *is_cut,
            Self::Array { elements, is_cut } => *is_cut || elements.iter().any(Self::is_cut),
            Self::Record(members) => members.iter().any(|(_, value)| value.is_cut()),
            _ => false,
        }
    }

    /// The parts of a struct or array that could not be read, as (path, reason).
    pub fn gaps(&self) -> Vec<(String, &str)> {
        let parts: Vec<(String, &Self)> = match self {
            Self::Record(members) => {
                members.iter().map(|(name, part)| (format!(".{name}"), part)).collect()
            }
            Self::Array { elements, .. } => elements
                .iter()
                .enumerate()
                .map(|(index, part)| (format!("[{index}]"), part))
                .collect(),
            _ => return Vec::new(),
        };
        let gaps = parts.into_iter().flat_map(|(path, part)| match part {
            Self::Unavailable(reason) => vec![(path, &**reason)],
            _ => part
                .gaps()
                .into_iter()
                .map(|(rest, reason)| (format!("{path}{rest}"), reason))
                .collect(),
        });
        gaps.collect()
    }
}

/// The nearest `f64`.
fn from_extended(bits: u128) -> f64 {
    let (mantissa, exponent) = (bits as u64, (bits >> 64) as i32 & 0x7fff);
    let magnitude = match exponent {
        0x7fff if mantissa << 1 == 0 => f64::INFINITY,
        0x7fff => f64::NAN,
        _ => mantissa as f64 * 2_f64.powi(-63) * 2_f64.powi(exponent - 16383),
    };
    if bits >> 79 & 1 == 1 { -magnitude } else { magnitude }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let comma = |index| if index == 0 { "" } else { ", " };
        match self {
            Self::Unavailable(reason) => write!(f, "<{}>", printable(reason)),
            Self::Signed(number) => number.fmt(f),
            Self::Unsigned(number) => number.fmt(f),
            Self::Hex(number) => write!(f, "{number:#x}"),
            Self::Bool(truth) => truth.fmt(f),
            Self::Single(number) => write!(f, "{number:?}"),
            Self::Double(number) => write!(f, "{number:?}"),
            Self::Name(name) => printable(name).fmt(f),
            Self::Text { text, is_cut } => {
                write!(f, "{text:?}{}", if *is_cut { "..." } else { "" })
            }
            Self::Record(members) => {
                f.write_str("{")?;
                for (index, (name, value)) in members.iter().enumerate() {
                    write!(f, "{}{}={value}", comma(index), printable(name))?;
                }
                f.write_str("}")
            }
            Self::Array { elements, is_cut } => {
                f.write_str("[")?;
                for (index, value) in elements.iter().enumerate() {
                    write!(f, "{}{value}", comma(index))?;
                }
                f.write_str(if *is_cut { ", ...]" } else { "]" })
            }
        }
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Unavailable(_) => out.serialize_none(),
            Self::Signed(number) => out.serialize_i128(*number),
            Self::Unsigned(number) => out.serialize_u128(*number),
            Self::Bool(truth) => out.serialize_bool(*truth),
            Self::Single(number) if number.is_finite() => out.serialize_f32(*number),
            Self::Double(number) if number.is_finite() => out.serialize_f64(*number),
            Self::Hex(_) | Self::Single(_) | Self::Double(_) => out.collect_str(self),
            Self::Name(text) | Self::Text { text, .. } => out.serialize_str(text),
            Self::Record(members) => {
                out.collect_map(members.iter().map(|(name, value)| (name, value)))
            }
            Self::Array { elements, .. } => out.collect_seq(elements),
        }
    }
}

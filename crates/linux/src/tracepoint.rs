//! The fields of a tracepoint's records, as its `format` file in tracefs describes them.

use crate::perf::Fields;

/// The kernel's own events have far fewer.
const MOST_FIELDS: usize = 256;
/// A longer array is cut.
const MOST_ELEMENTS: usize = 32;
/// By their sizes, for arrays whose length is not given. A `short int` has the first that fits.
const ELEMENT_TYPES: [(u64, &[&str]); 3] = [
    (8, &["u64", "s64", "__u64", "__s64", "uint64_t", "int64_t", "long"]),
    (2, &["u16", "s16", "__u16", "__s16", "uint16_t", "int16_t", "short"]),
    (4, &["u32", "s32", "__u32", "__s32", "uint32_t", "int32_t", "int", "pid_t"]),
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EventFormat {
    /// Without its group.
    pub name: String,
    pub id: u64,
    /// Without those that all events share.
    pub fields: Vec<Field>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    pub name: String,
    pub offset: u64,
    pub size: u64,
    place: Place,
    shape: Shape,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Place {
    Fixed,
    /// From the offset to the end of the record.
    Rest,
    /// The field holds a length, and an offset from the start of the record.
    Elsewhere,
    /// The same, with an offset from the end of the field.
    After,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Shape {
    Number { is_signed: bool },
    Pointer,
    Text,
    Array { width: u64, is_signed: bool },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FieldValue {
    Number(i64),
    /// Also for pointers, arrays, and numbers too large for the other kind.
    Text(String),
}

impl EventFormat {
    pub fn parse(text: &str) -> Option<Self> {
        let lines = text.lines().map(str::trim);
        let value = |key| lines.clone().find_map(|line| line.strip_prefix(key)).map(str::trim);
        let described = lines.clone().take_while(|line| !line.starts_with("print fmt:"));
        let fields =
            described.filter_map(Field::parse).filter(|it| !it.name.starts_with("common_"));
        Some(Self {
            name: value("name:")?.into(),
            id: value("ID:")?.parse().ok()?,
            fields: fields.take(MOST_FIELDS).collect(),
        })
    }

    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.name == name)
    }
}

impl Field {
    /// Such as `field:char prev_comm[16]; offset:8; size:16; signed:1;`.
    fn parse(line: &str) -> Option<Self> {
        let part = |key| line.split(';').find_map(|part| part.trim().strip_prefix(key));
        let number = |key| part(key)?.trim().parse::<u16>().ok().map(u64::from);
        let (declaration, offset, size) = (part("field:")?, number("offset:")?, number("size:")?);
        let (declaration, length) = match declaration.trim().strip_suffix(']') {
            Some(array) => array.rsplit_once('[').map(|(before, length)| (before, Some(length)))?,
            None => (declaration.trim(), None),
        };
        let name = declaration.rsplit([' ', '*']).next().filter(|name| !name.is_empty())?;
        let kind = &declaration[..declaration.len() - name.len()];
        let place = match size {
            _ if kind.starts_with("__data_loc") => Place::Elsewhere,
            _ if kind.starts_with("__rel_loc") => Place::After,
            0 => Place::Rest,
            _ => Place::Fixed,
        };
        let has_word = |wanted: &[&str]| kind.split([' ', '[']).any(|word| wanted.contains(&word));
        let is_signed = number("signed:") == Some(1);
        let is_scalar = length.is_none() && place == Place::Fixed && [1, 2, 4, 8].contains(&size);
        let shape = match (is_scalar, kind.contains('*')) {
            (true, true) => Shape::Pointer,
            (true, false) => Shape::Number { is_signed },
            (false, false) if has_word(&["char"]) && !has_word(&["unsigned"]) => Shape::Text,
            (false, _) => {
                let counted = length.and_then(|it| size.checked_div(it.parse().ok()?));
                let named = ELEMENT_TYPES.iter().find(|(_, words)| has_word(words)).map(|it| it.0);
                let width = counted.filter(|it| [1, 2, 4, 8].contains(it)).or(named).unwrap_or(1);
                Shape::Array { width, is_signed }
            }
        };
        Some(Self { name: name.into(), offset, size, place, shape })
    }

    /// `None` if the record is too short.
    pub fn value(&self, record: Fields) -> Option<FieldValue> {
        let mut rest = record.after(self.offset)?;
        let mut bytes = match self.place {
            Place::Fixed => rest.take(self.size)?,
            Place::Rest => rest,
            Place::Elsewhere | Place::After => {
                let word = u64::from(rest.u32()?);
                let origin = if self.place == Place::After { rest } else { record };
                origin.after(word & 0xffff)?.take(word >> 16)?
            }
        };
        Some(match self.shape {
            Shape::Number { is_signed } => number(&mut bytes, self.size, is_signed)?,
            Shape::Pointer => FieldValue::Text(format!("{:#x}", unsigned(&mut bytes, self.size)?)),
            Shape::Text => FieldValue::Text(bytes.text().into()),
            Shape::Array { width, is_signed } => {
                let elements = std::iter::from_fn(|| match number(&mut bytes, width, is_signed)? {
                    FieldValue::Number(number) => Some(number.to_string()),
                    FieldValue::Text(text) => Some(text),
                });
                let mut elements: Vec<_> = elements.take(MOST_ELEMENTS).collect();
                elements.extend((bytes.rest.len() as u64 >= width).then(|| "...".into()));
                FieldValue::Text(format!("{{{}}}", elements.join(",")))
            }
        })
    }

    pub fn number(&self, record: Fields) -> Option<i64> {
        match self.value(record)? {
            FieldValue::Number(number) => Some(number),
            FieldValue::Text(_) => None,
        }
    }
}

fn unsigned(bytes: &mut Fields, size: u64) -> Option<u64> {
    match size {
        1 => Some(bytes.take(1)?.rest[0].into()),
        2 => bytes.u16().map(u64::from),
        4 => bytes.u32().map(u64::from),
        _ => bytes.u64(),
    }
}

fn number(bytes: &mut Fields, size: u64, is_signed: bool) -> Option<FieldValue> {
    let (bits, unused) = (unsigned(bytes, size)?, 64 - 8 * size);
    Some(match i64::try_from(bits) {
        _ if is_signed => FieldValue::Number(((bits << unused) as i64) >> unused),
        Ok(number) => FieldValue::Number(number),
        Err(_) => FieldValue::Text(format!("{bits:#x}")),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT: &str = "name: made_up\r\nID: 7\nformat:
        field:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;

        field:short delta;\toffset:2;\tsize:2;\tsigned:1;
        field:char comm[4];\toffset:4;\tsize:4;\tsigned:0;
        field:const char * buffer;\toffset:8;\tsize:8;\tsigned:0;
        field:u64 large;\toffset:8;\tsize:8;\tsigned:0;
        field:__data_loc char[] path;\toffset:16;\tsize:4;\tsigned:1;
        field:__rel_loc char[] tail;\toffset:20;\tsize:4;\tsigned:1;
        field:__u16 ports[2];\toffset:24;\tsize:4;\tsigned:0;
        field:__u16 some[NR_PORTS];\toffset:24;\tsize:4;\tsigned:0;
        field:int beyond;\toffset:40;\tsize:4;\tsigned:1;\n\nprint fmt: \"field:int x; offset:0; size:4;\"";

    #[test]
    fn each_kind_of_field_is_read() {
        let rest =
            b"\x07\0\xfe\xffsh\0x\x10\0\0\0\0\0\xff\xff\x1c\0\x03\0\x05\0\x02\0\x50\0\0\x01/a\0";
        let format = EventFormat::parse(FORMAT).unwrap();
        let value = |field: &Field| match field.value(Fields { rest, is_big_endian: false }) {
            Some(FieldValue::Number(number)) => format!("{}={number}", field.name),
            Some(FieldValue::Text(text)) => format!("{}='{text}'", field.name),
            None => field.name.clone(),
        };
        assert_eq!((&*format.name, format.id), ("made_up", 7));
        assert_eq!(
            Vec::from_iter(format.fields.iter().map(value)).join(" "),
            "delta=-2 comm='sh' buffer='0xffff000000000010' large='0xffff000000000010' path='/a' \
             tail='a' ports='{80,256}' some='{80,256}' beyond"
        );
    }
}

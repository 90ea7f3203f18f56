//! The descriptions of tracepoints that perf copies from tracefs into a file.

use arcprof_linux::perf::Fields;
use arcprof_linux::tracepoint::EventFormat;

const MAGIC: &[u8] = b"\x17\x08\x44tracing";

/// Each with the name of its group. `None` if it is damaged.
pub fn formats(bytes: &[u8]) -> Option<Vec<(String, EventFormat)>> {
    let mut fields = Fields { rest: bytes.strip_prefix(MAGIC)?, is_big_endian: false };
    let _version = word(&mut fields)?;
    // The byte order is followed by the sizes of a `long` and of a page.
    fields.is_big_endian = fields.take(6)?.rest[0] == 1;
    for _ring_buffer_header in 0..2 {
        word(&mut fields)?;
        file(&mut fields)?;
    }
    let mut formats = group("ftrace".into(), &mut fields)?;
    for _ in 0..fields.u32()? {
        formats.extend(group(word(&mut fields)?, &mut fields)?);
    }
    Some(formats)
}

fn group(name: String, fields: &mut Fields) -> Option<Vec<(String, EventFormat)>> {
    /// Names in tracefs are those of folders.
    const LONGEST_NAME: usize = 255;
    (name.len() <= LONGEST_NAME).then_some(())?;
    let mut formats = Vec::new();
    for _ in 0..fields.u32()? {
        formats.extend(EventFormat::parse(&file(fields)?.text()).map(|it| (name.clone(), it)));
    }
    Some(formats)
}

/// Text that ends in a NUL.
fn word(fields: &mut Fields) -> Option<String> {
    let length = fields.rest.iter().position(|&byte| byte == 0)?;
    Some(fields.take(length as u64 + 1)?.text().into())
}

fn file<'a>(fields: &mut Fields<'a>) -> Option<Fields<'a>> {
    fields.u64().and_then(|size| fields.take(size))
}

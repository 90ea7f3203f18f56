//! GNU's tagged records, and the file that glibc's `LD_PROFILE` writes under the same magic number.

use super::cursor::{Cursor, Damage};
use super::file::GmonFile;
use super::histogram::{Histogram, hits};
use super::notes::STAMP;
use super::records::*;

pub const MAGIC: &[u8] = b"gmon";
pub const HEADER_SIZE: usize = 20;
pub const VERSION: u32 = 1;
const LD_PROFILE_VERSION: u32 = 0x1ffff;

pub const HISTOGRAM_TAG: u8 = 0;
pub const ARC_TAG: u8 = 1;
pub const BLOCKS_TAG: u8 = 2;
pub const UNIT_SIZE: usize = 15;

pub fn read(bytes: &[u8]) -> Result<GmonFile, Damage> {
    let header = Cursor::new(bytes, Shape::LITTLE_64).take(HEADER_SIZE as u64, "the header")?;
    let version = |shape: Shape| shape.number(&header[4..8]) as u32;
    let mut furthest = Damage::new(
        4,
        format!("the version is {:#x}, which no known gmon file has", version(Shape::LITTLE_64)),
    );
    // Only the right shape makes sense of every record. If none does, the right one got furthest.
    for shape in Shape::ALL {
        let mut cursor = Cursor::new(bytes, shape);
        cursor.offset = HEADER_SIZE;
        let result = match version(shape) {
            version @ (0 | VERSION) => records(cursor, version),
            LD_PROFILE_VERSION => ld_profile(cursor),
            _ => continue,
        };
        match result {
            Ok(file) => return Ok(GmonFile { build_hash: stamped_hash(header), ..file }),
            Err(damage) if damage.offset > furthest.offset => furthest = damage,
            Err(_) => {}
        }
    }
    Err(furthest)
}

fn records(mut cursor: Cursor, version: u32) -> Result<GmonFile, Damage> {
    if cursor.remaining() == 0 {
        return Err(Damage::new(
            cursor.offset,
            "the file ends after its header and holds no records",
        ));
    }
    let mut file = GmonFile::new(Dialect::Gnu, cursor.shape, version);
    while cursor.remaining() > 0 {
        match cursor.take(1, "a tag")?[0] {
            HISTOGRAM_TAG => file.histograms.push(histogram(&mut cursor)?),
            ARC_TAG => {
                let arc = arc(&mut cursor)?;
                if !file.notes.take(arc) {
                    file.arcs.push(arc);
                }
            }
            BLOCKS_TAG => blocks(&mut cursor, &mut file)?,
            tag => {
                let cause = format!("a record has the unknown tag {tag}");
                return Err(Damage::new(cursor.offset - 1, cause));
            }
        }
    }
    Ok(file)
}

fn histogram(cursor: &mut Cursor) -> Result<Histogram, Damage> {
    const WHAT: &str = "a histogram's header";
    let start = cursor.offset;
    let mut header = cursor.part((2 * cursor.shape.address_size() + 9 + UNIT_SIZE) as u64, WHAT)?;
    let range = header.address(WHAT)?..header.address(WHAT)?;
    let (buckets, rate) = (header.u32(WHAT)?, header.u32(WHAT)?);
    let unit = header.take(UNIT_SIZE as u64, WHAT)?.split(|&byte| byte == 0).next();
    if range.end < range.start || range.is_empty() && buckets > 0 {
        return Err(Damage::new(start, format!("a histogram's range, {range:#x?}, is empty")));
    }
    if rate == 0 {
        return Err(Damage::new(start, "a histogram's sampling rate is 0"));
    }
    let unit = match unit {
        None | Some([]) => Histogram::SECONDS.into(),
        Some(unit) => String::from_utf8_lossy(unit).into_owned(),
    };
    let counters = cursor.take(2 * u64::from(buckets), "a histogram's buckets")?;
    Ok(Histogram { range, buckets, rate, unit, hits: hits(counters, 2, cursor.shape) })
}

#[inline]
fn arc(cursor: &mut Cursor) -> Result<RawArc, Damage> {
    let (shape, size) = (cursor.shape, cursor.shape.address_size());
    let record = cursor.take(2 * size as u64 + 4, "an arc")?;
    Ok(RawArc {
        caller: shape.number(&record[..size]),
        callee: shape.number(&record[size..2 * size]),
        count: shape.number(&record[2 * size..]),
    })
}

fn blocks(cursor: &mut Cursor, file: &mut GmonFile) -> Result<(), Damage> {
    const WHAT: &str = "the basic-block counts";
    let count = if has_wide_block_count(cursor.clone()) {
        cursor.address(WHAT)?
    } else {
        cursor.u32(WHAT)?.into()
    };
    file.block_records += 1;
    if file.version == 0 {
        return old_blocks(cursor, count, file);
    }
    let size = 2 * cursor.shape.address_size() as u64;
    let mut pairs = cursor.part(count.saturating_mul(size), WHAT)?;
    while pairs.remaining() > 0 {
        file.blocks.push(Block { address: pairs.address(WHAT)?, count: pairs.address(WHAT)? });
    }
    Ok(())
}

/// glibc writes the number of blocks as wide as an address, and gprof in 32 bits. Read the wrong
/// way, the counts that follow trade halves with their neighbours and come out enormous.
fn has_wide_block_count(cursor: Cursor) -> bool {
    let bits_of_counts = |width: u64| {
        let mut cursor = cursor.clone();
        let count = cursor.shape.number(cursor.take(width, "").ok()?);
        let pairs = cursor.take(count.checked_mul(16)?, "").ok()?;
        let bits = |pair: &[u8]| 64 - u64::from(cursor.shape.number(&pair[8..]).leading_zeros());
        let bits = pairs.chunks(16).map(bits).sum::<u64>();
        let is_at_record = cursor.take(1, "").map_or(true, |tag| tag[0] <= BLOCKS_TAG);
        is_at_record.then_some((count == 0, bits))
    };
    cursor.shape.is_64
        && match (bits_of_counts(8), bits_of_counts(4)) {
            (Some(wide), Some(narrow)) => wide < narrow,
            (wide, _) => wide.is_some(),
        }
}

/// Version 0 has a file name first, and a function name, a file name and a line after each count.
fn old_blocks(cursor: &mut Cursor, count: u64, file: &mut GmonFile) -> Result<(), Damage> {
    const WHAT: &str = "a basic block of version 0";
    let skip_string = |cursor: &mut Cursor| {
        while cursor.take(1, WHAT)? != [0] {}
        Ok(())
    };
    skip_string(cursor)?;
    for _ in 0..count {
        let (count, address) = (cursor.address(WHAT)?, cursor.address(WHAT)?);
        skip_string(cursor)?;
        skip_string(cursor)?;
        cursor.u32(WHAT)?;
        file.blocks.push(Block { address, count });
    }
    Ok(())
}

fn ld_profile(mut cursor: Cursor) -> Result<GmonFile, Damage> {
    let expect_tag = |cursor: &mut Cursor, tag: u8| match cursor.u32("a tag")? {
        found if found == u32::from(tag) => Ok(()),
        found => Err(Damage::new(cursor.offset - 4, format!("the tag is {found}, not {tag}"))),
    };
    let mut file = GmonFile::new(Dialect::LdProfile, cursor.shape, LD_PROFILE_VERSION);
    expect_tag(&mut cursor, HISTOGRAM_TAG)?;
    let histogram = histogram(&mut cursor)?;
    expect_tag(&mut cursor, ARC_TAG)?;
    let count = cursor.u32("the number of arcs")? as usize;

    // The loader goes on counting arcs when its table, which has room for at least 50, is full.
    const SMALLEST_TABLE: usize = 50;
    let size = 2 * cursor.shape.address_size() + 4;
    let room = cursor.remaining() / size;
    let is_full = room >= SMALLEST_TABLE && cursor.remaining().is_multiple_of(size) && count > room;
    let low = histogram.range.start;
    for _ in 0..if is_full { room } else { count } {
        let RawArc { caller, callee, count } = arc(&mut cursor)?;
        let caller = if caller == 0 { 0 } else { caller.wrapping_add(low) };
        if count > 0 {
            file.arcs.push(RawArc { caller, callee: callee.wrapping_add(low), count });
        }
    }
    // Each arc that found no room stands for at least one call.
    file.notes.lost_calls = count.saturating_sub(room) as u64;
    file.histograms.push(histogram);
    Ok(file)
}

/// The build hash in a file's header, if arcprof wrote it.
pub(crate) fn stamped_hash(head: &[u8]) -> Option<u64> {
    let spare = head.strip_prefix(MAGIC)?.get(4..)?;
    Some(u64::from_le_bytes(*spare.strip_prefix(STAMP)?.first_chunk()?))
}

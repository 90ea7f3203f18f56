//! The BSD family, which has no magic number: a header, buckets, then arcs to the end of the file.

use std::ops::Range;

use super::cursor::{Cursor, Damage};
use super::file::GmonFile;
use super::histogram::{Histogram, hits};
use super::records::*;

pub const VERSION: u32 = 0x51879;
/// Old BSD files do not state their rate.
pub const OLD_RATE: u32 = 100;
pub const SPARE_SIZE: usize = 12;

/// Where Cygwin links its 64-bit programs, below MinGW's.
const CYGWIN_PROGRAMS: Range<u64> = 0x1_0040_0000..0x1_4000_0000;

/// The shape in which `head` reads as a BSD header, if there is one.
pub fn shape(head: &[u8]) -> Option<Shape> {
    let fields = |shape| {
        let mut cursor = Cursor::new(head, shape);
        let range = cursor.address("").ok()?..cursor.address("").ok()?;
        Some((range, cursor.u32("").ok()?, cursor.offset as u32, cursor.u32("").ok()))
    };
    let is_versioned = |shape: &Shape| matches!(fields(*shape), Some((.., Some(VERSION))));
    // Without a version, only a range that goes with the size tells the header from other bytes.
    let is_old = |shape: &Shape| {
        let Some((range, size, header_size, _)) = fields(*shape) else { return false };
        let buckets = u64::from(size.saturating_sub(header_size) / 2);
        let length = range.end.saturating_sub(range.start);
        (1..1 << 26).contains(&buckets)
            && size.is_multiple_of(2)
            && (buckets..=buckets * 1024).contains(&length)
    };
    let shapes = || Shape::ALL.into_iter();
    shapes().find(is_versioned).or_else(|| shapes().find(is_old))
}

pub fn read(bytes: &[u8], shape: Shape) -> Result<GmonFile, Damage> {
    let mut cursor = Cursor::new(bytes, shape);
    let (mut histogram, version) = histogram(&mut cursor)?;
    let steps = shape == Shape { is_big_endian: false, ..shape }
        && histogram.rate == OLD_RATE
        && (histogram.range.end - histogram.range.start) / 2 == u64::from(histogram.buckets);
    let dialect = match version {
        VERSION if steps => Dialect::Ssp,
        VERSION => Dialect::Bsd44,
        _ => Dialect::OldBsd,
    };
    if dialect == Dialect::Ssp {
        (histogram.unit, histogram.rate) = (Histogram::INSTRUCTIONS.into(), 1);
    }
    let mut file = GmonFile::new(dialect, shape, version);
    while cursor.remaining() > 0 {
        let mut arc = cursor.part(3 * shape.address_size() as u64, "an arc")?;
        let mut field = || arc.address("an arc");
        file.arcs.push(RawArc { caller: field()?, callee: field()?, count: field()? });
    }
    if dialect == Dialect::Bsd44 && shape == Shape::LITTLE_64 {
        drop_padding(&mut file.arcs, histogram.range.start);
    }
    file.histograms.push(histogram);
    Ok(file)
}

/// MinGW's counts have 32 bits, and every arc has the same garbage in the 32 that follow.
fn drop_padding(arcs: &mut [RawArc], low: u64) {
    let could_be_real = arcs.len() == 1 && CYGWIN_PROGRAMS.contains(&low);
    if !could_be_real && arcs.iter().all(|arc| arc.count >> 32 != 0) {
        arcs.iter_mut().for_each(|arc| arc.count &= u64::from(u32::MAX));
    }
}

/// The header and the buckets, with the header's version or 0.
pub(super) fn histogram(cursor: &mut Cursor) -> Result<(Histogram, u32), Damage> {
    const WHAT: &str = "the header";
    let start = cursor.offset;
    let range = cursor.address(WHAT)?..cursor.address(WHAT)?;
    let size = u64::from(cursor.u32(WHAT)?);
    if range.is_empty() {
        return Err(Damage::new(start, format!("the histogram's range, {range:#x?}, is empty")));
    }
    let length = range.end - range.start;
    let bytes_left = |cursor: &Cursor| size.checked_sub((cursor.offset - start) as u64);
    let (mut version, mut rate, mut counter_size) = (0, OLD_RATE, 2);
    if cursor.clone().u32(WHAT).is_ok_and(|word| word == VERSION) {
        (version, rate) = (cursor.u32(WHAT)?, cursor.u32(WHAT)?);
        let spare = cursor.take(SPARE_SIZE as u64, WHAT)?;
        let is_kernel = range.start > cursor.shape.largest_address() / 2;
        if is_kernel || bytes_left(cursor) != Some(length / 4 * 2) {
            counter_size = freebsd_counter_size(spare, cursor.shape);
        }
    } else if cursor.shape.is_64 && bytes_left(cursor).is_some_and(|left| is_padded(length, left)) {
        cursor.u32(WHAT)?;
    }
    if rate == 0 {
        return Err(Damage::new(cursor.offset - SPARE_SIZE - 4, "the sampling rate is 0"));
    }
    let Some(left) = bytes_left(cursor) else {
        let offset = start + 2 * cursor.shape.address_size();
        return Err(Damage::new(
            offset,
            format!("the size, {size}, is less than the header's own"),
        ));
    };
    let counters = cursor.take(left, "the histogram's buckets")?;
    let histogram = Histogram {
        range,
        buckets: (counters.len() / counter_size) as u32,
        rate,
        unit: Histogram::SECONDS.into(),
        hits: hits(counters, counter_size, cursor.shape),
    };
    Ok((histogram, version))
}

/// FreeBSD's first spare word is the counters' bits, negative if they are signed.
fn freebsd_counter_size(spare: &[u8], shape: Shape) -> usize {
    let bits = (shape.number(&spare[..4]) as i32).unsigned_abs();
    if matches!(bits, 32 | 64) && spare[4..] == [0; 8] { bits as usize / 8 } else { 2 }
}

/// Alpha pads the old header by 4 bytes, which shows in whether the buckets divide the range.
fn is_padded(length: u64, bytes_left: u64) -> bool {
    let divides = |bytes: u64| bytes >= 2 && length.is_multiple_of(bytes / 2);
    !divides(bytes_left) && divides(bytes_left.saturating_sub(4))
}

//! Mac OS X's file: a magic number, then blocks that each have a type and a size.

use super::bsd;
use super::cursor::{Cursor, Damage};
use super::file::GmonFile;
use super::records::*;

const MAGIC_32: u32 = 0xbeef_babe;
const MAGIC_64: u32 = 0xbeef_babf;

const SAMPLES: u32 = 1;
const ARCS: u32 = 2;
/// Arcs that also say in which order they were first taken.
const ORDERED_ARCS: u32 = 3;
const LIBRARY_LISTS: std::ops::RangeInclusive<u32> = 4..=6;

fn magic(shape: Shape) -> u32 {
    if shape.is_64 { MAGIC_64 } else { MAGIC_32 }
}

pub fn shape(head: &[u8]) -> Option<Shape> {
    let first = head.get(..4)?;
    Shape::ALL.into_iter().find(|shape| shape.number(first) == u64::from(magic(*shape)))
}

pub fn read(bytes: &[u8], shape: Shape) -> Result<GmonFile, Damage> {
    let mut cursor = Cursor::new(bytes, shape);
    let mut file = GmonFile::new(Dialect::MacOs, shape, cursor.u32("the magic number")?);
    while cursor.remaining() > 0 {
        let start = cursor.offset;
        let (kind, size) = (cursor.u32("a block's type")?, cursor.u32("a block's size")?);
        let mut block = cursor.part(size.into(), "a block")?;
        match kind {
            SAMPLES => file.histograms.push(bsd::histogram(&mut block)?.0),
            ARCS | ORDERED_ARCS => {
                while block.remaining() > 0 {
                    file.arcs.push(arc(&mut block, kind)?);
                }
            }
            _ if LIBRARY_LISTS.contains(&kind) => {}
            _ => return Err(Damage::new(start, format!("a block has the unknown type {kind}"))),
        }
    }
    if file.histograms.is_empty() && file.arcs.is_empty() {
        return Err(Damage::new(cursor.offset, "the file ends and holds no records"));
    }
    Ok(file)
}

fn arc(block: &mut Cursor, kind: u32) -> Result<RawArc, Damage> {
    const WHAT: &str = "an arc";
    let (first, second, count) = (block.address(WHAT)?, block.address(WHAT)?, block.u32(WHAT)?);
    // The order, or padding.
    if kind == ORDERED_ARCS || block.shape.is_64 {
        block.u32(WHAT)?;
    }
    let (caller, callee) = if block.shape.is_64 { (second, first) } else { (first, second) };
    Ok(RawArc { caller, callee, count: count.into() })
}

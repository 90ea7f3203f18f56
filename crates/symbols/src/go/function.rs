//! One function's record in the table.

use std::borrow::Cow;
use std::ops::Range;

use arcprof_profile::ModuleAddress;

use super::image::{bytes_from, u32_at};
use super::layout::{Layout, Version};
use crate::Binary;

/// Of a function or file. The names of generic functions spell out their types.
pub const LONGEST_NAME: usize = 1 << 16;
/// A longer table of values is decoded once, and then searched.
const FEW_VALUES: usize = 256;

// The 32-bit fields of a record, after its entry.
const NAME: u64 = 0;
const FRAME_SIZES: u64 = 3;
const FILES: u64 = 4;
const LINES: u64 = 5;
const PCDATA_COUNT: u64 = 6;
const UNIT: u64 = 7;
const START_LINE: u64 = 8;

const PCDATA_INLINED_CALL: u64 = 2;
const FUNCDATA_INLINED_CALLS: u64 = 3;
const FLAG_WRITES_SP: u8 = 2;

#[derive(Clone, Copy)]
pub struct GoFunction<'a> {
    binary: &'a Binary,
    layout: &'a Layout,
    record: u64,
    pub entry: ModuleAddress,
    next: ModuleAddress,
}

pub(super) struct InlinedCall {
    /// The offset of the callee's name, which identifies it.
    pub name: u32,
    /// An instruction that has the position of the call.
    pub site: ModuleAddress,
    /// Where the callee is declared, or 0.
    pub line: u32,
}

impl<'a> GoFunction<'a> {
    pub(super) fn read(binary: &'a Binary, layout: &'a Layout, position: u64) -> Option<Self> {
        let [entry, next] = [0, 1].map(|it| layout.entry(binary, position + it).map(ModuleAddress));
        let record = layout.record(binary, position)?;
        Some(Self { binary, layout, record, entry: entry?, next: next? }).filter(|_| entry < next)
    }

    /// As the runtime prints it, without a suffix such as `.abi0`.
    pub fn name(&self) -> Option<Cow<'a, str>> {
        self.name_from(self.field(NAME)?)
    }

    /// Without the padding that follows, or C code that the table does not list.
    pub fn extent(&self) -> Range<ModuleAddress> {
        let described = self.values(self.field(FRAME_SIZES)).last().map(|(end, _)| end);
        self.entry..described.map_or(self.next, |end| end.min(self.next))
    }

    /// How far the stack pointer lies below where it was at the entry.
    pub fn frame_size(&self, address: ModuleAddress) -> Option<u32> {
        self.value_at(self.field(FRAME_SIZES), address)
    }

    /// Whether it sets the stack pointer in ways that [`Self::frame_size`] does not follow, as to
    /// switch stacks. Go says so since 1.17.
    pub fn writes_stack_pointer(&self) -> bool {
        self.last_field().is_some_and(|(_, [_, flags, ..])| flags & FLAG_WRITES_SP != 0)
    }

    /// That of the innermost inlined function, as is the line.
    pub(super) fn file(&self, address: ModuleAddress) -> Option<Cow<'a, str>> {
        let unit = if self.layout.version == Version::Go1_2 { 0 } else { self.field(UNIT)? };
        let number = u64::from(unit) + u64::from(self.value_at(self.field(FILES), address)?);
        let offset = u32_at(self.binary, self.layout.file_offsets, 4 * number)?;
        self.string(self.layout.file_names.checked_add(offset.into())?)
    }

    pub(super) fn line(&self, address: ModuleAddress) -> u32 {
        self.value_at(self.field(LINES), address).unwrap_or(0)
    }

    pub(super) fn declared_line(&self) -> u32 {
        let stored = self.field(START_LINE).filter(|_| self.layout.version >= Version::Go1_20);
        stored.unwrap_or_else(|| self.line(self.entry))
    }

    pub(super) fn name_from(&self, offset: u32) -> Option<Cow<'a, str>> {
        self.string(self.layout.names.checked_add(offset.into())?)
    }

    /// Whether a name starts at `offset`, and not in the middle of another.
    pub(super) fn is_name(&self, offset: u32) -> bool {
        let start = self.layout.names.saturating_add(offset.into());
        let before = self.binary.bytes_at(ModuleAddress(start.wrapping_sub(1)), 2);
        start < self.layout.file_offsets && matches!(before, Some([0, 1..=255]))
    }

    /// Where its inlined calls are listed: an address, or since Go 1.18 an offset.
    pub(super) fn inlined_calls(&self) -> Option<u64> {
        let (last, [.., count]) = self.last_field()?;
        (u64::from(count) > FUNCDATA_INLINED_CALLS).then_some(())?;
        let first = last + 1 + u64::from(self.field(PCDATA_COUNT)?);
        if self.layout.version >= Version::Go1_18 {
            let offset = self.field(first + FUNCDATA_INLINED_CALLS)?;
            return (offset != u32::MAX).then_some(offset.into());
        }
        let image = &self.layout.image;
        let pointers = self.record.checked_add(4 * first)?.checked_next_multiple_of(image.word)?;
        image.word_at(self.binary, pointers, FUNCDATA_INLINED_CALLS).filter(|&calls| calls != 0)
    }

    /// The number of the innermost inlined call that `address` is in.
    pub(super) fn call_number(&self, address: ModuleAddress) -> Option<u32> {
        (u64::from(self.field(PCDATA_COUNT)?) > PCDATA_INLINED_CALL).then_some(())?;
        self.value_at(self.field(self.last_field()?.0 + 1 + PCDATA_INLINED_CALL), address)
    }

    /// The call with this number, in the list at the address `calls`.
    pub(super) fn call(&self, calls: u64, number: u32) -> Option<InlinedCall> {
        let has_line = self.layout.version >= Version::Go1_20;
        let (size, name) = if has_line { (16, 4) } else { (20, 12) };
        let field = |offset| u32_at(self.binary, calls, size * u64::from(number) + offset);
        let site = ModuleAddress(self.entry.0.checked_add(field(name + 4)?.into())?);
        let line = if has_line { field(name + 8)? } else { 0 };
        (site < self.next).then_some(InlinedCall { name: field(name)?, site, line })
    }

    fn field(&self, index: u64) -> Option<u32> {
        u32_at(self.binary, self.record, 4 * index)
    }

    /// Its index, and its bytes: a kind, flags, padding, and the number of funcdata. Before Go
    /// 1.16, nothing in the table tells what those mean.
    fn last_field(&self) -> Option<(u64, [u8; 4])> {
        let index = match self.layout.version {
            Version::Go1_2 => return None,
            Version::Go1_16 | Version::Go1_18 => UNIT + 1,
            Version::Go1_20 => START_LINE + 1,
        };
        Some((index, self.field(index)?.to_le_bytes()))
    }

    fn string(&self, address: u64) -> Option<Cow<'a, str>> {
        let bytes = bytes_from(self.binary, address, LONGEST_NAME)?;
        let text = std::ffi::CStr::from_bytes_until_nul(bytes).ok()?;
        (!text.is_empty()).then(|| text.to_string_lossy())
    }

    /// `None` for a negative value, which stands for none.
    fn value_at(&self, table: Option<u32>, address: ModuleAddress) -> Option<u32> {
        let mut values = self.values(table);
        let early = values.by_ref().take(FEW_VALUES).find(|(end, _)| address < *end);
        let (_, value) = early.or_else(|| {
            values.next()?;
            let mut decoded = self.layout.long_values.borrow_mut();
            let all =
                decoded.entry((self.entry, table?)).or_insert_with(|| self.values(table).collect());
            all.get(all.partition_point(|(end, _)| *end <= address)).copied()
        })?;
        value.try_into().ok()
    }

    /// Each value with the end of the code that it holds for. Both are stored as differences.
    fn values(&self, table: Option<u32>) -> impl Iterator<Item = (ModuleAddress, i32)> + use<'a> {
        let Self { binary, layout, entry, next, .. } = *self;
        let start =
            table.filter(|&it| it != 0).and_then(|it| layout.pc_values.checked_add(it.into()));
        let bytes = start.and_then(|start| bytes_from(binary, start, usize::MAX));
        let (mut bytes, mut end, mut value) = (bytes.unwrap_or_default(), entry, -1_i32);
        let values = std::iter::from_fn(move || {
            let zigzag =
                varint(&mut bytes).filter(|&it| (it != 0 || end == entry) && end < next)?;
            value = value.wrapping_add((zigzag >> 1) as i32 ^ -((zigzag & 1) as i32));
            end.0 = end.0.checked_add(u64::from(varint(&mut bytes)?) * layout.quantum)?;
            Some((end, value))
        });
        // Functions share tables, and in a damaged one the values may hold for no code.
        values.take((next.0 - entry.0) as usize + 1)
    }
}

fn varint(bytes: &mut &[u8]) -> Option<u32> {
    let mut value = 0;
    for shift in (0..32).step_by(7) {
        let byte = bytes.split_off_first()?;
        value |= u32::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Some(value);
        }
    }
    None
}

//! The part of a thread's stack that a sample holds.

use super::Abi;

pub struct StackCopy<'a> {
    /// The address of `bytes[0]`, normally the stack pointer.
    pub start: u64,
    pub bytes: &'a [u8],
    /// The return addresses that the kernel found along the frame pointers, valid or not.
    pub frame_chain: &'a [u64],
}

impl StackCopy<'_> {
    /// Reads `size` bytes, at most 8, in little-endian order.
    pub(super) fn read(&self, address: u64, size: usize) -> Option<u64> {
        let offset = usize::try_from(address.checked_sub(self.start)?).ok()?;
        let mut value = [0; 8];
        value.get_mut(..size)?.copy_from_slice(self.bytes.get(offset..offset.checked_add(size)?)?);
        Some(u64::from_le_bytes(value))
    }

    pub(super) fn word(&self, abi: &Abi, address: u64) -> Option<u64> {
        self.read(address, abi.word as usize)
    }
}

//! A thread's stack, or the part of it that a sample holds.

use super::abi::Abi;

pub trait StackMemory {
    /// The `length` bytes at `address`, in the low end of a little-endian word.
    fn read(&self, address: u64, length: usize) -> Option<u64>;

    /// The return addresses that the kernel found along the frame pointers, valid or not.
    fn frame_chain(&self) -> &[u64] {
        &[]
    }

    fn word(&self, abi: &Abi, address: u64) -> Option<u64> {
        self.read(address, abi.word as usize)
    }
}

pub struct StackCopy<'a> {
    /// The address of `bytes[0]`, normally the stack pointer.
    pub start: u64,
    pub bytes: &'a [u8],
    pub frame_chain: &'a [u64],
}

impl StackMemory for StackCopy<'_> {
    #[inline]
    fn read(&self, address: u64, length: usize) -> Option<u64> {
        let offset = usize::try_from(address.checked_sub(self.start)?).ok()?;
        let mut value = [0; 8];
        let bytes = self.bytes.get(offset..offset.checked_add(length)?)?;
        value.get_mut(..length)?.copy_from_slice(bytes);
        Some(u64::from_le_bytes(value))
    }

    fn frame_chain(&self) -> &[u64] {
        self.frame_chain
    }
}

//! One change to a module, in the form in which a process lists it.

use std::ops::Range;

use arcprof_profile::ModuleAddress;
use arcprof_symbols::Binary;

/// The phases of patches. A hop may lie in a plain window.
pub const PLAIN: u8 = 0;
pub const HOP: u8 = 1;
pub const TO_HOP: u8 = 2;
pub const JUMPED_INTO: u8 = 3;
pub const DATA: u8 = 4;

#[derive(Clone, Copy, Debug)]
pub struct Patch {
    pub address: u64,
    /// Patches of one phase may be made in any order, once those of the phases before are.
    pub phase: u8,
    pub length: u8,
    old: [u8; 15],
    pub(crate) new: [u8; 15],
}

/// What leads to a module's trampolines.
#[derive(Default)]
pub(crate) struct Patches {
    /// With whether they end in a distance to the region.
    pub list: Vec<(Patch, bool)>,
    /// As in a plan.
    pub hops: Vec<(u64, u64)>,
    pub copies: Vec<(u64, Option<u32>)>,
}

impl Patch {
    pub const STORED_SIZE: usize = 40;

    /// The file's bytes at `address` give way to `bytes`, which are at most 15.
    pub(crate) fn new(binary: &Binary, address: u64, phase: u8, bytes: &[u8]) -> Self {
        let (mut old, mut new) = ([0; 15], [0; 15]);
        let original =
            binary.bytes_at(ModuleAddress(address), bytes.len() as u64).unwrap_or_default();
        old[..original.len()].copy_from_slice(original);
        new[..bytes.len()].copy_from_slice(bytes);
        Self { address, phase, length: bytes.len() as u8, old, new }
    }

    pub fn addresses(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.length.into())
    }

    pub fn old(&self) -> &[u8] {
        &self.old[..self.length.into()]
    }

    pub fn new_bytes(&self) -> &[u8] {
        &self.new[..self.length.into()]
    }

    pub fn hop_target(&self) -> Option<u64> {
        let distance =
            i32::from_le_bytes(*self.new_bytes().last_chunk().filter(|_| self.phase == HOP)?);
        Some(self.addresses().end.wrapping_add_signed(distance.into()))
    }

    pub fn to_bytes(self) -> impl Iterator<Item = u8> {
        let head = self.address.to_le_bytes().into_iter().chain([self.phase, self.length]);
        head.chain(self.old).chain(self.new)
    }

    pub fn from_bytes(bytes: &[u8; Self::STORED_SIZE]) -> Option<Self> {
        let (address, [phase, length, rest @ ..]) = bytes.split_first_chunk()? else { return None };
        let (old, new) = (*rest.first_chunk()?, *rest.last_chunk()?);
        let address = u64::from_le_bytes(*address);
        (usize::from(*length) <= old.len()).then_some(Self {
            address,
            phase: *phase,
            length: *length,
            old,
            new,
        })
    }
}

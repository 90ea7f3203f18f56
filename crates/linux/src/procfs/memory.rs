//! The memory of another process.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

/// It stays open if the process later forbids tracing.
pub struct Memory(File);

impl Memory {
    pub fn for_reading(tid: u32) -> io::Result<Self> {
        File::open(format!("/proc/{tid}/mem")).map(Self)
    }

    /// Writes reach even pages that the process itself cannot write.
    pub fn for_writing(tid: u32) -> io::Result<Self> {
        File::options().read(true).write(true).open(format!("/proc/{tid}/mem")).map(Self)
    }

    /// Reads as much as is mapped.
    pub fn read<'a>(&self, address: u64, buffer: &'a mut [u8]) -> &'a [u8] {
        let length = self.0.read_at(buffer, address).unwrap_or(0);
        &buffer[..length]
    }

    pub fn array<const N: usize>(&self, address: u64) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.0.read_exact_at(&mut bytes, address).map(|()| bytes)
    }

    pub fn word(&self, address: u64) -> io::Result<u64> {
        self.array(address).map(u64::from_ne_bytes)
    }

    /// Takes back the trap flag that x86's `pushf` has just stored at `sp` during a single step. The
    /// program would die of it at its `popf`.
    pub fn clear_pushed_trap_flag(&self, sp: u64) -> io::Result<()> {
        let [second_byte] = self.array(sp.wrapping_add(1))?;
        self.write(sp.wrapping_add(1), &[second_byte & !1])
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all_at(bytes, address).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot write to the program's memory: {error}"))
        })
    }
}

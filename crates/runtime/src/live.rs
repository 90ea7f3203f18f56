//! The memory that holds the counts. It is a shared mapping of a file, so it outlives any death.
//!
//! Without a file it is ordinary memory, and the counts still reach the gmon files at the end.

use core::ptr;
use core::sync::atomic::Ordering::{Relaxed, Release};

use crate::config::Config;
use crate::files::{self, File};
use crate::layout::*;
use crate::memory::{self, CACHE_LINE, GRANULE, Zeroed};
use crate::modules::Module;
use crate::sys::{self, Errno, Result, at};
use crate::text::Text;

/// Extents double in size up to 4 MiB, which gives room for a hundred million records.
const MOST_EXTENTS: usize = 1024;
const MOST_NAMES: u32 = 10_000;

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
enum Backing {
    Memory = 0,
    File,
    /// The file lacks some extents, or could not be created.
    Failed,
}

pub struct Live {
    backing: Backing,
    pub path: Text,
    /// Of the file, if there is one.
    identity: Option<[u64; 2]>,
    header: Option<&'static Header>,
    extents: [*mut u8; MOST_EXTENTS],
    extent_count: usize,
    /// How much of the last extent is given out.
    used: usize,
    /// Why the file failed, until someone has said so.
    pub unreported: Option<Errno>,
}

fn extent_size(index: usize) -> usize {
    GRANULE << index.min(6)
}

impl Live {
    /// Starts afresh, also in a forked child, which must leave its parent's memory alone.
    pub fn reset(&mut self) {
        (self.backing, self.identity, self.header, self.unreported) =
            (Backing::Memory, None, None, None);
        self.extent_count = 0;
    }

    pub fn header(&self) -> Option<&'static Header> {
        self.header
    }

    /// The header, if a reader can see it.
    pub fn header_in_file(&self) -> Option<&'static Header> {
        self.header.filter(|_| self.identity.is_some())
    }

    /// Makes sure that the memory exists and, unless that has failed before, that a file holds it.
    pub fn open(&mut self, config: &Config) -> Result<()> {
        if self.header.is_none() {
            let header: &mut Header = self.allocate(0)?.0;
            (header.magic, header.version, header.pid) = (MAGIC, VERSION, config.pid);
            (header.frequency, header.process_token) = (config.frequency(), config.token);
            self.header = Some(header);
        }
        if self.backing == Backing::Memory {
            self.backing = Backing::File;
            if let Err(error) = self.create_file(config) {
                self.remove_file();
                self.fail(error);
            }
        }
        Ok(())
    }

    /// The counts stay in memory, in case a module is loaded again.
    pub fn remove_file(&mut self) {
        if self.identity.take().is_some() {
            files::remove(&self.path);
        }
        self.backing = Backing::Memory;
    }

    fn create_file(&mut self, config: &Config) -> Result<()> {
        // The name may be taken by this process before an exec, or by an earlier one with its id.
        let mut attempts = (1..MOST_NAMES).map(|ordinal| {
            config.live_path(&mut self.path, config.pid, ordinal);
            File::create(&self.path, 0o600)
        });
        let file = attempts
            .find(|attempt| !matches!(attempt, Err(Errno::EXISTS)))
            .unwrap_or(Err(Errno::EXISTS))?;
        self.identity = Some(file.identity()?);
        file.lock();
        self.header.inspect(|header| header.has_spilled.store(0, Relaxed));
        (0..self.extent_count).try_for_each(|index| self.move_to_file(&file, index))
    }

    /// Writing the extent reserves its blocks; otherwise a full disk would raise SIGBUS in the host.
    fn move_to_file(&self, file: &File, index: usize) -> Result<()> {
        const READ_WRITE: usize = 3;
        const SHARED: usize = 1;
        const TO_FIXED_ADDRESS: usize = 3;
        let (start, size) = (self.extents[index % MOST_EXTENTS], extent_size(index));
        let offset = (0..index).map(extent_size).sum();
        file.write_at(ptr::slice_from_raw_parts(start, size), offset)?;
        // SAFETY: the new mapping holds the same bytes as the extent, which is ours, and which
        // it replaces in one step.
        unsafe {
            let mapped = sys::call(sys::MMAP, [0, size, READ_WRITE, SHARED, file.0, offset])?;
            sys::call(sys::MREMAP, [mapped, size, size, TO_FIXED_ADDRESS, at(start)])?;
        }
        self.header.inspect(|header| header.file_length.store(offset + size, Relaxed));
        Ok(())
    }

    fn fail(&mut self, error: Errno) {
        (self.backing, self.unreported) = (Backing::Failed, Some(error));
        self.header.inspect(|header| header.has_spilled.store(1, Relaxed));
    }

    fn grow(&mut self) -> Result<()> {
        let index = self.extent_count;
        *self.extents.get_mut(index).ok_or(Errno::NO_MEMORY)? = memory::map(extent_size(index))?;
        (self.extent_count, self.used) = (index + 1, 0);
        if let (Backing::File, Some(identity)) = (self.backing, self.identity) {
            let moved =
                File::reopen(&self.path, identity).and_then(|file| self.move_to_file(&file, index));
            moved.unwrap_or_else(|error| self.fail(error));
        }
        Ok(())
    }

    /// A zeroed `T`, the `extra` bytes after it, and the size of both.
    fn allocate<T: Zeroed>(
        &mut self,
        extra: usize,
    ) -> Result<(&'static mut T, &'static mut [u8], u32)> {
        let size = (size_of::<T>() + extra).next_multiple_of(CACHE_LINE);
        if self.extent_count == 0 || self.used + size > extent_size(self.extent_count - 1) {
            self.grow()?;
        }
        let start = self.extents[(self.extent_count - 1) % MOST_EXTENTS].wrapping_add(self.used);
        self.used += size;
        // SAFETY: no entry is larger than an extent, so the range is inside one. It is zeroed,
        // aligned, mapped for ever and given out only once.
        unsafe {
            Ok((
                &mut *start.cast(),
                core::slice::from_raw_parts_mut(start.add(size_of::<T>()), extra),
                size as u32,
            ))
        }
    }

    pub fn new_block(&mut self) -> Result<&'static Block> {
        let (block, _, size): (&mut Block, _, _) = self.allocate(0)?;
        block.entry.size = size;
        block.entry.kind.store(RECORDS_ENTRY, Release);
        Ok(block)
    }

    pub fn describe(&mut self, module: &Module) -> Result<()> {
        let (described, path, size): (&mut ModuleEntry, _, _) = self.allocate(module.path.len())?;
        described.entry.size = size;
        memory::copy(module.path, path);
        memory::copy(module.build_id, &mut described.build_id);
        (described.build_id_length, described.path_length) =
            (module.build_id.len() as u32, path.len() as u32);
        (described.number, described.is_executable) = (module.number, module.is_executable.into());
        (described.bias, described.text_start, described.text_end) =
            (module.bias, module.text.start, module.text.end);
        described.entry.kind.store(MODULE_ENTRY, Release);
        Ok(())
    }
}

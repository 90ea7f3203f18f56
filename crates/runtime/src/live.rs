//! The memory that holds the counts. It is a shared mapping of a file, so it outlives any death.
//!
//! Without a file it is ordinary memory, and the counts still reach the gmon files at the end.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Relaxed, Release};
use core::{ptr, slice};

use arcprof_abi::live::*;
use arcprof_abi::text;

use crate::config::{Config, SAMPLES_PER_SECOND};
use crate::files;
use crate::memory::{self, GRANULE};
use crate::modules::Module;
use crate::process::{Process, State};
use crate::sys::{self, Errno, File, Result, SignalsBlocked, at};
use crate::text::Text;

const MOST_NAMES: u32 = 10_000;
/// Enough for any one entry.
pub const LEAST_ROOM: usize = 8 << 10;
/// Room for a hundred thousand arcs. Extents grow up to twice this.
pub const MOST_ROOM: usize = 4 << 20;

/// One mapped part of the file.
pub struct Extent {
    pub header: &'static Header,
    previous: Option<&'static Extent>,
    start: *mut u8,
    size: usize,
    offset: usize,
}

impl Extent {
    /// How much is given out. It lies in the extent's last bytes, where forked children share it.
    fn used(&self) -> &AtomicUsize {
        // SAFETY: the word is aligned, mapped for ever and never given out.
        unsafe { &*self.start.add(self.size - size_of::<usize>()).cast() }
    }

    fn room(&self) -> usize {
        (self.size - ALIGNMENT).saturating_sub(self.used().load(Relaxed))
    }

    /// Zeroed and aligned bytes, given out only once.
    fn allocate(&self, size: usize) -> Option<*mut u8> {
        let offset = memory::take(self.used(), size, self.size - ALIGNMENT)?;
        Some(self.start.wrapping_add(offset))
    }

    /// Takes no lock.
    pub fn new_block(&self) -> Option<&'static Block> {
        // SAFETY: zeros are a valid block, and nobody else has this one.
        let block = unsafe { &mut *self.allocate(size_of::<Block>())?.cast::<Block>() };
        block.entry.size = size_of::<Block>() as u32;
        block.entry.kind.store(RECORDS_ENTRY, Release);
        Some(block)
    }

    fn describe(&self, module: &Module) -> Option<()> {
        let size = (size_of::<ModuleEntry>() + module.path.len()).next_multiple_of(ALIGNMENT);
        let start = self.allocate(size)?;
        // SAFETY: zeros are a valid entry, the path's bytes follow it, and nobody else has either.
        let (described, path) = unsafe {
            let path = start.add(size_of::<ModuleEntry>());
            (&mut *start.cast::<ModuleEntry>(), slice::from_raw_parts_mut(path, module.path.len()))
        };
        described.entry.size = size as u32;
        text::copy(module.path, path);
        text::copy(module.build_id, &mut described.build_id);
        (described.build_id_length, described.path_length) =
            (module.build_id.len() as u32, path.len() as u32);
        (described.number, described.is_executable) = (module.number, module.is_executable.into());
        (described.bias, described.text_start, described.text_end) =
            (module.bias, module.text.start, module.text.end);
        described.entry.kind.store(MODULE_ENTRY, Release);
        Some(())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
enum Backing {
    /// This process has no extent of its own yet.
    Nothing = 0,
    File,
    /// The file was removed, and the counts stay in case a module is loaded again.
    Memory,
    /// The file lacks some extents, or could not be created.
    Failed,
}

pub struct Live {
    backing: Backing,
    pub path: Text,
    /// Of the file, if there is one.
    identity: Option<[u64; 2]>,
    /// Why the file failed, until someone has said so.
    pub unreported: Option<Errno>,
}

impl Live {
    /// Starts afresh, also in a forked child, which must not extend its parent's file.
    pub fn reset(&mut self) {
        (self.backing, self.identity, self.unreported) = (Backing::Nothing, None, None);
    }

    pub fn has_file(&self) -> bool {
        self.identity.is_some()
    }

    pub fn remove_file(&mut self) {
        if self.identity.take().is_some() {
            files::remove(&self.path);
        }
        if self.backing != Backing::Nothing {
            self.backing = Backing::Memory;
        }
    }

    /// Undoes `remove_file`.
    pub fn restore_file(&mut self, process: &Process, config: &Config) {
        let (Backing::Memory, Some(last)) = (self.backing, process.extent.get()) else { return };
        last.header.has_spilled.store(0, Relaxed);
        last.header.file_length.store(last.offset + last.size, Relaxed);
        self.backing = Backing::File;
        let mut extents = core::iter::successors(Some(last), |extent| extent.previous);
        let restored = self.create_file(config).and_then(|file| {
            extents.try_for_each(|it| move_to_file(&file, it.start, it.size, it.offset))
        });
        if let Err(error) = restored {
            self.remove_file();
            self.fail(last.header, error);
        }
    }

    fn create_file(&mut self, config: &Config) -> Result<File> {
        // The name may be taken by this process before an exec, or by an earlier one with its id.
        let mut attempts = (1..MOST_NAMES).map(|ordinal| {
            config.live_path(&mut self.path, config.pid, ordinal);
            files::create(&self.path, 0o600)
        });
        let file = attempts
            .find(|attempt| !matches!(attempt, Err(Errno::EXISTS)))
            .unwrap_or(Err(Errno::EXISTS))?;
        self.identity = Some(files::identity(&file)?);
        files::lock(&file);
        Ok(file)
    }

    fn fail(&mut self, header: &Header, error: Errno) {
        (self.backing, self.unreported) = (Backing::Failed, Some(error));
        header.has_spilled.store(1, Relaxed);
    }
}

const READ_WRITE: usize = 3;
const SHARED: usize = 1;

/// Writing the bytes reserves their blocks; otherwise a full disk would raise SIGBUS in the host.
fn move_to_file(file: &File, start: *mut u8, size: usize, offset: usize) -> Result<()> {
    const TO_FIXED_ADDRESS: usize = 3;
    files::write_at(file, ptr::slice_from_raw_parts(start, size), offset)?;
    // SAFETY: the new mapping holds the same bytes as the old one, which is ours, and which it
    // replaces in one step.
    unsafe {
        let mapped = sys::call(sys::MMAP, [0, size, READ_WRITE, SHARED, file.0, offset])?;
        sys::call(sys::MREMAP, [mapped, size, size, TO_FIXED_ADDRESS, at(start)]).map(drop)
    }
}

/// Extends the file with zeros whose blocks are reserved, and maps them.
fn map_new_part(file: &File, size: usize, offset: usize) -> Result<(*mut u8, usize)> {
    let start = match files::allocate(file, offset, size) {
        Err(Errno::NOT_SUPPORTED) => {
            let start = memory::map(size)?;
            // SAFETY: the pages are ours, and nobody knows of them yet.
            let release = |_: &Errno| unsafe { memory::unmap(start, size) };
            move_to_file(file, start, size, offset).inspect_err(release)?;
            start
        }
        allocated => {
            allocated?;
            // SAFETY: a mapping at an address that the kernel chooses replaces nothing.
            let start =
                unsafe { sys::call(sys::MMAP, [0, size, READ_WRITE, SHARED, file.0, offset]) };
            ptr::with_exposed_provenance_mut(start?)
        }
    };
    Ok((start, size))
}

impl State {
    /// Reserves what the profiled code is likely to need, and at least `least` bytes of the file,
    /// so that counting can do without system calls.
    pub fn reserve_for_calls(&mut self, least: usize) {
        /// What a record takes in its thread's hash tables, old and new, against its own size.
        const TABLE_FACTOR: usize = 8;
        let room = (2 * GRANULE + self.profiled_text).clamp(least.min(MOST_ROOM), MOST_ROOM);
        _ = self.reserve(room);
        let room = self.process.extent.get().map_or(0, Extent::room);
        _ = self.process.arena.reserve(room * TABLE_FACTOR);
    }

    /// Makes sure of `wanted` bytes, or at least of `LEAST_ROOM`.
    pub fn reserve(&mut self, wanted: usize) -> Result<()> {
        let process = self.process;
        let room = process.extent.get().map_or(0, Extent::room);
        if room >= wanted {
            return Ok(());
        }
        let _until_done = SignalsBlocked::new();
        let previous = process.extent.get().filter(|_| self.live.backing != Backing::Nothing);
        let (offset, last_size) = previous.map_or((0, 0), |it| (it.offset + it.size, it.size));
        // The slack saves a new extent for each further module.
        let size =
            (wanted + GRANULE / 2).max(2 * last_size.min(MOST_ROOM)).next_multiple_of(GRANULE);
        let file = match (self.live.backing, self.live.identity) {
            (Backing::Nothing, _) => {
                if self.process.is_recorded {
                    self.config.take_identity();
                }
                Some(self.live.create_file(&self.config))
            }
            (Backing::File, Some(identity)) => Some(files::reopen(&self.live.path, identity)),
            _ => None,
        };
        let mapped = file.map(|file| {
            let file = file?;
            map_new_part(&file, size, offset).or_else(|_| map_new_part(&file, GRANULE, offset))
        });
        let (start, size) = match mapped {
            Some(Ok(mapped)) => mapped,
            Some(Err(_)) if room >= LEAST_ROOM => return Ok(()),
            _ => (memory::map(size)?, size),
        };

        // SAFETY: the pages are new, zeroed and mapped for ever.
        let header = previous.map_or_else(|| unsafe { self.write_header(start) }, |it| it.header);
        let extent = process.arena.keep(Extent { header, previous, start, size, offset })?;
        if previous.is_none() {
            extent.used().store(size_of::<Header>(), Relaxed);
        }
        match mapped {
            Some(Ok(_)) => {
                header.file_length.store(offset + size, Relaxed);
                self.live.backing = Backing::File;
            }
            Some(Err(error)) => {
                // A recorder learns of the failure from the empty file.
                if previous.is_none() && !self.process.is_recorded {
                    self.live.remove_file();
                }
                self.live.fail(header, error);
            }
            None => {}
        }
        process.extent.set(Some(extent));
        if previous.is_none() {
            process.modules.loaded().try_for_each(|module| self.describe(module))?;
        }
        Ok(())
    }

    unsafe fn write_header(&self, start: *mut u8) -> &'static Header {
        // SAFETY: the caller gives new pages, and zeros are a valid header.
        let header = unsafe { &mut *start.cast::<Header>() };
        (header.pid, header.process_token) = (self.config.pid, self.config.token);
        header.last_module = self.process.modules.last_number().into();
        if self.process.extent.get().is_none() {
            header.lost_calls = self.process.lost_calls.load(Relaxed).into();
        }
        if self.process.is_recorded {
            header.namespaces = Namespaces::of_this_process();
        } else {
            header.frequency = SAMPLES_PER_SECOND;
        }
        (header.magic, header.version) = (MAGIC, VERSION);
        header
    }

    /// Every loaded module is described in the live file, from when there is one.
    pub fn describe(&mut self, module: &Module) -> Result<()> {
        while let Some(extent) = self.process.extent.get()
            && !module.described_in.get().is_some_and(|header| ptr::eq(header, extent.header))
        {
            match extent.describe(module) {
                Some(()) => module.described_in.set(Some(extent.header)),
                None => self.reserve(LEAST_ROOM)?,
            }
        }
        Ok(())
    }
}

//! Keeps what is slow to work out from one run to the next, in a folder that only its user can read.
//!
//! An entry is used only if it was stored under the very same key and its checksum holds. Whatever
//! goes wrong, the caller does the work itself.

use std::fs::{DirBuilder, File, Metadata};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use memmap2::{Mmap, MmapOptions};

/// Past this many bytes, the entries that were used least recently go.
const CAPACITY: u64 = 256 << 20;
/// No one entry may push out all the others.
pub const LARGEST_ENTRY: u64 = CAPACITY / 4;
/// Ends every entry's key. It must change when any kind of entry changes its layout.
const VERSION: &[u8] = b"arcprof cache 1";

pub type Bytes = Box<dyn AsRef<[u8]> + Send + Sync>;

pub struct Cache {
    /// `None` if the user has no place for one.
    folder: Option<PathBuf>,
    capacity: u64,
}

/// A file holds the contents, the key, `VERSION` and the CRC-32 of the contents.
struct Entry {
    file: Mmap,
    length: usize,
}

impl AsRef<[u8]> for Entry {
    fn as_ref(&self) -> &[u8] {
        &self.file[..self.length]
    }
}

impl Cache {
    pub fn of_user() -> Self {
        let folder = |name| std::env::var_os(name).map(PathBuf::from).filter(|it| it.is_absolute());
        let in_home = || Some(folder("HOME").filter(|home| home.is_dir())?.join(".cache"));
        let caches = folder("XDG_CACHE_HOME").or_else(in_home);
        Self { folder: caches.map(|caches| caches.join("arcprof")), capacity: CAPACITY }
    }

    #[cfg(test)]
    pub fn at(folder: &Path) -> Self {
        Self { folder: Some(folder.into()), capacity: CAPACITY }
    }

    /// What was stored under this name and key. The key must hold all that the contents depend on.
    pub fn get(&self, name: &str, key: &[u8]) -> Option<Bytes> {
        let path = self.folder.as_ref()?.join(name);
        let tell = |cause: &_| log::debug!("not using {}: {cause:#}", path.display());
        Some(Box::new(read(&path, key).inspect_err(tell).ok()?))
    }

    pub fn put(&self, name: &str, key: &[u8], contents: &[u8]) {
        if let Err(cause) = self.write(name, key, contents) {
            log::debug!("{name} is not cached: {cause:#}");
        }
    }

    fn write(&self, name: &str, key: &[u8], contents: &[u8]) -> Result<()> {
        let folder = self.folder.as_ref().context("there is no HOME or XDG_CACHE_HOME")?;
        let ending = ending(key, contents);
        let size = (contents.len() + ending.len()) as u64;
        ensure!(size <= LARGEST_ENTRY.min(self.capacity), "it is too large");
        make_private_folder(folder).with_context(|| folder.display().to_string())?;
        trim(folder, self.capacity - size)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(contents)?;
        file.write_all(&ending)?;
        file.persist(folder.join(name))?;
        Ok(())
    }
}

fn ending(key: &[u8], contents: &[u8]) -> Vec<u8> {
    let (length, checksum) = (contents.len() as u64, crc32fast::hash(contents));
    [key, VERSION, &length.to_le_bytes(), &checksum.to_le_bytes()].concat()
}

fn read(path: &Path, key: &[u8]) -> Result<Entry> {
    // Opening a pipe would otherwise block.
    let flags = libc::O_NONBLOCK | libc::O_NOFOLLOW;
    let file = File::options().read(true).custom_flags(flags).open(path)?;
    let metadata = file.metadata()?;
    ensure!(metadata.is_file() && metadata.len() <= LARGEST_ENTRY, "it is no entry");
    ensure!(is_private(&metadata), "another user may have written it");
    // SAFETY: only this user can write to the file, and arcprof replaces or removes entries whole.
    let mapped = unsafe { MmapOptions::new().populate().map(&file)? };
    let length = mapped.len().checked_sub(ending(key, &[]).len()).context("it is cut short")?;
    let (contents, stored) = mapped.split_at(length);
    ensure!(stored.starts_with(key), "it is out of date");
    ensure!(stored == ending(key, contents), "it is damaged");
    // This only orders the entries for `trim`.
    _ = file.set_modified(SystemTime::now());
    Ok(Entry { file: mapped, length })
}

fn own_id() -> u32 {
    // SAFETY: the call has no arguments and cannot fail.
    unsafe { libc::geteuid() }
}

fn is_private(file: &Metadata) -> bool {
    file.uid() == own_id() && file.mode() & 0o022 == 0
}

fn make_private_folder(folder: &Path) -> Result<()> {
    // Under `sudo`, the home may be that of a user who could not remove what root leaves there.
    let nearest = folder.ancestors().find_map(|it| it.metadata().ok());
    ensure!(nearest.is_some_and(|it| [0, own_id()].contains(&it.uid())), "it is another user's");
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    ensure!(is_private(&folder.metadata()?), "another user can write to it");
    Ok(())
}

/// Removes files, those of killed runs among them, until the rest take no more than `room`.
fn trim(folder: &Path, room: u64) -> Result<()> {
    let files = folder.read_dir()?.flatten().filter_map(|entry| {
        let file = entry.metadata().ok().filter(Metadata::is_file)?;
        Some((file.modified().ok()?, file.len(), entry.path()))
    });
    let mut files: Vec<_> = files.collect();
    files.sort_unstable();
    let mut used = 0u64;
    for (_, size, path) in files.into_iter().rev() {
        used = used.saturating_add(size);
        if used > room {
            // Another run may just have removed it.
            _ = std::fs::remove_file(path);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs::Permissions;
    use std::os::unix::fs::PermissionsExt;
    use std::time::Duration;

    use super::*;

    fn stored(cache: &Cache, name: &str, key: &str) -> Option<Vec<u8>> {
        cache.get(name, key.as_bytes()).map(|bytes| (*bytes).as_ref().to_vec())
    }

    #[test]
    fn an_entry_needs_its_key_and_every_one_of_its_bytes() {
        let home = tempfile::tempdir().unwrap();
        let (cache, path) = (Cache::at(&home.path().join("a/b")), home.path().join("a/b/entry"));
        cache.put("entry", b"key", b"contents");
        assert_eq!(stored(&cache, "entry", "key").unwrap(), b"contents");
        for key in ["", "ey", "kex", "skey", "keys"] {
            assert_eq!(stored(&cache, "entry", key), None, "{key}");
        }
        let whole = std::fs::read(&path).unwrap();
        for at in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[at] ^= 1;
            for damaged in [&flipped, &whole[..at], &whole[at + 1..]] {
                std::fs::write(&path, damaged).unwrap();
                assert_eq!(stored(&cache, "entry", "key"), None, "{damaged:?}");
            }
        }
    }

    #[test]
    fn others_can_neither_read_nor_supply_an_entry() {
        let home = tempfile::tempdir().unwrap();
        let folder = home.path().join("cache");
        let (cache, path) = (Cache::at(&folder), folder.join("entry"));
        cache.put("entry", b"key", b"contents");
        assert_eq!([&folder, &path].map(|it| it.metadata().unwrap().mode() & 0o077), [0, 0]);
        std::fs::set_permissions(&path, Permissions::from_mode(0o666)).unwrap();
        assert_eq!(stored(&cache, "entry", "key"), None);
        std::fs::set_permissions(&folder, Permissions::from_mode(0o777)).unwrap();
        cache.put("other", b"key", b"contents");
        assert!(!folder.join("other").exists());
    }

    #[test]
    fn the_entries_that_were_used_least_recently_go() {
        let home = tempfile::tempdir().unwrap();
        let folder = home.path().join("cache");
        let cache = Cache { capacity: 3500, ..Cache::at(&folder) };
        for (age, name) in [(3, "a"), (2, "b"), (1, "c")] {
            cache.put(name, b"", &[0; 1000]);
            let time = SystemTime::now() - Duration::from_secs(1000 * age);
            File::open(folder.join(name)).unwrap().set_modified(time).unwrap();
        }
        stored(&cache, "a", "").unwrap();
        cache.put("d", b"", &[0; 1000]);
        cache.put("large", b"", &[0; 4000]);
        let kept = ["a", "b", "c", "d", "large"].map(|name| folder.join(name).exists());
        assert_eq!(kept, [true, false, true, true, false]);
    }
}

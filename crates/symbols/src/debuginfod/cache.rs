//! The cache that gdb, perf and elfutils use too. An empty file in it records a miss.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io};

use tempfile::NamedTempFile;

/// How long a miss is believed, unless the cache's file of this name says otherwise.
const MISS_SETTING: (&str, u64) = ("cache_miss_s", 600);
/// Of a file's name, with room for a suffix.
const LONGEST_NAME: usize = 200;

/// The place of one file.
pub(super) struct Entry {
    pub folder: PathBuf,
    pub path: PathBuf,
}

impl Entry {
    pub fn new(build_id: &str, item: &str) -> Option<Self> {
        let mut name = item.replace('/', "#");
        if name.len() > LONGEST_NAME {
            // Items are escaped, and so are ASCII.
            name = format!("source-{}-{}", checksum(item), &name[name.len() - LONGEST_NAME..]);
        }
        let folder = folder()?;
        Some(Self { path: folder.join(build_id).join(name), folder })
    }

    pub fn has_file(&self) -> bool {
        self.path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0)
    }

    /// Where a download waits until it is whole.
    pub fn draft(&self) -> io::Result<NamedTempFile> {
        let folder = self.path.with_file_name("");
        fs::create_dir_all(&folder)?;
        NamedTempFile::new_in(folder)
    }

    pub fn keep(&self, draft: NamedTempFile) -> io::Result<()> {
        draft.persist(&self.path)?;
        _ = fs::remove_file(self.servers_path());
        Ok(())
    }

    /// Whether `server` lacked the file a short while ago. Other clients do not note whom they
    /// asked, so their misses count for every server.
    pub fn was_missed_by(&self, server: &str) -> bool {
        let Ok(marker) = self.path.metadata() else { return false };
        let age = marker.modified().ok().and_then(|time| time.elapsed().ok());
        let is_recent = marker.len() == 0 && age.is_some_and(|age| age < self.miss_lifetime());
        let asked = || {
            let is_ours = modified(&self.servers_path())? >= marker.modified().ok()?;
            fs::read_to_string(self.servers_path()).ok().filter(|_| is_ours)
        };
        is_recent && asked().is_none_or(|asked| asked.lines().any(|it| it == checksum(server)))
    }

    /// Addresses may hold passwords, so only their checksums are stored.
    pub fn note_miss(&self, servers: &[String]) -> io::Result<()> {
        // Another client may have got the file from another server meanwhile.
        if !self.has_file() {
            self.draft()?.persist(&self.path)?;
            let lines: String = servers.iter().map(|server| checksum(server) + "\n").collect();
            fs::write(self.servers_path(), lines)?;
        }
        Ok(())
    }

    fn servers_path(&self) -> PathBuf {
        self.path.with_added_extension("servers")
    }

    fn miss_lifetime(&self) -> Duration {
        let (name, default) = MISS_SETTING;
        let text = fs::read_to_string(self.folder.join(name)).unwrap_or_default();
        Duration::from_secs(text.trim().parse().unwrap_or(default))
    }
}

fn modified(path: &Path) -> Option<std::time::SystemTime> {
    path.metadata().ok()?.modified().ok()
}

fn checksum(text: &str) -> String {
    format!("{:08x}", crc32fast::hash(text.as_bytes()))
}

fn folder() -> Option<PathBuf> {
    let folder = |name| env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
    let former = || Some(folder("HOME")?.join(".debuginfod_client_cache")).filter(|it| it.is_dir());
    let caches = || folder("XDG_CACHE_HOME").or_else(|| Some(folder("HOME")?.join(".cache")));
    let usual = || Some(caches()?.join("debuginfod_client"));
    folder("DEBUGINFOD_CACHE_PATH").or_else(former).or_else(usual)
}

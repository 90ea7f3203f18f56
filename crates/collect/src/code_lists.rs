//! Watches the files in which JIT compilers list their code, to learn when each part is written.

use std::fs::{File, Metadata};
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::time::SystemTime;

use arcprof_linux::now_ns;
use arcprof_symbols::generated::{Format, Growth};

use crate::image_id::ImageId;

/// What a file has beyond this is not read.
const LARGEST_FILE: u64 = 4 << 30;
/// So much of what was read last is read again, to notice a file that is written afresh.
const OVERLAP: usize = 64;

/// Where a list may be, now or later.
pub struct ListPath {
    pub path: PathBuf,
    /// What was written before this is another process's, which had the same id.
    pub not_before: SystemTime,
    /// The process runs as we look, so what we find later was written later.
    pub is_live: bool,
}

struct CodeList {
    image: ImageId,
    format: Format,
    place: ListPath,
    /// It stays open, since a compiler may delete it.
    file: Option<(File, Metadata)>,
    length: u64,
    tail: Vec<u8>,
    looked_ns: u64,
}

#[derive(Default)]
pub struct CodeLists {
    lists: Vec<CodeList>,
    /// For the next batch. `None` says that the image's lists are complete.
    pub news: Vec<(ImageId, Option<Growth>)>,
}

impl CodeLists {
    pub fn watch(&mut self, image: ImageId, format: Format, place: ListPath) {
        if self.lists.iter().any(|list| (list.image, &list.place.path) == (image, &place.path)) {
            return;
        }
        let (file, length, tail, looked_ns) = Default::default();
        let mut list = CodeList { image, format, place, file, length, tail, looked_ns };
        // Even an empty dump says that one is to come.
        let empty = Growth { format, is_start: true, bytes: Vec::new(), written_ns: 0..0 };
        self.news.push((image, Some(list.look().unwrap_or(empty))));
        if list.place.is_live {
            self.lists.push(list);
        } else {
            self.news.push((image, None));
        }
    }

    /// Looks often, but for no more than a hundredth of the time.
    pub fn look_if_due(&mut self) {
        const SHORTEST_INTERVAL_NS: u64 = 2_000_000;
        const INTERVAL_PER_LIST_NS: u64 = 400_000;
        let interval_ns = SHORTEST_INTERVAL_NS.max(INTERVAL_PER_LIST_NS * self.lists.len() as u64);
        if now_ns() >= self.looked_ns().saturating_add(interval_ns) {
            self.look();
        }
    }

    pub fn look(&mut self) {
        self.news.extend(self.lists.iter_mut().filter_map(|it| Some((it.image, Some(it.look()?)))));
    }

    /// Nothing that was written before this time is still to come.
    pub fn looked_ns(&self) -> u64 {
        self.lists.iter().map(|list| list.looked_ns).min().unwrap_or(u64::MAX)
    }

    /// Takes a last look at the lists of the images that are `done`.
    pub fn close(&mut self, done: impl Fn(ImageId) -> bool) {
        let closed = Vec::from_iter(self.lists.extract_if(.., |list| done(list.image)));
        let images = Vec::from_iter(closed.iter().map(|list| (list.image, None)));
        self.news
            .extend(closed.into_iter().filter_map(|mut it| Some((it.image, Some(it.look()?)))));
        self.news.extend(images);
    }
}

impl CodeList {
    fn look(&mut self) -> Option<Growth> {
        let since_ns = std::mem::replace(&mut self.looked_ns, now_ns());
        let is_new =
            |now: &Metadata| self.file.as_ref().is_none_or(|(_, it)| it.ino() != now.ino());
        if self.place.path.metadata().is_ok_and(|now| now.is_file() && is_new(&now)) {
            // Opening a pipe would block.
            let options = File::options().read(true).custom_flags(libc::O_NONBLOCK).clone();
            let file = options.open(&self.place.path).ok()?;
            let metadata = file.metadata().ok().filter(Metadata::is_file)?;
            let is_stale = metadata.modified().is_ok_and(|time| time < self.place.not_before);
            (self.file, self.length, self.tail) = (Some((file, metadata)), 0, Vec::new());
            if is_stale {
                self.read();
                return None;
            }
        } else {
            let (file, seen) = self.file.as_mut()?;
            let version = |it: &Metadata| (it.len(), it.modified().ok());
            *seen = file.metadata().ok().filter(|now| version(now) != version(seen))?;
        }
        let (is_start, bytes) = self.read()?;
        let written_ns = since_ns..if self.place.is_live { now_ns() } else { u64::MAX };
        Some(Growth { format: self.format, is_start, bytes, written_ns })
    }

    /// The new bytes, and whether they are the file's first.
    fn read(&mut self) -> Option<(bool, Vec<u8>)> {
        let (file, _) = self.file.as_mut()?;
        let mut read_from = |offset: u64| {
            let mut bytes = Vec::new();
            file.seek(SeekFrom::Start(offset)).ok()?;
            file.take(LARGEST_FILE - offset).read_to_end(&mut bytes).ok().map(|_| bytes)
        };
        let mut start = self.length - self.tail.len() as u64;
        let mut bytes = read_from(start)?;
        if !bytes.starts_with(&self.tail) {
            (start, bytes, self.tail) = (0, read_from(0)?, Vec::new());
        }
        let known =
            std::mem::replace(&mut self.tail, bytes[bytes.len().saturating_sub(OVERLAP)..].into());
        self.length = start + bytes.len() as u64;
        bytes.drain(..known.len());
        Some((known.is_empty(), bytes))
    }
}

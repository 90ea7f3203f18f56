//! Watches the files in which JIT compilers list their code, to learn when each part is written.

use std::fs::{File, Metadata};
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::time::SystemTime;

use arcprof_linux::now_ns;
use arcprof_symbols::generated::{Format, Growth, LARGEST_LIST};

use crate::image_id::ImageId;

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
    is_too_large: bool,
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
        let (file, length, tail, is_too_large, looked_ns) = Default::default();
        let mut list =
            CodeList { image, format, place, file, length, tail, is_too_large, looked_ns };
        // Even an empty dump says that one is to come.
        let empty = list.growth(true, Some(Vec::new()), 0..0);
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
                self.skip_to_end();
                return None;
            }
        } else {
            let (file, seen) = self.file.as_mut()?;
            let version = |it: &Metadata| (it.len(), it.modified().ok());
            *seen = file.metadata().ok().filter(|now| version(now) != version(seen))?;
        }
        let is_too_large = self.file.as_ref()?.1.len() > LARGEST_LIST;
        let (is_start, bytes) = match std::mem::replace(&mut self.is_too_large, is_too_large) {
            _ if !is_too_large => self.read().map(|(is_start, bytes)| (is_start, Some(bytes)))?,
            true => return None,
            false => {
                (self.length, self.tail) = (0, Vec::new());
                (false, None)
            }
        };
        let written_ns = since_ns..if self.place.is_live { now_ns() } else { u64::MAX };
        Some(self.growth(is_start, bytes, written_ns))
    }

    fn growth(&self, is_start: bool, bytes: Option<Vec<u8>>, written_ns: Range<u64>) -> Growth {
        Growth { path: self.place.path.clone(), format: self.format, is_start, bytes, written_ns }
    }

    fn skip_to_end(&mut self) {
        let Some((file, seen)) = &self.file else { return };
        let mut tail = vec![0; OVERLAP.min(seen.len() as usize)];
        let start = seen.len() - tail.len() as u64;
        if file.read_exact_at(&mut tail, start).is_ok() {
            (self.length, self.tail) = (seen.len(), tail);
        }
    }

    /// The new bytes, and whether they are the file's first.
    fn read(&mut self) -> Option<(bool, Vec<u8>)> {
        let (file, _) = self.file.as_mut()?;
        let mut read_from = |offset: u64| {
            let mut bytes = Vec::new();
            file.seek(SeekFrom::Start(offset)).ok()?;
            file.take(LARGEST_LIST.saturating_sub(offset))
                .read_to_end(&mut bytes)
                .ok()
                .map(|_| bytes)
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

#[cfg(test)]
mod tests {
    use std::io::Write;

    use arcprof_symbols::generated::{Listing, Meaning};

    use super::*;

    /// The name at 0x40 after all that has been written so far.
    fn name(lists: &mut CodeLists, listing: &mut Listing) -> Option<String> {
        lists.look();
        lists.news.drain(..).flat_map(|(_, growth)| growth).for_each(|it| listing.add(it, true));
        let Meaning::Code(entry) = listing.at(0x40, now_ns()).0 else { return None };
        Some(entry.name.to_string())
    }

    #[test]
    fn a_list_names_nothing_while_it_is_too_large_or_stale() {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(b"40 8 stale\n").unwrap();
        let not_before = SystemTime::now() + std::time::Duration::from_secs(60);
        let (lists, listing) = &mut <(CodeLists, Listing)>::default();
        lists.watch(
            1,
            Format::PerfMap,
            ListPath { path: file.path().into(), not_before, is_live: true },
        );
        file.write_all(b"80 8 other\n").unwrap();
        assert_eq!(name(lists, listing), None);
        file.write_all(b"40 8 own\n").unwrap();
        assert_eq!(name(lists, listing).unwrap(), "own");

        file.as_file().set_len(LARGEST_LIST + 1).unwrap();
        assert_eq!(name(lists, listing), None);
        assert!(listing.fault.as_ref().unwrap().contains("larger than 4 GiB"));
        std::fs::write(&file, "40 8 afresh\n").unwrap();
        assert_eq!(name(lists, listing).unwrap(), "afresh");
    }
}

//! The dialects of gmon files.

mod bsd;
mod cursor;
mod file;
mod gnu;
mod histogram;
mod macos;
mod notes;
mod records;
mod write;

pub use cursor::Damage;
pub use file::GmonFile;
pub(crate) use gnu::stamped_hash;
pub(crate) use histogram::Histograms;
pub use histogram::{Histogram, Hit};
pub use notes::build_hash;
pub(crate) use notes::{Notes, Processes};
pub use records::{Block, Dialect, RawArc, Shape};

/// Whether a file that starts with `head` is a gmon file, whole or not.
pub fn recognises(head: &[u8]) -> bool {
    head.starts_with(gnu::MAGIC) || macos::shape(head).is_some() || bsd::shape(head).is_some()
}

impl GmonFile {
    pub fn read(bytes: &[u8]) -> Result<Self, Damage> {
        if bytes.is_empty() {
            Err(Damage::new(0, "the file is empty (0 bytes)"))
        } else if bytes.starts_with(gnu::MAGIC) {
            gnu::read(bytes)
        } else if let Some(shape) = macos::shape(bytes) {
            macos::read(bytes, shape)
        } else if let Some(shape) = bsd::shape(bytes) {
            bsd::read(bytes, shape)
        } else {
            Err(Damage::foreign(bytes.len()))
        }
    }
}

/// The module and the process that a file written by arcprof came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    /// 0 if the module has no build id.
    pub build_hash: u64,
    /// The same in all the files of one process image; 0 if the file names none.
    pub process_token: u64,
}

/// `None` unless `bytes` are a whole gmon file that arcprof wrote.
pub fn origin(bytes: &[u8]) -> Option<Origin> {
    let build_hash = stamped_hash(bytes)?;
    Some(Origin { build_hash, process_token: GmonFile::read(bytes).ok()?.notes.process_token })
}

#[cfg(test)]
mod tests;

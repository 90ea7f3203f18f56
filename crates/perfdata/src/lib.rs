//! Reads the files that `perf record` writes, by replaying them to the recorder's collector.
//!
//! This crate is internal to the `arcprof` command and has no stable interface.
#![doc(hidden)]

mod compressed;
mod event;
mod files;
mod header;
mod kernel;
mod losses;
mod order;
mod records;
mod replay;
mod stack;
mod tracing_data;

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::rc::Rc;

use anyhow::Result;
use arcprof_profile::{Caveat, Profile};

pub use files::Sources;
pub use header::recognises;

use files::Files;
use header::Header;
use order::TimeOrder;
use replay::Replay;

pub fn read(path: &Path, sources: &Rc<Sources>) -> Result<Profile> {
    let file = File::open(path)?;
    let header = Rc::new(Header::read(&file)?);
    // A file without a name holds what came through a pipe, and its time tells nothing.
    let metadata = file.metadata()?;
    let recorded = Some(metadata.modified()?).filter(|_| metadata.nlink() > 0);
    let files = Files::new(header.clone(), sources.clone(), recorded);
    let mut replay = Replay::new(&header, &files);
    let mut order = TimeOrder::new(&header.events, |record| replay.apply(record));
    let unread = compressed::read_expanded(&file, &header.data, |record| order.add(record))?;
    let was_in_order = order.finish()?;

    let mut profile = replay.finish()?;
    files.judge(&mut profile)?;
    if header.is_unfinished {
        profile.run.warn(Caveat::PerfUnfinished);
    } else if unread > 0 {
        profile.run.warn(Caveat::PartialRecord { bytes: unread });
    }
    if !was_in_order {
        profile.run.warn(Caveat::OutOfOrder);
    }
    Ok(profile)
}

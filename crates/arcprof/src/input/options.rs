//! The options that say where names and source come from.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use arcprof_annotate::{Options, PathMapping};
use arcprof_symbols::{Binary, DebugSearch, Loaded, Wanted};
use clap::builder::{OsStringValueParser, PathBufValueParser, TypedValueParser};

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Symbols")]
pub struct SymbolOptions {
    /// A program or library that the profile belongs to; repeat for several
    #[arg(short = 'x', long = "binary", value_name = "BINARY")]
    pub binaries: Vec<PathBuf>,

    /// Take names from this output of `nm` instead of a binary
    #[arg(long = "symbols", value_name = "NM_LISTING")]
    pub listing: Option<PathBuf>,

    /// Also look for debug files and binaries in this folder; repeat for several
    #[arg(long = "debug-dir", value_name = "DIR", value_parser = PathBufValueParser::new().try_map(folder))]
    pub debug_folders: Vec<PathBuf>,

    /// Source that was compiled under the folder OLD is now under NEW; repeat for several
    #[arg(long, value_name = "OLD=NEW", value_parser = OsStringValueParser::new().try_map(PathMapping::parse))]
    pub source_map: Vec<PathMapping>,

    /// Go on although the profile does not belong to its binary
    #[arg(long)]
    pub force: bool,

    /// What the command shows of the code.
    #[arg(skip)]
    pub wanted: Wanted,

    #[arg(skip)]
    pub loaded: Loaded,
}

impl SymbolOptions {
    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.binaries.iter().chain(&self.listing)
    }

    pub fn debug_search(&self) -> DebugSearch {
        DebugSearch { folders: self.debug_folders.clone() }
    }

    pub fn open_binaries(&self) -> Result<Vec<Arc<Binary>>> {
        self.binaries.iter().map(|path| Binary::open(path).map(Arc::new)).collect()
    }

    /// What an `Annotator` needs to find binaries and sources.
    pub fn annotation_options(&self) -> Result<Options> {
        Ok(Options {
            binaries: self.open_binaries()?,
            search: self.debug_search(),
            loaded: self.loaded.clone(),
            source_map: self.source_map.clone(),
            force: self.force,
            ..Options::default()
        })
    }
}

fn folder(path: PathBuf) -> Result<PathBuf, &'static str> {
    if path.is_dir() { Ok(path) } else { Err("there is no such folder") }
}

//! The options that say where names and source come from.

use std::path::PathBuf;

use arcprof_symbols::DebugSearch;

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Symbols")]
pub struct SymbolOptions {
    /// A program or library that the profile belongs to; repeat for several
    #[arg(short = 'x', long = "binary", value_name = "BINARY")]
    pub binaries: Vec<PathBuf>,

    /// Take names from this output of `nm` instead of a binary
    #[arg(long = "symbols", value_name = "NM_LISTING")]
    pub listing: Option<PathBuf>,

    /// Also look for debug files in this folder; repeat for several
    #[arg(long = "debug-dir", value_name = "DIR")]
    pub debug_folders: Vec<PathBuf>,

    /// Go on although the profile does not belong to its binary
    #[arg(long)]
    pub force: bool,
}

impl SymbolOptions {
    #[allow(dead_code)]
    pub fn debug_search(&self) -> DebugSearch {
        DebugSearch { folders: self.debug_folders.clone() }
    }
}

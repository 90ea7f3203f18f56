//! A window that is still to be sent has an empty file beside it, which outlasts the recorder.

use std::io;
use std::path::{Path, PathBuf};

use arcprof_output::windows::is_window_name;

const SUFFIX: &str = ".unsent";

fn mark_of(window: &Path) -> PathBuf {
    window.with_file_name(format!(".{}{SUFFIX}", window.file_name().unwrap_or_default().display()))
}

pub fn set(window: &Path) -> io::Result<()> {
    std::fs::File::create_new(mark_of(window)).map(drop)
}

pub fn clear(window: &Path) {
    _ = std::fs::remove_file(mark_of(window));
}

/// Oldest first. They may be gone.
pub fn marked_windows(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut windows = Vec::new();
    for entry in folder.read_dir()? {
        let name = entry?.file_name();
        let window = name.to_str().and_then(|it| it.strip_prefix('.')?.strip_suffix(SUFFIX));
        windows.extend(window.filter(|it| is_window_name(it)).map(|it| folder.join(it)));
    }
    windows.sort_unstable();
    Ok(windows)
}

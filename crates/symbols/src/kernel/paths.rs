//! Where distributions and builds put the files of a kernel.
//!
//! Every release that is there is a candidate, since only the build id tells which is the one.

use std::path::{Path, PathBuf};

use crate::relocatable::module_name;

/// A walk through a folder ends after so many entries.
const MOST_ENTRIES: usize = 200_000;

/// The files that may be the module of this name, or without one the vmlinux. Each of the user's
/// `folders` may be a build's, or hold an unpacked package, or be laid out like `/usr/lib/debug`.
pub fn candidates(module: Option<&str>, folders: &[PathBuf]) -> Vec<PathBuf> {
    let system = [PathBuf::from("/")];
    let bases = folders.iter().chain(&system).flat_map(|it| [it.join("usr/lib/debug"), it.clone()]);
    let trees = bases.clone().flat_map(|it| [it.join("lib/modules"), it.join("usr/lib/modules")]);
    let mut trees: Vec<_> = trees.filter_map(|tree| tree.canonicalize().ok()).collect();
    trees.dedup();
    let mut found = Vec::new();
    match module {
        Some(name) => {
            folders.iter().chain(&trees).for_each(|tree| find_module(tree, name, &mut found))
        }
        None => {
            let releases = trees.iter().flat_map(|tree| entries(tree));
            let releases = releases.flat_map(|it| [it.join("build"), it]);
            let places = bases.flat_map(|it| [it.join("boot"), it]).chain(releases);
            found.extend(places.flat_map(|it| entries(&it)).filter(|it| is_named_vmlinux(it)));
        }
    }
    let mut seen = std::collections::BTreeSet::new();
    found.retain(|path| seen.insert(path.canonicalize().ok()));
    found
}

fn is_named_vmlinux(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    // A build's `vmlinux.o` and `vmlinux.a` are as large, and never the kernel.
    name == b"vmlinux"
        || name.starts_with(b"vmlinux-")
        || [&b"vmlinux.debug"[..], b"vmlinux.unstripped"].contains(&name)
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

/// Links to folders are not followed: `build` and `source` lead to whole source trees.
fn find_module(tree: &Path, name: &str, found: &mut Vec<PathBuf>) {
    let (mut folders, mut room) =
        (std::collections::VecDeque::from([tree.to_owned()]), MOST_ENTRIES);
    while let Some(folder) = folders.pop_front() {
        for entry in std::fs::read_dir(folder).into_iter().flatten().flatten().take(room) {
            room -= 1;
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.push_back(entry.path());
            } else if module_name(entry.file_name().as_ref()).is_some_and(|it| it == name) {
                found.push(entry.path());
            }
        }
    }
}

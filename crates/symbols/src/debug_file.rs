//! Finds the files that hold a binary's symbols and debug information.
//!
//! A file from another build is always passed over: its names would be plausible and wrong.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gimli::Reader;
use object::Object;

use crate::binary::hexadecimal;
use crate::kernel::paths::candidates;
use crate::relocatable::{module_name, unpacked};
use crate::{Binary, debuginfod};

const SYSTEM_FOLDER: &str = "/usr/lib/debug";

#[derive(Clone, Debug, Default)]
pub struct DebugSearch {
    /// Searched before the system's folder, and laid out like it or flat.
    pub folders: Vec<PathBuf>,
}

impl DebugSearch {
    /// The separate debug file of `binary`.
    pub fn find(&self, binary: &Binary) -> Option<Binary> {
        let build_id = binary.build_id();
        let link = binary.with_object(|object| {
            let (name, checksum) = object.gnu_debuglink().ok()??;
            Some((path_from(name), checksum))
        });
        let linked = link.iter().flat_map(|(name, _)| self.near(binary, name));
        let paths = self.paths_by_id(binary.root(), build_id, ".debug");
        let paths = paths.chain(linked).chain(self.paths_by_name(binary.path()));
        let name = module_name(binary.path()).filter(|_| binary.is_kernel_module());
        let is_kernel = name.is_some() || binary.is_vmlinux();
        let paths = paths.chain(match is_kernel {
            true => candidates(name.as_deref(), &self.folders),
            false => Vec::new(),
        });
        let is_same = |found: &Binary| match (build_id, &link) {
            ([], Some((_, checksum))) => crc32fast::hash(found.bytes()) == *checksum,
            ([], None) => false,
            _ => found.has_build_id(build_id),
        };
        let is_its_own = |found: &Binary| {
            is_same(found) || {
                let (found, path) = (found.path().display(), binary.path().display());
                log::debug!("passing over {found}: it is not known to be of the build of {path}");
                false
            }
        };
        let adds = |section| {
            let is_lacking = !binary.has_section(section);
            let mut found = opened(paths.clone());
            found.find(|found| is_lacking && found.has_section(section) && is_its_own(found))
        };
        let downloaded = || debuginfod::binary(build_id, "debuginfo");
        adds(".debug_info")
            .or_else(|| (!binary.has_section(".debug_info")).then(downloaded)?)
            .or_else(|| adds(".symtab"))
    }

    /// The debug file of the build with this id.
    pub fn by_build_id(&self, build_id: &[u8]) -> Option<Binary> {
        let mut found = opened(self.paths_by_id(None, build_id, ".debug"));
        let local = found.find(|found| found.has_build_id(build_id));
        local.or_else(|| debuginfod::binary(build_id, "debuginfo"))
    }

    /// The program or library with this build id that was at `path`, here or on another machine.
    /// Failing that, its debug file, which has its names and none of its code.
    pub fn module(&self, path: &Path, build_id: &[u8]) -> Option<Binary> {
        (!build_id.is_empty()).then_some(())?;
        let paths = [path.to_owned()].into_iter().chain(self.paths_by_name(path));
        let paths = paths.chain(self.paths_by_id(None, build_id, ""));
        let paths =
            paths.chain(["elf", "vdso"].into_iter().filter_map(|it| perf_cache(build_id, it)));
        let builds = || opened(paths.clone()).filter(|found| found.has_build_id(build_id));
        let whole = builds().find(Binary::has_code);
        whole
            .or_else(|| debuginfod::binary(build_id, "executable"))
            .or_else(|| builds().next())
            .or_else(|| self.by_build_id(build_id))
    }

    /// The file of the kernel's module of this name, or without one the vmlinux: one with code and
    /// debug information, or else with code, whose debug file `find` then gives.
    pub fn kernel_file(&self, module: Option<&str>, build_id: &[u8]) -> Option<Binary> {
        (!build_id.is_empty()).then_some(())?;
        let by_id = [".debug", ""].into_iter().flat_map(|it| self.paths_by_id(None, build_id, it));
        let by_name = std::iter::once_with(|| candidates(module, &self.folders)).flatten();
        let paths = by_id.chain(by_name).chain(perf_cache(build_id, "elf"));
        let downloaded = std::iter::once_with(|| debuginfod::binary(build_id, "debuginfo"));
        let mut partial = Vec::new();
        for file in opened(paths).chain(downloaded.flatten()).filter(|it| it.has_build_id(build_id))
        {
            partial.push(file);
            let has_lines = partial.iter().any(|it| it.has_section(".debug_info"));
            if has_lines && partial.iter().any(Binary::has_code) {
                break;
            }
        }
        if !partial.is_empty() && !partial.iter().any(Binary::has_code) {
            partial.extend(debuginfod::binary(build_id, "executable"));
        }
        let worth = |it: &Binary| [it.has_code(), it.has_section(".debug_info")];
        partial.into_iter().rev().max_by_key(worth)
    }

    /// The file into which `dwz` moved what `file` shares with others. An error is its name.
    pub(crate) fn shared_file(&self, file: &Binary) -> Result<Option<Binary>, PathBuf> {
        let gnu_link = file.with_object(|object| {
            let (name, id) = object.gnu_debugaltlink().ok()??;
            Some((path_from(name), id.to_vec()))
        });
        let Some((name, id)) = gnu_link.or_else(|| supplement(file)) else { return Ok(None) };
        let local = opened(self.near(file, &name)).find(|found| match supplement(found) {
            Some((_, checksum)) => checksum == id && found.path() != file.path(),
            None => found.has_build_id(&id),
        });
        local.or_else(|| self.by_build_id(&id)).map(Some).ok_or(name)
    }

    /// The files that may be the `.dwo` that was written as `name` by a compiler run in `folder`.
    pub(crate) fn split_files(
        &self,
        module: &Binary,
        folder: &Path,
        name: &Path,
    ) -> impl Iterator<Item = Binary> + use<> {
        let written = folder.join(name);
        let inside = module.root().map(|root| below(root, &written));
        opened(inside.into_iter().chain([written]).chain(self.near(module, name)))
    }

    /// The files that may be the `.dwp` of `module`.
    pub(crate) fn packages(
        &self,
        module: &Binary,
        debug_file: &Binary,
    ) -> impl Iterator<Item = Binary> {
        let mut paths = Vec::new();
        for file in [module, debug_file] {
            let name = Path::new(file.path().file_name().unwrap_or_default());
            let name = name.with_added_extension("dwp");
            paths.push(file.path().with_file_name(&name));
            paths.extend(self.near(file, &name));
        }
        paths.sort();
        paths.dedup();
        opened(paths)
    }

    /// The folders of debug files, with that of the file system at `root`.
    fn roots(&self, root: Option<&Path>) -> Vec<PathBuf> {
        let inside = root.map(|root| below(root, SYSTEM_FOLDER.as_ref()));
        self.folders.iter().cloned().chain(inside).chain([SYSTEM_FOLDER.into()]).collect()
    }

    fn paths_by_id(
        &self,
        root: Option<&Path>,
        id: &[u8],
        suffix: &str,
    ) -> std::vec::IntoIter<PathBuf> {
        let roots = self.roots(root).into_iter();
        let paths = roots.filter_map(|root| Some(root.join(entry_by_id(id)? + suffix)));
        paths.collect::<Vec<_>>().into_iter()
    }

    /// Where a copy of the module at `path`, or its debug file, may be in the user's folders.
    fn paths_by_name(&self, path: &Path) -> std::vec::IntoIter<PathBuf> {
        let name = path.file_name().unwrap_or_default();
        let copies =
            self.folders.iter().flat_map(|folder| [below(folder, path), folder.join(name)]);
        let paths = copies.flat_map(|copy| {
            [copy.with_added_extension("debug"), copy.with_added_extension("dbg"), copy]
        });
        paths.collect::<Vec<_>>().into_iter()
    }

    /// Where a file that `binary` calls `name` may be.
    fn near(&self, binary: &Binary, name: &Path) -> std::vec::IntoIter<PathBuf> {
        let path = binary.path().canonicalize().unwrap_or_else(|_| binary.path().to_owned());
        let home = path.parent().unwrap_or(&path);
        let bare_name = name.file_name().unwrap_or_default();
        let mut paths =
            vec![home.join(name), home.join(bare_name), home.join(".debug").join(bare_name)];
        if let Some(root) = binary.root() {
            paths.extend(paths.iter().map(|path| below(root, path)).collect::<Vec<_>>());
        }
        for root in self.roots(binary.root()) {
            let relative = name.strip_prefix(SYSTEM_FOLDER).unwrap_or(name);
            paths.extend([
                below(&root, &home.join(name)),
                below(&root, relative),
                root.join(bare_name),
            ]);
        }
        paths.dedup();
        paths.into_iter()
    }
}

/// The symbol table that MiniDebugInfo keeps inside a stripped binary.
pub(crate) fn embedded(binary: &Binary) -> Option<Binary> {
    let (_, packed) = binary.section(".gnu_debugdata")?;
    let tell = |cause: &_| log::debug!("{}: .gnu_debugdata: {cause}", binary.path().display());
    let bytes = unpacked(&packed).inspect_err(tell).ok()??;
    Binary::from_bytes(binary.path(), bytes).ok()
}

/// The file name and checksum in `.debug_sup`, DWARF 5's form of a link to a shared file.
fn supplement(file: &Binary) -> Option<(PathBuf, Vec<u8>)> {
    let (_, bytes) = file.section(".debug_sup")?;
    let mut fields = gimli::EndianSlice::new(bytes.get(3..)?, gimli::LittleEndian);
    let name = fields.read_null_terminated_slice().ok()?;
    let length = fields.read_uleb128().ok()?.try_into().ok()?;
    Some((path_from(&name), fields.split(length).ok()?.to_vec()))
}

/// A file in the cache where `perf record` keeps a copy of each build that it saw.
pub fn perf_cache(build_id: &[u8], name: &str) -> Option<PathBuf> {
    let named = std::env::var_os("PERF_BUILDID_DIR").map(PathBuf::from);
    let cache = named.or_else(|| Some(std::env::home_dir()?.join(".debug")))?;
    Some(cache.join(entry_by_id(build_id)?).join(name)).filter(|file| file.is_file())
}

/// `.build-id/ab/cdef`
fn entry_by_id(build_id: &[u8]) -> Option<String> {
    let (first, rest) = build_id.split_first()?;
    Some(format!(".build-id/{first:02x}/{}", hexadecimal(rest)))
}

fn opened(paths: impl IntoIterator<Item = PathBuf>) -> impl Iterator<Item = Binary> {
    let present = paths.into_iter().filter(|path| path.is_file());
    present
        .filter_map(|path| Binary::open(&path).inspect_err(|error| log::debug!("{error:#}")).ok())
}

fn below(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}

fn path_from(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

//! Decides which program each file belongs to, and finds those that the user did not name.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use arcprof_profile::{Caveat, ModuleKind};
use arcprof_symbols::{Binary, DebugSearch};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::fit::{Shift, find_bias, fit};
use crate::format::{GmonFile, build_hash, stamped_hash};
use crate::program::{Code, Program};

pub struct Programs {
    pub(crate) all: Vec<Program>,
    /// The first so many were named by the user.
    given: usize,
    found: FxHashMap<Clue, usize>,
    force: bool,
}

/// What a file says of its module without being parsed.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Clue {
    folder: PathBuf,
    library: Option<String>,
    /// 0 if unknown.
    hash: u64,
}

impl Clue {
    fn new(path: &Path, hash: Option<u64>) -> Self {
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
        let library = library_in(&path.file_name().unwrap_or_default().to_string_lossy());
        Self {
            folder: folder.unwrap_or(Path::new(".")).to_owned(),
            library,
            hash: hash.unwrap_or(0),
        }
    }

    fn is_named(&self, code: Code) -> bool {
        self.library.as_deref() == Some(&code.module.name())
    }

    fn is_build(&self, code: Code) -> bool {
        self.hash != 0 && self.hash == build_hash(&code.module.build_id)
    }
}

/// The library in `PREFIX.<pid>.<library>`, or in LD_PROFILE's `<library>.profile`.
fn library_in(name: &str) -> Option<String> {
    if let Some(library) = name.strip_suffix(".profile") {
        return Some(library.into());
    }
    let is_number =
        |part: &&str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    let parts = name.split('.').skip(1).skip_while(|part| !is_number(part)).skip_while(is_number);
    Some(parts.collect::<Vec<_>>().join(".")).filter(|library| !library.is_empty())
}

/// The first bytes of a regular file. Anything else is left unread, since it can be read only once.
fn head(path: &Path) -> Option<[u8; 20]> {
    let mut head = [0; 20];
    path.is_file().then(|| File::open(path).ok()?.read_exact(&mut head).ok())??;
    Some(head)
}

/// The ELF files in a folder, by build hash.
fn builds_in(folder: &Path) -> FxHashMap<u64, PathBuf> {
    let paths: BTreeSet<_> =
        folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    let programs = paths
        .into_iter()
        .filter(|path| head(path).is_some_and(|head| head.starts_with(b"\x7fELF")));
    // A separate debug file has the build id too, but no code.
    let build = |path: PathBuf| {
        let binary = Binary::open(&path).ok().filter(|binary| binary.has_section(".text"))?;
        Some((build_hash(binary.build_id()), path))
    };
    programs.rev().filter_map(build).collect()
}

impl Programs {
    /// With `force`, a file that fits none of them is taken all the same.
    pub fn new(given: Vec<Program>, force: bool) -> Self {
        Self { given: given.len(), all: given, found: FxHashMap::default(), force }
    }

    /// Opens the binaries, or the listing with at most one binary.
    pub fn open(
        binaries: &[PathBuf],
        listing: Option<&Path>,
        search: &DebugSearch,
        force: bool,
    ) -> Result<Self> {
        let mut seen = FxHashSet::default();
        let distinct = binaries.iter().filter(|path| seen.insert(*path));
        let mut given: Vec<_> =
            distinct.map(|path| Program::open(path, search)).collect::<Result<_>>()?;
        if let Some(listing) = listing {
            ensure!(
                given.len() <= 1,
                "a listing names one binary's symbols; give at most one -x with it"
            );
            given = vec![Program::from_listing(listing, given.pop())?];
        }
        Ok(Self::new(given, force))
    }

    /// Looks beside each file for its binary, unless that should be among those given.
    pub(crate) fn discover(&mut self, paths: &[&Path], search: &DebugSearch) {
        let mut folders = FxHashMap::default();
        for path in paths {
            let clue = Clue::new(path, head(path).and_then(|head| stamped_hash(&head)));
            let mut given = self.all[..self.given].iter().map(Program::code);
            // Among several files, a library's may come along without its library being named.
            let is_ours_to_find = self.given == 0
                || paths.len() > 1
                    && clue.library.is_some()
                    && clue.hash != 0
                    && !given.any(|code| clue.is_named(code) || clue.is_build(code));
            if !is_ours_to_find || self.found.contains_key(&clue) {
                continue;
            }
            let known = self.all.iter().position(|program| clue.is_build(program.code()));
            let index = known.or_else(|| {
                let binary = find_binary(&clue, search, &mut folders);
                (binary.is_some() || self.given == 0).then(|| self.add(&clue, binary, search))
            });
            self.found.extend(index.map(|index| (clue, index)));
        }
    }

    fn add(&mut self, clue: &Clue, binary: Option<Binary>, search: &DebugSearch) -> usize {
        let found = binary.as_ref().map_or("no binary".as_ref(), Binary::path).display();
        log::debug!(
            "no -x names a gmon file's binary; found {found} for {}",
            clue.folder.display()
        );
        let program = match (binary, &clue.library) {
            (Some(binary), _) => Program::of(Arc::new(binary), search),
            (None, Some(library)) => Program::unknown(library.as_ref(), ModuleKind::Library),
            (None, None) => Program::unknown("[program]".as_ref(), ModuleKind::Executable),
        };
        let same = self.all.iter().position(|other| other.symbols.module == program.symbols.module);
        same.unwrap_or_else(|| {
            self.all.push(program);
            self.all.len() - 1
        })
    }

    pub(crate) fn matcher(&self) -> Matcher<'_> {
        let codes = self.all.iter().map(Program::code).collect();
        Matcher { codes, given: self.given, found: &self.found, force: self.force }
    }
}

/// By name if that is the right build, else by build, else by name to be refused as a mismatch.
fn find_binary(
    clue: &Clue,
    search: &DebugSearch,
    builds: &mut FxHashMap<PathBuf, FxHashMap<u64, PathBuf>>,
) -> Option<Binary> {
    let folders = || [&clue.folder].into_iter().chain(&search.folders);
    let named =
        folders().find_map(|folder| Binary::open(&folder.join(clue.library.as_ref()?)).ok());
    let is_right = |binary: &Binary| build_hash(binary.build_id()) == clue.hash;
    if clue.hash == 0 || named.as_ref().is_some_and(is_right) {
        return named;
    }
    let by_build = folders().find_map(|folder| {
        let builds = builds.entry(folder.clone()).or_insert_with(|| builds_in(folder));
        Binary::open(builds.get(&clue.hash)?).ok()
    });
    by_build.or(named)
}

/// The part of [`Programs`] that threads can share.
pub(crate) struct Matcher<'a> {
    pub codes: Vec<Code<'a>>,
    given: usize,
    found: &'a FxHashMap<Clue, usize>,
    force: bool,
}

pub(crate) struct Placement {
    pub program: usize,
    pub shift: Shift,
    pub warning: Option<Caveat>,
}

impl Matcher<'_> {
    pub fn place(&self, path: &Path, file: &GmonFile) -> Result<Placement> {
        let clue = Clue::new(path, file.build_hash);
        let mut candidates: Vec<usize> = match self.found.get(&clue) {
            Some(&found) => vec![found],
            None if self.given == 0 => bail!("{} changed while it was read", path.display()),
            None => (0..self.given).collect(),
        };
        let likelihood = |&index: &usize| {
            let code = self.codes[index];
            let is_executable = code.module.kind == ModuleKind::Executable;
            (clue.is_build(code), clue.is_named(code), is_executable == clue.library.is_none())
        };
        candidates.sort_by_key(|index| std::cmp::Reverse(likelihood(index)));
        let (likeliest, code) = (candidates[0], self.codes[candidates[0]]);
        if !code.is_known() {
            return Ok(Placement { program: likeliest, shift: Shift::none(file), warning: None });
        }

        let trials: Vec<_> =
            candidates.iter().map(|&index| (index, fit(file, self.codes[index]))).collect();
        let mut fits = trials.iter().filter_map(|(index, fit)| Some((*index, *fit.as_ref().ok()?)));
        let name = |index: usize| self.codes[index].module.path.display();
        let objections = trials
            .iter()
            .filter_map(|(index, fit)| Some(format!("{}: {}", name(*index), fit.as_ref().err()?)));
        objections.clone().for_each(|it| log::debug!("{} does not belong to {it}", path.display()));
        if let Some((program, shift)) = fits.next() {
            let rival = fits.find(|(other, _)| {
                likelihood(other) == likelihood(&program) && !clue.is_build(code)
            });
            let warning = rival.map(|(other, _)| Caveat::AmbiguousProgram {
                taken: name(program).to_string(),
                other: name(other).to_string(),
            });
            return Ok(Placement { program, shift, warning });
        }

        ensure!(
            self.force,
            "mismatch: {} does not belong to {}; name the build that wrote it, profile this build \
             again, or go on with --force",
            path.display(),
            objections.collect::<Vec<_>>().join("; nor to ")
        );
        let warning = Caveat::WrongBuild { path: name(likeliest).to_string() };
        let shift = find_bias(file, code).unwrap_or(Shift::none(file));
        Ok(Placement { program: likeliest, shift, warning: Some(warning) })
    }
}

#[cfg(test)]
mod tests {
    use super::library_in;

    #[test]
    fn a_file_name_gives_its_library() {
        for (name, library) in [
            ("gmon.out", None),
            ("gmon.out.123", None),
            ("gmon.out.123.libz.so.1.2", Some("libz.so.1.2")),
            ("run.7.123.libm.so", Some("libm.so")),
            ("libdemo.so.1.profile", Some("libdemo.so.1")),
        ] {
            assert_eq!(library_in(name).as_deref(), library);
        }
    }
}

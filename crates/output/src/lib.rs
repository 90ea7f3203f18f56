//! An output file. It replaces only a file of its own kind, whole or not at all, and no two runs
//! write it at once.
//!
//! This crate is internal to the `arcprof` command and has no stable interface.
#![doc(hidden)]

mod previous;
mod temporary;
pub mod windows;

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Seek};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use arcprof_profile::formats::native;
use nix::unistd::{AccessFlags, access};

pub use previous::failed_to_start;
pub use previous::is_start_up;
use temporary::is_at;
pub use temporary::is_same_file;

const IN_USE: &str = "another arcprof is writing it";

/// Given a file's path and its first lines, tells whether it is of a kind.
type Recogniser = dyn Fn(&Path, &[u8]) -> bool + Send + Sync;

/// What an output holds.
pub struct Kind {
    /// With its article.
    name: &'static str,
    recognises: Box<Recogniser>,
    /// Whether it is a profile, which is rewritten as it grows.
    is_profile: bool,
}

impl Kind {
    pub fn new(
        name: &'static str,
        recognises: impl Fn(&Path, &[u8]) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self { name, recognises: Box::new(recognises), is_profile: false }
    }

    pub fn profile() -> Self {
        let recognises = |_: &Path, head: &[u8]| native::recognises(head);
        Self { is_profile: true, ..Self::new("an arcprof profile", recognises) }
    }

    /// It may replace a file of the other kind too.
    pub fn or(self, other: Self) -> Self {
        let (own, other) = (self.recognises, other.recognises);
        let recognises =
            Box::new(move |path: &Path, head: &[u8]| own(path, head) || other(path, head));
        Self { recognises, ..self }
    }

    /// Fails, with the reason, if replacing what is at `path` would lose something.
    fn may_replace(&self, path: &Path) -> Result<()> {
        let Ok(found) = path.metadata() else { return Ok(()) };
        ensure!(found.is_file(), "it is not a regular file");
        ensure!(!temporary::is_locked(path), IN_USE);
        let head = first_lines(path).context("what it holds cannot be read")?;
        let is_program = head.starts_with(b"\x7fELF") || head.starts_with(b"#!");
        ensure!(!is_program, "it is a program or library");
        ensure!(
            head.is_empty() || (self.recognises)(path, &head),
            "it exists, and is not {}",
            self.name
        );
        Ok(())
    }
}

/// Some tens of kilobytes, up to the end of a line.
fn first_lines(path: &Path) -> io::Result<Vec<u8>> {
    const USUAL: u64 = 1 << 16;
    const LONGEST: u64 = 1 << 24;
    let (mut head, mut file) = (Vec::new(), BufReader::new(File::open(path)?.take(LONGEST)));
    file.by_ref().take(USUAL).read_to_end(&mut head)?;
    file.read_until(b'\n', &mut head)?;
    Ok(head)
}

/// Claim it before the work starts, so that a wrong path fails early.
pub struct Destination {
    /// As the user gave it.
    name: PathBuf,
    path: PathBuf,
    file: File,
    kind: Kind,
    state: State,
    say: fn(&str),
}

enum State {
    /// A device, a pipe or one of our standard streams.
    InPlace,
    /// Under a temporary name. It will supersede what this run published before, if anything.
    Temporary {
        supersedes: Option<File>,
    },
    Published,
}

impl Destination {
    /// `say` is told if the output ends up under another name.
    pub fn claim(path: &Path, kind: Kind, say: fn(&str)) -> Result<Self> {
        Self::open(path, kind, say).map_err(|cause| {
            anyhow!("cannot write {}: {cause:#}; choose another file", path.display())
        })
    }

    fn open(given: &Path, kind: Kind, say: fn(&str)) -> Result<Self> {
        // A link is kept, and its target replaced.
        let path = given.canonicalize().or_else(|_| std::path::absolute(given))?;
        ensure!(!path.is_dir() && !given.to_string_lossy().ends_with('/'), "it is a folder");
        if let Ok(found) = path.metadata() {
            ensure!(!found.file_type().is_block_device(), "it is a disk");
            access(&path, AccessFlags::W_OK).map_err(io::Error::from)?;
            let in_place = match found.is_file() {
                // A rename would lose whatever else goes to that stream.
                true => own_stream(&path).filter(|_| !kind.is_profile),
                false => Some(File::options().write(true).open(&path)?),
            };
            if let Some(file) = in_place {
                return Ok(Self {
                    name: given.into(),
                    path,
                    file,
                    kind,
                    state: State::InPlace,
                    say,
                });
            }
        }
        let folder =
            path.parent().filter(|folder| folder.is_dir()).context("its folder does not exist")?;
        temporary::remove_abandoned(folder);
        let file = temporary::create(&temporary::path_for(&path))?.context(IN_USE)?;
        // A profile that was kept private stays so. Some file systems have no such thing.
        _ = path.metadata().and_then(|old| file.set_permissions(old.permissions()));
        let claimed = Self {
            name: given.into(),
            path,
            file,
            kind,
            state: State::Temporary { supersedes: None },
            say,
        };
        claimed.check()?;
        Ok(claimed)
    }

    /// Fails if publishing would lose something. Otherwise, returns where the present file goes.
    fn check(&self) -> Result<Option<PathBuf>> {
        if matches!(&self.state, State::Temporary { supersedes: Some(own) } if is_at(own, &self.path))
        {
            return Ok(None);
        }
        self.kind.may_replace(&self.path)?;
        let old = self.path.with_added_extension("old");
        let holds_profile = first_lines(&self.path).is_ok_and(|head| native::recognises(&head));
        if !holds_profile || !previous::is_worth_keeping(&self.path, &old) {
            return Ok(None);
        }
        let is_free = match temporary::is_locked(&temporary::path_for(&old)) {
            true => Err(anyhow!(IN_USE)),
            false => Kind::profile().may_replace(&old),
        };
        is_free
            .with_context(|| format!("the profile in it cannot be kept as {}", old.display()))?;
        Ok(Some(old))
    }

    /// For messages.
    pub fn name(&self) -> &Path {
        &self.name
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// Whether publishing would take the place of another run's output.
    pub fn displaces_output(&self) -> bool {
        matches!(self.state, State::Temporary { supersedes: None })
            && self.path.metadata().is_ok_and(|file| file.len() > 0)
    }

    /// Tells the user that the output of a command that failed to start was dropped.
    pub fn left_as_it_was(&self) -> anyhow::Error {
        anyhow!("the command did not start, so {} still holds the earlier run", self.name.display())
    }

    /// Gives the file its name. It stays open, so that a recording can go on growing.
    pub fn publish(&mut self) -> Result<()> {
        if !matches!(self.state, State::Temporary { .. }) {
            return Ok(());
        }
        self.rename().with_context(|| format!("cannot write {}", self.path.display()))
    }

    /// Publishes all that was written, even if the program has meanwhile removed or replaced it.
    pub fn finish(&mut self) -> Result<()> {
        if matches!(self.state, State::Published) && !is_at(&self.file, &self.path) {
            self.state = State::Temporary { supersedes: None };
        }
        self.publish()
    }

    /// After `finish`, begins a new version of the output, which leaves `FILE.old` as it is.
    pub fn start_over(&mut self) -> Result<()> {
        match self.state {
            State::InPlace => {}
            State::Temporary { .. } => {
                self.file.set_len(0)?;
                self.file.rewind()?;
            }
            State::Published => {
                let own = self
                    .renew()
                    .with_context(|| format!("cannot write {}", self.path.display()))?;
                self.state = State::Temporary { supersedes: Some(own) };
            }
        }
        Ok(())
    }

    fn rename(&mut self) -> Result<()> {
        match self.check() {
            Ok(old) => {
                self.restore_temporary()?;
                old.map(|old| std::fs::rename(&self.path, old)).transpose()?;
            }
            // It was not there at the start, so the work is done and must be kept too.
            Err(obstacle) => {
                let (wanted, former) = (self.path.clone(), temporary::path_for(&self.path));
                let numbered =
                    (1_u64..).map(|number| wanted.with_added_extension(number.to_string()));
                let is_vacant = |path: &PathBuf| {
                    !path.is_symlink() && !path.exists() && !temporary::path_for(path).exists()
                };
                self.path = { numbered }.find(is_vacant).expect("the numbers do not end");
                self.name = self.path.clone();
                if is_at(&self.file, &former) {
                    std::fs::remove_file(former)?;
                }
                self.restore_temporary()?;
                (self.say)(&format!(
                    "{} was left alone: {obstacle:#}. The output is in {}.",
                    wanted.display(),
                    self.path.display()
                ));
            }
        }
        std::fs::rename(temporary::path_for(&self.path), &self.path)?;
        self.state = State::Published;
        Ok(())
    }

    /// A program such as `make clean` may have removed the temporary file, and even its folder.
    fn restore_temporary(&mut self) -> Result<()> {
        if !is_at(&self.file, &temporary::path_for(&self.path)) {
            self.path.parent().map(std::fs::create_dir_all).transpose()?;
            let mut removed = self.renew()?;
            removed.rewind()?;
            io::copy(&mut removed, &mut self.file)?;
        }
        Ok(())
    }

    /// Changes to a new temporary file, and returns the former one.
    fn renew(&mut self) -> Result<File> {
        let file = temporary::create(&temporary::path_for(&self.path))?.context(IN_USE)?;
        _ = self.file.metadata().and_then(|former| file.set_permissions(former.permissions()));
        Ok(std::mem::replace(&mut self.file, file))
    }
}

impl Drop for Destination {
    fn drop(&mut self) {
        let temporary = temporary::path_for(&self.path);
        if is_at(&self.file, &temporary) {
            _ = std::fs::remove_file(temporary);
        }
    }
}

/// Our standard output or error, if that is the file at `path`.
pub fn own_stream(path: &Path) -> Option<File> {
    let streams =
        [io::stdout().as_fd().try_clone_to_owned(), io::stderr().as_fd().try_clone_to_owned()];
    let mut streams = streams.into_iter().flatten().map(File::from);
    streams.find(|stream| is_same_file(stream.metadata(), path.metadata()))
}

/// An error of the same kind, which says what could not be written and what to do.
pub fn cannot_write(name: impl Display, cause: io::Error) -> io::Error {
    let remedy = match cause.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "free some space, or ",
        ErrorKind::FileTooLarge => "raise `ulimit -f`, or ",
        _ => "",
    };
    io::Error::new(
        cause.kind(),
        format!("cannot write {name}: {cause}; {remedy}write it elsewhere"),
    )
}

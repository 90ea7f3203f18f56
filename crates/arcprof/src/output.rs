//! Standard output, messages, and files that are replaced whole or not at all.

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Result, ensure};
use arcprof_output::{Destination, Kind, cannot_write, is_same_file, own_stream};
use arcprof_profile::text::printable;
use nix::sys::signal::{SigHandler, Signal, signal};

pub const STANDARD_OUTPUT: &str = "standard output";

/// Buffered standard output, which keeps ANSI styles only on a terminal that wants them.
pub fn stdout() -> impl Write {
    buffer(anstream::stdout(), STANDARD_OUTPUT)
}

/// The same for standard error.
pub fn stderr() -> impl Write {
    BufWriter::new(anstream::stderr())
}

/// The columns of the terminal behind `stream`, if there is one.
pub fn width(stream: impl AsFd) -> Option<usize> {
    terminal_size::terminal_size_of(stream).map(|(width, _)| width.0.into())
}

/// How many rows of a table to print: all with 0, and a screenful on a terminal unless `asked`.
pub fn row_limit(asked: Option<usize>) -> Option<usize> {
    const SCREENFUL: usize = 30;
    asked.or(width(io::stdout()).map(|_| SCREENFUL)).filter(|&rows| rows > 0)
}

/// Prints an error, a warning or progress. It may hold names from the user's program.
pub fn say(message: impl Display) {
    let message = message.to_string();
    let lines: Vec<_> = message.lines().map(printable).collect();
    _ = writeln!(io::stderr(), "arcprof: {}", lines.join("\n"));
}

/// Whether our reader has had enough, as `head` does.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
    causes.any(|cause| cause.kind() == ErrorKind::BrokenPipe)
}

/// A reader that leaves early must not turn a failure into a success.
pub fn despite_closed_pipe(written: Result<()>) -> Result<()> {
    written.or_else(|error| if is_closed_pipe(&error) { Ok(()) } else { Err(error) })
}

/// Writes what `write` produces to standard output, with no styles.
pub fn print(write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    buffered(io::stdout().lock(), STANDARD_OUTPUT, write)
}

pub fn claim(path: &Path, kind: Kind) -> Result<Destination> {
    Destination::claim(path, kind, |note| say(note))
}

/// For the profile of `command`, which may be empty.
pub fn claim_profile(path: &Path, command: &[OsString]) -> Result<Destination> {
    refuse_to_replace(path, command)?;
    // A name such as /dev/stdout says that this is meant.
    let is_shared = path.is_file() && !path.starts_with("/dev") && own_stream(path).is_some();
    ensure!(
        !is_shared || command.is_empty(),
        "cannot write {}: the program's own output goes there; choose another file",
        path.display()
    );
    claim(path, Kind::profile().or(crate::kinds::probe_hits()))
}

/// Replaces the file with what `write` produces. It may be called again, for a newer version.
pub fn replace(
    destination: &mut Destination,
    write: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<()> {
    destination.start_over()?;
    buffered(destination.file(), destination.name().display(), write)?;
    destination.finish()
}

/// A file that is claimed, or else standard output.
pub struct Output(Option<Destination>);

impl Output {
    /// `-` is standard output.
    pub fn claim(path: &Path, kind: Kind) -> Result<Self> {
        Ok(Self((path != Path::new("-")).then(|| claim(path, kind)).transpose()?))
    }

    pub fn write(&mut self, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        match &mut self.0 {
            Some(destination) => replace(destination, write),
            None => print(write),
        }
    }
}

/// What a command writes cannot be turned back into what it was made from.
pub fn refuse_to_replace(
    output: &Path,
    inputs: impl IntoIterator<Item = impl AsRef<Path>>,
) -> Result<()> {
    let is_output = |input: &Path| is_same_file(input.metadata(), output.metadata());
    ensure!(
        !output.is_file() || !inputs.into_iter().any(|input| is_output(input.as_ref())),
        "cannot write {}: it is one of the inputs; choose another file",
        output.display()
    );
    Ok(())
}

fn buffered(
    stream: impl Write,
    name: impl Display,
    write: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<()> {
    let mut out = buffer(stream, name);
    write(&mut out)?;
    Ok(out.flush()?)
}

fn buffer(stream: impl Write, name: impl Display) -> impl Write {
    BufWriter::with_capacity(1 << 16, named(stream, name))
}

/// Its errors say what could not be written, and what to do.
pub fn named(stream: impl Write, name: impl Display) -> impl Write {
    Named { stream, name }
}

/// Makes `ulimit -f` an error and not a death, which would leave the temporary file behind.
/// Unlike an ignored signal, a handler is not passed on to the programs that we start.
pub fn survive_size_limit() {
    extern "C" fn carry_on(_: libc::c_int) {}
    // SAFETY: the handler does nothing, and the only other action that is set is to ignore.
    unsafe {
        if let Ok(SigHandler::SigIgn) = signal(Signal::SIGXFSZ, SigHandler::Handler(carry_on)) {
            _ = signal(Signal::SIGXFSZ, SigHandler::SigIgn);
        }
    }
}

struct Named<W, N> {
    stream: W,
    name: N,
}

impl<W: Write, N: Display> Write for Named<W, N> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.write(bytes).map_err(|cause| cannot_write(&self.name, cause))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush().map_err(|cause| cannot_write(&self.name, cause))
    }
}

//! Standard output, messages, and files that are replaced whole or not at all.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Context, Result};
use arcprof_profile::reports::text::printable;
use arcprof_record::destination::Destination;

/// Buffered standard output, which keeps ANSI styles only on a terminal that wants them.
pub fn stdout() -> impl Write {
    BufWriter::with_capacity(1 << 16, anstream::stdout())
}

/// The same for standard error.
pub fn stderr() -> impl Write {
    BufWriter::new(anstream::stderr())
}

/// The columns of the terminal behind `stream`, if there is one.
pub fn width(stream: impl AsFd) -> Option<usize> {
    terminal_size::terminal_size_of(stream).map(|(width, _)| width.0.into())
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
    causes.any(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}

/// Replaces `path` with what `write` produces; `-` is standard output.
pub fn write_file(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let buffered = |stream: &mut dyn Write| {
        let mut out = BufWriter::with_capacity(1 << 16, stream);
        write(&mut out)?;
        anyhow::Ok(out.flush()?)
    };
    if path == Path::new("-") {
        return buffered(&mut io::stdout().lock());
    }
    let mut destination = Destination::create(path)?;
    buffered(&mut destination.file())
        .with_context(|| format!("cannot write {}", path.display()))?;
    destination.publish()
}

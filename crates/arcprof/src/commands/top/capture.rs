//! Keeps the program off the terminal while the table is on it.
//!
//! The program writes to a terminal of ours, so that it buffers and colours as it would have. Its
//! input is empty. Streams that were redirected stay as they are.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use arcprof_profile::text::counted;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::{dup2_stderr, dup2_stdin, dup2_stdout};

use crate::output;

const MOST_KEPT: usize = 1 << 20;
/// How much of the end is shown on the screen.
const MOST_SHOWN: usize = 1 << 16;
/// More reads than it takes to empty a terminal's buffer.
const LAST_READS: usize = 64;

#[derive(Default)]
struct Held {
    bytes: VecDeque<u8>,
    dropped: u64,
    is_released: bool,
}

struct Shared {
    reader: File,
    /// Held open, or the reader would report a hang-up for ever once the program has gone.
    _writer: OwnedFd,
    held: Mutex<Held>,
}

pub struct Capture(Arc<Shared>);

impl Capture {
    /// The child that `start` forks inherits the replaced streams.
    pub fn around<T>(start: impl FnOnce() -> T) -> Result<(Self, T)> {
        let (reader, writer) = open_terminal()
            .context("cannot make a terminal for the program's output; use --batch")?;
        let streams = (io::stdin(), io::stdout(), io::stderr());
        let own = [streams.0.as_fd(), streams.1.as_fd(), streams.2.as_fd()];
        let saved =
            own.iter().map(BorrowedFd::try_clone_to_owned).collect::<io::Result<Vec<_>>>()?;
        let saved = [0, 1, 2].map(|index| saved[index].as_fd());
        let nothing = File::open("/dev/null")?;
        let substitutes = [nothing.as_fd(), writer.as_fd(), writer.as_fd()];
        set_streams(
            [0, 1, 2].map(|at| if saved[at].is_terminal() { substitutes[at] } else { saved[at] }),
        )?;
        let started = start();
        set_streams(saved)?;

        let shared = Arc::new(Shared { reader, _writer: writer, held: Mutex::default() });
        let capture = Self(shared.clone());
        std::thread::spawn(move || {
            loop {
                _ = poll(
                    &mut [PollFd::new(shared.reader.as_fd(), PollFlags::POLLIN)],
                    PollTimeout::NONE,
                );
                shared.read_some();
            }
        });
        Ok((capture, started))
    }

    /// The end of the output, without its styles and the lines that it wrote over.
    pub fn lines(&self) -> Vec<String> {
        let held = self.0.lock();
        let bytes: Vec<u8> =
            held.bytes.range(held.bytes.len().saturating_sub(MOST_SHOWN)..).copied().collect();
        let text = anstream::adapter::strip_str(&String::from_utf8_lossy(&bytes)).to_string();
        let visible = |line: &str| {
            line.trim_end().rsplit('\r').next().unwrap_or_default().replace('\t', "    ")
        };
        text.lines().map(visible).collect()
    }

    /// Prints what was held back, and from now on whatever follows.
    pub fn release(&self) {
        let mut held = self.0.lock();
        if held.dropped > 0 {
            let dropped = counted(held.dropped, "byte");
            output::say(format_args!(
                "The first {dropped} of the program's output were not kept; redirect it, or use --batch."
            ));
        }
        print(held.bytes.make_contiguous());
        *held = Held { is_released: true, ..Held::default() };
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        (0..LAST_READS).all(|_| self.0.read_some());
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Held> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns whether there was anything.
    fn read_some(&self) -> bool {
        let (mut held, mut buffer) = (self.lock(), [0; 4096]);
        let size = (&self.reader).read(&mut buffer).unwrap_or(0);
        if held.is_released {
            print(&buffer[..size]);
        } else {
            let excess = (held.bytes.len() + size).saturating_sub(MOST_KEPT);
            held.bytes.drain(..excess);
            held.dropped += excess as u64;
            held.bytes.extend(&buffer[..size]);
        }
        size > 0
    }
}

fn print(bytes: &[u8]) {
    let mut out = io::stdout().lock();
    _ = out.write_all(bytes).and_then(|()| out.flush());
}

fn set_streams([input, output, errors]: [BorrowedFd; 3]) -> nix::Result<()> {
    dup2_stdin(input).and(dup2_stdout(output)).and(dup2_stderr(errors))
}

/// Both ends of a new terminal of our own one's size, which passes bytes on unchanged.
fn open_terminal() -> io::Result<(File, OwnedFd)> {
    let mut options = File::options();
    let reader = options
        .read(true)
        .write(true)
        .custom_flags(libc::O_NOCTTY | libc::O_NONBLOCK)
        .open("/dev/ptmx")?;
    // SAFETY: all zeros is valid for both structures, which are what the calls read and write. The
    // descriptor that TIOCGPTPEER returns is new and ours.
    unsafe {
        Errno::result(libc::unlockpt(reader.as_raw_fd()))?;
        let flags = libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC;
        let writer = OwnedFd::from_raw_fd(Errno::result(libc::ioctl(
            reader.as_raw_fd(),
            libc::TIOCGPTPEER,
            flags,
        ))?);
        let (mut size, mut modes): (libc::winsize, libc::termios) = std::mem::zeroed();
        libc::ioctl(libc::STDOUT_FILENO, libc::TIOCGWINSZ, &mut size);
        libc::ioctl(writer.as_raw_fd(), libc::TIOCSWINSZ, &size);
        Errno::result(libc::tcgetattr(writer.as_raw_fd(), &mut modes))?;
        modes.c_oflag &= !libc::OPOST;
        Errno::result(libc::tcsetattr(writer.as_raw_fd(), libc::TCSANOW, &modes))?;
        Ok((reader, writer))
    }
}

//! Takes the terminal over, and gives it back however we end.
//!
//! The modes are set here and not by crossterm, so that a signal handler can restore them and so
//! that Ctrl-C still reaches the program.

use std::ffi::c_int;
use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Stdout, Write};
use std::mem::ManuallyDrop;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::{SigSet, Signal, killpg};
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use ratatui::style::Color;

use crate::browser::{Browser, Request};

/// To the alternate screen and back; the way back also resets styles and shows the cursor.
const ENTER: &[u8] = b"\x1b[?1049h";
const LEAVE: &[u8] = b"\x1b[0m\x1b[?1049l\x1b[?25h";

/// Those that end us at once.
const FATAL: [Signal; 9] = {
    use Signal::*;
    [SIGABRT, SIGALRM, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGUSR1, SIGUSR2, SIGXCPU]
};

/// These and the real-time signals end us too, unless a recording has chosen to catch them.
const ENDING: [Signal; 11] = {
    use Signal::*;
    [
        SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGIO, SIGPROF, SIGPWR, SIGSTKFLT, SIGSYS, SIGTRAP,
        SIGVTALRM,
    ]
};
const PAUSE: Duration = Duration::from_millis(100);

static ORIGINAL_MODES: OnceLock<libc::termios> = OnceLock::new();
static IS_TAKEN: AtomicBool = AtomicBool::new(false);

/// Whether there is a screen to draw on and a keyboard to quit with.
pub fn is_usable() -> bool {
    io::stdout().is_terminal()
        && std::env::var_os("TERM").is_none_or(|name| name != "dumb")
        && (io::stdin().is_terminal() || File::open("/dev/tty").is_ok())
}

pub enum Input {
    Key(KeyEvent),
    Resized,
}

/// Shows a saved profile until the user quits or the terminal goes.
pub fn browse(mut browser: Browser) -> io::Result<()> {
    let (sender, inputs) = mpsc::channel();
    let mut terminal = Terminal::take(sender)?;
    terminal.draw(&mut browser)?;
    // Where SIGHUP is ignored, only this tells of a hang-up.
    while io::stdout().is_terminal() {
        let first = match inputs.recv_timeout(PAUSE) {
            Ok(input) => input,
            Err(RecvTimeoutError::Timeout) => continue,
            Err(RecvTimeoutError::Disconnected) => {
                return Err(io::Error::other("its keys cannot be read"));
            }
        };
        // Keys that came while it was drawing share a screen, so that it never falls behind.
        for input in [first].into_iter().chain(inputs.try_iter()) {
            if terminal.pass(input, &mut browser)? == Some(Request::Quit) {
                return Ok(());
            }
        }
        terminal.draw(&mut browser)?;
    }
    Ok(())
}

/// ratatui's own clean-up panics if the terminal has gone.
pub struct Terminal(ManuallyDrop<ratatui::Terminal<CrosstermBackend<BufWriter<Stdout>>>>);

impl Terminal {
    pub fn take<T: From<Input> + Send + 'static>(keys: Sender<T>) -> io::Result<Self> {
        // SAFETY: all zeros is a valid `termios`, which the call fills in.
        let modes = unsafe {
            let mut modes = std::mem::zeroed();
            Errno::result(libc::tcgetattr(libc::STDOUT_FILENO, &mut modes))?;
            modes
        };
        ORIGINAL_MODES.get_or_init(|| modes);
        restore_on_crash();
        let backend = CrosstermBackend::new(BufWriter::with_capacity(1 << 16, io::stdout()));
        let mut terminal = Self(ManuallyDrop::new(ratatui::Terminal::new(backend)?));
        terminal.enter()?;
        std::thread::spawn(move || read_keys(&keys));
        Ok(terminal)
    }

    pub fn draw(&mut self, browser: &mut Browser) -> io::Result<()> {
        let has_colour = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let drawn = self.0.draw(|frame| {
            browser.draw(frame.buffer_mut());
            // crossterm would put a reset in the place of each colour, and so lose the selection.
            for cell in frame.buffer_mut().content.iter_mut().filter(|_| !has_colour) {
                (cell.fg, cell.bg) = (Color::Reset, Color::Reset);
            }
        });
        drawn.map(drop)
    }

    /// Gives a key to the browser, and returns what neither it nor the terminal can do.
    pub fn pass(&mut self, input: Input, browser: &mut Browser) -> io::Result<Option<Request>> {
        let Input::Key(key) = input else { return Ok(None) };
        match browser.press(key) {
            Some(Request::Redraw) => self.clear().map(|()| None),
            Some(Request::Suspend) => self.suspend().map(|()| None),
            request => Ok(request),
        }
    }

    /// Makes the next `draw` paint everything.
    fn clear(&mut self) -> io::Result<()> {
        let size = self.0.size()?;
        self.0.resize(size.into())
    }

    /// Does what Ctrl-Z does, and returns when the shell resumes the job.
    fn suspend(&mut self) -> io::Result<()> {
        restore();
        // Another thread may take the group's signal and stop us only later. Blocked here until it
        // is sent, and then released, it has stopped us by the time that this goes on.
        let stop = SigSet::from(Signal::SIGTSTP);
        stop.thread_block()?;
        let sent = killpg(nix::unistd::getpgrp(), Signal::SIGTSTP);
        stop.thread_unblock().and(sent)?;
        self.enter()
    }

    fn enter(&mut self) -> io::Result<()> {
        let mut modes = *ORIGINAL_MODES.get().expect("`take` has set them");
        modes.c_lflag &= !(libc::ICANON | libc::ECHO | libc::IEXTEN);
        modes.c_iflag &= !(libc::ICRNL | libc::IXON);
        (modes.c_cc[libc::VMIN], modes.c_cc[libc::VTIME]) = (1, 0);
        modes.c_cc[libc::VSUSP] = libc::_POSIX_VDISABLE;
        // SAFETY: the call only reads `modes`.
        Errno::result(unsafe { libc::tcsetattr(libc::STDOUT_FILENO, libc::TCSANOW, &modes) })?;
        IS_TAKEN.store(true, SeqCst);
        io::stdout().write_all(ENTER)?;
        self.clear()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        restore();
    }
}

/// Safe to call in a signal handler.
fn restore() {
    if let (true, Some(modes)) = (IS_TAKEN.swap(false, SeqCst), ORIGINAL_MODES.get()) {
        // SAFETY: both calls only read what they are given.
        unsafe {
            libc::write(libc::STDOUT_FILENO, LEAVE.as_ptr().cast(), LEAVE.len());
            libc::tcsetattr(libc::STDOUT_FILENO, libc::TCSANOW, modes);
        }
    }
}

fn restore_on_crash() {
    extern "C" fn restore_and_die(signal: c_int) {
        restore();
        // SAFETY: `raise` is async-signal-safe, and the signal's action is the default again.
        unsafe { libc::raise(signal) };
    }
    let fatal = FATAL.map(|signal| (signal as c_int, true));
    let ending =
        ENDING.map(|it| it as c_int).into_iter().chain(libc::SIGRTMIN()..=libc::SIGRTMAX());
    for (signal, replaces_handler) in fatal.into_iter().chain(ending.map(|it| (it, false))) {
        // SAFETY: all zeros is a valid `sigaction`, and the handler makes only async-signal-safe calls.
        unsafe {
            let (mut old, mut new): (libc::sigaction, libc::sigaction) = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut old);
            let handler = old.sa_sigaction;
            if handler == libc::SIG_DFL || (replaces_handler && handler != libc::SIG_IGN) {
                new.sa_sigaction = restore_and_die as *const () as usize;
                new.sa_flags = libc::SA_RESETHAND | libc::SA_ONSTACK;
                libc::sigaction(signal, &new, std::ptr::null_mut());
            }
        }
    }
    // A panic's message must not be left on the alternate screen.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        restore();
        report(panic);
        std::process::exit(101);
    }));
}

/// On a thread of its own, since crossterm never returns from a terminal that has hung up.
fn read_keys<T: From<Input>>(keys: &Sender<T>) {
    loop {
        if !IS_TAKEN.load(SeqCst) {
            std::thread::sleep(PAUSE);
            continue;
        }
        let input =
            match event::poll(PAUSE).and_then(|is_ready| is_ready.then(event::read).transpose()) {
                // Esc and a key that follows at once arrive as one.
                Ok(Some(Event::Key(key))) if key.modifiers == KeyModifiers::ALT => {
                    _ = keys.send(Input::Key(KeyCode::Esc.into()).into());
                    Input::Key(key.code.into())
                }
                Ok(Some(Event::Key(key))) => Input::Key(key),
                Ok(Some(Event::Resize(..))) => Input::Resized,
                Ok(_) => continue,
                Err(_) => return,
            };
        if keys.send(input.into()).is_err() {
            return;
        }
    }
}

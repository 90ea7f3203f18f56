//! What a thread is doing, read from /proc without disturbing it.

use std::fs::File;
use std::os::unix::fs::FileExt;

use arcprof_collect::Task;
use arcprof_linux::procfs::Status;
use arcprof_linux::ptrace::Position;

/// The scheduler's account of a thread. It is exact only while the thread is off the CPU.
#[derive(Clone, Copy, Default)]
pub struct Times {
    pub running_ns: u64,
    /// Ready to run, but without a CPU.
    pub queued_ns: u64,
    /// How often it was given a CPU; unknown where the kernel keeps no `schedstat`.
    pub turns: Option<u64>,
}

pub struct Activity {
    folder: String,
    status: Option<File>,
    schedstat: Option<File>,
}

impl Activity {
    pub fn new(Task { pid, tid }: Task) -> Self {
        let folder = format!("/proc/{pid}/task/{tid}");
        let open = |name| {
            let file = File::open(format!("{folder}/{name}"));
            file.inspect_err(|error| log::debug!("sampling without {folder}/{name}: {error}")).ok()
        };
        Self { status: open("status"), schedstat: open("schedstat"), folder }
    }

    pub fn is_readable(&self) -> bool {
        self.status.is_some()
    }

    pub fn status(&self) -> Option<Status> {
        const USUAL_SIZE: usize = 8192;
        match read(self.status.as_ref()?, &mut [0; USUAL_SIZE])? {
            whole if whole.len() < USUAL_SIZE => Status::parse(whole),
            // The list of the user's groups has no limit, and the counts of switches follow it.
            _ => Status::parse(&std::fs::read(format!("{}/status", self.folder)).ok()?),
        }
    }

    pub fn times(&self) -> Option<Times> {
        let Some(file) = &self.schedstat else { return self.coarse_times() };
        let buffer = &mut [0; 64];
        let mut numbers = str::from_utf8(read(file, buffer)?).ok()?.split_ascii_whitespace();
        let mut next = || numbers.next()?.parse().ok();
        Some(Times { running_ns: next()?, queued_ns: next()?, turns: next() })
    }

    /// From the user and system times in `stat`, which are in hundredths of a second.
    fn coarse_times(&self) -> Option<Times> {
        let line = self.text("stat")?;
        let times = line.rsplit_once(')')?.1.split_ascii_whitespace().skip(11).take(2);
        let hundredths: Option<u64> = times.map(|time| time.parse::<u64>().ok()).sum();
        Some(Times { running_ns: hundredths? * 10_000_000, ..Times::default() })
    }

    /// Where in its own code the thread is blocked; `None` if it runs.
    pub fn position(&self) -> Option<Position> {
        let line = self.text("syscall")?;
        let mut words = line.split_ascii_whitespace().rev();
        let mut next = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
        Some(Position { pc: next()?, sp: next()? })
    }

    fn text(&self, name: &str) -> Option<String> {
        let file = File::open(format!("{}/{name}", self.folder)).ok()?;
        Some(String::from_utf8_lossy(read(&file, &mut [0; 1024])?).into_owned())
    }
}

fn read<'a>(file: &File, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    let length = file.read_at(buffer, 0).ok()?;
    Some(&buffer[..length])
}

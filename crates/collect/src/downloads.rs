//! The only times to wait for debuginfod: before the program starts, and after it has ended.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use arcprof_linux::launch::find_program;
use arcprof_linux::procfs::Region;
use arcprof_linux::signals;
use arcprof_symbols::{Binary, debuginfod};

const POLL: Duration = Duration::from_millis(5);
/// How long we wait before we say so.
const PATIENCE: Duration = Duration::from_secs(1);

/// From now on, debug files are downloaded in the background.
pub fn begin() {
    debuginfod::set_background(true);
}

/// Waits for the downloads, unless the user asks to end. Returns whether any file has come.
pub fn finish(say: &dyn Fn(&str)) -> bool {
    finish_while(say, &mut || std::thread::sleep(POLL))
}

/// As `finish`, for a caller that has something to do meanwhile, a moment at a time.
pub fn finish_while(say: &dyn Fn(&str), meanwhile: &mut dyn FnMut()) -> bool {
    let is_done = wait(say, meanwhile);
    debuginfod::set_background(!is_done);
    debuginfod::arrivals() > 0
}

/// For work that cannot start without certain names. `suffices` loads each file in turn, and tells
/// whether nothing is missing any more. If something is, what the servers have is waited for.
pub fn wait_unless(
    mut files: impl Iterator<Item = Binary>,
    suffices: impl FnMut(Binary) -> bool,
    say: &dyn Fn(&str),
) {
    if debuginfod::is_enabled() && !files.any(suffices) {
        wait(say, &mut || std::thread::sleep(POLL));
    }
}

fn wait(say: &dyn Fn(&str), meanwhile: &mut dyn FnMut()) -> bool {
    let (requests, mut since) = (signals::requests(), Some(Instant::now()));
    while debuginfod::is_busy() && signals::requests() == requests {
        meanwhile();
        if since.take_if(|since| since.elapsed() > PATIENCE).is_some() {
            say("Waiting for debug files from the servers in DEBUGINFOD_URLS.");
        }
    }
    !debuginfod::is_busy()
}

/// The programs that a command names, since the first may be a wrapper, each with its libraries.
pub fn files_of_command(command: &[OsString]) -> impl Iterator<Item = Binary> {
    let programs = command.iter().filter_map(|word| find_program(Path::new(word)).ok());
    let paths = programs.flat_map(|program| {
        let libraries = std::iter::once(program.clone()).flat_map(|it| libraries_of(&it));
        std::iter::once(program).chain(libraries)
    });
    paths.filter_map(|path| Binary::open(&path).ok())
}

pub fn files_of_process(pid: u32) -> impl Iterator<Item = Binary> {
    let open =
        move |region: Region| Binary::open_as(&region.open(pid)?.0, region.plain_path()).ok();
    Region::all_of(pid).into_iter().filter_map(open)
}

fn libraries_of(program: &Path) -> Vec<PathBuf> {
    let listing = Command::new("ldd").arg(program).output().map(|it| it.stdout).unwrap_or_default();
    let path = |line: &str| Some(line.split_once(" => ")?.1.rsplit_once(" (")?.0.into());
    String::from_utf8_lossy(&listing).lines().filter_map(path).collect()
}

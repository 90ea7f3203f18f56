//! `arcprof record`

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use arcprof_collect::downloads;
use arcprof_linux::launch::{command_line, exit_code};
use arcprof_output::Destination;
use arcprof_probe::{KernelFiles, Spec, SpecError};
use arcprof_profile::analysis::{Flat, Grouping, probe_summaries};
use arcprof_profile::formats::native;
use arcprof_profile::text::printable;
use arcprof_profile::{Id, Intercepted, MetricId, Profile};
use arcprof_record::{HeapMode, Watched, Written, record};
use arcprof_report::{Report, summary_lines, wrap, write_probe_table, write_summary};

use crate::continuous::Continuous;
use crate::input::{DEFAULT_FILE, await_downloads};
use crate::sampling::{NO_PROCESSES, Sampling};
use crate::{labels, output};

const TOP_ROWS: usize = 10;

/// Sample a program's stacks, count its calls, and time those that are probed
#[derive(clap::Args)]
#[command(
    arg_required_else_help = true,
    override_usage = crate::target::usage("record"),
    after_help = "Examples:\n  arcprof record -- ./prog input.txt\n  arcprof record -o build.data -F 200 -- make -j8\n  \
    arcprof record -p 1234,1250 --duration 10\n  arcprof record -p 1234 -- ./load-test\n  arcprof record --wall -- ./client\n  \
    arcprof record --heap --locks -- ./server\n  \
    arcprof record --probe 'handle%return kind=request->kind' -- ./server\n  \
    arcprof record --kernel --probe 'vfs_read count' -- ./prog\n  \
    arcprof record -a -F 99 --every 10 --keep 360 -o windows --push otlp+http://collector:4318"
)]
pub struct Args {
    /// Where the profile goes; with --every, a folder [default: arcprof.data]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Do not print the top functions at the end
    #[arg(short, long)]
    quiet: bool,

    /// Time the calls of a function, and label their samples with its values, as in
    /// 'handle%return kind=request->kind'; repeat for several
    #[arg(long = "probe", value_name = "SPEC", value_parser = spec)]
    probes: Vec<Spec>,

    /// The functions of --probe are the running kernel's; it takes root
    #[arg(long, requires = "probes")]
    kernel: bool,

    /// The kernel's file with debug information, for --kernel [default: found by build id]
    #[arg(long, value_name = "FILE")]
    vmlinux: Option<PathBuf>,

    /// To `probe` this is the vmlinux, and to perf the clock, of which there is no choice here.
    #[arg(short = 'k', hide = true)]
    vmlinux_or_clock: Option<PathBuf>,

    /// With --kernel, probe only this loaded module, given by its name or file; repeat for several
    #[arg(long = "module", value_name = "MODULE", requires = "kernel")]
    modules: Vec<PathBuf>,

    /// Also record who allocates memory: the events allocated, allocations, peak and leaked
    #[arg(long, value_name = "MODE", conflicts_with_all = NO_PROCESSES)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "sampled")]
    heap: Option<Heap>,

    /// Also record who waits for locks and who holds them: the events lock-wait and lock-held
    #[arg(long, conflicts_with_all = NO_PROCESSES)]
    locks: bool,

    /// Put this label on every sample and call; repeat for several
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = labels::parse)]
    labels: Vec<(String, String)>,

    #[command(flatten)]
    sampling: Sampling,

    #[command(flatten)]
    continuous: Continuous,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Heap {
    /// All allocations while they are few, and otherwise a fair sample
    Sampled,
    /// All allocations
    Exact,
}

fn spec(text: &str) -> Result<Spec, String> {
    text.parse().map_err(|error: SpecError| error.to_string())
}

/// Whether perf's `-k` takes this for a clock.
fn is_clock(word: &Path) -> bool {
    const NAMES: [&str; 9] = [
        "monotonic",
        "mono",
        "monotonic_raw",
        "raw",
        "realtime",
        "real",
        "boottime",
        "boot",
        "tai",
    ];
    let word = word.to_string_lossy().to_lowercase();
    word.parse::<i32>().is_ok() || NAMES.contains(&word.strip_prefix("clock_").unwrap_or(&word))
}

impl Args {
    fn probed_kernel(&self) -> Option<KernelFiles> {
        let vmlinux =
            self.vmlinux.clone().or(self.vmlinux_or_clock.clone().filter(|it| !is_clock(it)));
        let is_wanted = self.kernel || (vmlinux.is_some() && !self.probes.is_empty());
        is_wanted.then(|| KernelFiles { vmlinux, modules: self.modules.clone() })
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let kernel = args.probed_kernel();
    let mistake = match kernel {
        None if args.vmlinux.is_some() => Some(
            "--vmlinux serves only --kernel --probe; leave it out, and give the kernel's file to the report with -x",
        ),
        None if !args.probes.is_empty() && !args.sampling.has_processes() => Some(
            "--probe cannot be used with -a, --cgroup or --tid, unless --kernel says that it is the kernel's",
        ),
        _ => None,
    };
    if let Some(mistake) = mistake {
        output::say(mistake);
        return Ok(ExitCode::from(2));
    }
    let heap = args.heap.map(|mode| match mode {
        Heap::Sampled => HeapMode::Sampled,
        Heap::Exact => HeapMode::Exact,
    });
    let mut options =
        args.sampling.options(args.probes, kernel, Watched { heap, locks: args.locks })?;
    options.labels = labels::as_set(&args.labels);
    downloads::begin();
    let path = args.output.as_deref();
    if let Some(every) = args.continuous.window_length() {
        return args.continuous.record(&options, every, path, args.quiet);
    }
    let path = path.unwrap_or(DEFAULT_FILE.as_ref());
    let destination = output::claim_profile(path, args.sampling.command())?;
    let recording = record(&options, destination, &|note| output::say(note))?;
    let code = recording.status.map_or(0, exit_code).max(recording.lacks_probes.into());
    let Some(Written { mut profile, late_names, mut destination }) = recording.written else {
        return Ok(code.max(1).into());
    };
    if !late_names.is_empty() {
        match rewrite(&mut destination, |profile| late_names.apply(profile)) {
            Ok(()) => profile = late_names.apply(profile),
            Err(error) => output::say(format_args!(
                "The profile lacks the last names of generated code: {error:#}"
            )),
        }
    }
    if let Some(rename) = await_downloads(&options.debug_search) {
        match rewrite(&mut destination, &rename) {
            Ok(()) => profile = rename(profile),
            Err(error) => output::say(format_args!(
                "The profile lacks the names that were downloaded, which reports will add: {error:#}"
            )),
        }
    }
    if !args.quiet {
        profile.run.caveats.retain(|caveat| !recording.said.contains(caveat));
        let metric = profile.add_wall().unwrap_or(MetricId::from_index(0));
        // The program's status matters more than a closed standard error.
        _ = print_top(&profile, metric, destination.name());
    }
    Ok(code.into())
}

fn rewrite(destination: &mut Destination, change: impl Fn(Profile) -> Profile) -> Result<()> {
    if !destination.path().is_file() {
        return Ok(());
    }
    let bytes = native::write(&change(native::read(&std::fs::read(destination.path())?)?))?;
    output::replace(destination, |out| Ok(out.write_all(&bytes)?))
}

/// On standard error, since standard output is the program's.
fn print_top(profile: &Profile, metric: MetricId, path: &Path) -> std::io::Result<()> {
    let (mut out, width) = (output::stderr(), output::width(std::io::stderr()));
    let flat = Flat::new(profile, metric, Grouping::Function);
    writeln!(out)?;
    write_summary(&mut out, profile, flat.metric, width)?;
    let report = Report::new(profile, &flat, width);
    report.write_parts(&mut out, |report, out| report.write_flat(out, Some(TOP_ROWS)))?;
    let probes = probe_summaries(profile);
    if !probes.is_empty() {
        writeln!(out)?;
        write_probe_table(
            &mut out,
            &Vec::from_iter(probes.iter().map(|it| (it.name.into(), &it.all))),
            width,
        )?;
    }
    let mut event = String::new();
    for (id, metric) in profile.metrics.iter() {
        if matches!(Intercepted::of(metric), Some(Intercepted::Allocated | Intercepted::LockWait)) {
            print_event(&mut out, profile, id, width)?;
            if event.is_empty() {
                event = format!(" --event {}", metric.name);
            }
        }
    }
    let file = command_line(&[path.into()]);
    let argument = if path == Path::new(DEFAULT_FILE) { String::new() } else { format!(" {file}") };
    writeln!(
        out,
        "\n{}",
        printable(&format!("Wrote {file}. Next: arcprof report{event}{argument}"))
    )?;
    out.flush()
}

/// Without the caveats, which have been told.
fn print_event(
    out: &mut dyn Write,
    profile: &Profile,
    metric: MetricId,
    width: Option<usize>,
) -> std::io::Result<()> {
    let flat = Flat::new(profile, metric, Grouping::Function);
    writeln!(out)?;
    for line in summary_lines(profile, metric).iter().take(1) {
        wrap(&line.text, width.unwrap_or(usize::MAX))
            .iter()
            .try_for_each(|part| writeln!(out, "{part}"))?;
    }
    if flat.all.weight > 0 {
        writeln!(out)?;
        Report::new(profile, &flat, width).write_flat(out, Some(TOP_ROWS))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_is_told_from_a_kernels_file_by_its_whole_name() {
        for clock in ["1", "mono", "boot", "CLOCK_MONOTONIC_RAW", "CLOCK_TAI"] {
            assert!(is_clock(clock.as_ref()), "{clock}");
        }
        for file in ["vmlinux", "rawhide/vmlinux", "realtime-6.1/vmlinux", "boot/vmlinux"] {
            assert!(!is_clock(file.as_ref()), "{file}");
        }
    }
}

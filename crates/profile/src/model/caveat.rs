//! What limits trust in a profile. The names of variants and fields are stored in files, and the
//! former are the kinds in JSON, so they never change. The words may.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Gap;
use crate::text::{count, counted, duration, file_name, percent};

#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, thiserror::Error,
)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Caveat {
    // How the run went.
    #[error("The recording is unfinished, so its last few seconds are missing.")]
    Unfinished,
    #[error("Nothing was recorded: the end came before --delay had passed.")]
    EndedBeforeDelay,
    #[error("The program was ended by {signal}; the profile is complete up to then.")]
    Killed { signal: String },
    #[error("The command was killed by {signal}: these are the counts so far.")]
    KilledWhileCounting { signal: String },
    #[error("The run was interrupted by {signal}: these are the counts so far.")]
    Interrupted { signal: String },
    #[error("Counting failed before the end: these are the counts so far.")]
    CountingFailed,
    #[error(
        "Other processes were still running when the command ended; the rest of their work is missing."
    )]
    ProcessesLeft,
    #[error("Processes that outlived the command were ended early.")]
    ProcessesEnded,
    #[error(
        "{program} ran without its privileges, as any setuid program does that is started under ptrace; run arcprof as root."
    )]
    PrivilegesWithheld { program: String },
    #[error("The time in which the program had paused profiling is left out.")]
    Paused,
    #[error(
        "A process paused profiling, but its samples of that time are kept: a pid namespace or seccomp hid its pid."
    )]
    PauseIgnored,

    // Samples.
    /// Without a refusal, it was asked for.
    #[error("Sampling with ptrace, which is slower than perf events and sees no kernel frames{}.",
        .refusal.as_ref().map_or("; leave out --no-perf to use them".into(), |it| format!(". {it}")))]
    Ptrace { refusal: Option<String> },
    #[error(
        "{program} runs with privileges of its own, so it could not be sampled; record it as root."
    )]
    Privileged { program: String },
    #[error("The profile lacks {} of process {pid}, such as {example}: {refusal}.", counted(*.all, "descendant"))]
    DescendantsMissing { pid: u32, all: u64, example: u32, refusal: String },
    #[error(
        "Some threads could not be sampled, for want of their files in /proc; try raising `ulimit -Hn`."
    )]
    ThreadsMissing,
    #[error(
        "Time in the kernel is in [not sampled], since sampling it takes root or CAP_PERFMON. With --no-perf it counts for the code that entered the kernel."
    )]
    KernelNotSampled,
    #[error(
        "Sampling {rate} times a second, because kernel.perf_event_max_sample_rate is only {limit}."
    )]
    RateLimited { rate: u32, limit: u64 },
    #[error("The kernel slowed the sampling down at times; lower -F.")]
    Throttled,
    #[error("The sampler kept only {}% of its rate, for want of a free CPU or because threads are many. Time in short bursts and waits may be given to the wrong place.", .percentage)]
    SamplerBehind { percentage: u64 },
    #[error(
        "{event} never got a hardware counter, so it has no samples; record fewer events at once."
    )]
    NoCounter { event: String },
    #[error("{event} had a hardware counter for only {} of the time, so its counts are scaled estimates; record fewer events at once.", percent(*.counted_ns, *.wanted_ns))]
    Multiplexed { event: String, counted_ns: u64, wanted_ns: u64 },
    #[error("Of the CPU time that is not shown, {}.", time_not_shown([*.elsewhere_ns, *.runtime_ns, *.unsampled_ns]))]
    TimeNotShown { elsewhere_ns: u64, runtime_ns: u64, unsampled_ns: u64 },
    #[error("`{field}` of {event} has too many distinct values: past the first {}, samples have `(other)`.", count(*.kept))]
    FieldValuesCut { event: String, field: String, kept: u64 },
    #[error("A live file does not tell the CPU time of threads that ran no profiled code.")]
    CpuTimeUnknown,

    // Stacks.
    #[error("{} of the stacks were cut because they reach beyond what the kernel copies, which is at most {} KB. To get them whole, {remedy}, or build with frame pointers.",
        percent(*.cut, *.samples), .copy_size.div_ceil(1024))]
    StacksTooDeep { cut: u64, samples: u64, copy_size: u64, remedy: String },
    #[error("The rarest stacks were cut to keep memory steady; `arcprof record` keeps all.")]
    RareStacksCut,
    #[error(
        "The stacks follow frame pointers, so code without them hides its callers; `perf record --call-graph dwarf` finds them all."
    )]
    FramePointers,
    #[error(
        "Copied stacks are unwound only for x86, x86-64 and aarch64; record others with `perf record -g`."
    )]
    UnknownRegisters,

    // Calls and instructions.
    #[error("Calls in -pg code are counted only if arcprof starts the program, or with --calls.")]
    CallsNeedCommand,
    /// `gmon_program` is the quoted path of a program that falls back on glibc's runtime.
    #[error("Calls are missing in {module}: {cause}.{}{}",
        optional(.gmon_program, " If it exits normally, glibc writes its own counts to gmon.out in its working folder: `arcprof report gmon.out -x ", "` reads them."),
        optional(.remedy, " To record them, ", "."))]
    CallsMissing {
        module: String,
        cause: String,
        gmon_program: Option<String>,
        remedy: Option<String>,
    },
    #[error(
        "Calls are missing: a process could not write the runtime's file. Check `ulimit -f`, and the free space in {folder}, or set TMPDIR."
    )]
    LiveFileUnwritable { folder: String },
    #[error(
        "Calls are missing: the runtime's file could not grow. Check the disk and `ulimit -f`."
    )]
    LiveFileFull,
    #[error("Calls are missing: a forked child could not create the runtime's file.")]
    ChildWithoutLiveFile,
    #[error("Calls are missing in {what}: {cause}.")]
    NotPatched { what: String, cause: String },
    #[error("{} in {module} had no room for a patch, and so no count: {}.", counted(.functions.len() as u64, "function"), first_of(.functions))]
    FunctionsUncounted { module: String, functions: Vec<String> },
    #[error(
        "{program} (process {pid}) still has arcprof's patches, which only slow it down: {cause}."
    )]
    PatchesLeft { program: String, pid: u32, cause: String },
    #[error("A tail call in {module} had no room for a patch, and may count for its function's caller: {}.", first_of(.functions))]
    TailCallsUnseen { module: String, functions: Vec<String> },
    #[error(
        "No module that was loaded is named `{name}`, so --calls-in has counted nothing for it."
    )]
    ModuleNeverLoaded { name: String },
    #[error("{gap}")]
    NotCounted { gap: Gap },
    #[error(
        "The range was counted in {program}, not in the other programs that it ran; name one of those with --module."
    )]
    RangeInOneProgram { program: String },
    #[error("{} of the scope in {module} read as data. Any code among them is counted only once counted code has led to it; --single-step has no such limit.", counted(*.bytes, "byte"))]
    DataInCode { module: String, bytes: u64 },

    // Probes.
    #[error("{what} is not probed: {cause}.")]
    NotProbed { what: String, cause: String },
    /// A warning about a specification.
    #[error("{note}.")]
    ProbeNote { note: String },
    #[error("arcprof fell behind the program, so {} of {probe} are counted but have no duration, values or samples.", counted(*.calls, "call"))]
    HitsLost { probe: String, calls: u64 },
    #[error("`{name}` of {probe} has too many distinct values: past the first {}, calls have `(other)`.", count(*.kept))]
    ValuesCut { probe: String, name: String, kept: u64 },

    // The heap and locks.
    #[error("{events} are missing in {what}: {cause}.")]
    NotIntercepted { events: String, what: String, cause: String },
    #[error("{} of blocks or locks could not be recorded, so some are missing and some freed blocks may count as live. arcprof was stopped, the threads were too many, or an allocator left by a way that has no patch.", counted(*.events, "event"))]
    InterceptsLost { events: u64 },
    #[error("Blocks from before the recording began are in no event, not even `peak` or `leaked`.")]
    EarlierBlocksUnseen,

    // Names and lines.
    #[error("{} has no names: {reason}.", each_of(.paths))]
    NoNames { paths: Vec<String>, reason: String },
    #[error("Lines or inlined functions of {} are missing: {reason}.", file_name(.path))]
    IncompleteLines { path: String, reason: String },
    #[error("Samples without lines: {modules}. To get them, {remedy}.")]
    NoLines { modules: String, remedy: String },
    #[error(
        "Forced past a mismatch: {path} is not the recorded build, so its names and lines may be wrong."
    )]
    WrongBuild { path: String },
    #[error(
        "No build id was recorded for {path}, so the profile cannot tell whether these names are of the build that ran."
    )]
    UncheckedBuild { path: String },
    #[error(
        "A pipe does not say when it was recorded, so names are right only if no file was overwritten since; record with --buildid-mmap."
    )]
    UndatedPipe,

    // perf.data files and folded stacks.
    #[error("perf did not finish this file, so its last samples are missing.")]
    PerfUnfinished,
    #[error("The last {bytes} bytes are not a whole record; the file may be cut short.")]
    PartialRecord { bytes: u64 },
    #[error("The file is too far out of order to be sorted, so some samples may lack names.")]
    OutOfOrder,
    #[error("The kernel slowed the sampling down {}; lower perf's -F.", counted(*.times, "time"))]
    PerfThrottled { times: u64 },
    #[error("Skipped {} of unknown kind ({kinds}).", counted(*.records, "record"))]
    UnknownRecords { records: u64, kinds: String },
    #[error("Skipped {} of hardware trace; `perf inject --itrace` makes samples of them.", counted(*.blocks, "block"))]
    HardwareTrace { blocks: u64 },
    #[error("Skipped {} of events that the file does not describe.", counted(*.samples, "sample"))]
    UnknownEvents { samples: u64 },
    #[error("Listed as [unknown]: {} in a guest or a hypervisor.", counted(*.samples, "sample"))]
    GuestSamples { samples: u64 },
    #[error(
        "Every line ends in two numbers, as in a differential file; only the last was taken as its count."
    )]
    TwoCounts,

    // gmon files.
    #[error("The profile of {module} holds run-time addresses: {} subtracted.", biases(*.lowest, *.highest))]
    LoadBias { module: String, lowest: u64, highest: u64 },
    #[error("A file fits both {taken} and {other}; the first was taken.")]
    AmbiguousProgram { taken: String, other: String },
    #[error("{} of the samples fell in buckets that span several functions, so their split is an estimate.", percent(*.shared, *.samples))]
    SharedBuckets { shared: u64, samples: u64 },
    #[error("A bucket holds 65,535, its limit, so samples may be missing from it.")]
    FullBucket,
    #[error("{} from {module} went to libraries that a gmon file cannot name; `arcprof record` covers them.", counted(*.calls, "call"))]
    UnknownCallees { module: String, calls: u64 },
    #[error("The caller of {} in {module} is an estimate: the file rounds neighbouring functions' calls to one address.", counted(*.calls, "call"))]
    RoundedCallers { module: String, calls: u64 },
    #[error("LD_PROFILE counts only calls through the PLT, so static functions have none.")]
    LdProfile,
    #[error("ssp counts instructions, not time, and its counts wrap at 65,536.")]
    Ssp,

    // Merging and filtering.
    #[error("The files were sampled at different rates: compare times, not samples.")]
    DifferentRates,
    #[error("The files have different scopes, so some code or time is in only some of them.")]
    DifferentScopes,
    #[error("The files hold different builds of {module}, whose functions are listed apart.")]
    DifferentBuilds { module: String },
    #[error(
        "Some of the files have no call counts, so calls are those of the others, and give no time per call."
    )]
    CallsOfSomeFiles,
    /// Each pair is what is left, and what there was.
    #[error("Filtered: {} of {} are shown, {} of all {event}; shares are of that part.{}{}",
        count(.samples.0), counted(.samples.1, .noun), percent(.weights.0, .weights.1),
        if *.has_stacks { "" } else { " Without stacks, a sample is chosen by its own function, whatever called it." },
        if *.has_calls { " Call counts are still those of the whole run." } else { "" })]
    Filtered {
        event: String,
        noun: String,
        samples: (u64, u64),
        weights: (u64, u64),
        has_stacks: bool,
        has_calls: bool,
    },
    #[error("Only the run from {} s {} is shown; times and shares are of that part.",
        *.from_ns as f64 / 1e9, .to_ns.map_or("on".into(), |it| format!("to {} s", it as f64 / 1e9)))]
    TimeRange { from_ns: u64, to_ns: Option<u64> },
    #[error("The range leaves out {} of {event}, for want of a timeline that tells when they were taken.", counted(*.samples, "sample"))]
    SamplesWithoutTimes { event: String, samples: u64 },
    #[error("{} of the whole run's CPU time has no sample to place it by, so this slice may lack up to that much.", duration(*.cpu_ns))]
    TimeInNoSlice { cpu_ns: u64 },
    #[error(
        "Call counts are those of the whole run, not of this slice: calls are not counted by thread or by time."
    )]
    CallsOfWholeRun,
    #[error(
        "Call counts are left out, since they do not cover the same part of the run as the samples."
    )]
    CallsLeftOut,
    #[error(
        "The counts and percentiles of probed calls are those of the whole run, not of this range; only the slowest calls have times, and follow it."
    )]
    ProbesOfWholeRun,
    #[error("Lost samples are those of the whole run, not of this slice.")]
    LossesOfWholeRun,
    #[error(
        "Allocations and waits for locks lack the labels of probed calls, so the filter has left them all out."
    )]
    InterceptsFilteredOut,

    /// From a file of format 1, which has only words, or of a kind that a later arcprof added.
    #[error("{message}")]
    Other { message: String },
}

impl Caveat {
    fn fields(&self) -> Value {
        serde_json::to_value(self).expect("the fields are text and numbers")
    }

    pub fn kind(&self) -> String {
        self.fields()["kind"].as_str().unwrap_or_default().into()
    }

    /// As files hold it: with its words, for a reader that does not know its kind.
    pub fn stored(&self) -> String {
        let mut fields = self.fields();
        fields["message"] = self.to_string().into();
        fields.to_string()
    }

    pub fn from_stored(text: &str) -> Self {
        #[derive(Deserialize)]
        struct Words {
            message: String,
        }
        serde_json::from_str(text).unwrap_or_else(|_| Self::Other {
            message: serde_json::from_str(text).map_or(text.into(), |words: Words| words.message),
        })
    }

    /// Whether it says why the module at `path` lacks names or lines.
    pub fn is_about_names_of(&self, module: &Path) -> bool {
        match self {
            Self::NoNames { paths, .. } => paths.iter().any(|it| *it == module.to_string_lossy()),
            Self::IncompleteLines { path, .. } => {
                Path::new(path).file_name() == Path::new(&*module.to_string_lossy()).file_name()
            }
            _ => false,
        }
    }

    /// What is left of it once the module has been named again.
    pub fn after_naming(self, module: &Path) -> Option<Self> {
        match self {
            Self::NoNames { mut paths, reason } => {
                paths.retain(|path| *path != module.to_string_lossy());
                (!paths.is_empty()).then_some(Self::NoNames { paths, reason })
            }
            other => Some(other).filter(|it| !it.is_about_names_of(module)),
        }
    }
}

fn optional(text: &Option<String>, before: &str, after: &str) -> String {
    text.as_ref().map(|text| format!("{before}{text}{after}")).unwrap_or_default()
}

fn each_of(paths: &[String]) -> String {
    const LISTED: usize = 4;
    if let [only] = paths {
        return only.clone();
    }
    let names: Vec<_> = paths.iter().take(LISTED).map(|path| file_name(path)).collect();
    let rest = if paths.len() > LISTED { ", …" } else { "" };
    format!("Each of {} modules ({}{rest})", paths.len(), names.join(", "))
}

fn first_of(names: &[String]) -> String {
    const LISTED: usize = 8;
    let rest = if names.len() > LISTED { ", and others that ARCPROF_LOG=debug lists" } else { "" };
    format!("{}{rest}", names[..names.len().min(LISTED)].join(", "))
}

fn biases(lowest: u64, highest: u64) -> String {
    match lowest == highest {
        true => format!("the load bias {lowest:#x} was"),
        false => format!("load biases from {lowest:#x} to {highest:#x} were"),
    }
}

fn time_not_shown(times: [u64; 3]) -> String {
    let places = ["lay in other modules", "lay in arcprof's runtime", "could not be sampled"];
    let parts = times.into_iter().zip(places).filter(|(time, _)| *time > 0);
    parts.map(|(time, place)| format!("{} {place}", duration(time))).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_words_the_kinds_that_it_knows_and_repeats_the_others() {
        let read = |text| Caveat::from_stored(text).to_string();
        assert_eq!(read(r#"{"kind":"throttled","message":"Old."}"#), Caveat::Throttled.to_string());
        assert_eq!(
            [read(r#"{"kind":"later","message":"New."}"#), read("Plain.")],
            ["New.", "Plain."]
        );
    }
}

//! What becomes of each of perf's flags and commands that arcprof lacks. A command's own flag always
//! comes first.

use Answer::*;

#[derive(Clone, Copy)]
pub enum Answer {
    /// What it asks for happens anyway, or changes no result.
    Ignored,
    IgnoredWithValue,
    /// The value may be left out, and so follows a `=`.
    IgnoredWithAttachedValue,
    Instead(&'static str),
}

const ALL: &str = "record report annotate top stat script diff probe";
const SAMPLERS: &str = "record top";
const READERS: &str = "report annotate script";
const READERS_AND_DIFF: &str = "report annotate script diff";
const VIEWS: &str = "report annotate top script";

/// Commands, flags and the answer. Commas join the spellings of one flag.
#[rustfmt::skip]
pub const FLAGS: &[(&str, &str, Answer)] = &[
    // Sampling. Stacks, times, periods and build ids are always recorded.
    (SAMPLERS, "-g --no-bpf-event --namespaces", Ignored),
    (SAMPLERS, "--call-graph -m,--mmap-pages --proc-map-timeout --num-thread-synthesize", IgnoredWithValue),
    ("record", "-B,--no-buildid -N,--no-buildid-cache --buildid-all --buildid-mmap -P,--period -T,--timestamp \
        --sample-identifier --sample-cpu --strict-freq --running-time --no-buffering --timestamp-boundary", Ignored),
    ("record", "-z,--compression-level --aio --threads", IgnoredWithAttachedValue),
    ("record", "--clockid --mmap-flush --affinity --synth", IgnoredWithValue),
    ("record top stat", "-C,--cpu", Instead("CPUs cannot be chosen; pin the program with taskset, or choose it with -p or --cgroup")),
    ("record top stat", "-G --for-each-cgroup --all-cgroups", Instead("use --cgroup DIR, with the whole path of one folder under /sys/fs/cgroup")),
    (SAMPLERS, "-u,--uid", Instead("use -p \"$(pgrep -d, -u USER)\", or the user's cgroup with --cgroup")),
    (SAMPLERS, "-i,--no-inherit --per-thread", Instead("children are always followed; choose threads with -t, or afterwards with `report --process` or `--thread`")),
    (SAMPLERS, "-r,--realtime", Instead("leave it out, since the sampler asks for priority itself; or run arcprof under chrt")),
    ("record top", "-b,--branch-any -j,--branch-filter --stitch-lbr", Instead("branches are not sampled; `record --calls` counts every call, and `arcprof step` every instruction")),
    ("record stat", "--all-user --user-callchains", Instead("end each event in :u, as in -e cpu-clock:u")),
    ("record stat", "--all-kernel --kernel-callchains", Instead("end each event in :k, as in -e cpu-clock:k")),
    ("record", "-D", Instead("use --delay S, in seconds")),
    ("record", "--off-cpu --switch-events", Instead("use --wall, which also samples where threads wait")),
    ("record", "--switch-output --switch-output-event --switch-max-files --timestamp-filename --max-size --overwrite --tail-synthesize",
        Instead("use --every S -o DIR, which writes a profile for each S seconds, and --keep N for only the newest")),
    ("record stat", "--control", Instead("choose the time with --duration S; under `record`, a program can also call arcprof_pause")),
    ("record", "-s,--stat -n,--no-samples", Instead("count events with `arcprof stat`, or see each thread's share with `report --by thread`")),
    ("record", "-d,--data --phys-data --data-page-size --code-page-size -W,--weight --transaction",
        Instead("data addresses and latencies are not sampled; -e cache-misses or -e page-faults shows the code that causes them")),
    ("record", "-I,--intr-regs --user-regs -R,--raw-samples", Instead("samples keep no registers or fields; --probe 'FUNCTION%return VALUE' records a function's values")),
    ("record stat", "--filter --exclude-perf --clang-path --clang-opt", Instead("events have no filters; `arcprof probe --where TEST` chooses among a function's calls")),
    ("record", "-S,--snapshot --aux-sample", Instead("hardware traces are not recorded; `arcprof step` follows every instruction")),
    ("record", "--debuginfod", Instead("set DEBUGINFOD_URLS")),
    ("record", "--kprobe --kernel-probe --kretprobe", Instead("use --kernel --probe SPEC")),
    ("record", "--kcore", Instead("leave it out, and give the kernel's file to the report with -x")),
    ("record", "--dry-run", Instead("`arcprof doctor` tells what a recording will lack")),
    ("record top stat", "--group", Instead("leave it out; events are counted apart, and scaled if they had to take turns")),
    (ALL, "-v,--verbose", Instead("set ARCPROF_LOG=debug")),

    // Reading a profile.
    (READERS, "-f", Ignored),
    (VIEWS, "--demangle --demangle-kernel", Ignored),
    ("report annotate", "--stdio --stdio2 -q,--quiet --skip-missing --skip-empty", Ignored),
    ("report annotate top", "--show-total-period", Ignored),
    ("top", "--children --no-children", Ignored),
    ("report script", "--no-inline", Ignored),
    (READERS, "--tui --gtk", Instead("use `arcprof browse` in the terminal, or `arcprof view` in a browser")),
    ("report annotate", "--stdio-color", Instead("set NO_COLOR=1 or CLICOLOR_FORCE=1")),
    (VIEWS, "--no-demangle", Instead("names are always demangled; `arcprof gprof --no-demangle` prints them as they are")),
    (READERS_AND_DIFF, "-k,--vmlinux -m,--modules", Instead("give the kernel's file with -x FILE")),
    (READERS_AND_DIFF, "--kallsyms", Instead("use --symbols FILE")),
    ("report annotate script diff probe", "--symfs", Instead("use --debug-dir DIR")),
    (READERS, "--ignore-vmlinux", Instead("leave it out, and leave out -x")),
    ("report annotate top", "--prefix --prefix-strip", Instead("use --source-map OLD=NEW")),
    (READERS, "--pid -c,--comms", Instead("use --process NAME|PID, once for each, or --thread NAME")),
    (READERS_AND_DIFF, "--tid", Instead("use --thread TID, once for each")),
    (READERS_AND_DIFF, "--time --time-quantum", Instead("use --from S and --to S, in seconds from the start of the run")),
    (READERS, "--switch-on --switch-off --show-on-off-events", Instead("use --from S and --to S, or record with --probe and choose its calls with --where")),
    (READERS, "-C,--cpu --socket-filter", Instead("a profile does not tell a sample's CPU; choose threads with --thread")),
    (READERS, "-d,--dsos", Instead("`report --by module` shows each module's time, and `annotate MODULE:FUNCTION` a function in one")),
    ("report script", "-S --symbol-filter --graph-function --stop-bt --addr-range", Instead("use --focus REGEX, which keeps the stacks that hold such a function")),
    (READERS_AND_DIFF, "-D,--dump-raw-trace --dump-unsorted-raw-trace --mmaps --raw-trace", Instead("a profile keeps no raw records; `arcprof script` prints each sample")),
    (READERS, "--itrace", Instead("make samples of the trace with `perf inject --itrace`, and read its output")),
    ("report script", "--stitch-lbr", Instead("leave it out; record with `arcprof record` for whole stacks")),
    ("report annotate", "--group --group-sort-idx", Instead("choose one event at a time with --event NAME")),
    ("report annotate top", "-n,--show-nr-samples", Instead("leave it out; the summary has the number of samples, and `report --json` that of each row")),
    ("report script", "--header --header-only -I,--show-info --stats", Instead("the summary above each report has these facts, and `report --json` has more")),
    ("report", "--hierarchy --show-ref-call-graph", Instead("use --tree, or --callers FUNCTION")),
    ("report", "-G", Instead("use --tree, or --tree --inverted")),
    ("report", "-s -F,--fields", Instead("choose the rows with --by function|line|module|thread|process, and their order with --sort")),
    ("report", "-T,--threads --tasks --pretty", Instead("use --by thread, or --by process")),
    ("report", "-p,--parent -x,--exclude-other --ignore-callees", Instead("use --focus REGEX or --ignore REGEX, or --callers FUNCTION")),
    ("report", "--percent-limit --max-stack", Instead("use -n ROWS, or --min-percent with --tree")),
    ("report", "--percentage", Instead("leave it out; shares are of what the filters keep, and the summary says how much that is")),
    ("report", "-t,--field-separator -w,--column-widths --full-source-path --ns", Instead("use --json, which has every figure and whole paths")),
    ("report", "-U,--hide-unresolved", Instead("use --ignore unknown, which drops the stacks that hold such a frame")),
    ("report", "--show-cpu-utilization", Instead("use --by module, which tells the kernel from the rest")),
    ("report", "--samples", Instead("`arcprof script` prints each sample")),
    ("report", "--disable-order", Instead("leave it out")),
    ("report", "-b,--branch-stack --branch-history --total-cycles --mem-mode", Instead("branches and data addresses are not read; `arcprof annotate` shows a function's hot instructions")),
    ("report", "--source --asm-raw --objdump -M,--disassembler-style --percent-type", Instead("use `arcprof annotate FUNCTION`")),
    ("annotate", "-M,--disassembler-style --objdump", Instead("arcprof disassembles by itself; --intel gives Intel's syntax")),
    ("annotate", "-l,--print-line", Ignored),
    ("annotate", "--no-source", Instead("use --asm")),
    ("annotate", "-P,--full-paths --asm-raw --percent-type", Instead("use --json, which has whole paths, and each instruction's address and samples")),
    ("annotate", "--percent-limit", Instead("leave it out; cold code is folded, unless you give --all")),

    // top
    ("top", "--stdio", Instead("use --batch")),
    ("top", "--tui --force --overwrite", Ignored),
    ("top", "-d", Instead("use --interval S")),
    ("top", "-E,--entries -f,--count-filter --percent-limit", Instead("use -n ROWS")),
    ("top", "-z,--zero", Instead("use --half-life S, after which a sample counts half")),
    ("top", "-s --fields --hierarchy --group-sort-idx --percentage -w,--column-widths", Instead("use --sort; for other rows, save the profile with -o and use `arcprof report --by`")),
    ("top", "--dsos --symbols --ignore-callees", Instead("use --filter TEXT, which fits a function or a module")),
    ("top", "--comms", Instead("choose processes with -p, or threads with -t")),
    ("top", "-K,--hide_kernel_symbols", Instead("use -e cpu-clock:u")),
    ("top", "-U,--hide_user_symbols", Instead("use -e cpu-clock:k")),
    ("top", "--sym-annotate --source --asm-raw --objdump -M,--disassembler-style", Instead("choose the function on the screen, where ? lists the keys")),
    ("top", "-k,--vmlinux --kallsyms --ignore-vmlinux -D,--dump-symtab", Instead("leave it out; names come from the running kernel, and debug files from --debug-dir DIR")),
    ("top", "--max-stack --raw-trace", Instead("leave it out; stacks are always whole, and samples have no fields")),
    ("top", "--switch-on --switch-off --show-on-off-events", Instead("choose the time with --delay S and --duration S")),

    // stat
    ("stat", "-B,--big-num --scale --no-csv-summary", Ignored),
    ("stat", "--no-big-num --metric-only", Instead("use -x, or --json")),
    ("stat", "--no-scale", Instead("leave it out; a scaled count has the share of the time that it was counted for")),
    ("stat", "-g", Instead("leave it out; events are counted apart, and scaled if they had to take turns")),
    ("stat", "-A,--no-aggr --per-core --per-die --per-node --per-socket --per-cache --per-cluster --percore-show-thread --no-merge --hybrid-merge --cputype",
        Instead("counts are summed over all CPUs; pin the program with taskset to count on some")),
    ("stat", "--per-thread", Instead("count one thread with -t TID, or use `record -e EVENT` and `report --by thread`")),
    ("stat", "-D,--delay", Instead("use -I MS and leave out the first intervals, or attach later with -p")),
    ("stat", "--timeout --interval-count", Instead("use --duration S")),
    ("stat", "--interval-clear --summary", Instead("use -I MS alone, or leave it out for the totals")),
    ("stat", "-M,--metrics --metric-no-group --metric-no-merge --topdown --td-level -T,--transaction --smi-cost --iostat",
        Instead("a processor's own metrics are not known; name events with -e, by rNNN if need be, or add -d for the caches")),
    ("stat", "--pre --post -S,--sync --table", Instead("use a shell loop around `arcprof stat --append -o FILE`")),
    ("stat", "--log-fd", Instead("use -o FILE, or -o - for standard output")),
    ("stat", "-q,--quiet", Instead("use -o /dev/null")),

    // script
    ("script", "--reltime -a,--all-cpus --show-kernel-path", Ignored),
    ("script", "-s,--script -g,--gen-script -l,--list --dlfilter --dlarg --list-dlfilters", Instead("no scripts are run; pipe the output into yours, or use `export --format folded` or `report --json`")),
    ("script", "--deltatime -L,--Latency --debug-mode --full-source-path", Instead("choose what is printed with -F")),
    ("script", "--per-event-dump", Instead("choose one event at a time with --event NAME")),
    ("script", "--call-trace --call-ret-trace --insn-trace --xed --max-blocks", Instead("`arcprof probe` prints each call, and `arcprof step` follows each instruction")),
    ("script", "--show-bpf-events --show-cgroup-events --show-lost-events --show-mmap-events --show-namespace-events \
        --show-round-events --show-switch-events --show-task-events --show-text-poke-events",
        Instead("a profile keeps only samples; the summary counts what was lost, and `report --by process` lists the processes")),
    ("script", "--guest-code --guestkallsyms --guestmodules --guestmount --guestvmlinux", Instead("guests' code is not named; record inside the guest")),

    // diff
    ("diff", "-f -q,--quiet -p,--period", Ignored),
    ("diff", "-b,--baseline-only -c,--compute -F,--formula -o,--order -s,--sort -t,--field-separator --percentage",
        Instead("functions are listed by how much they changed; --json has every figure of both profiles")),
    ("diff", "--pid -C,--comms --cpu", Instead("choose with --process NAME|PID or --thread NAME|TID")),
    ("diff", "-d,--dsos -S", Instead("use --focus REGEX, which keeps the stacks that hold such a function")),
    ("diff", "--cycles-hist --stream", Instead("branches are not read; --flamegraph FILE compares the stacks")),

    // probe
    ("probe", "--add", Instead("give the SPEC alone, with -p PID or -- COMMAND; the probe lasts as long as arcprof runs")),
    ("probe", "-d,--del -l,--list --cache", Instead("no probe outlasts arcprof, so there is none to list or remove")),
    ("probe", "-f,--force -q,--quiet --demangle --demangle-kernel", Ignored),
    ("probe", "--dry-run --bootconfig", Instead("use -D SPEC, which prints the definitions")),
    ("probe", "--filter", Instead("use -F GLOB")),
    ("probe", "--externs --range", Instead("use -V SPEC alone")),
    ("probe", "--max-probes --no-inlines", Instead("choose the sites with a narrower SPEC; -D SPEC lists them")),
    ("probe", "-s,--source", Instead("leave it out; source is read where it was compiled")),
    ("probe", "--target-ns", Instead("use -p PID")),

    // list
    ("list", "--deprecated", Instead("use --all")),
    ("list", "-d,--desc -v,--long-desc --details --cputype", Instead("a processor's own events are not known; name one as rNNN")),
    ("list", "--debug", Instead("set ARCPROF_LOG=debug")),
];

#[rustfmt::skip]
pub const COMMANDS: &[(&str, &str)] = &[
    ("archive buildid-cache buildid-list", "a profile holds its names and lines, so copy the file; `arcprof merge -o FILE perf.data` makes such a file of perf's"),
    ("evlist", "`arcprof report` names a profile's events in its summary"),
    ("data inject", "`arcprof export --format` converts a profile, and `arcprof merge` adds profiles up"),
    ("sched timechart kwork", "`arcprof record --wall` shows where threads wait, and `arcprof view` their timelines"),
    ("lock", "`arcprof record --locks` shows who waits for a program's locks, and who holds them"),
    ("kmem", "`arcprof record --heap` shows a program's allocations, and `arcprof record -e kmem:kmalloc` the kernel's"),
    ("mem c2c", "data addresses are not sampled; `arcprof record -e cache-misses` shows the code that misses"),
    ("trace ftrace", "`arcprof probe` prints a function's calls, and `arcprof stat -e syscalls:sys_enter_NAME` counts a system call"),
    ("daemon", "run `arcprof record -a --every S --keep N -o DIR` as a service"),
    ("kvm", "record inside the guest, or the host's side with `arcprof record -p`"),
    ("iostat", "devices are not counted; `arcprof record --wall` shows where a program waits for them"),
    ("bench", "`arcprof stat -r N -- COMMAND` times a benchmark of yours"),
    ("test check", "`arcprof doctor` tells what works on this machine"),
    ("kallsyms", "look the name up in /proc/kallsyms"),
    ("config", "there is no configuration file; see `arcprof help COMMAND`"),
    ("version", "use `arcprof --version`"),
];

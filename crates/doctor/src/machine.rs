//! What this machine's settings allow the user. Where that can be tried, it is.

use arcprof_linux::perf::PerfEvent;
use arcprof_linux::procfs::{Status, kernel_setting};
use arcprof_linux::ptrace::Tracee;
use arcprof_symbols::table::kallsyms::RunningKernel;
use nix::errno::Errno;
use perf_event_open_sys::bindings::*;

use crate::finding::Finding;

const CAP_SYS_PTRACE: u32 = 19;
const CAP_SYS_ADMIN: u32 = 21;
/// Below this, the default rate of sampling is lowered.
const DEFAULT_RATE: i64 = 999;
const USERS_OF_PTRACE: &str = "--calls, --no-perf, --wall, deep stacks, `probe` and `step`";

pub fn of_machine() -> Vec<Finding> {
    let tracing = Tracing::find();
    let mut findings = perf_events(tracing);
    findings.push(tracing.finding());
    findings.push(match has_capability(CAP_SYS_ADMIN) {
        true => Finding::fine("You have the rights for uprobes and for probes in the kernel."),
        false => Finding::fine("Only uprobes and probes in the kernel need root."),
    });
    findings
}

fn has_capability(number: u32) -> bool {
    let effective = |own: Status| u64::from_str_radix(own.field("CapEff"), 16).ok();
    Status::of(std::process::id()).and_then(effective).is_some_and(|all| all >> number & 1 == 1)
}

/// For the ends of sentences.
fn shown(name: &str) -> String {
    let sysctl = name.replace('/', ".");
    kernel_setting(name).map(|value| format!(" (kernel.{sysctl} is {value})")).unwrap_or_default()
}

/// `pid` and `cpu` are as `perf_event_open` takes them.
fn open(source: u32, config: u32, user_only: bool, (pid, cpu): (i32, i32)) -> std::io::Result<()> {
    let mut attributes =
        perf_event_attr { type_: source, config: config.into(), ..Default::default() };
    attributes.set_disabled(1);
    attributes.set_exclude_hv(1);
    attributes.set_exclude_kernel(user_only.into());
    PerfEvent::open(attributes, pid, cpu, 0).map(drop)
}

fn perf_events(tracing: Tracing) -> Vec<Finding> {
    const OURSELVES: (i32, i32) = (0, -1);
    let clock = |user_only, of| open(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK, user_only, of);
    let level = shown("perf_event_paranoid");
    let lower = |to| format!("run `sudo sysctl kernel.perf_event_paranoid={to}`");
    if let Err(error) = clock(true, OURSELVES) {
        let outcome = match tracing.allows_commands() {
            true => "will sample with ptrace, which is slower and sees no kernel frames",
            false => "has no way to sample",
        };
        let fact = format!(
            "perf events are refused{level}: {error}. `arcprof record` {outcome}. -e, -a and --cgroup will not work."
        );
        let remedy = match kernel_setting("perf_event_paranoid") {
            Some(3..) if !has_capability(CAP_SYS_ADMIN) => {
                format!("{}; a container must also allow perf_event_open", lower(2))
            }
            Some(_) => "allow perf_event_open in the container or sandbox, as Docker's `--cap-add PERFMON` does".into(),
            None => "use a kernel that has perf events".into(),
        };
        return vec![Finding::problem(fact, remedy)];
    }
    let mut findings = vec![Finding::fine(format!("perf events are available{level}."))];
    let rights = |to| format!("{}, or record as root or with CAP_PERFMON", lower(to));
    match clock(false, OURSELVES) {
        Ok(()) => {
            findings.push(Finding::fine("Time in the kernel will be sampled too."));
            findings.push(kernel_names());
        }
        Err(_) => {
            findings.push(Finding::problem("Time in the kernel will not be sampled.", rights(1)))
        }
    }
    let cpu = nix::sched::sched_getcpu().map_or(0, |cpu| cpu as i32);
    findings.push(match clock(true, (-1, cpu)) {
        Ok(()) => Finding::fine("The whole machine can be sampled, with -a or --cgroup."),
        Err(_) => Finding::problem("-a and --cgroup will be refused.", rights(0)),
    });
    findings.push(match open(PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES, true, OURSELVES) {
        Ok(()) => Finding::fine("Hardware events, such as -e cycles, are available."),
        Err(_) => Finding::fine("There are no hardware events; sampling time does not need them."),
    });
    const RATE: &str = "perf_event_max_sample_rate";
    if kernel_setting(RATE).is_some_and(|rate| rate < DEFAULT_RATE) {
        findings.push(Finding::problem(
            format!("There will be fewer than {DEFAULT_RATE} samples a second{}.", shown(RATE)),
            format!("run `sudo sysctl kernel.{RATE}=10000`"),
        ));
    }
    findings
}

fn kernel_names() -> Finding {
    let setting = shown("kptr_restrict");
    if RunningKernel::default().shows_addresses() {
        return Finding::fine(format!("The kernel's functions will have names{setting}."));
    }
    let remedy = match kernel_setting("kptr_restrict") {
        Some(1) => "record as root, or run `sudo sysctl kernel.kptr_restrict=0`",
        Some(2..) => "run `sudo sysctl kernel.kptr_restrict=0`",
        _ => "record as root, or run `sudo sysctl kernel.perf_event_paranoid=1`",
    };
    Finding::problem(format!("The kernel hides the addresses of its functions{setting}."), remedy)
}

/// Whom ptrace reaches.
#[derive(Clone, Copy)]
enum Tracing {
    Any,
    Descendants,
    NeedsRoot,
    Disabled,
    Sandboxed,
}

impl Tracing {
    fn find() -> Self {
        // Where the call is allowed, it finds that we are not our own tracee.
        let refusal = Tracee(std::process::id()).interrupt().err().and_then(|it| it.raw_os_error());
        match kernel_setting("yama/ptrace_scope") {
            _ if refusal != Some(Errno::ESRCH as i32) => Self::Sandboxed,
            Some(3..) => Self::Disabled,
            _ if has_capability(CAP_SYS_PTRACE) => Self::Any,
            Some(2) => Self::NeedsRoot,
            Some(1) => Self::Descendants,
            _ => Self::Any,
        }
    }

    fn allows_commands(self) -> bool {
        matches!(self, Self::Any | Self::Descendants)
    }

    fn finding(self) -> Finding {
        const LOWER: &str = "run `sudo sysctl kernel.yama.ptrace_scope=0`, or run arcprof as root";
        let scope = shown("yama/ptrace_scope");
        let refused = format!("ptrace is refused{scope}, so {USERS_OF_PTRACE} will not work.");
        match self {
            Self::Any => Finding::fine(format!(
                "ptrace is allowed{scope}, so {USERS_OF_PTRACE} will work, also with -p."
            )),
            Self::Descendants => Finding::problem(
                format!(
                    "ptrace is allowed only for commands that arcprof starts{scope}, so {USERS_OF_PTRACE} will not work with -p."
                ),
                LOWER,
            ),
            Self::NeedsRoot => Finding::problem(refused, LOWER),
            Self::Disabled => Finding::problem(
                refused,
                "set kernel.yama.ptrace_scope lower in /etc/sysctl.d, and restart the machine",
            ),
            Self::Sandboxed => Finding::problem(
                refused,
                "allow ptrace in the container or sandbox, as Docker's `--cap-add SYS_PTRACE` does",
            ),
        }
    }
}

//! What the kernel counts for every process, which takes no perf event and no privilege.

use arcprof_linux::procfs;
use arcprof_record::perf::EventKind;
use nix::unistd::{SysconfVar, sysconf};

#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub user_ns: u64,
    pub system_ns: u64,
    minor_faults: u64,
    major_faults: u64,
    /// /proc forgets those of threads that have ended, so only a parent learns them.
    switches: Option<u64>,
}

impl Usage {
    pub fn of_child(usage: &libc::rusage) -> Self {
        let ns =
            |time: libc::timeval| time.tv_sec as u64 * 1_000_000_000 + time.tv_usec as u64 * 1000;
        Self {
            user_ns: ns(usage.ru_utime),
            system_ns: ns(usage.ru_stime),
            minor_faults: usage.ru_minflt as u64,
            major_faults: usage.ru_majflt as u64,
            switches: Some((usage.ru_nvcsw + usage.ru_nivcsw) as u64),
        }
    }

    /// With its descendants, running or reaped. `None` if it is gone.
    pub fn of_family(pid: u32) -> Option<Self> {
        let read = |pid| Self::read(&format!("/proc/{pid}/stat"), true);
        let (own, others) = (read(pid)?, procfs::descendants(pid));
        Some(others.into_iter().filter_map(read).fold(own, Self::plus))
    }

    pub fn of_thread(tid: u32) -> Option<Self> {
        Self::read(&format!("/proc/{tid}/task/{tid}/stat"), false)
    }

    fn read(path: &str, with_children: bool) -> Option<Self> {
        let text = String::from_utf8_lossy(&std::fs::read(path).ok()?).into_owned();
        // The second field, the name, may hold anything.
        let fields: Vec<_> = text.rsplit_once(") ")?.1.split(' ').collect();
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        let sum = |own, children| Some(field(own)? + field(children)? * u64::from(with_children));
        let tick_ns = 1_000_000_000 / sysconf(SysconfVar::CLK_TCK).ok()?? as u64;
        Some(Self {
            minor_faults: sum(10, 11)?,
            major_faults: sum(12, 13)?,
            user_ns: sum(14, 16)? * tick_ns,
            system_ns: sum(15, 17)? * tick_ns,
            switches: None,
        })
    }

    fn combine(self, other: Self, with: fn(u64, u64) -> u64) -> Self {
        Self {
            user_ns: with(self.user_ns, other.user_ns),
            system_ns: with(self.system_ns, other.system_ns),
            minor_faults: with(self.minor_faults, other.minor_faults),
            major_faults: with(self.major_faults, other.major_faults),
            switches: self.switches.zip(other.switches).map(|(own, other)| with(own, other)),
        }
    }

    pub fn plus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }

    pub fn since(self, before: Self) -> Self {
        self.combine(before, u64::saturating_sub)
    }

    /// That of a command before it has run.
    pub fn at_start() -> Self {
        Self { switches: Some(0), ..Self::default() }
    }

    pub fn cpu_ns(self) -> u64 {
        self.user_ns + self.system_ns
    }

    /// What the event would have counted, if that is known.
    pub fn count(self, kind: &EventKind) -> Option<u64> {
        match (kind.is_user_only(), kind.is_kernel_only()) {
            (true, _) => kind.is_clock().then_some(self.user_ns),
            (_, true) => kind.is_clock().then_some(self.system_ns),
            _ if kind.is_clock() => Some(self.cpu_ns()),
            _ if kind.is("page-faults") => Some(self.minor_faults + self.major_faults),
            _ if kind.is("minor-faults") => Some(self.minor_faults),
            _ if kind.is("major-faults") => Some(self.major_faults),
            _ => self.switches.filter(|_| kind.is("context-switches")),
        }
    }
}

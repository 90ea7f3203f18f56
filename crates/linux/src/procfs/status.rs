//! A thread's `status` file.

pub struct Status(String);

impl Status {
    pub fn of(tid: u32) -> Option<Self> {
        Self::parse(&std::fs::read(format!("/proc/{tid}/status")).ok()?)
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        (!bytes.is_empty()).then(|| Self(String::from_utf8_lossy(bytes).into_owned()))
    }

    pub fn field(&self, name: &str) -> &str {
        let value =
            self.0.split('\n').find_map(|line| line.strip_prefix(name)?.strip_prefix(":\t"));
        value.unwrap_or_default()
    }

    pub fn number(&self, name: &str) -> Option<u64> {
        self.field(name).parse().ok()
    }

    /// As the thread has set it: the file escapes line feeds and backslashes.
    pub fn name(&self) -> String {
        let parts = self.field("Name").split(r"\\").map(|part| part.replace(r"\n", "\n"));
        Vec::from_iter(parts).join(r"\")
    }

    /// The letter that `ps` shows.
    pub fn state(&self) -> Option<char> {
        self.field("State").chars().next()
    }

    pub fn parent(&self) -> Option<u32> {
        self.field("PPid").parse().ok()
    }

    pub fn pid(&self) -> Option<u32> {
        self.field("Tgid").parse().ok()
    }

    /// The process's id as it knows it itself.
    pub fn inner_pid(&self) -> Option<u32> {
        self.field("NStgid").split_whitespace().next_back()?.parse().ok()
    }

    pub fn tracer(&self) -> Option<u32> {
        self.field("TracerPid").parse().ok().filter(|&tracer| tracer != 0)
    }

    /// A mask such as `SigBlk`.
    pub fn signals(&self, name: &str) -> u64 {
        u64::from_str_radix(self.field(name), 16).unwrap_or(0)
    }

    pub fn times_blocked(&self) -> Option<u64> {
        self.number("voluntary_ctxt_switches")
    }

    /// Strict mode counts as the most there can be.
    pub fn seccomp_filters(&self) -> u64 {
        match self.number("Seccomp") {
            Some(1) => u64::MAX,
            Some(2) => self.number("Seccomp_filters").unwrap_or(1),
            _ => 0,
        }
    }

    pub fn is_dead(&self) -> bool {
        matches!(self.state(), Some('Z' | 'X'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_read_as_it_was_set() {
        let name = c"a\\n\nb\\\\\r";
        nix::sys::prctl::set_name(name).unwrap();
        let status = Status::of(nix::unistd::gettid().as_raw() as u32).unwrap();
        assert_eq!(status.name(), name.to_str().unwrap());
    }
}

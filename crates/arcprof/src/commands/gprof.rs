//! `arcprof gprof`

pub fn run(_: &[std::ffi::OsString]) -> anyhow::Result<std::process::ExitCode> {
    anyhow::bail!("this version has no `gprof` command")
}

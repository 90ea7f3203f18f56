//! `arcprof gmondump`

pub fn run(_: &[std::ffi::OsString]) -> anyhow::Result<std::process::ExitCode> {
    anyhow::bail!("this version has no `gmondump` command")
}

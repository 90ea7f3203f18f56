//! gprof's symspecs, one a line, each after the letter of its option.
#![no_main]

use std::sync::LazyLock;

use arcprof_profile::Profile;
use arcprof_profile::formats::native;

static PROFILE: LazyLock<Profile> =
    LazyLock::new(|| native::read(include_bytes!("../seeds/native/whole")).unwrap());

libfuzzer_sys::fuzz_target!(|text: &str| {
    let takes_symspec = |line: &&str| line.starts_with(|letter| "pPqQCZnNkeEfF".contains(letter));
    let options: Vec<_> = text.lines().filter(takes_symspec).map(|it| format!("-{it}")).collect();
    let options: Vec<_> = options.iter().map(String::as_str).chain(["-b"]).collect();
    arcprof_fuzz::gprof(arcprof_fuzz::gprof_subject(&PROFILE), &options);
});

//! Whether and how the runtime gets into a program.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::Path;

use arcprof_symbols::Binary;
use object::{Architecture, Object, ObjectSymbol};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    Static,
    SetUid,
    /// It is built for another architecture or C library.
    OtherPlatform,
}

impl fmt::Display for Obstacle {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Static => "it is statically linked, so the runtime cannot be preloaded; link $(arcprof runtime object) into it",
            Self::SetUid => "it is setuid or setgid, so the runtime cannot be preloaded; record it as its owner",
            Self::OtherPlatform => "the runtime is built for another architecture or C library; use an arcprof that is built for it",
        })
    }
}

/// Why `program` will run without a runtime, if it will.
pub fn obstacle_to_preloading(program: &Path) -> Option<Obstacle> {
    if crate::launch::gains_privileges(program) {
        return Some(Obstacle::SetUid);
    }
    let binary = Binary::open(program).ok()?;
    let ours =
        if cfg!(target_arch = "aarch64") { Architecture::Aarch64 } else { Architecture::X86_64 };
    let uses_musl =
        binary.section(".interp").is_some_and(|(_, path)| path.starts_with(b"/lib/ld-musl"));
    if binary.architecture() != ours || uses_musl {
        return Some(Obstacle::OtherPlatform);
    }
    // The dynamic loader has no interpreter either.
    let is_loader = binary.with_object(|object| {
        object.dynamic_symbols().any(|symbol| symbol.name() == Ok("_r_debug"))
    });
    (!binary.has_interpreter() && !is_loader && !binary.has_section(".note.arcprof"))
        .then_some(Obstacle::Static)
}

pub(super) fn variables(runtime: Option<&Path>, folder: &Path) -> Vec<(OsString, OsString)> {
    let joined = |name: &str, ours: &OsStr| {
        let theirs = std::env::var_os(name).filter(|value| !value.is_empty());
        (
            name.into(),
            theirs.into_iter().chain([ours.to_owned()]).collect::<Vec<_>>().join(":".as_ref()),
        )
    };
    let mut variables = vec![
        ("ARCPROF_LIVE_DIR".into(), folder.into()),
        // Where glibc's own runtime stays in charge, its gmon.out is thrown away.
        ("GMON_OUT_PREFIX".into(), folder.join("gmon.out").into()),
    ];
    if let Some(runtime) = runtime {
        variables.push(joined("LD_PRELOAD", runtime.as_ref()));
        // AddressSanitizer refuses to start behind a preloaded library.
        variables.push(joined("ASAN_OPTIONS", "verify_asan_link_order=0".as_ref()));
    }
    variables
}

//! Says which `-pg` code went uncounted, why, and where its counts are instead.

use std::collections::BTreeSet;

use arcprof_abi::program::Obstacle;
use arcprof_collect::Collector;
use arcprof_collect::images::{ImageId, Names};
use arcprof_linux::launch::command_line;
use arcprof_profile::{Caveat, ModuleKind, Run, Uncounted};
use arcprof_symbols::Binary;
use object::{Object, ObjectSymbol};

use super::preload;

pub const LINK_OBJECT: &str = "add $(arcprof runtime object) to its link command";

/// What keeps the runtime out of a program wherever it is started, and the remedy, if there is one.
pub fn obstacle_in(binary: &Binary) -> Option<(&'static str, Option<&'static str>)> {
    match preload::inspect(binary.path()).obstacle? {
        Obstacle::Static => Some(("it is statically linked", Some(LINK_OBJECT))),
        Obstacle::GainsPrivileges => Some((
            "it runs with privileges of its own",
            Some(
                "record it as the user and group that it runs as, or as root if it has capabilities",
            ),
        )),
        Obstacle::OtherArchitecture => Some(("it is built for another architecture", None)),
        Obstacle::OtherLibc => Some(("it is built for another C library than glibc", None)),
        _ => None,
    }
}

pub fn has_linked_runtime(binary: &Binary) -> bool {
    binary.has_section(".note.arcprof")
}

/// Whether it has glibc's own `-pg` runtime linked in. This text is there even after stripping.
pub fn has_static_gmon(binary: &Binary) -> bool {
    const MARK: &[u8] = b"GMON_OUT_PREFIX\0";
    let has_mark = |bytes: &[u8]| bytes.windows(MARK.len()).any(|part| part == MARK);
    let imports_nothing = || {
        binary.with_object(|it| {
            it.dynamic_symbols().all(|symbol| symbol.name() == Ok("") || symbol.is_weak())
        })
    };
    !binary.has_interpreter()
        && imports_nothing()
        && binary.section(".rodata").is_some_and(|(_, bytes)| has_mark(&bytes))
}

/// Whether, without our runtime, it starts glibc's.
fn writes_gmon_out(binary: &Binary) -> bool {
    let starts = |name| matches!(name, Ok("__monstartup" | "monstartup"));
    binary.with_object(|it| it.dynamic_symbols().any(|it| it.is_undefined() && starts(it.name())))
        || has_static_gmon(binary)
}

fn missing(binary: &Binary, cause: &str, remedy: Option<&str>) -> Caveat {
    Caveat::CallsMissing {
        module: binary.describe().name().into(),
        cause: cause.into(),
        gmon_program: writes_gmon_out(binary).then(|| command_line(&[binary.path().into()])),
        remedy: remedy.map(String::from),
    }
}

/// For a program with `-pg` code that can never have the preloaded runtime.
pub(super) fn of_program(binary: &Binary) -> Option<Caveat> {
    let has_code = binary.imports_counting_hook() || has_static_gmon(binary);
    (has_code && !has_linked_runtime(binary)).then_some(())?;
    obstacle_in(binary).map(|(cause, remedy)| missing(binary, cause, remedy))
}

pub(super) fn of_unreadable_file() -> Caveat {
    Caveat::CallsMissing {
        module: "a process".into(),
        cause: "its user or umask keeps arcprof from reading its counts".into(),
        gmon_program: None,
        remedy: Some("run arcprof as root".into()),
    }
}

/// `attended` are the images that the runtime has described in a live file.
pub(super) fn explain(collector: &Collector, attended: &BTreeSet<ImageId>, run: &mut Run) {
    const NOT_PASSED_ON: &str = "the runtime is not passed on through static, Go or non-glibc programs, into another root, or out of a sandbox that may forbid its system calls or changes to code";
    let all = collector.images.modules().map(|(_, id)| id).collect();
    let (without_runtime, unattended) =
        (collector.uncounted_images(&all), collector.uncounted_images(attended));
    // A program that only pauses or confines itself has a live file too, with the runtime alone.
    let is_counted = |&id| collector.images.get(id).image.module.kind != ModuleKind::Runtime;
    let mut has_hooks = attended.iter().any(is_counted);
    for id in all {
        let image = &collector.images.get(id).image;
        let Names::Binary(binary) = &image.names else { continue };
        let is_program = image.module.kind == ModuleKind::Executable
            || !binary.has_interpreter() && has_static_gmon(binary);
        let only_cause = |cause: &str| {
            let (module, cause) = (image.module.name().into(), cause.into());
            Caveat::CallsMissing { module, cause, gmon_program: None, remedy: None }
        };
        let warning = if has_linked_runtime(binary) {
            (image.module.kind != ModuleKind::Runtime && !attended.contains(&id)).then(|| {
                only_cause("its linked runtime did not join this recording, and writes gmon.out files of its own instead")
            })
        } else if let Some(warning) = is_program.then(|| of_program(binary)).flatten() {
            Some(warning)
        } else if without_runtime.contains(&id) {
            let cause = format!("it was loaded without the runtime; {NOT_PASSED_ON}");
            Some(missing(binary, &cause, Some("name its program as the command")))
        } else {
            unattended.contains(&id).then(|| {
                only_cause("the runtime could not create its file, or could not follow a `dlmopen`, as under a debugger or before glibc 2.35, or an `RTLD_DEEPBIND`, where code may not be changed")
            })
        };
        has_hooks |= warning.is_some() || collector.images.get(id).wants_counting;
        warning.into_iter().for_each(|warning| run.warn(warning));
    }
    run.uncounted = (!has_hooks).then_some(Uncounted::NoHooks);
}

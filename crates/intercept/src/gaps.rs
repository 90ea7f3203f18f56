//! What goes unseen in a file.

use arcprof_agent::hook::Watched;
use arcprof_patcher::File;
use arcprof_profile::{Caveat, ModuleKind};

const ALLOCATIONS: &str = "Allocations";
const WAITS: &str = "Waits for locks";

pub fn of_file(file: &File, watched: Watched) -> Vec<Caveat> {
    let (binary, facts) = (&file.binary, &file.plan.intercepts);
    let is_program = file.module.kind == ModuleKind::Executable;
    let (is_static, is_go) =
        (is_program && !binary.has_interpreter(), binary.has_section(".go.buildinfo"));
    let is_stripped = !binary.has_section(".symtab");
    let is_rust = || is_program && binary.comment().contains("rustc version");
    let no_symbols =
        "it is stripped; keep its symbols, or give --debug-dir a folder with its debug file";
    let mut gaps: Vec<(&str, String)> = Vec::new();
    if watched.heap.is_some() {
        gaps.extend(file.plan.obstacle.map(|cause| (ALLOCATIONS, cause.into())));
        if is_go {
            gaps.push((ALLOCATIONS, "Go has its own heap, which its runtime/pprof records".into()));
        } else if is_static && is_stripped && !facts.has_allocator {
            gaps.push((ALLOCATIONS, no_symbols.into()));
        }
        if !facts.unhooked.is_empty() {
            gaps.push((
                ALLOCATIONS,
                format!("there is no room for a patch in {}", facts.unhooked.join(", ")),
            ));
        }
    }
    if watched.locks {
        if is_go {
            gaps.push((WAITS, "Go has its own locks, which its runtime/pprof records".into()));
        } else if is_stripped && facts.lock_code.is_empty() && (is_static || is_rust()) {
            gaps.push((WAITS, no_symbols.into()));
        } else if facts.has_opaque_waits {
            let cause = "it has no unwind tables where threads wait, so a lock cannot be told from \
                other waits; use a libc that has them";
            gaps.push((WAITS, cause.into()));
        }
        gaps.extend(
            facts
                .misses_waits
                .then(|| (WAITS, "there is no room for a patch where it waits".into())),
        );
    }
    gaps.into_iter().map(|(events, cause)| caveat(file, events, cause)).collect()
}

fn caveat(file: &File, events: &str, cause: String) -> Caveat {
    Caveat::NotIntercepted { events: events.into(), what: file.module.name().into(), cause }
}

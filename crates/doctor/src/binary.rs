//! What a build lacks.

use std::sync::Arc;

use anyhow::{Result, ensure};
use arcprof_abi::program::Obstacle;
use arcprof_profile::text::BUILD_WITH_LINES;
use arcprof_profile::{ModuleAddress, ModuleKind, SymbolQuality};
use arcprof_record::calls::gaps::{LINK_OBJECT, has_linked_runtime, has_static_gmon, obstacle_in};
use arcprof_record::calls::preload::inspect;
use arcprof_symbols::table::SymbolKind;
use arcprof_symbols::unwind::UnwindTable;
use arcprof_symbols::{Binary, COUNTING_HOOKS, DebugSearch, ModuleSymbols};

use crate::finding::Finding;

pub fn of_binary(binary: Binary, search: &DebugSearch) -> Result<Vec<Finding>> {
    let is_linked = binary.bytes().starts_with(b"\x7fELF") && !binary.text().is_empty();
    ensure!(
        is_linked,
        "{} is not a linked ELF program or library; name one of those",
        binary.path().display()
    );
    let binary = Arc::new(binary);
    let symbols = ModuleSymbols::load(binary.clone(), search);
    let mut findings = calls(&binary, &symbols);
    findings.extend(names(symbols.module.symbols));
    findings.push(match has_unwind_tables(&binary, &symbols, search) {
        true => Finding::fine("It has unwind tables, so stacks need no frame pointers."),
        false => Finding::problem(
            "Most of its code has no unwind tables, so stacks may be cut there.",
            "build with -fasynchronous-unwind-tables",
        ),
    });
    if binary.build_id().is_empty() {
        let fact =
            "It has no build id, so a profile of another build is harder to tell from its own.";
        findings.push(Finding::problem(fact, "link with -Wl,--build-id"));
    }
    Ok(findings)
}

/// The start files bring an `.eh_frame` even to a program that was built without one.
fn has_unwind_tables(binary: &Arc<Binary>, symbols: &ModuleSymbols, search: &DebugSearch) -> bool {
    // What the start files bring would outnumber a small program's own functions.
    let is_from_start_files = |name: &str| {
        (name.starts_with('_') && !name.starts_with("_Z") && !name.starts_with("_R"))
            || name.ends_with("register_tm_clones")
            || matches!(name, "frame_dummy" | "atexit" | "call_weak_fn")
    };
    let table = UnwindTable::new(binary.clone(), search.clone());
    let functions =
        symbols.table.symbols().iter().filter(|symbol| {
            symbol.kind == SymbolKind::Function && !is_from_start_files(&symbol.name)
        });
    let (with, without): (Vec<_>, Vec<_>) = functions.partition(|it| table.has_rule(it.start));
    match (with.len(), without.len()) {
        (0, 0) => {
            [".eh_frame", ".debug_frame"].iter().any(|name| binary.has_section(name))
                || table.has_rule(binary.entry())
        }
        (with, without) => with >= without,
    }
}

const READ_GMON_OUT: &str =
    "run it on its own, and read its counts with `arcprof report gmon.out -x PROGRAM`";

fn calls(binary: &Binary, symbols: &ModuleSymbols) -> Vec<Finding> {
    let obstacle = inspect(binary.path()).obstacle;
    let is_executable = symbols.module.kind == ModuleKind::Executable
        || binary.entry() != ModuleAddress(0) && !binary.path().to_string_lossy().contains(".so");
    let no_code = || {
        // The runtime is written in Rust too.
        let is_rust = binary.comment().contains("rustc") && !has_linked_runtime(binary);
        let lacks_pg = is_rust || binary.has_section(".go.buildinfo");
        let remedy = match (lacks_pg, obstacle) {
            (true, Some(Obstacle::OtherArchitecture)) => "build it for this architecture".into(),
            (_, Some(Obstacle::OtherArchitecture)) => format!("build it with -pg, {READ_GMON_OUT}"),
            (true, _) | (_, Some(Obstacle::OtherLibc)) => "count calls with `arcprof step`".into(),
            _ => String::from("compile it with -pg"),
        };
        Finding::problem("It has no -pg code: time will be sampled, but no calls counted.", remedy)
    };
    if has_linked_runtime(binary) {
        let code = match calls_own_hook(binary, symbols) {
            Some(true) => Finding::fine("It has -pg code, whose calls will be counted exactly."),
            Some(false) => no_code(),
            None => Finding::problem(
                "Without its symbols, there is no telling whether it has -pg code.",
                "check the unstripped file",
            ),
        };
        let linked = "arcprof's runtime is linked in, so it profiles itself wherever it runs.";
        return vec![code, Finding::fine(linked)];
    }
    if !binary.imports_counting_hook() && !has_static_gmon(binary) {
        let is_patchable = obstacle != Some(Obstacle::OtherArchitecture);
        let fine = || {
            Finding::fine(
                "It has no -pg code, and needs none: `arcprof record --calls` counts its calls.",
            )
        };
        return vec![if is_patchable { fine() } else { no_code() }];
    }
    let is_foreign = obstacle == Some(Obstacle::OtherArchitecture);
    let obstacle = obstacle_in(binary).filter(|_| is_executable || is_foreign);
    let mut findings = vec![match obstacle {
        None => Finding::fine("It has -pg code, whose calls `arcprof record` will count exactly."),
        Some((cause, remedy)) => Finding::problem(
            format!("It has -pg code, but `arcprof record` cannot count its calls: {cause}."),
            remedy.unwrap_or(if is_executable {
                READ_GMON_OUT
            } else {
                "link its code into the program"
            }),
        ),
    }];
    // The object is only for this architecture and glibc.
    if obstacle.is_none_or(|(_, remedy)| remedy.is_some()) {
        let loss = match is_executable {
            true => "loses calls under threads and sees no library",
            false => "records nothing for a library",
        };
        let preload = match obstacle {
            None => ", or run with LD_PRELOAD=$(arcprof runtime shared)",
            Some(_) => "",
        };
        let fact = format!("Run on its own, it is bound to glibc's mcount, which {loss}.");
        findings.push(Finding::problem(fact, format!("{LINK_OBJECT}{preload}")));
    }
    findings
}

/// Whether its code calls a hook that is linked into it. `None` if it is stripped.
fn calls_own_hook(binary: &Binary, symbols: &ModuleSymbols) -> Option<bool> {
    (symbols.module.symbols >= SymbolQuality::Functions).then_some(())?;
    let hooks: Vec<_> = COUNTING_HOOKS
        .iter()
        .flat_map(|name| symbols.table.named(name))
        .map(|hook| hook.start)
        .collect();
    let text = binary.text();
    let mut called =
        (text.start.0..=text.end.0).filter_map(|after| symbols.called_before(ModuleAddress(after)));
    Some(!hooks.is_empty() && called.any(|function| hooks.contains(&function.start)))
}

fn names(quality: SymbolQuality) -> Vec<Finding> {
    let symbols = match quality {
        SymbolQuality::Missing | SymbolQuality::Exports => Finding::problem(
            "It is stripped: only exported functions will have names.",
            "keep the unstripped file and pass it with -x, or install its debug file",
        ),
        _ => Finding::fine("It has a symbol table, so functions will have names."),
    };
    let lines = match quality {
        SymbolQuality::Lines => {
            Finding::fine("It has debug information, for lines and inlined functions.")
        }
        _ => Finding::problem(
            "It has no debug information: there will be no lines or inlined functions.",
            BUILD_WITH_LINES,
        ),
    };
    vec![symbols, lines]
}

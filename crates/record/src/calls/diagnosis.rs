//! Finds out beforehand what a recording of a binary, on this machine, will lack.

use anyhow::{Result, ensure};
use arcprof_profile::reports::BUILD_WITH_LINES;
use arcprof_profile::{ModuleAddress, ModuleKind, SymbolQuality};
use arcprof_symbols::{Binary, COUNTING_HOOKS, DebugSearch, ModuleSymbols};
use perf_event_open_sys::bindings::*;

use super::{Obstacle, obstacle_to_preloading};
use crate::perf::PerfEvent;

const LINK_OBJECT: &str = "add $(arcprof runtime object) to its link command";

pub struct Finding {
    pub fact: String,
    /// `None` when all is well.
    pub remedy: Option<String>,
}

impl Finding {
    fn fine(fact: &str) -> Self {
        Self { fact: fact.into(), remedy: None }
    }

    pub fn problem(fact: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { fact: fact.into(), remedy: Some(remedy.into()) }
    }
}

pub fn of_binary(binary: Binary, search: &DebugSearch) -> Result<Vec<Finding>> {
    let is_linked = binary.bytes().starts_with(b"\x7fELF") && !binary.text().is_empty();
    ensure!(
        is_linked,
        "{} is not a linked ELF program or library; name one of those",
        binary.path().display()
    );
    let binary = std::sync::Arc::new(binary);
    let symbols = ModuleSymbols::load(binary.clone(), search);
    let mut findings = calls(&binary, &symbols);
    findings.extend(names(symbols.module.symbols));
    findings.push(
        match binary.has_section(".eh_frame_hdr")
            || binary.has_section(".eh_frame")
            || binary.has_section(".debug_frame")
        {
            true => Finding::fine("It has unwind tables, so stacks need no frame pointers."),
            false => Finding::problem(
                "It has no unwind tables, so stacks will be cut at its functions.",
                "build with -fasynchronous-unwind-tables",
            ),
        },
    );
    if binary.build_id().is_empty() {
        let fact =
            "It has no build id, so a profile of another build is harder to tell from its own.";
        findings.push(Finding::problem(fact, "link with -Wl,--build-id"));
    }
    Ok(findings)
}

fn calls(binary: &Binary, symbols: &ModuleSymbols) -> Vec<Finding> {
    let no_code = || {
        let remedy = match binary.comment().contains("rustc") {
            true => "Rust has no -pg, so count calls with `arcprof step`",
            false => "compile it with -pg",
        };
        Finding::problem("It has no -pg code: time will be sampled, but no calls counted.", remedy)
    };
    if binary.has_section(".note.arcprof") {
        let code = match calls_own_hook(binary, symbols) {
            Some(true) => Finding::fine("It has -pg code, whose calls will be counted exactly."),
            Some(false) => no_code(),
            None => Finding::problem(
                "Without its symbols, there is no telling whether it has -pg code.",
                "check the unstripped file",
            ),
        };
        return vec![
            code,
            Finding::fine(
                "arcprof's runtime is linked in, so it profiles itself wherever it runs.",
            ),
        ];
    }
    let is_executable = symbols.module.kind == ModuleKind::Executable
        || binary.entry() != ModuleAddress(0) && !binary.path().to_string_lossy().contains(".so");
    let obstacle = obstacle_to_preloading(binary.path())
        .filter(|obstacle| is_executable || *obstacle == Obstacle::OtherPlatform);
    let has_code = binary.imports_counting_hook() || calls_own_hook(binary, symbols) == Some(true);
    let mut findings = vec![match (has_code, obstacle) {
        (false, _) => no_code(),
        (true, None) => {
            Finding::fine("It has -pg code, whose calls `arcprof record` will count exactly.")
        }
        (true, Some(_)) => Finding::fine("It has -pg code."),
    }];
    findings.extend(obstacle.map(|obstacle| {
        let explanation = obstacle.to_string();
        let (cause, remedy) = explanation.split_once("; ").unwrap_or_default();
        Finding::problem(format!("`arcprof record` cannot count its calls: {cause}."), remedy)
    }));
    if has_code {
        let loss = if is_executable {
            "loses calls under threads and sees no library"
        } else {
            "records nothing for a library"
        };
        let fact = format!("Run on its own, it is bound to glibc's mcount, which {loss}.");
        let preload = if obstacle.is_none() {
            ", or run with LD_PRELOAD=$(arcprof runtime shared)"
        } else {
            ""
        };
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

pub fn of_machine() -> Vec<Finding> {
    let open = |source, config: u32, user_only: bool| {
        let mut attributes =
            perf_event_attr { type_: source, config: config.into(), ..Default::default() };
        attributes.set_disabled(1);
        attributes.set_exclude_hv(1);
        attributes.set_exclude_kernel(user_only.into());
        PerfEvent::open(attributes, 0, -1, 0)
    };
    if let Err(error) = open(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK, true) {
        let fact = format!(
            "perf events are refused: {error}. The runtime's own sampling does not need them."
        );
        let remedy = "run `sudo sysctl kernel.perf_event_paranoid=2`, or give a container the capability CAP_PERFMON";
        return vec![Finding::problem(fact, remedy)];
    }
    let kernel = match open(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK, false) {
        Ok(_) => Finding::fine("Time in the kernel will be sampled too."),
        Err(_) => Finding::problem(
            "Time in the kernel will not be sampled.",
            "record as root, or with the capability CAP_PERFMON",
        ),
    };
    let counters = match open(PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES, true) {
        Ok(_) => Finding::fine("Hardware events, such as -e cycles, are available."),
        Err(_) => Finding::fine("There are no hardware events; sampling time does not need them."),
    };
    vec![Finding::fine("perf events are available."), kernel, counters]
}

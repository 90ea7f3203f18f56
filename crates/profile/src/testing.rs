//! Small profiles written as text, for the unit tests of this crate and others.

use crate::*;

pub const MILLISECOND: u64 = 1_000_000;

/// `stacks` holds (`"main;f;g"`, samples), where `f+i` is `i` inlined in `f` and `?` is the cut
/// marker. `arcs` holds (caller, callee, calls). A sample weighs a millisecond.
pub fn profile(stacks: &[(&str, u64)], arcs: &[(&str, &str, u64)]) -> Profile {
    let mut builder = ProfileBuilder::default();
    let has_stacks = stacks.iter().any(|(stack, _)| stack.contains(';'));
    let metric = builder.metric(Metric {
        frequency: 1000,
        has_stacks,
        ..Metric::new("cpu", Unit::CpuNanoseconds)
    });
    let thread = builder.thread(Thread { pid: 7, tid: 7, ..Thread::default() });
    for &(names, samples) in stacks {
        let stack = names.split(';').fold(None, |callers, name| {
            let location = location(&mut builder, name);
            Some(builder.stack(callers, location))
        });
        let amount = Amount::new(samples, samples * MILLISECOND);
        builder.add_sample(Sample { metric, thread, stack: stack.unwrap(), labels: None, amount });
    }
    for &(caller, callee, calls) in arcs {
        let site = (!caller.is_empty()).then(|| location(&mut builder, caller));
        let callee = location(&mut builder, callee);
        builder.add_arc(CallArc { site, callee, labels: None, calls });
    }
    builder.finish()
}

fn location(builder: &mut ProfileBuilder, names: &str) -> LocationId {
    if names == "?" {
        return builder.cut_marker();
    }
    let symbols = SymbolQuality::Lines;
    let module =
        Some(builder.module(Module { path: "/x/prog".into(), symbols, ..Module::default() }));
    let source = SourceLine { file: Some(builder.file("/x/prog.c")), line: 1 };
    let mut frames = names.split('+').enumerate().map(|(depth, name)| {
        let kind = if depth == 0 { FunctionKind::Code } else { FunctionKind::Inlined };
        let function =
            Function { module, name: name.into(), kind, declared: source, ..Function::default() };
        Frame { function: builder.function(function), source }
    });
    let (frame, inlined) = (frames.next().unwrap(), frames.collect());
    builder.location(Location { address: ModuleAddress(0x1000), frame, inlined })
}

/// A seeded configuration, so that property tests repeat.
#[cfg(test)]
pub fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}

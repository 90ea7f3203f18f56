//! Profiles whose every figure is known by construction.

use arcprof_profile::formats::native;
use arcprof_profile::*;

use crate::support::{Sandbox, available, root};

pub const HOSTILE: &str =
    "</script><img src=x onerror=\"document.title='owned'\">;'a' &amp; \\N\n]]><!-- @@title@@ 7";

/// How it looks where a line break cannot stand.
pub fn hostile_printed() -> String {
    HOSTILE.replace('\n', "\\n")
}

/// Describes a profile at 1,000 Hz. Frames are parted by `|`, and `f+i` is `i` inlined in `f`.
#[derive(Clone, Copy)]
pub struct Recipe<'a> {
    /// Thread, stack, samples.
    pub stacks: &'a [(u32, &'a str, u64)],
    pub arcs: &'a [(&'a str, &'a str, u64)],
    pub pid: u32,
    pub unit: Unit,
    pub command: &'a str,
}

pub const EMPTY: Recipe =
    Recipe { stacks: &[], arcs: &[], pid: 100, unit: Unit::CpuNanoseconds, command: "prog" };

/// 1,000 samples, of which `work` has 600 itself and 700 in total.
pub const KNOWN: Recipe = Recipe {
    stacks: &[
        (0, "main|parse|work", 300),
        (0, "main|parse|work+step", 100),
        (0, "main|draw|work|work|leaf", 100),
        (0, "main|draw", 250),
        (0, "main|HOSTILE", 50),
        (1, "worker|work", 200),
    ],
    arcs: &[
        ("", "main", 1),
        ("parse", "work", 5_000_000_000),
        ("draw", "work", 3),
        ("work", "work", 4),
        ("main", "HOSTILE", 2),
    ],
    ..EMPTY
};

impl Recipe<'_> {
    pub fn save(&self, sandbox: &Sandbox, name: &str) {
        sandbox.write(name, native::write(&self.profile()).unwrap());
    }

    pub fn profile(&self) -> Profile {
        let mut builder = ProfileBuilder::default();
        builder.run().command = self.command.replace("HOSTILE", HOSTILE);
        let (name, frequency, period) = if self.unit.is_time() {
            ("cpu-clock", 1000, 1_000_000)
        } else {
            ("instructions", 0, 1)
        };
        let metric = builder.metric(Metric { frequency, ..Metric::new(name, self.unit) });
        let mut clocks = [0, 0];
        for &(number, frames, samples) in self.stacks {
            let (pid, name) = (self.pid, ["first", "second"][number as usize].into());
            let thread = builder.thread(Thread {
                pid,
                tid: pid + number,
                name,
                process_name: "prog".into(),
                ..Thread::default()
            });
            let stack = frames.split('|').fold(None, |callers, frames| {
                let location = location(&mut builder, frames);
                Some(builder.stack(callers, location))
            });
            let amount = Amount::new(samples, samples * period);
            let sample = builder.add_sample(Sample {
                metric,
                thread,
                stack: stack.unwrap(),
                labels: None,
                amount,
            });
            for _ in 0..samples {
                clocks[number as usize] += 1000;
                builder.add_moment(Moment {
                    microseconds: clocks[number as usize],
                    sample,
                    weight: period,
                });
            }
        }
        for &(caller, callee, calls) in self.arcs {
            let site = (!caller.is_empty()).then(|| location(&mut builder, caller));
            let callee = location(&mut builder, callee);
            builder.add_arc(CallArc { site, callee, labels: None, calls });
        }
        builder.finish()
    }
}

fn location(builder: &mut ProfileBuilder, frames: &str) -> LocationId {
    let module = Some(builder.module(Module {
        path: "/nowhere/prog".into(),
        build_id: vec![0xab, 0xcd, 0xef, 0x01],
        text: ModuleAddress(0x1000)..ModuleAddress(0x9000),
        kind: ModuleKind::Executable,
        symbols: SymbolQuality::Lines,
        ..Module::default()
    }));
    let address = ModuleAddress(0x1000 + frames.bytes().map(u64::from).sum::<u64>());
    let source = SourceLine { file: Some(builder.file("/nowhere/prog.c")), line: 3 };
    let mut frames = frames.split('+').enumerate().map(|(depth, name)| {
        let kind = if depth == 0 { FunctionKind::Code } else { FunctionKind::Inlined };
        let name = name.replace("HOSTILE", HOSTILE);
        let function = Function { module, name, kind, declared: source, ..Function::default() };
        Frame { function: builder.function(function), source }
    });
    let (frame, inlined) = (frames.next().unwrap(), frames.collect());
    builder.location(Location { address, frame, inlined })
}

/// A folder whose `arcprof.data` is [`KNOWN`].
pub fn known() -> Sandbox {
    let sandbox = Sandbox::new();
    Recipe { command: "prog HOSTILE", ..KNOWN }.save(&sandbox, "arcprof.data");
    sandbox
}

/// A folder with `prog`, built with `-pg`, and the `gmon.out` of a run.
pub fn with_gmon() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -O1 -g -pg $SRC/export/calls.c -o prog && ./prog");
    sandbox
}

pub fn has_npm_packages() -> bool {
    available(
        root().join("node_modules/puppeteer-core").exists(),
        "the packages that `npm ci` installs",
    )
}

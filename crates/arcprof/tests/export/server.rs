//! A server's second, with threads, waiting time, labels and probed calls, known by construction.

use arcprof_profile::*;

const MILLISECOND: u64 = 1_000_000;
const VALUE_TYPES: [&str; 6] =
    ["int", "long", "double", "std::vector<int>", "std::vector<long>", "STRING"];
const STRING: &str =
    "std::__cxx11::basic_string<char, std::char_traits<char>, std::allocator<char> >";

struct Server {
    builder: ProfileBuilder,
    /// Of the thread that is being described, and how far it has come.
    thread: ThreadId,
    milliseconds: u64,
}

/// Its source is `server.c`, in the current folder.
pub fn server() -> Profile {
    let mut builder = ProfileBuilder::default();
    builder.run().command = "server".into();
    let [running, waiting] = [("cpu-clock", Unit::CpuNanoseconds), ("wait", Unit::WaitNanoseconds)]
        .map(|(name, unit)| builder.metric(Metric { frequency: 1000, ..Metric::new(name, unit) }));
    let mut server = Server { builder, thread: ThreadId::from_index(0), milliseconds: 0 };

    server.start(100, 100, "main");
    server.spend(running, "main|load:10", 120, None);
    server.spend(running, "main|load:11", 80, None);
    server.spend(waiting, "main|join", 800, None);
    let unsampled = server.builder.unsampled_marker();
    let stack = server.builder.stack(None, unsampled);
    let amount = Amount::new(0, 50 * MILLISECOND);
    let thread = server.thread;
    server.builder.add_sample(Sample { metric: running, thread, stack, labels: None, amount });

    server.start(100, 101, "worker");
    server.spend(waiting, "worker|accept", 200, None);
    let (quick, slow) = (server.calls(1, 10_000, 40_000), server.calls(2, 100, 2 * MILLISECOND));
    server.spend(running, "worker|handle:20|scan_index", 400, quick);
    server.spend(running, "worker|handle:21|scan", 90, slow);
    server.spend(waiting, "worker|handle:22|read", 110, slow);
    for (callee, calls) in [("scan_index", 10_000), ("scan", 100)] {
        let (site, callee) = (Some(server.location("handle:20")), server.location(callee));
        server.builder.add_arc(CallArc { site, callee, labels: None, calls });
    }

    server.start(200, 200, "indexer");
    for value in VALUE_TYPES {
        let name = format!("std::map<STRING, {value}, std::less<STRING> >::operator[](STRING&&)");
        server.spend(running, &format!("{}|malloc", name.replace("STRING", STRING)), 10, None);
    }
    (0..300).for_each(|step| server.spend(running, &format!("steps|step_{step:03}"), 1, None));
    // Recursion and inlining in every mixture.
    let frames = ["a:30", "a:31", "a:32+b:40", "b:41", "b:42+c:50+a:33", "c:51", "c:52+d:60"];
    let mut seed = 1_u64;
    let mut choose = |choices: usize| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (seed >> 33) as usize % choices
    };
    for _ in 0..640 {
        let stack = Vec::from_iter((0..=choose(6)).map(|_| frames[choose(frames.len())]));
        server.spend([running, running, waiting][choose(3)], &stack.join("|"), 1, None);
    }
    server.builder.finish()
}

impl Server {
    fn start(&mut self, pid: u32, tid: u32, name: &str) {
        let (name, process_name) = (name.into(), "server".into());
        self.thread =
            self.builder.thread(Thread { pid, tid, name, process_name, ..Thread::default() });
        self.milliseconds = 0;
    }

    /// Frames are parted by `|`, `f+i` is `i` inlined in `f`, and `f:7` is at line 7.
    fn spend(&mut self, metric: MetricId, stack: &str, samples: u64, labels: Option<LabelsId>) {
        let stack = stack.split('|').fold(None, |callers, frames| {
            let location = self.location(frames);
            Some(self.builder.stack(callers, location))
        });
        let amount = Amount::new(samples, samples * MILLISECOND);
        let (thread, stack) = (self.thread, stack.unwrap());
        let sample = self.builder.add_sample(Sample { metric, thread, stack, labels, amount });
        for _ in 0..samples {
            let microseconds = self.milliseconds * 1000 + 999;
            self.builder.add_moment(Moment { microseconds, sample, weight: MILLISECOND });
            self.milliseconds += 1;
        }
    }

    /// Adds calls of `handle`, and returns the labels of the samples in them.
    fn calls(&mut self, kind: i64, calls: u64, nanoseconds: u64) -> Option<LabelsId> {
        let mut labels = Labels::from([("kind".into(), LabelValue::Number(kind, String::new()))]);
        let mut figures = CallFigures::default();
        (0..calls).for_each(|_| figures.durations.add(nanoseconds));
        let (site, values) = (Some(self.location("worker")), self.builder.labels(labels.clone()));
        let (probe, thread) = ("handle".into(), self.thread);
        self.builder.add_timed_calls(TimedCalls { probe, thread, site, labels: values, figures });
        labels.extend(labels_of_call("handle", Durations::rounded(nanoseconds)));
        self.builder.labels(labels)
    }

    fn location(&mut self, frames: &str) -> LocationId {
        let module = Some(self.builder.module(Module {
            path: "/nowhere/server".into(),
            text: ModuleAddress(0)..ModuleAddress(1 << 32),
            kind: ModuleKind::Executable,
            symbols: SymbolQuality::Lines,
            ..Module::default()
        }));
        let file = Some(self.builder.file("server.c"));
        let address = frames.bytes().fold(0, |sum: u32, it| sum.wrapping_mul(31) ^ u32::from(it));
        let mut frames = frames.split('+').enumerate().map(|(depth, frame)| {
            let numbered =
                frame.rsplit_once(':').and_then(|(name, it)| Some((name, it.parse().ok()?)));
            let (name, line) = numbered.unwrap_or((frame, 1));
            let kind = if depth == 0 { FunctionKind::Code } else { FunctionKind::Inlined };
            let function = Function { module, name: name.into(), kind, ..Function::default() };
            Frame { function: self.builder.function(function), source: SourceLine { file, line } }
        });
        let (frame, inlined) = (frames.next().unwrap(), frames.collect());
        self.builder.location(Location { address: ModuleAddress(address.into()), frame, inlined })
    }
}

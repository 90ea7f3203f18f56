//! Writes gmon files by hand, apart from the code under test, and reads gprof's columns.
#![allow(dead_code, reason = "each test file uses its own part of this")]

use std::collections::BTreeMap;
use std::ops::Range;

use regex::Regex;

use crate::support::Sandbox;

/// A 64-bit little-endian GNU file.
pub struct Gmon(pub Vec<u8>);

impl Gmon {
    pub fn new() -> Self {
        Self([&b"gmon\x01\0\0\0"[..], &[0; 12]].concat())
    }

    /// As arcprof's runtime starts a file.
    pub fn stamped(build_hash: u64) -> Self {
        Self([&b"gmon\x01\0\0\0arcp"[..], &build_hash.to_le_bytes()].concat())
    }

    /// `samples` are (address, count).
    pub fn histogram(
        mut self,
        range: Range<u64>,
        width: u64,
        rate: u32,
        samples: &[(u64, u16)],
    ) -> Self {
        let counters = counters(&range, width, samples);
        self.0.push(0);
        self.0.extend([range.start, range.end].map(u64::to_le_bytes).as_flattened());
        self.0.extend([counters.len() as u32 / 2, rate].map(u32::to_le_bytes).as_flattened());
        self.0.extend(b"seconds\0\0\0\0\0\0\0\0s".iter().chain(&counters));
        self
    }

    pub fn arc(mut self, caller: u64, callee: u64, count: u32) -> Self {
        self.0.push(1);
        self.0.extend([caller, callee].map(u64::to_le_bytes).as_flattened());
        self.0.extend(count.to_le_bytes());
        self
    }

    pub fn note(self, key: u64, value: u64) -> Self {
        self.arc(0xffff_ffff_ffff_ff00 + key, value, 0)
    }
}

fn counters(range: &Range<u64>, width: u64, samples: &[(u64, u16)]) -> Vec<u8> {
    let mut buckets = vec![0; (range.end - range.start).div_ceil(width) as usize];
    for (address, count) in samples {
        buckets[((address - range.start) / width) as usize] += count;
    }
    buckets.into_iter().flat_map(u16::to_le_bytes).collect()
}

/// A 64-bit 4.4BSD header with its buckets, of 4 bytes each.
pub fn bsd_histogram(range: Range<u64>, samples: &[(u64, u16)]) -> Vec<u8> {
    let counters = counters(&range, 4, samples);
    let fields = [40 + counters.len() as u32, 0x51879, 100, 0, 0, 0].map(u32::to_le_bytes);
    [
        [range.start, range.end].map(u64::to_le_bytes).as_flattened(),
        fields.as_flattened(),
        &counters,
    ]
    .concat()
}

/// The addresses in the output of an `nm` command.
pub fn addresses(sandbox: &Sandbox, command: &str) -> BTreeMap<String, u64> {
    let symbol = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
        [address, _, name] => Some((name.to_owned(), u64::from_str_radix(address, 16).ok()?)),
        _ => None,
    };
    sandbox.run(command).stdout.lines().filter_map(symbol).collect()
}

/// The size of each function that [`assemble`] makes, and where in it its two calls return.
pub const FUNCTION_SIZE: u64 = 32;
pub const AFTER_MCOUNT: u64 = 7;
pub const AFTER_CALL: u64 = 9;

/// Links `prog` from functions with these names, one after another, and returns their range.
/// Those whose names end in `_static` are local. It is only for reading.
pub fn assemble(sandbox: &Sandbox, names: &[String]) -> Range<u64> {
    let function = |name: &String| {
        let binding = if name.ends_with("_static") { "local" } else { "globl" };
        format!(
            ".{binding} {name}\n.type {name},@function\n{name}: push %rbp\n\
             call *mcount@GOTPCREL(%rip)\ncall *%rax\n.fill 22,1,0x90\nret\n.size {name},32\n"
        )
    };
    let functions: String = names.iter().map(function).collect();
    sandbox.write(
        "prog.s",
        format!(".text\n.p2align 5\n{functions}.section .note.GNU-stack,\"\",@progbits\n"),
    );
    sandbox.run("gcc -pg prog.s -o prog");
    let start = addresses(sandbox, &format!("nm prog | grep ' {}$'", names[0]))[&names[0]];
    start..start + FUNCTION_SIZE * names.len() as u64
}

/// A report in gprof's layout.
#[derive(Debug, Default, PartialEq)]
pub struct Columns {
    pub seconds: BTreeMap<String, f64>,
    pub calls: BTreeMap<String, u64>,
    /// Self and children time, from the call graph.
    pub totals: BTreeMap<String, f64>,
    pub arcs: BTreeMap<(String, String), u64>,
}

impl Columns {
    pub fn parse(text: &str) -> Self {
        let flat_row =
            Regex::new(r"^ *[\d.]+ +[\d.]+ +([\d.]+) +(?:(\d+) +[\d.]+ +[\d.]+ +)?(.*)$").unwrap();
        let name = r"(.*?)(?: <cycle \d+>)? [\[(]\d+[\])]$";
        let primary =
            Regex::new(&format!(r"^\[\d+\] +[\d.]+ +([\d.]+) +([\d.]+) +(?:[\d+]+ +)?{name}"))
                .unwrap();
        let arc =
            Regex::new(&format!(r"^ +(?:[\d.]+ +[\d.]+ +)?(\d+)(?:[/+]\d+)? +{name}")).unwrap();

        let mut columns = Self::default();
        let (flat, graph) = text.split_once("Call graph").unwrap_or((text, ""));
        for row in flat.lines().filter_map(|line| flat_row.captures(line)) {
            *columns.seconds.entry(row[3].into()).or_default() += row[1].parse::<f64>().unwrap();
            if let Some(calls) = row.get(2) {
                *columns.calls.entry(row[3].into()).or_default() +=
                    calls.as_str().parse::<u64>().unwrap();
            }
        }
        let mut caller = None;
        for line in graph.lines().take_while(|line| !line.starts_with("Index by")) {
            if let Some(entry) = primary.captures(line) {
                let total = entry[1].parse::<f64>().unwrap() + entry[2].parse::<f64>().unwrap();
                columns.totals.insert(entry[3].into(), total);
                caller = Some(entry[3].to_owned()).filter(|name| !name.starts_with("<cycle"));
            } else if let (Some(caller), Some(arc)) = (&caller, arc.captures(line)) {
                *columns.arcs.entry((caller.clone(), arc[2].into())).or_default() +=
                    arc[1].parse::<u64>().unwrap();
            } else {
                caller = None;
            }
        }
        columns
    }

    pub fn arc(&self, caller: &str, callee: &str) -> Option<u64> {
        self.arcs.get(&(caller.into(), callee.into())).copied()
    }
}

/// A sandbox with `prog` from calls.c and its `gmon.out`, in which `leaf` took so many milliseconds.
pub fn profiled(milliseconds: u32) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(&format!(
        "cp $SRC/gmon/calls.c . && gcc -g -pg calls.c -o prog && ./prog {milliseconds}"
    ));
    sandbox
}

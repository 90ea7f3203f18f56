//! The Protocol Buffers messages of a chunk. Tags and the order of enumerations never change.
//!
//! A reference is a row's index, counted across chunks. An optional one is that plus 1, or 0.
//! The large tables are stored by column, which compresses far better.

use prost::Message;

use crate::formats::budget::Field;
use crate::{FunctionKind, Merging, ModuleKind, SymbolQuality, Uncounted, Unit};

/// No chunk may expand beyond this. A chunk of a very large recording is some tens of megabytes.
pub const CHUNK_LIMIT: u64 = 1 << 29;

pub const UNITS: &[Unit] =
    &[Unit::CpuNanoseconds, Unit::WaitNanoseconds, Unit::Events, Unit::Instructions, Unit::Bytes];
pub const UNCOUNTED: &[Option<Uncounted>] =
    &[None, Some(Uncounted::NoHooks), Some(Uncounted::TurnedOff), Some(Uncounted::Attached)];
pub const MERGINGS: &[Merging] = &[Merging::Sum, Merging::Peak];
pub const MODULE_KINDS: &[ModuleKind] = &[
    ModuleKind::Library,
    ModuleKind::Executable,
    ModuleKind::Kernel,
    ModuleKind::Runtime,
    ModuleKind::Generated,
];
pub const SYMBOL_QUALITIES: &[SymbolQuality] = &[
    SymbolQuality::Missing,
    SymbolQuality::Exports,
    SymbolQuality::Functions,
    SymbolQuality::Lines,
];
pub const FUNCTION_KINDS: &[FunctionKind] = &[
    FunctionKind::Code,
    FunctionKind::Inlined,
    FunctionKind::Unnamed,
    FunctionKind::Counting,
    FunctionKind::CutMarker,
    FunctionKind::Unsampled,
];

/// What a [`Chunk`]'s fields hold. A row has few numbers, so they are weighed like its text.
pub const CHUNK: Field = Field::Message(|tag| match tag {
    4 | 14 => Field::Text,
    1 => Field::Message(|tag| match tag {
        11 => Field::Numbers,
        _ => Field::Text,
    }),
    2 | 3 | 5 | 8 | 15 => Field::Message(|_| Field::Text),
    12 => Field::Message(|_| Field::Message(|_| Field::Text)),
    13 => Field::Message(|_| Field::Numbers),
    _ => Field::Numbers,
});

#[derive(Message)]
pub struct Chunk {
    /// Replaces that of the chunks before.
    #[prost(message, required, tag = "1")]
    pub run: Run,
    #[prost(message, repeated, tag = "2")]
    pub metrics: Vec<Metric>,
    #[prost(message, repeated, tag = "3")]
    pub modules: Vec<Module>,
    #[prost(string, repeated, tag = "4")]
    pub files: Vec<String>,
    #[prost(message, repeated, tag = "5")]
    pub functions: Vec<Function>,
    #[prost(message, required, tag = "6")]
    pub locations: Locations,
    #[prost(message, required, tag = "7")]
    pub stacks: Stacks,
    #[prost(message, repeated, tag = "8")]
    pub threads: Vec<Thread>,
    #[prost(message, required, tag = "9")]
    pub samples: Samples,
    #[prost(message, required, tag = "10")]
    pub timeline: Timeline,
    #[prost(message, required, tag = "11")]
    pub arcs: Arcs,
    #[prost(message, repeated, tag = "12")]
    pub labels: Vec<Labels>,
    #[prost(message, repeated, tag = "13")]
    pub timed_calls: Vec<TimedCalls>,
    /// For the threads of this chunk only.
    #[prost(string, repeated, tag = "14")]
    pub command_lines: Vec<String>,
    #[prost(message, repeated, tag = "15")]
    pub slow_calls: Vec<SlowCall>,
    /// What stands in for the samples that only the end of a recording gives. It replaces that of
    /// the chunks before.
    #[prost(message, optional, tag = "16")]
    pub provisional: Option<Samples>,
}

#[derive(Message)]
pub struct Run {
    #[prost(string, tag = "1")]
    pub command: String,
    #[prost(uint64, optional, tag = "2")]
    pub cpu_ns: Option<u64>,
    #[prost(uint64, tag = "3")]
    pub wall_ns: u64,
    #[prost(uint64, tag = "4")]
    pub lost_samples: u64,
    #[prost(uint64, tag = "5")]
    pub lost_calls: u64,
    /// Each as `Caveat::stored` gives it.
    #[prost(string, repeated, tag = "6")]
    pub caveats: Vec<String>,
    /// The items of this field and the next two are the model's, as JSON.
    #[prost(string, repeated, tag = "7")]
    pub endings: Vec<String>,
    #[prost(string, repeated, tag = "8")]
    pub failed_children: Vec<String>,
    #[prost(string, repeated, tag = "9")]
    pub scopes: Vec<String>,
    #[prost(string, repeated, tag = "10")]
    pub unmeasured: Vec<String>,
    #[prost(uint64, repeated, tag = "11")]
    pub cpu_ns_by_run: Vec<u64>,
    #[prost(string, tag = "12")]
    pub host: String,
    #[prost(uint64, optional, tag = "13")]
    pub started_unix_ns: Option<u64>,
    #[prost(uint32, tag = "14")]
    pub uncounted: u32,
    /// As JSON.
    #[prost(string, optional, tag = "15")]
    pub heap: Option<String>,
    #[prost(uint64, optional, tag = "20")]
    pub idle_ns: Option<u64>,
    #[prost(uint64, optional, tag = "21")]
    pub available_ns: Option<u64>,
}

#[derive(Message)]
pub struct Metric {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(uint32, tag = "2")]
    pub unit: u32,
    #[prost(uint32, tag = "3")]
    pub frequency: u32,
    #[prost(bool, tag = "4")]
    pub has_stacks: bool,
    /// Where it is absent, only instructions are exact.
    #[prost(bool, optional, tag = "5")]
    pub is_exact: Option<bool>,
    #[prost(uint32, tag = "6")]
    pub merging: u32,
}

#[derive(Message)]
pub struct Module {
    #[prost(bytes = "vec", tag = "1")]
    pub path: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    pub build_id: Vec<u8>,
    #[prost(uint64, tag = "3")]
    pub file_size: u64,
    #[prost(uint64, tag = "4")]
    pub modified_unix_ns: u64,
    #[prost(uint64, tag = "5")]
    pub text_start: u64,
    #[prost(uint64, tag = "6")]
    pub text_end: u64,
    #[prost(uint32, tag = "7")]
    pub kind: u32,
    #[prost(uint32, tag = "8")]
    pub symbols: u32,
}

#[derive(Message)]
pub struct Function {
    #[prost(uint32, tag = "1")]
    pub module: u32,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(string, tag = "3")]
    pub mangled: String,
    #[prost(uint64, tag = "4")]
    pub start: u64,
    #[prost(uint64, tag = "5")]
    pub size: u64,
    #[prost(uint32, tag = "6")]
    pub file: u32,
    #[prost(uint32, tag = "7")]
    pub line: u32,
    #[prost(uint32, tag = "8")]
    pub kind: u32,
}

#[derive(Message)]
pub struct Locations {
    /// Each address less the one before it.
    #[prost(sint64, repeated, tag = "1")]
    pub address_steps: Vec<i64>,
    #[prost(uint32, repeated, tag = "2")]
    pub inline_depths: Vec<u32>,
    /// This column and the next two have a value for each frame, outermost first.
    #[prost(uint32, repeated, tag = "3")]
    pub functions: Vec<u32>,
    #[prost(uint32, repeated, tag = "4")]
    pub files: Vec<u32>,
    #[prost(uint32, repeated, tag = "5")]
    pub lines: Vec<u32>,
}

#[derive(Message)]
pub struct Stacks {
    /// How many rows back the callers are; 0 for a root.
    #[prost(uint32, repeated, tag = "1")]
    pub caller_distances: Vec<u32>,
    #[prost(uint32, repeated, tag = "2")]
    pub locations: Vec<u32>,
}

#[derive(Message)]
pub struct Thread {
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    #[prost(uint32, tag = "2")]
    pub tid: u32,
    #[prost(string, tag = "3")]
    pub name: String,
    #[prost(string, tag = "4")]
    pub process_name: String,
    #[prost(uint32, optional, tag = "5")]
    pub command_line: Option<u32>,
}

#[derive(Message)]
pub struct Labels {
    #[prost(message, repeated, tag = "1")]
    pub labels: Vec<Label>,
}

#[derive(Message)]
pub struct Label {
    #[prost(string, tag = "1")]
    pub key: String,
    /// The value, or the unit of `number`.
    #[prost(string, tag = "2")]
    pub text: String,
    #[prost(sint64, optional, tag = "3")]
    pub number: Option<i64>,
}

#[derive(Message)]
pub struct Samples {
    #[prost(uint32, repeated, tag = "1")]
    pub metrics: Vec<u32>,
    #[prost(uint32, repeated, tag = "2")]
    pub threads: Vec<u32>,
    #[prost(uint32, repeated, tag = "3")]
    pub stacks: Vec<u32>,
    #[prost(uint64, repeated, tag = "4")]
    pub counts: Vec<u64>,
    #[prost(uint64, repeated, tag = "5")]
    pub weights: Vec<u64>,
    /// Empty if no row has any.
    #[prost(uint32, repeated, tag = "6")]
    pub labels: Vec<u32>,
    /// Likewise.
    #[prost(uint64, repeated, tag = "7")]
    pub variances: Vec<u64>,
}

#[derive(Message)]
pub struct Timeline {
    #[prost(sint64, repeated, tag = "1")]
    pub microsecond_steps: Vec<i64>,
    /// Rows of the samples in the same chunk.
    #[prost(uint32, repeated, tag = "2")]
    pub samples: Vec<u32>,
    /// Where they are absent, a row's moments share its weight evenly.
    #[prost(sint64, repeated, tag = "3")]
    pub weight_steps: Vec<i64>,
}

#[derive(Message)]
pub struct Arcs {
    #[prost(uint32, repeated, tag = "1")]
    pub sites: Vec<u32>,
    #[prost(uint32, repeated, tag = "2")]
    pub callees: Vec<u32>,
    #[prost(uint64, repeated, tag = "3")]
    pub calls: Vec<u64>,
    /// Empty if no row has any.
    #[prost(uint32, repeated, tag = "4")]
    pub labels: Vec<u32>,
}

#[derive(Message)]
pub struct TimedCalls {
    #[prost(string, tag = "1")]
    pub probe: String,
    #[prost(uint32, tag = "2")]
    pub thread: u32,
    #[prost(uint32, tag = "3")]
    pub site: u32,
    #[prost(uint32, tag = "4")]
    pub labels: u32,
    #[prost(btree_map = "uint64, uint64", tag = "5")]
    pub buckets: std::collections::BTreeMap<u64, u64>,
    #[prost(uint64, tag = "6")]
    pub total_ns: u64,
    #[prost(uint64, tag = "7")]
    pub longest_ns: u64,
    #[prost(uint64, tag = "8")]
    pub overhead_ns: u64,
    #[prost(uint64, tag = "9")]
    pub untimed: u64,
    #[prost(uint64, tag = "10")]
    pub unfinished: u64,
    #[prost(uint64, tag = "11")]
    pub lost: u64,
}

#[derive(Message)]
pub struct SlowCall {
    #[prost(string, tag = "1")]
    pub probe: String,
    #[prost(uint32, tag = "2")]
    pub thread: u32,
    #[prost(uint32, tag = "3")]
    pub site: u32,
    #[prost(uint32, tag = "4")]
    pub labels: u32,
    #[prost(uint64, tag = "5")]
    pub start_ns: u64,
    #[prost(uint64, tag = "6")]
    pub duration_ns: u64,
}

//! The places at which the kernel sets no probe.

use std::cell::OnceCell;
use std::ops::Range;

use arcprof_linux::tracefs;
use arcprof_profile::ModuleAddress;
use arcprof_symbols::table::Symbol;
use object::{Object, ObjectSection};
use rustc_hash::{FxHashMap, FxHashSet};

use super::part::{KernelPart, Marks};
use crate::arch::Arch;
use crate::module::Module;

const INIT: &str = "it is init code, which is freed once it has run";
const BLACKLISTED: &str = "it is on the kernel's blacklist for probes";
const NOTRACE: &str = "its function is notrace";
const REWRITTEN: &str = "the kernel rewrites that instruction itself";

/// Each with its section, and the symbols around it.
const CLOSED_CODE: [(&str, [&str; 2], &str); 9] = [
    (".init.text", ["_sinittext", "_einittext"], INIT),
    (".init", ["__init_begin", "__init_end"], INIT),
    (".kprobes.text", ["__kprobes_text_start", "__kprobes_text_end"], BLACKLISTED),
    (".noinstr.text", ["__noinstr_text_start", "__noinstr_text_end"], BLACKLISTED),
    (".entry.text", ["__entry_text_start", "__entry_text_end"], BLACKLISTED),
    (".irqentry.text", ["__irqentry_text_start", "__irqentry_text_end"], BLACKLISTED),
    (".idmap.text", ["__idmap_text_start", "__idmap_text_end"], BLACKLISTED),
    (".hyp.text", ["__hyp_text_start", "__hyp_text_end"], BLACKLISTED),
    (".hyp.idmap.text", ["__hyp_idmap_text_start", "__hyp_idmap_text_end"], BLACKLISTED),
];

pub struct Refusals<'a> {
    module: &'a Module,
    closed: Vec<(Range<u64>, &'static str)>,
    /// An address in each function of that kind, in order. Without ftrace, none is traceable.
    blacklisted: Vec<u64>,
    traceable: OnceCell<Vec<u64>>,
    /// Jump labels and static calls.
    rewritten: FxHashSet<u64>,
}

impl<'a> Refusals<'a> {
    pub fn of(module: &'a Module) -> Self {
        let mut refusals = Self {
            module,
            closed: Vec::new(),
            blacklisted: Vec::new(),
            traceable: OnceCell::new(),
            rewritten: FxHashSet::default(),
        };
        match module.kernel.as_ref().is_some_and(KernelPart::is_listed) {
            true => refusals.ask_kernel(),
            false => refusals.read_file(),
        }
        refusals.blacklisted.sort_unstable();
        refusals
    }

    fn ask_kernel(&mut self) {
        let start_of = |name| Some(self.module.symbols.table.named(name).next()?.start.0);
        let closed = CLOSED_CODE.iter().filter_map(|&(_, [start, end], reason)| {
            Some((start_of(start)?..start_of(end)?, reason))
        });
        self.closed = closed.collect();
        // It is there only if debugfs is mounted. Each line starts with a range of addresses.
        let list = std::fs::read_to_string("/sys/kernel/debug/kprobes/blacklist");
        let start = |line: &str| u64::from_str_radix(line.split('-').next()?.get(2..)?, 16).ok();
        self.blacklisted = list.unwrap_or_default().lines().filter_map(start).collect();
    }

    fn read_file(&mut self) {
        let (module, binary) = (self.module, &self.module.binary);
        let marks = Marks::of(binary, &["__", "_sinittext", "_einittext"]);
        for (section, bounds, reason) in CLOSED_CODE {
            self.closed.extend(marks.ranges(section, bounds).map(|range| (range, reason)));
        }
        let table = |section, name: &str| {
            let bounds = ["__start_", "__stop_"].map(|prefix| format!("{prefix}{name}"));
            let range = marks.ranges(section, bounds.each_ref().map(String::as_str)).next()?;
            Some((range.start, contents(module, range)?))
        };
        // A kernel that moves itself at boot has its pointers only in its relocations.
        let relocations = binary.section(".rela.dyn").map(|it| it.1).unwrap_or_default();
        let relocations = relocations.as_chunks::<8>().0.as_chunks::<3>().0.iter();
        let relocated: FxHashMap<u64, u64> =
            relocations.map(|it| (u64::from_le_bytes(it[0]), u64::from_le_bytes(it[2]))).collect();
        let pointers = |section, name| {
            let (start, bytes) = table(section, name).unwrap_or_default();
            Vec::from_iter(bytes.as_chunks().0.iter().enumerate().map(|(index, word)| {
                let address = start.wrapping_add(index as u64 * 8);
                relocated.get(&address).copied().unwrap_or(u64::from_le_bytes(*word))
            }))
        };
        // Each entry begins with the distance from itself to its instruction.
        let instructions = |section, name, size: usize| {
            let (start, bytes) = table(section, name).unwrap_or_default();
            Vec::from_iter(bytes.chunks_exact(size).enumerate().filter_map(|(index, entry)| {
                let distance = i32::from_le_bytes(*entry.first_chunk()?);
                Some(start.wrapping_add((index * size) as u64).wrapping_add_signed(distance.into()))
            }))
        };
        let mut traceable = pointers("__mcount_loc", "mcount_loc");
        traceable.extend(pointers("__patchable_function_entries", "patchable_function_entries"));
        traceable.sort_unstable();
        self.traceable = traceable.into();
        self.blacklisted = pointers("_kprobe_blacklist", "kprobe_blacklist");
        self.rewritten.extend(instructions("__jump_table", "__jump_table", 16));
        self.rewritten.extend(instructions(".static_call_sites", "static_call_sites", 8));
    }

    /// Why the kernel refuses a probe at this link-time address.
    pub fn at(&self, address: u64) -> Option<&'static str> {
        if let Some((_, reason)) = self.closed.iter().find(|(range, _)| range.contains(&address)) {
            return Some(reason);
        }
        let own = self.module.symbol_at(address)?;
        // The kernel judges a clone or a cold part by the function that it came from, too.
        let origin =
            own.name.split_once('.').map(|(name, _)| self.module.symbols.table.named(name));
        let functions = [Some(own), origin.and_then(|mut it| it.next())];
        let is_in = |list: &[u64]| functions.iter().flatten().any(|it| holds_any(it, list));
        if is_in(&self.blacklisted) {
            return Some(BLACKLISTED);
        }
        let traceable = self.traceable.get_or_init(|| self.running_traceable());
        if !traceable.is_empty() && !is_in(traceable) {
            return Some(NOTRACE);
        }
        if self.rewritten.contains(&address) {
            return Some(REWRITTEN);
        }
        let trap: &[u8] = match self.module.arch {
            Arch::X86_64 => &[0x0f, 0x0b],
            Arch::Aarch64 => &[0x00, 0x00, 0x21, 0xd4],
            Arch::Ppc64le => return None,
        };
        let code = self.module.binary.bytes_at(ModuleAddress(address), trap.len() as u64);
        (code == Some(trap)).then_some("it is the trap of a BUG or a WARN")
    }

    fn running_traceable(&self) -> Vec<u64> {
        let names = tracefs::traceable_functions();
        let names = FxHashSet::from_iter(names.lines().filter_map(|line| line.split(' ').next()));
        let symbols = self.module.symbols.table.symbols().iter();
        symbols.filter(|it| names.contains(&*it.name)).map(|it| it.start.0).collect()
    }
}

/// From the file's sections, since a module has no segments.
pub fn contents(module: &Module, range: Range<u64>) -> Option<Vec<u8>> {
    let size = range.end.checked_sub(range.start)?;
    module.binary.with_object(|object| {
        let mut loaded = object.sections().filter(|it| it.address() != 0);
        loaded.find_map(|it| Some(it.data_range(range.start, size).ok()??.to_vec()))
    })
}

fn holds_any(function: &Symbol, sorted: &[u64]) -> bool {
    let next = sorted.get(sorted.partition_point(|&address| address < function.start.0));
    next.is_some_and(|&address| address < function.end().0)
}

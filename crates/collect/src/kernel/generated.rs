//! The code that the kernel generates: BPF programs and trampolines.

use std::ops::Range;
use std::sync::Arc;

use arcprof_linux::{bpf, now_ns};
use arcprof_profile::{Module, ModuleAddress, ModuleKind};
use arcprof_symbols::RuntimeAddress;
use arcprof_symbols::table::Symbol;
use arcprof_symbols::table::kallsyms::RunningKernel;
use rustc_hash::FxHashSet;

use crate::batch::ImageAddress;
use crate::images::{Images, Names};
use crate::processes::{AddressSpace, Mapping};

const PAGE: u64 = 4096;
const CHECK_INTERVAL_NS: u64 = 100_000_000;
/// After the first few times, reading kallsyms takes no more than this part of the time.
const REST_PER_READING: u64 = 20;
const FREE_READINGS: u32 = 3;

/// A function starts at 0 wherever the kernel has put it, so that it is the same in every profile.
pub(crate) fn add_function(
    name: &str,
    addresses: Range<u64>,
    is_bpf: bool,
    images: &mut Images,
) -> Mapping {
    let path = if is_bpf { Module::BPF } else { "[kernel trampolines]" }.into();
    let size = addresses.end - addresses.start;
    let symbol =
        Symbol { name: name.into(), size, limit: ModuleAddress(size), ..Symbol::default() };
    let module = Module { path, kind: ModuleKind::Kernel, ..Module::default() };
    let image = images.add(module, Names::Excerpts(Arc::new(move |_| vec![symbol.clone()])));
    Mapping { end: addresses.end, image, bias: addresses.start }
}

/// What was there before the recording, or comes from processes outside it, and so has no records.
#[derive(Default)]
pub(super) struct ListedCode {
    /// In order of address, each with its name and whether it is BPF.
    functions: Vec<(Range<u64>, String, bool)>,
    /// Those of them that have samples.
    space: AddressSpace,
    programs: Vec<(u32, Range<u64>)>,
    next_check_ns: u64,
    /// The pages for which kallsyms has been read since the programs last changed.
    tried: FxHashSet<u64>,
    readings: u32,
    next_reading_ns: u64,
}

impl ListedCode {
    pub fn place(
        &mut self,
        address: u64,
        time_ns: u64,
        announced: &mut AddressSpace,
        images: &mut Images,
    ) -> Option<ImageAddress> {
        if time_ns >= self.next_check_ns {
            self.check_programs(announced);
        }
        let at = RuntimeAddress(address);
        if let Some(known) = announced.place(at).or_else(|| self.space.place(at)) {
            return Some(known);
        }
        let is_due = self.readings < FREE_READINGS || now_ns() >= self.next_reading_ns;
        if self.find(address).is_none() && is_due && self.tried.insert(address / PAGE) {
            self.read(announced);
        }
        let (addresses, name, is_bpf) = self.find(address)?.clone();
        self.space.insert(addresses.start, add_function(&name, addresses, is_bpf, images));
        self.space.place(at)
    }

    fn find(&self, address: u64) -> Option<&(Range<u64>, String, bool)> {
        let after = self.functions.partition_point(|(addresses, ..)| addresses.start <= address);
        self.functions[..after].last().filter(|(addresses, ..)| addresses.contains(&address))
    }

    /// Forgets the names of the places that new programs have taken.
    fn check_programs(&mut self, announced: &mut AddressSpace) {
        let programs = bpf::compiled_functions();
        for (_, new) in programs.iter().filter(|program| !self.programs.contains(program)) {
            self.functions.retain(|(old, ..)| old.end <= new.start || new.end <= old.start);
            self.space.remove_overlapping(new);
            if announced.mapping_at(new.start).is_none_or(|it| (it.bias..it.end) != *new) {
                announced.remove_overlapping(new);
            }
            self.tried.clear();
        }
        (self.programs, self.next_check_ns) = (programs, now_ns() + CHECK_INTERVAL_NS);
    }

    fn read(&mut self, announced: &mut AddressSpace) {
        let start_ns = now_ns();
        let mut listed =
            RunningKernel::default().fresh_listing().generated().into_iter().peekable();
        self.check_programs(announced);
        self.functions.clear();
        while let Some((Symbol { name, start: ModuleAddress(start), .. }, is_bpf)) = listed.next() {
            let program = self.programs.iter().find(|(_, addresses)| addresses.start == start);
            // A trampoline has a page to itself.
            let next = listed.peek().map_or(u64::MAX, |(next, _)| next.start.0);
            let end = program.map_or(next.min(start.saturating_add(PAGE)), |(_, it)| it.end);
            self.functions.push((start..end, name, is_bpf));
        }
        self.readings += 1;
        self.next_reading_ns = now_ns() + REST_PER_READING * (now_ns() - start_ns);
    }
}

//! All that is to be done to one file, wherever and however often it is loaded.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use arcprof_profile::ModuleAddress;
use arcprof_symbols::table::SymbolTable;
use arcprof_symbols::unwind::UnwindTable;
use arcprof_symbols::{Binary, DebugSearch, ModuleSymbols};
use object::{Object, ObjectSymbol};

use super::arena::{FIRST_COUNTER, PAGE};
use super::assembler::{Assembler, CALL, JUMP, Origin, Role};
use super::hooks::{Counter, Hooks, Planner};
use super::immovable::{has_text_relocations, restartable_code};
use super::routines::{self, Setting};
use super::survey::Survey;
use super::syscall_sites::may_need_hooks;
use super::trampolines::{Label, Writer};
use super::windows::{Form, JUMP_SIZE, SHORT_JUMP_SIZE, Windows};
use crate::pieces::{pieces, v8_builtins};

/// Counters are numbered across all files, so that a number alone tells what was counted.
static NEXT_COUNTER: AtomicU32 = AtomicU32::new(FIRST_COUNTER);

/// A stub for each call takes several times the size of the code, and time to make.
const MOST_CODE_WITH_CALL_STUBS: u64 = 4 << 20;

/// The phases of patches. A hop may lie in a plain window.
const PLAIN: u8 = 0;
const HOP: u8 = 1;
const TO_HOP: u8 = 2;
const JUMPED_INTO: u8 = 3;

#[derive(Clone, Copy)]
pub struct Purpose {
    /// Otherwise it is only watched for new threads, programs and libraries.
    pub counts_calls: bool,
    /// Whether its threads have begun to run it.
    pub is_running: bool,
}

/// A change to the module's own bytes. It is also the form in which a region lists its patches.
#[derive(Clone, Copy, Debug)]
pub struct Patch {
    pub address: u64,
    /// Patches of one phase may be made in any order, once those of the phases before are.
    pub phase: u8,
    pub length: u8,
    old: [u8; 15],
    new: [u8; 15],
}

impl Patch {
    pub const STORED_SIZE: usize = 40;

    pub fn addresses(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.length.into())
    }

    pub fn old(&self) -> &[u8] {
        &self.old[..self.length.into()]
    }

    pub fn new_bytes(&self) -> &[u8] {
        &self.new[..self.length.into()]
    }

    pub fn hop_target(&self) -> Option<u64> {
        let distance =
            i32::from_le_bytes(*self.new_bytes().last_chunk().filter(|_| self.phase == HOP)?);
        Some(self.addresses().end.wrapping_add_signed(distance.into()))
    }

    pub fn to_bytes(self) -> impl Iterator<Item = u8> {
        let head = self.address.to_le_bytes().into_iter().chain([self.phase, self.length]);
        head.chain(self.old).chain(self.new)
    }

    pub fn from_bytes(bytes: &[u8; Self::STORED_SIZE]) -> Option<Self> {
        let (address, [phase, length, rest @ ..]) = bytes.split_first_chunk()? else { return None };
        let (old, new) = (*rest.first_chunk()?, *rest.last_chunk()?);
        let address = u64::from_le_bytes(*address);
        (usize::from(*length) <= old.len()).then_some(Self {
            address,
            phase: *phase,
            length: *length,
            old,
            new,
        })
    }
}

/// A plan for one address.
pub struct Installation {
    /// The contents of the region, without its header.
    pub code: Vec<u8>,
    /// By phase and address.
    pub patches: Vec<Patch>,
}

#[derive(Default)]
pub struct Plan {
    pub symbols: SymbolTable,
    /// The numbers of `counters`.
    pub numbers: Range<u32>,
    pub counters: Vec<Counter>,
    /// The functions that had no room for a patch.
    pub uncounted: Vec<u64>,
    /// The same for tail calls.
    pub unseen_jumps: Vec<u64>,
    /// Why nothing in it can be patched.
    pub obstacle: Option<&'static str>,
    pub watches_syscalls: bool,
    pub misses_syscalls: bool,
    /// V8 runs a copy of them, so they are not counted.
    pub has_v8_builtins: bool,
    pub uses_gs: bool,
    /// All of the module, which the trampolines must reach.
    pub span: Range<u64>,
    /// The bytes in padding that lead to trampolines, and the instructions that they stand for.
    pub hops: Vec<(u64, u64)>,
    /// The address that `code` and `patches` are written for.
    base: u64,
    code: Vec<u8>,
    outward: Vec<u32>,
    origins: Vec<Origin>,
    /// With whether they end in a distance to the region.
    patches: Vec<(Patch, bool)>,
    /// The instructions that patches overwrite in the middle, in order, and where their copies are.
    copies: Vec<(u64, Option<u32>)>,
}

impl Plan {
    pub fn new(binary: &Arc<Binary>, search: &DebugSearch, purpose: Purpose) -> Self {
        let nothing = Self { span: binary.span(), ..Self::default() };
        let unwind = UnwindTable::new(binary.clone(), DebugSearch::default());
        if !purpose.counts_calls && !may_need_hooks(binary, &unwind) {
            return nothing;
        }
        if has_text_relocations(binary) {
            return Self {
                obstacle: Some("its code is changed when it is loaded; build it with -fPIC"),
                ..nothing
            };
        }
        let symbols =
            ModuleSymbols::without_lines(binary.clone(), purpose.counts_calls.then_some(search));
        let mut pieces = pieces(binary, &symbols);
        let builtins = v8_builtins(&symbols, &pieces);
        pieces.retain(|piece| {
            builtins.as_ref().is_none_or(|it| !it.contains(&piece.addresses.start))
        });
        let is_small = binary.text().end.0 - binary.text().start.0 <= MOST_CODE_WITH_CALL_STUBS;
        let survey = Survey::of(binary, &pieces, purpose.counts_calls && is_small);
        let mut immovable = restartable_code(binary, &pieces);
        immovable.extend(builtins.clone());
        let mut planner = Planner {
            binary,
            pieces: &pieces,
            survey: &survey,
            unwind: &unwind,
            is_loader: imports_nothing(binary),
            windows: Windows::new(binary, &pieces, &survey, immovable, purpose.is_running),
            hooks: Hooks::default(),
        };
        if purpose.counts_calls {
            planner.count_entries();
        }
        planner.watch_syscalls();
        if purpose.counts_calls {
            planner.count_tail_calls();
            planner.count_direct_calls();
        }
        let Planner { windows, hooks, .. } = planner;
        let count = hooks.counters.len() as u32;
        let first = NEXT_COUNTER.fetch_add(count, Ordering::Relaxed);
        let writer = Writer::write(binary, &windows, &hooks, first);
        if writer.assembler.is_out_of_reach {
            return Self { obstacle: Some("it is too large for a jump to cross"), ..nothing };
        }
        let mut plan = Self {
            symbols: symbols.table,
            numbers: first..first + count,
            watches_syscalls: !hooks.syscalls.is_empty(),
            misses_syscalls: hooks.misses_syscalls,
            has_v8_builtins: builtins.is_some(),
            uses_gs: survey.found.uses_gs,
            ..nothing
        };
        plan.add_patches(binary, &windows, &writer);
        let Assembler { base, code, outward, origins, .. } = writer.assembler;
        let Hooks { counters, uncounted, unseen_jumps, .. } = hooks;
        Self { counters, uncounted, unseen_jumps, base, code, outward, origins, ..plan }
    }

    fn add_patches(&mut self, binary: &Binary, windows: &Windows, writer: &Writer) {
        let mut add = |address: u64, phase, opcode: &[u8], label: Option<Label>| {
            let end = address + opcode.len() as u64 + if label.is_some() { 4 } else { 0 };
            let offset = label.and_then(|label| writer.offset_of(label));
            let target = label.map(|label| match label {
                Label::Original(address) => address,
                _ => {
                    writer.assembler.base + u64::from(offset.expect("every label has been written"))
                }
            });
            let distance = target.map(|target| (target.wrapping_sub(end) as u32).to_le_bytes());
            let (mut old, mut new, length) = ([0; 15], [0; 15], (end - address) as usize);
            let bytes = opcode.iter().chain(distance.iter().flatten());
            new.iter_mut().zip(bytes).for_each(|(to, from)| *to = *from);
            let original =
                binary.bytes_at(ModuleAddress(address), end - address).unwrap_or_default();
            old[..original.len()].copy_from_slice(original);
            self.patches
                .push((Patch { address, phase, length: length as u8, old, new }, offset.is_some()));
        };
        let short = |end: u64, target: u64| target.wrapping_sub(end) as u8;
        for &(branch, hop) in windows.retargeted.values() {
            if windows.window_at(branch.from).is_some() {
                continue;
            }
            let end = branch.from + u64::from(branch.length);
            let label = Some(writer.destination(branch.from, branch.to));
            let Some(hop) = hop else {
                add(end - 4, PLAIN, &[], label);
                continue;
            };
            add(hop, HOP, JUMP, label);
            add(end - 1, TO_HOP, &[short(end, hop)], None);
            self.hops.push((hop, branch.from));
        }
        for window in windows.windows.values() {
            let Range { start, end } = window.overwritten();
            let label = Some(Label::Trampoline(start));
            let phase = match window.form {
                _ if window.was_jumped_into => JUMPED_INTO,
                Form::Hop(_) | Form::OverlappingHop(_) => TO_HOP,
                Form::Jump | Form::PrefixedJump(_) | Form::Call => PLAIN,
            };
            match window.form {
                Form::Jump => add(start, phase, JUMP, label),
                Form::PrefixedJump(prefix) => add(start, phase, &[prefix, JUMP[0]], label),
                Form::Hop(hop) | Form::OverlappingHop(hop) => {
                    add(hop, HOP, JUMP, label);
                    let jump = [0xeb, short(start + SHORT_JUMP_SIZE, hop)];
                    add(start, phase, &jump[..(end - start) as usize], None);
                    self.hops.push((hop, start));
                }
                // Prefixes that mean nothing fill it, so that it is one instruction.
                Form::Call => {
                    let prefixes = vec![0x2e; (end - start - JUMP_SIZE) as usize];
                    add(start, phase, &[&prefixes, CALL].concat(), label);
                }
            }
            let copy = |address| Some((address, writer.offset_of(Label::Copy(address))?));
            let inside = (start + 1..window.addresses.end).filter_map(copy);
            self.copies.extend(inside.map(|(address, offset)| {
                (address, Some(offset).filter(|_| window.form != Form::Call))
            }));
        }
        self.patches.sort_unstable_by_key(|(patch, _)| (patch.phase, patch.address));
        self.hops.sort_unstable();
    }

    pub fn is_empty(&self) -> bool {
        self.patches.is_empty()
    }

    /// Of its trampolines and the list of its patches.
    pub fn region_size(&self) -> u64 {
        ((self.code.len() + self.patches.len() * Patch::STORED_SIZE) as u64).next_multiple_of(PAGE)
    }

    /// With `bias` added to the module's addresses, and the trampolines at `region`. `None` if they
    /// are too far apart.
    pub fn install(&self, bias: u64, region: u64, setting: Setting) -> Option<Installation> {
        let shift = region.wrapping_sub(self.base.wrapping_add(bias)) as i64;
        let shifted = |field: &mut [u8], by: i64| {
            let field: &mut [u8; 4] = field.first_chunk_mut()?;
            *field = i32::try_from(i64::from(i32::from_le_bytes(*field)) + by).ok()?.to_le_bytes();
            Some(())
        };
        let mut code = self.code.clone();
        let words = setting.words().map(u64::to_le_bytes);
        code[routines::START as usize..][..size_of_val(&words)]
            .copy_from_slice(words.as_flattened());
        self.outward.iter().try_for_each(|&field| shifted(&mut code[field as usize..], -shift))?;
        let patches = self.patches.iter().map(|&(mut patch, leads_to_region)| {
            if leads_to_region {
                shifted(&mut patch.new[usize::from(patch.length) - 4..], shift)?;
            }
            Some(Patch { address: patch.address.wrapping_add(bias), ..patch })
        });
        Some(Installation { code, patches: patches.collect::<Option<_>>()? })
    }

    /// What the code at this offset in the region stands for.
    pub fn origin(&self, offset: u64) -> Origin {
        let next = self.origins.partition_point(|origin| u64::from(origin.offset) <= offset);
        let unknown = Origin { offset: 0, role: Role::CountingAside, address: self.base };
        next.checked_sub(1).map_or(unknown, |index| self.origins[index])
    }

    pub fn origin_of_hop(&self, address: u64) -> Option<u64> {
        Some(self.hops[self.hops.binary_search_by_key(&address, |&(hop, _)| hop).ok()?].1)
    }

    /// Whether a thread that stands at `address` is in the middle of a window. If so, it may go on at
    /// the given offset in the region, or else must run a little further before the patch is made.
    pub fn copy_of(&self, address: u64) -> Option<Option<u32>> {
        let index = self.copies.binary_search_by_key(&address, |&(address, _)| address).ok()?;
        Some(self.copies[index].1)
    }
}

/// True of the dynamic loader, and of static programs, which may hold one.
fn imports_nothing(binary: &Binary) -> bool {
    let needs_definition = |symbol: object::Symbol| {
        symbol.is_undefined()
            && !symbol.is_weak()
            && symbol.name().is_ok_and(|name| !name.is_empty())
    };
    !binary.has_interpreter()
        && !binary.with_object(|it| it.dynamic_symbols().any(needs_definition))
}

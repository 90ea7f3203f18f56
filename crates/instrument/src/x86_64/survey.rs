//! Reads all of a file's code once, to learn every place at which control may arrive.

use std::ops::Range;

use arcprof_isa::x86_64::instruction::{
    accessed_address, continues, direct_target, is_filler, is_odd,
};
use arcprof_profile::ModuleAddress;
use arcprof_symbols::Binary;
use arcprof_symbols::unwind::UnwindTable;
use iced_x86::{Decoder, FlowControl, Instruction, Mnemonic, OpKind, Register};
use object::{Object, ObjectKind};
use rustc_hash::FxHashSet;

use super::code::may_use_segment_bases;
use super::pointers::for_each_pointer;
use crate::address_set::AddressSet;
use crate::findings::{Findings, read_in_jobs};
use crate::flow::{Branch, branches_to};
use crate::pieces::{Evidence, Piece};
use crate::ranges::within;

/// No patch at an entry reaches further.
const ENTRY_ZONE: u64 = 24;

/// What is noted of the instructions, in order of address.
#[derive(Default)]
struct Notes {
    found: Findings,
    padding: Vec<Range<u64>>,
    unreadable: Vec<u64>,
    opaque: Vec<u64>,
    accessed: Vec<u64>,
    uses_gs: bool,
    jump_targets: Vec<u64>,
    /// What follows filler that nothing falls into is entered somehow, as a PLT's entry is by its slot.
    after_filler: Vec<u64>,
    /// Code whose address is taken.
    pointed_to: Vec<u64>,
    /// Other addresses that are taken. Any may be a jump table's.
    tables: Vec<u64>,
}

pub struct Survey {
    pub found: Findings,
    /// Filler after an instruction that does not go on, in order.
    pub padding: Vec<Range<u64>>,
    /// Code that an instruction reads or writes, in order.
    accessed: Vec<u64>,
    uses_gs: bool,
    jump_targets: AddressSet,
    pub call_targets: AddressSet,
    /// Where control may arrive in a way that cannot be redirected.
    pub fixed_targets: AddressSet,
    /// Those of them that a table holds.
    pub table_targets: AddressSet,
    /// Those that a table of offsets holds, as only a `switch` has.
    cases: AddressSet,
    pub taken_addresses: AddressSet,
    /// The starts of the pieces that do not read as code.
    unreadable: FxHashSet<u64>,
    /// The same for those that compute addresses within themselves and jump there.
    opaque: FxHashSet<u64>,
    probed: FxHashSet<u64>,
}

impl Survey {
    /// `probed` are the starts of the pieces of which all branches are wanted.
    pub fn of(
        binary: &Binary,
        unwind: &UnwindTable,
        pieces: &[Piece],
        probed: FxHashSet<u64>,
        lists_calls: bool,
    ) -> Self {
        let text = binary.text().start.0..binary.text().end.0;
        let is_fixed = binary.with_object(|object| object.kind() == ObjectKind::Executable);
        let reader = Reader { binary, text: text.clone(), is_fixed, probed: &probed };
        let parts = read_in_jobs(pieces, |job| reader.read_job(pieces, job));

        let empty = || AddressSet::new(&text);
        let mut survey = Self {
            found: Findings::default(),
            padding: Vec::new(),
            accessed: Vec::new(),
            uses_gs: false,
            jump_targets: empty(),
            call_targets: empty(),
            fixed_targets: empty(),
            table_targets: empty(),
            cases: empty(),
            taken_addresses: empty(),
            unreadable: FxHashSet::default(),
            opaque: FxHashSet::default(),
            probed: FxHashSet::default(),
        };
        let mut tables = Vec::from_iter(parts.iter().flat_map(|part| &part.tables).copied());
        tables.sort_unstable();
        tables.dedup();
        parts.into_iter().for_each(|part| survey.add(part, lists_calls));
        survey.found.branches.sort_unstable();
        survey.accessed.sort_unstable();

        let Self { fixed_targets, table_targets, cases, .. } = &mut survey;
        let starts = pieces.iter().filter(|piece| piece.start != Evidence::None);
        starts.for_each(|piece| fixed_targets.insert(piece.addresses.start));
        unwind.landing_pads().into_iter().for_each(|pad| fixed_targets.insert(pad));
        reader.read_tables(&tables, &mut |target, is_offset| {
            if is_offset {
                cases.insert(target);
            }
            table_targets.insert(target);
            fixed_targets.insert(target);
        });
        for_each_pointer(binary, |target| fixed_targets.insert(target));
        Self { probed, ..survey }
    }

    fn add(&mut self, part: Notes, lists_calls: bool) {
        for target in part.pointed_to {
            self.taken_addresses.insert(target);
            self.fixed_targets.insert(target);
        }
        for call in &part.found.calls {
            self.call_targets.insert(call.to);
            self.fixed_targets.insert(call.to);
        }
        part.jump_targets.into_iter().for_each(|target| self.jump_targets.insert(target));
        part.after_filler.into_iter().for_each(|target| self.fixed_targets.insert(target));
        self.found.append(part.found, lists_calls);
        self.padding.extend(part.padding);
        self.unreadable.extend(part.unreadable);
        self.opaque.extend(part.opaque);
        self.accessed.extend(part.accessed);
        self.uses_gs |= part.uses_gs;
    }

    /// Whether a `switch` leads there.
    pub fn is_case(&self, address: u64) -> bool {
        self.cases.contains(address)
    }

    pub fn is_unreadable(&self, piece: &Piece) -> bool {
        self.unreadable.contains(&piece.addresses.start)
    }

    pub fn is_opaque(&self, piece: &Piece) -> bool {
        self.opaque.contains(&piece.addresses.start)
    }

    /// Whether a call or a jump leads into the middle of the instruction at these addresses.
    pub fn is_split(&self, instruction: Range<u64>) -> bool {
        let mut later = instruction.skip(1);
        later.any(|at| self.jump_targets.contains(at) || self.call_targets.contains(at))
    }

    /// Whether the module needs the register through which threads find their tables.
    pub fn takes_our_register(&self) -> bool {
        self.uses_gs
    }

    /// What the routines are told: here, whether they may use `wrgsbase`.
    pub fn uses_extension(&self) -> bool {
        may_use_segment_bases()
    }

    pub fn is_target(&self, address: u64) -> bool {
        self.jump_targets.contains(address) || self.fixed_targets.contains(address)
    }

    /// All of them, if `knows_branches_to` says so.
    pub fn branches_to(&self, address: u64) -> &[Branch] {
        branches_to(&self.found.branches, address)
    }

    pub fn knows_branches_to(&self, address: u64, piece: &Piece) -> bool {
        address - piece.addresses.start < ENTRY_ZONE || self.probed.contains(&piece.addresses.start)
    }

    pub fn is_accessed(&self, addresses: Range<u64>) -> bool {
        !within(&self.accessed, &addresses).is_empty()
    }
}

struct Reader<'a> {
    binary: &'a Binary,
    text: Range<u64>,
    /// Loaded where it was linked, so that any number may be an address.
    is_fixed: bool,
    probed: &'a FxHashSet<u64>,
}

impl Reader<'_> {
    fn read_job(&self, pieces: &[Piece], job: Range<usize>) -> Notes {
        let mut notes = Notes::default();
        let before = job.start.checked_sub(1).map(|index| &pieces[index]);
        let mut is_entered = before.is_some_and(|it| self.read(it, true, &mut Notes::default()));
        for (piece, index) in pieces[job.clone()].iter().zip(job) {
            is_entered = self.read(piece, is_entered, &mut notes);
            // Linkers align sections too.
            let gap =
                piece.addresses.end..pieces.get(index + 1).map_or(0, |next| next.addresses.start);
            let bytes = || self.binary.bytes_at(ModuleAddress(gap.start), gap.end - gap.start);
            let is_filler =
                |bytes: &[u8]| bytes.len() < 16 && bytes.iter().all(|it| [0, 0xcc].contains(it));
            if !is_entered && !gap.is_empty() && bytes().is_some_and(is_filler) {
                notes.padding.push(gap);
            }
        }
        notes
    }

    /// `is_entered` tells whether the piece before falls through into this one, and the result
    /// whether this one does.
    fn read(&self, piece: &Piece, is_entered: bool, notes: &mut Notes) -> bool {
        let Range { start, end } = piece.addresses;
        let bytes = self.binary.bytes_at(ModuleAddress(start), end - start).unwrap_or_default();
        let mut decoder = Decoder::with_ip(64, bytes, start, 0);
        let (mut last, mut instruction) = (Instruction::default(), Instruction::default());
        let (mut goes_on, mut padding) = (is_entered || piece.function.is_some(), None);
        let (mut points_inside, mut jumps_indirectly) = (false, false);
        let mut has_switched_stacks = false;
        let lengths = (notes.padding.len(), notes.found.indirect_jumps.len());
        // What belongs to no function may be data, which only its leading filler is not.
        let is_sure = |&padding: &u64| padding == start || piece.start != Evidence::None;
        while decoder.can_decode() {
            decoder.decode_out(&mut instruction);
            let address = instruction.ip();
            if is_filler(&instruction) {
                padding = padding.or((!goes_on).then_some(address));
                continue;
            }
            if is_odd(&instruction, self.binary) {
                // Some linkers pad with zeros.
                let is_zeros = bytes[(address - start) as usize..].iter().all(|&byte| byte == 0);
                if is_zeros && !goes_on {
                    padding = padding.or(Some(address));
                    break;
                }
                notes.unreadable.push(start);
                notes.padding.truncate(lengths.0);
                return true;
            }
            notes.after_filler.extend(padding.map(|_| address));
            notes.padding.extend(padding.take().filter(is_sure).map(|padding| padding..address));
            goes_on = continues(&instruction);
            if let Some(pointer) = self.note(&instruction, piece, notes) {
                points_inside |= start < pointer && pointer < end;
            }
            if instruction.flow_control() == FlowControl::IndirectBranch {
                jumps_indirectly = true;
                match self.is_table_jump(&instruction, &last, piece) {
                    true => notes.found.table_jumps.push(address),
                    false if has_switched_stacks => {}
                    false => notes.found.indirect_jumps.push(address),
                }
            }
            has_switched_stacks = goes_on && (has_switched_stacks || switches_stacks(&instruction));
            last = instruction;
        }
        if points_inside && jumps_indirectly {
            notes.opaque.push(start);
            notes.padding.truncate(lengths.0);
            notes.found.indirect_jumps.truncate(lengths.1);
        }
        notes.padding.extend(padding.filter(is_sure).map(|padding| padding..end));
        // A call at the very end of a function does not return.
        goes_on && !(last.mnemonic() == Mnemonic::Call && last.next_ip() == end)
    }

    /// Gives the address of code that the instruction loads, if it does.
    fn note(&self, instruction: &Instruction, piece: &Piece, notes: &mut Notes) -> Option<u64> {
        if let Some(to) = direct_target(instruction) {
            let branch = Branch { to, from: instruction.ip(), length: instruction.len() as u8 };
            if instruction.is_call_near() {
                notes.found.calls.push(branch);
                return None;
            }
            notes.jump_targets.push(to);
            if !(piece.addresses.start + ENTRY_ZONE..piece.addresses.end).contains(&to)
                || (!self.probed.is_empty() && self.probed.contains(&piece.addresses.start))
            {
                notes.found.branches.push(branch);
            }
            return None;
        }
        match instruction.mnemonic() {
            Mnemonic::Syscall => notes.found.syscalls.push(instruction.ip()),
            Mnemonic::Wrgsbase => notes.uses_gs = true,
            _ => {}
        }
        if let Some(address) = accessed_address(instruction) {
            if self.text.contains(&address) {
                notes.accessed.push(address);
            } else if instruction.memory_index() != Register::None {
                notes.tables.push(address);
            }
        }
        let is_load =
            instruction.mnemonic() == Mnemonic::Lea && instruction.is_ip_rel_memory_operand();
        let pointer = match instruction.op1_kind() {
            _ if is_load => instruction.ip_rel_memory_address(),
            OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64
                if self.is_fixed && instruction.mnemonic() == Mnemonic::Mov =>
            {
                instruction.immediate(1)
            }
            _ => return None,
        };
        // Assembly keeps its tables among the code.
        notes.tables.push(pointer);
        self.text.contains(&pointer).then(|| notes.pointed_to.push(pointer))?;
        is_load.then_some(pointer)
    }

    fn is_table_jump(&self, jump: &Instruction, before: &Instruction, piece: &Piece) -> bool {
        let is_notrack = jump.segment_prefix() == Register::DS;
        let adds_offset = before.mnemonic() == Mnemonic::Add
            && jump.op0_kind() == OpKind::Register
            && (before.op0_register(), before.op1_kind())
                == (jump.op0_register(), OpKind::Register);
        let table = accessed_address(jump).filter(|_| jump.memory_index() != Register::None);
        let first = table.and_then(|table| self.binary.bytes_at(ModuleAddress(table), 8));
        let leads_inside = |bytes: &[u8]| {
            let inside = piece.addresses.start + 1..piece.addresses.end;
            bytes.try_into().is_ok_and(|bytes| inside.contains(&u64::from_le_bytes(bytes)))
        };
        is_notrack || adds_offset || first.is_some_and(leads_inside)
    }

    /// Reads each as a table of offsets and as one of addresses, up to the next, and for as long as
    /// it leads into the code. Too many targets only cost a patch; too few would break the program.
    fn read_tables(&self, tables: &[u64], add: &mut dyn FnMut(u64, bool)) {
        let ends = tables.iter().skip(1).chain([&u64::MAX]);
        for (&table, &end) in tables.iter().zip(ends) {
            let bytes = |size| {
                let addresses = (table..end).step_by(size as usize);
                addresses
                    .map_while(move |address| self.binary.bytes_at(ModuleAddress(address), size))
            };
            let offsets = bytes(4).flat_map(<[u8; 4]>::try_from).map(i32::from_le_bytes);
            let relative = offsets.map(|offset| table.wrapping_add_signed(offset.into()));
            let absolute = bytes(8).flat_map(<[u8; 8]>::try_from).map(u64::from_le_bytes);
            let is_code = |address: &u64| self.text.contains(address);
            relative.take_while(is_code).for_each(|target| add(target, true));
            absolute.take_while(is_code).for_each(|target| add(target, false));
        }
    }
}

/// As `longjmp` and a scheduler of coroutines do, whose jumps are no calls.
fn switches_stacks(instruction: &Instruction) -> bool {
    instruction.op0_register() == Register::RSP
        && instruction.mnemonic() == Mnemonic::Mov
        && instruction.op1_register() != Register::RBP
}

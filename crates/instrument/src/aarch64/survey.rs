//! Reads all of a file's code once, for its branches and system calls. A patch covers one
//! instruction, so it does not matter where else control may arrive.

use std::ops::Range;

use arcprof_isa::aarch64::instruction::{
    Instruction, LINK_REGISTER, LONGEST_SEQUENCE, SIZE, exclusive_sequence,
};
use arcprof_profile::ModuleAddress;
use arcprof_symbols::Binary;
use arcprof_symbols::unwind::UnwindTable;
use rustc_hash::FxHashSet;

use super::code::{SP, added_immediate, code_in, literal_of, registers_of, straight_before};
use super::jump_tables::{self, Addresses};
use crate::address_set::AddressSet;
use crate::findings::{Findings, read_in_jobs};
use crate::flow::{Branch, branches_to};
use crate::pieces::{Evidence, Piece};

/// What is noted of the instructions, in order of address.
#[derive(Default)]
struct Notes {
    found: Findings,
    /// Literals, and exclusive sequences, which would fail for ever with our stores in them.
    fixed: Vec<Range<u64>>,
    jump_targets: Vec<u64>,
    table_targets: Vec<u64>,
    pointed_to: Vec<u64>,
    has_scalable_vectors: bool,
    streams: bool,
}

pub struct Survey {
    pub found: Findings,
    has_scalable_vectors: bool,
    /// Whether it enters SME's streaming mode, which any system call ends.
    pub streams: bool,
    pub call_targets: AddressSet,
    pub table_targets: AddressSet,
    pub taken_addresses: AddressSet,
    /// Of jumps, and the starts of functions.
    targets: AddressSet,
    fixed: AddressSet,
}

impl Survey {
    /// `probed` are the starts of the pieces of which all branches are wanted.
    pub fn of(
        binary: &Binary,
        _: &UnwindTable,
        pieces: &[Piece],
        probed: FxHashSet<u64>,
        lists_calls: bool,
    ) -> Self {
        let parts = read_in_jobs(pieces, |job| {
            let mut notes = Notes::default();
            for piece in &pieces[job] {
                notes.read(binary, piece, probed.contains(&piece.addresses.start));
            }
            notes
        });
        // Go has no such code, and its stacks have no room for those registers.
        let has_scalable_vectors = parts.iter().any(|part| part.has_scalable_vectors)
            && !binary.has_section(".go.buildinfo");
        let streams = parts.iter().any(|part| part.streams);
        let text = binary.text().start.0..binary.text().end.0;
        let [mut call_targets, mut table_targets, mut taken_addresses, mut targets, mut fixed] =
            std::array::from_fn(|_| AddressSet::new(&text));
        let mut found = Findings::default();
        for part in parts {
            part.found.calls.iter().for_each(|call| call_targets.insert(call.to));
            part.table_targets.iter().for_each(|&target| table_targets.insert(target));
            part.pointed_to.iter().for_each(|&target| taken_addresses.insert(target));
            let all = part.jump_targets.iter().chain(&part.table_targets);
            all.for_each(|&target| targets.insert(target));
            part.fixed.into_iter().flatten().for_each(|address| fixed.insert(address));
            found.append(part.found, lists_calls);
        }
        found.branches.sort_unstable();
        let starts = pieces.iter().filter(|piece| piece.start == Evidence::Certain);
        starts.for_each(|piece| targets.insert(piece.addresses.start));
        Self {
            found,
            has_scalable_vectors,
            streams,
            call_targets,
            table_targets,
            taken_addresses,
            targets,
            fixed,
        }
    }

    /// No compiler moves the cases of a `switch` out of their function here.
    pub fn is_case(&self, _address: u64) -> bool {
        false
    }

    pub fn is_unreadable(&self, piece: &Piece) -> bool {
        !piece.addresses.start.is_multiple_of(SIZE)
    }

    /// The patches take none.
    pub fn takes_our_register(&self) -> bool {
        false
    }

    /// What the routines are told: here, whether SVE's registers may be in use at a hook. A system
    /// call clears them.
    pub fn uses_extension(&self) -> bool {
        self.has_scalable_vectors && std::arch::is_aarch64_feature_detected!("sve")
    }

    pub fn is_target(&self, address: u64) -> bool {
        self.targets.contains(address) || self.call_targets.contains(address)
    }

    pub fn must_stay(&self, address: u64) -> bool {
        self.fixed.contains(address)
    }

    /// All of them, for a hook at an entry or in a probed piece.
    pub fn branches_to(&self, address: u64) -> &[Branch] {
        branches_to(&self.found.branches, address)
    }
}

impl Notes {
    fn read(&mut self, binary: &Binary, piece: &Piece, is_probed: bool) {
        const ENTER_STREAMING: u32 = 0xd503_437f;
        const ALSO_ZA: u32 = 0x400;
        let Range { start, end } = piece.addresses;
        let (code, mut addresses) = (code_in(binary, &piece.addresses), Addresses::default());
        for (index, &(from, word, instruction)) in code.iter().enumerate() {
            let branch = |to| Branch { to, from, length: SIZE as u8 };
            match instruction {
                Instruction::Call { target } => self.found.calls.push(branch(target)),
                // What belongs to no function may be data.
                Instruction::ConditionalBranch { target } if piece.function.is_none() => {
                    self.jump_targets.push(target);
                }
                Instruction::Branch { target } | Instruction::ConditionalBranch { target } => {
                    self.jump_targets.push(target);
                    if is_probed || !(start + 2 * SIZE..end).contains(&target) {
                        self.found.branches.push(branch(target));
                    }
                }
                Instruction::IndirectBranch { register, .. } if register != LINK_REGISTER => {
                    let jump = (&code[..index], register);
                    match jump_tables::targets(binary, &piece.addresses, jump, &addresses) {
                        Some(targets) => {
                            self.table_targets.extend(targets);
                            self.found.table_jumps.push(from);
                        }
                        None if has_switched_stacks(binary, from) => {}
                        None => self.found.indirect_jumps.push(from),
                    }
                }
                Instruction::Syscall => self.found.syscalls.push(from),
                Instruction::LoadLiteral { .. } => self.fixed.extend(literal_of(instruction)),
                Instruction::LoadExclusive => {
                    let length = (end - from).min(LONGEST_SEQUENCE as u64);
                    let bytes = binary.bytes_at(ModuleAddress(from), length).unwrap_or_default();
                    let sequence = exclusive_sequence(bytes, from);
                    // The load may have a hook, whose trampoline then runs the whole sequence.
                    self.fixed.extend(sequence.map(|it| from + SIZE..it.addresses.end));
                }
                Instruction::Address { register, value } => {
                    let is_page = word >> 31 != 0;
                    self.pointed_to.extend((!is_page).then_some(value));
                    // The register of a table is often used again for the base of its offsets.
                    if is_page || !piece.addresses.contains(&value) {
                        addresses[usize::from(register)] = Some(value);
                    }
                }
                _ => {
                    if let Some(offset) = added_immediate(word)
                        && let [to, source, _] = registers_of(word)
                        && let Some(page) = addresses[usize::from(source)]
                        && page & 0xfff == 0
                    {
                        addresses[usize::from(to)] = Some(page.wrapping_add(offset));
                        self.pointed_to.push(page.wrapping_add(offset));
                    }
                    self.has_scalable_vectors |= word >> 25 & 15 == 2;
                    self.streams |= word & !ALSO_ZA == ENTER_STREAMING;
                }
            }
        }
    }
}

/// As `longjmp` and a scheduler of coroutines do, whose jumps are no calls.
fn has_switched_stacks(binary: &Binary, jump: u64) -> bool {
    const FRAME_POINTER: u8 = 29;
    straight_before(binary, jump).any(|(_, word, _)| {
        let [to, source, _] = registers_of(word);
        added_immediate(word) == Some(0) && to == SP && source != FRAME_POINTER
    })
}

//! Finds room for the jumps to trampolines.
//!
//! A *window* is a run of instructions that a trampoline executes instead. Only its first bytes are
//! overwritten, and control must never arrive among those but at the first.

mod hops;

use std::collections::BTreeMap;
use std::ops::Range;

use arcprof_isa::x86_64::instruction::{continues, instructions};
use arcprof_symbols::Binary;
use iced_x86::{FlowControl, Instruction, Mnemonic, Register};

use crate::arena::PAGE;
use crate::flow::{Branch, Constants, Flow, Interest};
use crate::native::backwards::Backwards;
use crate::native::code::{distance_size, flow_of};
use crate::native::survey::Survey;
use crate::pieces::{Piece, piece_at};
use crate::ranges::{joined, overlap};

pub const JUMP_SIZE: u64 = 5;
pub const SHORT_JUMP_SIZE: u64 = 2;
const LONGEST_INSTRUCTION: u64 = 15;
/// A window grows by at most this to take in another instruction.
const LONGEST_EXTENSION: u64 = 24;

/// How control gets from a window to its trampoline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Jump,
    /// A short jump to a near one, which lies in padding at this address.
    Hop(u64),
    /// The same for a function of one byte. The distance is the first byte of the next one's jump.
    OverlappingHop(u64),
    /// A jump after a prefix that means nothing, except to the `OverlappingHop` before it.
    PrefixedJump(u8),
    /// The window ends in a call, and is replaced by one call that returns to the same address. That
    /// keeps shadow stacks and the processor's prediction of returns right.
    Call,
}

#[derive(Clone, Debug)]
pub struct Window {
    pub addresses: Range<u64>,
    pub form: Form,
    /// Whether jumps led into the bytes that it overwrites. It is written after those are changed.
    pub was_jumped_into: bool,
}

impl Window {
    pub fn overwritten(&self) -> Range<u64> {
        let start = self.addresses.start;
        match self.form {
            Form::Jump => start..start + JUMP_SIZE,
            Form::Hop(_) => start..start + SHORT_JUMP_SIZE,
            Form::OverlappingHop(_) => start..start + 1,
            Form::PrefixedJump(_) => start..start + 1 + JUMP_SIZE,
            Form::Call => self.addresses.clone(),
        }
    }

    fn end(&self) -> u64 {
        self.addresses.end.max(self.overwritten().end)
    }
}

pub struct Windows<'a> {
    pub binary: &'a Binary,
    pub pieces: &'a [Piece],
    survey: &'a Survey,
    /// In order.
    immovable: Vec<Range<u64>>,
    /// Whether a call may be replaced by a push and a jump, which a shadow stack would not take.
    may_emulate_calls: bool,
    /// A patch that lies in one page is written whole or not at all, even if we are killed.
    keeps_within_pages: bool,
    /// Go parks preempted goroutines on stacks of its own, where we cannot move them out of a window.
    spares_instructions: bool,
    /// Threads may be in the trampolines of the windows so far, so what those lead to must stay.
    only_adds: bool,
    /// What never runs, in order. No window starts there, since it may hold hops.
    filler: Vec<Range<u64>>,
    /// What of that is still free, by its start.
    padding: BTreeMap<u64, u64>,
    pub windows: BTreeMap<u64, Window>,
    /// The branches that stay where they are with a new target, each with its hop if it is short.
    pub retargeted: BTreeMap<u64, (Branch, Option<u64>)>,
    pub code: Backwards<'a>,
    pub constants: Constants,
}

/// What a window may do besides.
#[derive(Clone, Copy, Default)]
struct Licence {
    hop: bool,
    /// It starts a function, so it may end in a call, and hold several instructions of opaque code.
    entry: bool,
    /// End in a call.
    call: bool,
    /// Have the jumps into it redirected.
    redirect: bool,
    /// Be bypassed by jumps to the instructions that it leaves whole.
    bypass: bool,
}

impl<'a> Windows<'a> {
    pub fn new(
        binary: &'a Binary,
        pieces: &'a [Piece],
        survey: &'a Survey,
        immovable: Vec<Range<u64>>,
        is_running: bool,
    ) -> Self {
        let unreached = joined(survey.padding.clone()).into_iter().map(|filler| {
            filler.start..filler.clone().find(|&at| survey.is_target(at)).unwrap_or(filler.end)
        });
        let mut windows = Self {
            binary,
            pieces,
            survey,
            immovable: joined(immovable),
            may_emulate_calls: !may_have_shadow_stack(binary),
            keeps_within_pages: is_running,
            spares_instructions: is_running && binary.has_section(".go.buildinfo"),
            only_adds: false,
            filler: unreached.filter(|filler| !filler.is_empty()).collect(),
            padding: BTreeMap::new(),
            windows: BTreeMap::new(),
            retargeted: BTreeMap::new(),
            code: Backwards::new(binary, pieces),
            constants: Constants::default(),
        };
        let free = windows.filler.iter().filter(|&filler| windows.may_change(filler.clone()));
        windows.padding = free.map(|filler| (filler.start, filler.end)).collect();
        windows
    }

    pub fn window_at(&self, address: u64) -> Option<&Window> {
        let (_, window) = self.windows.range(..=address).next_back()?;
        window.addresses.contains(&address).then_some(window)
    }

    pub fn is_displaced(&self, address: u64) -> bool {
        self.window_at(address).is_some()
    }

    /// Whether a jump can enter the trampoline after its count.
    pub fn has_body(&self, hook: u64) -> bool {
        self.window_at(hook).is_some_and(|window| window.form != Form::Call)
    }

    /// Any instruction may have a hook.
    pub fn place_of_probe(&self, address: u64) -> Result<u64, &'static str> {
        Ok(address)
    }

    pub fn flow_before(&mut self, address: u64) -> Option<Flow> {
        self.code.before(address).next().as_ref().map(flow_of)
    }

    /// Sees to it that a trampoline ends at the system call.
    pub fn displace_for_syscall(&mut self, address: u64, interest: Interest) -> bool {
        (self.displace_before(address)
            || (interest == Interest::Possible && self.displace_first_way_to(address)))
            && self.window_at(address - 1).is_some_and(|it| it.addresses.end == address)
    }

    /// The usual case: a jump that takes nothing from other functions.
    pub fn displace_entry_plainly(&mut self, address: u64) -> bool {
        self.open(address, address, Licence { entry: true, ..Licence::default() })
    }

    pub fn displace_entry(&mut self, address: u64) -> bool {
        let open = |windows: &mut Self, hop, redirect| {
            windows.open(
                address,
                address,
                Licence { hop, entry: true, redirect, ..Licence::default() },
            )
        };
        self.window_at(address).is_some()
            || open(self, false, true)
            || self.with_hop(address, |it| open(it, true, false) || open(it, true, true))
            || self.displace_last_byte(address)
    }

    /// Sees to it that the instruction at `address` runs only in a trampoline.
    pub fn displace(&mut self, address: u64) -> bool {
        self.window_at(address).is_some()
            || self.extend(address)
            || self.open_around(address, false)
            || self.with_hop(address, |windows| windows.open_around(address, true))
    }

    /// The same by any means, for the few instructions that have a probe.
    pub fn displace_for_probe(&mut self, address: u64) -> bool {
        let before = self.code.before(address).take(JUMP_SIZE as usize);
        let leading = before.take_while(|it| is_movable(it) && continues(it)).map(|it| it.ip());
        let starts: Vec<_> = [address].into_iter().chain(leading).collect();
        let open = |windows: &mut Self, hop, redirect: bool| {
            let licence = Licence { hop, redirect, call: true, ..Licence::default() };
            !(redirect && windows.only_adds)
                && starts.iter().any(|&start| windows.open(start, address, licence))
        };
        self.window_at(address).is_some()
            || self.extend(address)
            || open(self, false, false)
            || open(self, false, true)
            || self.with_hop(address, |it| open(it, true, false) || open(it, true, true))
    }

    pub fn only_add(&mut self) {
        self.only_adds = true;
    }

    /// Sees to it that a trampoline runs just before the instruction at `address`, which stays.
    fn displace_before(&mut self, address: u64) -> bool {
        let before = self.leading_to(address).first().copied();
        before.is_some_and(|before| self.displace(before))
    }

    /// Sees to it that the branch can be given another target.
    pub fn redirect(&mut self, branch: Branch) -> bool {
        if self.window_at(branch.from).is_some() || self.retargeted.contains_key(&branch.from) {
            return true;
        }
        let end = branch.from + u64::from(branch.length);
        if !self.may_change(branch.from..end)
            || !self.is_readable(branch.from)
            || self.survey.is_split(branch.from..end)
        {
            return false;
        }
        let distance_size = distance_size(self.binary, branch);
        if distance_size == 4 && self.is_whole(end - 4..end) {
            self.retargeted.insert(branch.from, (branch, None));
            return true;
        }
        if self.extend(branch.from) || self.open_around(branch.from, false) {
            return true;
        }
        distance_size == 1
            && self.with_hop(branch.from, |windows| {
                let Some(hop) = windows.find_hop(end, 0..0) else { return false };
                windows.take_padding(hop..hop + JUMP_SIZE);
                windows.retargeted.insert(branch.from, (branch, Some(hop)));
                true
            })
    }

    /// The same, but only for control that falls through from a little further up. That serves for
    /// a loop around `exit`.
    fn displace_first_way_to(&mut self, address: u64) -> bool {
        let before = self.code.before(address).take(JUMP_SIZE as usize);
        let plain =
            before.take_while(|instruction| instruction.flow_control() == FlowControl::Next);
        let starts: Vec<_> = plain.map(|it| it.ip()).collect();
        let licence = Licence { bypass: true, ..Licence::default() };
        starts.iter().any(|&start| self.open(start, starts[0], licence))
    }

    /// The few instructions before `address` through which every way to it leads, the nearest first.
    fn leading_to(&mut self, address: u64) -> Vec<u64> {
        let survey = self.survey;
        let before = self.code.before(address).take(JUMP_SIZE as usize);
        let leading = before.take_while(|instruction| {
            is_movable(instruction)
                && continues(instruction)
                && !survey.is_target(instruction.next_ip())
        });
        leading.map(|it| it.ip()).collect()
    }

    fn open_around(&mut self, address: u64, hop: bool) -> bool {
        let mut starts = [address].into_iter().chain(self.leading_to(address));
        starts.any(|start| self.open(start, address, Licence { hop, ..Licence::default() }))
    }

    /// Lets the window before `address` grow over it.
    fn extend(&mut self, address: u64) -> bool {
        let Some((&start, window)) = self.windows.range(..address).next_back() else {
            return false;
        };
        let Some(piece) = piece_at(self.pieces, start) else { return false };
        let old_end = window.addresses.end;
        if address - old_end > LONGEST_EXTENSION || self.survey.is_opaque(piece) {
            return false;
        }
        for instruction in instructions(self.binary, &(start..piece.addresses.end)) {
            let is_new = instruction.ip() >= old_end;
            let is_reached = is_new && bytes_of(&instruction).any(|at| self.survey.is_target(at));
            if is_reached || !is_movable(&instruction) || instruction.ip() > address {
                break;
            }
            if instruction.ip() == address && self.may_change(old_end..instruction.next_ip()) {
                self.windows.entry(start).and_modify(|it| it.addresses.end = instruction.next_ip());
                return true;
            }
            if !continues(&instruction) {
                break;
            }
        }
        false
    }

    /// Makes a window from `start` that holds the instruction at `through`.
    fn open(&mut self, start: u64, through: u64, licence: Licence) -> bool {
        let Some((window, inbound)) = self.fit(start, through, licence) else { return false };
        self.take_padding(window.addresses.end..window.end());
        if let Form::Hop(hop) = window.form {
            self.take_padding(hop..hop + JUMP_SIZE);
        }
        self.windows.insert(start, window);
        let is_redirected = inbound.into_iter().all(|branch| self.redirect(branch));
        if !is_redirected {
            self.windows.remove(&start);
        }
        is_redirected
    }

    /// The window, and the branches that must be redirected for it.
    fn fit(&self, start: u64, through: u64, licence: Licence) -> Option<(Window, Vec<Branch>)> {
        let is_filler = overlap(&self.filler, &(start..start + 1));
        let piece = piece_at(self.pieces, start).filter(|_| !is_filler)?;
        let size = if licence.hop { SHORT_JUMP_SIZE } else { JUMP_SIZE };
        let (mut end, mut inbound, mut has_branch, mut form) =
            (start, Vec::new(), false, Form::Jump);
        let (mut last, mut may_call) = (Instruction::default(), licence.entry || licence.call);
        for instruction in instructions(self.binary, &(start..piece.addresses.end)) {
            let (address, is_call) = (instruction.ip(), instruction.mnemonic() == Mnemonic::Call);
            let is_split = self.survey.is_split(bytes_of(&instruction));
            if is_split || !(is_movable(&instruction) || (is_call && may_call)) {
                return None;
            }
            if self.spares_instructions && address > start && !is_go_stack_check(&last) {
                return None;
            }
            if address > start
                && self.survey.is_target(address)
                && !(licence.bypass && address >= start + size)
            {
                let is_known = self.survey.knows_branches_to(address, piece)
                    && !self.survey.fixed_targets.contains(address);
                (licence.redirect && is_known).then_some(())?;
                inbound.extend(self.survey.branches_to(address));
            }
            (end, last) = (instruction.next_ip(), instruction);
            if is_call {
                (end - start >= size).then_some(())?;
                let is_replaceable = !licence.hop && end - start <= LONGEST_INSTRUCTION;
                if is_replaceable && !has_branch && inbound.is_empty() {
                    form = Form::Call;
                } else if !self.may_emulate_calls {
                    return None;
                }
            }
            // Inline assembly steps over the red zone before it calls, and our call would come sooner.
            may_call &= licence.entry || instruction.op0_register() != Register::RSP;
            has_branch |= instruction.flow_control() == FlowControl::ConditionalBranch;
            if (end - start >= size && address >= through) || !continues(&instruction) {
                break;
            }
        }
        let is_padded = || self.padding.get(&end).is_some_and(|&limit| limit >= start + size);
        (last.ip() >= through && (end - start >= size || is_padded())).then_some(())?;
        (licence.entry || !self.survey.is_opaque(piece) || last.ip() == start).then_some(())?;
        if licence.hop {
            form = Form::Hop(self.find_hop(start + size, start..start + size)?);
        }
        let window = Window { addresses: start..end, form, was_jumped_into: !inbound.is_empty() };
        let is_possible = self.is_readable(start)
            && self.may_change(start..window.end())
            && self.is_whole(window.overwritten());
        is_possible.then_some((window, inbound))
    }

    fn may_change(&self, addresses: Range<u64>) -> bool {
        let window = self.windows.range(..addresses.end).next_back();
        window.is_none_or(|(_, window)| window.end() <= addresses.start)
            && !overlap(&self.immovable, &addresses)
            && !self.survey.is_accessed(addresses)
    }

    fn is_whole(&self, addresses: Range<u64>) -> bool {
        !self.keeps_within_pages || addresses.start / PAGE == (addresses.end - 1) / PAGE
    }

    fn is_readable(&self, address: u64) -> bool {
        let piece = piece_at(self.pieces, address);
        piece.is_some_and(|piece| !self.survey.is_unreadable(piece))
    }
}

/// `cmp rsp, [r14 + 16]`, after which a goroutine is never preempted.
fn is_go_stack_check(instruction: &Instruction) -> bool {
    instruction.mnemonic() == Mnemonic::Cmp
        && (instruction.op0_register(), instruction.memory_base()) == (Register::RSP, Register::R14)
}

fn bytes_of(instruction: &Instruction) -> Range<u64> {
    instruction.ip()..instruction.next_ip()
}

/// A system call stays, since a thread that is cancelled in it must be unwound from there, and so
/// does whatever is meant to raise a signal.
fn is_movable(instruction: &Instruction) -> bool {
    match instruction.flow_control() {
        FlowControl::Next | FlowControl::Return => true,
        FlowControl::ConditionalBranch => instruction.is_jcc_short_or_near(),
        FlowControl::UnconditionalBranch => instruction.is_jmp_short_or_near(),
        FlowControl::IndirectBranch => instruction.is_jmp_near_indirect(),
        FlowControl::Exception => instruction.mnemonic() == Mnemonic::Ud2,
        _ => false,
    }
}

/// A process gets a shadow stack only if all its modules are marked for one.
fn may_have_shadow_stack(binary: &Binary) -> bool {
    const X86_FEATURES: u32 = 0xc000_0002;
    const SHADOW_STACK: u32 = 2;
    let Some((_, note)) = binary.section(".note.gnu.property") else { return false };
    let words: Vec<_> = note.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).collect();
    words.windows(3).any(|it| it[..2] == [X86_FEATURES, 4] && it[2] & SHADOW_STACK != 0)
}

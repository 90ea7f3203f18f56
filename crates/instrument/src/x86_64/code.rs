//! What planning asks about a module's instructions.

use std::ops::Range;

use arcprof_isa::x86_64::instruction::{continues, decode, direct_target, instructions, is_filler};
use arcprof_isa::x86_64::registers::SP;
use arcprof_profile::ModuleAddress;
use arcprof_symbols::Binary;
use iced_x86::{Decoder, FlowControl, Instruction, Mnemonic, OpKind, Register, RflagsBits};

use crate::flow::{Branch, Flow, FlowKind};
use crate::pieces::Piece;

/// The address of a function's frame at its entry and its exits: `rsp + 8`.
pub const FRAME_AT_ENTRY: (u16, i32) = (SP, 8);
/// The kernel requires this before each abort handler, in any process in which glibc has registered.
pub const RSEQ_SIGNATURE: u32 = 0x5305_3053;

/// What counting at an entry must keep, besides the registers.
pub struct Care {
    /// As in a part of a function that only looks like one, or in Go's `asyncPreempt`.
    pub keeps_flags: bool,
    /// Without its symbol, the unlikely part of a leaf function cannot be told from a function.
    pub keeps_red_zone: bool,
}

impl Care {
    pub fn of(binary: &Binary, piece: &Piece, is_surely_function: bool) -> Self {
        Self { keeps_flags: reads_flags(binary, piece), keeps_red_zone: !is_surely_function }
    }
}

/// Whether it reads a status flag that it has not set. No function that follows the ABI does.
fn reads_flags(binary: &Binary, piece: &Piece) -> bool {
    const FEW: usize = 8;
    use RflagsBits as Bits;
    let mut unset = Bits::OF | Bits::SF | Bits::ZF | Bits::AF | Bits::CF | Bits::PF;
    for instruction in instructions(binary, &piece.addresses).take(FEW) {
        if instruction.rflags_read() & unset != 0 {
            return true;
        }
        unset &= !instruction.rflags_modified();
        if unset == 0 || !continues(&instruction) || instruction.mnemonic() == Mnemonic::Call {
            break;
        }
    }
    false
}

pub fn flow_of(instruction: &Instruction) -> Flow {
    let target = direct_target(instruction);
    let kind = match instruction.flow_control() {
        _ if instruction.mnemonic() == Mnemonic::Call => FlowKind::Call,
        FlowControl::Return => FlowKind::Return,
        FlowControl::IndirectBranch => FlowKind::IndirectJump,
        FlowControl::UnconditionalBranch => FlowKind::Jump,
        _ if !continues(instruction) => FlowKind::Trap,
        _ if target.is_some() => FlowKind::ConditionalJump,
        _ => FlowKind::Next,
    };
    Flow { address: instruction.ip(), next: instruction.next_ip(), kind, target }
}

/// Without filler.
pub fn flows<'a>(binary: &'a Binary, at: &Range<u64>) -> impl Iterator<Item = Flow> + use<'a> {
    instructions(binary, at).filter(|it| !is_filler(it)).map(|it| flow_of(&it))
}

pub fn flow_at(binary: &Binary, address: u64) -> Option<Flow> {
    instruction_at(binary, address).map(|it| flow_of(&it))
}

fn instruction_at(binary: &Binary, address: u64) -> Option<Instruction> {
    let bytes = (1..=15).rev().find_map(|length| binary.bytes_at(ModuleAddress(address), length));
    bytes.map(|bytes| decode(bytes, address))
}

/// An indirect call must land on the `endbr64`, so that stays if it can.
pub fn hook_address(binary: &Binary, piece: &Piece) -> u64 {
    let first = instructions(binary, &piece.addresses).next();
    let pad = first.filter(|it| it.mnemonic() == Mnemonic::Endbr64);
    pad.map(|it| it.next_ip())
        .filter(|it| piece.addresses.contains(it))
        .unwrap_or(piece.addresses.start)
}

/// Unwinders know a signal frame by these very bytes. Its unwind entry starts a byte early.
pub fn is_signal_return(binary: &Binary, address: u64) -> bool {
    /// `mov rax, 15; syscall`
    const CODE: &[u8] = b"\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05";
    let bytes = |skip| binary.bytes_at(ModuleAddress(address + skip), CODE.len() as u64);
    [0, 1].into_iter().any(|skip| bytes(skip) == Some(CODE))
}

/// Here the call-frame information of epilogues can be trusted.
pub fn has_just_left_frame(_: &Binary, _address: u64) -> bool {
    false
}

/// If the piece starts with a load and a return, the address after them.
pub fn after_lone_load(binary: &Binary, piece: &Piece) -> Option<u64> {
    let mut code = instructions(binary, &piece.addresses);
    let (load, last) = code.next().zip(code.next())?;
    (load.op1_kind() == OpKind::Memory && last.flow_control() == FlowControl::Return)
        .then(|| last.next_ip())
}

pub fn slot_of_stub(binary: &Binary, stub: &Range<u64>) -> Option<u64> {
    let jump = instructions(binary, stub).find(|it| it.flow_control() != FlowControl::Next)?;
    jump.is_ip_rel_memory_operand().then(|| jump.ip_rel_memory_address())
}

/// Whether the indirect jump is like the one by which a loader goes on to a function that it has bound.
pub fn may_end_binding(binary: &Binary, address: u64) -> bool {
    instruction_at(binary, address).is_some_and(|jump| jump.op0_register() == Register::R11)
}

/// Takes from the `ends` of signatures those that are only numbers, as in the code that registers one.
pub fn keep_signatures(binary: &Binary, piece: &Piece, ends: &mut Vec<u64>) {
    let is_number =
        |kind| matches!(kind, OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64);
    let code = std::iter::once_with(|| instructions(binary, &piece.addresses));
    let mut code = code.flatten().peekable();
    ends.retain(|&end| {
        while code.next_if(|instruction| instruction.next_ip() < end).is_some() {}
        !code.peek().is_some_and(|it| it.ip() < end - 4 && it.op_kinds().any(is_number))
    });
}

/// How many bytes at the end of a direct branch are its distance. Prefixes may make any branch long.
pub fn distance_size(binary: &Binary, branch: Branch) -> usize {
    let bytes = binary.bytes_at(ModuleAddress(branch.from), branch.length.into());
    let mut decoder = Decoder::new(64, bytes.unwrap_or_default(), 0);
    let instruction = decoder.decode();
    decoder.get_constant_offsets(&instruction).immediate_size()
}

/// Whether programs may run `wrgsbase` and `rdfsbase`, as they may from Linux 5.9.
pub fn may_use_segment_bases() -> bool {
    const HWCAP2_FSGSBASE: u64 = 2;
    // SAFETY: it only reads our own auxiliary vector.
    unsafe { libc::getauxval(libc::AT_HWCAP2) & HWCAP2_FSGSBASE != 0 }
}

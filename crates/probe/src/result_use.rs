//! Whether anything reads a function's result.
//!
//! A compiler that sees all calls of a function stops computing a result that none of them uses,
//! and the debug information does not say so.

use arcprof_isa::aarch64::instruction::{Instruction, SIZE, decode, decode_all, words};
use arcprof_isa::aarch64::operands::{may_use_vector, operands};
use arcprof_profile::ModuleAddress;
use iced_x86::{Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, OpAccess, Register};
use rustc_hash::FxHashSet;

use crate::arch::Arch;
use crate::module::Module;

const MOST_INSTRUCTIONS: usize = 200;
const CALL: u8 = 0xe8;
const JUMP: u8 = 0xe9;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Use {
    Ignored,
    Unknown,
    Read,
}

/// What an instruction means for a result that is in its register.
enum Effect {
    Settles(Use),
    /// The result is still there at these addresses.
    Leads(Vec<u64>),
}

/// Everything in the code that reads as a direct call or jump: (target, address after, is a call).
fn branches(module: &Module) -> Vec<(u64, u64, bool)> {
    let text = module.binary.text();
    let code = module.binary.bytes_at(text.start, text.end.0 - text.start.0).unwrap_or_default();
    let x86 = |at: usize| {
        let (after, distance) =
            (text.start.0 + at as u64 + 5, i32::from_le_bytes(*code[at + 1..].first_chunk()?));
        Some((after.wrapping_add_signed(distance.into()), after, code[at] == CALL))
    };
    let aarch64 = |(at, _, instruction)| match instruction {
        Instruction::Call { target } => Some((target, at + SIZE, true)),
        Instruction::Branch { target } => Some((target, at + SIZE, false)),
        _ => None,
    };
    let mut found: Vec<_> = match module.arch {
        Arch::Aarch64 => decode_all(code, text.start.0).filter_map(aarch64).collect(),
        _ => memchr::memchr2_iter(CALL, JUMP, code).filter_map(x86).collect(),
    };
    found.retain(|(target, ..)| module.is_code(*target));
    found.sort_unstable();
    found
}

/// A function that is never called directly is called through a pointer, and keeps its result.
pub fn of(module: &Module, entry: u64, is_float: bool) -> Use {
    let all = module.branches.get_or_init(|| branches(module));
    let here = all[all.partition_point(|it| it.0 < entry)..].iter().take_while(|it| it.0 == entry);
    let uses = here.map(
        |&(_, after, is_call)| {
            if is_call { after_call(module, after, is_float) } else { Use::Unknown }
        },
    );
    uses.max().unwrap_or(Use::Read)
}

/// Follows each path until the result's register is read or overwritten.
fn after_call(module: &Module, start: u64, is_float: bool) -> Use {
    let (mut paths, mut seen, mut verdict) = (vec![start], FxHashSet::default(), Use::Ignored);
    let effect = if module.arch == Arch::Aarch64 { aarch64_effect } else { x86_effect };
    while let Some(address) = paths.pop() {
        let code = module.binary.bytes_at(ModuleAddress(address), 15);
        let Some(code) = code.filter(|_| seen.len() < MOST_INSTRUCTIONS) else {
            return Use::Unknown;
        };
        if !seen.insert(address) {
            continue;
        }
        match effect(code, address, is_float) {
            Effect::Settles(Use::Read) => return Use::Read,
            Effect::Settles(used) => verdict = verdict.max(used),
            Effect::Leads(next) => paths.extend(next),
        }
    }
    verdict
}

fn x86_effect(code: &[u8], address: u64, is_float: bool) -> Effect {
    let register = if is_float { Register::ZMM0 } else { Register::RAX };
    let instruction = Decoder::with_ip(64, code, address, DecoderOptions::NONE).decode();
    let mut factory = InstructionInfoFactory::new();
    let used = factory.info(&instruction).used_registers().iter();
    let accesses: Vec<_> =
        used.filter(|it| it.register().full_register() == register).map(|it| it.access()).collect();
    let (next, target) = (instruction.next_ip(), instruction.near_branch_target());
    match instruction.flow_control() {
        _ if accesses.iter().any(|access| *access != OpAccess::Write) => Effect::Settles(Use::Read),
        _ if !accesses.is_empty() => Effect::Settles(Use::Ignored),
        FlowControl::Next => Effect::Leads(vec![next]),
        FlowControl::UnconditionalBranch => Effect::Leads(vec![target]),
        FlowControl::ConditionalBranch => Effect::Leads(vec![next, target]),
        // The next call overwrites rax, but may take xmm0 as its argument.
        FlowControl::Call | FlowControl::IndirectCall if !is_float => Effect::Settles(Use::Ignored),
        _ => Effect::Settles(Use::Unknown),
    }
}

/// The result is in `x0` or `v0`, where the next call may take it as its argument.
fn aarch64_effect(code: &[u8], address: u64, is_float: bool) -> Effect {
    let word = words(code).next().unwrap_or(0);
    let (instruction, next) = (decode(word, address), address + SIZE);
    match (operands(word), instruction) {
        _ if is_float && may_use_vector(word, 0) => Effect::Settles(Use::Unknown),
        (None, _) if !is_float => Effect::Settles(Use::Unknown),
        (Some(used), _) if !is_float && used.reads & 1 != 0 => Effect::Settles(Use::Read),
        (Some(used), _) if !is_float && used.writes & 1 != 0 => Effect::Settles(Use::Ignored),
        (_, Instruction::Branch { target }) => Effect::Leads(vec![target]),
        (_, Instruction::ConditionalBranch { target }) => Effect::Leads(vec![next, target]),
        (_, Instruction::Call { .. } | Instruction::IndirectCall { .. }) => {
            Effect::Settles(Use::Unknown)
        }
        _ if instruction.continues() => Effect::Leads(vec![next]),
        _ => Effect::Settles(Use::Unknown),
    }
}

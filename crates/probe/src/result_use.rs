//! Whether anything reads a function's result.
//!
//! A compiler that sees all calls of a function stops computing a result that none of them uses,
//! and the debug information does not say so.

use arcprof_profile::ModuleAddress;
use iced_x86::{Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, OpAccess, Register};
use rustc_hash::FxHashSet;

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

/// Everything in x86-64 code that reads as a direct call or jump: (target, address after, is a call).
fn branches(module: &Module) -> Vec<(u64, u64, bool)> {
    let text = module.binary.text();
    let code = module.binary.bytes_at(text.start, text.end.0 - text.start.0).unwrap_or_default();
    let found = memchr::memchr2_iter(CALL, JUMP, code).filter_map(|at| {
        let (after, distance) =
            (text.start.0 + at as u64 + 5, i32::from_le_bytes(*code[at + 1..].first_chunk()?));
        Some((after.wrapping_add_signed(distance.into()), after, code[at] == CALL))
    });
    let mut found: Vec<_> = found.filter(|(target, ..)| module.is_code(*target)).collect();
    found.sort_unstable();
    found
}

/// A function that is never called directly is called through a pointer, and keeps its result.
pub fn of(module: &Module, entry: u64, is_float: bool) -> Use {
    let register = if is_float { Register::ZMM0 } else { Register::RAX };
    let all = module.branches.get_or_init(|| branches(module));
    let here = all[all.partition_point(|it| it.0 < entry)..].iter().take_while(|it| it.0 == entry);
    let uses = here.map(
        |&(_, after, is_call)| {
            if is_call { after_call(module, after, register) } else { Use::Unknown }
        },
    );
    uses.max().unwrap_or(Use::Read)
}

/// Follows each path until `register` is read or overwritten.
fn after_call(module: &Module, start: u64, register: Register) -> Use {
    let (mut paths, mut seen, mut verdict) = (vec![start], FxHashSet::default(), Use::Ignored);
    let mut factory = InstructionInfoFactory::new();
    while let Some(address) = paths.pop() {
        let code = module.binary.bytes_at(ModuleAddress(address), 15);
        let Some(code) = code.filter(|_| seen.len() < MOST_INSTRUCTIONS) else {
            return Use::Unknown;
        };
        if !seen.insert(address) {
            continue;
        }
        let instruction = Decoder::with_ip(64, code, address, DecoderOptions::NONE).decode();
        let used = factory.info(&instruction).used_registers().iter();
        let accesses: Vec<_> = used
            .filter(|it| it.register().full_register() == register)
            .map(|it| it.access())
            .collect();
        if accesses.iter().any(|access| *access != OpAccess::Write) {
            return Use::Read;
        }
        match instruction.flow_control() {
            _ if !accesses.is_empty() => {}
            FlowControl::Next => paths.push(instruction.next_ip()),
            FlowControl::UnconditionalBranch => paths.push(instruction.near_branch_target()),
            FlowControl::ConditionalBranch => {
                paths.extend([instruction.next_ip(), instruction.near_branch_target()])
            }
            // The next call overwrites rax, but may take xmm0 as its argument.
            FlowControl::Call | FlowControl::IndirectCall if register == Register::RAX => {}
            _ => verdict = Use::Unknown,
        }
    }
    verdict
}

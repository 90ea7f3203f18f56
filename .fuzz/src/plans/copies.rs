//! The translations of `step`.

use std::sync::Arc;

use arcprof_instrument::pieces::check_span;
use arcprof_instrument::ranges::{joined, overlap};
use arcprof_step::Rehearsal;
use arcprof_symbols::Binary;

use super::code::{IS_AARCH64, Memory};

const BIAS: u64 = 1 << 40;
/// A copy takes several bytes for each address, even in a gap between segments.
const LONGEST_TEXT: u64 = 1 << 20;

/// The scope is so many 256ths of the code. A `length` of 0 is all the rest.
pub fn check(binary: &Arc<Binary>, first: u8, length: u8) {
    let text = binary.text().start.0..binary.text().end.0;
    if text.end - text.start > LONGEST_TEXT && check_span(binary).is_ok() {
        return;
    }
    let part = |parts: u8| (text.end - text.start) / 256 * u64::from(parts);
    let start = text.start + part(first);
    let end = if length == 0 { text.end } else { start.saturating_add(part(length)) };
    let Some(Rehearsal { patches, arena, code, entries }) =
        Rehearsal::new(binary, start..end, BIAS)
    else {
        return;
    };

    let (original, mut memory) = (Memory::of(binary, BIAS), Memory::of(binary, BIAS));
    let mut overwritten = Vec::new();
    for (address, bytes) in patches.iter().filter(|(_, bytes)| !bytes.is_empty()) {
        let end = address + bytes.len() as u64;
        memory.write(*address, bytes);
        if arena.contains(address) {
            assert!(end <= arena.end, "the copy outgrows its room");
        } else if text.contains(&address.wrapping_sub(BIAS)) {
            overwritten.push(*address..end);
        }
    }
    let overwritten = joined(overwritten);
    assert_eq!(joined([&code[..], &overwritten].concat()), overwritten, "code is left uncounted");

    // Where in the copy control comes that arrives here, unless it traps.
    let arrival = |start: u64| {
        let mut at = start;
        for _jump in 0..4 {
            let it = memory.instruction_at(at);
            assert!(IS_AARCH64 || it.traps || !it.continues, "{start:#x} runs uncounted");
            at = it.target?;
            if arena.contains(&at) {
                return Some(at);
            }
        }
        panic!("{start:#x} does not lead to the copy");
    };
    let ends = entries.iter().skip(1).map(|&(next, _)| next).chain([u64::MAX]);
    for (&(start, entry), end) in entries.iter().zip(ends) {
        assert!(entry.is_some_and(|it| arena.contains(&it)), "{start:#x} has no copy");
        assert!(arrival(start).is_none_or(|it| Some(it) == entry), "{start:#x} leads astray");
        let mut at = original.instruction_at(start).end;
        while at < end && overlap(&code, &(at..at + 1)) {
            assert!(IS_AARCH64 || arrival(at).is_none(), "{at:#x} leads to another's copy");
            at = original.instruction_at(at).end;
        }
    }
}

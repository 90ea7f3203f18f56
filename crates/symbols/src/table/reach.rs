//! Stops a symbol without a size short of code that cannot be its own.

use arcprof_profile::ModuleAddress;
use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic};
use object::Architecture;

use super::{Symbol, SymbolKind};
use crate::Binary;
use crate::unwind::UnwindTable;

/// No more than this of a symbol's code is looked at.
const LONGEST: u64 = 1 << 16;

/// Lowers the limits of the symbols that have no size. `stripped` has the unwind information of a
/// file that lacks symbols for its static functions.
pub fn limit(symbols: &mut [Symbol], binary: &Binary, stripped: Option<&UnwindTable>) {
    let mut starts: Vec<_> = symbols.iter().map(|symbol| symbol.start).collect();
    starts.sort_unstable();
    for symbol in symbols.iter_mut().filter(|it| it.size == 0 && it.kind != SymbolKind::Stub) {
        let next = starts.get(starts.partition_point(|&start| start <= symbol.start));
        symbol.limit = symbol.limit.min(next.copied().unwrap_or(symbol.limit));
        if let Some(hidden) = stripped.and_then(|unwind| next_function(symbol, unwind)) {
            symbol.limit = hidden;
        }
        symbol.limit = padding_start(symbol, binary).unwrap_or(symbol.limit);
    }
}

fn next_function(symbol: &Symbol, unwind: &UnwindTable) -> Option<ModuleAddress> {
    let end = symbol.limit.0.min(symbol.start.0.saturating_add(LONGEST));
    let probes = (symbol.start.0..end).step_by(4).map(ModuleAddress);
    let mut starts = probes.filter_map(|address| Some(unwind.function_extent(address)?.start));
    starts.find(|&start| start > symbol.start)
}

/// Where the padding before the next symbol starts, if nothing falls or jumps into it. A gmon
/// bucket that spans it and the next symbol's first instruction then belongs to that alone.
fn padding_start(symbol: &Symbol, binary: &Binary) -> Option<ModuleAddress> {
    let size = symbol.limit.0.checked_sub(symbol.start.0).filter(|&size| size <= LONGEST)?;
    let code = binary.bytes_at(symbol.start, size).filter(|_| binary.has_code())?;
    let body = match binary.architecture() {
        Architecture::X86_64 => x86_body(64, code),
        Architecture::I386 => x86_body(32, code),
        _ => None,
    };
    Some(ModuleAddress(symbol.start.0 + body?))
}

fn x86_body(bits: u32, code: &[u8]) -> Option<u64> {
    let all: Vec<Instruction> =
        Decoder::new(bits, code, DecoderOptions::NONE).into_iter().collect();
    let last = all.iter().rfind(|it| !matches!(it.mnemonic(), Mnemonic::Nop | Mnemonic::Int3))?;
    let padding = last.next_ip()..code.len() as u64;
    let stops = matches!(last.mnemonic(), Mnemonic::Ret | Mnemonic::Jmp | Mnemonic::Ud2);
    let enters = |it: &Instruction| it.is_invalid() || padding.contains(&it.near_branch_target());
    (stops && !all.iter().any(enters)).then_some(padding.start)
}

#[cfg(test)]
mod tests {
    use super::x86_body;

    #[test]
    fn only_padding_that_cannot_run_is_dropped() {
        assert_eq!(x86_body(64, &[0x90, 0xc3, 0x66, 0x90, 0x0f, 0x1f, 0x00, 0xcc]), Some(2));
        // `mov %eax,%ebx` only ends like a return.
        assert_eq!(x86_body(64, &[0x89, 0xc3, 0x90]), None);
        assert_eq!(x86_body(64, &[0x74, 0x01, 0xc3, 0x90]), None);
    }
}

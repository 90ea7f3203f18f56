//! aarch64, ppc64 and riscv64, through Capstone.

use capstone::{Arch, Capstone, Endian, ExtraMode, Insn, Mode, NO_EXTRA_MODE};
use object::Architecture;

use super::decoded::{Decoded, Role};

pub fn decode(
    architecture: Architecture,
    is_little_endian: bool,
    code: &[u8],
    start: u64,
) -> Option<Vec<Decoded>> {
    let endian = Some(if is_little_endian { Endian::Little } else { Endian::Big });
    let (engine, alignment) = match architecture {
        // Its instructions are little-endian even where its data is not.
        Architecture::Aarch64 => {
            (Capstone::new_raw(Arch::ARM64, Mode::Arm, NO_EXTRA_MODE, None), 4)
        }
        Architecture::PowerPc64 => {
            (Capstone::new_raw(Arch::PPC, Mode::Mode64, NO_EXTRA_MODE, endian), 4)
        }
        Architecture::Riscv64 => (
            Capstone::new_raw(Arch::RISCV, Mode::RiscV64, [ExtraMode::RiscVC].into_iter(), None),
            2,
        ),
        _ => return None,
    };
    let engine = engine.ok()?;
    let (mut decoded, mut rest) = (Vec::new(), code);
    while let Some(&first) = rest.first() {
        let address = start.wrapping_add((code.len() - rest.len()) as u64);
        let found = engine.disasm_count(rest, address, 1).ok();
        let next = match found.as_ref().and_then(|found| found.first()) {
            Some(instruction) => describe(architecture, instruction),
            // On RISC-V the low bits tell an instruction's length, even that of an unknown one.
            None if first & 3 == 3 => Decoded::raw(address, &rest[..rest.len().min(4)]),
            None => Decoded::raw(address, &rest[..rest.len().min(alignment)]),
        };
        rest = &rest[next.size.into()..];
        decoded.push(next);
    }
    Some(decoded)
}

fn describe(architecture: Architecture, instruction: &Insn) -> Decoded {
    let (address, mnemonic) = (instruction.address(), instruction.mnemonic().unwrap_or_default());
    let operands = instruction.op_str().unwrap_or_default();
    let role = role(architecture, mnemonic);
    let (others, last) = operands.split_at(operands.rfind(' ').map_or(0, |space| space + 1));
    let written = number(last).filter(|_| matches!(role, Role::Call | Role::Jump));
    let target = match architecture {
        Architecture::Riscv64 if mnemonic.ends_with('r') => None,
        Architecture::Riscv64 => written.map(|distance| address.wrapping_add(distance)),
        // Those that go through a register may have a number too, for a condition or a hint.
        Architecture::PowerPc64 if mnemonic.contains("lr") || mnemonic.contains("ctr") => None,
        _ => written,
    };
    let text = match target {
        Some(_) => format!("{mnemonic:7} {others}"),
        None => format!("{mnemonic:7} {operands}").trim_end().to_owned(),
    };
    Decoded { address, size: instruction.len() as u8, text, role, target, data: None }
}

fn role(architecture: Architecture, mnemonic: &str) -> Role {
    let bare = mnemonic.trim_start_matches("c.").trim_end_matches(['+', '-']);
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| bare.starts_with(prefix));
    let (is_call, is_jump) = match architecture {
        Architecture::Aarch64 => (
            bare == "bl" || starts(&["blr"]),
            matches!(bare, "b" | "br") || starts(&["b.", "bra", "cbz", "cbnz", "tbz", "tbnz"]),
        ),
        Architecture::PowerPc64 => {
            let is_branch = starts(&["b"]) && !starts(&["bcd", "bperm", "br"]);
            (is_branch && bare.ends_with('l'), is_branch)
        }
        _ => (starts(&["jal"]), starts(&["j", "beq", "bne", "blt", "ble", "bgt", "bge"])),
    };
    match bare {
        _ if is_call => Role::Call,
        _ if is_jump => Role::Jump,
        "nop" | "udf" | "unimp" => Role::Padding,
        _ => Role::Other,
    }
}

fn number(operand: &str) -> Option<u64> {
    let operand = operand.trim_start_matches('#');
    let digits = operand.trim_start_matches('-');
    let value = match digits.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok()?,
        None => digits.parse().ok()?,
    };
    Some(if operand.starts_with('-') { value.wrapping_neg() } else { value })
}

//! x86 and x86-64, through iced, which also knows the AVX-512 code in the C library.

use iced_x86::{
    Decoder, DecoderOptions, Formatter, GasFormatter, Instruction, IntelFormatter, Mnemonic,
    OpKind, Register,
};

use super::decoded::{Decoded, Role, Syntax};

pub fn decode(bits: u32, code: &[u8], start: u64, syntax: Syntax) -> Vec<Decoded> {
    let mut formatter = formatter(syntax);
    let (mut decoded, mut offset) = (Vec::new(), 0);
    while offset < code.len() {
        let address = start.wrapping_add(offset as u64);
        let instruction =
            Decoder::with_ip(bits, &code[offset..], address, DecoderOptions::NONE).decode();
        let next = match instruction.is_invalid() {
            true => Decoded::raw(address, &code[offset..=offset]),
            false => describe(&instruction, &mut *formatter),
        };
        offset += usize::from(next.size);
        decoded.push(next);
    }
    decoded
}

fn formatter(syntax: Syntax) -> Box<dyn Formatter> {
    let mut formatter: Box<dyn Formatter> = match syntax {
        Syntax::Att => Box::new(GasFormatter::new()),
        Syntax::Intel => Box::new(IntelFormatter::new()),
    };
    let options = formatter.options_mut();
    options.set_first_operand_char_index(8);
    options.set_uppercase_hex(false);
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_rip_relative_addresses(true);
    options.set_show_branch_size(false);
    formatter
}

fn describe(instruction: &Instruction, formatter: &mut dyn Formatter) -> Decoded {
    let is_direct = matches!(instruction.op0_kind(), OpKind::NearBranch32 | OpKind::NearBranch64);
    let mut text = String::new();
    if is_direct {
        formatter.format_mnemonic(instruction, &mut text);
        text = format!("{text:7} ");
    } else {
        formatter.format(instruction, &mut text);
    }
    let role = match instruction.mnemonic() {
        Mnemonic::Call => Role::Call,
        Mnemonic::Nop | Mnemonic::Int3 => Role::Padding,
        Mnemonic::Xchg
            if text.ends_with("ax") && instruction.op0_register() == instruction.op1_register() =>
        {
            Role::Padding
        }
        mnemonic if is_direct || mnemonic == Mnemonic::Jmp => Role::Jump,
        _ => Role::Other,
    };
    let is_fixed = instruction.op_kinds().any(|kind| kind == OpKind::Memory)
        && matches!(instruction.memory_base(), Register::RIP | Register::None)
        && instruction.segment_prefix() == Register::None;
    Decoded {
        address: instruction.ip(),
        size: instruction.len() as u8,
        text,
        role,
        target: is_direct.then(|| instruction.near_branch_target()),
        data: is_fixed.then(|| instruction.memory_displacement64()),
    }
}

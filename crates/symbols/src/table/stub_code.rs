//! The forms of PLT stubs. Each jumps through a slot of the GOT, which tells its target.

use object::Architecture;

/// How a stub gives the address of its slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    At(u64),
    /// Relative to what `%ebx` points to in 32-bit x86 code.
    InGot(i32),
}

#[derive(Clone, Copy, Debug)]
pub struct Stub {
    pub address: u64,
    pub slot: Slot,
    /// False for a bare jump, with which an ordinary function may end too.
    pub is_linkers_own: bool,
}

type Decoder = fn(&[u8], u64) -> Option<Stub>;

/// All that looks like a stub in `code`, which lies at `start`.
pub fn find(architecture: Architecture, code: &[u8], start: u64) -> Vec<Stub> {
    let (decode, step): (Decoder, usize) = match architecture {
        Architecture::X86_64 => (x86_64, 8),
        Architecture::I386 => (i386, 8),
        Architecture::Aarch64 => (aarch64, 4),
        Architecture::Riscv64 => (riscv, 16),
        _ => return Vec::new(),
    };
    let (mut stubs, mut previous) = (Vec::new(), None);
    for offset in (0..code.len()).step_by(step) {
        let stub = decode(&code[offset..], start.wrapping_add(offset as u64));
        // A stub that starts with a landing pad is found again just after it.
        stubs.extend(stub.filter(|stub| Some(stub.slot) != previous));
        previous = stub.map(|stub| stub.slot);
    }
    stubs
}

/// What follows `endbr` and `bnd`, as far as there are any.
fn past_prefixes(code: &[u8]) -> &[u8] {
    let code = match code {
        [0xf3, 0x0f, 0x1e, 0xfa | 0xfb, rest @ ..] => rest,
        code => code,
    };
    code.strip_prefix(&[0xf2]).unwrap_or(code)
}

/// Whether `code` is `push $number; jmp`, with which a lazy stub goes to the dynamic loader.
fn asks_loader(code: &[u8]) -> bool {
    matches!(code, [0x68, _, _, _, _, 0xe9, ..])
}

fn x86_64(code: &[u8], address: u64) -> Option<Stub> {
    let (operand, is_bare) = match past_prefixes(code) {
        // jmp *slot(%rip)
        [0xff, 0x25, operand @ ..] => (operand, true),
        // mold's: mov $number, %r11d; jmp *slot(%rip)
        [0x41, 0xbb, _, _, _, _, 0xff, 0x25, operand @ ..] => (operand, false),
        // lld's retpoline: mov slot(%rip), %r11; call or jmp
        [0x4c, 0x8b, 0x1d, operand @ ..] if matches!(operand.get(4), Some(0xe8 | 0xe9)) => {
            (operand, true)
        }
        _ => return None,
    };
    let (displacement, rest) = operand.split_first_chunk()?;
    let next = address.wrapping_add((code.len() - rest.len()) as u64);
    let slot = Slot::At(next.wrapping_add_signed(i32::from_le_bytes(*displacement).into()));
    Some(Stub { address, slot, is_linkers_own: !is_bare || asks_loader(rest) })
}

fn i386(code: &[u8], address: u64) -> Option<Stub> {
    let (jump, is_bare) = match past_prefixes(code) {
        // mold's: mov $number, %ecx
        [0xb9, _, _, _, _, jump @ ..] => (jump, false),
        jump => (jump, true),
    };
    let (operand, is_in_got) = match jump {
        // jmp *slot, or lld's retpoline: push %eax; mov slot, %eax
        [0xff, 0x25, operand @ ..] | [0x50, 0xa1, operand @ ..] => (operand, false),
        [0xff, 0xa3, operand @ ..] | [0x50, 0x8b, 0x83, operand @ ..] => (operand, true),
        _ => return None,
    };
    let (&number, rest) = operand.split_first_chunk()?;
    let slot = match is_in_got {
        true => Slot::InGot(i32::from_le_bytes(number)),
        false => Slot::At(u32::from_le_bytes(number).into()),
    };
    Some(Stub { address, slot, is_linkers_own: !is_bare || asks_loader(rest) })
}

/// The offset of its relocation in `DT_JMPREL`, if `code` is a 32-bit stub of mold's.
pub fn mold_relocation(code: &[u8]) -> Option<u32> {
    Some(u32::from_le_bytes(*past_prefixes(code).strip_prefix(&[0xb9])?.first_chunk()?))
}

fn two_words(code: &[u8]) -> Option<(u32, u32)> {
    let (first, rest) = code.split_first_chunk()?;
    Some((u32::from_le_bytes(*first), u32::from_le_bytes(*rest.first_chunk()?)))
}

/// `[bti c;] adrp x16, page; ldr x17, [x16, offset]`
fn aarch64(code: &[u8], address: u64) -> Option<Stub> {
    let rest = code.strip_prefix(&0xd503_245f_u32.to_le_bytes()).unwrap_or(code);
    let (adrp, ldr) = two_words(rest)?;
    (adrp & 0x9f00_001f == 0x9000_0010 && ldr & 0xffc0_03ff == 0xf940_0211).then_some(())?;
    let pages = (((adrp >> 5 << 2 | adrp >> 29 & 3) << 11) as i32) >> 11;
    let here = address.wrapping_add((code.len() - rest.len()) as u64);
    let page = (here & !0xfff).wrapping_add_signed(i64::from(pages) << 12);
    let slot = Slot::At(page.wrapping_add(u64::from(ldr >> 10 & 0xfff) * 8));
    Some(Stub { address, slot, is_linkers_own: true })
}

/// `auipc t3, upper; ld t3, lower(t3)`
fn riscv(code: &[u8], address: u64) -> Option<Stub> {
    let (auipc, ld) = two_words(code)?;
    (auipc & 0xfff == 0xe17 && ld & 0xf_ffff == 0xe_3e03).then_some(())?;
    let distance = i64::from((auipc & !0xfff) as i32) + i64::from(ld as i32 >> 20);
    let slot = Slot::At(address.wrapping_add_signed(distance));
    Some(Stub { address, slot, is_linkers_own: true })
}

/// The size of the stub that `code` starts with, for where no section bounds it. Padding that
/// may be the next function's is left out.
pub fn size(architecture: Architecture, code: &[u8]) -> u64 {
    const BRANCH_TO_X17: [u8; 4] = 0xd61f_0220_u32.to_le_bytes();
    match (architecture, code) {
        (Architecture::Aarch64, _) => {
            let branch = code.chunks(4).take(6).position(|word| word == BRANCH_TO_X17);
            branch.map_or(8, |before| 4 * (before as u64 + 1))
        }
        (Architecture::Riscv64, _) => 16,
        // A lazy retpoline stub.
        (_, [0x4c, 0x8b, 0x1d, _, _, _, _, 0xe8, ..] | [0x50, ..]) => 32,
        (_, [0xff, _, _, _, _, _, rest @ ..]) if !asks_loader(rest) => 8,
        (_, [0xf2, ..]) => 8,
        _ => 16,
    }
}

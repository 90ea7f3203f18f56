//! Passes x86 code that has no call-frame information: assembly, some PLTs, and the built-in routines
//! of JIT compilers. A caller is believed only where the code and the stack both show it.

use arcprof_profile::ModuleAddress;

use super::code::{Code, CodeMap};
use super::{abi::Abi, registers::Registers, stack::StackMemory, table::UnwindTable};
use crate::{RuntimeAddress, branches};

/// How far a leaf may reach from the address that was called.
const LONGEST_LEAF: u64 = 4096;
/// A larger frame is not searched for return addresses.
const LARGEST_FRAME: u64 = 8192;

/// Whether the frame pointer is that of a function which has made a call here.
pub fn has_record((table, address): (&UnwindTable, ModuleAddress), abi: &Abi) -> bool {
    *abi == Abi::X86_64
        && (table.follows_frame_setup(address) == Some(true) || runs_destructors(table, address))
}

/// GCC's `__do_global_dtors_aux` is in every file, and has a comparison inside its prologue.
fn runs_destructors(table: &UnwindTable, address: ModuleAddress) -> bool {
    const LONGEST: u64 = 40;
    let is_prologue =
        |code: &[u8]| matches!(code, [0x55, 0x48, 0x83, 0x3d, _, _, _, _, 0, 0x48, 0x89, 0xe5]);
    let before = table.binary().bytes_at(ModuleAddress(address.0.wrapping_sub(LONGEST)), LONGEST);
    before.is_some_and(|code| code.windows(12).any(is_prologue))
}

/// Whether it is the first instruction of a PLT stub, or of the routines that the loader calls in
/// every file. Page faults put many samples there.
fn is_entry(table: &UnwindTable, address: ModuleAddress) -> bool {
    const ENDBR64: &[u8] = b"\xf3\x0f\x1e\xfa";
    let binary = table.binary();
    let has_mark = |before| binary.bytes_at(ModuleAddress(address.0.wrapping_sub(before)), 4);
    let starts = |name| binary.section(name).is_some_and(|(start, _)| start == address.0);
    let jumps_through_slot = matches!(binary.bytes_at(address, 2), Some([0xff, 0x25]));
    let is_x86 = binary.architecture() == object::Architecture::X86_64;
    (is_x86 && (jumps_through_slot || [0, 4].map(has_mark).contains(&Some(ENDBR64))))
        || starts(".init")
        || starts(".fini")
}

/// The caller of a function that may be anywhere, even on a path that builds no frame.
pub fn caller_of_interrupted(
    (table, address): (&UnwindTable, ModuleAddress),
    registers: &Registers,
    stack: &impl StackMemory,
    map: &impl CodeMap,
) -> Option<Registers> {
    let leaf = registers.caller_of_leaf(stack)?;
    let follows_call = || match map.code_at(leaf.pc) {
        Some(Code::Module(table, after)) => branches::may_follow_call(table.binary(), after),
        _ => false,
    };
    if calls_near(&leaf, registers.pc, map).is_some()
        || (is_entry(table, address) && follows_call())
    {
        return Some(leaf);
    }
    let abi = Some(registers.abi).filter(|abi| **abi == Abi::X86_64)?;
    let has_frame = table.follows_frame_setup(address)?;
    let (sp, record) = (registers.sp()?, registers.get(abi.fp)?);
    (record.checked_sub(sp)? <= LARGEST_FRAME).then_some(())?;
    let outer = registers.caller_by_record(stack)?;
    map.code_at(outer.pc)?;
    // If the record is a caller's, this function's own return address lies below it. So does
    // whatever earlier calls have left there, and two such addresses cannot be told apart.
    let may_be_return = |&at: &u64| {
        stack.word(abi, at).is_none_or(|word| map.code_at(RuntimeAddress(word)).is_some())
    };
    let mut returns = (sp..record).step_by(abi.word as usize).filter(may_be_return);
    match (has_frame, returns.next(), returns.next()) {
        (true, None, _) => Some(outer),
        (false, Some(only), None) if only == sp && keeps_frame(leaf.pc, map)? => Some(leaf),
        _ => None,
    }
}

/// Whether this is an x86-64 thread that `clone` has just made. The C library has no call-frame
/// information there, since creator and thread share the instruction.
pub fn is_new_thread(
    (table, address): (&UnwindTable, ModuleAddress),
    registers: &Registers,
) -> bool {
    const RESULT: gimli::Register = gimli::Register(0);
    /// `mov $number, %eax` and `syscall`, for `clone` and `clone3`.
    const CALLS: [&[u8]; 2] = [b"\xb8\x38\0\0\0\x0f\x05", b"\xb8\xb3\x01\0\0\x0f\x05"];
    let before = table.binary().bytes_at(ModuleAddress(address.0.wrapping_sub(7)), 7);
    *registers.abi == Abi::X86_64
        && registers.get(RESULT) == Some(0)
        && before.is_some_and(|code| CALLS.contains(&code))
}

/// The same on aarch64, where the C library's information describes the creator. A child of `fork`
/// is on no new stack.
pub fn is_new_aarch64_thread(
    (table, address): (&UnwindTable, ModuleAddress),
    registers: &Registers,
) -> bool {
    const SVC: &[u8] = b"\x01\0\0\xd4";
    let [result, stack, number] = [0, 1, 8].map(|it| registers.get(gimli::Register(it)));
    *registers.abi == Abi::AARCH64
        && result == Some(0)
        && (number == Some(435) || (number == Some(220) && stack == registers.sp()))
        && table.binary().bytes_at(ModuleAddress(address.0.wrapping_sub(4)), 4) == Some(SVC)
}

/// Whether the instruction before the caller's return address calls the code at `pc`.
fn calls_near(caller: &Registers, pc: RuntimeAddress, map: &impl CodeMap) -> Option<()> {
    let Code::Module(table, after) = map.code_at(caller.pc)? else { return None };
    let target = branches::call_target(table.binary(), after)?;
    let entry = caller.pc.0.wrapping_add(target.0).wrapping_sub(after.0);
    (pc.0.wrapping_sub(entry) < LONGEST_LEAF).then_some(())
}

fn keeps_frame(pc: RuntimeAddress, map: &impl CodeMap) -> Option<bool> {
    match map.code_at(pc)? {
        Code::Module(table, address) => table.follows_frame_setup(address),
        Code::Generated => Some(true),
        Code::Straight(_) | Code::Opaque => None,
    }
}

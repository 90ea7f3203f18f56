//! The code at which call-frame information is missing or misleads: where a stack begins, or goes
//! on elsewhere.

use arcprof_profile::ModuleAddress;
use gimli::Register;
use object::{Architecture, Object, ObjectSymbol};

use super::rule::{Role, Rule};
use super::{abi::Abi, registers::Registers, stack::StackMemory, table::UnwindTable};
use crate::{Binary, RuntimeAddress, branches};

/// `rt_sigreturn`, and where its system call is.
fn signal_return(binary: &Binary) -> Option<(&'static [u8], u64)> {
    match binary.architecture() {
        Architecture::X86_64 => Some((b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05", 7)),
        Architecture::Aarch64 => Some((b"\x68\x11\x80\xd2\x01\0\0\xd4", 4)),
        _ => None,
    }
}

impl Role {
    /// Unless it `is_interrupted`, `at` is the address before a return address. `rule` is the one for it.
    pub fn of(
        table: &UnwindTable,
        at: ModuleAddress,
        is_interrupted: bool,
        rule: Option<&Rule>,
    ) -> Self {
        if rule.is_some_and(|rule| rule.is_plain || rule.is_signal_frame) {
            return Self::Plain;
        }
        let mut roles = table.roles.borrow_mut();
        *roles.entry((at, is_interrupted)).or_insert_with(|| Self::find(table, at, is_interrupted))
    }

    fn find(table: &UnwindTable, address: ModuleAddress, is_interrupted: bool) -> Self {
        let binary = table.binary();
        let pc = ModuleAddress(address.0.wrapping_add((!is_interrupted).into()));
        if let Some((code, call)) = signal_return(binary)
            && [0, call * u64::from(is_interrupted)].into_iter().any(|passed| {
                binary.bytes_at(ModuleAddress(pc.0.wrapping_sub(passed)), code.len() as u64)
                    == Some(code)
            })
        {
            return Self::SignalReturn;
        }
        if let Some(function) = table.go().and_then(|go| go.function_at(binary, address)) {
            let is_x86 = binary.architecture() == Architecture::X86_64;
            return match function.name().as_deref().and_then(|it| it.strip_prefix("runtime.")) {
                Some("goexit" | "mstart" | "rt0_go" | "mcall" | "gogo" | "morestack") => {
                    Self::GoRoot
                }
                Some("clone") if !is_interrupted => Self::GoRoot,
                _ if binary.architecture() == Architecture::I386 => Self::Plain,
                Some("asmcgocall" | "systemstack" | "nanotime1" | "walltime" | "walltime1") => {
                    Self::GoSwitch
                }
                _ if function.name().as_deref() == Some("time.now") && is_x86 => Self::GoSwitch,
                // The first has its frame on both stacks, and the second starts an empty one.
                Some("cgocallback" | "clone") => Self::Go,
                _ if function.writes_stack_pointer() => Self::GoMovesStack,
                _ => Self::Go,
            };
        }
        let is_entry = || table.function_extent(pc).is_some_and(|extent| extent.start == pc);
        match !is_interrupted && !branches::may_follow_call(binary, pc) {
            true if is_entry() || is_in_boost(binary, pc) => Self::FiberStart,
            _ => Self::Plain,
        }
    }
}

/// Boost.Context's fibers return to the middle of the function that makes them.
fn is_in_boost(binary: &Binary, ModuleAddress(pc): ModuleAddress) -> bool {
    binary.with_object(|object| {
        object.dynamic_symbols().chain(object.symbols()).any(|symbol| {
            pc.wrapping_sub(symbol.address()) < symbol.size()
                && symbol.name().is_ok_and(|name| name.ends_with("make_fcontext"))
        })
    })
}

/// The registers that the kernel saved when it started the handler which returns to this frame.
pub(super) fn interrupted_by_signal(
    registers: &Registers,
    stack: &impl StackMemory,
) -> Option<Registers> {
    let abi = registers.abi;
    // Where `sigcontext` has its first register, and their DWARF numbers. The last is followed by the pc.
    let (first, numbers): (u64, Vec<u16>) = match abi {
        _ if *abi == Abi::X86_64 => {
            (40, vec![8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7])
        }
        _ if *abi == Abi::AARCH64 => (312, (0..32).collect()),
        _ => return None,
    };
    let saved =
        |index: usize| stack.word(abi, registers.sp()?.checked_add(first + 8 * index as u64)?);
    let mut interrupted = Registers::new(abi, RuntimeAddress(saved(numbers.len())?));
    for (index, number) in numbers.into_iter().enumerate() {
        interrupted.set(Register(number), saved(index));
    }
    Some(interrupted)
}

//! Whether a seccomp filter leaves room for the runtime's system calls.

use crate::{sys, text};

const THIS_ARCHITECTURE: u32 = 0xc000_0000 | crate::elf::THIS_MACHINE as u32;
const ACTION: u32 = 0xffff_0000;
const ALLOW: u32 = 0x7fff_0000;
const LOG: u32 = 0x7ffc_0000;

/// `struct sock_filter`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Instruction {
    pub code: u16,
    pub if_true: u8,
    pub if_false: u8,
    pub constant: u32,
}

/// How many filters the calling thread has; 0 where `/proc` does not tell.
pub fn filters_in_force() -> u32 {
    let Ok(status) = sys::File::for_reading(c"/proc/thread-self/status") else { return 0 };
    let mut line = [0; 32];
    let count = status.line_after(b"Seccomp_filters:\t", &mut line);
    text::number(count.unwrap_or_default(), 10) as u32
}

/// Whether the filter lets the call through without a look at its arguments.
pub fn always_allows(filter: &[Instruction], call: usize) -> bool {
    const LOAD_WORD: u16 = 0x20;
    const AND: u16 = 0x54;
    const JUMP: u16 = 0x05;
    const IF_EQUAL: u16 = 0x15;
    const IF_GREATER: u16 = 0x25;
    const IF_NOT_LESS: u16 = 0x35;
    const IF_ANY_BIT: u16 = 0x45;
    const RETURN: u16 = 0x06;
    let (mut next, mut value) = (0, 0);
    while let Some(&Instruction { code, if_true, if_false, constant }) = filter.get(next) {
        let branch = |is_true| usize::from(if is_true { if_true } else { if_false });
        let mut skip = 0;
        match (code, constant) {
            (LOAD_WORD, 0) => value = call as u32,
            (LOAD_WORD, 4) => value = THIS_ARCHITECTURE,
            (AND, _) => value &= constant,
            (JUMP, _) => skip = constant as usize,
            (IF_EQUAL, _) => skip = branch(value == constant),
            (IF_GREATER, _) => skip = branch(value > constant),
            (IF_NOT_LESS, _) => skip = branch(value >= constant),
            (IF_ANY_BIT, _) => skip = branch(value & constant != 0),
            (RETURN, _) => return matches!(constant & ACTION, ALLOW | LOG),
            _ => return false,
        }
        next += 1 + skip;
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_passes_only_if_no_argument_can_stop_it() {
        let filter = [
            (0x20, 0, 0, 4),
            (0x15, 0, 6, THIS_ARCHITECTURE),
            (0x20, 0, 0, 0),
            (0x35, 4, 0, 100),
            (0x15, 0, 2, 7),
            (0x20, 0, 0, 16),
            (0x45, 1, 0, 1),
            (0x06, 0, 0, ALLOW),
            (0x06, 0, 0, 0x5_0001),
        ]
        .map(|(code, if_true, if_false, constant)| Instruction {
            code,
            if_true,
            if_false,
            constant,
        });
        let allowed = [0, 7, 99, 100].map(|call| always_allows(&filter, call));
        assert_eq!(allowed, [true, false, true, false]);
        assert!(!always_allows(&filter[..4], 0), "it runs off the end");
    }
}

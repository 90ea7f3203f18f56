//! Checks what the program is about to give the kernel, which answers a bad pointer with `EFAULT`
//! where our reading it would be fatal.

use core::ffi::c_char;
use core::ptr;

use crate::environment::List;
use crate::sys::{self, Errno};

const SMALLEST_PAGE: usize = 4096;

/// Remembers the last page that could be read, since a list's strings mostly lie together.
#[derive(Default)]
struct Reader {
    page: Option<usize>,
}

impl Reader {
    fn can_read(&mut self, address: usize) -> bool {
        const NO_SUCH_OPERATION: usize = !0;
        let page = address & !(SMALLEST_PAGE - 1);
        if self.page != Some(page) {
            // SAFETY: the kernel reads the set, which is not null, and then refuses the operation.
            let answer =
                unsafe { sys::call(sys::SIGPROCMASK, [NO_SUCH_OPERATION, page + 8, 0, 8]) };
            self.page = (answer == Err(Errno::INVALID)).then_some(page);
        }
        self.page.is_some()
    }

    fn read<T>(&mut self, address: usize) -> Option<T> {
        let last = address.checked_add(size_of::<T>() - 1)?;
        // SAFETY: both ends can be read, and `T` is only ever an integer.
        (self.can_read(address) && self.can_read(last))
            .then(|| unsafe { ptr::with_exposed_provenance::<T>(address).read_unaligned() })
    }

    fn has_string(&mut self, mut address: usize) -> bool {
        while let Some(byte) = self.read::<u8>(address) {
            if byte == 0 {
                return true;
            }
            address += 1;
        }
        false
    }
}

pub fn is_string(string: *const c_char) -> bool {
    Reader::default().has_string(sys::at(string))
}

/// Null counts as an empty list.
pub fn is_list(list: List) -> bool {
    let (mut entries, mut strings, mut next) =
        (Reader::default(), Reader::default(), sys::at(list));
    while next != 0 {
        match entries.read(next) {
            Some(0) => break,
            Some(string) if strings.has_string(string) => next += size_of::<usize>(),
            _ => return false,
        }
    }
    true
}

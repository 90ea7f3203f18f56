//! Where the kernel has put the machine code of BPF programs. kallsyms has no sizes.

use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use nix::errno::Errno;

const NEXT_PROGRAM_ID: u32 = 11;
const OPEN_PROGRAM: u32 = 13;
const DESCRIBE: u32 = 15;
/// The kernel's limit for one program.
const MOST_FUNCTIONS: usize = 256;

/// The start of `bpf_prog_info`.
#[repr(C)]
#[derive(Default)]
struct ProgramInfo {
    unused: [u64; 13],
    address_count: u32,
    size_count: u32,
    addresses: u64,
    sizes: u64,
}

/// Each compiled function, with the id of its program. Empty without `CAP_SYS_ADMIN`.
pub fn compiled_functions() -> Vec<(u32, Range<u64>)> {
    let (mut all, mut ids) = (Vec::new(), [0u32; 4]);
    // SAFETY: the request is two ids and flags, of which the call writes the second id.
    while unsafe { bpf(NEXT_PROGRAM_ID, &mut ids) }.is_ok() {
        let id = ids[1];
        all.extend(functions_of(id).into_iter().flatten().map(|addresses| (id, addresses)));
        ids = [id, 0, 0, 0];
    }
    all
}

fn functions_of(id: u32) -> Option<Vec<Range<u64>>> {
    #[repr(C)]
    struct Request {
        program: i32,
        size: u32,
        info: *mut ProgramInfo,
    }
    let (mut addresses, mut sizes) = ([0u64; MOST_FUNCTIONS], [0u32; MOST_FUNCTIONS]);
    let mut info = ProgramInfo {
        address_count: MOST_FUNCTIONS as u32,
        size_count: MOST_FUNCTIONS as u32,
        addresses: addresses.as_mut_ptr().expose_provenance() as u64,
        sizes: sizes.as_mut_ptr().expose_provenance() as u64,
        ..ProgramInfo::default()
    };
    // SAFETY: the first call returns a descriptor that is new and ours. The second writes no more
    // than the sizes that it is given, to `info` and the two arrays.
    unsafe {
        let program = OwnedFd::from_raw_fd(bpf(OPEN_PROGRAM, &mut [id, 0, 0]).ok()?);
        let (program, size) = (program.as_raw_fd(), size_of::<ProgramInfo>() as u32);
        bpf(DESCRIBE, &mut Request { program, size, info: &raw mut info }).ok()?;
    }
    let functions = addresses.into_iter().zip(sizes).filter(|&(start, _)| start != 0);
    Some(functions.map(|(start, size)| start..start.saturating_add(size.into())).collect())
}

/// # Safety
/// `request` must be laid out as the command expects, and what it points to must be writable.
unsafe fn bpf<T>(command: u32, request: &mut T) -> nix::Result<i32> {
    // SAFETY: the caller vouches for the request, whose size the kernel is told.
    let result =
        unsafe { libc::syscall(libc::SYS_bpf, command, &raw mut *request, size_of::<T>()) };
    Errno::result(result).map(|number| number as i32)
}

//! What a program's file tells about preloading the runtime into it.
//!
//! This runs between `vfork` and `exec`, so it uses nothing but a little stack.

use core::ffi::CStr;

use crate::elf::*;
use crate::sys::{self, File};
use crate::text::{self, Strings};

/// As the kernel reads it, to find a `#!` line.
const HEAD_SIZE: usize = 256;
const MOST_INTERPRETERS: u32 = 5;

/// Why the runtime cannot be preloaded into a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    Unreadable,
    /// Neither ELF nor a `#!` script.
    OtherFormat,
    OtherArchitecture,
    OtherLibc,
    Static,
    GainsPrivileges,
    /// The loader is asked to describe what it loads, and would name the runtime.
    LoaderReports,
    /// The runtime or the recording's folder cannot be used from this root, or by this user.
    OutOfReach,
    /// A seccomp filter may forbid the runtime's system calls.
    Confined,
}

pub struct Program {
    pub obstacle: Option<Obstacle>,
    /// The runtime's object is linked into it.
    pub has_runtime: bool,
    /// It or its libraries may have `-pg` code, load more, or start other programs.
    pub may_want_runtime: bool,
    first_library: [u8; 64],
}

impl Program {
    /// Follows `#!` lines. An empty `path` means the descriptor `folder` itself, as for `fexecve`.
    pub fn inspect(folder: usize, path: &CStr, arguments: Strings) -> Self {
        Self::follow(folder, path, arguments, MOST_INTERPRETERS).unwrap_or_else(|obstacle| Self {
            obstacle: Some(obstacle),
            has_runtime: false,
            may_want_runtime: false,
            first_library: [0; _],
        })
    }

    /// AddressSanitizer refuses to start unless its library is loaded first.
    pub fn sanitizer(&self) -> Option<&[u8]> {
        let name = text::until_nul(&self.first_library);
        let file = text::file_name(name);
        (file.starts_with(b"libasan.so") || file.starts_with(b"libclang_rt.asan")).then_some(name)
    }

    fn follow(
        folder: usize,
        path: &CStr,
        arguments: Strings,
        depth: u32,
    ) -> Result<Self, Obstacle> {
        const KIND: u32 = 0o170000;
        const REGULAR: u32 = 0o100000;
        // Opening a device or a pipe would have effects of its own.
        let status = sys::status(folder, path).ok().filter(|it| it.mode() & KIND == REGULAR);
        let status = status.filter(|_| depth > 0).ok_or(Obstacle::Unreadable)?;
        let file = &open(folder, path).ok_or(Obstacle::Unreadable)?;

        let mut head = [0; HEAD_SIZE + 1];
        match file.read_at(0, &mut head[..HEAD_SIZE]) {
            [] => return Err(Obstacle::Unreadable),
            [b'#', b'!', ..] => {
                let interpreter = interpreter_in(&mut head).ok_or(Obstacle::OtherFormat)?;
                return Self::follow(sys::AT_FDCWD, interpreter, Strings::EMPTY, depth - 1);
            }
            _ => {}
        }
        let elf = Elf::new(file)?;
        if gains_privileges(file, &status) {
            return Err(Obstacle::GainsPrivileges);
        }
        let mut name = [0; HEAD_SIZE];
        let loader = elf.segments(PT_INTERP).next();
        let loader = loader.map(|loader| text::until_nul(file.read_at(loader.offset, &mut name)));
        let has_glibc_loader = loader.map(|path| is_glibc_loader(text::file_name(path)));
        let own_name = elf.dynamic(DT_SONAME).next();
        if own_name.is_some_and(|own_name| is_glibc_loader(elf.string(own_name, &mut name))) {
            return Self::follow(
                sys::AT_FDCWD,
                run_by_loader(arguments)?,
                Strings::EMPTY,
                depth - 1,
            );
        }

        let has_runtime = elf.segments(PT_NOTE).any(|notes| {
            let mut buffer = [0; 512];
            let bytes = file.read_at(notes.offset, &mut buffer);
            let bytes = bytes.get(..notes.file_size).unwrap_or(bytes);
            find_note(bytes, notes.alignment, NOTE_OWNER, LINKED_NOTE).is_some()
        });
        let (mut first_library, mut needs_glibc, mut needs_others) = ([0; _], false, false);
        for (index, library) in elf.dynamic(DT_NEEDED).enumerate() {
            let library = elf.string(library, &mut name);
            if index == 0 && library.len() < first_library.len() {
                text::copy(library, &mut first_library);
            }
            needs_glibc |= library == b"libc.so.6";
            needs_others |= !is_part_of_glibc(library);
        }
        let obstacle = match has_glibc_loader {
            None => Some(Obstacle::Static),
            Some(false) if !needs_glibc => Some(Obstacle::OtherLibc),
            Some(_) => None,
        };
        let may_want_runtime = has_runtime || needs_others || elf.names_a_reason_to_preload();
        Ok(Self { obstacle, has_runtime, may_want_runtime, first_library })
    }
}

fn open(folder: usize, path: &CStr) -> Option<File> {
    if !path.is_empty() {
        return File::open(folder, path, sys::O_NONBLOCK, 0).ok();
    }
    // The descriptor may have been opened with `O_PATH`, and then cannot be read itself.
    let (mut path, mut length) = ([0; 40], 0);
    let mut put = |bytes: &[u8]| {
        text::copy(bytes, path.get_mut(length..).unwrap_or_default());
        length += bytes.len();
    };
    put(b"/proc/self/fd/");
    text::write_number(folder as u64, &mut put);
    File::for_reading(CStr::from_bytes_until_nul(&path).ok()?).ok()
}

fn interpreter_in(head: &mut [u8]) -> Option<&CStr> {
    let start = 2 + head.get(2..)?.iter().position(|byte| !matches!(byte, b' ' | b'\t'))?;
    let rest = head.get_mut(start..)?;
    *rest.iter_mut().find(|byte| matches!(byte, b' ' | b'\t' | b'\n' | 0))? = 0;
    CStr::from_bytes_until_nul(rest).ok().filter(|path| !path.is_empty())
}

fn is_glibc_loader(name: &[u8]) -> bool {
    name.starts_with(b"ld-linux")
}

fn is_part_of_glibc(name: &[u8]) -> bool {
    let parts: [&[u8]; _] =
        [b"libc.so.6", b"libm.so.6", b"libpthread.so.0", b"libdl.so.2", b"librt.so.1"];
    is_glibc_loader(name) || parts.contains(&name)
}

/// The program in the command line of the loader itself.
fn run_by_loader<'a>(arguments: Strings) -> Result<&'a CStr, Obstacle> {
    let mut arguments = arguments.iter().skip(1);
    while let Some(argument) = arguments.next() {
        match argument.to_bytes() {
            b"--inhibit-cache" => {}
            b"--library-path"
            | b"--inhibit-rpath"
            | b"--preload"
            | b"--argv0"
            | b"--glibc-hwcaps-prepend"
            | b"--glibc-hwcaps-mask" => _ = arguments.next(),
            [b'-', b'-', ..] => break,
            _ => return Ok(argument),
        }
    }
    Err(Obstacle::LoaderReports)
}

/// Whether the loader will run in secure mode, in which it ignores what is preloaded.
fn gains_privileges(file: &File, status: &sys::Status) -> bool {
    const SET_USER: u32 = 0o4000;
    const SET_GROUP: u32 = 0o2010;
    let (ours, owner) = (sys::user_and_group(), status.user_and_group());
    let differs = |index: usize, bits: u32| {
        let [real, effective] = ours[index];
        real != if status.mode() & bits == bits { owner[index] } else { effective }
    };
    // SAFETY: the name ends in a NUL, and with no buffer the call only returns a size.
    let capabilities =
        || unsafe { sys::call(sys::FGETXATTR, [file.0, sys::at(c"security.capability")]) };
    differs(0, SET_USER) || differs(1, SET_GROUP) || (ours[0][0] != 0 && capabilities().is_ok())
}

struct Elf<'a> {
    file: &'a File,
    header: FileHeader,
    dynamic: Segment,
    /// Where the dynamic strings are in the file.
    strings: usize,
}

/// # Safety
/// Any bytes must be a valid `T`.
unsafe fn read<T: Default>(file: &File, offset: usize) -> Option<T> {
    let mut value = T::default();
    // SAFETY: the slice covers exactly `value`, for which any bytes will do.
    let bytes = unsafe { core::slice::from_raw_parts_mut((&raw mut value).cast(), size_of::<T>()) };
    (file.read_at(offset, bytes).len() == size_of::<T>()).then_some(value)
}

impl<'a> Elf<'a> {
    fn new(file: &'a File) -> Result<Self, Obstacle> {
        const CLASS_64: u8 = 2;
        // SAFETY: it holds only integers.
        let header = unsafe { read::<FileHeader>(file, 0) };
        let header = header.filter(|it| it.magic == MAGIC).ok_or(Obstacle::OtherFormat)?;
        if header.class != CLASS_64 || header.machine != THIS_MACHINE {
            return Err(Obstacle::OtherArchitecture);
        }
        let mut elf = Self { file, header, dynamic: Segment::default(), strings: 0 };
        let dynamic = elf.segments(PT_DYNAMIC).next();
        elf.dynamic = dynamic.unwrap_or_default();
        let address = elf.dynamic(DT_STRTAB).next().unwrap_or(0);
        let strings = elf.segments(PT_LOAD).find_map(|segment| {
            let inside = address.checked_sub(segment.address).filter(|&it| it < segment.file_size);
            segment.offset.checked_add(inside?)
        });
        Ok(Self { strings: strings.unwrap_or(0), ..elf })
    }

    /// The first `count` entries of a table, read `N` at a time.
    ///
    /// # Safety
    /// Any bytes must be a valid `T`.
    unsafe fn table<T: Copy + Default, const N: usize>(
        &self,
        offset: usize,
        count: usize,
    ) -> impl Iterator<Item = T> {
        let chunks = (0..count.div_ceil(N)).map(move |index| {
            let mut chunk = [T::default(); N];
            let size = size_of_val(&chunk);
            // SAFETY: the slice covers exactly `chunk`, for which any bytes will do.
            let bytes = unsafe { core::slice::from_raw_parts_mut(chunk.as_mut_ptr().cast(), size) };
            self.file.read_at(offset.wrapping_add(index * size), bytes);
            chunk
        });
        chunks.flatten().take(count)
    }

    fn segments(&self, kind: u32) -> impl Iterator<Item = Segment> {
        let FileHeader { segments_offset, segment_count, .. } = self.header;
        // SAFETY: a segment holds only integers.
        let segments = unsafe { self.table::<Segment, 7>(segments_offset, segment_count.into()) };
        segments.filter(move |segment| segment.kind == kind)
    }

    fn dynamic(&self, tag: usize) -> impl Iterator<Item = usize> {
        let count = self.dynamic.file_size / size_of::<Dynamic>();
        // SAFETY: an entry holds only integers.
        let entries = unsafe { self.table::<Dynamic, 16>(self.dynamic.offset, count) };
        let entries = entries.take_while(|entry| entry.tag != 0);
        entries.filter(move |entry| entry.tag == tag).map(|entry| entry.value)
    }

    fn string<'b>(&self, offset: usize, buffer: &'b mut [u8]) -> &'b [u8] {
        text::until_nul(self.file.read_at(self.strings.wrapping_add(offset), buffer))
    }

    /// Searches the names of its imports. A false alarm costs only a needless preload.
    fn names_a_reason_to_preload(&self) -> bool {
        const REASONS: [&[u8]; 15] = [
            b"mcount",
            b"__fentry__",
            b"monstartup",
            b"moncontrol",
            b"arcprof_",
            b"execl",
            b"execv",
            b"_spawn",
            b"system",
            b"popen",
            b"wordexp",
            b"dlopen",
            b"dlmopen",
            b"dlsym",
            b"dlvsym",
        ];
        const OVERLAP: usize = 16;
        const MOST_SEARCHED: usize = 1 << 14;
        let (size, mut buffer) = (self.dynamic(DT_STRSZ).next().unwrap_or(0), [0; 512]);
        let mut start = 0;
        while start < size.min(MOST_SEARCHED) {
            let bytes = self.file.read_at(self.strings.wrapping_add(start), &mut buffer);
            let mut rest = bytes.get(..size - start).unwrap_or(bytes);
            while let [first, after @ ..] = rest {
                let is_here = |name: &&[u8]| name.first() == Some(first) && rest.starts_with(name);
                if REASONS.iter().any(is_here) {
                    return true;
                }
                rest = after;
            }
            start += buffer.len() - OVERLAP;
        }
        size > MOST_SEARCHED
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interpreter_is_the_first_word_of_the_line() {
        let read = |line: &str| {
            let mut head = [0; HEAD_SIZE + 1];
            text::copy(line.as_bytes(), &mut head);
            interpreter_in(&mut head).map(|path| path.to_str().unwrap().to_owned())
        };
        for line in ["#!/bin/sh", "#!/bin/sh\necho", "#! \t/bin/sh -e\n"] {
            assert_eq!(read(line).as_deref(), Some("/bin/sh"), "{line}");
        }
        assert_eq!((read("#!"), read("#! \n/bin/sh")), (None, None));
    }

    #[test]
    fn the_loaders_options_are_passed_over() {
        let program = |words: &[&'static CStr]| {
            let list: Vec<_> =
                words.iter().map(|it| it.as_ptr()).chain([core::ptr::null()]).collect();
            // SAFETY: the list ends in null, and its strings are static.
            run_by_loader(unsafe { Strings::new(list.as_ptr()) })
        };
        assert_eq!(program(&[c"ld.so", c"--library-path", c"lib", c"./a", c"--list"]), Ok(c"./a"));
        assert_eq!(program(&[c"ld.so", c"--list", c"./a"]), Err(Obstacle::LoaderReports));
        assert_eq!(program(&[c"ld.so"]), Err(Obstacle::LoaderReports));
    }
}

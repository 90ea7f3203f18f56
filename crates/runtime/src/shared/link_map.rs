//! The loader's list of modules, as debuggers read it, and their dynamic symbols.
//!
//! Reading it calls nothing, but is only safe while nothing is unloaded: at the start, or while the
//! loader itself calls us.

use core::ffi::{CStr, c_char};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;
use core::{iter, ptr, slice};

use arcprof_abi::elf::*;

use crate::environment::List;
use crate::loader::LoadedObject;
use crate::sys::{self, Errno};

/// The shared runtime's only imports. They are null until it is relocated, and with another libc.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Imports {
    pub environ: *const List,
    debug: *const Namespace,
    own_dynamic: *const Dynamic,
}

core::arch::global_asm!(
    ".weak environ, _r_debug",
    ".hidden _DYNAMIC, arcprof_imports",
    ".globl arcprof_imports",
    ".pushsection .data.rel.ro, \"aw\"",
    ".balign 8",
    "arcprof_imports: .quad environ, _r_debug, _DYNAMIC",
    ".popsection",
);

pub fn imports() -> &'static Imports {
    let imports: *const Imports;
    // SAFETY: this computes the table's address without the help of a relocation.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        core::arch::asm!("lea {}, [rip + arcprof_imports]", out(reg) imports, options(nostack));
        #[cfg(target_arch = "aarch64")]
        core::arch::asm!("adrp {0}, arcprof_imports", "add {0}, {0}, :lo12:arcprof_imports", out(reg) imports);
        &*imports
    }
}

/// `struct r_debug`, without the link that follows it from version 2 on.
#[repr(C)]
pub struct Namespace {
    version: i32,
    first: *const LinkMap,
    /// The empty function that the loader calls around each change.
    pub hook: usize,
    state: i32,
    loader_base: usize,
}

/// The public part of `struct link_map`.
#[repr(C)]
pub struct LinkMap {
    pub bias: usize,
    name: *const c_char,
    dynamic: *const Dynamic,
    next: *const LinkMap,
}

#[repr(C)]
struct Symbol {
    name: u32,
    info: u8,
    other: u8,
    section: u16,
    value: usize,
    size: usize,
}

#[derive(Clone, Copy)]
pub struct Function {
    pub address: usize,
    pub size: usize,
}

/// The main namespace, then those of `dlmopen`, which glibc lists from 2.35 on.
pub fn namespaces() -> impl Iterator<Item = &'static Namespace> {
    // SAFETY: these are the loader's, and are never freed.
    unsafe {
        let imported = imports().debug.as_ref();
        // The executable may have a stale copy of the variable, but this leads to the real one.
        let real = imported.and_then(|it| it.modules().next()?.entry(DT_DEBUG));
        let first = real.and_then(|it| ptr::with_exposed_provenance::<Namespace>(it).as_ref());
        iter::successors(first.or(imported), move |namespace| {
            let link = ptr::with_exposed_provenance::<Namespace>(sys::at(*namespace)).add(1);
            (first?.version >= 2).then(|| (*link.cast::<*const Namespace>()).as_ref())?
        })
    }
}

fn main_modules() -> impl Iterator<Item = &'static LinkMap> {
    namespaces().take(1).flat_map(Namespace::modules)
}

pub fn in_glibc(name: &[u8]) -> Option<usize> {
    let mut parts =
        main_modules().filter(|map| map.is_libc() || map.own_name() == b"libpthread.so.0");
    parts.find_map(|map| map.function(name)).map(|function| function.address)
}

pub fn libc() -> Option<&'static LinkMap> {
    main_modules().find(|map| map.is_libc())
}

/// A function that the shared runtime stands in front of.
pub struct Next(AtomicUsize);

impl Next {
    pub const fn new() -> Self {
        Self(AtomicUsize::new(0))
    }

    /// `None` before the runtime is relocated.
    pub fn address(&self, name: &[u8]) -> Option<usize> {
        if self.0.load(Relaxed) == 0 {
            (!imports().debug.is_null()).then_some(())?;
            let later = main_modules().skip_while(|map| map.dynamic != imports().own_dynamic);
            self.0.store(later.skip(1).find_map(|map| map.function(name))?.address, Relaxed);
        }
        Some(self.0.load(Relaxed))
    }
}

impl Namespace {
    pub fn is_consistent(&self) -> bool {
        self.state == 0
    }

    pub fn modules(&self) -> impl Iterator<Item = &'static LinkMap> + use<> {
        // SAFETY: the loader keeps the list whole meanwhile.
        unsafe { iter::successors(self.first.as_ref(), |map| map.next.as_ref()) }
    }
}

impl LinkMap {
    fn entry(&self, tag: usize) -> Option<usize> {
        // SAFETY: the section is null, or mapped up to its last entry, which has no tag.
        let entries = (0..).map_while(|index| unsafe { self.dynamic.wrapping_add(index).as_ref() });
        entries.take_while(|it| it.tag != 0).find(|it| it.tag == tag).map(|it| it.value)
    }

    /// The loader adds the bias to these entries, unless the section is read-only.
    fn table<T>(&self, tag: usize) -> Option<*const T> {
        let value = self.entry(tag)?;
        Some(ptr::with_exposed_provenance(if value < self.bias {
            value + self.bias
        } else {
            value
        }))
    }

    /// # Safety
    /// `offset` must be that of one of the module's strings.
    unsafe fn string(strings: *const c_char, offset: usize) -> &'static [u8] {
        // SAFETY: the caller's promise.
        unsafe { CStr::from_ptr(strings.add(offset)) }.to_bytes()
    }

    fn own_name(&self) -> &[u8] {
        let name = self.table(DT_STRTAB).zip(self.entry(DT_SONAME));
        // SAFETY: the entry holds a string's offset.
        name.map_or(b"", |(strings, offset)| unsafe { Self::string(strings, offset) })
    }

    pub fn is_libc(&self) -> bool {
        self.own_name() == b"libc.so.6"
    }

    /// A plain function that the module defines, found through its GNU hash table.
    pub fn function(&self, name: &[u8]) -> Option<Function> {
        const FUNCTION: u8 = 2;
        let hash =
            name.iter().fold(5381u32, |hash, &it| hash.wrapping_mul(33).wrapping_add(it.into()));
        let (words, strings) = (self.table::<u32>(DT_GNU_HASH)?, self.table(DT_STRTAB)?);
        let symbols = self.table::<Symbol>(DT_SYMTAB)?;
        // SAFETY: the loader reads these tables in the same way.
        unsafe {
            let [bucket_count, first_symbol, filter_size] =
                [0, 1, 2].map(|at| *words.add(at) as usize);
            let buckets = words.add(4 + 2 * filter_size);
            let mut index = *buckets.add((hash as usize).checked_rem(bucket_count)?) as usize;
            while index >= first_symbol.max(1) {
                let symbol = &*symbols.add(index);
                let is_function = symbol.info & 0xf == FUNCTION && symbol.section != 0;
                if is_function && Self::string(strings, symbol.name as usize) == name {
                    let address = self.bias.wrapping_add(symbol.value);
                    return Some(Function { address, size: symbol.size });
                }
                let is_last = *buckets.add(bucket_count + index - first_symbol) & 1 != 0;
                index = if is_last { 0 } else { index + 1 };
            }
        }
        None
    }

    /// Whether a relocation names a symbol of another module that passes `test`.
    pub fn imports(&self, test: &dyn Fn(&[u8]) -> bool) -> bool {
        let Some((symbols, strings)) = self.table::<Symbol>(DT_SYMTAB).zip(self.table(DT_STRTAB))
        else {
            return false;
        };
        let relative = self.entry(DT_RELACOUNT).unwrap_or(0);
        let lists = [(DT_RELA, DT_RELASZ, relative), (DT_JMPREL, DT_PLTRELSZ, 0)];
        lists.into_iter().any(|(list, size, skipped)| {
            let Some((list, size)) = self.table::<[usize; 3]>(list).zip(self.entry(size)) else {
                return false;
            };
            // SAFETY: the loader reads these tables in the same way.
            unsafe {
                let list = slice::from_raw_parts(list, size / size_of::<[usize; 3]>());
                let named = list.iter().skip(skipped).map(|[_, info, _]| &*symbols.add(info >> 32));
                let mut foreign = named.filter(|symbol| symbol.section == 0);
                foreign.any(|symbol| test(Self::string(strings, symbol.name as usize)))
            }
        })
    }

    /// For a library in another namespace, which `dl_iterate_phdr` does not list.
    pub fn as_loaded_object(&self) -> Option<LoadedObject> {
        // Its header lies at its bias, unless it was linked for a certain address.
        // SAFETY: the kernel fails rather than faults.
        let probed = unsafe { sys::call(sys::FACCESSAT, [sys::AT_FDCWD, self.bias]) };
        (!matches!(probed, Err(Errno::BAD_ADDRESS | Errno::NOT_PERMITTED))).then_some(())?;
        // SAFETY: the page is readable.
        let header = unsafe { &*ptr::with_exposed_provenance::<FileHeader>(self.bias) };
        (header.magic == MAGIC).then_some(LoadedObject {
            bias: self.bias,
            name: self.name,
            segments: ptr::with_exposed_provenance(self.bias + header.segments_offset),
            segment_count: header.segment_count,
        })
    }
}

//! The functions of a file that allocate, free or lock, known by their names.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use arcprof_agent::hook::{HeapMode, Hook, Signature, Watched};
use arcprof_isa::x86_64::instruction::{continues, decode, direct_target};
use arcprof_profile::ModuleAddress;
use arcprof_symbols::table::{Binding, SymbolKind as TableKind};
use arcprof_symbols::{Binary, DebugSearch, ModuleSymbols};
use object::{Object, ObjectSymbol, SymbolKind};

/// The most calls from a function that locks to its system call. musl has so many.
pub const DEEPEST_LOCK_CALL: usize = 3;

/// It tells where a lock starts, given the futex that is waited on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockKind {
    PthreadMutex,
    PthreadRwLock,
    RustMutex,
    RustRead,
    RustWrite,
}

#[derive(Default)]
pub struct Intercepts {
    pub is_exact: bool,
    /// By the function's entry, with its name.
    pub functions: BTreeMap<u64, (Hook, String)>,
    /// The functions that wait for a lock.
    pub locks: BTreeMap<u64, LockKind>,
    /// `pthread_mutex_lock`.
    pub mutex_lock: Option<u64>,
    /// libc's functions that lock and unlock, and `syscall`, which Rust's use.
    pub futex_users: BTreeSet<u64>,
}

/// What has been planned for them.
#[derive(Default)]
pub struct InterceptHooks {
    pub is_exact: bool,
    /// What runs before the instruction at each address. That of a system call stays where it is.
    pub by_address: BTreeMap<u64, Vec<Hook>>,
    pub facts: InterceptFacts,
}

#[derive(Default)]
pub struct InterceptFacts {
    pub has_allocator: bool,
    /// A wait that is made in this code, or a few calls from it, is for a lock.
    pub lock_code: Vec<(Range<u64>, LockKind)>,
    /// The allocating and freeing functions that had no room for all their hooks.
    pub unhooked: Vec<String>,
    pub misses_waits: bool,
    /// It waits in code that has no unwind tables.
    pub has_opaque_waits: bool,
}

const fn allocating(size: u8, count: Option<u8>, old: Option<u8>) -> Hook {
    Hook::Allocating(Signature { size, count, old, stores_block: false })
}

/// The C interface, which allocators also offer under these prefixes.
fn of_c(name: &str) -> Option<Hook> {
    let prefixes = ["__libc_", "_rjem_", "je_", "tc_", "mi_"];
    let own = prefixes.iter().find_map(|prefix| name.strip_prefix(prefix));
    let is_mimalloc = name.starts_with("mi_");
    Some(match own.unwrap_or(name) {
        "malloc" | "valloc" | "pvalloc" | "mallocx" => allocating(0, None, None),
        "calloc" => allocating(1, Some(0), None),
        "realloc" | "rallocx" => allocating(1, None, Some(0)),
        "reallocarray" => allocating(2, Some(1), Some(0)),
        "memalign" | "aligned_alloc" => allocating(1, None, None),
        "posix_memalign" => {
            Hook::Allocating(Signature { size: 2, count: None, old: None, stores_block: true })
        }
        "free" | "cfree" | "free_sized" | "free_aligned_sized" | "dallocx" | "sdallocx" => {
            Hook::Freeing
        }
        "malloc_skip_new_handler" if own.is_some() => allocating(0, None, None),
        other if is_mimalloc => return of_mimalloc(other),
        _ => return None,
    })
}

/// `mi_[heap_]VERB[_small|_aligned|_aligned_at]`, where a heap comes before the other parameters.
fn of_mimalloc(name: &str) -> Option<Hook> {
    let (first, name) = name.strip_prefix("heap_").map_or((0, name), |rest| (1, rest));
    let suffixes = ["_small", "_aligned", "_aligned_at"];
    Some(match suffixes.iter().find_map(|suffix| name.strip_suffix(suffix)).unwrap_or(name) {
        "malloc" | "zalloc" | "new" | "alloc_new" => allocating(first, None, None),
        "calloc" | "mallocn" | "new_n" | "alloc_new_n" => allocating(first + 1, Some(first), None),
        "realloc" | "rezalloc" => allocating(first + 1, None, Some(first)),
        "reallocn" | "recalloc" => allocating(first + 2, Some(first + 1), Some(first)),
        "free" | "free_size" if first == 0 => Hook::Freeing,
        _ => return None,
    })
}

/// The forms of `new` and `delete` that a program may replace, which leaves out placement.
fn of_cpp(name: &str) -> Option<Hook> {
    let is_usual = |rest: &str| {
        let rest = rest.strip_prefix("St11align_val_t").unwrap_or(rest);
        rest.is_empty() || rest == "RKSt9nothrow_t"
    };
    let after = |prefixes: [&str; 2]| prefixes.iter().find_map(|prefix| name.strip_prefix(prefix));
    if after(["_Znwm", "_Znam"]).is_some_and(is_usual) {
        return Some(allocating(0, None, None));
    }
    let rest = after(["_ZdlPv", "_ZdaPv"])?;
    is_usual(rest.strip_prefix('m').unwrap_or(rest)).then_some(Hook::Freeing)
}

/// The functions through which Rust reaches its global allocator.
fn of_rust(name: &str) -> Option<Hook> {
    let is_named =
        name.starts_with("__rust_") || (name.starts_with("_RNvC") && name.contains("___rustc"));
    Some(match name.rsplit_once("__rust_").filter(|_| is_named)?.1 {
        "alloc" | "alloc_zeroed" => allocating(0, None, None),
        "realloc" => allocating(3, None, Some(0)),
        "dealloc" => Hook::Freeing,
        _ => return None,
    })
}

/// The object and the verb.
fn of_pthread(name: &str) -> Option<(&str, &str)> {
    name.trim_start_matches('_').strip_prefix("pthread_")?.split_once('_')
}

fn uses_futex(name: &str) -> bool {
    let locks_or_unlocks = |(object, verb): (&str, &str)| {
        lock_kind(name).is_some()
            || (matches!(object, "mutex" | "rwlock") && verb.starts_with("unlock"))
    };
    name == "syscall" || of_pthread(name).is_some_and(locks_or_unlocks)
}

fn lock_kind(name: &str) -> Option<LockKind> {
    if name.contains("_contended") && name.contains("3std3sys") {
        let kinds = [
            ("5Mutex14lock_contended", LockKind::RustMutex),
            ("6RwLock14read_contended", LockKind::RustRead),
            ("6RwLock15write_contended", LockKind::RustWrite),
        ];
        return kinds.into_iter().find(|(part, _)| name.contains(part)).map(|(_, kind)| kind);
    }
    match of_pthread(name)? {
        ("mutex", "lock" | "timedlock" | "clocklock") => Some(LockKind::PthreadMutex),
        ("rwlock", verb) if verb.ends_with("rdlock") || verb.ends_with("wrlock") => {
            (!verb.starts_with("try")).then_some(LockKind::PthreadRwLock)
        }
        _ => None,
    }
}

/// Visits each function's name and entry, and whether other files can call it.
fn each_function(
    binary: &Arc<Binary>,
    search: &DebugSearch,
    mut visit: impl FnMut(&str, u64, bool),
) {
    let mut visit = |name: &str, entry, is_shared| {
        visit(name.split('@').next().unwrap_or(name), entry, is_shared);
    };
    binary.with_object(|object| {
        let all = object.symbols().chain(object.dynamic_symbols()).take_while(binary.names_fit());
        for symbol in all.filter(|it| it.kind() == SymbolKind::Text && it.is_definition()) {
            // The linker makes a hidden symbol local.
            let is_hidden = symbol.flags().elf_visibility() == Some(object::elf::STV_HIDDEN);
            let is_shared = symbol.is_global() || is_hidden;
            visit(symbol.name().unwrap_or_default(), symbol.address(), is_shared);
        }
    });
    if binary.is_program() && !binary.has_section(".symtab") {
        let symbols = ModuleSymbols::without_lines(binary.clone(), Some(search));
        for symbol in symbols.table.symbols().iter().filter(|it| it.kind == TableKind::Function) {
            visit(&symbol.name, symbol.start.0, symbol.binding != Binding::Local);
        }
    }
}

/// A file's `new` and `delete`, and the signs of whose they are.
///
/// A program's own `new` may put a header before the block or take it from a pool, and its `delete`
/// be inlined. Such a block would never be seen to be freed, so the `malloc` beneath counts instead.
#[derive(Default)]
struct Operators {
    by_name: BTreeMap<String, (Hook, u64)>,
    /// The file's functions of the C interface.
    of_c: BTreeMap<u64, Hook>,
    /// One of the allocators that we know, of which only jemalloc and tcmalloc have a `new` that
    /// passes no function of the C interface.
    has_known_allocator: bool,
    has_allocators_new: bool,
}

impl Operators {
    fn note(&mut self, name: &str, entry: u64) {
        self.by_name.extend(of_cpp(name).map(|hook| (name.into(), (hook, entry))));
        self.of_c.extend(of_c(name).map(|hook| (entry, hook)));
        self.has_known_allocator |=
            matches!(name, "__libc_malloc" | "mallocx" | "je_mallocx" | "mi_malloc");
        self.has_allocators_new |= name == "tc_new" || name.starts_with("_ZL9handleOOM");
    }

    fn are_safe_to_count(&self, binary: &Binary) -> bool {
        let are_allocators =
            !binary.is_program() || !self.has_known_allocator || self.has_allocators_new;
        let mut news = self.by_name.keys().filter(|name| name.starts_with("_Zn"));
        !self.of_c.is_empty()
            && (are_allocators || news.all(|new| self.is_undone_by_free(new, binary)))
    }

    /// Whether its `delete` does nothing but `free` the block, as any inlined copy then does too.
    fn is_undone_by_free(&self, new: &str, binary: &Binary) -> bool {
        /// From `delete[]` to `delete`, and on to `free`.
        const MOST_JUMPS: usize = 2;
        const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
        let form = if new.starts_with("_Zna") { "_ZdaPv" } else { "_ZdlPv" };
        let alignment = if new.contains("align_val_t") { "St11align_val_t" } else { "" };
        let delete = self.by_name.get(&format!("{form}{alignment}")).map(|&(_, entry)| entry);
        let jump = |&entry: &u64| {
            let code = binary.bytes_at(ModuleAddress(entry), 16)?;
            let skipped = if code.starts_with(ENDBR64) { ENDBR64.len() } else { 0 };
            let first = decode(&code[skipped..], entry + skipped as u64);
            direct_target(&first).filter(|_| !continues(&first))
        };
        let mut entries = std::iter::successors(delete, jump).take(1 + MOST_JUMPS);
        entries.any(|entry| self.of_c.get(&entry) == Some(&Hook::Freeing))
    }
}

impl Intercepts {
    pub fn of(binary: &Arc<Binary>, search: &DebugSearch, watched: Watched) -> Self {
        let (mut found, module) = (Self::default(), binary.describe());
        found.is_exact = watched.heap == Some(HeapMode::Exact);
        let is_named = |starts: &[&str]| starts.iter().any(|it| module.name().starts_with(it));
        // The loader's `malloc` is its own, and theirs only pass on to the real one. `new` first
        // turns a size of 0 into 1.
        let (is_loader, passes_on) =
            (is_named(&["ld-linux", "ld-2."]), is_named(&["libstdc++", "libc++"]));
        if !watched.is_any() || is_loader {
            return found;
        }
        let is_wanted = |hook: &Hook| match watched.heap {
            Some(mode) if passes_on => mode == HeapMode::Exact && *hook != Hook::Freeing,
            mode => mode.is_some(),
        };
        let mut operators = Operators::default();
        each_function(binary, search, |name, entry, is_shared| {
            operators.note(name, entry);
            // An optimiser may change the parameters of a function that no other file can call.
            let hook = of_c(name).or_else(|| of_rust(name).filter(|_| is_shared));
            let hook = hook.or((name == "_Unwind_RaiseException").then_some(Hook::Throwing));
            let hook = hook.or((name == "_exit").then_some(Hook::Exiting));
            if let Some(hook) = hook.filter(is_wanted) {
                found.functions.entry(entry).or_insert_with(|| (hook, name.into()));
            }
            if watched.locks {
                found.add_lock_function(name, entry);
            }
        });
        if passes_on || operators.are_safe_to_count(binary) {
            for (name, (hook, entry)) in operators.by_name {
                if is_wanted(&hook) {
                    found.functions.entry(entry).or_insert((hook, name));
                }
            }
        }
        found
    }

    fn add_lock_function(&mut self, name: &str, entry: u64) {
        self.locks.extend(lock_kind(name).map(|kind| (entry, kind)));
        self.futex_users.extend(uses_futex(name).then_some(entry));
        if of_pthread(name) == Some(("mutex", "lock")) {
            self.mutex_lock.get_or_insert(entry);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.functions.is_empty() && self.locks.is_empty()
    }
}

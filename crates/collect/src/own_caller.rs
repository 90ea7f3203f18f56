//! Ends the stack of an allocation or of a lock at the program's own code.

use std::ops::Range;

use arcprof_profile::*;
use arcprof_symbols::Locator;
use arcprof_symbols::table::Symbol;
use rustc_hash::FxHashMap;

/// The C and C++ libraries and the loader, by the start of their files' names.
const LIBRARIES: [&str; 8] =
    ["libc.so", "libc-2.", "libpthread", "libstdc++", "libc++", "libgcc_s", "ld-linux", "ld-musl"];
/// The same code in a static program, and what headers and Rust's libraries put into any.
const PREFIXES: [&str; 23] = [
    "std::",
    "__gnu_cxx::",
    "__gthread_",
    "__glibcxx_",
    "operator new",
    "__rust_alloc",
    "__rust_realloc",
    "__rdl_",
    "__rg_",
    "__rustc",
    "pthread_mutex_",
    "pthread_rwlock_",
    "pthread_cond_",
    "__pthread_",
    "___pthread_",
    "__lll_",
    "__futex_",
    "__GI_",
    "__timedwait",
    "__syscall_cp",
    "__cxa_",
    "__strdup",
    "__strndup",
];
/// In C++ these may be the program's own.
const RUST_CRATES: [&str; 3] = ["core::", "alloc::", "hashbrown::"];
const NAMES: [&str; 3] = ["strdup", "strndup", "syscall"];
/// The library calls the program from these, so without debug information they hold its code.
const CALLBACKS: [&str; 9] = [
    "_M_invoke",
    "_M_run",
    "__invoke",
    "__function::",
    "__thread_proxy",
    "ops::function::",
    "short_backtrace",
    "std::rt::",
    "std::thread::",
];

/// Where libc lies in each static program.
pub struct LinkedLibcs(FxHashMap<ModuleId, Range<ModuleAddress>>);

impl LinkedLibcs {
    pub fn of<'a>(locators: impl Iterator<Item = &'a Locator>) -> Self {
        let programs = locators.filter(|it| it.symbols.module.kind == ModuleKind::Executable);
        let code = |it: &Locator| Some((it.module(), libc_among(it.symbols.table.symbols())?));
        Self(programs.filter_map(code).collect())
    }

    /// A library that is linked after libc lies among its parts, and may be told by its lines.
    fn holds(&self, function: &Function, frame: &Frame) -> bool {
        let code = function.module.and_then(|module| self.0.get(&module));
        frame.source.line == 0 && code.is_some_and(|code| code.contains(&function.start))
    }
}

/// libc is linked last, and its start-up code comes first in it. It reaches to the last of the names
/// that C keeps for it, short of any that is a program's.
fn libc_among(symbols: &[Symbol]) -> Option<Range<ModuleAddress>> {
    let first = symbols.iter().position(|it| it.name == "__libc_start_main")?;
    let is_programs =
        |name: &str| name == "main" || name.starts_with("_Z") || name.starts_with("_R");
    let after = symbols[first..].iter().take_while(|it| !is_programs(&it.name));
    Some(symbols[first].start..after.filter(|it| it.name.starts_with('_')).last()?.end())
}

/// A name without its return type, or the `<` of a Rust method.
fn qualified(name: &str) -> &str {
    let mut depth = 0;
    let is_outside = |&(_, character): &(usize, char)| {
        depth += i32::from(character == '<') - i32::from(character == '>');
        depth == 0
    };
    let head = name.char_indices().filter(is_outside).take_while(|&(_, it)| it != '(');
    let spaces = head.filter(|&(at, it)| it == ' ' && !name[..at].contains("operator"));
    let name = spaces.last().map_or(name, |(at, _)| &name[at + 1..]);
    // As in `<u8 as alloc::vec::SpecFromElem>::from_elem`, the type may be built in.
    match name.strip_prefix('<').map(|it| (it, it.split_once(" as "))) {
        Some((_, Some((implementor, rest)))) if !implementor.contains("::") => rest,
        Some((rest, _)) => rest.trim_start_matches(['&', '*']).trim_start_matches("mut "),
        None => name,
    }
}

fn is_library(profile: &Profile, libcs: &LinkedLibcs, frame: &Frame) -> bool {
    let function = &profile.functions[frame.function];
    let name = qualified(&function.name);
    let is_in_library = profile.module_of(function).is_some_and(|module| {
        module.kind != ModuleKind::Executable
            && LIBRARIES.iter().any(|it| module.name().starts_with(it))
    });
    let is_callback = || CALLBACKS.iter().any(|it| name.contains(it));
    // Only C++ names a function's parameters.
    let is_rust =
        !function.name.trim_end_matches(" const").ends_with(')') && !function.name.contains(") [");
    let crates = RUST_CRATES.iter().filter(|_| is_rust);
    is_in_library
        || libcs.holds(function, frame)
        || NAMES.contains(&name)
        || (PREFIXES.iter().chain(crates).any(|it| name.starts_with(it)) && !is_callback())
}

/// The stack without the library's frames at its end, and the outermost of those. One with no code
/// of the program's stays whole.
pub fn end_at_own_code(
    builder: &mut ProfileBuilder,
    libcs: &LinkedLibcs,
    stack: StackId,
) -> (StackId, Option<FunctionId>) {
    let profile = builder.profile();
    let mut via = None;
    for id in std::iter::successors(Some(stack), |&id| profile.stacks[id].callers) {
        let Stack { callers, location } = profile.stacks[id];
        let location = &profile.locations[location];
        let function = &profile.functions[location.frame.function];
        if function.kind == FunctionKind::CutMarker || (callers.is_none() && id != stack) {
            break;
        }
        let frames = Vec::from_iter(location.frames());
        let own = frames.iter().rposition(|frame| !is_library(profile, libcs, frame));
        via = frames.get(own.map_or(0, |own| own + 1)).map(|frame| frame.function).or(via);
        if let Some(own) = own {
            let shorter = Location { inlined: location.inlined[..own].to_vec(), ..*location };
            let location = builder.location(shorter);
            return (builder.stack(callers, location), via);
        }
    }
    (stack, None)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_is_judged_by_its_own_scope_and_not_by_its_types() {
        for (name, start) in [
            ("std::vector<int, std::allocator<int> > make<int>(int)", "make<"),
            ("void std::vector<Node>::_M_realloc_insert<Node>(Node&&)", "std::vector"),
            ("operator new(unsigned long)", "operator new"),
            ("std::map<int, int>::operator new[](unsigned long)", "std::map"),
            ("<alloc::vec::Vec<T> as core::clone::Clone>::clone", "alloc::"),
            ("<app::Tree as core::clone::Clone>::clone", "app::"),
            ("<u8 as alloc::vec::spec_from_elem::SpecFromElem>::from_elem", "alloc::"),
        ] {
            assert!(super::qualified(name).starts_with(start), "{name}");
        }
    }
}

//! Finds again the very build of a module that a profile describes.

use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use arcprof_profile::{Module, ModuleKind, SymbolQuality};

use crate::relocatable::module_name;
use crate::{Binary, DebugSearch};

pub(crate) const VDSO: &str = "[vdso]";

/// What has become of a profiled module's file.
pub enum Whereabouts {
    /// The same build, or at least its debug file.
    Found(Arc<Binary>),
    /// Another build has taken its place.
    Changed(Arc<Binary>),
    Missing,
}

impl Binary {
    /// The code that the kernel maps into this process, and into every other of its word size.
    pub fn own_vdso() -> Option<Self> {
        let maps = std::fs::read("/proc/self/maps").ok()?;
        let maps = String::from_utf8_lossy(&maps);
        let range = maps.lines().find(|line| line.ends_with(VDSO))?.split(' ').next()?;
        let (start, end) = range.split_once('-')?;
        let [start, end] = [start, end].map(|digits| u64::from_str_radix(digits, 16).ok());
        let mut bytes = vec![0; (end? - start?) as usize];
        std::fs::File::open("/proc/self/mem").ok()?.read_exact_at(&mut bytes, start?).ok()?;
        Self::from_bytes(Path::new(VDSO), bytes).ok()
    }

    pub fn has_build_id(&self, recorded: &[u8]) -> bool {
        is_same_build_id(self.build_id(), recorded)
    }

    /// Whether it is some build of that part of the kernel.
    pub fn stands_in_kernel_for(&self, module: &Module) -> bool {
        match module.kernel_module_name() {
            _ if module.kind != ModuleKind::Kernel => false,
            Some(name) => self.is_kernel_module() && module_name(self.path()) == Some(name),
            None => {
                self.is_vmlinux()
                    && (module.is_kernel_image() || module.name().starts_with("vmlinux"))
            }
        }
    }

    pub fn is_build_of(&self, module: &Module) -> bool {
        match module.kind {
            // The names in the profile may tell more; see `kernel::shift_onto`.
            ModuleKind::Kernel if module.build_id.is_empty() => self.stands_in_kernel_for(module),
            _ => is_same_build(&self.describe(), module),
        }
    }
}

/// perf and the kernel cut long ids to 20 bytes, and older perfs pad short ones with zeros.
pub fn is_same_build_id(own: &[u8], recorded: &[u8]) -> bool {
    !own.is_empty() && (own == recorded || own.iter().chain(&[0; 20]).take(20).eq(recorded))
}

/// Whether the file that `own` describes is the `recorded` build, as far as a recording can tell.
pub fn is_same_build(own: &Module, recorded: &Module) -> bool {
    if !recorded.build_id.is_empty() {
        return is_same_build_id(&own.build_id, &recorded.build_id);
    }
    if recorded.file_size == 0 {
        // A source that did not know the program's path gives it a name in brackets.
        let is_nameless_program = recorded.name().starts_with('[')
            && [own.kind, recorded.kind] == [ModuleKind::Executable; 2];
        // Without the file, it could only note the span of the addresses that it met.
        let overlaps = own.text.start < recorded.text.end && recorded.text.start < own.text.end;
        let is_in_place = recorded.text.is_empty()
            || own.text == recorded.text
            || (recorded.symbols == SymbolQuality::Missing && overlaps);
        return (own.name() == recorded.name() || is_nameless_program) && is_in_place;
    }
    // A copy has a time of its own, so only the original's tells anything.
    (own.file_size, &own.text) == (recorded.file_size, &recorded.text)
        && (own.path.canonicalize().ok() != recorded.path.canonicalize().ok()
            || own.modified_unix_ns == recorded.modified_unix_ns)
}

impl DebugSearch {
    /// Looks among the binaries that the user has `given`, where it was, and by its build id.
    pub fn whereabouts(&self, module: &Module, given: &[Arc<Binary>]) -> Whereabouts {
        let given = given.iter().filter(|binary| binary.is_build_of(module));
        let given = given.max_by_key(|binary| binary.has_code()).cloned();
        if let Some(binary) = given.clone().filter(|binary| binary.has_code()) {
            return Whereabouts::Found(binary);
        }
        if module.kind == ModuleKind::Kernel && module.name().starts_with('[') {
            let found = self.kernel_file(module.kernel_module_name().as_deref(), &module.build_id);
            return found.map(Arc::new).or(given).map_or(Whereabouts::Missing, Whereabouts::Found);
        }
        let in_place = match module.path.to_str() {
            // Without a build id, it may be the vDSO of any kernel.
            Some(VDSO) => Binary::own_vdso().filter(|vdso| vdso.has_build_id(&module.build_id)),
            // The recording could not use the file there, and has nothing to check it by.
            _ if module.build_id.is_empty() && module.text.is_empty() => None,
            _ => Binary::open(&module.path).ok(),
        };
        match in_place.map(Arc::new) {
            Some(binary) if binary.is_build_of(module) => Whereabouts::Found(binary),
            other => {
                let cause = if other.is_some() { "is now another build" } else { "cannot be read" };
                log::debug!("{} {cause}; looking for a copy", module.path.display());
                match self.module(&module.path, &module.build_id).map(Arc::new).or(given) {
                    Some(binary) => Whereabouts::Found(binary),
                    None => other.map_or(Whereabouts::Missing, Whereabouts::Changed),
                }
            }
        }
    }
}

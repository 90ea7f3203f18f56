//! Finds again the very build of a module that a profile describes.

use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use arcprof_profile::{Module, ModuleKind, SymbolQuality};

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

    /// Whether this is the build that `module` describes, as far as the profile can tell.
    pub fn is_build_of(&self, module: &Module) -> bool {
        if !module.build_id.is_empty() {
            // perf cuts long ids to 20 bytes, and its older versions pad short ones with zeros.
            let as_in_perf = self.build_id().iter().chain(&[0; 20]).take(20);
            return self.build_id() == module.build_id || as_in_perf.eq(&module.build_id);
        }
        if module.kind == ModuleKind::Kernel {
            return self.has_section("__ksymtab");
        }
        let own = self.describe();
        if module.file_size == 0 {
            // A source that did not know the program's path gives it a name in brackets.
            let is_nameless_program = module.name().starts_with('[')
                && [own.kind, module.kind] == [ModuleKind::Executable; 2];
            // Without the file, it could only note the span of the addresses that it met.
            let overlaps = own.text.start < module.text.end && module.text.start < own.text.end;
            let is_in_place = module.text.is_empty()
                || own.text == module.text
                || (module.symbols == SymbolQuality::Missing && overlaps);
            return (own.name() == module.name() || is_nameless_program) && is_in_place;
        }
        // A copy has a time of its own, so only the original's tells anything.
        (own.file_size, &own.text) == (module.file_size, &module.text)
            && (self.path().canonicalize().ok() != module.path.canonicalize().ok()
                || own.modified_unix_ns == module.modified_unix_ns)
    }
}

impl DebugSearch {
    /// Looks among the binaries that the user has `given`, where it was, and by its build id.
    pub fn whereabouts(&self, module: &Module, given: &[Arc<Binary>]) -> Whereabouts {
        let given = given.iter().filter(|binary| binary.is_build_of(module));
        let given = given.max_by_key(|binary| binary.has_code()).cloned();
        if let Some(binary) = given.clone().filter(|binary| binary.has_code()) {
            return Whereabouts::Found(binary);
        }
        let in_place = match module.path.to_str() {
            // Without a build id, it may be the vDSO of any kernel.
            Some(VDSO) => Binary::own_vdso().filter(|vdso| vdso.build_id() == module.build_id),
            // The recording could not use the file there, and has nothing to check it by.
            _ if module.build_id.is_empty() && module.text.is_empty() => None,
            _ => Binary::open(&module.path).ok(),
        };
        match in_place.map(Arc::new) {
            Some(binary) if binary.is_build_of(module) => Whereabouts::Found(binary),
            other => match self.module(&module.path, &module.build_id).map(Arc::new).or(given) {
                Some(binary) => Whereabouts::Found(binary),
                None => other.map_or(Whereabouts::Missing, Whereabouts::Changed),
            },
        }
    }
}

//! The symbols of the kernel that is running. It takes longer to list them than a short program
//! takes to run, so the list is cached for as long as the boot and its modules last.

use std::fmt::Write;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::OnceLock;

use arcprof_profile::ModuleAddress;
use object::read::elf::NoteIterator;
use object::{Endianness, elf};

use super::listing::{Kallsyms, Line, PAGE, lines};
use crate::cache::Cache;
use crate::table::Symbol;

const ENTRY: &str = "kallsyms";
/// Enough of the list to tell whether its addresses are hidden, since the first few may truly be 0.
const HEAD_SIZE: u64 = 2048;

pub fn running_build_id() -> Option<Vec<u8>> {
    let (bytes, order) = (std::fs::read("/sys/kernel/notes").ok()?, Endianness::default());
    let notes = NoteIterator::<elf::FileHeader64<_>>::new(order, 4, &bytes).ok()?;
    let mut own = notes.map_while(Result::ok).filter(|note| note.name() == elf::ELF_NOTE_GNU);
    own.find(|note| note.n_type(order) == elf::NT_GNU_BUILD_ID).map(|note| note.desc().into())
}

pub struct RunningKernel {
    /// The folder that holds `proc` and `sys`.
    root: PathBuf,
    cache: Cache,
    cached: OnceLock<Option<Kallsyms>>,
    fresh: OnceLock<Kallsyms>,
}

impl Default for RunningKernel {
    fn default() -> Self {
        Self::new("/".into(), Cache::of_user())
    }
}

impl RunningKernel {
    fn new(root: PathBuf, cache: Cache) -> Self {
        Self { root, cache, cached: OnceLock::new(), fresh: OnceLock::new() }
    }

    /// Only the symbols that name `addresses`, wherever in the kernel those lie. There are none
    /// if the kernel hides its addresses from this user.
    pub fn symbols_around(&self, addresses: &[ModuleAddress]) -> Vec<Symbol> {
        let addresses = addresses.iter().map(|address| address.0);
        let cached = self.cached.get_or_init(|| self.read_cached()).as_ref();
        let listing = cached.filter(|cached| addresses.clone().all(|it| is_lasting(cached, it)));
        let listing = listing.unwrap_or_else(|| self.fresh.get_or_init(|| self.read_afresh()));
        let parts = [listing.core(), listing.modules()];
        parts.iter().flat_map(|part| part.symbols_around(addresses.clone())).collect()
    }

    /// Right for the kernel and its modules, but not for the code that they generate.
    pub fn listing(&self) -> Kallsyms {
        self.read_cached().unwrap_or_else(|| self.read_afresh())
    }

    fn read_cached(&self) -> Option<Kallsyms> {
        self.cache.get(ENTRY, self.key()?.as_bytes()).map(Kallsyms::from_sorted)
    }

    fn read_afresh(&self) -> Kallsyms {
        if self.visible_head().is_none() {
            log::debug!("/proc/kallsyms hides its addresses from this user");
            return Kallsyms::default();
        }
        let key = self.key();
        let text = std::fs::read(self.root.join("proc/kallsyms")).unwrap_or_default();
        let listing = Kallsyms::new(&text);
        // A module may have come or gone meanwhile.
        let is_new = self.cached.get().is_none_or(Option::is_none) && !text.is_empty();
        if let Some(key) = key.filter(|key| is_new && self.key().as_ref() == Some(key)) {
            self.cache.put(ENTRY, key.as_bytes(), listing.text());
        }
        listing
    }

    /// The kernel itself thus decides, at each run, whether this user may know its addresses.
    fn visible_head(&self) -> Option<Vec<u8>> {
        let mut head = Vec::new();
        let list = File::open(self.root.join("proc/kallsyms")).ok()?;
        list.take(HEAD_SIZE).read_to_end(&mut head).ok()?;
        let is_visible = lines(&head).any(|line| Line::read(line).is_some());
        is_visible.then_some(head)
    }

    /// All that the symbols of the kernel and its modules depend on.
    fn key(&self) -> Option<String> {
        let read = |path| std::fs::read_to_string(self.root.join(path));
        let mut key = read("proc/sys/kernel/random/boot_id").ok()?;
        key += &String::from_utf8_lossy(&self.visible_head()?);
        // A kernel that cannot load modules has no such file.
        let modules = read("proc/modules").or_else(|error| match error.kind() {
            std::io::ErrorKind::NotFound => Ok(String::new()),
            _ => Err(error),
        });
        for line in modules.ok()?.lines() {
            let [name, size, _users, _dependents, state, address, ..] =
                line.split(' ').collect::<Vec<_>>()[..]
            else {
                return None;
            };
            // Another build may be loaded in the same place, but its folder is then a new one.
            let folder = self.root.join("sys/module").join(name).metadata().ok()?.ino();
            write!(key, "\n{name} {size} {state} {address} {folder}").ok()?;
        }
        Some(key)
    }
}

/// Whether `address` lies in code that stays while the key does. BPF programs and trampolines come
/// and go, anywhere but in the kernel's image and in the pages of its modules.
fn is_lasting(listing: &Kallsyms, address: u64) -> bool {
    if listing.core().neighbours(address).iter().all(Option::is_some) {
        return true;
    }
    let [Some(before), Some(after)] = listing.modules().neighbours(address) else { return false };
    let module = before.module();
    module == after.module()
        && !(module == b"[bpf]" || module.starts_with(b"[__builtin__"))
        && [before.start / PAGE, after.start / PAGE].contains(&(address / PAGE))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::table::SymbolTable;

    struct Machine(tempfile::TempDir);

    impl Machine {
        fn booted() -> Self {
            let machine = Self(tempfile::tempdir().unwrap());
            machine.write("proc/sys/kernel/random/boot_id", "first\n");
            machine.write("proc/modules", "snd 8192 0 - Live 0x90000\n");
            machine.write("sys/module/snd/size", "");
            machine.list("old");
            assert_eq!(machine.name(0x20000), "old_core");
            // From now on, a name tells whether it came from the cache.
            machine.list("new");
            machine
        }

        fn write(&self, path: &str, text: &str) {
            let path = self.0.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }

        fn list(&self, age: &str) {
            let head = "10000 T _text\n".repeat(200);
            let text = format!(
                "{head}20000 T {age}_core\n30000 T _etext\n90100 t {age}_last\t[snd]\n\
                 90000 t {age}_module\t[snd]\na0000 t {age}_filter\t[bpf]\na0100 t next\t[bpf]\n"
            );
            self.write("proc/kallsyms", &text);
        }

        fn name(&self, address: u64) -> String {
            let cache = Cache::at(&self.0.path().join("cache"));
            let (kernel, address) =
                (RunningKernel::new(self.0.path().into(), cache), ModuleAddress(address));
            let table = SymbolTable::new(kernel.symbols_around(&[address]));
            table.find(address).map_or("-".into(), |symbol| symbol.name.clone())
        }
    }

    #[test]
    fn only_code_that_cannot_have_changed_is_named_from_the_cache() {
        let machine = Machine::booted();
        machine.write("proc/modules", "snd 8192 3 other, Live 0x90000\n");
        let names = [0x20008, 0x90008, 0x90108, 0xa0008].map(|address| machine.name(address));
        assert_eq!(names, ["old_core", "old_module", "new_last", "new_filter"]);
    }

    #[test]
    fn a_new_boot_or_module_ends_the_cache() {
        let changes: [fn(&Machine); 4] = [
            |it| it.write("proc/sys/kernel/random/boot_id", "second\n"),
            |it| it.write("proc/modules", ""),
            |it| it.write("proc/modules", "snd 8192 0 - Live 0x98000\n"),
            |it| {
                let modules = it.0.path().join("sys/module");
                std::fs::rename(modules.join("snd"), modules.join("unloaded")).unwrap();
                it.write("sys/module/snd/size", "");
            },
        ];
        for change in changes {
            let machine = Machine::booted();
            change(&machine);
            assert_eq!(machine.name(0x20008), "new_core");
        }
    }

    #[test]
    fn the_cache_tells_no_address_that_the_kernel_hides() {
        let machine = Machine::booted();
        machine.write("proc/kallsyms", &"00000 T _text\n".repeat(200));
        assert_eq!(machine.name(0x20008), "-");
    }
}

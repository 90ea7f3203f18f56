//! The symbols of the kernel that is running. It takes longer to list them than a short program
//! takes to run, so the list is cached for as long as the boot and its modules last.

use std::fmt::Write;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use super::listing::{Kallsyms, Line, lines};
use crate::cache::Cache;

const ENTRY: &str = "kallsyms";
/// Enough of the list to tell whether its addresses are hidden, since the first few may truly be 0.
const HEAD_SIZE: u64 = 2048;

pub struct RunningKernel {
    /// The folder that holds `proc` and `sys`.
    root: PathBuf,
    cache: Cache,
}

impl Default for RunningKernel {
    fn default() -> Self {
        Self::new("/".into(), Cache::of_user())
    }
}

impl RunningKernel {
    fn new(root: PathBuf, cache: Cache) -> Self {
        Self { root, cache }
    }

    /// Right for the kernel and its modules, but not for the code that they generate.
    pub fn listing(&self) -> Kallsyms {
        self.read_cached().unwrap_or_else(|| self.read_afresh(true))
    }

    /// Right for BPF programs and trampolines too, which come and go while the key stays.
    pub fn fresh_listing(&self) -> Kallsyms {
        self.read_afresh(false)
    }

    pub fn shows_addresses(&self) -> bool {
        self.visible_head().is_some()
    }

    fn read_cached(&self) -> Option<Kallsyms> {
        self.cache.get(ENTRY, self.key()?.as_bytes()).map(Kallsyms::from_sorted)
    }

    fn read_afresh(&self, is_kept: bool) -> Kallsyms {
        if !self.shows_addresses() {
            log::debug!("/proc/kallsyms hides its addresses from this user");
            return Kallsyms::default();
        }
        let key = self.key();
        let text = std::fs::read(self.root.join("proc/kallsyms")).unwrap_or_default();
        let listing = Kallsyms::new(&text);
        // A module may have come or gone meanwhile.
        let is_new = is_kept && !text.is_empty();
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

#[cfg(test)]
mod tests {
    use arcprof_profile::ModuleAddress;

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

        fn kernel(&self) -> RunningKernel {
            RunningKernel::new(self.0.path().into(), Cache::at(&self.0.path().join("cache")))
        }

        fn name(&self, address: u64) -> String {
            let address = ModuleAddress(address);
            let table = SymbolTable::new(self.kernel().listing().around(address));
            table.find(address).map_or("-".into(), |symbol| symbol.name.clone())
        }
    }

    #[test]
    fn only_code_that_cannot_have_changed_is_named_from_the_cache() {
        let machine = Machine::booted();
        machine.write("proc/modules", "snd 8192 3 other, Live 0x90000\n");
        assert_eq!([0x20008, 0x90008].map(|at| machine.name(at)), ["old_core", "old_module"]);
        assert_eq!(machine.kernel().fresh_listing().generated()[0].0.name, "new_filter");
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

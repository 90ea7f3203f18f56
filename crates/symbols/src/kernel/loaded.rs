//! What the running kernel says of itself and of its modules.

use std::ops::Range;
use std::os::unix::fs::MetadataExt;

use arcprof_profile::ModuleAddress;
use object::read::elf::NoteIterator;
use object::{Endianness, elf};

use crate::relocatable::INIT_CODE;
use crate::table::Symbol;
use crate::table::kallsyms::Kallsyms;

const PAGE: u64 = 4096;

pub fn running_build_id() -> Option<Vec<u8>> {
    build_id_in("/sys/kernel/notes")
}

pub fn module_build_id(name: &str) -> Option<Vec<u8>> {
    build_id_in(&format!("/sys/module/{name}/notes/.note.gnu.build-id"))
}

fn build_id_in(path: &str) -> Option<Vec<u8>> {
    let (bytes, order) = (std::fs::read(path).ok()?, Endianness::default());
    let notes = NoteIterator::<elf::FileHeader64<_>>::new(order, 4, &bytes).ok()?;
    let mut own = notes.map_while(Result::ok).filter(|note| note.name() == elf::ELF_NOTE_GNU);
    own.find(|note| note.n_type(order) == elf::NT_GNU_BUILD_ID).map(|note| note.desc().into())
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LoadedModule {
    pub name: String,
    /// Where its code starts; 0 if the kernel hides its addresses.
    pub base: u64,
    /// It is neither starting nor on its way out.
    pub is_live: bool,
    /// Tells it from one that was loaded in the same place before.
    pub generation: u64,
}

pub fn loaded_modules() -> Vec<LoadedModule> {
    let list = std::fs::read_to_string("/proc/modules").unwrap_or_default();
    let module = |line: &str| {
        let [name, _size, _users, _dependents, state, base, ..] =
            Vec::from_iter(line.split(' '))[..]
        else {
            return None;
        };
        let generation = std::fs::metadata(format!("/sys/module/{name}")).map_or(0, |it| it.ino());
        let (base, is_live) = (hexadecimal_number(base)?, state == "Live");
        Some(LoadedModule { name: name.into(), base, is_live, generation })
    };
    list.lines().filter_map(module).collect()
}

fn hexadecimal_number(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim().strip_prefix("0x")?, 16).ok()
}

/// The functions of a loaded module, and where they run.
pub struct LoadedCode {
    /// At the module's own addresses.
    pub symbols: Vec<Symbol>,
    /// Its lasting code, then any that starts it. Each comes with what was added to its addresses.
    pub parts: Vec<(Range<u64>, u64)>,
}

impl LoadedModule {
    /// Where its lasting code may be. Since Linux 6.4 that is too much: its data lies elsewhere.
    pub fn span(&self) -> Range<u64> {
        let read = |file| std::fs::read_to_string(format!("/sys/module/{}/{file}", self.name)).ok();
        let size = read("coresize").and_then(|text| text.trim().parse().ok()).unwrap_or(0);
        let end = self.base.saturating_add(size);
        let init = (!self.is_live).then(|| hexadecimal_number(&read("sections/.init.text")?));
        self.base..init.flatten().filter(|&init| self.base < init).map_or(end, |init| end.min(init))
    }

    pub fn code(&self, span: Range<u64>, listing: &Kallsyms) -> LoadedCode {
        let listed = listing.symbols_of(Some(&self.name));
        let (lasting, init): (Vec<_>, Vec<_>) =
            listed.into_iter().partition(|symbol| span.contains(&symbol.start.0));
        let mut code = LoadedCode { symbols: Vec::new(), parts: Vec::new() };
        if let Some(pages) = pages_of(&lasting) {
            code.add(lasting, self.base..pages.end, self.base);
        }
        if let Some(pages) = pages_of(&init).filter(|_| !self.is_live) {
            code.add(init, pages.clone(), pages.start.wrapping_sub(INIT_CODE));
        }
        code
    }
}

/// The list has no sizes, and the next page may be another module's.
fn pages_of(symbols: &[Symbol]) -> Option<Range<u64>> {
    let pages = symbols.iter().map(|symbol| symbol.start.0 / PAGE);
    Some(pages.clone().min()? * PAGE..(pages.max()? + 1).checked_mul(PAGE)?)
}

impl LoadedCode {
    fn add(&mut self, symbols: Vec<Symbol>, addresses: Range<u64>, bias: u64) {
        let limit = ModuleAddress(addresses.end);
        let linked = |symbol| Symbol { limit, ..symbol }.moved(bias.wrapping_neg());
        self.symbols.extend(symbols.into_iter().map(linked));
        self.parts.push((addresses, bias));
    }
}

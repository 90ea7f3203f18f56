//! Follows the dynamic loader's list of libraries, so that a change costs little however many are
//! loaded.

use arcprof_isa::native::ARCHITECTURE;
use arcprof_linux::procfs::{Memory, Region};
use arcprof_linux::ptrace::Tracee;
use arcprof_symbols::Binary;
use object::{Object, ObjectSymbol};

/// Offsets in `r_debug`.
const FIRST_ENTRY: u64 = 8;
const STATE: u64 = 24;
/// Offsets in `link_map`.
const BIAS: u64 = 0;
const DYNAMIC_SECTION: u64 = 16;
const NEXT_ENTRY: u64 = 24;
/// Values of `r_state`.
const CONSISTENT: u32 = 0;
const DELETING: u32 = 2;
/// Ends the walk of a list that the program has damaged.
const MOST_ENTRIES: usize = 1 << 16;

/// Mappings of code, in order of address for each file.
pub enum Mappings {
    /// Some may be known already.
    Added(Vec<Region>),
    /// The modules with these biases are gone.
    Removed(Vec<u64>),
    /// Whatever is not among them is gone.
    All(Vec<Region>),
}

impl Mappings {
    pub fn all(tracee: Tracee) -> Self {
        Self::All(Region::all_of(tracee.0))
    }
}

/// Where `r_debug` is.
#[derive(Clone, Copy)]
enum DebugBlock {
    At(u64),
    /// musl names only a pointer to it.
    Behind(u64),
}

#[derive(Clone, Copy)]
struct Entry {
    address: u64,
    bias: u64,
}

pub struct Loader {
    /// The empty function that glibc's and musl's loaders call, for debuggers, around each change.
    pub hook: u64,
    debug: Option<DebugBlock>,
    /// The list after the last complete change. During one, the loader reorders the new entries.
    entries: Vec<Entry>,
    is_deleting: bool,
}

impl Loader {
    /// If this module is the loader, or a static program that holds one.
    pub fn of(binary: &Binary, bias: u64) -> Option<Self> {
        // A program that has an interpreter leaves all loading to it.
        (!binary.has_interpreter() && binary.architecture() == ARCHITECTURE).then_some(())?;
        binary.with_object(|object| {
            // A loader imports nothing, which spares most libraries the search.
            let is_import =
                |it: object::Symbol| it.is_undefined() && it.is_global() && !it.is_weak();
            (!object.dynamic_symbols().any(is_import)).then_some(())?;
            let find = |name| {
                let mut symbols = object.dynamic_symbols().chain(object.symbols());
                let found = symbols.find(|it| it.is_definition() && it.name() == Ok(name));
                found.map(|symbol| symbol.address().wrapping_add(bias))
            };
            let hook = find("_dl_debug_state")?;
            let debug = find("_r_debug").map(DebugBlock::At);
            Some(Self::new(hook, debug.or_else(|| find("_dl_debug_addr").map(DebugBlock::Behind))))
        })
    }

    fn new(hook: u64, debug: Option<DebugBlock>) -> Self {
        Self { hook, debug, entries: Vec::new(), is_deleting: false }
    }

    /// For a child, whose memory may have been copied before the latest change.
    pub fn forked(&self) -> Self {
        Self::new(self.hook, self.debug)
    }

    fn field(&self, memory: &Memory, offset: u64) -> Option<u64> {
        let debug = match self.debug? {
            DebugBlock::At(address) => address,
            DebugBlock::Behind(pointer) => memory.word(pointer).ok()?,
        };
        memory.word(debug.wrapping_add(offset)).ok()
    }

    fn state(&self, memory: &Memory) -> Option<u32> {
        self.field(memory, STATE).map(|word| word as u32)
    }

    /// Whether a change is under way.
    pub fn is_busy(&self, memory: &Memory) -> bool {
        self.state(memory).is_some_and(|state| state != CONSISTENT)
    }

    /// Call it whenever a thread is at the hook.
    pub fn changes(&mut self, tracee: Tracee, memory: &Memory) -> Mappings {
        let state = self.state(memory);
        let was_deleting = std::mem::replace(&mut self.is_deleting, state == Some(DELETING));
        if self.is_deleting {
            return Mappings::Added(Vec::new());
        }
        if was_deleting {
            match self.take_removed(tracee).filter(|_| state == Some(CONSISTENT)) {
                Some(biases) => return Mappings::Removed(biases),
                None => self.entries.clear(),
            }
        }
        let known = self.entries.len();
        self.read_new_entries(memory);
        let new = self.entries[known..].to_vec();
        if state != Some(CONSISTENT) {
            self.entries.truncate(known);
        }
        // Otherwise the change was in another namespace, which has a list of its own.
        let is_listed = known > 0 && (!new.is_empty() || state != Some(CONSISTENT));
        let code = new.into_iter().map(|entry| code_of(tracee, memory, entry));
        match is_listed.then(|| code.collect::<Option<Vec<_>>>()).flatten() {
            Some(added) => Mappings::Added(added.concat()),
            None => {
                log::debug!(
                    "all mappings of {tracee} are read, since the loader's list does not tell what is new"
                );
                Mappings::all(tracee)
            }
        }
    }

    fn read_new_entries(&mut self, memory: &Memory) {
        let entry = |address: Option<u64>| {
            let address = address.filter(|&address| address != 0)?;
            Some(Entry { address, bias: memory.word(address.wrapping_add(BIAS)).ok()? })
        };
        let next = |last: &Entry| entry(memory.word(last.address.wrapping_add(NEXT_ENTRY)).ok());
        let first =
            self.entries.last().map_or_else(|| entry(self.field(memory, FIRST_ENTRY)), next);
        self.entries.extend(std::iter::successors(first, next).take(MOST_ENTRIES));
    }

    /// The biases of the entries that the list now skips. `None` if it has changed in another way.
    fn take_removed(&mut self, tracee: Tracee) -> Option<Vec<u64>> {
        let links = self.entries.iter().map(|entry| entry.address.wrapping_add(NEXT_ENTRY));
        let mut links = tracee.gather_words(&Vec::from_iter(links)).ok()?.into_iter();
        let mut expected = self.entries.first()?.address;
        let is_skipped = |entry: &mut Entry| {
            let (link, is_listed) = (links.next().unwrap_or(0), entry.address == expected);
            expected = if is_listed { link } else { expected };
            !is_listed
        };
        let biases =
            Vec::from_iter(self.entries.extract_if(.., is_skipped).map(|entry| entry.bias));
        // Modules that are loaded where they were linked all have the bias 0.
        (expected == 0 && !biases.is_empty() && !biases.contains(&0)).then_some(biases)
    }
}

/// `None` if only a look at all mappings can tell.
fn code_of(tracee: Tracee, memory: &Memory, Entry { address, bias }: Entry) -> Option<Vec<Region>> {
    let dynamic = memory.word(address.wrapping_add(DYNAMIC_SECTION)).ok()?;
    let mut code = vec![Region::at_or_after(tracee.0, bias).ok()??];
    loop {
        let last = &code[code.len() - 1];
        match Region::at_or_after(tracee.0, last.addresses.end).ok()? {
            Some(next) if next.addresses.start < dynamic || next.inode == last.inode => {
                code.push(next)
            }
            _ => return Some(code),
        }
    }
}

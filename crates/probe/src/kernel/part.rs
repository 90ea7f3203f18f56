//! What sets the kernel, or one of its modules, apart from a program.

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::Arc;

use arcprof_symbols::{Binary, kernel};
use object::{Object, ObjectSection, ObjectSymbol};

use crate::btf::Btf;
use crate::value::expr::{Expr, SHARED_NAME};

const PER_CPU: &str = "it is a per-CPU variable, whose address the kernel's probes cannot work out";
const FREED: &str = "its memory was freed after initialisation";

/// A range of link-time addresses, and what loading added to them.
pub type Placement = (Range<u64>, u64);

#[derive(Default)]
pub struct KernelPart {
    /// `None` for the kernel itself.
    pub module: Option<String>,
    pub btf: Option<Arc<Btf>>,
    /// Why that in its file is not used.
    pub btf_fault: Option<String>,
    /// Only if it is probed live. Computations then hold run-time addresses.
    pub placements: Option<Vec<Placement>>,
    /// The data that is not where its address says, and why.
    elsewhere: Vec<(Range<u64>, &'static str)>,
    /// Only without a file: the variables in kallsyms.
    listed: Option<OnceCell<Vec<(String, u64)>>>,
    /// Only for a module that is probed live: the kernel, whose variables it can name too.
    core: OnceCell<Box<KernelPart>>,
}

/// `None` unless the file is a module. A debug file has lost its own account of its name.
pub fn module_name(file: &Binary) -> Option<String> {
    file.is_kernel_module().then_some(())?;
    let information = file.section(".modinfo").map(|it| it.1).unwrap_or_default();
    let own = information.split(|&byte| byte == 0).find_map(|it| it.strip_prefix(b"name="));
    let own = own.map(|name| String::from_utf8_lossy(name).into_owned());
    own.or_else(|| kernel::module_name(file.path())).or_else(|| Some(file.describe().name().into()))
}

impl KernelPart {
    pub fn of_file(binary: &Binary) -> Self {
        let module = module_name(binary);
        // A module's means nothing without the kernel's.
        let section = binary.section(".BTF").filter(|_| module.is_none());
        let (btf, btf_fault) = match section.map(|(_, bytes)| Btf::parse(&bytes, None)).transpose()
        {
            Ok(btf) => (btf.map(Arc::new), None),
            Err(error) => (
                None,
                Some(format!("the BTF in {} cannot be used: {error}", binary.path().display())),
            ),
        };
        let marked = Marks::of(binary, &["__per_cpu_", "__init_"]);
        let per_cpu = marked.ranges(".data..percpu", ["__per_cpu_start", "__per_cpu_end"]);
        let freed = marked.ranges(".init.data", ["__init_begin", "__init_end"]);
        let elsewhere = per_cpu.map(|it| (it, PER_CPU)).chain(freed.map(|it| (it, FREED)));
        Self { module, btf, btf_fault, elsewhere: elsewhere.collect(), ..Self::default() }
    }

    /// One that only kallsyms describes, so that its addresses are those of this boot.
    pub fn listed(module: Option<&str>) -> Self {
        Self { module: module.map(Into::into), listed: Some(OnceCell::new()), ..Self::default() }
    }

    pub fn is_listed(&self) -> bool {
        self.listed.is_some()
    }

    /// `None` unless it is probed live, and that part of it is loaded.
    pub fn run_time_address(&self, address: u64) -> Option<u64> {
        let placement = self.placements.as_ref()?.iter().find(|it| it.0.contains(&address));
        placement.map(|(_, bias)| address.wrapping_add(*bias))
    }

    pub fn address(&self, address: u64) -> Expr {
        match self.elsewhere.iter().find(|(range, _)| range.contains(&address)) {
            Some((_, reason)) => Expr::missing(reason),
            None if self.placements.is_none() => Expr::Address(address),
            None => self
                .run_time_address(address)
                .map_or(Expr::missing("it is not known where it was loaded"), Expr::Address),
        }
    }

    /// With their addresses. Empty if there is a file.
    pub fn listed_variables(&self) -> &[(String, u64)] {
        let read = || {
            let text = std::fs::read_to_string("/proc/kallsyms").unwrap_or_default();
            let module = self.module.as_ref().map(|name| format!("[{name}]"));
            let variable = |line: &str| {
                let mut words = line.split_ascii_whitespace();
                let (address, letter, name) = (words.next()?, words.next()?, words.next()?);
                (!"TtWw".contains(letter) && words.next() == module.as_deref()).then_some(())?;
                Some((name.to_owned(), u64::from_str_radix(address, 16).ok()?))
            };
            text.lines().filter_map(variable).collect()
        };
        self.listed.as_ref().map_or(&[], |listed| listed.get_or_init(read))
    }

    /// The address of one of those, or for a module that is probed live, of one of the kernel's.
    pub fn listed_variable(&self, name: &str) -> Option<Expr> {
        self.own_listed_variable(name).or_else(|| {
            (self.module.is_some() && self.placements.is_some()).then_some(())?;
            self.core.get_or_init(|| Self::listed(None).into()).own_listed_variable(name)
        })
    }

    fn own_listed_variable(&self, name: &str) -> Option<Expr> {
        let addresses_of = |name| {
            let named = self.listed_variables().iter().filter(move |(own, _)| own == name);
            Vec::from_iter(named.map(|(_, address)| *address))
        };
        if self.is_listed() && self.btf.as_ref().is_some_and(|btf| btf.is_per_cpu(name)) {
            return Some(Expr::missing(PER_CPU));
        }
        let is_between = |[first, last]: [&'static str; 2], address| {
            let bounds = addresses_of(first).pop().zip(addresses_of(last).pop());
            bounds.is_some_and(|(start, end)| (start..end).contains(&address))
        };
        Some(match addresses_of(name)[..] {
            [] => return None,
            [only] if only >> 63 == 0 || is_between(["__per_cpu_start", "__per_cpu_end"], only) => {
                Expr::missing(PER_CPU)
            }
            [only] if is_between(["__init_begin", "__init_end"], only) => Expr::missing(FREED),
            [only] => Expr::Address(only),
            _ => Expr::missing(SHARED_NAME),
        })
    }
}

/// A module keeps each special kind of code or data in a section. The kernel's linker joins those,
/// and marks each with two symbols.
pub struct Marks<'a> {
    binary: &'a Binary,
    symbols: Vec<(String, u64)>,
}

impl<'a> Marks<'a> {
    /// Only symbols with one of these prefixes will be asked for.
    pub fn of(binary: &'a Binary, prefixes: &[&str]) -> Self {
        let symbols = binary.with_object(|object| {
            let defined = object.symbols().filter(|it| !it.is_undefined());
            let wanted = defined.filter_map(|it| {
                let name = it.name_bytes().ok()?;
                let is_wanted = prefixes.iter().any(|it| name.starts_with(it.as_bytes()));
                is_wanted.then(|| (String::from_utf8_lossy(name).into_owned(), it.address()))
            });
            wanted.collect()
        });
        Self { binary, symbols }
    }

    pub fn ranges(
        &self,
        section: &str,
        bounds: [&str; 2],
    ) -> impl Iterator<Item = Range<u64>> + use<> {
        let [start, end] = bounds.map(|name| self.symbols.iter().find(|it| it.0 == name));
        let own = self.binary.with_object(|object| {
            let section = object.section_by_name(section)?;
            Some(section.address()..section.address().saturating_add(section.size()))
        });
        start.zip(end).map(|(start, end)| start.1..end.1).into_iter().chain(own)
    }
}

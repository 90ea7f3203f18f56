//! The instructions of a profile's kernel or module, as they are in the kernel that runs here.

use std::io::ErrorKind;

use arcprof_profile::{Function, Module, ModuleAddress};

use super::kcore::Kcore;
use super::loaded::{loaded_modules, module_build_id, running_build_id};
use crate::is_same_build_id;
use crate::relocatable::INIT_CODE;
use crate::table::kallsyms::{Kallsyms, RunningKernel};
use crate::table::{Symbol, SymbolTable};

pub struct RunningCode {
    kcore: Kcore,
    listing: Kallsyms,
    /// What was added to the profile's addresses. Each BPF program has its own.
    bias: Option<u64>,
    /// At the profile's addresses.
    pub symbols: Vec<Symbol>,
}

impl RunningCode {
    /// An error says why the code cannot be read.
    pub fn of(module: &Module) -> Result<Self, String> {
        let is_its =
            |id: Option<Vec<u8>>| id.is_some_and(|it| is_same_build_id(&it, &module.build_id));
        let name = module.kernel_module_name();
        match &name {
            _ if module.is_bpf() => {}
            Some(name) if !is_its(module_build_id(name)) => {
                return Err("that build is not loaded here".into());
            }
            None if !is_its(running_build_id()) => {
                return Err("it is not known to be the kernel that runs here".into());
            }
            _ if module.text.is_empty() => return Err("its addresses were hidden".into()),
            _ => {}
        }
        let kcore = Kcore::open().map_err(|error| match error.kind() {
            ErrorKind::NotFound => "this kernel has no /proc/kcore".into(),
            ErrorKind::PermissionDenied => {
                "reading /proc/kcore takes root, and a kernel that is not locked down".into()
            }
            _ => format!("/proc/kcore cannot be read: {error}"),
        })?;
        let listing = RunningKernel::default().listing();
        let hidden = || "the kernel hides its addresses".to_owned();
        let (bias, symbols) = match name {
            _ if module.is_bpf() => (None, Vec::new()),
            Some(name) => {
                let loaded =
                    loaded_modules().into_iter().find(|it| it.name == name && it.base != 0);
                let loaded = loaded.ok_or_else(hidden)?;
                (Some(loaded.base), loaded.code(loaded.span(), &listing).symbols)
            }
            None => {
                let start = listing.address_of("_stext").or_else(|| Some(kcore.image()?.start));
                let bias = start.ok_or_else(hidden)?.wrapping_sub(module.text.start.0);
                let linked = |symbol: Symbol| symbol.moved(bias.wrapping_neg());
                (Some(bias), listing.symbols_of(None).into_iter().map(linked).collect())
            }
        };
        Ok(Self { kcore, listing, bias, symbols })
    }

    /// Where the function starts now. `None` if its code has been freed.
    pub fn start_of(&self, function: &Function) -> Option<u64> {
        match self.bias {
            Some(_) if (INIT_CODE..2 * INIT_CODE).contains(&function.start.0) => None,
            Some(bias) => Some(function.start.0.wrapping_add(bias)),
            // The name of a program holds a hash of its instructions.
            None => {
                let programs = RunningKernel::default().fresh_listing().generated();
                let found = programs.into_iter().find(|(symbol, _)| symbol.name == function.name);
                found.map(|(symbol, _)| symbol.start.0)
            }
        }
    }

    pub fn read(&self, address: u64, size: u64) -> Option<Vec<u8>> {
        self.kcore.read(address, size)
    }

    /// The function of the kernel or of a module that is at this address now.
    pub fn function_at(&self, address: u64) -> Option<Symbol> {
        let address = ModuleAddress(address);
        SymbolTable::new(self.listing.around(address)).find(address).cloned()
    }
}

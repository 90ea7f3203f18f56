//! Lays the addresses that a profile has for the kernel onto those of its file.

use std::collections::BTreeSet;
use std::ops::Range;

use arcprof_profile::{FunctionKind, ModuleAddress, ModuleId, Profile};
use object::{Object, ObjectSymbol};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Binary;
use crate::branches::may_follow_call;
use crate::table::{Symbol, SymbolTable, read_elf};

/// A boot moves the kernel by a multiple of this.
const STEP: u64 = 1 << 16;
/// So many addresses leave no doubt.
const MOST_TRIED: usize = 512;

/// Where kernels of this architecture, as `uname` calls it, mostly have `_stext`.
pub fn usual_text_start(architecture: &str) -> Option<u64> {
    match architecture {
        "x86_64" => Some(0xffff_ffff_8100_0000),
        "aarch64" | "arm64" => Some(0xffff_8000_8001_0000),
        _ => None,
    }
}

/// The `text` that the kernel or the module in this file has in a profile.
pub fn text_of(file: &Binary) -> Option<Range<ModuleAddress>> {
    if file.is_kernel_module() {
        return Some(file.text());
    }
    let address = |name| file.with_object(|it| Some(it.symbol_by_name(name)?.address()));
    Some(
        ModuleAddress(address("_stext")?)..address("_etext").map_or(file.text().end, ModuleAddress),
    )
}

/// Whether a module's file has its functions where the kernel has `listed` them. A loader may
/// lay out sections in another way than we do.
pub fn agrees_with_listing(file: &Binary, listed: &[Symbol]) -> bool {
    let table = SymbolTable::new(read_elf(file));
    listed.iter().all(|symbol| {
        table.named(&symbol.name).next().is_none()
            || table.named(&symbol.name).any(|own| own.start == symbol.start)
    })
}

/// What to add to the addresses of that module to get those of `file`, whose symbols are `table`.
/// `None` if nothing shows it, or if the names in the profile show that it is another build.
pub fn shift_onto(
    profile: &Profile,
    id: ModuleId,
    file: &Binary,
    table: &SymbolTable,
) -> Option<u64> {
    let text = &profile.modules[id].text;
    let stated = text_of(file).filter(|_| !text.is_empty());
    let stated = stated.map(|own| own.start.0.wrapping_sub(text.start.0));
    let named = named_addresses(profile, id, table);
    if named.is_empty() {
        return stated.or_else(|| shift_by_calls(profile, id, file));
    }
    let by_name =
        named.iter().take(8).filter(|_| file.is_vmlinux()).flat_map(|&(address, name)| {
            table.named(name).map(move |it| it.start.0.wrapping_sub(address).wrapping_add(STEP - 1))
        });
    let fits = |shift: &u64| {
        let is_right = |&&(address, name): &&(u64, &str)| {
            let holder = table.find(ModuleAddress(address.wrapping_add(*shift)));
            let owner = |it: &Symbol| table.find(it.start).map(|owner| owner.start);
            holder.is_some_and(|holder| table.named(name).any(|it| owner(it) == Some(holder.start)))
        };
        // An old profile has the functions of modules too, of which a few share their names.
        named.iter().filter(is_right).count() * 20 >= named.len() * 19
    };
    stated.into_iter().chain(by_name.map(|shift| shift / STEP * STEP)).find(fits)
}

/// The module's addresses in those functions of the profile that the file has too.
fn named_addresses<'a>(
    profile: &'a Profile,
    id: ModuleId,
    table: &SymbolTable,
) -> Vec<(u64, &'a str)> {
    let named = profile.locations.rows().iter().filter_map(|location| {
        let function = &profile.functions[location.frame.function];
        let name = if function.mangled.is_empty() { &function.name } else { &function.mangled };
        let is_own = function.module == Some(id) && function.kind == FunctionKind::Code;
        (is_own && table.named(name).next().is_some()).then_some((location.address.0, &**name))
    });
    named.collect()
}

/// Where the kernel hid its addresses: the one shift at which the callers in the stacks are calls.
fn shift_by_calls(profile: &Profile, id: ModuleId, file: &Binary) -> Option<u64> {
    const FEWEST: usize = 4;
    let text = text_of(file).filter(|_| file.is_vmlinux() && file.has_code())?;
    let callers: FxHashSet<_> = profile.stacks.rows().iter().filter_map(|it| it.callers).collect();
    let sites = callers.into_iter().map(|stack| profile.stacks[stack].location);
    let sites = sites.filter(|&site| profile.function_at(site).module == Some(id));
    let returns: BTreeSet<u64> =
        sites.map(|site| profile.locations[site].address.0.wrapping_add(1)).collect();
    let mut votes: FxHashMap<u64, usize> = FxHashMap::default();
    let code = text.start.0..text.end.0.min(file.text().end.0);
    for &address in returns.iter().step_by(returns.len().div_ceil(MOST_TRIED).max(1)) {
        let first = code.start.saturating_add(address.wrapping_sub(code.start) % STEP);
        for place in (first..code.end).step_by(STEP as usize).take(1 << 14) {
            if may_follow_call(file, ModuleAddress(place)) {
                *votes.entry(place.wrapping_sub(address)).or_default() += 1;
            }
        }
    }
    let mut ranked: Vec<_> = votes.into_iter().map(|(shift, count)| (count, shift)).collect();
    ranked.sort_unstable();
    let ((best, shift), second) = (ranked.pop()?, ranked.pop().map_or(0, |(count, _)| count));
    (best >= FEWEST && best > 2 * second).then_some(shift)
}

//! Names a recording's code again, with symbols that were not at hand when it was taken.

use arcprof_profile::*;

use crate::{Binary, FileOffset, Locator, ModuleSymbols};

/// Whether better files could add anything to what the profile knows about a module.
pub fn lacks_names(profile: &Profile, id: ModuleId) -> bool {
    let module = &profile.modules[id];
    let is_in_kernel = module.is_kernel_image() || !module.build_id.is_empty();
    (has_file(module) || (module.kind == ModuleKind::Kernel && is_in_kernel))
        && (module.symbols < SymbolQuality::Lines
            || !has_extents(profile, id)
            || profile.run.caveats.iter().any(|caveat| caveat.is_about_names_of(&module.path)))
}

/// The other kinds are not mapped from one.
fn has_file(module: &Module) -> bool {
    !matches!(module.kind, ModuleKind::Kernel | ModuleKind::Generated)
}

/// Whether a module's addresses are offsets into its file, as when that file was never read.
pub fn has_file_offsets(profile: &Profile, id: ModuleId) -> bool {
    let module = &profile.modules[id];
    has_file(module) && module.text.is_empty() && !has_extents(profile, id)
}

/// Whether the profile knows where the module's functions start and end. pprof's format does not.
fn has_extents(profile: &Profile, id: ModuleId) -> bool {
    profile.functions.rows().iter().any(|function| function.module == Some(id) && function.size > 0)
}

/// Turns a module's file offsets into the addresses that the linker gave `binary`, which must not
/// be a debug file. An offset in no segment becomes 0, where no function is.
pub fn link_offsets(profile: &mut Profile, id: ModuleId, binary: &Binary) {
    for location in profile.locations.ids() {
        if profile.function_at(location).module == Some(id) {
            let address = &mut profile.locations[location].address;
            *address = binary.address_of_mapping(FileOffset(address.0), 1).unwrap_or_default();
        }
    }
    profile.modules[id].text = binary.text();
}

/// The same measurements, with the code of each module that has `symbols` named by them.
/// Those modules must have link-time addresses.
pub fn rename(profile: &Profile, symbols: Vec<(ModuleId, ModuleSymbols)>) -> Profile {
    let mut builder = ProfileBuilder::default();
    *builder.run() = profile.run.clone();
    let mut locators = profile.modules.map(|_| None);
    for (id, symbols) in symbols {
        let caveats = std::mem::take(&mut builder.run().caveats).into_iter();
        builder.run().caveats =
            caveats.filter_map(|it| it.after_naming(&profile.modules[id].path)).collect();
        locators[id] = Some(Locator::new(symbols, &mut builder));
    }
    let mut remap = Remap::new(profile, &mut builder);
    for (id, locator) in locators.iter() {
        remap.modules[id] = locator.as_ref().map(Locator::module);
        remap.module(id);
    }
    remap.locations = profile.locations.map(|location| {
        let function = &profile.functions[location.frame.function];
        let is_named = function.kind != FunctionKind::Unnamed;
        relocate(locators[function.module?].as_mut()?, remap.to, location.address, is_named)
    });
    remap.copy_all();
    builder.finish()
}

fn relocate(
    locator: &mut Locator,
    builder: &mut ProfileBuilder,
    address: ModuleAddress,
    is_named: bool,
) -> Option<LocationId> {
    let binary = locator.symbols.binary.as_ref()?;
    // A debug file alone knows nothing of PLT stubs, which keep the names that they have.
    // So does the code of modules in an old profile, which has it among the kernel's own.
    let is_whole = binary.has_code() && !(is_named && locator.symbols.module.is_kernel_image());
    let is_known = is_whole || locator.symbols.table.find(address).is_some();
    is_known.then(|| locator.locate(builder, address))
}

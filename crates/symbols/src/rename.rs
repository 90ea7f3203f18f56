//! Names a recording's code again, with symbols that were not at hand when it was taken.

use arcprof_profile::*;

use crate::dwarf::incomplete_lines;
use crate::{Binary, FileOffset, Locator, ModuleSymbols};

/// Whether better files could add anything to what the profile knows about a module.
pub fn lacks_names(profile: &Profile, id: ModuleId) -> bool {
    let module = &profile.modules[id];
    has_file(module)
        && (module.symbols < SymbolQuality::Lines
            || !has_extents(profile, id)
            || profile.run.warnings.iter().any(|warning| explains_lack(warning, module)))
}

/// The addresses of the other kinds are the ones that they ran at, which no file has.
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
    for location in (0..profile.locations.len()).map(LocationId::from_index) {
        if profile.function_at(location).module == Some(id) {
            let address = &mut profile.locations[location].address;
            *address = binary.address_of_mapping(FileOffset(address.0), 1).unwrap_or_default();
        }
    }
    profile.modules[id].text = binary.text();
}

fn explains_lack(warning: &str, module: &Module) -> bool {
    warning.starts_with(&incomplete_lines(&module.path))
        || warning.starts_with(&format!("{} has no names", module.path.display()))
}

/// The same measurements, with the code of each module that has `symbols` named by them.
/// Those modules must have link-time addresses.
pub fn rename(profile: &Profile, symbols: Vec<(ModuleId, ModuleSymbols)>) -> Profile {
    let mut builder = ProfileBuilder::default();
    *builder.run() = profile.run.clone();
    let mut locators = profile.modules.map(|_| None);
    for (id, symbols) in symbols {
        builder.run().warnings.retain(|warning| !explains_lack(warning, &profile.modules[id]));
        locators[id] = Some(Locator::new(symbols, &mut builder));
    }
    let modules: Table<ModuleId, ModuleId> = (profile.modules.iter())
        .map(|(id, module)| {
            builder.module(locators[id].as_ref().map_or(module, |it| &it.symbols.module).clone())
        })
        .collect();
    let locations = profile.locations.map(|location| {
        let module = profile.functions[location.frame.function].module;
        let renamed =
            module.and_then(|id| relocate(locators[id].as_mut()?, &mut builder, location.address));
        renamed.unwrap_or_else(|| copy_location(profile, &modules, &mut builder, location))
    });
    copy_measurements(profile, &locations, builder)
}

fn relocate(
    locator: &mut Locator,
    builder: &mut ProfileBuilder,
    address: ModuleAddress,
) -> Option<LocationId> {
    let binary = locator.symbols.binary.as_ref()?;
    // A debug file alone knows nothing of PLT stubs, which keep the names that they have.
    let is_known = binary.has_code() || locator.symbols.table.find(address).is_some();
    is_known.then(|| locator.locate(builder, address))
}

fn copy_location(
    profile: &Profile,
    modules: &Table<ModuleId, ModuleId>,
    builder: &mut ProfileBuilder,
    location: &Location,
) -> LocationId {
    let mut copy = |frame: &Frame| {
        let mut line = |source: SourceLine| SourceLine {
            file: source.file.map(|id| builder.file(&profile.files[id])),
            ..source
        };
        let function = &profile.functions[frame.function];
        let (source, declared) = (line(frame.source), line(function.declared));
        let module = function.module.map(|id| modules[id]);
        Frame {
            function: builder.function(Function { module, declared, ..function.clone() }),
            source,
        }
    };
    let (frame, inlined) = (copy(&location.frame), location.inlined.iter().map(copy).collect());
    builder.location(Location { address: location.address, frame, inlined })
}

fn copy_measurements(
    profile: &Profile,
    locations: &Table<LocationId, LocationId>,
    mut builder: ProfileBuilder,
) -> Profile {
    let mut stacks: Table<StackId, StackId> = Table::default();
    for stack in profile.stacks.rows() {
        stacks.push(builder.stack(stack.callers.map(|id| stacks[id]), locations[stack.location]));
    }
    let metrics = profile.metrics.map(|metric| builder.metric(metric.clone()));
    let threads = profile.threads.map(|thread| builder.thread(thread.clone()));
    let samples = profile.samples.map(|&Sample { metric, thread, stack, amount }| {
        builder.add_sample(Sample {
            metric: metrics[metric],
            thread: threads[thread],
            stack: stacks[stack],
            amount,
        })
    });
    for &moment in &profile.timeline {
        builder.add_moment(Moment { sample: samples[moment.sample], ..moment });
    }
    for arc in &profile.arcs {
        builder.add_arc(CallArc {
            site: arc.site.map(|id| locations[id]),
            callee: locations[arc.callee],
            ..*arc
        });
    }
    builder.finish()
}

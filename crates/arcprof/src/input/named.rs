//! Files that carry their names, which `-x` and `--debug-dir` can add to: arcprof's own, pprof
//! and folded stacks.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use arcprof_formats::INPUT_LIMIT;
use arcprof_profile::{Caveat, Module, ModuleId, ModuleKind, Profile, SymbolQuality};
use arcprof_symbols::table::{SymbolTable, read_elf};
use arcprof_symbols::{
    Binary, DebugSearch, ModuleSymbols, Whereabouts, debuginfod, has_file_offsets, kernel,
    lacks_names, link_offsets, rename,
};

use super::{Sink, SymbolOptions, cannot_read};
use crate::output;

/// The bytes of another tool's file.
pub fn read_foreign(path: &Path) -> Result<Vec<u8>> {
    ensure!(
        path.metadata()?.len() <= INPUT_LIMIT,
        "it is above the limit of 1 GiB; split it, and name the parts"
    );
    Ok(std::fs::read(path)?)
}

pub fn load(
    paths: &[&Path],
    read: fn(&Path) -> Result<Profile>,
    options: &SymbolOptions,
    sink: Sink,
) -> Result<()> {
    let binaries = options.open_binaries()?;
    // A binary need belong to only one of the files.
    let mut strangers = binaries.clone();
    for (index, path) in paths.iter().enumerate() {
        let profile = read(path).with_context(|| cannot_read(path))?;
        strangers
            .retain(|binary| !profile.modules.ids().any(|id| is_file_of(binary, &profile, id)));
        // Among the right binaries, a library may simply have had no samples.
        let is_wrong = |it: &&Arc<Binary>| {
            (strangers.len() == binaries.len() && !profile.modules.is_empty())
                || stands_for(it, &profile).is_some()
        };
        if let Some(stranger) = strangers.iter().find(is_wrong).filter(|_| index + 1 == paths.len())
        {
            ensure!(
                options.force,
                "mismatch: {} is not a build that {} has samples or calls in; name the binary that was profiled, \
                 or go on with --force",
                stranger.path().display(),
                path.display()
            );
        }
        let forced = if options.force { &strangers[..] } else { &[] };
        sink(path, with_better_names(profile, options, &binaries, forced))?;
    }
    Ok(())
}

/// Waits for the debug files that were asked for while the program ran, and returns what gives a
/// profile their names. `None` if none came.
pub fn await_downloads(search: &DebugSearch) -> Option<impl Fn(Profile) -> Profile + use<>> {
    let options = SymbolOptions { debug_folders: search.folders.clone(), ..Default::default() };
    let rename = move |profile| with_better_names(profile, &options, &[], &[]);
    arcprof_collect::downloads::finish(&|note| output::say(note)).then_some(rename)
}

/// An old profile has no build id for the kernel, but has its names to check a file by.
fn is_file_of(binary: &Binary, profile: &Profile, id: ModuleId) -> bool {
    let module = &profile.modules[id];
    let has_names = module.kind == ModuleKind::Kernel && module.symbols > SymbolQuality::Missing;
    binary.is_build_of(module)
        && !(has_names && module.build_id.is_empty() && kernel_shift(binary, profile, id).is_none())
}

fn kernel_shift(binary: &Binary, profile: &Profile, id: ModuleId) -> Option<u64> {
    kernel::shift_onto(profile, id, binary, &SymbolTable::new(read_elf(binary)))
}

/// Names a kernel whose addresses were hidden from the recording, if its vmlinux is at hand.
pub fn with_hidden_kernel_named(
    mut profile: Profile,
    options: &SymbolOptions,
    binaries: &[Arc<Binary>],
) -> Profile {
    let is_hidden = |module: &Module| {
        module.is_kernel_image()
            && module.text.is_empty()
            && module.symbols == SymbolQuality::Missing
    };
    let Some(id) = profile.modules.ids().find(|&id| is_hidden(&profile.modules[id])) else {
        return profile;
    };
    let search = options.debug_search();
    let Whereabouts::Found(binary) = search.whereabouts(&profile.modules[id], binaries) else {
        return profile;
    };
    if !give_link_addresses(&mut profile, id, &binary) {
        return profile;
    }
    let mut symbols = ModuleSymbols::load(binary, &search);
    symbols.module = Module { symbols: symbols.module.symbols, ..profile.modules[id].clone() };
    rename(&profile, vec![(id, symbols.wanting(options.wanted))])
}

fn with_better_names(
    mut profile: Profile,
    options: &SymbolOptions,
    binaries: &[Arc<Binary>],
    forced: &[Arc<Binary>],
) -> Profile {
    let search = options.debug_search();
    let mut better: Vec<(ModuleId, ModuleSymbols)> = Vec::new();
    for binary in forced {
        let Some(id) = stands_for(binary, &profile) else { continue };
        let (module, mut symbols) =
            (&profile.modules[id], ModuleSymbols::load(binary.clone(), &search));
        if module.kind == ModuleKind::Kernel {
            // The names in the profile would only show again that it is another build.
            let Some(text) = kernel::text_of(binary).filter(|_| !module.text.is_empty()) else {
                continue;
            };
            let shift = text.start.0.wrapping_sub(module.text.start.0);
            symbols.module =
                Module { path: module.path.clone(), kind: module.kind, text, ..symbols.module };
            profile.move_code(id, shift);
        } else if !give_link_addresses(&mut profile, id, binary) {
            continue;
        }
        profile.run.warn(Caveat::WrongBuild { path: binary.path().display().to_string() });
        better.push((id, symbols));
    }
    let may_search = !options.debug_folders.is_empty() || debuginfod::is_enabled();
    for (id, module) in profile.modules.clone().iter() {
        // A kernel may have hidden its names from the recording, while its vmlinux is installed.
        let is_nameless =
            module.kind == ModuleKind::Kernel && module.symbols == SymbolQuality::Missing;
        let is_wanted =
            may_search || is_nameless || binaries.iter().any(|binary| binary.is_build_of(module));
        if !is_wanted
            || !lacks_names(&profile, id)
            || better.iter().any(|(forced, _)| *forced == id)
        {
            continue;
        }
        let Whereabouts::Found(binary) = search.whereabouts(module, binaries) else { continue };
        if !give_link_addresses(&mut profile, id, &binary) {
            continue;
        }
        // The richest of the user's files names the code, even if another holds that code.
        let given = binaries.iter().filter(|binary| binary.is_build_of(module));
        let loaded =
            [&binary].into_iter().chain(given).map(|it| ModuleSymbols::load(it.clone(), &search));
        let best =
            loaded.reduce(
                |best, next| if next.module.symbols > best.module.symbols { next } else { best },
            );
        if let Some(mut symbols) = best.filter(|best| best.module.symbols >= module.symbols) {
            let has_text = binary.has_code() && module.kind != ModuleKind::Kernel;
            let text = if has_text { binary.text() } else { profile.modules[id].text.clone() };
            symbols.module = Module { symbols: symbols.module.symbols, text, ..module.clone() };
            // Only reading the lines tells whether a warning about them still holds.
            let has_warning =
                profile.run.caveats.iter().any(|it| it.is_about_names_of(&module.path));
            better.push((id, if has_warning { symbols } else { symbols.wanting(options.wanted) }));
        }
    }
    for (id, _) in &better {
        let module = &profile.modules[*id];
        if module.build_id.is_empty() && module.file_size == 0 {
            profile.run.warn(Caveat::UncheckedBuild { path: module.name().into() });
        }
    }
    if better.is_empty() { profile } else { rename(&profile, better) }
}

/// False if the module has file offsets or run-time addresses, and `binary` cannot place them.
fn give_link_addresses(profile: &mut Profile, id: ModuleId, binary: &Binary) -> bool {
    if profile.modules[id].kind == ModuleKind::Kernel {
        let Some((shift, text)) = kernel_shift(binary, profile, id).zip(kernel::text_of(binary))
        else {
            output::say(format_args!(
                "{} gives no names here: the profile does not show where its code was loaded",
                binary.path().display()
            ));
            return false;
        };
        profile.move_code(id, shift);
        profile.modules[id].text = text;
        return true;
    }
    if !has_file_offsets(profile, id) {
        return true;
    }
    if binary.has_code() {
        link_offsets(profile, id, binary);
    } else {
        output::say(format_args!(
            "{} is only a debug file, which cannot place the profile's file offsets; name the binary with -x too",
            binary.path().display()
        ));
    }
    binary.has_code()
}

/// The module that a binary of another build is meant as: the one of its name, or else the program.
fn stands_for(binary: &Binary, profile: &Profile) -> Option<ModuleId> {
    if binary.is_vmlinux() || binary.is_kernel_module() {
        return profile.modules.ids().find(|&id| binary.stands_in_kernel_for(&profile.modules[id]));
    }
    let own = binary.describe();
    let namesake = profile.modules.iter().find(|(_, module)| module.name() == own.name());
    let is_program = |module: &Module| module.kind == ModuleKind::Executable;
    let program =
        || profile.modules.iter().rfind(|(_, module)| is_program(module) && is_program(&own));
    namesake.or_else(program).map(|(id, _)| id)
}

//! Ties the modules of a live file to their binaries.

use std::sync::Arc;

use anyhow::{Result, bail};
use arcprof_profile::formats::live::{LiveFile, LiveModule, LivePlace};
use arcprof_profile::{Module, ModuleAddress, Profile, Thread};
use arcprof_symbols::{Binary, DebugSearch};
use rustc_hash::FxHashMap;

use crate::batch::{Place, RawArc, RawFrame, RawSample, RawStack};
use crate::images::{ImageId, Images, Names};
use crate::{Assembler, Collector, ThisMachine};

fn is_build_of(module: &LiveModule, known: &Module) -> bool {
    known.build_id == module.build_id && (!module.build_id.is_empty() || known.text == module.text)
}

/// The newest image of the module's build, preferably at its path; or else the file that is there now.
fn image_of(module: &LiveModule, images: &mut Images) -> ImageId {
    let path = module.path.canonicalize().unwrap_or_else(|_| module.path.clone());
    let known = images.entries.iter().map(|entry| &entry.image.module).zip(0..);
    let same_build = known.filter(|(known, _)| is_build_of(module, known));
    if let Some((_, id)) = same_build
        .max_by_key(|(known, _)| (known.path == path, known.path.file_name() == path.file_name()))
    {
        return id;
    }
    match Binary::open(&path) {
        Ok(binary) if is_build_of(module, &binary.describe()) => images.add_binary(binary.into()),
        opened => {
            let reason =
                if opened.is_ok() { "that file is now another build" } else { "that file is gone" };
            let missing = Module {
                path,
                build_id: module.build_id.clone(),
                text: module.text.clone(),
                ..Module::default()
            };
            images.add(missing, Names::Missing(format!("{reason}; name the right one with -x")))
        }
    }
}

fn places(file: &LiveFile, images: &mut Images) -> impl Fn(LivePlace, u64) -> Place + use<> {
    let images: Vec<_> = file.modules.iter().map(|module| image_of(module, images)).collect();
    move |place, back| Place {
        image: images[place.module],
        address: ModuleAddress(place.address.0.wrapping_sub(back)),
    }
}

/// The calls of all threads together.
pub(super) fn arcs(file: &LiveFile, images: &mut Images) -> FxHashMap<RawArc, u64> {
    let place = places(file, images);
    let mut arcs: FxHashMap<_, u64> = FxHashMap::default();
    for arc in &file.arcs {
        let calls = arcs
            .entry(RawArc {
                site: arc.site.map(|site| place(site, 1)),
                callee: place(arc.callee, 1),
            })
            .or_default();
        *calls = calls.saturating_add(arc.calls);
    }
    arcs
}

/// The profile in a live file that the runtime kept on its own. Its modules are sought among
/// `given`, then among `nearby`, then where they were. Unless `force` is set, a module whose name
/// is that of another build is a mismatch.
pub fn profile_of_live_file(
    file: &LiveFile,
    given: &[Arc<Binary>],
    nearby: &[Arc<Binary>],
    search: &DebugSearch,
    force: bool,
) -> Result<Profile> {
    let mut collector = Collector::new(vec![file.metric()], Box::new(ThisMachine), search.clone());
    for module in &file.modules {
        let matching =
            given.iter().chain(nearby).find(|binary| is_build_of(module, &binary.describe()));
        let there = Binary::open(&module.path).ok().map(Arc::new);
        let mut namesakes = given
            .iter()
            .chain(&there)
            .filter(|binary| binary.path().file_name() == module.path.file_name());
        match (matching, namesakes.next()) {
            (Some(binary), _) => _ = collector.images.add_binary(binary.clone()),
            (None, Some(other))
                if module.is_profiled && !is_build_of(module, &other.describe()) =>
            {
                let path = other.path().display();
                if !force {
                    bail!(
                        "mismatch: {path} is not the build that was profiled; name the right one with -x, or use --force"
                    );
                }
                collector.run.warn(format!(
                    "Forced past a mismatch: {path} is another build, so its names may be wrong."
                ));
                let forced = Module {
                    build_id: module.build_id.clone(),
                    text: module.text.clone(),
                    ..other.describe()
                };
                collector.images.add(forced, Names::Binary(other.clone()));
            }
            _ => {}
        }
    }
    file.describe_run(&mut collector.run);
    let (arcs, place) = (arcs(file, &mut collector.images), places(file, &mut collector.images));
    let mut batch = collector.take_batch();
    batch.arcs = arcs.into_iter().collect();
    batch.arcs.sort_unstable();
    batch.threads.push(Thread { pid: file.pid, ..Thread::default() });
    for (&(at, samples), stack) in file.samples.iter().zip(0..) {
        batch.stacks.push(RawStack { callers: None, frame: RawFrame::Interrupted(place(at, 0)) });
        batch.samples.push(RawSample {
            metric: 0,
            thread: 0,
            stack,
            amount: file.amount(samples),
            time_ns: None,
        });
    }
    let mut assembler = Assembler::new(search.clone());
    assembler.add(batch);
    Ok(assembler.builder.finish())
}

//! Ties the modules of a live file to their binaries.

use std::sync::Arc;

use anyhow::{Result, ensure};
use arcprof_collect::batch::{ImageAddress, RawArc, RawFrame, RawSample, RawStack};
use arcprof_collect::images::{ImageId, Images, Names};
use arcprof_collect::{Assembler, Collector, ThisMachine};
use arcprof_profile::formats::live::{LiveFile, LiveModule, LivePlace};
use arcprof_profile::{Caveat, Module, ModuleAddress, Profile, SymbolQuality, Thread};
use arcprof_symbols::{Binary, DebugSearch, is_same_build};
use rustc_hash::FxHashMap;

/// What a live file knows of a module's build.
pub(super) fn build_of(module: &LiveModule) -> Module {
    let (build_id, text) = (module.build_id.clone(), module.text.clone());
    Module { build_id, text, symbols: SymbolQuality::Functions, ..Module::default() }
}

/// A live file has the exact span of the code, so a copy under another name will do.
pub(super) fn is_build(build: &Module, known: &Module) -> bool {
    is_same_build(known, &Module { path: known.path.clone(), ..build.clone() })
}

fn is_build_of(module: &LiveModule, known: &Module) -> bool {
    is_build(&build_of(module), known)
}

/// The newest image of the module's build, preferably at its path; or else the file that is there now.
fn image_of(module: &LiveModule, images: &mut Images) -> ImageId {
    let path = module.path.canonicalize().unwrap_or_else(|_| module.path.clone());
    let same_build = images.modules().filter(|(known, _)| is_build_of(module, known));
    if let Some((_, id)) = same_build.max_by_key(|&(known, id)| {
        (known.path == path, known.path.file_name() == path.file_name(), id)
    }) {
        return id;
    }
    match Binary::open(&path) {
        Ok(binary) if is_build_of(module, &binary.describe()) => images.add_binary(binary.into()),
        opened => {
            let reason =
                if opened.is_ok() { "that file is now another build" } else { "that file is gone" };
            let missing = Module { path, symbols: SymbolQuality::Missing, ..build_of(module) };
            images.add(missing, Names::Missing(format!("{reason}; name the right one with -x")))
        }
    }
}

/// The image of each module that a live file's records name, by its number. It is chosen once, so
/// that an arc has the same key each time the file is read.
#[derive(Default)]
pub(super) struct ModuleImages(FxHashMap<u32, ImageId>);

impl ModuleImages {
    pub fn update(&mut self, file: &LiveFile, images: &mut Images) {
        for module in file.modules.iter().filter(|module| module.is_used) {
            let image = *self.0.entry(module.number).or_insert_with(|| image_of(module, images));
            images.note_use(image);
        }
    }

    pub fn image(&self, file: &LiveFile, module: usize) -> ImageId {
        self.0[&file.modules[module].number]
    }

    fn place(&self, file: &LiveFile, place: LivePlace, back: u64) -> ImageAddress {
        ImageAddress {
            image: self.image(file, place.module),
            address: ModuleAddress(place.address.0.wrapping_sub(back)),
        }
    }

    /// The calls of all threads together.
    pub fn arcs(&self, file: &LiveFile) -> FxHashMap<RawArc, u64> {
        let mut arcs: FxHashMap<_, u64> = FxHashMap::default();
        for arc in &file.arcs {
            let site = arc.site.map(|site| self.place(file, site, 1));
            let calls =
                arcs.entry(RawArc { site, callee: self.place(file, arc.callee, 1) }).or_default();
            *calls = calls.saturating_add(arc.calls);
        }
        arcs
    }
}

/// Where to look for the binaries of a live file, besides the paths in it.
pub struct Candidates<'a> {
    /// Named by the user, so one that is no module's build is a mismatch.
    pub given: &'a [Arc<Binary>],
    pub nearby: &'a [Arc<Binary>],
    /// Use another build, with a warning, where the right one is not found.
    pub force: bool,
}

impl Candidates<'_> {
    fn choose_for(
        &self,
        module: &LiveModule,
        file: &LiveFile,
        collector: &mut Collector,
    ) -> Result<()> {
        let there = Binary::open(&module.path).ok().map(Arc::new);
        let all = || self.given.iter().chain(self.nearby).chain(&there);
        if let Some(binary) = all().find(|binary| is_build_of(module, &binary.describe())) {
            collector.images.add_binary(binary.clone());
            return Ok(());
        }
        let namesake = all().find(|binary| binary.path().file_name() == module.path.file_name());
        let stranger = self
            .given
            .iter()
            .find(|binary| !file.modules.iter().any(|any| is_build_of(any, &binary.describe())));
        let Some(other) = namesake.or(stranger).filter(|_| module.is_profiled) else {
            return Ok(());
        };
        let (path, profiled) = (other.path().display(), module.path.display());
        ensure!(
            self.force,
            "mismatch: {path} is not the build of {profiled} that was profiled; name that one with -x, or use --force"
        );
        collector.run.warn(Caveat::WrongBuild { path: path.to_string() });
        let forced = Module {
            build_id: module.build_id.clone(),
            text: module.text.clone(),
            ..other.describe()
        };
        collector.images.add(forced, Names::Binary(other.clone()));
        Ok(())
    }
}

/// The profile in a live file that the runtime kept on its own.
pub fn profile_of_live_file(
    file: &LiveFile,
    candidates: &Candidates,
    search: &DebugSearch,
) -> Result<Profile> {
    let mut collector = Collector::new(vec![file.metric()], Box::new(ThisMachine), search.clone());
    file.modules
        .iter()
        .filter(|module| module.is_used)
        .try_for_each(|module| candidates.choose_for(module, file, &mut collector))?;
    file.describe_run(&mut collector.run);
    let mut modules = ModuleImages::default();
    modules.update(file, &mut collector.images);
    let mut batch = collector.take_batch();
    batch.arcs = modules.arcs(file).into_iter().collect();
    batch.arcs.sort_unstable();
    batch.threads.push(Thread { pid: file.pid, ..Thread::default() });
    for (&(at, samples), stack) in file.samples.iter().zip(0..) {
        batch.stacks.push(RawStack {
            callers: None,
            frame: RawFrame::Interrupted(modules.place(file, at, 0)),
        });
        batch.samples.push(RawSample {
            awaits_labels: None,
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

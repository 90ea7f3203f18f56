//! Annotates functions, and keeps the binaries and sources that it opens for the next one.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use arcprof_profile::text::{BUILD_WITH_LINES, path_from_text};
use arcprof_profile::*;
use arcprof_symbols::kernel::RunningCode;
use arcprof_symbols::{
    Binary, DebugSearch, Loaded, ModuleSymbols, Whereabouts, debuginfod, has_file_offsets,
};
use rustc_hash::FxHashMap;

use crate::code::{Listed, ModuleCode};
use crate::costs::{Subject, attribute};
use crate::{Annotation, PathMapping, SourceFile, Syntax};

const MISALIGNED: &str = "Some samples are not at the start of an instruction, as when a gmon \
    bucket spans several, so they may belong to a neighbour.";

const PATCHED: &str =
    "The kernel patches its code as it runs, so some instructions differ from those in the file.";

#[derive(Clone, Default)]
pub struct Options {
    /// Tried before the files at the paths that the profile gives.
    pub binaries: Vec<Arc<Binary>>,
    pub search: DebugSearch,
    /// What was read to name the profile's code, and need not be read again.
    pub loaded: Loaded,
    pub source_map: Vec<PathMapping>,
    /// When the profile was written. Source that is newer may not be what ran.
    pub recorded: Option<SystemTime>,
    /// Use a binary or source file although it has changed.
    pub force: bool,
    pub syntax: Syntax,
    /// Read no source files, and do not miss them.
    pub skips_source: bool,
    /// The command has no `-x` and no `--force`, so remedies must send the user to one that has.
    pub is_live: bool,
}

impl Options {
    /// How a remedy names one of the options that `top` lacks.
    fn advice(&self, option: &str) -> String {
        match self.is_live {
            true => format!("`arcprof annotate {option}` on the saved profile"),
            false => option.into(),
        }
    }

    /// `None` for code that the kernel has generated.
    fn kernel_file_advice(&self, module: &Module) -> Option<String> {
        let file = match module.kernel_module_name() {
            Some(_) if module.text.is_empty() && module.build_id.is_empty() => return None,
            Some(name) => format!("{name}.ko"),
            None => "vmlinux".into(),
        };
        let option = if self.is_live { "" } else { "name that file with -x, or " };
        Some(format!(
            "install the kernel's debug package, which has its {file}, or {option}give its folder to --debug-dir"
        ))
    }
}

#[derive(Default)]
pub struct Annotator {
    options: Options,
    modules: FxHashMap<Module, Opened>,
    /// By module and path. Two builds that were at one path have their own checksums.
    sources: FxHashMap<(Module, Arc<str>), Source>,
}

struct Opened {
    code: Option<ModuleCode>,
    has_changed: bool,
    /// Why the code of a part of the kernel cannot be read from the one that runs.
    refusal: Option<String>,
}

struct Source {
    file: Option<Arc<SourceFile>>,
    /// Whether it is the file that was compiled, where a checksum tells.
    is_same: Option<bool>,
}

impl Annotator {
    pub fn new(options: Options) -> Self {
        Self { options, ..Self::default() }
    }

    /// Never fails: whatever cannot be had is left out, and named in the warnings.
    pub fn annotate(
        &mut self,
        profile: &Profile,
        metric: MetricId,
        function: FunctionId,
    ) -> Annotation {
        self.annotate_function(profile, metric, &profile.functions[function])
    }

    /// The same for what [`Self::find`] gives, which may have no row in the profile.
    pub fn annotate_function(
        &mut self,
        profile: &Profile,
        metric: MetricId,
        function: &Function,
    ) -> Annotation {
        let subject = Subject { profile, function };
        let module = profile.module_of(function);
        let mut warnings = Vec::new();
        let listing = module.map(|module| self.listing(module, subject, &mut warnings));
        if module.is_none() {
            warnings
                .push("There is no source or assembly: the profile names no binary for it.".into());
        }
        let costs = attribute(subject, metric, listing.unwrap_or_default());
        if costs.is_misaligned {
            warnings.push(MISALIGNED.into());
        }
        let mut annotation = Annotation {
            function: function.name.clone(),
            module: module.map(|module| module.name().into()).unwrap_or_default(),
            is_inlined: subject.is_inlined(),
            unit: profile.metrics[metric].unit,
            has_stacks: profile.metrics[metric].has_stacks,
            own: costs.own,
            total: costs.total,
            all: profile.total_of(metric),
            calls: costs.calls,
            lines: costs.lines,
            instructions: costs.instructions,
            sources: BTreeMap::new(),
            binary_changed: module.is_some_and(|module| self.open(module).has_changed)
                && !self.options.force,
            warnings,
        };
        if let Some(module) = module.filter(|_| !self.options.skips_source) {
            self.add_sources(module, &mut annotation);
        }
        annotation.warnings.extend(caveats(subject, &annotation));
        annotation
    }

    /// Whether any instructions of the module are at hand.
    pub fn has_code(&mut self, module: &Module) -> bool {
        self.code(module).is_some()
    }

    pub(crate) fn code(&mut self, module: &Module) -> Option<&mut ModuleCode> {
        self.open(module).code.as_mut()
    }

    fn open(&mut self, module: &Module) -> &mut Opened {
        let Options { binaries, search, loaded, force, .. } = &self.options;
        let is_stale = |opened: &Opened| {
            opened.code.as_ref().is_some_and(|it| it.binary().is_some_and(Binary::was_overwritten))
        };
        if self.modules.get(module).is_some_and(is_stale) {
            self.modules
                .insert(module.clone(), Opened { code: None, has_changed: true, refusal: None });
        }
        self.modules.entry(module.clone()).or_insert_with(|| {
            let (binary, has_changed) = match search.whereabouts(module, binaries) {
                Whereabouts::Found(binary) => (Some(binary), false),
                Whereabouts::Changed(binary) => (force.then_some(binary), true),
                Whereabouts::Missing => (None, false),
            };
            let load = |binary: Arc<Binary>| {
                let read = || ModuleSymbols::load(binary.clone(), search);
                loaded.take(&binary).unwrap_or_else(read)
            };
            let (mut running, refusal) =
                match (module.kind == ModuleKind::Kernel).then(|| RunningCode::of(module)) {
                    Some(Ok(running)) => (Some(running), None),
                    other => (None, other.and_then(Result::err)),
                };
            let listed = running.as_mut().map(|it| std::mem::take(&mut it.symbols));
            let symbols = (binary.map(load))
                .or_else(|| Some(ModuleSymbols::from_symbols(module.clone(), listed?)));
            Opened {
                code: symbols.map(|it| ModuleCode::new(module, it, running)),
                has_changed,
                refusal,
            }
        })
    }

    fn listing(
        &mut self,
        module: &Module,
        subject: Subject,
        warnings: &mut Vec<String>,
    ) -> Vec<Listed> {
        let (syntax, path) = (self.options.syntax, module.path.display());
        let option = self.options.advice("-x");
        let kernel_file = self.options.kernel_file_advice(module);
        let Opened { code, has_changed, refusal } = self.open(module);
        if *has_changed {
            let effect = match code {
                Some(_) => "so these may not be the instructions that ran".into(),
                None => format!(
                    "so its instructions are not shown. Name the old build with {option}, or record again"
                ),
            };
            warnings.push(format!(
                "Binary mismatch: {path} has changed since the profile was taken, {effect}."
            ));
        }
        let mut without = |reason: &str| warnings.push(format!("There is no assembly: {reason}."));
        let Some(code) = code else {
            match module.kind {
                _ if *has_changed => {}
                ModuleKind::Generated => without("the profile does not keep generated code"),
                ModuleKind::Kernel => {
                    let cause = refusal.as_deref().unwrap_or_default();
                    let remedy = kernel_file.map(|it| format!("; {it}")).unwrap_or_default();
                    without(&format!(
                        "{path} cannot be read from the running kernel, since {cause}{remedy}"
                    ))
                }
                _ => without(&format!("the binary {path} is missing; name a copy with {option}")),
            }
            return Vec::new();
        };
        if let Some(file) = code.binary().filter(|it| !it.has_code() && code.running.is_none()) {
            let path = file.path().display();
            without(&format!("{path} is only a debug file; name the binary with {option}"));
            return Vec::new();
        }
        if subject.function.module.is_some_and(|id| has_file_offsets(subject.profile, id)) {
            without(&format!("the profile has only file offsets; name the binary with {option}"));
            return Vec::new();
        }
        let mut listed = Vec::new();
        for host in subject.hosts() {
            match code.listing(host, syntax) {
                Ok(listing) => listed.extend(subject.select(host, &listing)),
                Err(reason) => without(&reason),
            }
        }
        if module.kind == ModuleKind::Kernel && !listed.is_empty() {
            warnings.extend(code.running.is_none().then(|| PATCHED.into()));
            let remedy = kernel_file.filter(|_| code.symbols.debug.is_none());
            warnings.extend(remedy.map(|remedy| format!("There are no source lines: {remedy}.")));
        }
        warnings.extend(code.symbols.warnings().iter().map(ToString::to_string));
        warnings.dedup();
        listed
    }

    fn add_sources(&mut self, module: &Module, annotation: &mut Annotation) {
        // For each file, an instruction that came from it and the last line that is needed.
        let mut needed: BTreeMap<Arc<str>, (ModuleAddress, u32)> = BTreeMap::new();
        for instruction in &annotation.instructions {
            for (place, file) in
                instruction.places.iter().filter_map(|it| Some((it, it.file.clone()?)))
            {
                let (_, last) = needed.entry(file).or_insert((instruction.address, 0));
                *last = place.line.max(*last);
            }
        }
        let (built, force) = (self.built(module), self.options.force);
        let (mut missing, mut changed, mut newer) = (Vec::new(), Vec::new(), Vec::new());
        for (path, (address, last_line)) in needed {
            let source = self.source(module, &path, address);
            let Some(file) = &source.file else {
                missing.push(path);
                continue;
            };
            let has_changed = !source.is_same.unwrap_or(last_line <= file.line_count());
            if has_changed {
                changed.push(path.clone());
            } else if source.is_same.is_none()
                && file.modified.zip(built).is_some_and(|(it, built)| it > built)
            {
                newer.push(path.clone());
            }
            if force || !has_changed {
                annotation.sources.insert(path, file.clone());
            }
        }
        let effect = if force {
            "so its lines may not match".into()
        } else {
            format!("so its text is not shown without {}", self.options.advice("--force"))
        };
        for (paths, problem) in [
            (missing, "is missing; say where it is with --source-map OLD=NEW".to_owned()),
            (changed, format!("has changed since it was compiled, {effect}")),
            (newer, "may have changed, and its lines moved: it is newer than the build".to_owned()),
        ] {
            let more = if paths.len() > 1 {
                format!(" (and {} more)", paths.len() - 1)
            } else {
                String::new()
            };
            annotation
                .warnings
                .extend(paths.first().map(|path| format!("The source {path}{more} {problem}.")));
        }
    }

    /// A time by which the module had been compiled.
    fn built(&mut self, module: &Module) -> Option<SystemTime> {
        let binary = self.code(module).and_then(|code| code.binary()?.metadata()?.modified().ok());
        binary.into_iter().chain(self.options.recorded).min()
    }

    fn source(&mut self, module: &Module, path: &Arc<str>, address: ModuleAddress) -> &Source {
        let key = (module.clone(), path.clone());
        if !self.sources.contains_key(&key) {
            let checksum = self.code(module).and_then(|code| {
                let address = ModuleAddress(address.0.wrapping_add(code.shift?));
                code.symbols.debug.as_ref()?.source_checksum(address, path)
            });
            let file = self.read_source(module, path).map(Arc::new);
            let is_same = file.as_ref().zip(checksum).map(|(file, sum)| file.has_checksum(sum));
            self.sources.insert(key.clone(), Source { file, is_same });
        }
        &self.sources[&key]
    }

    fn read_source(&self, module: &Module, path: &str) -> Option<SourceFile> {
        let compiled = path_from_text(path);
        let mapped = self.options.source_map.iter().filter_map(|mapping| mapping.apply(&compiled));
        let beside_module = module.path.parent().map(|folder| folder.join(&compiled));
        let mut local = mapped.chain([compiled.clone()]).chain(beside_module);
        let read = |path: PathBuf| {
            SourceFile::read(&path).or_else(|| {
                log::debug!("cannot read the source {}; looking elsewhere", path.display());
                None
            })
        };
        local.find_map(read).or_else(|| {
            let mut downloaded = SourceFile::read(&debuginfod::source(&module.build_id, path)?)?;
            downloaded.modified = None;
            Some(downloaded)
        })
    }
}

/// What limits the annotation even when every file is at hand.
fn caveats(subject: Subject, annotation: &Annotation) -> Vec<String> {
    let has_text = annotation.instructions.iter().any(|instruction| instruction.text.is_some());
    let module = subject.profile.module_of(subject.function);
    let is_kernel = module.is_some_and(|module| module.kind == ModuleKind::Kernel);
    let no_lines = format!(
        "There are no source lines: {BUILD_WITH_LINES}, or name the debug file's folder with --debug-dir."
    );
    let caveats = [
        (
            has_text
                && !is_kernel
                && annotation.lines.is_empty()
                && !subject.function.name.ends_with("@plt"),
            no_lines.as_str(),
        ),
        (
            subject.function.name.contains(Function::FOLDED_SEPARATOR),
            "These functions were folded into one body, so the samples are those of all, and the lines those of one.",
        ),
        (
            subject.is_inlined(),
            "This function was inlined; only its copies in functions where it was sampled are listed.",
        ),
    ];
    caveats.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.to_owned()).collect()
}

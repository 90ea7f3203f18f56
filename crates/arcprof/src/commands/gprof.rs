//! `arcprof gprof`

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use arcprof_gmon::format::{Dialect, GmonFile};
use arcprof_gmon::program::Program;
use arcprof_gmon::{Detail, Files, Programs};
use arcprof_gprof::{FileFormat, HELP, Options, Report, Request, Section, Subject};
use arcprof_profile::analysis::leave_out_calls;
use arcprof_profile::formats::check_limits;
use arcprof_profile::{Id, MetricId, ModuleId, ModuleKind, Profile};

use crate::input::{self, Format, Piped, Selection, SymbolOptions};
use crate::kinds;
use crate::output::{self, Output};

const DEFAULT_IMAGE: &str = "a.out";
const DEFAULT_PROFILE: &str = "gmon.out";
const SUM_FILE: &str = "gmon.sum";
const STANDARD_STREAM: &str = "-";

pub fn run(arguments: &[OsString]) -> Result<ExitCode> {
    let request = Request::parse(arguments, std::env::var_os("GPROF_PATH"))
        .map_err(|error| anyhow!("{error:#}; see `arcprof gprof --help`"))?;
    output::print(|out| match request {
        Request::Help => Ok(out.write_all(HELP.as_bytes())?),
        Request::Version => Ok(writeln!(out, "arcprof gprof {}", env!("CARGO_PKG_VERSION"))?),
        Request::Run(options) => {
            let mut piped = Piped::default();
            let job = Job::new(&options, &mut piped)?;
            job.run(out).map_err(|error| piped.explain(error))
        }
    })?;
    Ok(ExitCode::SUCCESS)
}

struct Job<'a> {
    options: &'a Options,
    symbols: SymbolOptions,
    profiles: Vec<PathBuf>,
    /// Where each of them can be read, more than once.
    paths: Vec<PathBuf>,
}

fn is_recording(path: &Path) -> bool {
    Format::of(path).is_ok_and(|format| format != Format::Gmon)
}

fn is_profile(path: &Path) -> bool {
    path == Path::new(STANDARD_STREAM) || Format::of(path).is_ok()
}

impl<'a> Job<'a> {
    fn new(options: &'a Options, piped: &mut Piped) -> Result<Self> {
        let (image, profiles) = match options.operands.split_first() {
            Some((first, _)) if is_profile(first) => (None, &options.operands[..]),
            Some((image, profiles)) => (Some(image.clone()), profiles),
            None => (options.listing.is_none().then(|| DEFAULT_IMAGE.into()), &[][..]),
        };
        let profiles =
            if profiles.is_empty() { vec![DEFAULT_PROFILE.into()] } else { profiles.to_vec() };
        let paths = profiles.iter().map(|path| piped.readable(path)).collect::<Result<_>>()?;
        let symbols = SymbolOptions {
            binaries: image.into_iter().collect(),
            listing: options.listing.clone(),
            debug_folders: options.debug_folders.clone(),
            force: options.force,
            ..SymbolOptions::default()
        };
        Ok(Self { options, symbols, profiles, paths })
    }

    fn programs(&self) -> Result<Programs> {
        let SymbolOptions { binaries, listing, force, .. } = &self.symbols;
        Programs::open(binaries, listing.as_deref(), &self.symbols.debug_search(), *force)
    }

    fn has_report(&self) -> bool {
        let sections = &self.options.sections;
        sections.is_empty()
            || sections.iter().any(|section| !matches!(section, Section::FileInfo | Section::Sum))
    }

    fn run(&self, out: &mut dyn Write) -> Result<()> {
        let paths: Vec<&Path> = self.paths.iter().map(PathBuf::as_path).collect();
        if self.options.wants(Section::FileInfo) {
            for (name, path) in self.profiles.iter().zip(&paths) {
                arcprof_gprof::write_file_info(out, name, &arcprof_gmon::read_file(path)?)?;
            }
        }
        if paths.iter().any(|path| is_recording(path)) || !self.options.selection.is_empty() {
            return self.run_on_recordings(out);
        }
        let files = Files { paths: &paths, search: &self.symbols.debug_search() };
        // The sum is written last, since the old one may be among the inputs.
        let sum = self.options.wants(Section::Sum).then(|| self.sum(files)).transpose()?;
        if self.has_report() {
            self.report_on_gmon(files, out)?;
        }
        sum.map_or(Ok(()), |sum| save(SUM_FILE.as_ref(), &sum))
    }

    fn sum(&self, files: Files) -> Result<Vec<u8>> {
        let (sum, warnings) = arcprof_gmon::sum(files, self.programs()?)?;
        warnings.iter().for_each(output::say);
        self.in_chosen_format(&sum)
    }

    fn in_chosen_format(&self, sum: &GmonFile) -> Result<Vec<u8>> {
        match self.options.file_format {
            FileFormat::Auto | FileFormat::Gnu => sum.to_gnu(),
            format => sum.to_bsd(format == FileFormat::OldBsd),
        }
    }

    fn report_on_gmon(&self, files: Files, out: &mut dyn Write) -> Result<()> {
        let detail = if self.options.by_line { Detail::Addresses } else { Detail::Functions };
        let import = arcprof_gmon::import(files, self.programs()?, detail)?;
        check_limits(&import.profile).with_context(|| input::cannot_read(&self.profiles[0]))?;
        let is_expected = match self.options.file_format {
            FileFormat::Auto => true,
            FileFormat::Gnu => matches!(import.dialect, Dialect::Gnu | Dialect::LdProfile),
            _ => matches!(import.dialect, Dialect::OldBsd | Dialect::Bsd44 | Dialect::Ssp),
        };
        ensure!(
            is_expected || self.options.wants(Section::Sum),
            "{} is in {} format, not the one that -O names; leave -O out",
            self.profiles[0].display(),
            import.dialect.name()
        );
        let (program, blocks) = &import.programs[0];

        let subject = Subject {
            profile: &import.profile,
            metric: MetricId::from_index(0),
            program: Some(program),
            module: module_of(&import.profile, program),
            blocks,
            dialect: Some(import.dialect),
            sampling: import.sampling,
        };
        self.report(subject, out)?;
        // Freeing a large profile piece by piece takes a tenth of the run.
        std::mem::forget(import);
        Ok(())
    }

    fn run_on_recordings(&self, out: &mut dyn Write) -> Result<()> {
        let selection =
            Selection::from_options(&self.options.selection).unwrap_or_else(|error| error.exit());
        let (mut profile, metric) =
            selection.apply(selection.read(&self.paths, &self.symbols)?, None)?;
        // gprof's layout divides time by calls.
        if !profile.run.has_time_per_call() {
            leave_out_calls(&mut profile);
        }
        let image = self.symbols.binaries.first();
        let program =
            image.map(|path| Program::open(path, &self.symbols.debug_search())).transpose()?;
        let module = program.as_ref().and_then(|program| module_of(&profile, program));
        if let (Some(image), None) = (image, module) {
            ensure!(
                self.options.force,
                "mismatch: {} was not recorded from this build of {}; a recording carries its own \
                 names, so leave the image out",
                self.profiles[0].display(),
                image.display()
            );
        }
        if self.has_report() {
            let program = program.as_ref().filter(|_| module.is_some());
            let subject = Subject {
                profile: &profile,
                metric,
                program,
                module,
                blocks: &[],
                dialect: None,
                sampling: None,
            };
            self.report(subject, out)?;
        } else {
            profile.run.caveats.iter().for_each(output::say);
        }
        if self.options.wants(Section::Sum) {
            let mut executables =
                profile.modules.iter().filter(|(_, module)| module.kind == ModuleKind::Executable);
            let module = module
                .or(executables.next().map(|(id, _)| id))
                .context("name the image whose part to sum")?;
            let sum = arcprof_gmon::file_of_module(&profile, metric, module)?;
            save(SUM_FILE.as_ref(), &self.in_chosen_format(&sum)?)?;
        }
        Ok(())
    }

    fn report(&self, subject: Subject, out: &mut dyn Write) -> Result<()> {
        let report = Report::new(subject, self.options)?;
        report.warnings().iter().for_each(output::say);
        report.write(out, &mut save)?.iter().for_each(output::say);

        Ok(())
    }
}

fn save(path: &Path, bytes: &[u8]) -> Result<()> {
    let kind = if path == Path::new(SUM_FILE) { kinds::gmon() } else { kinds::annotated_source() };
    Output::claim(path, kind)?.write(|out| Ok(out.write_all(bytes)?))
}

fn module_of(profile: &Profile, program: &Program) -> Option<ModuleId> {
    let binary = program.symbols.binary.as_ref()?;
    profile.modules.iter().find(|(_, module)| binary.is_build_of(module)).map(|(id, _)| id)
}

//! `arcprof view`

use std::fmt::Display;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result};
use arcprof_annotate::{Annotator, Options};
use arcprof_formats::Subject;

use crate::input::Input;
use crate::kinds;
use crate::output::{self, Output};

/// Open a profile in the browser, which is $BROWSER or the desktop's
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  arcprof view\n  arcprof view gmon.out -x ./prog")]
pub struct Args {
    /// Where to keep the page [default: a private temporary file]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Leave source code out of the page
    #[arg(long)]
    no_source: bool,

    #[command(flatten)]
    input: Input,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (profile, metric) = args.input.load()?;
    let path = match &args.output {
        Some(path) => std::path::absolute(path)?,
        None => private_folder()?.join("report.html"),
    };
    output::refuse_to_replace(&path, args.input.paths())?;
    let mut page = Output::claim(&path, kinds::page())?;
    let subject = Subject::new(&profile, metric);
    write_page(&subject, &args.input, args.no_source, &mut page)?;
    // The browser may stay open, and the lock should not.
    drop(page);
    output::print(|out| Ok(writeln!(out, "{}", path.display())?))?;
    if !open(&path) {
        output::say("no browser could be started; open that file in one, or name one in $BROWSER");
    }
    Ok(ExitCode::SUCCESS)
}

pub fn write_page(
    subject: &Subject,
    input: &Input,
    no_source: bool,
    page: &mut Output,
) -> Result<()> {
    let annotator = Annotator::new(Options {
        recorded: input.written(),
        ..input.symbols.annotation_options()?
    });
    let code = arcprof_page::Code { annotator, with_source: !no_source };
    // Whoever recorded waiting time wants to see it, and the page can switch to either part.
    let wall = subject.profile.metrics.iter().find(|(_, metric)| metric.parts.is_some());
    let wall = wall.filter(|_| !input.selection.names_event());
    let subject = Subject { metric: wall.map_or(subject.metric, |(id, _)| id), ..*subject };
    page.write(|out| Ok(arcprof_page::write(&subject, code, out)?))
}

/// It is kept, since a browser may read the page after we have ended.
fn private_folder() -> Result<PathBuf> {
    let mut builder = tempfile::Builder::new();
    let folder =
        builder.prefix("arcprof-view-").permissions(PermissionsExt::from_mode(0o700)).tempdir();
    Ok(folder.context("cannot make a temporary folder; name a file for the page with -o")?.keep())
}

/// `$BROWSER` lists commands between colons, in which `%s` stands for the page.
fn open(page: &Path) -> bool {
    let browsers = std::env::var("BROWSER").unwrap_or_default();
    browsers.split(':').chain(["xdg-open"]).any(|browser| {
        let mut words: Vec<&Path> = match Path::new(browser) {
            program if program.is_file() => vec![program],
            _ => browser.split_whitespace().map(Path::new).collect(),
        };
        match words.iter().position(|&word| word == "%s") {
            Some(position) => words[position] = page,
            None => words.push(page),
        }
        let start = || Command::new(words[0]).args(&words[1..]).stderr(Stdio::null()).status();
        let tell = |outcome: &dyn Display| log::debug!("the browser {browser}: {outcome}");
        words.len() > 1
            && start()
                .inspect(|it| tell(it))
                .inspect_err(|it| tell(it))
                .is_ok_and(|it| it.success())
    })
}

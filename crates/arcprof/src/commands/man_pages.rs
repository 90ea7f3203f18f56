//! `arcprof man-pages`, for packagers.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

use crate::kinds;
use crate::output::Output;

/// Write a man page for each command
#[derive(clap::Args)]
#[command(after_help = "Example:\n  arcprof man-pages ~/.local/share/man/man1")]
pub struct Args {
    /// Where the pages go; it is created if need be
    folder: PathBuf,
}

pub fn run(args: Args, command: clap::Command) -> Result<ExitCode> {
    std::fs::create_dir_all(&args.folder)
        .with_context(|| format!("cannot create {}", args.folder.display()))?;
    let mut command = command.disable_help_subcommand(true);
    command.build();
    for command in command.get_subcommands().filter(|it| !it.is_hide_set()).chain([&command]) {
        let page = Man::new(command.clone()).source(concat!("arcprof ", env!("CARGO_PKG_VERSION")));
        let path = args.folder.join(page.get_filename());
        Output::claim(&path, kinds::man_page())?.write(|out| Ok(render(&page, command, out)?))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn render(page: &Man, command: &clap::Command, out: &mut dyn Write) -> io::Result<()> {
    page.render_title(out)?;
    page.render_name_section(out)?;
    // clap does not parse its options, and so does not know them.
    if command.get_name() == "gprof" {
        return verbatim("DESCRIPTION", arcprof_gprof::HELP, out);
    }
    page.render_synopsis_section(out)?;
    page.render_description_section(out)?;
    page.render_options_section(out)?;
    if command.has_subcommands() {
        page.render_subcommands_section(out)?;
    }
    let examples = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    verbatim("USAGE", &examples, out)
}

/// The generator would join the lines of an example into one paragraph.
fn verbatim(heading: &str, text: &str, out: &mut dyn Write) -> io::Result<()> {
    Roff::new()
        .control("SH", [heading])
        .control("nf", [])
        .text([roman(text.trim_end())])
        .control("fi", [])
        .to_writer(out)
}

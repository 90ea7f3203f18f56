//! `arcprof browse`

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use arcprof_annotate::{Annotator, Options, Syntax};
use arcprof_profile::analysis::Sort;
use arcprof_tui::{Browser, Settings, Snapshot, Tab};

use super::report::sort_parser;
use crate::input::Input;

/// Explore a profile in the terminal: table, trees, flame graph, source and assembly
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  arcprof browse\n  arcprof browse perf.data --thread worker\n  \
    arcprof browse gmon.out -x ./prog\n\nPress ? for the keys."
)]
pub struct Args {
    /// Start at the call tree
    #[arg(long)]
    tree: bool,

    /// Start at the inverted tree
    #[arg(long)]
    inverted: bool,

    /// Start at the flame graph
    #[arg(long, conflicts_with_all = ["tree", "inverted"])]
    flame: bool,

    /// Give inlined functions rows and frames of their own
    #[arg(long)]
    inline: bool,

    /// The column to order the table by
    #[arg(long, default_value = "self", value_parser = sort_parser())]
    sort: Sort,

    /// Write x86 instructions in Intel's syntax
    #[arg(long)]
    intel: bool,

    #[command(flatten)]
    input: Input,
}

pub fn run(args: Args) -> Result<ExitCode> {
    ensure!(
        arcprof_tui::is_usable(),
        "browse needs a terminal, which `ssh -t` gives. Without one, use `arcprof report` \
        (also with --tree, --inverted or --callers FUNCTION) and `arcprof annotate FUNCTION`"
    );
    let mut profile = args.input.read()?;
    let wall = profile.add_wall();
    let (mut profile, metric) = args.input.selection.apply(profile, wall)?;
    // No screen reads it, and choosing a thread would copy it.
    profile.timeline = Vec::new();
    let annotator = Annotator::new(Options {
        recorded: args.input.written(),
        syntax: if args.intel { Syntax::Intel } else { Syntax::Att },
        ..args.input.symbols.annotation_options()?
    });
    let tabs = [(args.inverted, Tab::Inverted), (args.tree, Tab::Tree), (args.flame, Tab::Flame)];
    let mut browser = Browser::new(Settings {
        annotator,
        metric,
        tab: tabs.into_iter().find(|(is_asked, _)| *is_asked).map_or(Tab::Table, |(_, tab)| tab),
        sort: args.sort,
        search: String::new(),
        shows_inlined: args.inline,
        is_filtered: !args.input.selection.filter().is_empty(),
        output: None,
    });
    browser.show(Snapshot::saved(profile));
    arcprof_tui::browse(browser).context("cannot use the terminal; try `arcprof report`")?;
    Ok(ExitCode::SUCCESS)
}

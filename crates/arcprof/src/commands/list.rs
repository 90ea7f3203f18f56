//! `arcprof list`

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use arcprof_profile::names::wildcard;
use arcprof_profile::text::printable;
use arcprof_stat::{Available, Class, available};

use crate::output;

/// List the events that `record`, `top` and `stat` can have on this machine
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  arcprof list\n  arcprof list hw cache\n  arcprof list 'sched:*'"
)]
pub struct Args {
    /// hw, cache, sw, tool or tracepoint; or a part of a name, or a glob [default: all but tracepoints]
    #[arg(value_name = "WHICH")]
    wanted: Vec<String>,

    /// Also list the events that this machine or this user lacks
    #[arg(long)]
    all: bool,

    /// Print them as JSON
    #[arg(short, long)]
    json: bool,
}

/// The words that choose a class, and its title.
fn describe(class: Class) -> (&'static [&'static str], &'static str) {
    match class {
        Class::Hardware => (&["hw", "hardware"], "Hardware event"),
        Class::Cache => (&["cache", "hwcache"], "Hardware cache event"),
        Class::Software => (&["sw", "software"], "Software event"),
        Class::Tool => (&["tool", "sw", "software"], "Tool event"),
        Class::Tracepoint => (&["tracepoint"], "Tracepoint event"),
    }
}

fn names(event: &Available) -> Vec<&str> {
    [&[event.name.as_str()], event.aliases].concat()
}

fn chooser(word: &str) -> impl Fn(&Available) -> bool {
    use Class::*;
    let classes = [Hardware, Cache, Software, Tool, Tracepoint];
    let is_class = classes.into_iter().any(|class| describe(class).0.contains(&word));
    let glob = wildcard(word);
    move |event| match &glob {
        _ if is_class => describe(event.class).0.contains(&word),
        Some(glob) => names(event).iter().any(|name| glob.is_match(name)),
        None => names(event).iter().any(|name| name.contains(word)),
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (mut events, choosers) =
        (available(), Vec::from_iter(args.wanted.iter().map(|it| chooser(it))));
    events.retain(|event| match choosers.is_empty() {
        true => event.class != Class::Tracepoint,
        false => choosers.iter().any(|chooses| chooses(event)),
    });
    ensure!(
        !events.is_empty(),
        "no event fits {}; `arcprof list` shows what there is, and only root has tracepoints",
        args.wanted.join(" ")
    );
    let lacking = events.iter().filter(|event| !event.can_count).count();
    events.retain(|event| event.can_count || args.all);
    if args.json {
        output::print(|out| Ok(writeln!(out, "{}", serde_json::to_string(&events)?)?))?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut out = output::stdout();
    for event in &events {
        let limit = match (event.can_sample, event.can_count) {
            (true, _) => "",
            (_, true) => " only for stat",
            _ => " not available",
        };
        let names = names(event).join(" OR ");
        writeln!(out, "  {:50} [{}]{limit}", printable(&names), describe(event.class).1)?;
    }
    out.flush()?;
    if lacking > 0 && !args.all {
        output::say(format_args!(
            "--all lists {lacking} more, for which this machine has no counter or this user no right."
        ));
    }
    if args.wanted.is_empty() {
        output::say(
            "`arcprof list tracepoint` lists the kernel's tracepoints; rNNN is a raw event.",
        );
    }
    Ok(ExitCode::SUCCESS)
}

//! The `arcprof` command.

mod commands;
mod continuous;
mod input;
mod kinds;
mod labels;
mod logging;
mod output;
mod perf_habits;
mod runtime_files;
mod sampling;
mod target;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};

use commands::*;

/// Where a native Linux program and its libraries spend their time, and who calls what how often.
#[derive(Parser)]
#[command(
    name = "arcprof",
    version,
    after_help = "Example:\n  arcprof record -- ./prog input.txt\n  arcprof report"
)]
#[allow(clippy::large_enum_variant, reason = "there is one, made once")]
enum Command {
    Record(record::Args),
    Report(report::Args),
    Annotate(annotate::Args),
    Browse(browse::Args),
    Top(top::Args),
    Probe(probe::Args),
    Step(step::Args),
    Stat(stat::Args),
    List(list::Args),
    Script(script::Args),
    Export(export::Args),
    View(view::Args),
    Diff(diff::Args),
    Merge(merge::Args),
    Runtime(runtime::Args),
    Doctor(doctor::Args),
    /// Report with GNU gprof's options and layout
    #[command(override_help = arcprof_gprof::HELP)]
    Gprof,
    Gmondump(gmondump::Args),
    Completions(completions::Args),
    #[command(hide = true)]
    ManPages(man_pages::Args),
}

fn main() -> ExitCode {
    output::survive_size_limit();
    match run(std::env::args_os().collect()) {
        Ok(code) => code,
        Err(error) if output::is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            // Wrong usage that was found late comes this way, so that claimed outputs are let go.
            error.downcast_ref::<clap::Error>().inspect(|usage| usage.exit());
            output::say(format_args!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn run(arguments: Vec<OsString>) -> Result<ExitCode> {
    logging::start()?;
    // These two parse their originals' options, and also answer to a link of their name.
    for (position, word) in arguments.iter().enumerate().take(2) {
        match Path::new(word).file_name().and_then(|name| name.to_str()) {
            Some("gprof") => return gprof::run(&arguments[position + 1..]),
            Some("gmondump") => return gmondump::run(&arguments[position + 1..]),
            _ => {}
        }
    }
    match perf_habits::parse(&arguments).unwrap_or_else(|error| error.exit()) {
        Command::Record(args) => record::run(args),
        Command::Report(args) => report::run(args),
        Command::Annotate(args) => annotate::run(args),
        Command::Browse(args) => browse::run(args),
        Command::Top(args) => top::run(args),
        Command::Probe(args) => probe::run(args),
        Command::Step(args) => step::run(args),
        Command::Stat(args) => stat::run(args),
        Command::List(args) => list::run(args),
        Command::Script(args) => script::run(args),
        Command::Export(args) => export::run(args),
        Command::View(args) => view::run(args),
        Command::Diff(args) => diff::run(args),
        Command::Merge(args) => merge::run(args),
        Command::Runtime(args) => runtime::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Gprof => gprof::run(&[]),
        Command::Gmondump(_) => gmondump::run(&[]),
        Command::Completions(args) => completions::run(args, Command::command()),
        Command::ManPages(args) => man_pages::run(args, Command::command()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_help_has_an_example_that_parses() {
        for command in Command::command().get_subcommands_mut() {
            let (name, help) = (command.get_name().to_owned(), command.render_help().to_string());
            let (_, examples) = help.split_once("\nExample").expect(&name);
            assert!(examples.contains(&format!("arcprof {name}")), "{name}");
            for line in examples.lines().filter_map(|line| Some(&line[line.find("arcprof ")?..])) {
                let words = shell_words::split(line.split([')', '|']).next().unwrap()).unwrap();
                let words: Vec<_> =
                    words.into_iter().take_while(|word| word != ">").map(OsString::from).collect();
                match name.as_str() {
                    "gprof" => _ = arcprof_gprof::Request::parse(&words[2..], None).unwrap(),
                    _ => {
                        _ = Command::try_parse_from(words)
                            .unwrap_or_else(|error| panic!("{line}: {error}"))
                    }
                }
            }
        }
    }
}

//! Parses the command line for someone who has perf's in their fingers: flags that change nothing
//! here are accepted, and the others are answered with what to use instead.

mod table;

use std::ffi::OsString;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Arg, ArgAction, Command, Parser};

use table::{Answer, COMMANDS, FLAGS};

pub fn parse<T: Parser>(arguments: &[OsString]) -> Result<T, clap::Error> {
    let name = arguments.get(1).and_then(|word| word.to_str()).unwrap_or_default();
    let mut parser = T::command();
    if parser.find_subcommand(name).is_some() {
        parser = parser.mut_subcommand(name, with_ignored_flags);
    }
    match parser.try_get_matches_from_mut(arguments) {
        Ok(matches) => T::from_arg_matches(&matches),
        Err(error) => Err(match parser.find_subcommand(name) {
            Some(command) => explain_flag(command, &arguments[2..], &error).unwrap_or(error),
            None => explain_command(name).unwrap_or(error),
        }),
    }
}

/// Each with all its spellings.
fn flags_of(command: &str) -> impl Iterator<Item = (Vec<&'static str>, Answer)> {
    let command = if command == "browse" { "report" } else { command };
    let rows =
        FLAGS.iter().filter(move |(commands, ..)| commands.split(' ').any(|it| it == command));
    rows.flat_map(|(_, flags, answer)| {
        flags.split(' ').map(|it| (it.split(',').collect(), *answer))
    })
}

fn own_argument<'a>(command: &'a Command, flag: &str) -> Option<&'a Arg> {
    command.get_arguments().find(|argument| match flag.strip_prefix("--") {
        Some(long) => {
            argument.get_long() == Some(long)
                || argument.get_all_aliases().is_some_and(|all| all.contains(&long))
        }
        None => argument.get_short() == flag.chars().nth(1),
    })
}

fn with_ignored_flags(mut command: Command) -> Command {
    let name = command.get_name().to_owned();
    for (spellings, answer) in flags_of(&name) {
        for flag in spellings {
            let argument = match flag.strip_prefix("--") {
                Some(long) => Arg::new(flag).long(long),
                None => Arg::new(flag).short(flag.chars().nth(1)),
            };
            let argument = match answer {
                _ if own_argument(&command, flag).is_some() => continue,
                Answer::Instead(_) => continue,
                Answer::Ignored => argument.action(ArgAction::Count),
                Answer::IgnoredWithValue => argument.action(ArgAction::Append),
                Answer::IgnoredWithAttachedValue => {
                    argument.action(ArgAction::Append).num_args(0..=1).require_equals(true)
                }
            };
            command = command.arg(argument.hide(true));
        }
    }
    command
}

fn explain_flag(command: &Command, words: &[OsString], error: &clap::Error) -> Option<clap::Error> {
    let Some(ContextValue::String(invalid)) = error.get(ContextKind::InvalidArg) else {
        return None;
    };
    let name = invalid.split([' ', '=']).next()?;
    let advice = |flag: &str| {
        flags_of(command.get_name()).find_map(|(spellings, answer)| match answer {
            Answer::Instead(advice) if spellings.contains(&flag) => Some(advice),
            _ => None,
        })
    };
    let message = match error.kind() {
        ErrorKind::UnknownArgument if advice(name).is_some() => {
            format!(
                "arcprof {} does not have perf's {name}: {}\n",
                command.get_name(),
                advice(name)?
            )
        }
        // A letter that means one thing to perf and another to us has lacked its value.
        ErrorKind::InvalidValue | ErrorKind::ValueValidation => {
            let flag = format!("-{}", own_argument(command, name)?.get_short()?);
            words.iter().find(|word| **word == *flag)?;
            let cause = error.to_string();
            let cause = cause.lines().next()?.trim_start_matches("error: ");
            format!("{cause}\n\nIf you mean perf's {flag}: {}\n", advice(&flag)?)
        }
        _ => return None,
    };
    Some(clap::Error::raw(error.kind(), message))
}

fn explain_command(name: &str) -> Option<clap::Error> {
    let (_, advice) = COMMANDS.iter().find(|(names, _)| names.split(' ').any(|it| it == name))?;
    let message = format!("arcprof does not have perf's command `{name}`: {advice}\n");
    Some(clap::Error::raw(ErrorKind::InvalidSubcommand, message))
}

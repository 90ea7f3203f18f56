//! Folded stacks: a line for each stack, as `main;parse;read 12`.

use std::io::{self, Write};

use anyhow::{Context, Result, ensure};
use arcprof_profile::formats::budget::Budget;
use arcprof_profile::formats::{DEEPEST_STACK, PastLimit};
use arcprof_profile::text::printable;
use arcprof_profile::*;
use rustc_hash::FxHashMap;

use crate::trie::Label;
use crate::{Subject, gzip};

/// The format has no escapes, so a semicolon in a name becomes the full-width one.
const SEMICOLON: &str = "\u{ff1b}";
const INLINED: &str = "_[i]";

pub fn write(subject: &Subject, out: &mut dyn Write) -> io::Result<()> {
    let frame = |name: &str| printable(name).replace(';', SEMICOLON);
    let functions = subject.profile.functions.map(|function| {
        frame(&function.name) + if function.kind == FunctionKind::Inlined { INLINED } else { "" }
    });
    let threads: Table<ThreadId, _> =
        subject.profile.threads.iter().map(|(id, _)| frame(&subject.thread_name(id))).collect();
    let (trie, own) = subject.stacks();
    let mut lines = std::collections::BTreeMap::<String, Amount>::new();
    for (node, &amount) in own.iter().enumerate().filter(|&(_, &own)| subject.count(own) > 0) {
        let name = |label| match label {
            Label::Thread(thread) => threads[thread].as_str(),
            Label::Function(function) => &functions[function],
        };
        let names: Vec<_> = trie.path(node).into_iter().map(name).collect();
        *lines.entry(names.join(";")).or_default() += amount;
    }
    lines.iter().try_for_each(|(stack, &amount)| writeln!(out, "{stack} {}", subject.count(amount)))
}

/// The lines that are neither blank nor comments, numbered from 1.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines());
    let lines =
        lines.flat_map(|(number, line)| line.split('\r').map(move |it| (number, it.trim())));
    lines.filter(|(_, line)| !line.is_empty() && !line.starts_with("# ") && *line != "#")
}

fn parse(line: &str) -> Option<(&str, u64)> {
    let (stack, count) = line.rsplit_once([' ', '\t'])?;
    let whole = count.split_once('.').filter(|(_, fraction)| fraction.bytes().all(|b| b == b'0'));
    Some((stack.trim_end(), whole.map_or(count, |(whole, _)| whole).parse().ok()?))
}

/// They may be gzipped.
pub fn recognises(head: &[u8]) -> bool {
    let contents = gzip::recognises(head).then(|| gzip::head(head));
    let text = String::from_utf8_lossy(contents.as_deref().unwrap_or(head));
    let is_text = !text.contains(|c: char| c.is_ascii_control() && !"\t\r\n\x1b".contains(c));
    // A first line with several frames may be cut off, or have a bad count that `read` explains.
    let is_stack = |line: &str| {
        parse(line).is_some() || line.split(';').filter(|frame| !frame.is_empty()).count() > 1
    };
    is_text && lines(&text).next().is_some_and(|(_, line)| is_stack(line))
}

pub fn read(bytes: &[u8]) -> Result<Profile> {
    let budget = Budget::for_file(bytes.len());
    let expanded = gzip::recognises(bytes).then(|| gzip::expand(bytes, &budget)).transpose()?;
    let text = String::from_utf8_lossy(expanded.as_deref().unwrap_or(bytes));
    let mut paid_rows = 0;
    let mut builder = ProfileBuilder::default();
    let metric = builder.metric(Metric::new("samples", Unit::Events));
    let thread = builder.thread(Thread::default());
    let mut locations = FxHashMap::default();
    let (mut total, mut has_two_counts) = (0u64, true);
    for (number, line) in lines(&text) {
        let (frames, count) = parse(line).with_context(|| {
            format!(
                "line {number} does not end in a whole number; folded stacks read `main;f;g 12`"
            )
        })?;
        ensure!(
            count <= u64::MAX - total,
            "the counts pass 2^64 at line {number}; scale them down"
        );
        total += count;
        let mut stack = None;
        has_two_counts = has_two_counts && parse(frames).is_some();
        for (depth, frames) in machine_frames(frames).enumerate() {
            ensure!(depth < DEEPEST_STACK, "in line {number}, {}", PastLimit::Stack);
            let location =
                *locations.entry(frames).or_insert_with(|| location(&mut builder, frames));
            stack = Some(builder.stack(stack, location));
        }
        let Profile { stacks, functions, .. } = builder.profile();
        let rows = stacks.len() + 4 * functions.len();
        budget
            .spend_rows(rows - std::mem::replace(&mut paid_rows, rows))
            .map_err(gzip::over_budget)?;
        let amount = Amount::new(count, count);
        stack.inspect(|&stack| {
            _ = builder.add_sample(Sample { metric, thread, stack, labels: None, amount })
        });
    }
    if has_two_counts && total > 0 {
        builder.run().warn(Caveat::TwoCounts);
    }
    Ok(builder.finish())
}

/// Splits a stack before each frame that is not inlined.
fn machine_frames(mut stack: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let mut frames = stack.split_inclusive(';');
        let first = frames.next()?.len();
        let inlined = frames.take_while(|frame| frame.trim_end_matches(';').ends_with(INLINED));
        let (taken, rest) = stack.split_at(first + inlined.map(str::len).sum::<usize>());
        stack = rest;
        Some(taken.strip_suffix(';').unwrap_or(taken))
    })
}

fn location(builder: &mut ProfileBuilder, names: &str) -> LocationId {
    if names == Function::CUT {
        return builder.cut_marker();
    }
    let mut frames = names.split(';').enumerate().map(|(depth, name)| {
        let kind = if depth == 0 { FunctionKind::Code } else { FunctionKind::Inlined };
        let name = name.strip_suffix(INLINED).unwrap_or(name).replace(SEMICOLON, ";");
        let function = builder.function(Function { name, kind, ..Function::default() });
        Frame { function, source: SourceLine::default() }
    });
    let (frame, inlined) = (frames.next().expect("a split is never empty"), frames.collect());
    builder.location(Location { address: ModuleAddress::default(), frame, inlined })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn again(text: &str, inline: bool) -> String {
        assert!(recognises(text.as_bytes()));
        let profile = read(text.as_bytes()).unwrap();
        let mut out = Vec::new();
        let subject = Subject { inline, ..Subject::new(&profile, MetricId::from_index(0)) };
        write(&subject, &mut out).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn ordinary_variation_changes_nothing() {
        let text = "\u{feff}# made by hand\r\n\r\nmain;f(int, char) 2\r\n  main;é\t3.0 \rmain;f(int, char)  5";
        assert_eq!(again(text, false), "main;f(int, char) 7\nmain;é 3\n");
    }

    #[test]
    fn inlined_frames_belong_to_the_frame_before() {
        let text = "main;f;g_[i];h_[i] 2\nmain;f;g_[i];k 1\n";
        assert_eq!(again(text, true), text);
        assert_eq!(again(text, false), "main;f 2\nmain;f;k 1\n");
    }

    #[test]
    fn a_bad_count_is_refused_with_its_line() {
        for bad in ["a;b", "a;b -1", "a;b 0.5", "a;b 18446744073709551615"] {
            let error = read(format!("a 1\n\n{bad}\n").as_bytes()).unwrap_err();
            assert!(error.to_string().contains("line 3"), "{bad}: {error}");
        }
        assert!(!recognises(b"Dear reader,\nhello 1\n") && !recognises(b"a;b\0 1\n"));
    }
}

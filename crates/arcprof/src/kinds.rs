//! How each kind of output is told from other files, so that a command replaces only its own.

use arcprof_output::Kind;

use crate::input::Format;

fn of_text(name: &'static str, recognises: impl Fn(&str) -> bool + Send + Sync + 'static) -> Kind {
    Kind::new(name, move |_, head| recognises(&String::from_utf8_lossy(head)))
}

fn marked(name: &'static str, start: &'static str, mark: &'static str) -> Kind {
    of_text(name, move |text| text.starts_with(start) && text.contains(mark))
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn first_line(text: &str) -> &str {
    text.lines().next().unwrap_or_default()
}

pub fn page() -> Kind {
    marked("a page from arcprof", "<!doctype html>", " arcprof</title>")
}

pub fn flame_graph() -> Kind {
    marked("a flame graph from arcprof", "<?xml", ".frame rect{")
}

pub fn firefox() -> Kind {
    marked("a Firefox profile from arcprof", r#"{"meta":"#, "arcprof")
}

pub fn speedscope() -> Kind {
    marked("a speedscope profile from arcprof", r#"{"$schema":"#, r#""exporter":"arcprof@"#)
}

pub fn callgrind() -> Kind {
    marked("a callgrind profile from arcprof", "# callgrind format", "\ncreator: arcprof")
}

pub fn dot() -> Kind {
    of_text("a call graph from arcprof", |text| text.starts_with("digraph arcprof "))
}

pub fn perf_script() -> Kind {
    of_text("the output of perf script", arcprof_formats::perf_script::recognises)
}

pub fn counts() -> Kind {
    of_text("the output of arcprof stat", arcprof_stat::begins_counts)
}

pub fn man_page() -> Kind {
    marked("a man page of arcprof", ".", "\n.TH arcprof")
}

/// It begins as any gzipped file does, so it is read whole.
pub fn pprof() -> Kind {
    Kind::new("a pprof profile", |path, head| {
        arcprof_formats::pprof::recognises(head)
            && std::fs::read(path).is_ok_and(|bytes| arcprof_formats::pprof::read(&bytes).is_ok())
    })
}

pub fn otlp() -> Kind {
    Kind::new("an OTLP request from arcprof", |path, head| {
        matches!(head, [0x0a | 0x12, ..])
            && std::fs::read(path).is_ok_and(|bytes| arcprof_formats::otlp::recognises(&bytes))
    })
}

pub fn folded() -> Kind {
    let is_stack = |line: &str| line.rsplit_once(' ').is_some_and(|(_, count)| is_number(count));
    of_text("a file of folded stacks", move |text| text.lines().all(is_stack))
}

/// Only GNU's dialect has a magic number, and many files begin like the others.
pub fn gmon() -> Kind {
    Kind::new("a gmon file", |path, _| {
        Format::of(path).is_ok_and(|format| format == Format::Gmon)
            && arcprof_gmon::read_file(path).is_ok()
    })
}

/// Each line has a margin, which is blank or holds counts.
pub fn annotated_source() -> Kind {
    of_text("annotated source", |text| {
        let mut lines = text.lines().take_while(|line| !line.is_empty()).peekable();
        lines.peek().is_some()
            && lines.all(|line| line.starts_with("    ") || line.contains(" -> "))
    })
}

pub fn instruction_trace() -> Kind {
    of_text("a trace from arcprof step", |text| {
        let words: Vec<_> = first_line(text).split(' ').collect();
        matches!(words[..], [address, thread, linked, _, ..]
            if address.starts_with("0x") && is_number(thread) && linked.starts_with("0x"))
    })
}

/// A script may well give `record`, `step` and `probe` the same `-o`, so these and profiles replace
/// each other.
pub fn probe_hits() -> Kind {
    of_text("the hits of arcprof probe", |text| {
        let line = first_line(text);
        let words: Vec<_> = line.split_whitespace().take(2).collect();
        let is_pair = |word: &str, separator| {
            word.split_once(separator).is_some_and(|(a, b)| is_number(a) && is_number(b))
        };
        matches!(words[..], [time, task] if is_pair(time, '.') && is_pair(task, '/'))
            || line.starts_with('{')
                && line.contains(r#","site":"#)
                && line.contains(r#","time_ns":"#)
    })
}

/// Hits or answers. A list of functions has no form of its own, and is known by `functions`.
pub fn probe_output(functions: Vec<String>) -> Kind {
    let answers = of_text("the output of arcprof probe", move |text| {
        let line = first_line(text);
        let words: Vec<_> = line.split_whitespace().take(2).collect();
        let is_definition = matches!(words[..], [event, _]
            if (event.starts_with("p:") || event.starts_with("r:")) && event.contains('/'));
        let heading = line.strip_prefix('<').and_then(|it| it.strip_suffix('>')?.rsplit_once(':'));
        let is_source = heading.is_some_and(|(_, first)| is_number(first));
        let is_variables = line.starts_with("Available variables at ");
        // The program may have been rebuilt since, so some names may be gone.
        let known =
            text.lines().filter(|line| functions.binary_search_by(|it| (**it).cmp(line)).is_ok());
        let is_functions = known.count() * 2 > text.lines().count();
        let is_summary = (words.first() == Some(&"Calls") && line.ends_with("  Probe"))
            || line.starts_with(r#"{"version":1,"probes":"#);
        is_definition || is_source || is_variables || is_functions || is_summary
    });
    answers.or(probe_hits())
}

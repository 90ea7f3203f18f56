//! gprof's command line.

mod words;

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use lexopt::{Arg, Parser, ValueExt};

use crate::symspec::{ArcSpec, Choice, Symspec};

pub const HELP: &str = include_str!("help.txt");

pub enum Request {
    Help,
    Version,
    Run(Box<Options>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Section {
    FileInfo,
    Sum,
    Flat,
    Graph,
    Counts,
    Source,
    FunctionOrder,
    FileOrder,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FileFormat {
    #[default]
    Auto,
    Gnu,
    OldBsd,
    Bsd44,
}

#[derive(Default)]
pub struct Options {
    /// The image, then the profiles.
    pub operands: Vec<PathBuf>,
    pub listing: Option<PathBuf>,
    pub file_format: FileFormat,
    pub force: bool,
    pub debug_folders: Vec<PathBuf>,
    /// The options that choose a part of a recording, each as `--NAME=VALUE`.
    pub selection: Vec<String>,
    /// The sections that were asked for. With none, the data decides.
    pub sections: Vec<Section>,
    pub(crate) declined: Vec<Section>,

    pub(crate) flat: Choice<Symspec>,
    pub(crate) graph: Choice<Symspec>,
    pub(crate) time: Choice<Symspec>,
    pub(crate) counts: Choice<Symspec>,
    pub(crate) source: Choice<Symspec>,
    pub(crate) arcs: Choice<ArcSpec>,

    pub by_line: bool,
    pub(crate) hide_statics: bool,
    pub(crate) hide_untyped: bool,
    pub(crate) show_unused: bool,
    pub(crate) static_arcs: bool,

    pub(crate) brief: bool,
    pub(crate) traditional: bool,
    pub(crate) mangled: bool,
    pub(crate) full_paths: bool,
    pub(crate) inline_file_names: bool,
    pub(crate) width: usize,

    pub(crate) source_folders: Vec<PathBuf>,
    pub(crate) min_count: u64,
    pub(crate) table_length: usize,
    pub(crate) all_lines: bool,
    pub(crate) separate_files: bool,
    pub(crate) object_map: Option<PathBuf>,
}

/// Each long option with its letter. Those that have none get a digit, which no user can type.
const LONG_OPTIONS: [(&str, char); 36] = [
    ("all-lines", 'x'),
    ("annotated-source", 'A'),
    ("brief", 'b'),
    ("debug", 'd'),
    ("demangle", '1'),
    ("directory-path", 'I'),
    ("display-unused-functions", 'z'),
    ("exec-counts", 'C'),
    ("external-symbol-table", 'S'),
    ("file-format", 'O'),
    ("file-info", 'i'),
    ("file-ordering", 'R'),
    ("flat-profile", 'p'),
    ("function-ordering", 'r'),
    ("graph", 'q'),
    ("help", 'h'),
    ("ignore-non-functions", 'D'),
    ("inline-file-names", '3'),
    ("line", 'l'),
    ("min-count", 'm'),
    ("no-annotated-source", 'J'),
    ("no-demangle", '2'),
    ("no-exec-counts", 'Z'),
    ("no-flat-profile", 'P'),
    ("no-graph", 'Q'),
    ("no-static", 'a'),
    ("no-time", 'N'),
    ("print-path", 'L'),
    ("separate-files", 'y'),
    ("static-call-graph", 'c'),
    ("sum", 's'),
    ("table-length", 't'),
    ("time", 'n'),
    ("traditional", 'T'),
    ("version", 'v'),
    ("width", 'w'),
];

const SELECTING_OPTIONS: [&str; 6] = ["thread", "process", "from", "to", "where", "slower-than"];

const DEMANGLING_STYLES: [&str; 7] = ["none", "auto", "gnu-v3", "java", "gnat", "dlang", "rust"];

/// The letter of a long option or of an abbreviation that fits only one.
fn letter_of(name: &str) -> Result<char> {
    let all = LONG_OPTIONS.into_iter();
    match all.filter(|(long, _)| long.starts_with(name)).collect::<Vec<_>>()[..] {
        [] => bail!("unrecognized option '--{name}'"),
        [(_, letter)] => Ok(letter),
        ref several => {
            let names: Vec<_> = several.iter().map(|(long, _)| format!("--{long}")).collect();
            bail!("option '--{name}' is ambiguous: it could be {}", names.join(", "))
        }
    }
}

impl Request {
    /// `source_path` is the value of `GPROF_PATH`.
    pub fn parse(arguments: &[OsString], source_path: Option<OsString>) -> Result<Self> {
        let mut options =
            Options { width: 80, min_count: 1, table_length: 10, ..Options::default() };
        let mut parser = Parser::from_args(words::expand(arguments)?);
        while let Some(argument) = parser.next()? {
            let letter = match argument {
                Arg::Short(letter) if letter.is_ascii_alphabetic() => letter,
                Arg::Short(other) => bail!("invalid option '-{other}'"),
                // arcprof's own options cannot be abbreviated, so they make none of gprof's ambiguous.
                Arg::Long("force") => '4',
                Arg::Long("debug-dir") => '5',
                Arg::Long(name) if SELECTING_OPTIONS.contains(&name) => {
                    let name = name.to_owned();
                    options.selection.push(format!("--{name}={}", parser.value()?.string()?));
                    continue;
                }
                Arg::Long(name) => letter_of(name)?,
                Arg::Value(operand) => {
                    options.operands.push(operand.into());
                    continue;
                }
            };
            match letter {
                'h' => return Ok(Self::Help),
                'v' => return Ok(Self::Version),
                _ => options.set(letter, &mut parser)?,
            }
        }
        options.source_folders.extend(source_path.iter().flat_map(std::env::split_paths));
        ensure!(
            !(options.wants(Section::FunctionOrder) && options.wants(Section::FileOrder)),
            "only one of --function-ordering and --file-ordering may be given"
        );
        Ok(Self::Run(Box::new(options)))
    }
}

fn number<T: std::str::FromStr>(letter: char, parser: &mut Parser) -> Result<T> {
    let text = parser.value()?.string()?;
    text.parse().ok().with_context(|| format!("-{letter} takes a whole number, not '{text}'"))
}

impl Options {
    pub fn wants(&self, section: Section) -> bool {
        self.sections.contains(&section)
    }

    fn set(&mut self, letter: char, parser: &mut Parser) -> Result<()> {
        match letter {
            'p' | 'P' | 'q' | 'Q' | 'A' | 'J' | 'C' | 'Z' => {
                self.choose_section(
                    letter,
                    parser.optional_value().map(ValueExt::string).transpose()?,
                );
            }
            'e' | 'E' | 'f' | 'F' | 'n' | 'N' | 'k' => {
                self.choose_code(letter, &parser.value()?.string()?)
            }
            'B' => self.sections.push(Section::Graph),
            'i' => self.sections.push(Section::FileInfo),
            's' => self.sections.push(Section::Sum),
            'r' => self.sections.push(Section::FunctionOrder),
            'R' => {
                self.sections.push(Section::FileOrder);
                self.object_map = Some(parser.value()?.into());
            }
            'a' => self.hide_statics = true,
            'b' => self.brief = true,
            'c' => self.static_arcs = true,
            'D' => self.hide_untyped = true,
            'l' => self.by_line = true,
            'L' => self.full_paths = true,
            'T' => self.traditional = true,
            'x' => self.all_lines = true,
            'y' => self.separate_files = true,
            'z' => self.show_unused = true,
            'd' => _ = parser.optional_value(),
            'I' => self.source_folders.extend(std::env::split_paths(&parser.value()?)),
            'S' => self.listing = Some(parser.value()?.into()),
            'O' => self.file_format = file_format(&parser.value()?.string()?)?,
            'm' => self.min_count = number(letter, parser)?,
            't' => self.table_length = number::<i32>(letter, parser)?.max(0) as usize,
            'w' => self.width = number::<i32>(letter, parser)?.clamp(1, 1 << 16) as usize,
            '1' => {
                let style = parser.optional_value().unwrap_or("auto".into()).string()?;
                ensure!(
                    DEMANGLING_STYLES.contains(&style.as_str()),
                    "unknown demangling style '{style}'"
                );
                self.mangled = style == "none";
            }
            '2' => self.mangled = true,
            '3' => self.inline_file_names = true,
            '4' => self.force = true,
            '5' => self.debug_folders.push(parser.value()?.into()),
            _ => bail!("invalid option '-{letter}'"),
        }
        Ok(())
    }

    /// With a symspec, even a negative option asks for its section.
    fn choose_section(&mut self, letter: char, spec: Option<String>) {
        let (section, choice) = match letter {
            'p' | 'P' => (Section::Flat, &mut self.flat),
            'q' | 'Q' => (Section::Graph, &mut self.graph),
            'A' | 'J' => (Section::Source, &mut self.source),
            _ => (Section::Counts, &mut self.counts),
        };
        let includes = "pqAC".contains(letter);
        match spec {
            Some(spec) if section == Section::Graph && spec.contains('/') => {
                self.arcs.add(includes, ArcSpec::new(&spec));
            }
            Some(spec) => choice.add(includes, Symspec::new(&spec)),
            None if includes => {}
            None => {
                self.sections.retain(|other| *other != section);
                return self.declined.push(section);
            }
        }
        self.sections.push(section);
    }

    fn choose_code(&mut self, letter: char, spec: &str) {
        let includes = "fFn".contains(letter);
        if "eEfF".contains(letter) {
            self.graph.add(includes, Symspec::new(spec));
        }
        if "EFnN".contains(letter) {
            self.time.add(includes, Symspec::new(spec));
        }
        if letter == 'k' {
            self.arcs.add(false, ArcSpec::new(spec));
        }
    }

    pub(crate) fn symspecs(&self) -> impl Iterator<Item = &Symspec> {
        let choices = [&self.flat, &self.graph, &self.time, &self.counts, &self.source];
        let ends = self.arcs.specs().flat_map(|arc| [&arc.caller, &arc.callee]);
        choices.into_iter().flat_map(Choice::specs).chain(ends)
    }
}

fn file_format(name: &str) -> Result<FileFormat> {
    Ok(match name.chars().next() {
        Some('a') => FileFormat::Auto,
        Some('m') => FileFormat::Gnu,
        Some('b') => FileFormat::OldBsd,
        Some('4') => FileFormat::Bsd44,
        Some('p') => bail!("the file format 'prof' is not supported"),
        _ => bail!("unknown file format '{name}': choose auto, magic, bsd or 4.4bsd"),
    })
}

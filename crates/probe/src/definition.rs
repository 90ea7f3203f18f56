//! Sites in the syntax of the kernel's `uprobe_events` and `kprobe_events`.

use anyhow::{Context, Result};
use arcprof_profile::ModuleAddress;
use arcprof_symbols::FileOffset;
use rustc_hash::FxHashMap;

use crate::exits;
use crate::kernel::refusals::Refusals;
use crate::kernel::symbolic;
use crate::module::Module;
use crate::resolve::{Capture, Site};
use crate::spec::Spec;
use crate::value::expr::{Expr, Reason};
use crate::value::shape::Shape;
use crate::value::types::Format;
use arcprof_profile::names;

/// The kernel's limits.
pub const MOST_ARGUMENTS: usize = 128;
pub const LONGEST_FETCH: usize = 63;
pub const LONGEST_LINE: usize = 4090;
const MOST_DEREFERENCES: usize = 12;
const LONGEST_ARGUMENT_NAME: usize = 32;
const LONGEST_EVENT_NAME: usize = 63;
/// Of the names that lead to a member, no more is kept.
const LONGEST_PATH: usize = 200;
const RESERVED_NAMES: [&str; 8] = [
    "common_type",
    "common_flags",
    "common_preempt_count",
    "common_pid",
    "common_tgid",
    "__probe_ip",
    "__probe_ret_ip",
    "__probe_func",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Domain {
    User,
    Kernel,
}

/// Writes computations as the kernel's fetch arguments, for a probe at `address`.
#[derive(Clone, Copy)]
pub struct Fetcher<'a> {
    pub module: &'a Module,
    pub domain: Domain,
    pub address: u64,
    pub at_return: bool,
}

impl Fetcher<'_> {
    pub fn word(&self, word: &Expr) -> Result<String, Reason> {
        let arch = self.module.arch;
        match word {
            Expr::Missing(reason) => Err(reason.clone()),
            Expr::Constant(value) => Ok(format!("\\{}", *value as i64)),
            Expr::Register(number) if self.at_return && *number == arch.result_registers().0 => {
                Ok("$retval".into())
            }
            Expr::Register(number) => arch
                .register_name(*number)
                .map(|name| format!("%{name}"))
                .ok_or(UNREADABLE_REGISTER.into()),
            Expr::UpperHalf(_) => Err(UNREADABLE_REGISTER.into()),
            Expr::Load { address, .. } => self.memory(address),
            Expr::AtEntry { .. } => Err("only its value at the function's entry is known".into()),
            _ => Err("its value is computed, and the kernel can only fetch".into()),
        }
    }

    /// The memory at `address`.
    pub fn memory(&self, address: &Expr) -> Result<String, Reason> {
        let fetch = match (address, self.domain) {
            (&Expr::Address(address), Domain::User) => {
                // The kernel adds this to where the file would start if it were mapped in one piece.
                let FileOffset(probed) = self
                    .module
                    .binary
                    .offset_of(ModuleAddress(self.address))
                    .ok_or("it is not in the file")?;
                format!("@+{:#x}", address.wrapping_sub(self.address).wrapping_add(probed))
            }
            (&Expr::Address(address), Domain::Kernel) => {
                match self.module.kernel.as_ref().is_some_and(|part| part.placements.is_some()) {
                    true => format!("@{address:#x}"),
                    false => format!("@{}", symbolic::data_name(self.module, address)?),
                }
            }
            _ => {
                let (base, offset) = address.split_offset();
                if matches!(base, Expr::Load { size: ..8, .. }) {
                    return Err("its address is computed, and the kernel can only fetch".into());
                }
                format!("{offset:+}({})", self.word(base)?)
            }
        };
        let fits = fetch.len() + ":string".len() <= LONGEST_FETCH
            && fetch.matches('(').count() <= MOST_DEREFERENCES;
        if fits { Ok(fetch) } else { Err("it is nested too deeply for the kernel".into()) }
    }

    fn scalar(&self, word: &Expr, width: u8, format: &Format) -> Result<String, Reason> {
        let (whole, shift) = match word {
            Expr::Bits { of, shift, .. } => (&**of, *shift),
            _ => (word, 0),
        };
        let letter = match format {
            Format::Float | Format::Extended => {
                return Err(NO_FLOATS.into());
            }
            Format::Hex => 'x',
            _ if format.is_signed() => 's',
            _ => 'u',
        };
        let is_whole_type = [8, 16, 32, 64].contains(&width);
        if let &Expr::Constant(value) = word {
            let (unused, size) = (64 - width, width.next_power_of_two().max(8));
            let value =
                if letter == 's' { (value << unused) as i64 >> unused } else { value as i64 };
            return Ok(format!("\\{value}:{letter}{size}"));
        }
        let fetch = self.word(whole)?;
        match whole {
            _ if shift == 0 && is_whole_type => Ok(format!("{fetch}:{letter}{width}")),
            _ if letter == 's' => {
                Err("the kernel reads a part of a word only as unsigned; name it alone with :u to get its bits".into())
            }
            Expr::Load { size, .. } => {
                Ok(format!("{fetch}:b{width}@{shift}/{}", size.next_power_of_two() * 8))
            }
            _ => Ok(format!("{fetch}:b{width}@{shift}/64")),
        }
    }

    /// One fetch, or the reason for none, for each scalar in `shape`.
    fn flatten(
        &self,
        name: &str,
        shape: &Shape,
        as_address: bool,
        found: &mut Vec<(String, Result<String, Reason>)>,
    ) {
        let fetch = match shape {
            Shape::Record(members) => {
                return members.iter().for_each(|(member, it)| {
                    self.flatten(&format!("{name:.LONGEST_PATH$}_{member}"), it, true, found)
                });
            }
            Shape::Array { elements, .. } => {
                return elements.iter().enumerate().for_each(|(index, it)| {
                    self.flatten(&format!("{name}_{index}"), it, true, found)
                });
            }
            Shape::Missing(reason) => Err(reason.clone()),
            Shape::Scalar { format: Format::Extended, .. } => Err(NO_FLOATS.into()),
            Shape::Scalar { word, upper: None, width, format } => self.scalar(word, *width, format),
            Shape::CString { address, capacity: None } if as_address => {
                self.scalar(address, 64, &Format::Hex)
            }
            Shape::CString { address, .. } => self.memory(address).map(|fetch| fetch + ":string"),
            Shape::Str { address, length } => {
                found.push((format!("{name}_data"), self.scalar(address, 64, &Format::Hex)));
                return found
                    .push((format!("{name}_length"), self.scalar(length, 64, &Format::Unsigned)));
            }
            _ => Err("the kernel has no such type".into()),
        };
        found.push((name.into(), fetch));
    }
}

const NO_FLOATS: &str = "the kernel has no floating-point type";
const UNREADABLE_REGISTER: &str =
    "it is in a floating-point or special register, which the kernel does not read";

/// The lines for all the sites of each specification in its module.
pub fn definitions(wanted: &[(&Module, &Spec)], warn: &dyn Fn(&str)) -> Result<Vec<String>> {
    let (mut lines, mut events) = (Vec::new(), Taken::default());
    for &(module, spec) in wanted {
        let domain = if module.kernel.is_some() { Domain::Kernel } else { Domain::User };
        let refusals = module.kernel.is_some().then(|| Refusals::of(module));
        let resolution = module.require(spec)?;
        resolution.warnings.iter().for_each(|warning| warn(warning));
        let group = spec.group.clone().unwrap_or_else(|| match domain {
            Domain::User => {
                format!("probe_{}", module.name().split(['.', '-']).next().unwrap_or_default())
            }
            Domain::Kernel => "probe".into(),
        });
        for site in &resolution.sites {
            let suffix = if spec.is_return() { "__return" } else { "" };
            let event = spec.event.clone().unwrap_or_else(|| names::short(&site.function)) + suffix;
            let group = identifier(&group, LONGEST_EVENT_NAME, &mut Taken::default());
            let (kind, addresses) = probe_points(module, domain, site, warn)?;
            for address in addresses {
                if let Some(reason) = refusals.as_ref().and_then(|it| it.at(address)) {
                    warn(&format!(
                        "the kernel will refuse the probe at {}: {reason}",
                        site.title()
                    ));
                }
                let event = identifier(&event, LONGEST_EVENT_NAME, &mut events);
                let head = format!("{kind}:{group}/{event} {}", place(module, domain, address)?);
                let fetcher = Fetcher { module, domain, address, at_return: kind == 'r' };
                lines.push(with_arguments(head, fetcher, site, warn));
            }
        }
    }
    Ok(lines)
}

/// The kind of probe for a site, and where it goes.
fn probe_points(
    module: &Module,
    domain: Domain,
    site: &Site,
    warn: &dyn Fn(&str),
) -> Result<(char, Vec<u64>)> {
    let Some(returning) = &site.returning else { return Ok(('p', vec![site.address])) };
    if module.is_go {
        let exits = exits::returns(module, returning.entry).with_context(|| {
            format!(
                "the kernel's return probe would crash Go, and the returns of {} cannot be found; probe its last line",
                site.function
            )
        })?;
        return Ok(('p', exits));
    }
    if domain == Domain::User {
        warn(
            "the kernel's return probes replace the return address, which breaks exceptions, backtraces \
             and coroutines; without -D, arcprof leaves it alone",
        );
    }
    Ok(('r', vec![returning.entry]))
}

fn place(module: &Module, domain: Domain, address: u64) -> Result<String> {
    if domain == Domain::User {
        let path = std::fs::canonicalize(module.binary.path())?;
        let text = path.to_str().filter(|text| {
            !text.contains(|c: char| c.is_whitespace() || c.is_control() || c == '#')
        });
        let text = text.with_context(|| {
            format!(
                "the kernel's syntax cannot hold the path {}; give the file a plainer name with ln, without -s",
                path.display()
            )
        })?;
        let offset =
            module.binary.offset_of(ModuleAddress(address)).filter(|_| module.binary.has_code());
        let offset = offset.with_context(|| {
            format!("{text} has no code; name the program itself, not its debug file")
        })?;
        return Ok(format!("{text}:{:#x}", offset.0));
    }
    symbolic::code_name(module, address)
}

fn with_arguments(mut line: String, fetcher: Fetcher, site: &Site, warn: &dyn Fn(&str)) -> String {
    let mut fetches = Vec::new();
    for Capture { name, shape, at_return, is_plain_pointer, .. } in &site.arguments {
        // As in perf, `a->b.c` is called `c`.
        let last = name
            .rsplit(['.', '>'])
            .next()
            .filter(|it| it.starts_with(|c: char| !c.is_ascii_digit()))
            .unwrap_or(name);
        match *at_return == site.returning.is_some() {
            true => fetcher.flatten(last, shape, *is_plain_pointer, &mut fetches),
            false => {
                fetches.push((last.into(), Err("it is gone when the function returns".into())))
            }
        }
    }
    let mut taken = Taken::from_iter(RESERVED_NAMES.map(|name| (name.into(), 0)));
    for (name, fetch) in fetches {
        let argument =
            fetch.map(|fetch| (identifier(&name, LONGEST_ARGUMENT_NAME, &mut taken), fetch));
        let is_full = taken.len() > MOST_ARGUMENTS + RESERVED_NAMES.len();
        let reason = match argument {
            Ok((name, fetch))
                if !is_full
                    && fetch.len() <= LONGEST_FETCH
                    && line.len() + name.len() + fetch.len() < LONGEST_LINE =>
            {
                if fetcher.domain == Domain::User && fetch.ends_with(":string") {
                    warn(&format!(
                        "`{name}` at {} is a string: if those of one hit pass about 4 KB, they overflow \
                         a buffer in the kernel, which can crash the machine; without -D, arcprof reads them safely",
                        site.label
                    ));
                }
                line += &format!(" {name}={fetch}");
                continue;
            }
            Ok(_) => "the definition would be too long for the kernel".into(),
            Err(reason) => reason,
        };
        warn(&format!("`{name}` is left out at {}: {reason}", site.label));
    }
    line
}

/// Identifiers, each with the last number that was put after it to make another.
pub type Taken = FxHashMap<String, usize>;

/// An identifier that the kernel accepts and that is not yet `taken`.
pub fn identifier(wanted: &str, longest: usize, taken: &mut Taken) -> String {
    let trimmed = wanted.trim_matches(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let mut base = trimmed.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    if !base.starts_with(|c: char| !c.is_ascii_digit()) {
        base.insert(0, '_');
    }
    base.truncate(longest);
    let mut name = base.clone();
    while taken.contains_key(&name) {
        let number = taken.entry(base.clone()).or_default();
        *number += 1;
        let suffix = format!("_{number}");
        name = format!("{}{suffix}", &base[..base.len().min(longest - suffix.len())]);
    }
    taken.insert(name.clone(), 0);
    name
}

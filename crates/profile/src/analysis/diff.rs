//! Pairs the functions of two profiles, and tells real changes from sampling noise.

mod evidence;
mod limit;

use std::cmp::Reverse;
use std::sync::LazyLock;

use regex::Regex;
use rustc_hash::FxHashMap;

use super::{Flat, GroupId, Grouping, Row, Trust, Units, UnlikeUnits};
use crate::text::file_name;
use crate::*;

/// Hundreds of functions are compared at once, so the usual two would raise false alarms.
const STANDARD_ERRORS: f64 = 3.0;

/// One of the two profiles.
pub struct Side<'a> {
    pub profile: &'a Profile,
    pub flat: Flat,
    counted_modules: Vec<ModuleId>,
    /// The mean weight of a sample.
    period: f64,
    /// Of the weight of all the samples.
    variance: f64,
}

impl<'a> Side<'a> {
    fn new(profile: &'a Profile, metric: MetricId) -> Self {
        let Trust { sampled, counted_modules, .. } = Trust::new(profile, metric);
        let period = match (sampled.samples, profile.metrics[metric].frequency) {
            (0, 0) => 0.0,
            (0, frequency) => 1e9 / f64::from(frequency),
            (samples, _) => sampled.weight as f64 / samples as f64,
        };
        let flat = Flat::new(profile, metric, Grouping::Function);
        let mut side = Self { profile, flat, counted_modules, period, variance: 0.0 };
        side.variance = profile.samples_of(metric).map(|row| side.variance_of(row.amount)).sum();
        side
    }

    /// Sample counts are taken as Poisson. Time that has no samples is given the noise that it
    /// would have had, and exact counts have none. The heap's samples tell their own.
    fn variance_of(&self, Amount { samples, weight, variance }: Amount) -> f64 {
        match (self.profile.metrics[self.flat.metric].is_exact, samples) {
            (true, _) => 0.0,
            _ if self.profile.has_errors(self.flat.metric) => variance as f64,
            (_, 0) => weight as f64 * self.period,
            _ => (weight as f64).powi(2) / samples as f64,
        }
    }

    /// `module` is of the other profile, where the program may have another name.
    fn counts_calls_in(&self, module: &Module) -> bool {
        self.counted_modules.iter().map(|&id| &self.profile.modules[id]).any(|ours| {
            ours.name() == module.name() || [ours.kind, module.kind] == [ModuleKind::Executable; 2]
        })
    }
}

/// A function's rows in the old and the new profile; at least one is there.
pub type Pair = [Option<GroupId>; 2];

pub struct Diff<'a> {
    /// The old profile, then the new.
    pub sides: [Side<'a>; 2],
    /// Every function of either profile, the largest change in its own time first.
    pub pairs: Vec<Pair>,
}

#[derive(Clone, Copy, Debug)]
pub struct Change {
    pub old: Amount,
    pub new: Amount,
    /// The largest change in weight that sampling alone explains.
    pub noise: f64,
}

impl Change {
    fn new([old, new]: [Amount; 2], variances: [f64; 2]) -> Self {
        Self { old, new, noise: STANDARD_ERRORS * (variances[0] + variances[1]).sqrt() }
    }

    pub fn growth(&self) -> i128 {
        i128::from(self.new.weight) - i128::from(self.old.weight)
    }

    /// Infinite for growth from nothing.
    pub fn percent(&self) -> f64 {
        match self.growth() {
            0 => 0.0,
            growth => growth as f64 * 100.0 / self.old.weight as f64,
        }
    }

    pub fn is_noise(&self) -> bool {
        self.growth().abs() as f64 <= self.noise
    }
}

impl<'a> Diff<'a> {
    pub fn new(profiles: [(&'a Profile, MetricId); 2]) -> Result<Self, UnlikeUnits> {
        let [old, new] = profiles.map(|(profile, metric)| &profile.metrics[metric]);
        Units::check_metric(old, new)?;
        let sides = profiles.map(|(profile, metric)| Side::new(profile, metric));
        let mut pairs = pair_up(&sides);
        let mut diff = Self { sides, pairs: Vec::new() };
        pairs.sort_by_cached_key(|&pair| {
            let (own, total) = (diff.own(pair).growth().abs(), diff.total(pair).growth().abs());
            let [old, new] = diff.rows(pair).map(|row| row.calls.unwrap_or(0));
            (Reverse((own, total, old.abs_diff(new), diff.own(pair).new.weight)), diff.name(pair))
        });
        diff.pairs = pairs;
        Ok(diff)
    }

    /// Whether neither side has sampling error.
    pub fn is_exact(&self) -> bool {
        self.sides.iter().all(|side| side.profile.metrics[side.flat.metric].is_exact)
    }

    pub fn unit(&self) -> Unit {
        self.sides[1].profile.metrics[self.sides[1].flat.metric].unit
    }

    /// The change in all the samples.
    pub fn overall(&self) -> Change {
        let sides = self.sides.each_ref();
        Change::new(sides.map(|side| side.flat.all), sides.map(|side| side.variance))
    }

    pub fn change(&self, old: Amount, new: Amount) -> Change {
        Change::new([old, new], [self.sides[0].variance_of(old), self.sides[1].variance_of(new)])
    }

    pub fn rows(&self, pair: Pair) -> [Row; 2] {
        [0, 1].map(|side| pair[side].map_or(Row::default(), |id| self.sides[side].flat.rows[id]))
    }

    pub fn own(&self, pair: Pair) -> Change {
        let [old, new] = self.rows(pair);
        self.change(old.own, new.own)
    }

    pub fn total(&self, pair: Pair) -> Change {
        let [old, new] = self.rows(pair);
        self.change(old.total, new.total)
    }

    /// A function that a profile lacks was called 0 times, if its module's calls were counted there.
    /// A filter also drops the calls of a function that merely has no sample left.
    pub fn calls(&self, pair: Pair) -> [Option<u64>; 2] {
        let rows = self.rows(pair);
        [0, 1].map(|side| {
            let other = &self.sides[1 - side];
            let is_counted = |id| {
                let module = other.flat.group(id).module(other.profile);
                module.is_some_and(|module| self.sides[side].counts_calls_in(module))
            };
            let was_never_called = rows[1 - side].calls.is_some()
                && rows[side].total == Amount::default()
                && !self.sides[side].profile.run.has_calls_of_whole_run()
                && pair[1 - side].is_some_and(is_counted);
            rows[side].calls.or(was_never_called.then_some(0))
        })
    }

    /// The profile that describes a pair, and its row there: the new one if it has the function.
    pub fn latest(&self, pair: Pair) -> (&Side<'a>, GroupId) {
        match pair {
            [_, Some(new)] => (&self.sides[1], new),
            [old, None] => (&self.sides[0], old.expect("a pair has at least one row")),
        }
    }

    pub fn name(&self, pair: Pair) -> String {
        let (side, id) = self.latest(pair);
        side.flat.group(id).name(side.profile).into()
    }
}

/// What may identify a function in another profile.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Identity<'a> {
    name: std::borrow::Cow<'a, str>,
    /// The same without what only debug information adds, for a group that is one function.
    name_in_symbol: Option<&'a str>,
    /// Tells apart the copies of a generic function, which share a name and a line.
    mangled: &'a str,
    /// The build and the address in it.
    place: Option<(&'a [u8], ModuleAddress)>,
    /// A made-up name means nothing in another build.
    is_unnamed: bool,
    module: String,
    file: &'a str,
    line: u32,
}

impl<'a> Identity<'a> {
    fn new(side: &Side<'a>, id: GroupId) -> Self {
        let (profile, group) = (side.profile, side.flat.group(id));
        let (source, module) = (group.source(profile), group.module(profile));
        let function = group.function().map(|id| &profile.functions[id]);
        let build_id = module.map(|module| &module.build_id[..]);
        Self {
            name: group.name(profile),
            name_in_symbol: function
                .filter(|function| function.name == group.name(profile))
                .map(names::name_in_symbol),
            mangled: function.map_or("", |function| &function.mangled),
            place: build_id.zip(function.map(|function| function.start)),
            is_unnamed: function.is_some_and(|function| function.kind == FunctionKind::Unnamed),
            module: module.map(|module| module.name().into()).unwrap_or_default(),
            file: source.file.map_or("", |file| &profile.files[file]),
            line: source.line,
        }
    }

    /// Each step gives up one more thing that a rebuild may change.
    const STEPS: usize = 10;

    fn loosened(&self, step: usize) -> Self {
        static CLONE_SUFFIX: LazyLock<Regex> = LazyLock::new(|| {
            let kinds = "isra|constprop|part|lto_priv|llvm|specialized|localalias|__uniq";
            Regex::new(&format!(r" \[clone [^]]*\]|\.({kinds})(\.\d+)?\b|\.\d+$")).expect("valid")
        });
        let in_symbol = self.name_in_symbol.map_or_else(|| self.name.clone(), Into::into);
        let file = match step {
            // One of the profiles may lack debug information.
            1 if !self.mangled.is_empty() => "",
            ..4 => self.file,
            4 | 6 | 8 => file_name(self.file),
            _ => "",
        };
        Self {
            name: match step {
                ..2 => in_symbol,
                2..8 => self.name.clone(),
                _ => CLONE_SUFFIX.replace_all(&in_symbol, "").into_owned().into(),
            },
            name_in_symbol: None,
            mangled: if step < 2 { self.mangled } else { "" },
            place: self.place.filter(|_| step == 0 || self.is_unnamed),
            is_unnamed: self.is_unnamed,
            module: if step < 6 { self.module.clone() } else { String::new() },
            file,
            line: if matches!(step, 0 | 2) { self.line } else { 0 },
        }
    }
}

/// Two functions are paired only when no third one fits as well.
fn pair_up(sides: &[Side; 2]) -> Vec<Pair> {
    let mut single = sides.each_ref().map(|side| {
        side.flat.rows.iter().map(|(id, _)| (id, Identity::new(side, id))).collect::<Vec<_>>()
    });
    let mut pairs = Vec::new();
    let mut is_paired = sides.each_ref().map(|side| side.flat.rows.map(|_| false));
    for step in 0..Identity::STEPS {
        let mut alike: FxHashMap<Identity, [Vec<GroupId>; 2]> = FxHashMap::default();
        for (side, functions) in single.iter().enumerate() {
            for (id, identity) in functions {
                alike.entry(identity.loosened(step)).or_default()[side].push(*id);
            }
        }
        for [old, new] in alike.values() {
            if let (&[old], &[new]) = (old.as_slice(), new.as_slice()) {
                pairs.push([Some(old), Some(new)]);
                (is_paired[0][old], is_paired[1][new]) = (true, true);
            }
        }
        (0..2).for_each(|side| single[side].retain(|(id, _)| !is_paired[side][*id]));
    }
    pairs.extend(single[0].iter().map(|(id, _)| [Some(*id), None]));
    pairs.extend(single[1].iter().map(|(id, _)| [None, Some(*id)]));
    pairs.sort_unstable();
    pairs
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::Filter;
    use crate::testing::profile;

    /// (name, old samples, new samples, whether that is noise), for functions with samples.
    fn changes(old: &Profile, new: &Profile) -> Vec<(String, u64, u64, bool)> {
        let metric = MetricId::from_index(0);
        let diff = Diff::new([(old, metric), (new, metric)]).unwrap();
        let row = |&pair: &Pair| {
            let own = diff.own(pair);
            (diff.name(pair), own.old.samples, own.new.samples, own.is_noise())
        };
        diff.pairs.iter().map(row).filter(|row| row.1 + row.2 > 0).collect()
    }

    #[test]
    fn functions_are_paired_across_a_rename_and_a_new_clone_suffix() {
        let old = profile(&[("main;f.isra.0", 100), ("main;g", 100), ("main;gone", 30)], &[]);
        let mut new = profile(&[("main;g", 110), ("main;f.constprop.1", 200)], &[]);
        new.modules[ModuleId::from_index(0)].path = "/y/prog-2".into();
        new.files[FileId::from_index(0)] = "/y/other.c".into();
        let expected =
            [("f.constprop.1", 100, 200, false), ("gone", 30, 0, false), ("g", 100, 110, true)];
        assert_eq!(changes(&old, &new), expected.map(|(name, a, b, c)| (name.into(), a, b, c)));
    }

    #[test]
    fn static_functions_of_one_name_are_told_apart_by_file() {
        let build = |folder: &str, files: [&str; 2], samples: [u64; 2]| {
            let mut profile = profile(&[("a", samples[0]), ("b", samples[1])], &[]);
            for (index, file) in files.iter().enumerate() {
                let file = Some(profile.files.push(format!("{folder}/{file}")));
                let function = &mut profile.functions[FunctionId::from_index(index)];
                (function.name, function.declared.file) = ("helper".into(), file);
            }
            profile
        };
        let (old, new) =
            (build("/1", ["a.c", "b.c"], [5, 900]), build("/2", ["b.c", "a.c"], [900, 7]));
        let samples: Vec<_> = changes(&old, &new).iter().map(|row| (row.1, row.2)).collect();
        assert_eq!(samples, [(5, 7), (900, 900)]);
    }

    #[test]
    fn copies_of_a_generic_function_are_told_apart_by_address_or_mangled_name() {
        let build = |copies: [(&str, u64, u64); 2]| {
            let mut profile = profile(&[("a", copies[0].2), ("b", copies[1].2)], &[]);
            for (index, (mangled, start, _)) in copies.into_iter().enumerate() {
                let function = &mut profile.functions[FunctionId::from_index(index)];
                (function.name, function.mangled) = ("sort".into(), mangled.into());
                function.start = ModuleAddress(start);
            }
            profile
        };
        for (old, new) in [
            ([("", 16, 5), ("", 32, 900)], [("", 32, 900), ("", 16, 7)]),
            ([("_Ra", 16, 5), ("_Rb", 32, 900)], [("_Rb", 16, 900), ("_Ra", 48, 7)]),
        ] {
            let changes = changes(&build(old), &build(new));
            let samples: Vec<_> = changes.iter().map(|row| (row.1, row.2)).collect();
            assert_eq!(samples, [(5, 7), (900, 900)]);
        }
    }

    #[test]
    fn exact_counts_have_no_noise() {
        let is_noise = |is_exact| {
            let [mut old, mut new] = [1000, 1001].map(|count| profile(&[("f", count)], &[]));
            let metric = MetricId::from_index(0);
            (old.metrics[metric].is_exact, new.metrics[metric].is_exact) = (is_exact, is_exact);
            changes(&old, &new)[0].3
        };
        assert_eq!([true, false].map(is_noise), [false, true]);
    }

    #[test]
    fn a_function_that_a_filter_drops_is_not_said_to_have_no_calls() {
        let arcs = [("main", "f", 2), ("f", "brief", 7)];
        let filter = Filter { focus: Regex::new("^f$").ok(), ..Filter::default() };
        let metric = MetricId::from_index(0);
        let [old, new] = ["main;f;brief", "main;f"]
            .map(|stack| filter.apply(profile(&[(stack, 1)], &arcs), metric));
        let diff = Diff::new([(&old, metric), (&new, metric)]).unwrap();
        let brief = diff.pairs.iter().find(|&&pair| diff.name(pair) == "brief");
        assert_eq!(diff.calls(*brief.unwrap()), [Some(7), None]);
    }

    fn obstacles(profile: &Profile, filter: &Filter) -> String {
        let diff = Diff::new([(profile, MetricId::from_index(0)); 2]).unwrap();
        diff.obstacles(&["old", "new"].map(String::from), filter).join("\n")
    }

    #[test]
    fn a_gate_on_leaks_takes_a_total_of_0_and_no_lost_blocks() {
        let mut clean = profile(&[], &[]);
        clean.metrics[MetricId::from_index(0)] = Intercepted::Leaked.metric(true);
        assert_eq!(obstacles(&clean, &Filter::default()), "");
        clean.run.warn(Caveat::InterceptsLost { events: 3 });
        assert!(obstacles(&clean, &Filter::default()).contains("new: 3 events"));
    }

    #[test]
    fn a_gate_on_probed_calls_takes_no_lost_hits() {
        let mut lossy = profile(&[("main;f", 9)], &[]);
        lossy.run.warn(Caveat::HitsLost { probe: "f".into(), calls: 3 });
        assert_eq!(obstacles(&lossy, &Filter::default()), "");
        let slow = Filter { slower_than: Some(1), ..Filter::default() };
        assert!(obstacles(&lossy, &slow).contains("3 calls of f"));
    }
}

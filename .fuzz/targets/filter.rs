//! Filters and patterns of names, one a line, each after the name of its option and a space.
#![no_main]

use std::collections::BTreeMap;
use std::sync::LazyLock;

use arcprof_profile::analysis::{Filter, LabelTest, TimeRange};
use arcprof_profile::formats::native;
use arcprof_profile::names::{Fit, Pattern, file_matcher, find_by_name};
use arcprof_profile::text::parse_duration;
use arcprof_profile::*;

static WHOLE: LazyLock<Profile> = LazyLock::new(|| {
    let profile = native::read(include_bytes!("../seeds/native/whole-2")).unwrap();
    let rows = [profile.labels.len(), profile.timed_calls.len(), profile.timeline.len()];
    assert!(!rows.contains(&0) && profile.run.heap.is_some());
    profile
});

type Amounts = BTreeMap<(MetricId, ThreadId, StackId, Option<LabelsId>), Amount>;

fn amounts<'a>(samples: impl IntoIterator<Item = &'a Sample>) -> Amounts {
    let mut sums = Amounts::new();
    for sample in samples.into_iter().filter(|it| it.amount != Amount::default()) {
        let key = (sample.metric, sample.thread, sample.stack, sample.labels);
        *sums.entry(key).or_default() += sample.amount;
    }
    sums
}

/// `*` and `?`, without a regular expression.
fn fits_glob(glob: &str, name: &str) -> bool {
    let name = Vec::from_iter(name.chars());
    // For each length, whether the glob so far fits that much of the name.
    let mut fits = Vec::from_iter((0..=name.len()).map(|length| length == 0));
    for sign in glob.chars() {
        let next = |length: usize| match sign {
            '*' => fits[..=length].contains(&true),
            _ => length > 0 && fits[length - 1] && (sign == '?' || sign == name[length - 1]),
        };
        fits = (0..=name.len()).map(next).collect();
    }
    fits[name.len()]
}

fn is_among(list: &[String], id: u32, name: &str) -> bool {
    let is_meant = |text: &String| {
        text.parse::<u32>() == Ok(id)
            || fits_glob(text, name)
            || (name.len() == 15 && text.starts_with(name))
    };
    list.is_empty() || list.iter().any(is_meant)
}

/// What a filter keeps is just what passes it, sample by sample.
fn check_filter(filter: &Filter, metric: MetricId) {
    let kept = filter.apply(WHOLE.clone(), metric);
    let is_chosen = |id: ThreadId| {
        let Thread { pid, tid, name, process_name, .. } = &WHOLE.threads[id];
        is_among(&filter.tasks.threads, *tid, name)
            && is_among(&filter.tasks.processes, *pid, process_name)
    };
    let matching = [&filter.focus, &filter.ignore].map(|regex| {
        let regex = regex.as_ref()?;
        let name = Pattern::new(regex.as_str());
        Some(WHOLE.functions.map(|it| {
            let fit = name.fit(&it.name, &it.mangled);
            regex.is_match(&it.name) || fit.is_some_and(|fit| fit != Fit::Glob)
        }))
    });
    let passes = |sample: &&Sample| {
        let labels = sample.labels.map(|id| WHOLE.labels[id].clone()).unwrap_or_default();
        let frames = WHOLE.walk(sample.stack).flat_map(|id| WHOLE.locations[id].frames());
        let functions = Vec::from_iter(frames.map(|it| it.function));
        let [focus, ignore] = matching
            .each_ref()
            .map(|set| set.as_ref().map(|set| functions.iter().any(|&id| set[id])));
        is_chosen(sample.thread)
            && filter.tests.iter().all(|test| test.holds_for(&labels))
            && filter.slower_than.is_none_or(|least| call_durations(&labels).any(|it| it > least))
            && focus != Some(false)
            && ignore != Some(true)
    };
    assert_eq!(amounts(kept.samples.rows()), amounts(WHOLE.samples.rows().iter().filter(passes)));
    let moments = |profile: &Profile, passes: &dyn Fn(&&Sample) -> bool| {
        let moments =
            profile.timeline.iter().map(|it| (it.microseconds, profile.samples[it.sample]));
        Vec::from_iter(moments.filter(|(_, sample)| passes(&sample)))
    };
    assert_eq!(moments(&kept, &|_| true), moments(&WHOLE, &passes));

    assert!(kept.arcs.iter().all(|arc| WHOLE.arcs.contains(arc)));
    assert!(filter.is_empty() || kept.arcs.is_empty() || !kept.run.has_time_per_call());
    let is_slow = |nanoseconds| filter.slower_than.is_none_or(|least| nanoseconds > least);
    assert!(kept.slow_calls.iter().all(|it| is_chosen(it.thread) && is_slow(it.duration_ns)));
    for TimedCalls { thread, figures, .. } in &kept.timed_calls {
        let mut durations = figures.durations.buckets.keys().copied().map(Durations::rounded);
        assert!(is_chosen(*thread) && durations.all(is_slow));
    }
    let again = filter.apply(kept.clone(), metric);
    assert_eq!((again.samples, again.timed_calls), (kept.samples, kept.timed_calls));
}

/// A range and the two beside it hold each moment once.
fn check_range(from_ns: u64, to_ns: u64) {
    let ranges = [(0, Some(from_ns)), (from_ns, Some(to_ns)), (to_ns, None)];
    let (mut moments, mut wall_ns) = (Vec::new(), 0);
    for (from_ns, to_ns) in ranges {
        let mut part = WHOLE.clone();
        TimeRange { from_ns, to_ns }.cut(&mut part);
        let times = from_ns..to_ns.unwrap_or(u64::MAX);
        assert!(part.timeline.iter().all(|it| times.contains(&(it.microseconds * 1000))));
        if part.samples != WHOLE.samples {
            let weights = part.samples.rows().iter().map(|it| it.amount.weight);
            assert_eq!(weights.sum::<u64>(), part.timeline.iter().map(|it| it.weight).sum::<u64>());
        }
        moments.extend(part.timeline.iter().map(|it| (it.microseconds, it.weight)));
        wall_ns += part.run.wall_ns;
    }
    assert!(WHOLE.timeline.iter().map(|it| (it.microseconds, it.weight)).eq(moments));
    assert!((WHOLE.run.wall_ns..=TimeRange::end_of(&WHOLE).unwrap()).contains(&wall_ns));
}

/// Each text is both a pattern and a function's name, and finds at least itself.
fn check_names(texts: &[&str]) {
    for (position, text) in texts.iter().enumerate().filter(|(_, it)| !it.trim().is_empty()) {
        let candidates = texts.iter().enumerate().map(|(position, name)| (position, *name, ""));
        let (fit, found) = Pattern::new(text).best(candidates).unwrap();
        assert!(fit == Fit::Exact && found.contains(&position));
        let functions = WHOLE.functions.rows().iter().map(|it| ((), &*it.name, &*it.mangled));
        assert!(find_by_name(text, functions).map_or(true, |found| !found.is_empty()));
        assert!(file_matcher(text)(text));
        names::short(text);
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (mut filter, mut metric) = (Filter::default(), MetricId::from_index(0));
    let (mut names, mut range) = (Vec::new(), [None; 2]);
    for (option, value) in text.lines().filter_map(|line| line.split_once(' ')).take(16) {
        match option {
            "where" => filter.tests.extend(value.parse::<LabelTest>()),
            "slower-than" => filter.slower_than = parse_duration(value).ok(),
            "thread" => filter.tasks.threads.push(value.into()),
            "process" => filter.tasks.processes.push(value.into()),
            "focus" => filter.focus = value.parse().ok(),
            "ignore" => filter.ignore = value.parse().ok(),
            "from" => range[0] = parse_duration(value).ok(),
            "to" => range[1] = parse_duration(value).ok(),
            "event" => {
                metric = WHOLE
                    .metrics
                    .ids()
                    .find(|&id| WHOLE.metrics[id].name == value)
                    .unwrap_or(metric);
            }
            "name" => names.push(value),
            _ => {}
        }
    }
    check_names(&names);
    if let [Some(one), Some(other)] = range {
        check_range(one.min(other), one.max(other));
    }
    if filter.check_size().is_ok() {
        _ = filter.check(&WHOLE, metric);
        check_filter(&filter, metric);
    }
});

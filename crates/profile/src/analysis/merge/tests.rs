use proptest::prelude::*;

use super::*;
use crate::testing::{profile, seeded};

fn merged<'a>(profiles: impl IntoIterator<Item = &'a Profile>) -> Profile {
    let mut merger = Merger::with_threads_by_name();
    profiles.into_iter().for_each(|profile| merger.add(profile).unwrap());
    merger.finish()
}

fn first<I: Id>() -> I {
    I::from_index(0)
}

/// A profile of `prog` as one host would write it.
fn from_host(mut profile: Profile, folder: &str, build: u8, pid: u32) -> Profile {
    let module = &mut profile.modules[first()];
    (module.path, module.build_id) = (format!("{folder}/prog").into(), vec![build]);
    module.modified_unix_ns = pid.into();
    profile.threads[first()] = Thread { pid, tid: pid, ..Thread::default() };
    profile
}

#[test]
fn samples_and_calls_add_up() {
    let a = profile(&[("main;a", 1), ("main;b", 2)], &[("main", "a", 5)]);
    let b = profile(&[("main;b", 4), ("main;a", 8)], &[("main", "a", 6)]);
    let sum = profile(&[("main;a", 9), ("main;b", 6)], &[("main", "a", 11)]);
    assert_eq!(merged([&a, &b]), merged([&sum]));
    assert_eq!(merged([&a, &b]).arcs[0].calls, 11);
}

#[test]
fn unlike_units_are_refused_in_either_order() {
    let time = profile(&[("main;a", 1)], &[]);
    let mut steps = time.clone();
    steps.metrics[first()] = Metric::new("instructions", Unit::Instructions);
    let mut both = time.clone();
    both.metrics.push(steps.metrics[first()].clone());
    for (a, b) in [(&time, &steps), (&steps, &time), (&time, &both), (&both, &time)] {
        let mut merger = Merger::default();
        merger.add(a).unwrap();
        assert!(merger.add(b).unwrap_err().to_string().contains("exact instructions"));
    }
}

fn with_heap(is_exact: bool) -> Profile {
    let mut profile = profile(&[("main;a", 1)], &[]);
    Intercepted::OF_HEAP.into_iter().for_each(|it| _ = profile.metrics.push(it.metric(is_exact)));
    profile.run.heap = Some(Heap { is_sampled: !is_exact, ..Heap::default() });
    profile
}

#[test]
fn a_refusal_names_only_what_differs() {
    let [heap, plain, flat] =
        [with_heap(true), profile(&[("main;a", 1)], &[]), profile(&[("a", 1)], &[])];
    let refusal = |a, b| Units::of(a).check(&Units::of(b)).unwrap_err().beside("A");
    let events = "`allocated`, `allocations`, `peak`, `leaked`";
    assert_eq!(refusal(&heap, &plain), format!("it lacks {events}, which A measures"));
    assert_eq!(refusal(&plain, &heap), format!("it measures {events}, which A lacks"));
    assert_eq!(
        refusal(&plain, &flat),
        "it measures CPU time without stacks, not CPU time with stacks as A does"
    );
}

#[test]
fn a_sum_with_a_sampled_heap_is_never_exact() {
    let (mut exact, leaked) = (with_heap(true), MetricId::from_index(4));
    exact.samples.push(Sample { metric: leaked, ..exact.samples[first()] });
    let mut imported = with_heap(false);
    imported.run.heap = None;
    for sampled in [with_heap(false), imported] {
        for sum in [merged([&exact, &sampled]), merged([&sampled, &exact])] {
            let stored = formats::native::read(&formats::native::write(&sum).unwrap()).unwrap();
            assert!(!stored.metrics[leaked].is_exact);
            assert_eq!(stored.has_errors(leaked), sampled.has_errors(leaked));
        }
    }
}

#[test]
fn calls_of_only_some_files_give_no_time_per_call() {
    let [counted, quiet] = [&[("main", "a", 5)][..], &[]].map(|it| profile(&[("main;a", 1)], it));
    let mut plain = quiet.clone();
    plain.run.uncounted = Some(Uncounted::NoHooks);
    assert!(merged([&counted, &quiet]).run.has_time_per_call());
    let sum = merged([&counted, &plain, &quiet]);
    assert!(!sum.run.has_time_per_call());
    assert_eq!(sum, merged([&merged([&plain, &quiet]), &counted]));
}

#[test]
fn slow_calls_count_from_the_earliest_start() {
    let [early, late] = [(1000, 7), (5000, 9)].map(|(started_ns, start_ns)| {
        let mut part = profile(&[("main;a", 1)], &[]);
        part.run.started_unix_ns = Some(started_ns);
        let (probe, thread) = ("a".into(), ThreadId::from_index(0));
        let (site, labels, duration_ns) = (None, None, start_ns);
        part.slow_calls.push(SlowCall { probe, thread, site, labels, start_ns, duration_ns });
        part
    });
    let starts =
        BTreeSet::from_iter(merged([&late, &early]).slow_calls.iter().map(|it| it.start_ns));
    assert_eq!(starts, [7, 4009].into());
}

#[test]
fn the_figures_of_caveats_add_up() {
    let left_out = |samples| Caveat::SamplesWithoutTimes { event: "cpu".into(), samples };
    let mut part = profile(&[("main;a", 1)], &[]);
    part.run.caveats = vec![Caveat::GuestSamples { samples: 3 }, left_out(7)];
    let sum = merged([&part, &part]);
    assert_eq!(sum.run.caveats, [Caveat::GuestSamples { samples: 6 }, left_out(14)]);
}

#[test]
fn two_clocks_of_one_profile_stay_apart() {
    let mut clocks = profile(&[("main;a", 3)], &[]);
    let metric =
        clocks.metrics.push(Metric { name: "task".into(), ..clocks.metrics[first()].clone() });
    clocks.samples.push(Sample { metric, ..clocks.samples[first()] });
    let sum = merged([&clocks, &clocks]);
    assert_eq!(sum.samples.map(|sample| sample.amount.samples).rows(), [6, 6]);
}

#[test]
fn the_size_does_not_follow_the_number_of_hosts() {
    let host = |pid| from_host(profile(&[("main;a", 1)], &[]), &format!("/{pid}"), 1, pid);
    let sum = merged(&(1..50).map(host).collect::<Vec<_>>());
    assert_eq!([sum.modules.len(), sum.functions.len(), sum.samples.len()], [1, 2, 1]);
    assert_eq!(sum.samples[first()].amount.samples, 49);
    assert!(sum.run.caveats.is_empty());
}

#[test]
fn a_host_without_debug_information_shares_the_rows() {
    let mut full = from_host(profile(&[("a", 1)], &[]), "/a", 1, 1);
    full.functions[first()].start = ModuleAddress(0x1000);
    let mut bare = full.clone();
    bare.modules[first()].symbols = SymbolQuality::Functions;
    bare.functions[first()].declared = SourceLine::default();
    for sum in [merged([&full, &bare]), merged([&bare, &full])] {
        assert_eq!((sum.functions, sum.modules), (full.functions.clone(), full.modules.clone()));
    }
}

#[test]
fn different_builds_are_named() {
    let builds = [1, 2].map(|build| from_host(profile(&[("main;a", 1)], &[]), "/a", build, 1));
    assert_eq!(merged(&builds).run.caveats, [Caveat::DifferentBuilds { module: "prog".into() }]);
}

#[test]
fn file_offsets_stay_apart_from_link_addresses_of_the_same_build() {
    let offsets = from_host(profile(&[("a", 1)], &[]), "/a", 1, 1);
    let mut linked = offsets.clone();
    linked.modules[first()].text = ModuleAddress(0x40_0000)..ModuleAddress(0x50_0000);
    let sum = merged([&offsets, &linked]);
    assert_eq!(sum.modules.map(|module| module.text.is_empty()).rows(), [true, false]);
    assert_eq!((sum.samples.len(), sum.run.caveats.len()), (2, 0));
}

#[test]
fn a_peak_is_that_of_the_highest_profile() {
    let peak = |stacks| {
        let mut profile = profile(stacks, &[]);
        profile.metrics[first()].merging = Merging::Peak;
        profile
    };
    let sum = merged([&peak(&[("main;a", 3), ("main;b", 4)]), &peak(&[("main;a", 6)])]);
    assert_eq!(sum.samples.map(|sample| sample.amount.samples).rows(), [4, 3]);
}

#[test]
fn labels_keep_rows_apart_and_durations_add_up() {
    let labelled = |kind, time| {
        let mut profile = profile(&[("a", 1)], &[]);
        let labels = Some(
            profile.labels.push([("kind".into(), LabelValue::Number(kind, String::new()))].into()),
        );
        profile.samples[first()].labels = labels;
        let (probe, mut durations) = ("a".into(), Durations::default());
        durations.add(time);
        profile.timed_calls.push(TimedCalls {
            probe,
            thread: first(),
            site: None,
            labels,
            figures: CallFigures { durations, ..CallFigures::default() },
        });
        profile
    };
    let sum = merged(&[labelled(2, 10), labelled(1, 200), labelled(2, 3000)]);
    assert_eq!(sum.samples.map(|sample| sample.amount.samples).rows(), [1, 2]);
    let times = sum.timed_calls.iter().map(|it| (it.labels, it.figures.durations.total_ns));
    assert!(times.eq(sum.labels.ids().map(Some).zip([200, 3010])));
}

fn any_profile() -> impl Strategy<Value = Profile> {
    let stacks = prop::collection::vec(("[a-c](;[a-c](\\+[a-c])?){1,3}", 1..9u64), 1..5);
    let arcs = prop::collection::vec(("[a-c]?", "[a-c]", 1..9u64), 0..4);
    let host = ("/[xy]", 0..2u8, 1..4u32, 999..1001u32, "[uv]");
    (stacks, arcs, host).prop_map(|(stacks, arcs, (folder, build, pid, rate, word))| {
        let stacks: Vec<_> = stacks.iter().map(|(stack, n)| (stack.as_str(), *n)).collect();
        let arcs: Vec<_> = arcs.iter().map(|(a, b, n)| (a.as_str(), b.as_str(), *n)).collect();
        let mut profile = from_host(profile(&stacks, &arcs), &folder, build, pid);
        profile.metrics[first()].frequency = rate;
        profile.metrics[first()].name = word.clone();
        profile.run = Run {
            command: word.clone(),
            caveats: vec![Caveat::Other { message: word }],
            ..Run::default()
        };
        let peak = profile
            .metrics
            .push(Metric { merging: Merging::Peak, ..Metric::new("peak", Unit::Bytes) });
        let labels = Some(profile.labels.push([(folder, LabelValue::Text("x".into()))].into()));
        profile.samples.push(Sample { metric: peak, labels, ..profile.samples[first()] });
        if build > 0 {
            (profile.run.host, profile.run.started_unix_ns) = (pid.to_string(), Some(rate.into()));
            profile.run.set_ending(Ending::Exited(pid as u8));
            profile.run.scopes.insert(Scope { delay_ns: pid.into(), ..Scope::default() });
            profile.run.cpu_ns = Some(rate.into());
        }
        profile
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn neither_order_nor_grouping_shows(parts in prop::collection::vec(any_profile(), 2..6), cut in 1..5usize) {
        let whole = merged(&parts);
        prop_assert_eq!(&merged(parts.iter().rev()), &whole);
        let (front, back) = parts.split_at(cut.min(parts.len() - 1));
        prop_assert_eq!(&merged([&merged(back), &merged(front)]), &whole);
    }
}

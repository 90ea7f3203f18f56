//! Why the totals of two profiles may say nothing about a change in the program.

use std::collections::{BTreeMap, BTreeSet};

use regex::Regex;

use super::{Diff, Side};
use crate::analysis::Filter;
use crate::names::Pattern;
use crate::text::{counted, duration, file_name};
use crate::*;

/// SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE, SIGSEGV and SIGSYS.
const CRASH_SIGNALS: [u8; 7] = [4, 5, 6, 7, 8, 11, 31];
/// The CPU time of a short run is known no better.
const CPU_TIME_SLACK_NS: u64 = 20_000_000;

impl Diff<'_> {
    /// Every reason not to judge by these profiles, each with its remedy. `names` are their files',
    /// and `filter` is what they have been through.
    pub fn obstacles(&self, names: &[String; 2], filter: &Filter) -> Vec<String> {
        let (mut reasons, focus) = (Vec::new(), filter.focus.as_ref());
        for (side, name) in self.sides.iter().zip(names) {
            let flaws = [side.bad_endings(), side.missing_data(focus), side.gaps(filter)].concat();
            reasons.extend(flaws.iter().map(|flaw| format!("{name}: {flaw}")));
        }
        if reasons.is_empty() {
            reasons.extend(self.unlike_endings(names));
        }
        reasons.extend(self.unlike_scopes(names));
        if reasons.is_empty() {
            reasons.extend(self.vanished(focus).iter().map(|name| {
                format!(
                    "`{name}` ran in {} and not in {}; if its work has moved, record and compare both without naming it",
                    names[0], names[1]
                )
            }));
        }
        reasons
    }

    fn unlike_endings(&self, [old_name, new_name]: &[String; 2]) -> Option<String> {
        let [old, new] = self.sides.each_ref().map(|side| &side.profile.run);
        let is_known =
            |run: &Run| !run.endings.is_empty() && !run.endings.contains_key(&Ending::Unknown);
        if !is_known(old) || !is_known(new) {
            return None;
        }
        let runs =
            |run: &Run| run.endings.values().fold(0u64, |sum, &runs| sum.saturating_add(runs));
        let failures =
            |run: &Run| run.failed_children.iter().map(|it| it.1).collect::<BTreeSet<_>>();
        let (ours, theirs, remedy) = if runs(old) != runs(new) {
            let holds = |run| format!("holds {}", counted(runs(run), "run"));
            return Some(format!(
                "{old_name} {}, and {new_name} {}; merge as many for each",
                holds(old),
                holds(new)
            ));
        } else if old.endings != new.endings {
            (endings(&old.endings), endings(&new.endings), "compare runs that end alike")
        } else if failures(old) != failures(new) {
            (children(old), children(new), "compare runs whose processes end alike")
        } else {
            return None;
        };
        Some(format!("in {old_name} {ours}, and in {new_name} {theirs}; {remedy}"))
    }

    fn unlike_scopes(&self, [old_name, new_name]: &[String; 2]) -> Option<String> {
        let sides = self.sides.each_ref();
        let [old, new] = sides.map(|side| side.profile.metrics[side.flat.metric].has_stacks);
        if old != new {
            let [with, without] = if old { [old_name, new_name] } else { [new_name, old_name] };
            return Some(format!(
                "{with} has stacks and {without} has none, so they were not measured alike; record both in the same way"
            ));
        }
        let [old, new] = sides.map(|side| &side.profile.run.scopes);
        let [plain_old, plain_new] = sides.map(Side::plain_scopes);
        let list = |scopes: &BTreeSet<Scope>| {
            scopes.iter().map(Scope::to_string).collect::<Vec<_>>().join(" and ")
        };
        let are_alike = old.is_empty() || new.is_empty() || old == new || plain_old == plain_new;
        (!are_alike).then(|| {
            format!(
                "the scopes differ: {old_name} covers {}, and {new_name} covers {}; record both with the same options",
                list(old), list(new)
            )
        })
    }

    /// The functions and modules that the user named, and that ran only in the old profile.
    fn vanished(&self, focus: Option<&Regex>) -> BTreeSet<String> {
        let [old, new] = &self.sides;
        let mut names = BTreeSet::new();
        for scope in &old.profile.run.scopes {
            names.extend(
                scope
                    .functions
                    .iter()
                    .filter(|name| old.ran_function(name) && !new.ran_function(name))
                    .cloned(),
            );
            let is_gone = |name: &&String| {
                let name = old.plain_module(name);
                old.ran_module(&name) && !new.ran_module(&name)
            };
            names.extend(scope.modules.iter().filter(is_gone).cloned());
        }
        let Some(focus) = focus else { return names };
        for &pair in &self.pairs {
            let (name, total) = (self.name(pair), self.total(pair));
            let is_named = || focus.find(&name).is_some_and(|found| found.len() == name.len());
            if total.new.weight == 0 && !total.is_noise() && is_named() && !new.ran_function(&name)
            {
                names.insert(name);
            }
        }
        names
    }
}

impl Side<'_> {
    fn bad_endings(&self) -> Vec<String> {
        let run = &self.profile.run;
        let flaw = |ending: &Ending| {
            Some(match *ending {
                Ending::Signaled(_) => format!("the command {ending}; record a run that reaches its end"),
                Ending::Exited(status @ 129..) if CRASH_SIGNALS.contains(&(status - 128)) => format!(
                    "the command {ending}, as a shell does after {}; record a run that reaches its end",
                    signal_name(status - 128)
                ),
                Ending::Interrupted | Ending::Unfinished => {
                    format!("the recording {ending}; let one run to its end, or for a --duration")
                }
                Ending::ProcessGone => {
                    "the attached process ended, perhaps by a crash; have arcprof start it, or give a --duration that it outlasts".into()
                }
                Ending::Unknown | Ending::Exited(_) | Ending::DurationOver => return None,
            })
        };
        let mut flaws: Vec<_> = run.endings.keys().filter_map(flaw).collect();
        for (name, ending) in &run.failed_children {
            if matches!(ending, Ending::Signaled(signal) if CRASH_SIGNALS.contains(signal)) {
                flaws.push(format!(
                    "the process {name} {ending}; record a run in which nothing crashes"
                ));
            }
        }
        flaws
    }

    fn intercepted(&self) -> Option<Intercepted> {
        Intercepted::of(&self.profile.metrics[self.flat.metric])
    }

    /// What patches have missed, if the total rests on them.
    fn gaps(&self, filter: &Filter) -> Vec<String> {
        let matters = |caveat: &&Caveat| match caveat {
            Caveat::NotIntercepted { .. }
            | Caveat::InterceptsLost { .. }
            | Caveat::InterceptsFilteredOut => self.intercepted().is_some(),
            Caveat::NotProbed { .. } | Caveat::HitsLost { .. } => filter.needs_labels(),
            _ => false,
        };
        let flaw = |caveat: &Caveat| {
            format!("{}; compare runs that lack nothing", caveat.to_string().trim_end_matches('.'))
        };
        self.profile.run.caveats.iter().filter(matters).map(flaw).collect()
    }

    fn missing_data(&self, focus: Option<&Regex>) -> Vec<String> {
        let (run, all) = (&self.profile.run, self.flat.all);
        let unit = self.profile.metrics[self.flat.metric].unit;
        let mut flaws: Vec<_> = run.unmeasured.iter().map(|part| {
            format!("it lacks {part}; name only what can be counted with --function or --module, or use `arcprof record`")
        }).collect();
        if run.scopes.len() > 1 {
            flaws.push(
                "it was merged from recordings of different scopes; merge only like ones".into(),
            );
        }
        // No leak or no wait is what a gate hopes for, unless a slip in a filter may be the cause.
        let may_be_empty = !run.caveats.iter().any(|it| matches!(it, Caveat::Filtered { .. }))
            && self.intercepted().is_some_and(|it| it == Intercepted::Leaked || !it.is_of_heap());
        if all.weight == 0 && !may_be_empty {
            flaws.push(match (focus, unit) {
                (Some(focus), _) => format!(
                    "nothing in it matches --focus {focus}; `arcprof report` lists its functions"
                ),
                (None, Unit::Instructions) => {
                    "it is empty; count code that the command executes".into()
                }
                (None, _) => {
                    "it is empty; record a longer run, or count with `arcprof step`".into()
                }
            });
        }
        let recorded: Amount = self.profile.samples.rows().iter().map(|row| row.amount).sum();
        if run.lost_samples > recorded.samples / 100 {
            flaws.push(format!(
                "it lost {}, over 1%; record with a lower -F",
                counted(run.lost_samples, "sample")
            ));
        }
        // The table that overflowed counts some instructions too.
        if unit == Unit::Instructions && run.lost_calls > 0 {
            flaws.push(format!(
                "it lost {}; count less with --function or --module",
                counted(run.lost_calls, "call")
            ));
        }
        // A source that does not tell its scope may be meant to cover a part of the time.
        if let Some(cpu) =
            run.cpu_ns.filter(|_| unit == Unit::CpuNanoseconds && !run.scopes.is_empty())
            && all.weight > 0
            && cpu.saturating_sub(all.weight) > cpu / 10 + CPU_TIME_SLACK_NS
        {
            flaws.push(format!(
                "it holds only {} of the {} of CPU time; `arcprof report` says what is missing",
                duration(all.weight),
                duration(cpu)
            ));
        }
        flaws
    }

    fn functions_that_ran(&self) -> impl Iterator<Item = &Function> {
        let rows = self.flat.rows.iter().filter(|(_, row)| row.total.weight > 0);
        rows.filter_map(|(id, _)| self.flat.group(id).function())
            .map(|id| &self.profile.functions[id])
    }

    fn ran_function(&self, name: &str) -> bool {
        let pattern = Pattern::new(name);
        self.functions_that_ran().any(|it| pattern.fit(&it.name, &it.mangled).is_some())
    }

    fn ran_module(&self, plain_name: &str) -> bool {
        let modules: BTreeSet<_> = self.functions_that_ran().filter_map(|it| it.module).collect();
        modules.iter().any(|&id| self.plain_module(&self.profile.modules[id].name()) == plain_name)
    }

    /// A module's name without its folder and version. It is empty for the only program that was
    /// counted, since two builds of one are often named apart.
    fn plain_module(&self, name: &str) -> String {
        let name = file_name(name);
        let modules = self.functions_that_ran().filter_map(|it| self.profile.module_of(it));
        let programs: BTreeSet<_> =
            modules.filter(|it| it.kind == ModuleKind::Executable).map(Module::name).collect();
        match programs.len() == 1 && programs.contains(name) {
            true => String::new(),
            false => name.split_once(".so").map_or(name, |(stem, _)| stem).into(),
        }
    }

    fn plain_scopes(&self) -> BTreeSet<Scope> {
        let plain = |scope: &Scope| Scope {
            modules: scope.modules.iter().map(|name| self.plain_module(name)).collect(),
            ..scope.clone()
        };
        self.profile.run.scopes.iter().map(plain).collect()
    }
}

fn endings(endings: &BTreeMap<Ending, u64>) -> String {
    let describe = |(ending, &runs): (&Ending, &u64)| match (endings.len(), runs) {
        (1, 1) => format!("the run {ending}"),
        _ => format!("each of {} {ending}", counted(runs, "run")),
    };
    endings.iter().map(describe).collect::<Vec<_>>().join(" and ")
}

fn children(run: &Run) -> String {
    let failures =
        run.failed_children.iter().map(|(name, ending)| format!("the process {name} {ending}"));
    match failures.collect::<Vec<_>>().join(" and ") {
        none if none.is_empty() => "no child process failed".into(),
        some => some,
    }
}

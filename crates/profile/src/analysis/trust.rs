//! The figures that tell how far a profile can be trusted.

use crate::*;

pub struct Trust {
    pub sampled: Amount,
    /// The CPU time that threads used and that no sample stands for.
    pub unsampled_ns: u64,
    /// The samples whose stacks lack their outer frames.
    pub cut: Amount,
    /// The samples taken while counting calls.
    pub counting: Amount,
    pub calls: u64,
    /// The modules whose functions had their calls counted.
    pub counted_modules: Vec<ModuleId>,
    /// The modules with samples in code that has no name, and those samples; most first.
    pub unnamed: Vec<(ModuleId, Amount)>,
}

impl Trust {
    pub fn new(profile: &Profile, metric: MetricId) -> Self {
        let of_kind = |kind| {
            profile
                .stacks_holding(|location| profile.functions[location.frame.function].kind == kind)
        };
        let sum = |stacks: Table<StackId, bool>| -> Amount {
            profile
                .samples_of(metric)
                .filter(|sample| stacks[sample.stack])
                .map(|sample| sample.amount)
                .sum()
        };

        let mut counted_modules: Vec<_> =
            profile.arcs.iter().filter_map(|arc| profile.function_at(arc.callee).module).collect();
        counted_modules.sort_unstable();
        counted_modules.dedup();

        let all = profile.total_of(metric);
        let unsampled: Amount = sum(of_kind(FunctionKind::Unsampled));
        Self {
            sampled: Amount { weight: all.weight.saturating_sub(unsampled.weight), ..all },
            unsampled_ns: unsampled.weight,
            cut: sum(of_kind(FunctionKind::CutMarker)),
            counting: sum(of_kind(FunctionKind::Counting)),
            calls: profile.arcs.iter().fold(0, |sum, arc| sum.saturating_add(arc.calls)),
            counted_modules,
            unnamed: samples_by_module(profile, metric, |location| {
                profile.functions[location.frame.function].kind == FunctionKind::Unnamed
            }),
        }
    }

    /// What shares are of: the sampled weight, and that which could not be sampled.
    pub fn whole(&self) -> Amount {
        Amount { weight: self.sampled.weight.saturating_add(self.unsampled_ns), ..self.sampled }
    }
}

/// The modules with samples at locations that pass `test`, and those samples; most first.
pub fn samples_by_module(
    profile: &Profile,
    metric: MetricId,
    test: impl Fn(&Location) -> bool,
) -> Vec<(ModuleId, Amount)> {
    let mut amounts = profile.modules.map(|_| Amount::default());
    for sample in profile.samples_of(metric) {
        let location = &profile.locations[profile.stacks[sample.stack].location];
        let module = profile.functions[location.frame.function].module;
        if let Some(module) = module.filter(|_| test(location)) {
            amounts[module] += sample.amount;
        }
    }
    let mut modules: Vec<_> = amounts.iter().map(|(id, amount)| (id, *amount)).collect();
    modules.retain(|(_, amount)| amount.samples > 0);
    modules.sort_by_key(|(_, amount)| std::cmp::Reverse(amount.weight));
    modules
}

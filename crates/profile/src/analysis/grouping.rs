//! Decides which row of a report each frame belongs to.

use rustc_hash::FxHashMap;

use crate::*;

ids!(GroupId);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Grouping {
    /// Functions as they exist in the machine code.
    #[default]
    Function,
    /// Inlined functions as well.
    Inline,
    Line,
    Module,
    Thread,
    Process,
    /// Each set of labels.
    Labels,
}

impl Grouping {
    /// Otherwise a sample is in one row, whatever its stack.
    pub fn is_by_code(self) -> bool {
        !matches!(self, Self::Thread | Self::Process | Self::Labels)
    }
}

/// What a row stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Group {
    Function(FunctionId),
    Line(FunctionId, SourceLine),
    Module(Option<ModuleId>),
    Thread(ThreadId),
    /// The process of this thread.
    Process(ThreadId),
    Labels(Option<LabelsId>),
    /// The missing outer frames of cut stacks.
    Cut(FunctionId),
    /// In an estimate, code that calls itself in a circle. Numbered from 1, the heaviest first.
    Cycle(u32),
}

impl Group {
    pub fn function(self) -> Option<FunctionId> {
        match self {
            Self::Function(function) | Self::Line(function, _) => Some(function),
            _ => None,
        }
    }

    pub fn module(self, profile: &Profile) -> Option<&Module> {
        match self {
            Self::Module(module) => Some(&profile.modules[module?]),
            _ => profile.module_of(&profile.functions[self.function()?]),
        }
    }

    pub fn source(self, profile: &Profile) -> SourceLine {
        match self {
            Self::Function(function) => profile.functions[function].declared,
            Self::Line(_, source) => source,
            _ => SourceLine::default(),
        }
    }

    pub fn name(self, profile: &Profile) -> std::borrow::Cow<'_, str> {
        match self {
            Self::Function(id) | Self::Line(id, _) | Self::Cut(id) => {
                (&profile.functions[id].name).into()
            }
            Self::Cycle(number) => format!("<cycle {number}>").into(),
            Self::Module(_) => self.module(profile).map_or("[unknown]".into(), Module::name),
            Self::Thread(thread) => (&profile.threads[thread].name).into(),
            Self::Process(thread) => (&profile.threads[thread].process_name).into(),
            Self::Labels(None) => "(none)".into(),
            Self::Labels(Some(id)) => {
                let values = profile.labels[id].iter().map(|(_, value)| value.to_string());
                Vec::from_iter(values).join(", ").into()
            }
        }
    }
}

/// The groups of one profile under one [`Grouping`].
pub struct Groups {
    pub grouping: Grouping,
    pub groups: Table<GroupId, Group>,
    /// The groups that a location's frames add to a stack, outermost first.
    pub of_location: Table<LocationId, Vec<GroupId>>,
    /// Set only when grouping by thread or process; locations then add nothing.
    of_thread: Table<ThreadId, Option<GroupId>>,
    /// The same for labels.
    of_labels: FxHashMap<Option<LabelsId>, GroupId>,
}

impl Groups {
    pub fn new(profile: &Profile, grouping: Grouping) -> Self {
        let mut groups = Table::default();
        let mut known = Distinct::default();
        let mut id = |group| known.intern(&mut groups, group);

        let merged = match grouping {
            Grouping::Inline | Grouping::Line => merge_inlined_copies(profile),
            _ => Table::default(),
        };
        let of_location = profile.locations.map(|location| {
            let outermost = location.frame.function;
            let function = &profile.functions[outermost];
            match grouping {
                Grouping::Thread | Grouping::Process | Grouping::Labels => Vec::new(),
                _ if function.kind == FunctionKind::CutMarker => vec![id(Group::Cut(outermost))],
                Grouping::Function => vec![id(Group::Function(outermost))],
                _ if function.kind == FunctionKind::Unsampled => {
                    vec![id(Group::Function(outermost))]
                }
                Grouping::Module => vec![id(Group::Module(function.module))],
                Grouping::Inline => location
                    .frames()
                    .map(|frame| id(Group::Function(merged[frame.function])))
                    .collect(),
                Grouping::Line => location
                    .frames()
                    .map(|frame| id(Group::Line(merged[frame.function], frame.source)))
                    .collect(),
            }
        });

        let mut first_threads = FxHashMap::default();
        let of_thread = profile.threads.iter().map(|(thread, row)| match grouping {
            Grouping::Thread => Some(id(Group::Thread(thread))),
            Grouping::Process => {
                let first = *first_threads
                    .entry((row.pid, &row.process_name, &row.command_line))
                    .or_insert(thread);
                Some(id(Group::Process(first)))
            }
            _ => None,
        });
        let of_thread = of_thread.collect();
        let samples = if grouping == Grouping::Labels { profile.samples.rows() } else { &[] };
        let of_labels =
            samples.iter().map(|it| (it.labels, id(Group::Labels(it.labels)))).collect();
        Self { grouping, groups, of_location, of_thread, of_labels }
    }

    /// `None` if the grouping is by code.
    pub fn of_sample(&self, sample: &Sample) -> Option<GroupId> {
        self.of_thread[sample.thread].or_else(|| self.of_labels.get(&sample.labels).copied())
    }
}

/// The samples in the copies of `function` that were inlined into other functions.
pub fn in_inlined_copies(profile: &Profile, metric: MetricId, function: &Function) -> Amount {
    let name = names::name_in_symbol(function);
    let is_copy = profile.functions.map(|other| {
        function.kind != FunctionKind::Inlined
            && other.kind == FunctionKind::Inlined
            && (other.module, other.name.as_str(), other.declared)
                == (function.module, name, function.declared)
    });
    let in_copies = profile.samples_of(metric).filter(|sample| {
        let location = &profile.locations[profile.stacks[sample.stack].location];
        location.inlined.iter().any(|frame| is_copy[frame.function])
            && profile.functions[location.frame.function] != *function
    });
    in_copies.map(|sample| sample.amount).sum()
}

/// Maps an inlined function to its out-of-line copy, where it has one, so that both share a row.
fn merge_inlined_copies(profile: &Profile) -> Table<FunctionId, FunctionId> {
    let key = |id| {
        let function: &Function = &profile.functions[id];
        (function.module, &function.name, function.declared)
    };
    let is_inlined = |function: &Function| function.kind == FunctionKind::Inlined;
    let out_of_line: FxHashMap<_, _> = profile
        .functions
        .iter()
        .filter(|(_, function)| !is_inlined(function))
        .map(|(id, _)| (key(id), id))
        .collect();
    profile
        .functions
        .iter()
        .map(|(id, function)| match out_of_line.get(&key(id)) {
            Some(&copy) if is_inlined(function) => copy,
            _ => id,
        })
        .collect()
}

//! What tells a server where a profile comes from.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use arcprof_profile::*;

/// By the keys of OpenTelemetry's conventions, where there is one.
pub type Attributes = BTreeMap<String, String>;

pub const SERVICE: &str = "service.name";

/// For the rows that have these `labels`: the text labels that they all share, over `defaults`,
/// over what the run tells.
pub(crate) fn attributes(
    profile: &Profile,
    labels: impl Iterator<Item = Option<LabelsId>>,
    defaults: &Attributes,
) -> Attributes {
    let sets = BTreeSet::from_iter(labels).into_iter();
    let sets = sets.map(|id| id.map(|id| profile.labels[id].clone()).unwrap_or_default());
    let shared = Vec::from_iter(sets.reduce(|all, next| &all & &next).unwrap_or_default());
    let of_one_key = shared.chunk_by(|one, other| one.0 == other.0);
    let shared = Attributes::from_iter(of_one_key.filter_map(|labels| match labels {
        [(key, LabelValue::Text(text))] => Some((key.clone(), text.clone())),
        _ => None,
    }));

    let mut all = Attributes::from([(SERVICE.into(), service_of(&profile.run).into())]);
    all.extend(
        (!profile.run.host.is_empty()).then(|| ("host.name".into(), profile.run.host.clone())),
    );
    all.extend(defaults.clone());
    let synonyms = [
        ("service", SERVICE),
        ("service_name", SERVICE),
        ("host", "host.name"),
        (CONTAINER_LABEL, "container.id"),
    ];
    for (key, standard) in synonyms {
        all.extend(shared.get(key).map(|text| (standard.into(), text.clone())));
    }
    all.extend(shared);
    all
}

/// The name of the program, the cgroup or the machine.
fn service_of(run: &Run) -> &str {
    let path = match run.scopes.first().map(|scope| scope.subject) {
        Some(Subject::Machine) => Some(run.host.as_str()),
        Some(Subject::Cgroup) => run.command.split(", during ").next(),
        _ => match run.command.strip_prefix('\'') {
            Some(quoted) => quoted.split('\'').next(),
            None => run.command.split(' ').next(),
        },
    };
    let name = path.and_then(|path| path.rsplit('/').find(|name| !name.is_empty()));
    name.unwrap_or("unknown_service")
}

/// It follows from the content, so a server can tell a profile that has come twice.
pub(crate) fn id_of(parts: &[&[u8]]) -> [u8; 16] {
    let half = |seed: u8| {
        let mut hasher = DefaultHasher::new();
        (seed, parts).hash(&mut hasher);
        u128::from(hasher.finish())
    };
    (half(0) << 64 | half(1)).to_be_bytes()
}

//! What tells samples or calls apart, beside their thread and stack.

use std::collections::BTreeSet;
use std::fmt;

use crate::text::duration;

/// A key may have several values.
pub type Labels = BTreeSet<(String, LabelValue)>;

/// The keys of a sample's cgroup, and of the id of the container that it belongs to.
pub const CGROUP_LABEL: &str = "cgroup";
pub const CONTAINER_LABEL: &str = "container";

const DURATION_SUFFIX: &str = ".duration";
const NANOSECONDS: &str = "nanoseconds";

#[derive(Clone, Debug, Eq, PartialOrd, Ord, Hash)]
#[expect(clippy::derived_hash_with_manual_eq, reason = "equality is as it would be derived")]
pub enum LabelValue {
    Text(String),
    /// With its unit, which may be empty.
    Number(i64, String),
}

impl PartialEq for LabelValue {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Text(one), Self::Text(other)) => one == other,
            // An empty string's pointer dangles, which costs an AVX-512 `memcmp` some 200 ns.
            (Self::Number(one, unit), Self::Number(other, other_unit)) => {
                one == other && unit.bytes().eq(other_unit.bytes())
            }
            _ => false,
        }
    }
}

impl LabelValue {
    /// The text for a value that could not be read.
    pub const UNAVAILABLE: &str = "(unavailable)";
    /// The text for all the values that were too many to keep apart.
    pub const OTHER: &str = "(other)";

    pub fn is_known(&self) -> bool {
        !matches!(self, Self::Text(text) if [Self::UNAVAILABLE, Self::OTHER].contains(&&**text))
    }

    pub fn nanoseconds(&self) -> Option<u64> {
        match self {
            Self::Number(number, unit) if unit == NANOSECONDS => u64::try_from(*number).ok(),
            _ => None,
        }
    }
}

impl fmt::Display for LabelValue {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (self, self.nanoseconds()) {
            (_, Some(nanoseconds)) => f.write_str(&duration(nanoseconds)),
            (Self::Text(text), _) => f.write_str(text),
            (Self::Number(number, unit), _) if unit.is_empty() => number.fmt(f),
            (Self::Number(number, unit), _) => write!(f, "{number} {unit}"),
        }
    }
}

/// What a sample carries, beside its values, for having been taken in a call that took so long.
pub fn labels_of_call(probe: &str, nanoseconds: u64) -> [(String, LabelValue); 2] {
    let duration = LabelValue::Number(nanoseconds.min(i64::MAX as u64) as i64, NANOSECONDS.into());
    [
        ("probe".into(), LabelValue::Text(probe.into())),
        (format!("{probe}{DURATION_SUFFIX}"), duration),
    ]
}

/// Of the calls in which a sample with these labels was taken.
pub fn call_durations(labels: &Labels) -> impl Iterator<Item = u64> {
    let durations = labels.iter().filter(|(key, _)| key.ends_with(DURATION_SUFFIX));
    durations.filter_map(|(_, value)| value.nanoseconds())
}

/// Such as `kind=2 user=web`.
pub fn labels_as_text(labels: &Labels) -> String {
    Vec::from_iter(labels.iter().map(|(key, value)| format!("{key}={value}"))).join(" ")
}

//! The orders in which rows are listed.

use std::cmp::Reverse;

use super::{Flat, GroupId, Row};
use crate::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sort {
    Own,
    Total,
    Calls,
    Name,
}

impl Sort {
    pub const ALL: [Self; 4] = [Self::Own, Self::Total, Self::Calls, Self::Name];

    pub fn name(self) -> &'static str {
        match self {
            Self::Own => "self",
            Self::Total => "total",
            Self::Calls => "calls",
            Self::Name => "name",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|sort| sort.name() == name)
    }

    pub fn next(self) -> Self {
        Self::ALL[(self as usize + 1) % Self::ALL.len()]
    }

    /// `figures` gives an item's row, and its own and total amount. Ties keep their order.
    pub fn apply<T>(
        self,
        items: &mut [T],
        (profile, flat): (&Profile, &Flat),
        figures: impl Fn(&T) -> (GroupId, Amount, Amount),
    ) {
        match self {
            Self::Own => items.sort_by_key(|item| Reverse(figures(item).1.weight)),
            Self::Total => items.sort_by_key(|item| Reverse(figures(item).2.weight)),
            Self::Calls => items.sort_by_key(|item| Reverse(flat.rows[figures(item).0].calls)),
            Self::Name => {
                items.sort_by_cached_key(|item| flat.group(figures(item).0).name(profile))
            }
        }
    }
}

impl Flat {
    /// The rows that have time or calls. Of those that tie, the hottest comes first.
    pub fn sorted(&self, profile: &Profile, sort: Sort) -> Vec<GroupId> {
        let mut ids = self.hottest(profile);
        sort.apply(&mut ids, (profile, self), |&id| {
            let Row { own, total, .. } = self.rows[id];
            (id, own, total)
        });
        ids
    }
}

//! The stacks, the samples and their times, by column and in the order that the page walks them.

use std::collections::BTreeSet;

use arcprof_formats::trie::Trie;
use arcprof_profile::*;
use serde::Serialize;

use crate::labels::LabelSets;
use crate::listings::Listing;
use crate::threads::Tracks;

#[derive(Serialize)]
pub struct Measured {
    tree: Tree,
    samples: Samples,
    moments: Moments,
}

/// A node for each frame, inlined or not, in depth-first order. The first is the root.
#[derive(Serialize)]
struct Tree {
    /// The node and all beneath it.
    size: Vec<usize>,
    function: Vec<usize>,
    /// In code that is listed, the last frame of a location has its [`Listing::place_of`]; else 0.
    place: Vec<usize>,
}

/// In the order of their nodes.
#[derive(Default, Serialize)]
struct Samples {
    node: Steps,
    metric: Vec<usize>,
    thread: Vec<usize>,
    labels: Vec<usize>,
    count: Vec<u64>,
    weight: Vec<u64>,
    /// How many of the moments are its own.
    moments: Vec<usize>,
}

/// In the order of their samples.
#[derive(Default, Serialize)]
struct Moments {
    microseconds: Steps,
    weight: Steps,
}

/// Numbers that change little, each written as its difference from the one before.
#[derive(Default, Serialize)]
#[serde(transparent)]
struct Steps {
    differences: Vec<i64>,
    #[serde(skip)]
    last: u64,
}

impl Steps {
    fn push(&mut self, value: u64) {
        self.differences.push(value.wrapping_sub(self.last) as i64);
        self.last = value;
    }
}

type Frames = Trie<(FunctionId, usize)>;

impl Measured {
    /// With the nodes and weights of the estimated stacks, which share the tree.
    pub fn new(
        profile: &Profile,
        estimate: Option<&Profile>,
        listings: &[Listing],
        tracks: &Tracks,
    ) -> (Self, Vec<(usize, u64)>) {
        let listed = listings.iter().flat_map(|listing| &listing.locations).copied().collect();
        let mut trie = Frames::default();
        let leaves = insert_samples(&mut trie, profile, &listed);
        let estimated = estimate.map(|it| insert_samples(&mut trie, it, &BTreeSet::new()));
        let (tree, positions) = Tree::new(&trie);

        let mut order: Vec<_> = profile.samples.ids().collect();
        order.sort_by_key(|&id| positions[leaves[id]]);
        let (mut samples, mut numbers) = (Samples::default(), profile.samples.map(|_| 0));
        for (number, &id) in order.iter().enumerate() {
            let Sample { metric, thread, labels, amount, .. } = profile.samples[id];
            numbers[id] = number;
            samples.node.push(positions[leaves[id]] as u64);
            samples.metric.push(metric.index());
            samples.thread.push(tracks.of(thread));
            samples.labels.push(LabelSets::index_of(labels));
            samples.count.push(amount.samples);
            samples.weight.push(amount.weight);
        }
        let (mut moments, mut timeline) = (Moments::default(), profile.timeline.clone());
        timeline.sort_by_cached_key(|moment| numbers[moment.sample]);
        samples.moments = vec![0; order.len()];
        for moment in timeline {
            moments.microseconds.push(moment.microseconds);
            samples.moments[numbers[moment.sample]] += 1;
            moments.weight.push(moment.weight);
        }
        let estimated = estimate.zip(estimated).into_iter().flat_map(|(estimate, leaves)| {
            let weighed = |(id, it): (_, &Sample)| (positions[leaves[id]], it.amount.weight);
            Vec::from_iter(estimate.samples.iter().map(weighed))
        });
        let mut estimated: Vec<_> = estimated.collect();
        estimated.sort_unstable();
        (Self { tree, samples, moments }, estimated)
    }
}

/// Returns the node at which each sample's stack ends.
fn insert_samples(
    trie: &mut Frames,
    profile: &Profile,
    listed: &BTreeSet<LocationId>,
) -> Table<SampleId, usize> {
    let frames = |id| {
        let location: &Location = &profile.locations[id];
        let place = if listed.contains(&id) { Listing::place_of(id) } else { 0 };
        let place_at = move |depth| if depth == location.inlined.len() { place } else { 0 };
        location.frames().enumerate().map(move |(depth, it)| (it.function, place_at(depth)))
    };
    trie.forget_stacks();
    profile.samples.map(|sample| trie.insert(profile, None, sample.stack, frames))
}

impl Tree {
    /// With the position in it of each node of the trie.
    fn new(trie: &Frames) -> (Self, Vec<usize>) {
        let nodes = trie.nodes();
        let mut sizes = vec![1; nodes.len()];
        for (node, &(parent, _)) in nodes.iter().enumerate().rev() {
            parent.inspect(|&parent| sizes[parent] += sizes[node]);
        }
        let count = nodes.len() + 1;
        let mut tree =
            Self { size: vec![count; count], function: vec![0; count], place: vec![0; count] };
        // By position, where the next child goes.
        let mut free: Vec<_> = (1..=count).collect();
        let mut positions: Vec<usize> = Vec::new();
        for (&(parent, (function, place)), size) in nodes.iter().zip(sizes) {
            let parent = parent.map_or(0, |parent| positions[parent]);
            let position = free[parent];
            free[parent] += size;
            positions.push(position);
            tree.size[position] = size;
            tree.function[position] = function.index();
            tree.place[position] = place;
        }
        (tree, positions)
    }
}

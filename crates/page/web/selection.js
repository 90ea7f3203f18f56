// Chooses the samples of the event, range, threads and labels. Every view is drawn from these.

import { moments, profile, samples, tree, wallEvent } from "./profile.js";

/**
 * @import { Interval, State } from "./address.js"
 * @import { ProfileEvent } from "./profile.js"
 *
 * @typedef {object} Selection
 * @property {ProfileEvent} event
 * @property {boolean} isSliced
 * @property {boolean} isPartOfRun It is sliced here, or was before the page was made.
 * @property {number} all
 * @property {number} count Of samples.
 * @property {number} timeless What a range leaves out for having no time.
 * @property {Float64Array} ofThread What each thread would add, chosen or not.
 * @property {Float64Array} weights Of each sample.
 * @property {Stacks} measured
 * @property {Stacks} drawn The same, unless stacks are estimated.
 */

/** @param {Interval} interval @param {number} value */
export const isWithin = ([from, to], value) => from <= value && value < to;

/** @param {number} set @param {string} key @param {string} value */
export function hasLabel(set, key, value) {
  const { pairs, sets } = profile.labels;
  return sets[set].some((pair) => pairs[pair][0] === key && pairs[pair][1] === value);
}

/**
 * For each set of labels, whether a sample that has it is chosen.
 * @param {State["labels"]} labels @param {string} probe @param {Interval | null} durations
 */
export function passingLabels(labels, probe, durations) {
  const { pairs, sets } = profile.labels;
  const isChosenCall = pairs.map(([key, , nanoseconds]) => {
    return !!durations && key === `${probe}.duration` && isWithin(durations, nanoseconds ?? -1);
  });
  return Uint8Array.from(sets, (set, index) => {
    const hasLabels = labels.every(([key, value]) => hasLabel(index, key, value));
    return Number(hasLabels && (!durations || set.some((pair) => isChosenCall[pair])));
  });
}

/** Weighed stacks, by column, in the order of their threads if those are apart, then of their nodes. */
export class Stacks {
  length = 0;

  /** @param {number} most */
  constructor(most) {
    this.node = new Int32Array(most);
    this.thread = new Int32Array(most);
    this.weight = new Float64Array(most);
    /** The part of the weight that is waiting time, where that is shown with running time. */
    this.waiting = new Float64Array(most);
  }

  /** For stacks whose threads are not apart. @param {number} node @param {number} weight @param {boolean} isWaiting */
  add(node, weight, isWaiting) {
    if (weight === 0) return;
    let last = this.length - 1;
    if (last < 0 || this.node[last] !== node) {
      last = this.length++;
      this.node[last] = node;
    }
    this.weight[last] += weight;
    if (isWaiting) this.waiting[last] += weight;
  }
}

/** @param {[node: number, weight: number][]} estimated */
function estimatedStacks(estimated) {
  const stacks = new Stacks(estimated.length);
  for (const [node, weight] of estimated) stacks.add(node, weight, false);
  return stacks;
}

/** The metric to mark as waiting time, or -1. @param {ProfileEvent} event */
const waitingPart = (event) => (event === wallEvent ? event.metrics[1] : -1);

/**
 * @param {ProfileEvent} event @param {Interval | null} range @param {number[]} threads
 * @param {Uint8Array | null} passing By set of labels; null if all pass.
 * @returns {Selection}
 */
export function select(event, range, threads, passing) {
  const isChosen = new Uint8Array(profile.threads.length).fill(Number(threads.length === 0));
  for (const thread of threads) isChosen[thread] = 1;
  const [[first, second], [from, to], waiting] = [
    event.metrics,
    range ?? [0, 0],
    waitingPart(event),
  ];
  const weights = new Float64Array(samples.node.length);
  const ofThread = new Float64Array(profile.threads.length);
  const measured = new Stacks(Math.min(weights.length, tree.count));
  const sums = { all: 0, count: 0, timeless: 0 };
  for (let sample = 0; sample < weights.length; sample++) {
    const metric = samples.metric[sample];
    if (metric !== first && metric !== second) continue;
    if (passing?.[samples.labels[sample]] === 0) continue;
    let weight = range ? 0 : samples.weight[sample];
    let count = range ? 0 : samples.count[sample];
    let timeless = range ? samples.weight[sample] : 0;
    const end = range ? samples.firstMoment[sample + 1] : 0;
    for (let moment = samples.firstMoment[sample]; moment < end; moment++) {
      timeless -= moments.weight[moment];
      if (moments.microseconds[moment] < from || moments.microseconds[moment] >= to) continue;
      weight += moments.weight[moment];
      count++;
    }
    ofThread[samples.thread[sample]] += weight;
    if (!isChosen[samples.thread[sample]]) continue;
    weights[sample] = weight;
    measured.add(samples.node[sample], weight, metric === waiting);
    sums.all += weight;
    sums.count += count;
    sums.timeless += timeless;
  }
  const drawn = profile.estimate ? estimatedStacks(profile.estimate.stacks) : measured;
  const isSliced = !!range || !!passing || threads.length > 0;
  const isPartOfRun = isSliced || event.has_calls_of_whole_run;
  return { event, isSliced, isPartOfRun, ...sums, ofThread, weights, measured, drawn };
}

/** A counting sort, since reading the samples thread by thread misses the cache. @param {Selection} selection */
export function stacksByThread({ event, weights }) {
  const free = new Int32Array(profile.threads.length + 1);
  for (let sample = 0; sample < weights.length; sample++)
    if (weights[sample] > 0) free[samples.thread[sample] + 1]++;
  for (let thread = 1; thread < free.length; thread++) free[thread] += free[thread - 1];
  const [stacks, waiting] = [new Stacks(free[free.length - 1]), waitingPart(event)];
  stacks.length = stacks.node.length;
  for (let sample = 0; sample < weights.length; sample++) {
    if (weights[sample] === 0) continue;
    const at = free[samples.thread[sample]]++;
    stacks.node[at] = samples.node[sample];
    stacks.thread[at] = samples.thread[sample];
    stacks.weight[at] = weights[sample];
    if (samples.metric[sample] === waiting) stacks.waiting[at] = weights[sample];
  }
  return stacks;
}

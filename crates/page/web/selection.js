// Chooses the samples of the event, range, threads and labels. Every view is drawn from these.

import { lowerBound, moments, profile, samples, wallEvent } from "./profile.js";

/**
 * @import { Interval, State } from "./address.js"
 * @import { ProfileEvent } from "./profile.js"
 *
 * @typedef {object} Stacks Weighed stacks, by column and in the order of their nodes.
 * @property {Int32Array} node
 * @property {Int32Array} thread
 * @property {Float64Array} weight
 * @property {Uint8Array} isWaiting Set only where running and waiting time are shown together.
 *
 * @typedef {object} Selection
 * @property {ProfileEvent} event
 * @property {boolean} isSliced
 * @property {number} all
 * @property {number} count Of samples.
 * @property {number} timeless What a range leaves out for having no time.
 * @property {Float64Array} ofThread What each thread would add, chosen or not.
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

/** Each sample's weight and count within a range. @param {Interval} range */
function samplesWithin([from, to]) {
  const [weight, count] = [0, 0].map(() => new Float64Array(samples.node.length));
  const end = lowerBound(moments.microseconds, to);
  for (let at = lowerBound(moments.microseconds, from); at < end; at++) {
    weight[moments.sample[at]] += moments.weight[at];
    count[moments.sample[at]]++;
  }
  return { weight, count };
}

/** @type {Float64Array | undefined} */
let timedWeights;

/** @param {[node: number, weight: number][]} estimated @returns {Stacks} */
function estimatedStacks(estimated) {
  return {
    node: Int32Array.from(estimated, ([node]) => node),
    thread: new Int32Array(estimated.length),
    weight: Float64Array.from(estimated, ([, weight]) => weight),
    isWaiting: new Uint8Array(estimated.length),
  };
}

/**
 * @param {ProfileEvent} event @param {Interval | null} range @param {number[]} threads
 * @param {Uint8Array | null} passing By set of labels; null if all pass.
 * @returns {Selection}
 */
export function select(event, range, threads, passing) {
  const within = range ? samplesWithin(range) : samples;
  if (range) timedWeights ??= samplesWithin([0, Infinity]).weight;
  const timed = (range && timedWeights) || samples.weight;
  const isChosen = new Uint8Array(profile.threads.length).fill(Number(threads.length === 0));
  for (const thread of threads) isChosen[thread] = 1;

  const [first, second] = event.metrics;
  const weight = new Float64Array(samples.node.length);
  const isWaiting = new Uint8Array(samples.node.length);
  const ofThread = new Float64Array(profile.threads.length);
  let [all, count, timeless] = [0, 0, 0];
  for (let sample = 0; sample < weight.length; sample++) {
    const metric = samples.metric[sample];
    if (metric !== first && metric !== second) continue;
    if (passing && !passing[samples.labels[sample]]) continue;
    ofThread[samples.thread[sample]] += within.weight[sample];
    if (!isChosen[samples.thread[sample]]) continue;
    weight[sample] = within.weight[sample];
    isWaiting[sample] = Number(event === wallEvent && metric === second);
    all += weight[sample];
    count += within.count[sample];
    timeless += Math.max(0, samples.weight[sample] - timed[sample]);
  }
  const measured = { node: samples.node, thread: samples.thread, weight, isWaiting };
  const drawn = profile.estimate ? estimatedStacks(profile.estimate.stacks) : measured;
  const isSliced = !!range || !!passing || threads.length > 0;
  return { event, isSliced, all, count, timeless, ofThread, measured, drawn };
}

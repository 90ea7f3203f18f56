// Adds up the probed calls of the chosen threads and labels. They have no times, and so no range.

import { profile } from "./profile.js";
import { hasLabel, isWithin } from "./selection.js";

/**
 * @import { Interval, State } from "./address.js"
 * @import { ProbedCalls } from "./profile.js"
 */

/** @param {number[]} threads @param {State["labels"]} labels */
export function chooseCalls(threads, labels) {
  const chosen = new Set(threads);
  return profile.probes.calls.filter((calls) => {
    /** @param {[string, string]} label */
    const passes = ([key, value]) =>
      (key === "probe" && value === calls.probe) || hasLabel(calls.labels, key, value);
    return (chosen.size === 0 || chosen.has(calls.thread)) && labels.every(passes);
  });
}

/** Unless all are within, the figures are no longer exact. @param {ProbedCalls} calls @param {Interval} durations */
export function callsWithin(calls, durations) {
  const buckets = calls.buckets.filter(([nanoseconds]) => isWithin(durations, nanoseconds));
  const timed = { ...calls, untimed: 0, unfinished: 0, lost: 0 };
  if (buckets.length === calls.buckets.length) return timed;
  const last = buckets.at(-1);
  const times = buckets.map(([nanoseconds, count]) => Math.min(nanoseconds, calls.longest) * count);
  return {
    ...timed,
    buckets,
    total: times.reduce((sum, time) => sum + time, 0),
    longest: last === calls.buckets.at(-1) ? calls.longest : (last?.[0] ?? 0),
    overhead: (calls.overhead * callsIn(buckets)) / callsIn(calls.buckets),
  };
}

/** @param {ProbedCalls["buckets"]} buckets */
const callsIn = (buckets) => buckets.reduce((sum, [, count]) => sum + count, 0);

export class CallFigures {
  /** @param {ProbedCalls[]} parts */
  constructor(parts) {
    /** @param {"total" | "overhead" | "untimed" | "unfinished" | "lost"} field */
    const sum = (field) => parts.reduce((sum, part) => sum + part[field], 0);
    /** @type {Map<number, number>} */
    const merged = new Map();
    for (const { buckets } of parts) {
      for (const [nanoseconds, count] of buckets)
        merged.set(nanoseconds, (merged.get(nanoseconds) ?? 0) + count);
    }
    this.buckets = [...merged].sort(([a], [b]) => a - b);
    this.timed = callsIn(this.buckets);
    this.total = sum("total");
    this.overhead = sum("overhead");
    this.unfinished = sum("unfinished");
    this.lost = sum("lost");
    this.calls = this.timed + sum("untimed") + this.unfinished + this.lost;
    this.longest = parts.reduce((longest, part) => Math.max(longest, part.longest), 0);
  }

  /** The bucket of the shortest call that is not in this share of them. @param {number} share */
  bucketAt(share) {
    let wanted = Math.min(Math.floor(share * this.timed) + 1, this.timed);
    for (const [nanoseconds, count] of this.buckets) {
      wanted -= count;
      if (wanted <= 0) return nanoseconds;
    }
    return 0;
  }

  /** @param {number} share */
  quantile(share) {
    return Math.min(this.bucketAt(share), this.longest);
  }

  /** Whether the probes' mean cost is over a tenth of a call that took so long. @param {number} nanoseconds */
  isInflated(nanoseconds) {
    return Math.floor(this.overhead / this.timed) * 10 > nanoseconds;
  }
}

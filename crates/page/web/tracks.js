// The rows of the timeline, and how busy each was over time.

import { sortedByThread } from "./frames.js";
import { isKnownThread, lowerBound, moments, profile, samples, wallEvent } from "./profile.js";
import { isTime } from "./text.js";

/**
 * @import { Interval } from "./address.js"
 * @import { ProfileEvent } from "./profile.js"
 * @typedef {{name: string, title: string, kind: "all" | "process" | "thread", threads: number[]}} Track
 */

/** A bar has so many parts: running, then waiting, each as selected and as not. */
export const BAR_PARTS = 4;
const SAMPLES_IN_BAR = 6;

/** The threads that have samples or calls, each process's together, the busiest first. */
function listTracks() {
  const callers = profile.probes.calls.filter(({ thread }) => isKnownThread(thread));
  const busy = new Map(callers.map(({ thread }) => [thread, 0]));
  const [running] = profile.events[profile.first_event].metrics;
  samples.thread.forEach((thread, sample) => {
    const weight = samples.metric[sample] === running ? samples.weight[sample] : 0;
    busy.set(thread, (busy.get(thread) ?? 0) + weight);
  });
  /** @param {number[]} threads */
  const weight = (threads) => threads.reduce((sum, thread) => sum + (busy.get(thread) ?? 0), 0);
  const threads = [...busy.keys()].sort((a, b) => weight([b]) - weight([a]) || a - b);
  const processes = [...Map.groupBy(threads, (thread) => profile.threads[thread].pid).values()];
  processes.sort((a, b) => weight(b) - weight(a));

  /** @type {Track[]} */
  const tracks = [];
  if (threads.length > 1) tracks.push({ name: "All threads", title: "", kind: "all", threads });
  for (const members of processes) {
    const { process, pid, command } = profile.threads[members[0]];
    if (processes.length > 1 && members.length > 1 && pid > 0) {
      const name = `${process}, process ${pid}`;
      tracks.push({ name, title: command, kind: "process", threads: members });
    }
    for (const thread of members) {
      const { name, command } = profile.threads[thread];
      tracks.push({ name, title: command, kind: "thread", threads: [thread] });
    }
  }
  return tracks;
}

export const tracks = listTracks();

/** The time that has samples, from the start of the run unless they begin long after it. @returns {Interval} */
function wholeSpan() {
  const [first, last] = [moments.microseconds.at(0) ?? 0, moments.microseconds.at(-1) ?? 0];
  return [first > last / 10 && first < last ? first : 0, last + 1];
}

export const WHOLE_SPAN = wholeSpan();

const threadOfMoment = moments.sample.map((sample) => samples.thread[sample]);
const momentsByThread = sortedByThread(
  moments.sample.map((_, moment) => moment),
  threadOfMoment,
);
const threadsInOrder = momentsByThread.map((moment) => threadOfMoment[moment]);

/** Bars that are too short for a few samples would show chance rather than load. @param {ProfileEvent} event */
export function shortestBar(event) {
  const count = Math.min(moments.weight.length, 101);
  const some = Float64Array.from({ length: count }, (_, at) => {
    return moments.weight[Math.floor((at * moments.weight.length) / count)];
  });
  return isTime(event) ? (SAMPLES_IN_BAR * some.sort()[count >> 1]) / 1000 : 0;
}

/** The bars of tracks, each worked out when it first comes into view. */
export class Bars {
  /** @type {Map<Track, Float64Array>} */
  known = new Map();

  /**
   * @param {ProfileEvent} event @param {Uint8Array | null} passing By set of labels.
   * @param {number} from @param {number} to @param {number} count Of bars in a track.
   */
  constructor(event, passing, from, to, count) {
    this.from = from;
    this.count = count;
    this.microseconds = (to - from) / count;
    this.isTime = isTime(event);
    const { metrics } = wallEvent?.metrics.includes(event.metrics[0]) ? wallEvent : event;
    this.partOf = samples.metric.map((metric, sample) => {
      if (!metrics.includes(metric)) return -1;
      const isWaiting =
        metric !== metrics[0] || (metrics === event.metrics && event.unit === "waiting");
      const isSelected =
        event.metrics.includes(metric) && (!passing || passing[samples.labels[sample]]);
      return 2 * Number(isWaiting) + Number(!isSelected);
    });
  }

  /** @param {Track} track */
  of(track) {
    let bars = this.known.get(track);
    if (bars) return bars;
    bars = new Float64Array(this.count * BAR_PARTS);
    if (track.kind === "all") {
      for (let moment = 0; moment < moments.sample.length; moment++) this.add(bars, moment);
    } else {
      for (const thread of track.threads) {
        const end = lowerBound(threadsInOrder, thread + 1);
        for (let at = lowerBound(threadsInOrder, thread); at < end; at++)
          this.add(bars, momentsByThread[at]);
      }
    }
    this.known.set(track, bars);
    return bars;
  }

  /** A sample of time is spread over the time before it. @param {Float64Array} bars @param {number} moment */
  add(bars, moment) {
    const part = this.partOf[moments.sample[moment]];
    const weight = moments.weight[moment];
    if (part < 0 || weight === 0) return;
    const end = (moments.microseconds[moment] - this.from) / this.microseconds;
    if (!this.isTime) {
      if (end >= 0 && end < this.count) bars[Math.floor(end) * BAR_PARTS + part] += weight;
      return;
    }
    const start = end - weight / 1000 / this.microseconds;
    for (let bar = Math.max(0, Math.floor(start)); bar < end && bar < this.count; bar++)
      bars[bar * BAR_PARTS + part] += Math.min(end, bar + 1) - Math.max(start, bar);
  }

  /** What fills a track's height: a thread's whole time, or else the highest bar. @param {Track} track */
  fullHeight(track) {
    if (this.isTime && track.kind === "thread") return 1;
    const bars = this.of(this.isTime ? track : tracks[0]);
    let most = 1;
    for (let at = 0; at < bars.length; at += BAR_PARTS)
      most = Math.max(most, bars[at] + bars[at + 1] + bars[at + 2] + bars[at + 3]);
    return most;
  }
}

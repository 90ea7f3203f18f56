// The rows of the timeline, and how busy each was over time.

import { isKnownThread, moments, profile, samples, wallEvent } from "./profile.js";
import { isTime } from "./text.js";

/**
 * @import { Interval } from "./address.js"
 * @import { ProfileEvent } from "./profile.js"
 * @typedef {{name: string, title: string, kind: "all" | "process" | "thread", threads: number[]}} Track
 */

/** A bar has so many parts: running, then waiting, each as selected and as not. */
export const BAR_PARTS = 4;
const SAMPLES_IN_BAR = 6;

function sortByThread() {
  const starts = new Int32Array(profile.threads.length + 1);
  for (const thread of samples.thread) starts[thread + 1]++;
  for (let thread = 1; thread < starts.length; thread++) starts[thread] += starts[thread - 1];
  const [sorted, free] = [new Int32Array(samples.thread.length), starts.slice()];
  for (let sample = 0; sample < sorted.length; sample++)
    sorted[free[samples.thread[sample]]++] = sample;
  return profile.threads.map((_, thread) => sorted.subarray(starts[thread], starts[thread + 1]));
}

/** Each thread's samples. */
const samplesOfThread = sortByThread();

/** The threads that have samples or calls, each process's together, the busiest first. */
function listTracks() {
  const callers = profile.probes.calls.filter(({ thread }) => isKnownThread(thread));
  const busy = new Map(callers.map(({ thread }) => [thread, 0]));
  const [running] = profile.events[profile.first_event].metrics;
  samplesOfThread.forEach((own, thread) => {
    let sum = 0;
    for (const sample of own) if (samples.metric[sample] === running) sum += samples.weight[sample];
    if (own.length > 0) busy.set(thread, sum);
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
  const first = moments.microseconds.reduce((least, time) => Math.min(least, time), Infinity);
  const last = moments.microseconds.reduce((most, time) => Math.max(most, time), 0);
  return [first > last / 10 && first < last ? first : 0, last + 1];
}

export const WHOLE_SPAN = wholeSpan();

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
    this.passing = passing;
    /** By metric, the part of a bar that it fills unless its labels fail; -1 if it is not drawn. */
    this.partOf = new Int8Array(1 + Math.max(...profile.events.flatMap((it) => it.metrics))).fill(
      -1,
    );
    for (const metric of metrics) {
      const isWaiting = metric !== metrics[0] || (!wallEvent && event.unit === "waiting");
      this.partOf[metric] = 2 * Number(isWaiting) + Number(!event.metrics.includes(metric));
    }
  }

  /** @param {Track} track */
  of(track) {
    let bars = this.known.get(track);
    if (bars) return bars;
    bars = new Float64Array(this.count * BAR_PARTS);
    if (track.kind === "all") this.addSamples(bars, null);
    else for (const thread of track.threads) this.addSamples(bars, samplesOfThread[thread]);
    this.known.set(track, bars);
    return bars;
  }

  /**
   * Time is spread over the span before its moment.
   * @param {Float64Array} bars @param {Int32Array | null} some Of the samples; null for all.
   */
  addSamples(bars, some) {
    const { passing, partOf, count, from, isTime } = this;
    const { metric, labels, firstMoment } = samples;
    const { microseconds, weight } = moments;
    const [scale, length] = [1 / this.microseconds, (some ?? metric).length];
    for (let position = 0; position < length; position++) {
      const sample = some ? some[position] : position;
      if (metric[sample] >= partOf.length || partOf[metric[sample]] < 0) continue;
      const part = partOf[metric[sample]] | (passing ? 1 - passing[labels[sample]] : 0);
      for (let at = firstMoment[sample]; at < firstMoment[sample + 1]; at++) {
        const end = (microseconds[at] - from) * scale;
        if (end < 0) continue;
        if (isTime) {
          const start = Math.max(0, end - weight[at] * 0.001 * scale);
          for (let bar = Math.min(start, count) | 0; bar < end && bar < count; bar++)
            bars[bar * BAR_PARTS + part] += Math.min(end, bar + 1) - Math.max(start, bar);
        } else if (end < count) {
          bars[(end | 0) * BAR_PARTS + part] += weight[at];
        }
      }
    }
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

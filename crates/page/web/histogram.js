// The histogram of a probe's calls, across which their durations are chosen.

import { onBrush, showBrush } from "./brush.js";
import { button, find, findAs, html } from "./dom.js";
import { probeNames, profile, remembering } from "./profile.js";
import { isWithin } from "./selection.js";
import { state, update } from "./state.js";
import { counted, digits, duration } from "./text.js";
import { CallFigures, chooseCalls } from "./timed.js";

/** @import { Interval, State } from "./address.js" */

const PERCENTILES = [50, 90, 99];

/** Bins that double in width. None parts a bucket of the profile. */
class LogScale {
  first = 0;

  /** @param {string} probe */
  constructor(probe) {
    const { buckets } = new CallFigures(profile.probes.calls.filter((it) => it.probe === probe));
    const [least, most] = [buckets.at(0), buckets.at(-1)].map((it) => Math.max(1, it?.[0] ?? 1));
    this.inOctave = most / least > 1000 ? 4 : 8;
    this.first = this.binOf(least) - 1;
    this.count = this.binOf(most) + 2;
  }

  /** With its fraction. @param {number} nanoseconds */
  positionOf(nanoseconds) {
    const octave = Math.floor(Math.log2(Math.max(1, nanoseconds)));
    return (octave + Math.max(1, nanoseconds) / 2 ** octave - 1) * this.inOctave - this.first;
  }

  /** @param {number} nanoseconds */
  binOf(nanoseconds) {
    return Math.floor(this.positionOf(nanoseconds));
  }

  /** @param {number} bin */
  startOf(bin) {
    const octaves = (bin + this.first) / this.inOctave;
    return Math.ceil(2 ** Math.floor(octaves) * (1 + octaves - Math.floor(octaves)));
  }

  /** @param {Interval | null} durations */
  sharesOf(durations) {
    const position = (/** @type {number} */ end) =>
      end < Infinity ? this.positionOf(end) : this.count;
    return durations?.map((end) => Math.max(0, position(end)) / this.count) ?? null;
  }

  /** An end that leaves no call out is open. @param {number} first @param {number} end @returns {Interval} */
  durationsOf(first, end) {
    return [
      first <= 1 ? 0 : this.startOf(first),
      end >= this.count - 1 ? Infinity : this.startOf(end),
    ];
  }
}

/** `at least 1.05 ms` @param {Interval} durations */
export function durationsInWords([least, most]) {
  if (most === Infinity) return least > 0 ? `at least ${duration(least)}` : "any time";
  return least > 0 ? `${duration(least)} to ${duration(most)}` : `under ${duration(most)}`;
}

export class Histogram {
  bins = find("#bins");
  list = findAs("#probe", HTMLSelectElement);
  scaleOf = remembering((/** @type {string} */ probe) => new LogScale(probe));
  figures = new CallFigures([]);

  drawBars = remembering(
    /** @param {string} probe @param {number[]} threads @param {State["labels"]} labels */
    (probe, threads, labels) => {
      const scale = this.scaleOf(probe);
      this.figures = new CallFigures(
        chooseCalls(threads, labels).filter((it) => it.probe === probe),
      );
      const counts = Array.from({ length: scale.count }, () => 0);
      for (const [nanoseconds, calls] of this.figures.buckets)
        counts[scale.binOf(nanoseconds)] += calls;
      const most = Math.max(1, ...counts);
      const bars = counts.map((calls, bin) => {
        const ends = [bin, bin + 1].map((edge) => duration(scale.startOf(edge)));
        const style = `--height:${(100 * Math.log1p(calls)) / Math.log1p(most)}%`;
        return html("i", { style, title: `${counted(calls, "call")} of ${ends.join(" to ")}` });
      });
      find("#bars").replaceChildren(...bars);
      const ticks = [1, 1, 1].map((_, third) => {
        const bin = Math.round((scale.count * (third + 0.15)) / 3);
        return html("span", { style: `left:${(100 * bin) / scale.count}%` }, [
          duration(scale.startOf(bin)),
        ]);
      });
      find("#duration-axis").replaceChildren(...ticks);
    },
  );

  constructor() {
    find("#histogram").hidden = probeNames.length === 0;
    this.list.append(...probeNames.map((name) => new Option(name, name)));
    this.list.addEventListener("change", () => update({ probe: this.list.value, durations: null }));
    const scale = () => this.scaleOf(state.probe);
    /** @param {number[]} ends */
    const durationsAt = ([from, to]) => {
      const first = Math.min(Math.round(from * scale().count), scale().count - 1);
      return scale().durationsOf(first, Math.max(first + 1, Math.round(to * scale().count)));
    };
    onBrush(this.bins, {
      edges: () => scale().sharesOf(state.durations),
      preview: (ends) => this.showDurations(durationsAt(ends)),
      choose: (ends) => update({ durations: durationsAt(ends) }),
      click: () => update({ durations: null }),
      cancel: () => this.showDurations(state.durations),
    });
    this.percentiles = PERCENTILES.map((percentile) => {
      const choose = () =>
        update({ durations: [this.figures.bucketAt(percentile / 100), Infinity] });
      return button([`p${percentile}`], choose);
    });
    find("#percentiles").append(...this.percentiles);
  }

  draw() {
    if (probeNames.length === 0) return;
    this.list.value = state.probe;
    this.drawBars(state.probe, state.threads, state.labels);
    this.showDurations(state.durations);
    this.percentiles.forEach((element, at) => {
      const share = PERCENTILES[at] / 100;
      element.title = `Choose the calls of ${duration(this.figures.quantile(share))} or more`;
      element.ariaPressed = `${`${state.durations}` === `${[this.figures.bucketAt(share), Infinity]}`}`;
      element.toggleAttribute("disabled", this.figures.timed === 0);
    });
  }

  /** @param {Interval | null} durations */
  showDurations(durations) {
    showBrush(this.bins, this.scaleOf(state.probe).sharesOf(durations));
    const within = this.figures.buckets.filter(([time]) => durations && isWithin(durations, time));
    const chosen = within.reduce((sum, [, calls]) => sum + calls, 0);
    const all =
      counted(this.figures.timed, "timed call") + (state.range ? " in the whole run" : "");
    find("#calls-chosen").textContent = durations ? `${digits(chosen)} of ${all}` : all;
  }
}

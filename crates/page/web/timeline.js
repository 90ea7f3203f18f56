// Draws a track for each thread, and chooses ranges and threads. Only the rows in view are made.

import { onBrush, showBrush } from "./brush.js";
import { legendEntry, themeColour } from "./colours.js";
import { blankCanvas, button, find, findAs, html, replaceKeepingFocus } from "./dom.js";
import { drawHeapSize } from "./heap.js";
import { HAS_TIMELINE, probeNames, remembering, wallEvent } from "./profile.js";
import { state, update } from "./state.js";
import { isTime, quantity } from "./text.js";
import { BAR_PARTS, Bars, shortestBar, tracks, WHOLE_SPAN } from "./tracks.js";

/**
 * @import { Interval } from "./address.js"
 * @import { ProfileEvent } from "./profile.js"
 * @import { Track } from "./tracks.js"
 * @import { View } from "./view.js"
 */

const TRACK_HEIGHT = tracks.length > 1 ? 20 : probeNames.length > 0 ? 60 : 44;
const BAR_WIDTH = 2;
const FEWEST_BARS = 120;
const TICK_DISTANCE = 90;

export class Timeline {
  scroller = find("#tracks");
  lanes = find("#lanes");
  boxes = ["#from", "#to"].map((id) => findAs(id, HTMLInputElement));
  bars = remembering((/** @type {ConstructorParameters<typeof Bars>} */ ...it) => new Bars(...it));
  /** @type {View | undefined} */
  view;

  revealChosen = remembering((/** @type {number[]} */ threads) => {
    const { scrollTop, clientHeight } = this.scroller;
    const chosen = new Set(threads);
    const tops = tracks.flatMap((track, row) =>
      isChosenTrack(track, chosen) ? [row * TRACK_HEIGHT] : [],
    );
    const isInView = (/** @type {number} */ top) =>
      top > scrollTop - TRACK_HEIGHT && top < scrollTop + clientHeight;
    if (tops.length > 0 && !tops.some(isInView))
      this.scroller.scrollTop = tops[0] - clientHeight / 2;
  });

  drawLegend = remembering((/** @type {ProfileEvent} */ event) => {
    const kinds = wallEvent?.metrics.includes(event.metrics[0])
      ? ["running", "waiting"]
      : [event.unit];
    const entries = kinds.map((kind) => {
      const colour = kind === "waiting" ? "var(--waiting)" : "var(--running)";
      return legendEntry(colour, isTime(event) ? kind : event.name);
    });
    find("#timeline .legend").replaceChildren(...entries);
  });

  constructor() {
    find("#timeline").hidden = !HAS_TIMELINE;
    find("#tracks > div").style.height = `${tracks.length * TRACK_HEIGHT}px`;
    this.scroller.style.height = `${Math.min(tracks.length, 6.5) * TRACK_HEIGHT}px`;
    this.scroller.addEventListener("scroll", () => this.paint());
    new ResizeObserver(() => this.paint()).observe(this.scroller);
    onBrush(this.lanes, {
      edges: () => this.positionsOf(state.range),
      preview: (ends) => this.showRange(this.rangeAt(ends)),
      choose: (ends) => update({ range: this.rangeAt(ends) }),
      click: () => update({ range: null }),
      cancel: () => this.showRange(state.range),
    });
    for (const box of this.boxes) box.addEventListener("change", () => this.readBoxes());
    find("#magnify").addEventListener("click", () => {
      update({ span: this.canMagnify() ? state.range : null });
    });
  }

  canMagnify() {
    return state.range !== null && `${state.range}` !== `${state.span}`;
  }

  /** The time that is shown. @returns {Interval} */
  span() {
    const [from, to] = state.span ?? WHOLE_SPAN;
    const span = [Math.max(from, WHOLE_SPAN[0]), Math.min(to, WHOLE_SPAN[1])];
    return span[0] < span[1] ? [span[0], span[1]] : WHOLE_SPAN;
  }

  /** @param {Interval | null} range */
  positionsOf(range) {
    const [from, to] = this.span();
    return range?.map((time) => (Math.min(time, WHOLE_SPAN[1]) - from) / (to - from)) ?? null;
  }

  /** In round figures, to within a pixel. @param {number[]} positions @returns {Interval | null} */
  rangeAt(positions) {
    const [start, end] = this.span();
    const step = 10 ** Math.max(0, Math.floor(Math.log10((end - start) / this.lanes.clientWidth)));
    const [from, to] = positions.map((at) => start + at * (end - start));
    return rangeOrNone(
      from <= WHOLE_SPAN[0] ? 0 : Math.round(from / step) * step,
      to >= WHOLE_SPAN[1] ? Infinity : Math.round(to / step) * step,
    );
  }

  readBoxes() {
    const [from, to] = this.boxes.map((box) => Math.round(box.valueAsNumber * 1e6));
    const [start, end] = [Math.max(0, from || 0), Number.isNaN(to) ? Infinity : to];
    // A start beyond the end is the first half of moving both.
    update({ range: rangeOrNone(start, start < end ? end : Infinity) });
  }

  /** @param {Interval | null} range */
  showRange(range) {
    showBrush(this.lanes, this.positionsOf(range));
    this.boxes.forEach((box, side) => {
      const time = range?.[side];
      box.value = time && Number.isFinite(time) ? `${time / 1e6}` : "";
      box.placeholder = `${Number((WHOLE_SPAN[side] / 1e6).toFixed(3))}`;
    });
  }

  /** @param {View} view */
  draw(view) {
    if (!HAS_TIMELINE) return;
    this.drawLegend(view.selection.event);
    this.view = view;
    const magnify = findAs("#magnify", HTMLButtonElement);
    magnify.disabled = !state.range && !state.span;
    magnify.textContent = state.span && !this.canMagnify() ? "Whole run" : "Magnify";
    this.revealChosen(state.threads);
    this.showRange(state.range);
    this.paint();
  }

  paint() {
    if (!this.view) return;
    const { selection, passing } = this.view;
    const { scrollTop, clientHeight } = this.scroller;
    const width = this.lanes.clientWidth;
    const [from, to] = this.span();
    const sampled = Math.max(FEWEST_BARS, (to - from) / shortestBar(selection.event));
    const count = Math.max(1, Math.floor(Math.min(width / BAR_WIDTH, sampled)));
    const bars = this.bars(selection.event, passing, from, to, count);
    const context = blankCanvas(findAs("#lanes canvas", HTMLCanvasElement), width, clientHeight);
    const colours = ["running", "waiting", "page"].map(themeColour);
    const chosen = new Set(state.threads);
    const first = Math.floor(scrollTop / TRACK_HEIGHT);
    const inView = tracks.slice(first, Math.ceil((scrollTop + clientHeight) / TRACK_HEIGHT));
    inView.forEach((track, row) => {
      const bottom = (first + row + 1) * TRACK_HEIGHT - scrollTop - 1;
      const height = TRACK_HEIGHT - 2;
      const isLeftOut = chosen.size > 0 && !track.threads.every((thread) => chosen.has(thread));
      context.globalAlpha = 1;
      context.fillStyle = colours[2];
      context.fillRect(0, bottom - height, width, height);
      const [weights, full] = [bars.of(track), bars.fullHeight(track)];
      const levels = new Float64Array(count);
      for (let part = 0; part < BAR_PARTS; part++) {
        context.fillStyle = colours[part >> 1];
        context.globalAlpha = isLeftOut || part % 2 ? 0.35 : 1;
        context.beginPath();
        for (let bar = 0; bar < count; bar++) {
          const weight = weights[bar * BAR_PARTS + part];
          if (weight === 0) continue;
          const top = Math.min(height, levels[bar] + Math.max(1, (height * weight) / full));
          const [left, right] = [bar, bar + 1].map((edge) => Math.round((edge * width) / count));
          context.rect(left, bottom - top, right - left, top - levels[bar]);
          levels[bar] = top;
        }
        context.fill();
      }
    });
    // The rows just out of view are there for Tab to reach.
    const start = Math.max(0, first - 1);
    const labels = tracks.slice(start, first + inView.length + 1);
    const elements = labels.map((track, row) => this.label(track, start + row, chosen));
    replaceKeepingFocus(find("#track-names"), elements, "data-track");
    this.drawAxis(width);
    drawHeapSize([from, to], width);
  }

  /** @param {Track} track @param {number} row @param {Set<number>} chosen */
  label(track, row, chosen) {
    const { event, ofThread } = /** @type {View} */ (this.view).selection;
    const weight = track.threads.reduce((sum, thread) => sum + ofThread[thread], 0);
    const texts = [
      html("span", {}, [track.name]),
      html("span", { class: "dim" }, [quantity(event, weight)]),
    ];
    /** @param {MouseEvent} click */
    const choose = (click) => chooseTrack(track, click.ctrlKey || click.metaKey || click.shiftKey);
    return button(texts, choose, {
      class: track.kind,
      title: `${track.name}\n${track.title}`.trim(),
      style: `top:${row * TRACK_HEIGHT}px;height:${TRACK_HEIGHT}px`,
      "data-track": row,
      "aria-pressed": `${isChosenTrack(track, chosen)}`,
    });
  }

  /** @param {number} width */
  drawAxis(width) {
    const [from, to] = this.span();
    const least = Math.max(1, ((to - from) * TICK_DISTANCE) / Math.max(width, 1));
    const power = 10 ** Math.floor(Math.log10(least));
    const step = power * ([1, 2, 5].find((factor) => power * factor >= least) ?? 10);
    const ticks = [];
    for (let time = Math.ceil(from / step) * step; time < to - least / 2; time += step) {
      const style = `left:${(100 * (time - from)) / (to - from)}%`;
      ticks.push(html("span", { style }, [`${time / 1e6} s`]));
    }
    const axis = find("#time-axis");
    axis.style.width = `${width}px`;
    axis.replaceChildren(...ticks);
  }
}

/** @param {number} from @param {number} to @returns {Interval | null} */
function rangeOrNone(from, to) {
  return from < to && (from > 0 || to < Infinity) ? [from, to] : null;
}

/** @param {Track} track @param {Set<number>} chosen */
function isChosenTrack(track, chosen) {
  return track.kind !== "all" && track.threads.every((thread) => chosen.has(thread));
}

/** A second click lets go of it. @param {Track} track @param {boolean} keepsOthers */
function chooseTrack(track, keepsOthers) {
  const own = new Set(track.threads);
  const others = state.threads.filter((thread) => !own.has(thread));
  const wasChosen = isChosenTrack(track, new Set(state.threads));
  if (track.kind === "all") update({ threads: [] });
  else if (keepsOthers) update({ threads: wasChosen ? others : [...others, ...own] });
  else update({ threads: wasChosen && others.length === 0 ? [] : track.threads });
}

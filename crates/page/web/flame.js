// Draws the flame graph on a canvas the size of its window, and moves about in it.

import { find, findAs, html } from "./dom.js";
import { amount, functions, percent, profile, shorten, TOTAL_MARK } from "./profile.js";
import { Stacks } from "./stacks.js";

/** @import { Frame, Shape } from "./stacks.js" */

const ROW_HEIGHT = 19;
const CHARACTER_WIDTH = 6.8;
const COUNTING_HUE = 265;
const LIBRARY_HUES = [38, 200, 170, 75, 225, 340];

/** @param {number} hue @param {string} text */
function addToLegend(hue, text) {
  const swatch = html("i", { style: `background:hsl(${hue} 70% 60%)` });
  find("#legend").append(html("span", {}, [swatch, text]));
}

/** The modules, those with the most time of their own first. */
function busiestModules() {
  const weights = profile.modules.map(() => 0);
  for (const [id, own] of profile.views[0].rows) {
    const { moduleIndex, kind } = functions[id];
    if (moduleIndex !== null && kind !== "counting") weights[moduleIndex] += own;
  }
  return [...weights.keys()].sort((a, b) => weights[b] - weights[a]);
}

/** Gives each module a hue, and shows the main ones in the legend. */
function moduleHues() {
  const busiest = busiestModules();
  const libraries = busiest.filter((index) => profile.modules[index][1] === "library");
  const hues = profile.modules.map(([, kind], index) => {
    if (kind !== "library") return kind === "kernel" ? 105 : 14;
    return LIBRARY_HUES[libraries.indexOf(index) % LIBRARY_HUES.length];
  });
  for (const index of busiest.slice(0, 4)) addToLegend(hues[index], profile.modules[index][0]);
  if (functions.some(({ kind }) => kind === "counting"))
    addToLegend(COUNTING_HUE, "counting calls");
  return hues;
}

export class Flame {
  scroller = find("#flame");
  canvas = findAs("#flame canvas", HTMLCanvasElement);
  hues = moduleHues();
  /** @type {{frame: Frame, left: number, width: number}[]} */
  placed = [];
  /** @type {boolean[] | null} */
  matches = null;
  chosen = -1;

  /** @param {Shape} shape @param {(id: number) => void} choose */
  constructor(shape, choose) {
    this.choose = choose;
    this.stacks = new Stacks(shape);
    this.zoomed = this.cursor = this.stacks.root;
    new ResizeObserver(() => this.place()).observe(this.scroller);
    this.scroller.addEventListener("scroll", () => this.draw());
    this.scroller.addEventListener("keydown", (event) => this.onKey(event));
    this.canvas.addEventListener("mousemove", (event) => this.describe(this.frameAt(event)));
    this.canvas.addEventListener("mouseleave", () => this.describe());
    this.canvas.addEventListener("click", (event) => {
      const frame = this.frameAt(event);
      if (frame) this.zoom(frame);
    });
  }

  /** @param {Shape} shape */
  reshape(shape) {
    this.stacks = new Stacks(shape);
    this.zoom(this.stacks.root);
  }

  /** @param {Frame} frame */
  zoom(frame) {
    this.zoomed = frame;
    this.place();
    this.moveTo(frame);
  }

  /** @param {Frame} frame */
  moveTo(frame) {
    this.cursor = frame;
    const top = frame.depth * ROW_HEIGHT;
    const least = top + 3 * ROW_HEIGHT - this.scroller.clientHeight;
    this.scroller.scrollTop = Math.min(Math.max(this.scroller.scrollTop, least), top);
    if (frame.id >= 0) this.choose(frame.id);
    this.describe();
    this.draw();
  }

  /** Finds the frames that are at least a pixel wide. */
  place() {
    const width = this.scroller.clientWidth;
    const scale = width / (this.zoomed.total || 1);
    this.placed = [{ frame: this.zoomed, left: 0, width }];
    let depth = 0;
    for (let { frame, left } of this.placed) {
      depth = frame.depth;
      for (const child of this.stacks.children(frame)) {
        if (child.total * scale < 1) break;
        this.placed.push({ frame: child, left, width: child.total * scale });
        left += child.total * scale;
      }
    }
    for (let frame = this.zoomed.parent; frame; frame = frame.parent) {
      this.placed.push({ frame, left: 0, width });
    }
    find("#flame > div").style.height = `${(depth + 1) * ROW_HEIGHT}px`;
    findAs("#reset", HTMLButtonElement).disabled = this.zoomed === this.stacks.root;
    this.draw();
  }

  draw() {
    const { clientWidth, clientHeight, scrollTop } = this.scroller;
    const context = this.canvas.getContext("2d");
    if (!context) return;
    this.canvas.width = clientWidth * devicePixelRatio;
    this.canvas.height = clientHeight * devicePixelRatio;
    this.canvas.style.cssText = `width:${clientWidth}px;height:${clientHeight}px`;
    context.scale(devicePixelRatio, devicePixelRatio);
    const ink = getComputedStyle(this.scroller).color;
    const isDark = Number(ink.match(/\d+/)) > 128;
    for (const { frame, left, width } of this.placed) {
      const top = frame.depth * ROW_HEIGHT - scrollTop;
      if (top < -ROW_HEIGHT || top > clientHeight) continue;
      const inner = Math.max(width - 1, 0.7);
      context.globalAlpha = frame.depth < this.zoomed.depth ? 0.55 : 1;
      context.fillStyle = this.colour(frame, isDark);
      context.fillRect(left, top, inner, ROW_HEIGHT - 1);
      context.fillStyle = context.strokeStyle = ink;
      const isCursor = frame === this.cursor && frame !== this.stacks.root;
      if (isCursor || (width > 6 && functions[frame.id]?.row === this.chosen)) {
        context.lineWidth = isCursor ? 2 : 1;
        context.strokeRect(left + 0.5, top + 0.5, inner - 1, ROW_HEIGHT - 2);
      }
      if (width < 28) continue;
      const style = functions[frame.id]?.kind === "inlined" ? "italic " : "";
      context.font = `${style}12px system-ui, sans-serif`;
      const text = (frame.id < 0 ? "" : TOTAL_MARK) + frame.name;
      const room = Math.floor((width - 8) / CHARACTER_WIDTH);
      context.fillText(shorten(text, room), left + 4, top + 13, width - 8);
    }
  }

  /** @param {Frame} frame @param {boolean} isDark */
  colour(frame, isDark) {
    const { kind = "unknown", moduleIndex = null } = functions[frame.id] ?? {};
    if (this.matches?.[frame.id]) return isDark ? "#a21caf" : "#ee9cfb";
    if (this.matches || kind === "unknown") return isDark ? "#363b46" : "#e0e3e9";
    const hue =
      kind === "counting" ? COUNTING_HUE : moduleIndex === null ? 28 : this.hues[moduleIndex];
    const variation = ((frame.id * 37) % 17) - 8;
    const pale = kind === "inlined" ? 10 : 0;
    return isDark
      ? `hsl(${hue + variation} ${58 - pale}% ${32 - pale + variation / 3}%)`
      : `hsl(${hue + variation} 80% ${73 + pale + variation / 2}%)`;
  }

  /** @param {MouseEvent} event */
  frameAt({ offsetX, offsetY }) {
    const depth = Math.floor((offsetY + this.scroller.scrollTop) / ROW_HEIGHT);
    return this.placed.find(({ frame, left, width }) => {
      return frame.depth === depth && left <= offsetX && offsetX < left + width;
    })?.frame;
  }

  describe(frame = this.cursor) {
    const { kind = "", module = "" } = functions[frame.id] ?? {};
    const inZoom = this.zoomed.parent && frame.depth > this.zoomed.depth;
    const parts = [
      (frame.id < 0 ? "" : TOTAL_MARK) + amount(frame.total),
      inZoom ? `${percent(frame.total, this.zoomed.total)} of the zoom` : "",
      frame.name + (kind === "inlined" ? " (inlined)" : ""),
      module,
    ];
    find("#status").textContent = parts.filter(Boolean).join(" · ");
  }

  /** @param {KeyboardEvent} event */
  onKey(event) {
    const { cursor } = this;
    const row = this.placed.filter(({ frame }) => frame.depth === cursor.depth);
    const position = row.findIndex(({ frame }) => frame === cursor);
    /** @type {Record<string, Frame | null | undefined>} */
    const targets = {
      ArrowUp: cursor.parent,
      ArrowDown: this.placed.find(({ frame }) => frame.parent === cursor)?.frame,
      ArrowLeft: row[position - 1]?.frame,
      ArrowRight: row[position + 1]?.frame,
      Enter: cursor,
      Escape: this.stacks.root,
    };
    if (!(event.key in targets)) return;
    event.preventDefault();
    const target = targets[event.key];
    if (target && event.key.startsWith("Arrow")) this.moveTo(target);
    else if (target) this.zoom(target);
  }
}

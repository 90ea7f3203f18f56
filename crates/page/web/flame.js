// Draws the flame graph on a canvas the size of its window, and moves about in it.

import { NO_ZOOM } from "./address.js";
import { frameColour, isDark, legendEntry, moduleLegend, themeColour } from "./colours.js";
import { blankCanvas, button, find, findAs, html } from "./dom.js";
import { Frames } from "./frames.js";
import { functions, profile, remembering, wallEvent } from "./profile.js";
import { stacksByThread } from "./selection.js";
import { state, update } from "./state.js";
import { dotted, fittingName, percent, TOTAL_MARK, textWidth } from "./text.js";
import { amount } from "./view.js";
import { isZoomed, topEnd, visibleZoom } from "./zoom.js";

/**
 * @import { Zoom } from "./address.js"
 * @import { Frame } from "./frames.js"
 * @import { View } from "./view.js"
 */

const ROW_HEIGHT = 19;
const FRAME_FONT = "12px system-ui, sans-serif";
/** Of each end of the zoom. */
const MOST_CRUMBS = 3;

export class Flame {
  scroller = find("#flame");
  canvas = findAs("#flame canvas", HTMLCanvasElement);
  visibleZoom = remembering(visibleZoom);
  stacksByThread = remembering(stacksByThread);
  framesOf = remembering(
    (/** @type {ConstructorParameters<typeof Frames>} */ ...it) => new Frames(...it),
  );
  wholeOf = remembering((/** @type {Frame} */ frame) => this.frames.wholeOf(frame));
  /** The frames that are at least a pixel wide, row by row. @type {{frame: Frame, left: number, width: number}[]} */
  placed = [];
  placedWidth = 0;

  /** @param {View} view */
  constructor(view) {
    this.view = view;
    this.frames = this.framesIn(view);
    /** Where the arrow keys are. */
    this.cursor = this.frames.zoomed;
    this.scroller.addEventListener("scroll", () => this.paint());
    this.scroller.addEventListener("keydown", (event) => this.onKey(event));
    this.canvas.addEventListener("mousemove", (event) => this.describe(this.frameAt(event)));
    this.canvas.addEventListener("mouseleave", () => this.describe());
    this.canvas.addEventListener("click", (event) => this.zoomTo(this.frameAt(event)));
    find("#reset").addEventListener("click", () => update({ zoom: NO_ZOOM }));
  }

  /** @param {View} view */
  framesIn({ selection, state: { zoom, inverted, inline, byThread } }) {
    const visible = this.visibleZoom(zoom, inline, byThread);
    const stacks = byThread ? this.stacksByThread(selection) : selection.drawn;
    return this.framesOf(stacks, visible, inverted, inline, byThread);
  }

  /** @param {View} view */
  draw(view) {
    const frames = this.framesIn(view);
    const isNew = frames !== this.frames || this.placed.length === 0;
    [this.view, this.frames] = [view, frames];
    if (isNew || this.placedWidth !== this.scroller.clientWidth) this.place();
    if (isNew) {
      this.cursor = frames.zoomed;
      const top = frames.zoomed.depth * ROW_HEIGHT;
      this.scroller.scrollTop = top < this.scroller.clientHeight / 2 ? 0 : top - 2 * ROW_HEIGHT;
      this.drawCrumbs();
      const waiting =
        view.selection.event === wallEvent ? [legendEntry("var(--waiting)", "waiting")] : [];
      find("#legend").replaceChildren(...moduleLegend(), ...waiting);
    }
    this.describe();
    this.paint();
  }

  /** @param {Frame | undefined} frame */
  zoomTo(frame) {
    if (frame)
      update({ zoom: this.frames.zoomTo(frame), chosen: frame.id < 0 ? state.chosen : frame.id });
  }

  place() {
    const { root } = this.frames;
    this.placedWidth = this.scroller.clientWidth;
    const scale = this.placedWidth / (root.total || 1);
    this.placed = [{ frame: root, left: 0, width: this.placedWidth }];
    let depth = 0;
    for (let { frame, left } of this.placed) {
      depth = frame.depth;
      for (const child of this.frames.children(frame)) {
        if (child.total * scale < 1) break;
        this.placed.push({ frame: child, left, width: child.total * scale });
        left += child.total * scale;
      }
    }
    find("#flame > div").style.height = `${(depth + 1) * ROW_HEIGHT}px`;
  }

  /** The zoom in words, each frame of it a way back. */
  drawCrumbs() {
    const { zoom } = this.frames;
    /** @param {string} text @param {Zoom} target */
    const crumb = (text, target) =>
      button([text], () => update({ zoom: target }), { class: "link" });
    /** @param {"outer" | "inner"} end @param {string} opening @param {string} joint */
    const crumbsOf = (end, opening, joint) => {
      const { frames, inline } = zoom[end];
      const skipped = Math.max(0, frames.length - MOST_CRUMBS);
      return frames.slice(skipped).flatMap((id, at) => {
        const path = { frames: frames.slice(0, skipped + at + 1), inline };
        const before = at > 0 ? joint : opening + (skipped > 0 ? ` … ${joint}` : "");
        const link = crumb(functions[id].ownName, { ...zoom, [end]: path });
        link.title = functions[id].name;
        return [html("span", { class: "dim" }, [` ${before} `]), link];
      });
    };
    const { name } = profile.threads[zoom.thread] ?? {};
    find("#crumbs").replaceChildren(
      ...(name ? [crumb(name, { ...NO_ZOOM, thread: zoom.thread })] : []),
      ...crumbsOf("outer", "under", "›"),
      ...crumbsOf("inner", "ending in", "‹"),
    );
    findAs("#reset", HTMLButtonElement).disabled = !isZoomed(zoom);
  }

  paint() {
    const { clientWidth, clientHeight, scrollTop } = this.scroller;
    const context = blankCanvas(this.canvas, clientWidth, clientHeight);
    const [ink, waiting, dark] = [themeColour("text"), themeColour("waiting"), isDark()];
    for (const { frame, left, width } of this.placed) {
      const top = frame.depth * ROW_HEIGHT - scrollTop;
      if (top < -ROW_HEIGHT || top > clientHeight) continue;
      const inner = Math.max(width - 1, 0.7);
      const isAboveZoom = frame.depth < this.frames.zoomed.depth;
      context.globalAlpha = isAboveZoom ? 0.55 : 1;
      context.fillStyle = frameColour(frame.id, this.view.matches, dark);
      context.fillRect(left, top, inner, ROW_HEIGHT - 1);
      if (frame.waiting > 0 && !isAboveZoom && !this.view.matches) {
        context.fillStyle = waiting;
        // A rim of the frame's own colour shows where it begins.
        context.fillRect(left, top + 3, (inner * frame.waiting) / frame.total, ROW_HEIGHT - 4);
      }
      context.fillStyle = context.strokeStyle = ink;
      const isCursor = frame === this.cursor && frame.parent !== null;
      if (
        isCursor ||
        (width > 6 && frame.id >= 0 && functions[frame.id].row === this.view.chosen)
      ) {
        context.lineWidth = isCursor ? 2 : 1;
        context.strokeRect(left + 0.5, top + 0.5, inner - 1, ROW_HEIGHT - 2);
      }
      if (width < 28) continue;
      context.font = (functions[frame.id]?.kind === "inlined" ? "italic " : "") + FRAME_FONT;
      context.fillText(this.label(frame, width - 8), left + 4, top + 13, width - 8);
    }
    if (this.frames.root.total > 0) return;
    context.fillStyle = themeColour("dim");
    const where = isZoomed(this.frames.zoom) ? "in this zoom; Escape goes out" : "to draw";
    context.fillText(`There are no samples ${where}.`, 8, 2 * ROW_HEIGHT);
  }

  /** Of the root or a thread. @param {Frame} frame */
  title(frame) {
    if (frame.parent) return profile.threads[frame.thread].name;
    const { zoom, inverted } = this.frames;
    const id = zoom[topEnd(!inverted)].frames[inverted ? zoom.outer.frames.length - 1 : 0];
    const all = this.view.selection.isSliced ? "the selection" : "all";
    return id === undefined
      ? all
      : `${all} ${inverted ? "under" : "ending in"} ${functions[id].ownName}`;
  }

  /** Where no form of the name fits, the function's own name is the last to go. @param {Frame} frame @param {number} room */
  label(frame, room) {
    let text =
      frame.id < 0 ? this.title(frame) : TOTAL_MARK + fittingName(frame.id, room, FRAME_FONT);
    if (frame.id >= 0 && textWidth(text, FRAME_FONT) > room)
      text = TOTAL_MARK + functions[frame.id].ownName;
    const width = textWidth(text, FRAME_FONT);
    return width <= room
      ? text
      : `${text.slice(0, Math.max(1, (text.length * (room - 10)) / width))}…`;
  }

  /** @param {MouseEvent} event */
  frameAt({ offsetX, offsetY }) {
    const depth = Math.floor((offsetY + this.scroller.scrollTop) / ROW_HEIGHT);
    return this.placed.find(({ frame, left, width }) => {
      return frame.depth === depth && left <= offsetX && offsetX < left + width;
    })?.frame;
  }

  describe(frame = this.cursor) {
    const { kind = "", module = "", name = "" } = functions[frame.id] ?? {};
    const { zoom, zoomed, root } = this.frames;
    const { total, waiting } = isZoomed(zoom) ? this.wholeOf(frame) : frame;
    const status = find("#status");
    const room = status.clientWidth - 420;
    status.textContent = dotted([
      (frame.id < 0 ? "" : TOTAL_MARK) + amount(this.view.selection, total),
      isZoomed(zoom) && frame.depth > zoomed.depth && `${percent(total, root.total)} of the zoom`,
      waiting > 0 && `${percent(waiting, total)} of it waiting`,
      frame.id < 0
        ? this.title(frame)
        : fittingName(frame.id, room) + (kind === "inlined" ? " (inlined)" : ""),
      module,
    ]);
    this.canvas.title = name;
  }

  /** @param {KeyboardEvent} event */
  onKey(event) {
    if (event.altKey || event.metaKey || event.ctrlKey) return;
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
    };
    if (!(event.key in targets)) return;
    event.preventDefault();
    const target = targets[event.key];
    if (event.key === "Enter") this.zoomTo(cursor);
    else if (target) this.moveTo(target);
  }

  /** @param {Frame} frame */
  moveTo(frame) {
    this.cursor = frame;
    const top = frame.depth * ROW_HEIGHT;
    const least = top + 3 * ROW_HEIGHT - this.scroller.clientHeight;
    this.scroller.scrollTop = Math.min(Math.max(this.scroller.scrollTop, least), top);
    update(frame.id < 0 ? {} : { chosen: frame.id }, "move");
  }
}

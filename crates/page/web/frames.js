// The frames of the flame graph. A frame's children are worked out when they are first drawn, so
// the cost follows what is on the screen rather than the number of stacks.

import { NO_PATH } from "./address.js";
import { functions, lowerBound, tree } from "./profile.js";
import { stacksInZoom, topEnd } from "./zoom.js";

/**
 * @import { Zoom } from "./address.js"
 * @import { Stacks } from "./selection.js"
 *
 * @typedef {object} Frame
 * @property {number} id A function; -1 for the root and for threads.
 * @property {number} thread The one that it is under, or -1.
 * @property {Frame | null} parent
 * @property {number} depth
 * @property {number} total
 * @property {number} waiting
 * @property {number[]} runs In threes: a node, and the start and end of the stacks that pass it.
 * When inverted, the node is the caller.
 * @property {Frame[]} [children] Heaviest first.
 */

export class Frames {
  /**
   * @param {Stacks} stacks @param {Zoom} zoom
   * @param {boolean} inverted @param {boolean} inline @param {boolean} byThread
   */
  constructor(stacks, zoom, inverted, inline, byThread) {
    this.stacks = stacks;
    this.zoom = zoom;
    this.inverted = inverted;
    this.inline = inline;
    this.byThread = byThread;
    this.kept = stacksInZoom(stacks, zoom);

    const { kept } = this;
    this.leaves = new Int32Array(kept.length);
    /** The weights before each of the kept stacks. */
    this.before = new Float64Array(kept.length + 1);
    this.waitingBefore = new Float64Array(kept.length + 1);
    for (let at = 0; at < kept.length; at++) {
      this.leaves[at] = stacks.node[kept[at]];
      this.before[at + 1] = this.before[at] + stacks.weight[kept[at]];
      this.waitingBefore[at + 1] = this.waitingBefore[at] + stacks.waiting[kept[at]];
    }
    this.root = newFrame(null, -1, -1);
    this.addRun(this.root, 0, 0, this.kept.length);
    this.zoomed = this.findZoomed();
  }

  /** @param {Frame} frame @param {number} node @param {number} start @param {number} end */
  addRun(frame, node, start, end) {
    frame.runs.push(node, start, end);
    frame.total += this.before[end] - this.before[start];
    frame.waiting += this.waitingBefore[end] - this.waitingBefore[start];
  }

  /** @param {Frame} frame */
  children(frame) {
    if (!frame.children) {
      const isSplit = this.byThread && frame === this.root;
      frame.children = isSplit ? this.threadFrames() : this.functionFrames(frame);
      frame.children.sort((a, b) => b.total - a.total);
      frame.runs = [];
    }
    return frame.children;
  }

  threadFrames() {
    const { kept, stacks } = this;
    const frames = [];
    for (let start = 0; start < kept.length; ) {
      const thread = stacks.thread[kept[start]];
      const end = lowerBound(kept, lowerBound(stacks.thread, thread + 1, 0, stacks.length), start);
      frames.push(newFrame(this.root, -1, thread));
      this.addRun(frames[frames.length - 1], 0, start, end);
      start = end;
    }
    return frames;
  }

  /** @param {Frame} frame */
  functionFrames(frame) {
    const { leaves, inline } = this;
    /** @type {Map<number, Frame>} */
    const found = new Map();
    /** @param {number} id @param {number} node @param {number} start @param {number} end */
    const add = (id, node, start, end) => {
      let child = found.get(id);
      if (!child) {
        child = newFrame(frame, id, frame.thread);
        found.set(id, child);
      }
      this.addRun(child, node, start, end);
    };
    /** @param {number} node @param {number} start @param {number} end */
    const addCaller = (node, start, end) => {
      const shown = inline ? node : tree.host[node];
      if (shown > 0) add(tree.id[shown], tree.parent[shown], start, end);
    };
    /** @param {number} node @param {number} first @param {number} end */
    const addCallees = (node, first, end) => {
      let child = node + 1;
      for (let start = lowerBound(leaves, child, first, end); start < end; ) {
        while (tree.end[child] <= leaves[start]) child = tree.end[child];
        const next = lowerBound(leaves, tree.end[child], start, end);
        if (inline || tree.host[child] === child) add(tree.id[child], child, start, next);
        else addCallees(child, start, next);
        start = next;
      }
    };
    for (let at = 0; at < frame.runs.length; at += 3) {
      const [node, start, end] = [frame.runs[at], frame.runs[at + 1], frame.runs[at + 2]];
      if (!this.inverted) addCallees(node, start, end);
      else if (frame.id >= 0) addCaller(node, start, end);
      else for (let stack = start; stack < end; stack++) addCaller(leaves[stack], stack, stack + 1);
    }
    return [...found.values()];
  }

  /** The last frame of the zoom's path. Newly shown inline frames may part the path before that. */
  findZoomed() {
    const path = this.zoom[topEnd(this.inverted)];
    let frame = this.root;
    if (this.zoom.thread >= 0) frame = this.children(frame)[0] ?? frame;
    for (let matched = 0; matched < path.frames.length; ) {
      const [child] = this.children(frame);
      if (!child || child.total < frame.total) break;
      if (child.id >= 0 && (path.inline || functions[child.id].kind !== "inlined")) matched++;
      frame = child;
    }
    return frame;
  }

  /** The zoom that a click on a frame asks for. @param {Frame} frame @returns {Zoom} */
  zoomTo(frame) {
    const frames = [];
    for (let above = frame; above.parent && above.id >= 0; above = above.parent)
      frames.push(above.id);
    const path = frame.id < 0 ? NO_PATH : { frames: frames.reverse(), inline: this.inline };
    return { ...this.zoom, [topEnd(this.inverted)]: path, thread: frame.thread };
  }

  /** A frame above the zoom stands for more than is drawn beneath it. @param {Frame} frame */
  wholeOf(frame) {
    if (frame.depth > this.zoomed.depth) return frame;
    const whole = { total: 0, waiting: 0 };
    for (const at of stacksInZoom(this.stacks, this.zoomTo(frame))) {
      whole.total += this.stacks.weight[at];
      whole.waiting += this.stacks.waiting[at];
    }
    return whole;
  }
}

/** @param {Frame | null} parent @param {number} id @param {number} thread @returns {Frame} */
function newFrame(parent, id, thread) {
  const depth = parent ? parent.depth + 1 : 0;
  return { id, thread, parent, depth, total: 0, waiting: 0, runs: [], children: undefined };
}

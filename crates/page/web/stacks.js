// The frames of the flame graph. A frame's children are worked out when they are first drawn, so
// the cost follows what is on the screen rather than the number of stacks.

import { functions, profile } from "./profile.js";

/**
 * @typedef {object} Frame
 * @property {number} id A function; -1 for the root and for threads.
 * @property {string} name
 * @property {Frame | null} parent
 * @property {number} depth
 * @property {number} total
 * @property {number[]} nodes The tree's nodes that it merges; when inverted, their callers.
 * @property {number[]} weights When inverted, what each of `nodes` stands for.
 * @property {Frame[]} [children] Heaviest first.
 *
 * @typedef {{inline: boolean, inverted: boolean, thread: string}} Shape `thread` is "all",
 * "apart" or an index.
 */

/** @param {Frame | null} parent @param {number} id @param {string} name @returns {Frame} */
function newFrame(parent, id, name) {
  return {
    id,
    name,
    parent,
    depth: parent ? parent.depth + 1 : 0,
    total: 0,
    nodes: [],
    weights: [],
  };
}

export class Stacks {
  /** @param {Shape} shape */
  constructor(shape) {
    const { back, label } = profile.tree;
    const column = () => new Int32Array(back.length).fill(-1);
    this.shape = shape;
    this.parents = column();
    this.threads = column();
    this.firstChild = column();
    this.nextSibling = column();
    this.own = new Float64Array(back.length);
    /** The node that stands for each one: itself, or what a hidden inlined frame is part of. */
    const shown = column();
    back.forEach((distance, node) => {
      const parent = distance === 0 ? -1 : shown[node - distance];
      const hidden = parent >= 0 && !shape.inline && functions[label[node]].kind === "inlined";
      shown[node] = hidden ? parent : node;
      this.parents[node] = parent;
      this.threads[node] = parent < 0 ? label[node] : this.threads[parent];
      if (this.holdsThread(this.threads[node])) this.own[shown[node]] += profile.tree.own[node];
    });
    this.totals = this.own.slice();
    for (let node = back.length - 1; node >= 0; node--) {
      const parent = this.parents[node];
      if (parent < 0 || this.totals[node] === 0) continue;
      this.totals[parent] += this.totals[node];
      this.nextSibling[node] = this.firstChild[parent];
      this.firstChild[parent] = node;
    }
    this.root = this.makeRoot();
  }

  /** @param {number} thread */
  holdsThread(thread) {
    return ["all", "apart"].includes(this.shape.thread) || Number(this.shape.thread) === thread;
  }

  makeRoot() {
    const root = newFrame(null, -1, profile.threads[Number(this.shape.thread)] ?? "all");
    (this.shape.inverted ? this.own : this.totals).forEach((weight, node) => {
      if (weight > 0 && (this.shape.inverted || this.parents[node] < 0)) {
        root.nodes.push(node);
        root.weights.push(weight);
        root.total += weight;
      }
    });
    return root;
  }

  /** @param {Frame} frame */
  children(frame) {
    frame.children ??= this.expand(frame).sort((a, b) => b.total - a.total);
    return frame.children;
  }

  /** @param {Frame} frame */
  expand(frame) {
    const { label } = profile.tree;
    const byThread = frame === this.root && this.shape.thread === "apart";
    /** @type {Map<number, Frame>} */
    const found = new Map();
    /** @param {number} key @param {number} node @param {number} weight */
    const add = (key, node, weight) => {
      let child = found.get(key);
      if (!child) {
        const name = byThread ? profile.threads[key] : functions[key].name;
        child = newFrame(frame, byThread ? -1 : key, name);
        found.set(key, child);
      }
      child.nodes.push(node);
      child.weights.push(weight);
      child.total += weight;
    };
    frame.nodes.forEach((node, position) => {
      if (byThread) {
        add(this.threads[node], node, frame.weights[position]);
      } else if (!this.shape.inverted) {
        for (let child = this.firstChild[node]; child >= 0; child = this.nextSibling[child]) {
          add(label[child], child, this.totals[child]);
        }
      } else if (this.parents[node] >= 0) {
        add(label[node], this.parents[node], frame.weights[position]);
      }
    });
    return [...found.values()];
  }

  /** The weight of the stacks that hold a matching function. @param {boolean[]} matches */
  weightHolding(matches) {
    const holds = new Uint8Array(this.parents.length);
    let weight = 0;
    this.parents.forEach((parent, node) => {
      if (parent < 0 || this.totals[node] === 0) return;
      holds[node] = holds[parent] || Number(matches[profile.tree.label[node]]);
      if (holds[node]) weight += this.own[node];
    });
    return weight;
  }
}

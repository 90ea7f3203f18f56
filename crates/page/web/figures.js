// Adds the selected stacks up by function, by call and by line.
//
// Whatever recurs in a stack gains that stack's weight once. The nodes being in depth-first order,
// it is enough to note up to which node it is covered already.

import { functions, profile, tree } from "./profile.js";

/**
 * @import { Index, Line } from "./profile.js"
 * @import { Selection, Stacks } from "./selection.js"
 * @typedef {{own: Float64Array, total: Float64Array}} Weights By node.
 * @typedef {{id: number, own: number, total: number, calls: string | null, recursive: string}} Row
 * @typedef {{caller: Index, callee: number, weight: number | null, calls: string | null}} Edge
 */

/** @param {Stacks} stacks @returns {Weights} */
export function weighNodes({ length, node, weight }) {
  const own = new Float64Array(tree.count);
  for (let at = 0; at < length; at++) own[node[at]] += weight[at];
  const total = own.slice();
  const { count, parent } = tree;
  for (let at = count - 1; at > 0; at--) total[parent[at]] += total[at];
  return { own, total };
}

/** The first node after `node` that has any weight. @param {Weights} weights @param {number} node */
function nextWeighed({ total }, node) {
  let next = node + 1;
  while (next < tree.count && total[next] === 0) next = tree.end[next];
  return next;
}

/** The figures of functions, with or without rows for the inlined ones. */
export class Figures {
  /** @param {Selection} selection @param {Weights} weights Of its drawn stacks. @param {boolean} inline */
  constructor(selection, weights, inline) {
    this.selection = selection;
    this.weights = weights;
    this.inline = inline;
    this.counts = profile.counts[Number(inline)];
    /** Every function, by id. @type {Row[]} */
    this.byId = functions.map((_, id) => ({ id, own: 0, total: 0, calls: null, recursive: "0" }));
    if (profile.estimate) {
      for (const [id, own, total] of profile.estimate.rows)
        Object.assign(this.byId[id], { own, total });
    } else {
      this.addStacks();
    }
    for (const [id, calls, recursive] of this.counts.rows)
      Object.assign(this.byId[id], { calls, recursive });
    /** Those that are listed, the most own weight first. */
    this.rows = this.byId.filter(({ id }) => this.isListed(id) && functions[id].kind !== "cut");
    this.rows.sort(
      (a, b) => b.own - a.own || b.total - a.total || Number(b.calls) - Number(a.calls),
    );
  }

  addStacks() {
    const { weights, inline } = this;
    const [own, total] = [0, 0].map(() => new Float64Array(functions.length));
    const coveredUntil = new Int32Array(functions.length);
    for (let node = nextWeighed(weights, 0); node < tree.count; node = nextWeighed(weights, node)) {
      const id = inline ? tree.row[node] : tree.id[tree.host[node]];
      own[id] += weights.own[node];
      if (node < coveredUntil[id]) continue;
      total[id] += weights.total[node];
      coveredUntil[id] = tree.end[node];
    }
    for (const row of this.byId) [row.own, row.total] = [own[row.id], total[row.id]];
  }

  /** Calls are not counted by slice, so they alone put no function into one. @param {number} id */
  isListed(id) {
    const { total, calls } = this.byId[id];
    return total > 0 || (calls !== null && !this.selection.isSliced);
  }

  /** Visits each frame that is shown and has weight. @param {(node: number, id: number) => void} visit */
  eachFrame(visit) {
    const { weights, inline } = this;
    for (let node = nextWeighed(weights, 0); node < tree.count; node = nextWeighed(weights, node)) {
      if (inline) visit(node, tree.row[node]);
      else if (tree.host[node] === node) visit(node, tree.id[node]);
    }
  }

  /** The calls that pass a test, heaviest first. @param {(caller: number, callee: number) => boolean} test */
  edges(test) {
    /** @type {Map<number, Edge & {coveredUntil: number}>} */
    const found = new Map();
    /** @param {Index} caller @param {number} callee */
    const edge = (caller, callee) => {
      const key = ((caller ?? -1) + 1) * functions.length + callee;
      const known = found.get(key);
      if (known) return known;
      const made = { caller, callee, weight: 0, calls: null, coveredUntil: 0 };
      return found.set(key, made).get(key) ?? made;
    };
    if (profile.estimate) {
      for (const [caller, callee, weight] of profile.estimate.edges)
        if (test(caller ?? -1, callee)) edge(caller, callee).weight = weight;
    } else {
      this.eachFrame((node, callee) => {
        const above = tree.parent[node];
        const caller = this.inline ? tree.row[above] : tree.id[tree.host[above]];
        if (above === 0 || !test(caller, callee)) return;
        const call = edge(caller, callee);
        if (node < call.coveredUntil) return;
        call.weight = (call.weight ?? 0) + this.weights.total[node];
        call.coveredUntil = tree.end[node];
      });
    }
    for (const [caller, callee, calls] of this.counts.edges)
      if (test(caller ?? -1, callee) && this.isListed(callee)) edge(caller, callee).calls = calls;
    /** @type {Edge[]} */
    const edges = [...found.values()];
    return edges.sort(
      (a, b) => Number(b.weight) - Number(a.weight) || Number(b.calls) - Number(a.calls),
    );
  }

  /** The weight of the stacks that hold a matching function. @param {Uint8Array} matches */
  weightHolding(matches) {
    let [weight, coveredUntil] = [0, 0];
    this.eachFrame((node, id) => {
      if (node < coveredUntil || !matches[id]) return;
      weight += this.weights.total[node];
      coveredUntil = tree.end[node];
    });
    return weight;
  }
}

/** @param {Line[]} lines @param {Weights} weights */
export function weighLines(lines, weights) {
  const costs = lines.map(() => ({ own: 0, total: 0, coveredUntil: 0 }));
  /** @type {Map<number, [cost: (typeof costs)[number], isOwn: boolean][]>} */
  const ofPlace = new Map();
  lines.forEach(([, , , [own, inner]], line) => {
    [...own, ...inner].forEach((place, at) => {
      ofPlace.set(place, [...(ofPlace.get(place) ?? []), [costs[line], at < own.length]]);
    });
  });
  for (let node = nextWeighed(weights, 0); node < tree.count; node = nextWeighed(weights, node)) {
    const passed = tree.place[node] > 0 && ofPlace.get(tree.place[node]);
    if (!passed) continue;
    for (const [cost, isOwn] of passed) {
      if (isOwn) cost.own += weights.own[node];
      if (node < cost.coveredUntil) continue;
      cost.total += weights.total[node];
      cost.coveredUntil = tree.end[node];
    }
  }
  return costs;
}

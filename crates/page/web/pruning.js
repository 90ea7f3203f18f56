// Prunes the call graph of the selection to what a picture can hold, by the rules of the dot export.

import { functions, tree } from "./profile.js";

/**
 * @import { Figures, Row } from "./figures.js"
 * @typedef {{caller: number, callee: number, weight: number, calls: string | null, isIndirect: boolean}} Link
 */

const MOST_NODES = 24;
/** Functions below this share of the whole are left out, and links below a fifth of it. */
const SMALLEST_SHARE = 0.005;

/** If not all fit: half by their own time, and the rest by total, but for mere wrappers. @param {Figures} figures */
export function chooseNodes(figures) {
  if (figures.rows.length <= MOST_NODES) return figures.rows;
  const least = figures.selection.all * SMALLEST_SHARE;
  const isLarge = Uint8Array.from(figures.byId, ({ total }) => Number(total >= least));
  const heaviestCall = new Float64Array(functions.length);
  const edges = figures.edges(
    (from, to) => from !== to && isLarge[from] === 1 && isLarge[to] === 1,
  );
  for (const { caller, weight } of edges.reverse()) heaviestCall[caller ?? 0] = weight ?? 0;
  /** @param {Row} row */
  const isWrapper = ({ id, total }) =>
    Number(total - heaviestCall[id] < least && functions[id].name !== "main");
  const nodes = figures.rows.filter(({ id }) => isLarge[id]);
  const rest = nodes.splice(MOST_NODES / 2);
  rest.sort((a, b) => isWrapper(a) - isWrapper(b) || b.total - a.total);
  return [...nodes, ...rest].slice(0, MOST_NODES);
}

/**
 * The weight that passes from each kept function to the next kept one, directly or not.
 * @param {Figures} figures @param {Int32Array} positions Of the kept functions; else -1. @param {number} count
 */
function pathWeights(figures, positions, count) {
  const weights = new Float64Array(count * count);
  const coveredUntil = new Int32Array(count * count);
  /** @type {number[][]} */
  const [callers, ends] = [[], []];
  figures.eachFrame((node, id) => {
    if (positions[id] < 0) return;
    while (ends.length > 0 && ends[ends.length - 1] <= node) {
      ends.pop();
      callers.pop();
    }
    const pair = callers.length > 0 ? callers[callers.length - 1] * count + positions[id] : -1;
    if (pair >= 0 && node >= coveredUntil[pair]) {
      weights[pair] += figures.weights.total[node];
      coveredUntil[pair] = tree.end[node];
    }
    callers.push(positions[id]);
    ends.push(tree.end[node]);
  });
  return weights;
}

/** Heaviest first, between positions in `nodes`. @param {Figures} figures @param {Row[]} nodes */
export function chooseLinks(figures, nodes) {
  const count = nodes.length;
  const positions = new Int32Array(functions.length).fill(-1);
  for (const [position, { id }] of nodes.entries()) positions[id] = position;
  /** @type {Link[]} */
  const links = Array.from({ length: count * count }, (_, pair) => {
    const [caller, callee] = [Math.floor(pair / count), pair % count];
    return { caller, callee, weight: 0, calls: null, isIndirect: false };
  });
  const edges = figures.edges(
    (from, to) => from >= 0 && positions[from] >= 0 && positions[to] >= 0,
  );
  for (const { caller, callee, weight, calls } of edges) {
    const link = links[positions[caller ?? 0] * count + positions[callee]];
    Object.assign(link, { weight: weight ?? 0, calls });
  }
  const least = (figures.selection.all * SMALLEST_SHARE) / 5;
  pathWeights(figures, positions, count).forEach((weight, pair) => {
    if (weight > links[pair].weight + least)
      Object.assign(links[pair], { weight, isIndirect: true });
  });

  // Each function keeps its heaviest link in; the rest must earn their room.
  const hasCaller = new Set();
  let spare = MOST_NODES / 2;
  return links
    .filter(
      ({ caller, callee, weight, calls }) => caller !== callee && (weight > 0 || calls !== null),
    )
    .sort((a, b) => b.weight - a.weight || Number(b.calls) - Number(a.calls))
    .filter(({ callee, weight }) => {
      if (!hasCaller.has(callee)) return hasCaller.add(callee);
      return (weight >= least || count < MOST_NODES) && spare-- > 0;
    });
}

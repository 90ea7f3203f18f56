// What a zoom of the flame graph keeps, and how it is undone.

import { NO_PATH } from "./address.js";
import { functions, tree } from "./profile.js";

/**
 * @import { Path, State, Zoom } from "./address.js"
 * @import { Stacks } from "./selection.js"
 */

/** The end of the stacks that is at the top of the graph. @param {boolean} inverted */
export const topEnd = (inverted) => (inverted ? "inner" : "outer");

/**
 * The zoom without what is hidden at present, which comes back when it is shown again.
 * @param {Zoom} zoom @param {boolean} inline @param {boolean} byThread @returns {Zoom}
 */
export function visibleZoom(zoom, inline, byThread) {
  /** @param {Path} path */
  const visible = (path) => {
    const frames = path.frames.filter((id) => functions[id].kind !== "inlined");
    return inline ? path : { frames, inline };
  };
  const thread = byThread ? zoom.thread : -1;
  return { outer: visible(zoom.outer), inner: visible(zoom.inner), thread };
}

/** @param {Zoom} zoom */
export const isZoomed = ({ outer, inner, thread }) =>
  outer.frames.length + inner.frames.length > 0 || thread >= 0;

/** One frame less: of the top end while it has any, then of the other. @param {State} state @returns {Zoom} */
export function zoomedOut(state) {
  const zoom = visibleZoom(state.zoom, state.inline, state.byThread);
  for (const end of /** @type {const} */ ([topEnd(state.inverted), topEnd(!state.inverted)])) {
    const { frames, inline } = zoom[end];
    if (frames.length > 0) return { ...zoom, [end]: { frames: frames.slice(0, -1), inline } };
  }
  return { outer: NO_PATH, inner: NO_PATH, thread: -1 };
}

/** For each node, whether its stack begins with the path. @param {Path} path */
function nodesUnder({ frames, inline }) {
  const isUnder = new Uint8Array(tree.count);
  /** Where the frames that match so far end. */
  const ends = [];
  for (let node = 1; node < tree.count; ) {
    while (ends.length > 0 && ends[ends.length - 1] <= node) ends.pop();
    if (!inline && tree.host[node] !== node) {
      node++;
    } else if (tree.id[node] !== frames[ends.length]) {
      node = tree.end[node];
    } else if (ends.length + 1 < frames.length) {
      ends.push(tree.end[node++]);
    } else {
      isUnder.fill(1, node, tree.end[node]);
      node = tree.end[node];
    }
  }
  return isUnder;
}

/** @param {number} leaf @param {Path} path */
function endsWith(leaf, { frames, inline }) {
  let node = leaf;
  for (let at = 0; at < frames.length; at++) {
    if (!inline) node = tree.host[node];
    if (tree.id[node] !== frames[at]) return false;
    node = tree.parent[node];
  }
  return true;
}

/** The positions of the stacks that are in the zoom. @param {Stacks} stacks @param {Zoom} zoom */
export function stacksInZoom({ length, node, thread }, zoom) {
  const isUnder = zoom.outer.frames.length > 0 ? nodesUnder(zoom.outer) : null;
  const kept = new Int32Array(length);
  let count = 0;
  for (let at = 0; at < length; at++) {
    if (zoom.thread >= 0 && thread[at] !== zoom.thread) continue;
    if ((!isUnder || isUnder[node[at]]) && endsWith(node[at], zoom.inner)) kept[count++] = at;
  }
  return kept.subarray(0, count);
}

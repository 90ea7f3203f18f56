// The profile that the page holds, as `src/data.rs` writes it, unpacked for quick walks.

/**
 * @typedef {number | null} Index
 * @typedef {[label: string, text: string, remark: string, places: [own: number[], inner: number[]]]} Line
 * @typedef {{heading: string, lines: Line[]}} Passage
 * @typedef {{notes: string[], passages: Passage[]}} Annotated
 * @typedef {{function: number, source: Annotated, assembly: Annotated}} Listing
 *
 * @typedef {object} ProfileEvent
 * @property {string} name
 * @property {string} unit "running", "waiting" or "wall" for time, and otherwise a noun.
 * @property {number[]} metrics For wall time, running and then waiting.
 * @property {number} all
 * @property {boolean} is_exact
 * @property {boolean} has_errors Its weights are estimates from a sample of the heap.
 * @property {boolean} has_calls_of_whole_run
 * @property {[text: string, isWarning: boolean][]} summary
 *
 * @typedef {object} Counts Calls are decimal digits.
 * @property {[id: number, calls: string, recursive: string][]} rows
 * @property {[caller: Index, callee: number, calls: string][]} edges
 *
 * @typedef {object} Estimate
 * @property {[node: number, weight: number][]} stacks
 * @property {[id: number, own: number, total: number][]} rows
 * @property {[caller: Index, callee: number, weight: number | null][]} edges
 *
 * @typedef {object} ProbedCalls
 * @property {string} probe
 * @property {number} thread
 * @property {Index} caller
 * @property {number} labels
 * @property {[nanoseconds: number, calls: number][]} buckets
 * @property {number} total
 * @property {number} longest
 * @property {number} overhead
 * @property {number} untimed
 * @property {number} unfinished
 * @property {number} lost
 *
 * @typedef {object} Profile
 * @property {ProfileEvent[]} events
 * @property {number} first_event
 * @property {[name: string, kind: string][]} modules
 * @property {string[]} files
 * @property {[names: string[], ownName: string, kind: string, module: Index, file: Index, line: number, row: number][]} functions
 * @property {{name: string, tid: number, pid: number, process: string, command: string}[]} threads
 * @property {{pairs: [key: string, value: string, duration: number | null][], sets: number[][]}} labels
 * @property {Record<"size" | "function" | "place", number[]>} tree
 * @property {Record<"node" | "metric" | "thread" | "labels" | "count" | "weight" | "moments", number[]>} samples
 * @property {Record<"microseconds" | "weight", number[]>} moments
 * @property {Counts[]} counts
 * @property {Estimate | null} estimate
 * @property {Listing[]} listings
 * @property {{is_sampled: boolean, sizes: number[], step_ns: number} | null} heap
 * @property {{headings: string[], footnote: string, calls: ProbedCalls[]}} probes
 */

/** @type {Profile} */
export const profile = JSON.parse(document.getElementById("profile")?.textContent ?? "");

export const functions = profile.functions.map(
  ([[name, ...forms], ownName, kind, module, file, line, row]) => ({
    name,
    /** For display, the longest first. */
    forms: forms.length > 0 ? forms.map((form) => form || name) : [name],
    ownName: ownName || name,
    kind,
    row,
    moduleIndex: module,
    module: module === null ? "" : profile.modules[module][0],
    place: file === null ? "" : profile.files[file] + (line ? `:${line}` : ""),
  }),
);

/** @param {number[]} differences */
function runningSums(differences) {
  const sums = new Float64Array(differences);
  for (let at = 1; at < sums.length; at++) sums[at] += sums[at - 1];
  return sums;
}

/** The nodes are in depth-first order, so those beneath one lie between it and its `end`. */
function unpackTree() {
  const { size } = profile.tree;
  const count = size.length;
  const [end, parent, host, row] = [0, 0, 0, 0].map(() => new Int32Array(count));
  const id = new Int32Array(profile.tree.function);
  const isInlined = functions.map(({ kind }) => kind === "inlined");
  const rows = functions.map((it) => it.row);
  end[0] = count;
  id[0] = row[0] = -1;
  for (let node = 1; node < count; node++) {
    let above = node - 1;
    while (end[above] <= node) above = parent[above];
    parent[node] = above;
    end[node] = node + size[node];
    host[node] = above > 0 && isInlined[id[node]] ? host[above] : node;
    row[node] = rows[id[node]];
  }
  return {
    count,
    end,
    parent,
    /** The node itself, or the one that it is inlined in. */
    host,
    /** Its function. */
    id,
    /** The function in whose row of the table it counts. */
    row,
    place: new Int32Array(profile.tree.place),
  };
}

export const tree = unpackTree();

/** Each is all that one event found in one thread and stack, with the same labels. */
export const samples = {
  node: new Int32Array(runningSums(profile.samples.node)),
  metric: new Int32Array(profile.samples.metric),
  thread: new Int32Array(profile.samples.thread),
  labels: new Int32Array(profile.samples.labels),
  count: new Float64Array(profile.samples.count),
  weight: new Float64Array(profile.samples.weight),
  /** Where its moments start, and so where those of the one before end. */
  firstMoment: new Int32Array(runningSums([0].concat(profile.samples.moments))),
};

/** When they were taken, in the order of the samples. */
export const moments = {
  microseconds: runningSums(profile.moments.microseconds),

  weight: runningSums(profile.moments.weight),
};

/** Running and waiting time together, if both were recorded. */
export const wallEvent = profile.events.find(({ unit }) => unit === "wall");

/** An estimate is made for the whole run, and cannot be sliced. */
export const CAN_SLICE = profile.estimate === null;
export const HAS_TIMELINE = CAN_SLICE && moments.weight.length > 0;
export const HAS_INLINED = CAN_SLICE && tree.host.some((host, node) => host !== node);

/** Calls that were lost, or too many to keep apart, belong to no thread. @param {number} thread */
export const isKnownThread = (thread) =>
  profile.threads[thread].tid + profile.threads[thread].process.length > 0;

export const probeNames = [...new Set(profile.probes.calls.map(({ probe }) => probe))];

/**
 * The first position from `start` whose value is at least `wanted`, or else `end`.
 * @param {Int32Array} sorted @param {number} wanted
 */
export function lowerBound(sorted, wanted, start = 0, end = sorted.length) {
  let [low, high] = [start, end];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (sorted[middle] < wanted) low = middle + 1;
    else high = middle;
  }
  return low;
}

/**
 * Repeats its last result for as long as its arguments stay the same.
 * @template {unknown[]} A @template R
 * @param {(...values: A) => R} compute @returns {(...values: A) => R}
 */
export function remembering(compute) {
  /** @type {{values: A, result: R} | undefined} */
  let last;
  return (...values) => {
    if (!last || values.some((value, at) => value !== last?.values[at])) {
      last = { values, result: compute(...values) };
    }
    return last.result;
  };
}

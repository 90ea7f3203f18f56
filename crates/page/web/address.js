// The state of the page, and its spelling in the address. What an address names and this profile
// lacks is left out.

import { CAN_SLICE, functions, HAS_INLINED, HAS_TIMELINE, probeNames, profile } from "./profile.js";

/**
 * @typedef {[from: number, to: number]} Interval Without its end, which may be infinite.
 * @typedef {{frames: number[], inline: boolean}} Path `inline` if it was chosen among inline frames.
 *
 * @typedef {object} Zoom Chooses stacks, so that it holds whichever way they are drawn.
 * @property {Path} outer How they begin, from the root.
 * @property {Path} inner How they end, from the sampled function.
 * @property {number} thread Or -1.
 *
 * @typedef {object} State Everything that is drawn follows from it.
 * @property {number} event
 * @property {Interval | null} range In microseconds.
 * @property {number[]} threads None for all.
 * @property {[key: string, value: string][]} labels All must hold.
 * @property {string} probe Whose histogram is shown.
 * @property {Interval | null} durations Of that probe's calls, in nanoseconds.
 * @property {Interval | null} span What the timeline is magnified to.
 * @property {string} picture
 * @property {boolean} inverted
 * @property {boolean} inline
 * @property {boolean} byThread
 * @property {Zoom} zoom
 * @property {number} scale Of the call graph; 0 to suit its panel.
 * @property {string} search
 * @property {number} chosen A function; -1 for the first in the table.
 * @property {string} tab
 * @property {boolean} wholeName
 * @property {string} sort
 * @property {boolean} reversed
 */

export const PICTURES = ["flame", "graph"];
export const TABS = ["calls", "source", "assembly"];
const SORTS = ["self", "total", "calls", "function", "module"];
export const [SMALLEST_SCALE, LARGEST_SCALE] = [0.1, 3];

/** @type {Path} */
export const NO_PATH = { frames: [], inline: false };
/** @type {Zoom} */
export const NO_ZOOM = { outer: NO_PATH, inner: NO_PATH, thread: -1 };

/** @param {string} text */
function fnvHash(text) {
  let hash = 0x811c9dc5;
  for (let at = 0; at < text.length; at++) hash = Math.imul(hash ^ text.charCodeAt(at), 0x1000193);
  return (hash >>> 0).toString(36);
}

/** Names rather than numbers, so that an address still holds for a new page of the same program. */
class Keys {
  /** @type {Map<string, number>} */
  indices = new Map();

  /** @param {string[]} wanted */
  constructor(wanted) {
    /** @type {Map<string, number>} */
    const uses = new Map();
    this.keys = wanted.map((name, index) => {
      const before = uses.get(name) ?? 0;
      uses.set(name, before + 1);
      const key = before > 0 ? `${name}*${before + 1}` : name;
      this.indices.set(key, index);
      return key;
    });
  }

  /** @param {string | null} key */
  indexOf(key) {
    return this.indices.get(key ?? "") ?? -1;
  }
}

const threadKeys = new Keys(profile.threads.map(({ tid, name }) => (tid ? `${tid}` : name)));
const functionKeys = new Keys(
  functions.map(({ name, ownName, kind }) => {
    const plain = ownName.replace(/[^\w.]/g, "").slice(0, 40);
    return (plain === name ? name : `${plain}-${fnvHash(name)}`) + (kind === "inlined" ? "-i" : "");
  }),
);

/** @param {State} state */
export function toAddress(state) {
  const query = new URLSearchParams();
  /** @param {string} name @param {string | number | boolean | undefined} value */
  const put = (name, value) => {
    if (value) query.append(name, value === true ? "1" : `${value}`);
  };
  /** @param {string[]} names @param {Interval | null} interval @param {number} unit */
  const putInterval = (names, interval, unit) => {
    interval?.forEach((end, side) => {
      put(names[side], Number.isFinite(end) && `${end / unit}`);
    });
  };
  /** @param {string} name @param {Path} path */
  const putPath = (name, { frames, inline }) =>
    put(inline ? `inline-${name}` : name, frames.map((id) => functionKeys.keys[id]).join(" "));

  put("event", state.event !== profile.first_event && profile.events[state.event].name);
  putInterval(["from", "to"], state.range, 1e6);
  for (const thread of state.threads) put("thread", threadKeys.keys[thread]);
  for (const [key, value] of state.labels) put("where", `${key}=${value}`);
  put("probe", (state.durations || state.probe !== (probeNames[0] ?? "")) && state.probe);
  putInterval(["min-ns", "max-ns"], state.durations, 1);
  putInterval(["timeline-from", "timeline-to"], state.span, 1e6);
  put("view", state.picture !== PICTURES[0] && state.picture);
  put("inverted", state.inverted);
  put("inline", state.inline);
  put("by-thread", state.byThread);
  putPath("zoom", state.zoom.outer);
  putPath("inverted-zoom", state.zoom.inner);
  put("zoom-thread", threadKeys.keys[state.zoom.thread]);
  put("scale", state.scale);
  put("search", state.search);
  put("function", functionKeys.keys[state.chosen]);
  put("tab", state.tab !== TABS[0] && state.tab);
  put("whole-name", state.wholeName);
  put("sort", state.sort !== SORTS[0] && state.sort);
  put("reversed", state.reversed);
  return `#${query}`;
}

/** @param {string} address @returns {State} */
export function fromAddress(address) {
  const query = new URLSearchParams(address.slice(1));
  /** @param {string} name @param {string[]} choices */
  const oneOf = (name, choices) => choices.find((it) => it === query.get(name)) ?? choices[0] ?? "";
  /** @param {string[]} names @param {number} unit @returns {Interval | null} */
  const interval = (names, unit) => {
    if (!names.some((name) => query.has(name))) return null;
    const end = (/** @type {number} */ side) => query.get(names[side]) ?? [0, Infinity][side];
    const [from, to] = [0, 1].map((side) => Math.round(Number(end(side)) * unit));
    return from >= 0 && from < to ? [from, to] : null;
  };
  /** @param {string} name @returns {Path} */
  const path = (name) => {
    const inline = query.has(`inline-${name}`);
    const keys = query.get(inline ? `inline-${name}` : name) ?? "";
    const frames = keys.split(" ").map((key) => functionKeys.indexOf(key));
    return frames.includes(-1) ? NO_PATH : { frames, inline };
  };
  /** @param {string} test @returns {[string, string][]} */
  const label = (test) => {
    const probes = probeNames.map((name) => ["probe", name]);
    const pair = [...profile.labels.pairs, ...probes].find((it) => `${it[0]}=${it[1]}` === test);
    return pair ? [[pair[0], pair[1]]] : [];
  };
  const event = profile.events.findIndex(({ name }) => name === query.get("event"));
  const threads = new Set(query.getAll("thread").map((key) => threadKeys.indexOf(key)));
  const scale = Number(query.get("scale"));
  const probe = oneOf("probe", probeNames);
  const isProbeKnown = probe !== "" && probe === (query.get("probe") ?? probe);
  return {
    event: event < 0 ? profile.first_event : event,
    range: HAS_TIMELINE ? interval(["from", "to"], 1e6) : null,
    threads: [...threads].filter((thread) => CAN_SLICE && thread >= 0),
    labels: CAN_SLICE ? query.getAll("where").flatMap(label) : [],
    probe,
    durations: CAN_SLICE && isProbeKnown ? interval(["min-ns", "max-ns"], 1) : null,
    span: interval(["timeline-from", "timeline-to"], 1e6),
    picture: oneOf("view", PICTURES),
    inverted: query.has("inverted"),
    inline: HAS_INLINED && query.has("inline"),
    byThread: CAN_SLICE && query.has("by-thread"),
    zoom: {
      outer: path("zoom"),
      inner: path("inverted-zoom"),
      thread: threadKeys.indexOf(query.get("zoom-thread")),
    },
    scale: scale >= SMALLEST_SCALE && scale <= LARGEST_SCALE ? scale : 0,
    search: query.get("search") ?? "",
    chosen: functionKeys.indexOf(query.get("function")),
    tab: oneOf("tab", TABS),
    wholeName: query.has("whole-name"),
    sort: oneOf("sort", SORTS),
    reversed: query.has("reversed"),
  };
}

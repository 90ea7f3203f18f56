// The profile that the page holds, as `src/html/data.rs` writes it, and its figures as text.

/**
 * @typedef {string | null} Calls Decimal digits; null where calls were not counted.
 * @typedef {[id: number, own: number, total: number, calls: Calls, recursive: Calls]} Row
 * @typedef {[caller: number | null, callee: number, weight: number | null, calls: Calls]} Edge
 * @typedef {[caller: number, callee: number, weight: number, calls: Calls, indirect: boolean]} Link
 * @typedef {{rows: Row[], edges: Edge[], nodes: number[], links: Link[]}} View
 * @typedef {[label: string, own: number, total: number, text: string, remark: string]} Line
 * @typedef {{heading: string, lines: Line[]}} Passage
 * @typedef {{notes: string[], passages: Passage[]}} Annotated
 * @typedef {{function: number, source: Annotated, assembly: Annotated}} Listing
 * @typedef {number | null} Index
 *
 * @typedef {object} Profile
 * @property {boolean} is_time
 * @property {boolean} estimated
 * @property {number} all
 * @property {[text: string, isWarning: boolean][]} summary
 * @property {[name: string, kind: string][]} modules
 * @property {string[]} files
 * @property {[name: string, kind: string, module: Index, file: Index, line: number, row: number][]} functions
 * @property {string[]} threads
 * @property {{back: number[], label: number[], own: number[]}} tree
 * @property {View[]} views
 * @property {Listing[]} listings
 * @property {[kind: string, cells: string[]][]} probes
 */

/** @type {Profile} */
export const profile = JSON.parse(document.getElementById("profile")?.textContent ?? "");

export const functions = profile.functions.map(([name, kind, module, file, line, row]) => ({
  name,
  kind,
  row,
  moduleIndex: module,
  module: module === null ? "" : profile.modules[module][0],
  place: file === null ? "" : profile.files[file] + (line ? `:${line}` : ""),
}));

/** Stands before every total, which is only an estimate where there are no stacks. */
export const TOTAL_MARK = profile.estimated ? "~" : "";

/** A time to three digits, or a count. @param {number} weight */
export function quantity(weight) {
  if (!profile.is_time || weight === 0) return weight.toLocaleString("en-US");
  const step = [1e9, 1e6, 1e3, 0].findIndex((scale) => weight >= scale * 0.9995);
  const scaled = weight / 1000 ** (3 - step);
  const decimals = Number(scaled < 99.95) + Number(scaled < 9.995);
  return `${scaled.toFixed(decimals)} ${["s", "ms", "µs", "ns"][step]}`;
}

/** @param {number} weight */
export function percent(weight, whole = profile.all) {
  return `${((100 * weight) / (whole || 1)).toFixed(1)}%`;
}

/** @param {number} weight */
export function amount(weight) {
  return `${quantity(weight)} (${percent(weight)})`;
}

/** @param {Calls} calls */
export function callCount(calls) {
  return calls === null ? "" : calls.replace(/\B(?=(\d{3})+$)/g, ",");
}

/** @param {Calls} calls */
export function callPhrase(calls) {
  return calls === null ? "" : `${callCount(calls)} ${calls === "1" ? "call" : "calls"}`;
}

/** Drops template arguments and parameters, then the front. @param {string} name @param {number} room */
export function shorten(name, room) {
  if (name.length <= room) return name;
  let bare = name;
  for (let before = ""; bare !== before && bare.length > room; ) {
    before = bare;
    bare = bare.replace(/(?<=\w)(<[^<>]*>|\([^()]*\))/g, "");
  }
  if (bare.length <= room) return bare;
  return bare.includes("::") ? `…${bare.slice(1 - room)}` : `${bare.slice(0, room - 1)}…`;
}

/**
 * Which functions a query means, as plain text or as a regular expression; null without one.
 * @param {string} query
 */
export function findFunctions(query) {
  if (query === "") return null;
  const text = query.toLowerCase();
  /** @type {RegExp | undefined} */
  let pattern;
  try {
    pattern = new RegExp(query, "i");
  } catch {
    // Such as `operator(`, which still matches as text.
  }
  return functions.map(({ name }) => name.toLowerCase().includes(text) || !!pattern?.test(name));
}

// Works out from the state what several panels draw. Each part is redone only if its inputs change.

import { Figures, weighNodes } from "./figures.js";
import { functions, profile, remembering } from "./profile.js";
import { findFunctions } from "./search.js";
import { passingLabels, select } from "./selection.js";
import { percent, quantity, quantityInWords } from "./text.js";

/**
 * @import { State } from "./address.js"
 * @import { Row } from "./figures.js"
 * @import { Selection } from "./selection.js"
 * @typedef {ReturnType<typeof viewOf>} View
 */

/** @type {Record<string, (row: Row) => number | bigint | string>} */
const SORT_KEYS = {
  self: (row) => -row.own,
  total: (row) => -row.total,
  calls: (row) => -BigInt(row.calls ?? -1),
  function: (row) => functions[row.id].name.toLowerCase(),
  module: (row) => functions[row.id].module,
};

/**
 * The rows that match, the best matches first.
 * @param {Figures} figures @param {Uint8Array | null} matches @param {string} sort @param {boolean} reversed
 */
function listRows(figures, matches, sort, reversed) {
  const rows = figures.rows.filter(({ id }) => !matches || matches[id]);
  const keyed = rows.map((row) => ({
    row,
    fit: matches?.[row.id] ?? 0,
    key: SORT_KEYS[sort](row),
  }));
  const sign = reversed ? -1 : 1;
  keyed.sort((a, b) => b.fit - a.fit || sign * (Number(a.key > b.key) - Number(a.key < b.key)));
  return keyed.map(({ row }) => row);
}

const latest = {
  passing: remembering(passingLabels),
  selection: remembering(select),
  weights: remembering(weighNodes),
  figures: remembering(
    (/** @type {ConstructorParameters<typeof Figures>} */ ...inputs) => new Figures(...inputs),
  ),
  matches: remembering(findFunctions),
  rows: remembering(listRows),
};

/** @param {State} state */
export function viewOf(state) {
  const { range, threads, labels, probe, durations, inline } = state;
  const passing = labels.length > 0 || durations ? latest.passing(labels, probe, durations) : null;
  const selection = latest.selection(profile.events[state.event], range, threads, passing);
  const figures = latest.figures(selection, latest.weights(selection.drawn), inline);
  const matches = latest.matches(state.search);
  const rows = latest.rows(figures, matches, state.sort, state.reversed);

  const wanted = functions[state.chosen]?.row ?? -1;
  const hasRow = wanted >= 0 && (inline || functions[wanted].kind !== "inlined");
  const first =
    (matches && rows[0]) ?? figures.rows.find(({ id }) => functions[id].kind !== "counting");
  const chosen = hasRow ? wanted : ((first ?? figures.rows[0])?.id ?? -1);
  return { state, passing, selection, figures, matches, rows, chosen };
}

/** What shares are of: `all 1.20 s of CPU time`. @param {Selection} selection */
export function basis({ event, all, isSliced }) {
  return `${isSliced ? "the selected" : "all"} ${quantityInWords(event, all)}`;
}

/** `300 ms (25.0% of all)` @param {Selection} selection @param {number} weight */
export function amount({ event, all, isSliced }, weight) {
  const whole = isSliced ? "the selection" : "all";
  return `${quantity(event, weight)} (${percent(weight, all)} of ${whole})`;
}

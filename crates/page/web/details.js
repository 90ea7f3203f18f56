// The chosen function: its figures, its callers and callees, its source and its assembly.

import { barCell, find, html, nameCells, nameElement, note, onFunctionChosen } from "./dom.js";
import { listingOf } from "./listing.js";
import { functions, remembering } from "./profile.js";
import { state, update } from "./state.js";
import {
  CALLS_OF_WHOLE_RUN,
  callPhrase,
  digits,
  dotted,
  isTime,
  quantity,
  TOTAL_MARK,
} from "./text.js";
import { amount, basis } from "./view.js";

/**
 * @import { Edge, Figures } from "./figures.js"
 * @import { View } from "./view.js"
 */

const MOST_EDGES = 300;
const HEADING_FONT = "bold 14px system-ui, sans-serif";

/** @param {View} view */
export function drawDetails({ figures, chosen }) {
  const width = find("#details-panel").clientWidth;
  drawHeading(figures, chosen, width);
  find("#whole-name").hidden = !state.wholeName || chosen < 0;
  find("#show-whole-name").ariaPressed = `${state.wholeName}`;
  drawTab(figures, chosen, state.tab, state.tab === "calls" ? width : 0);
}

const drawHeading = remembering(
  /** @param {Figures} figures @param {number} id @param {number} _width Of the panel. */
  (figures, id, _width) => {
    const [title, shares] = [find("#chosen"), find("#chosen-figures")];
    if (id < 0) {
      for (const element of [title, shares]) element.replaceChildren();
      return;
    }
    const { selection } = figures;
    const { own, total, calls, recursive } = figures.byId[id];
    const { name, module, place } = functions[id];
    title.replaceChildren(nameElement(id, title.clientWidth, HEADING_FONT));
    find("#whole-name").textContent = `${name}\n${dotted([module, place])}`;
    const ofRun = calls !== null && selection.isPartOfRun ? " in the whole run" : "";
    shares.textContent = dotted([
      `self ${amount(selection, own)}`,
      `total ${TOTAL_MARK}${amount(selection, total)}`,
      callPhrase(calls) + (recursive === "0" ? "" : ` (${digits(recursive)} recursive)`) + ofRun,
      `${module} ${place.replace(/.*\//, "")}`.trim(),
    ]);
  },
);

let shownInDetails = "";

const drawTab = remembering(
  /** @param {Figures} figures @param {number} id @param {string} tab @param {number} _width Of the panel. */
  (figures, id, tab, _width) => {
    const details = find("#details");
    const { selection } = figures;
    const footnote = find("#details-note");
    const hasCounts = selection.isPartOfRun && figures.counts.rows.length > 0;
    footnote.textContent = "";
    if (id < 0) {
      const text = selection.isSliced
        ? "No sample is selected."
        : "Nothing was sampled or counted.";
      details.replaceChildren(note(text));
    } else if (tab === "source" || tab === "assembly") {
      details.replaceChildren(...listingOf(figures, id, tab));

      footnote.textContent = `Shares are of ${basis(selection)}.${hasCounts ? ` ${CALLS_OF_WHOLE_RUN}` : ""}`;
    } else {
      drawCalls(figures, id);
      const total = TOTAL_MARK + quantity(selection.event, figures.byId[id].total);
      footnote.textContent = `Shares are of this function's total, ${total}.`;
      if (hasCounts) footnote.append(` *${CALLS_OF_WHOLE_RUN}`);
    }
    // A new slice of the same code leaves the reader where they were, if samples are in view.
    const isInView = (/** @type {Element} */ line) => {
      const offset = line.getBoundingClientRect().top - details.getBoundingClientRect().top;
      return offset > 20 && offset < details.clientHeight - 20;
    };
    if (shownInDetails === `${id} ${tab}` && [...details.querySelectorAll(".hot")].some(isInView))
      return;
    shownInDetails = `${id} ${tab}`;
    details.scrollTo(0, 0);
    const hottest = details.querySelector(".hottest");
    if (!hottest || isInView(hottest)) return;
    const offset = hottest.getBoundingClientRect().top - details.getBoundingClientRect().top;
    details.scrollTop = offset - details.clientHeight / 2;
  },
);

/** @param {Figures} figures @param {number} id */
function drawCalls(figures, id) {
  const edges = figures.edges((caller, callee) => caller === id || callee === id);
  const hasCalls = edges.some(({ calls }) => calls !== null);
  const { event, isPartOfRun } = figures.selection;
  const sides = /** @type {const} */ ([
    ["Called by", "caller", edges.filter(({ callee }) => callee === id)],
    ["Calls to", "callee", edges.filter(({ caller }) => caller === id)],
  ]);
  const tables = sides.map(([title, , own]) => {
    if (own.length === 0) return note(`${title}: nothing that was sampled or counted.`);
    const some = own.length > MOST_EDGES ? ` (the top ${MOST_EDGES} of ${digits(own.length)})` : "";
    const headings = html("tr", {}, [
      html("th", { class: "share" }, ["Share"]),
      html("th", { class: "amount" }, [isTime(event) ? "Time" : "Count"]),
      ...(hasCalls ? [html("th", { class: "calls" }, [isPartOfRun ? "Calls*" : "Calls"])] : []),
      html("th", { class: "name" }, [title + some]),
      html("th", { class: "module" }),
    ]);

    return html("table", { class: "edges", "aria-label": title }, [html("thead", {}, [headings])]);
  });
  // The names are fitted to their column, which must be laid out first.
  find("#details").replaceChildren(...tables);
  const nameWidth = document.querySelector("#details th.name")?.clientWidth ?? 0;
  sides.forEach(([, end, own], side) => {
    const rows = own.slice(0, MOST_EDGES).map((edge) => {
      const other = edge[end];
      const cells = timeCells(figures, id, other, edge);
      if (hasCalls) cells.push(html("td", { class: "calls" }, [digits(edge.calls ?? "")]));
      if (other !== null)
        return html("tr", { "data-function": other, tabindex: 0 }, [
          ...cells,
          ...nameCells(other, nameWidth),
        ]);
      return html("tr", {}, [
        ...cells,
        html("td", { class: "name dim" }, ["(outside the profiled code)"]),
      ]);
    });
    if (rows.length > 0) tables[side].append(html("tbody", {}, rows));
  });
}

/**
 * Recursion lies inside the other calls, and nothing is known of an outside caller.
 * @param {Figures} figures @param {number} id @param {number | null} other @param {Edge} edge
 */
function timeCells({ byId, selection }, id, other, { weight }) {
  if (other === null || other === id || weight === null) {
    const reason = other === null ? "" : other === id ? "recursive" : "in cycle";
    return [html("td", { class: "dim" }, [reason]), html("td", { class: "amount" })];
  }
  const time = TOTAL_MARK + quantity(selection.event, weight);
  return [barCell(weight, byId[id].total, TOTAL_MARK), html("td", { class: "amount" }, [time])];
}

onFunctionChosen(find("#details"), (chosen) => {
  update({ chosen });
  find("#details").focus();
});
find("#show-whole-name").addEventListener("click", () => update({ wholeName: !state.wholeName }));

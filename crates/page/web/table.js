// The sortable table of functions. Only the rows near the window are made.

import {
  barCell,
  button,
  find,
  html,
  nameCells,
  onFunctionChosen,
  replaceKeepingFocus,
} from "./dom.js";
import { profile, remembering } from "./profile.js";
import { state, update } from "./state.js";
import { CALLS_OF_WHOLE_RUN, digits, quantity, TOTAL_MARK } from "./text.js";
import { basis } from "./view.js";

/**
 * @import { Row } from "./figures.js"
 * @import { View } from "./view.js"
 */

/** As in the style sheet. */
const TABLE_ROW_HEIGHT = 23;
/** Rows are made in blocks of so many, with a block to spare on each side. */
const BLOCK_ROWS = 12;
const HAS_CALLS = profile.counts[0].rows.length > 0;

const COLUMNS = [
  { sort: "self", title: "Self", kind: "share" },
  { sort: "total", title: `${TOTAL_MARK}Total`, kind: "share" },
  ...(HAS_CALLS ? [{ sort: "calls", title: "Calls", kind: "calls" }] : []),
  { sort: "function", title: "Function", kind: "name" },
  { sort: "module", title: "Module", kind: "module" },
];

export class FunctionTable {
  scroller = find("#table");
  body = find("#functions tbody");

  reveal = remembering((/** @type {Row[]} */ rows, /** @type {number} */ chosen) => {
    const top = TABLE_ROW_HEIGHT * rows.findIndex(({ id }) => id === chosen);
    const { scrollTop, clientHeight } = this.scroller;
    // The heading takes the room of one row.
    const least = top + 2.5 * TABLE_ROW_HEIGHT - clientHeight;
    if (top >= 0 && (scrollTop < least - clientHeight / 2 || scrollTop > top + clientHeight / 2))
      this.scroller.scrollTop = top - clientHeight / 3;
    else this.scroller.scrollTop = top < 0 ? 0 : Math.min(Math.max(scrollTop, least), top);
  });

  makeRows = remembering(
    /** @param {Row[]} rows @param {number} first @param {number} end @param {number} nameWidth */
    (rows, first, end, nameWidth) => {
      const { event, all } = this.view.selection;
      const made = rows.slice(first, end).map(({ id, own, total, calls }) => {
        return html("tr", { "data-function": id }, [
          barCell(own, all),
          html("td", { class: "amount" }, [quantity(event, own)]),
          barCell(total, all, TOTAL_MARK),
          html("td", { class: "amount" }, [TOTAL_MARK + quantity(event, total)]),
          ...(HAS_CALLS ? [html("td", { class: "calls" }, [digits(calls ?? "")])] : []),
          ...nameCells(id, nameWidth),
        ]);
      });
      for (const row of made) row.tabIndex = -1;
      replaceKeepingFocus(this.body, made, "data-function");
      this.leaveRoom(first, rows.length - first - made.length);
    },
  );

  /** @param {View} view */
  constructor(view) {
    this.view = view;
    this.headings = COLUMNS.map(({ sort, title, kind }) => {
      const choose = () => update({ sort, reversed: sort === state.sort && !state.reversed });
      return html("th", { class: kind }, [button([title], choose)]);
    });
    const cells = this.headings.flatMap((heading) => {
      return heading.className === "share" ? [heading, html("th", { class: "amount" })] : [heading];
    });
    find("#functions thead").append(html("tr", {}, cells));
    onFunctionChosen(this.body, (chosen) => {
      update({ chosen });
      find("#details-panel").scrollIntoView({ block: "nearest" });
    });
    this.body.addEventListener("keydown", (event) => this.onKey(event));
    this.scroller.addEventListener("scroll", () => this.fill());
  }

  /** @param {View} view */
  draw(view) {
    const { rows, selection, chosen } = view;
    // The table needs its new height before it can scroll to a row.
    if (rows !== this.view.rows || this.body.childElementCount === 0)
      this.leaveRoom(0, Math.max(0, rows.length - this.body.childElementCount));
    this.view = view;
    COLUMNS.forEach(({ sort, kind }, column) => {
      const ascends = ["name", "module"].includes(kind) !== state.reversed;
      const order = ascends ? "ascending" : "descending";
      this.headings[column].ariaSort = sort === state.sort ? order : null;
      const title = this.headings[column].firstElementChild;
      if (title && sort === "calls") title.textContent = selection.isPartOfRun ? "Calls*" : "Calls";
    });

    find("#table-note").textContent =
      `Shares are of ${basis(selection)}.${HAS_CALLS && selection.isPartOfRun ? ` *${CALLS_OF_WHOLE_RUN}` : ""}`;
    this.reveal(rows, chosen);
    this.fill();
  }

  /** For the rows that are not made. @param {number} above @param {number} below */
  leaveRoom(above, below) {
    this.body.style.setProperty("--above", `${above * TABLE_ROW_HEIGHT}px`);
    this.body.style.setProperty("--below", `${below * TABLE_ROW_HEIGHT}px`);
  }

  fill() {
    const { scrollTop, clientHeight } = this.scroller;
    const block = (/** @type {number} */ y) => Math.floor(y / TABLE_ROW_HEIGHT / BLOCK_ROWS);
    const first = Math.max(0, block(scrollTop) - 1) * BLOCK_ROWS;
    const end = (block(scrollTop + clientHeight) + 2) * BLOCK_ROWS;
    this.makeRows(this.view.rows, first, end, find("#functions th.name").clientWidth);
    // The chosen row, or else the first, is the one that Tab reaches.
    const current = this.chosenRow();
    for (const row of this.body.children) {
      row.setAttribute("aria-current", `${row === current}`);
      row.setAttribute("tabindex", row === (current ?? this.body.firstChild) ? "0" : "-1");
    }
  }

  chosenRow() {
    return this.body.querySelector(`[data-function="${this.view.chosen}"]`);
  }

  /** Chooses and focuses the row at `position`, or the nearest. @param {number} position */
  focusRow(position) {
    const { rows } = this.view;
    if (rows.length === 0) return;
    update({ chosen: rows[Math.max(0, Math.min(position, rows.length - 1))].id }, "move");
    const row = this.chosenRow();
    if (row instanceof HTMLElement) row.focus();
  }

  /** @param {KeyboardEvent} event */
  onKey(event) {
    const steps = {
      ArrowUp: -1,
      ArrowDown: 1,
      PageUp: -10,
      PageDown: 10,
      Home: -Infinity,
      End: Infinity,
    };
    const step = new Map(Object.entries(steps)).get(event.key);
    if (!step || !(event.target instanceof HTMLElement)) return;
    event.preventDefault();
    const focused = Number(event.target.dataset.function);
    this.focusRow(this.view.rows.findIndex(({ id }) => id === focused) + step);
  }
}

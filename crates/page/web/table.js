// The sortable table of functions. Rows are added as they scroll into view.

import { barCell, find, html, nameCells, onFunctionChosen } from "./dom.js";
import { callCount, functions, profile, quantity, TOTAL_MARK } from "./profile.js";

/** @import { Row } from "./profile.js" */

const ROWS_AT_ONCE = 100;
const HAS_CALLS = profile.views[0].rows.some((row) => row[3] !== null);

/** @type {{title: string, span?: number, text?: string, key: (row: Row) => number | bigint | string}[]} */
const COLUMNS = [
  { title: "Self", span: 2, key: (row) => row[1] },
  { title: `${TOTAL_MARK}Total`, span: 2, key: (row) => row[2] },
  ...(HAS_CALLS ? [{ title: "Calls", key: (/** @type {Row} */ row) => BigInt(row[3] ?? -1) }] : []),
  { title: "Function", text: "name", key: (row) => functions[row[0]].name.toLowerCase() },
  { title: "Module", text: "module", key: (row) => functions[row[0]].module },
];

export class FunctionTable {
  panel = find("#table-panel");
  body = find("#functions tbody");
  /** @type {Row[]} */
  rows = [];
  column = COLUMNS[0];
  ascending = false;
  chosen = -1;

  /** @param {(id: number) => void} choose */
  constructor(choose) {
    this.choose = choose;
    this.headings = COLUMNS.map((column) => {
      const button = html("button", { type: "button" }, [column.title]);
      button.addEventListener("click", () => {
        this.ascending = column === this.column ? !this.ascending : !!column.text;
        this.column = column;
        this.show(this.rows);
      });
      return html("th", { colspan: column.span ?? 1, class: column.text ?? "" }, [button]);
    });
    find("#functions thead").append(html("tr", {}, this.headings));
    onFunctionChosen(this.body, choose);
    this.body.addEventListener("keydown", (event) => this.onKey(event));
    this.panel.addEventListener("scroll", () => {
      const { scrollTop, clientHeight, scrollHeight } = this.panel;
      if (scrollTop + 2 * clientHeight > scrollHeight) this.addRows();
    });
  }

  /** @param {Row[]} rows */
  show(rows) {
    const sign = this.ascending ? 1 : -1;
    const keyed = rows.map((row) => ({ row, key: this.column.key(row) }));
    keyed.sort((a, b) => sign * (Number(a.key > b.key) - Number(a.key < b.key)));
    this.rows = keyed.map(({ row }) => row);
    this.headings.forEach((heading, index) => {
      const order = this.ascending ? "ascending" : "descending";
      heading.ariaSort = COLUMNS[index] === this.column ? order : null;
    });
    this.body.replaceChildren();
    this.panel.scrollTop = 0;
    this.addRows();
  }

  addRows() {
    const first = this.body.childElementCount;
    for (const [id, own, total, calls] of this.rows.slice(first, first + ROWS_AT_ONCE)) {
      const cells = [
        barCell(own, profile.all),
        html("td", { class: "dim" }, [quantity(own)]),
        barCell(total, profile.all, TOTAL_MARK),
        html("td", { class: "dim" }, [TOTAL_MARK + quantity(total)]),
        ...(HAS_CALLS ? [html("td", {}, [callCount(calls)])] : []),
        ...nameCells(id),
      ];
      this.body.append(html("tr", { "data-function": id }, cells));
    }
    this.mark(this.chosen);
  }

  /** Highlights a function. Its row, or else the first, is the one that Tab reaches. @param {number} id */
  mark(id) {
    this.chosen = id;
    const current = this.body.querySelector(`[data-function="${id}"]`);
    for (const row of this.body.children) {
      row.setAttribute("aria-current", `${row === current}`);
      row.setAttribute("tabindex", row === (current ?? this.body.firstChild) ? "0" : "-1");
    }
  }

  /** Chooses and focuses the row at `position`, if there is one. @param {number} position */
  focusRow(position) {
    if (position >= this.body.childElementCount) this.addRows();
    const row = this.body.children[position];
    if (!(row instanceof HTMLElement)) return;
    row.focus();
    this.choose(this.rows[position][0]);
  }

  /** @param {KeyboardEvent} event */
  onKey(event) {
    const step = { ArrowUp: -1, ArrowDown: 1, PageUp: -10, PageDown: 10 }[event.key];
    if (!step || !(event.target instanceof HTMLTableRowElement)) return;
    event.preventDefault();
    this.focusRow(Math.max(0, Math.min(event.target.sectionRowIndex + step, this.rows.length - 1)));
  }
}

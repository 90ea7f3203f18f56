// The chosen function: its figures, its callers and callees, its source and its assembly.

import { barCell, find, html, nameCells } from "./dom.js";
import {
  amount,
  callCount,
  callPhrase,
  functions,
  percent,
  profile,
  quantity,
  TOTAL_MARK,
} from "./profile.js";

/**
 * @import { Annotated, Edge, Line, Row, View } from "./profile.js"
 * @typedef {"calls" | "source" | "assembly"} Tab
 */

const MOST_EDGES = 300;

/** @param {string} text */
const note = (text, kind = "dim") => html("p", { class: `note ${kind}` }, [text]);

/** @param {View} view @param {number} id @param {Tab} tab */
export function showDetails(view, id, tab) {
  const row = view.rows.find((row) => row[0] === id);
  const details = find("#details");
  details.scrollTo(0, 0);
  if (!row) {
    find("#chosen").replaceChildren(html("h2", {}, [functions[id]?.name ?? ""]));
    details.replaceChildren(
      note(id < 0 ? "Nothing was sampled or counted." : "This is not a function."),
    );
    return;
  }
  find("#chosen").replaceChildren(...heading(row));
  if (tab === "calls") {
    details.replaceChildren(
      edgeTable(
        "Called by",
        row,
        view.edges.filter((edge) => edge[1] === id),
        0,
      ),
      edgeTable(
        "Calls to",
        row,
        view.edges.filter((edge) => edge[0] === id),
        1,
      ),
    );
    return;
  }
  if (functions[id].moduleIndex === null) {
    details.replaceChildren(note("There is no code to show: the profile names no binary for it."));
    return;
  }
  details.replaceChildren(...annotated(profile.listings.find((it) => it.function === id)?.[tab]));
  const hottest = details.querySelector(".hottest");
  const offset = (hottest?.getBoundingClientRect().top ?? 0) - details.getBoundingClientRect().top;
  if (offset > details.clientHeight - 40) details.scrollTop = offset - details.clientHeight / 2;
}

/** @param {Row} row */
function heading([id, own, total, calls, recursive]) {
  const { name, module, place } = functions[id];
  const figures = [
    `self ${amount(own)}`,
    `total ${TOTAL_MARK}${amount(total)}`,
    callPhrase(calls) + (recursive ? ` (${callCount(recursive)} recursive)` : ""),
  ];
  const where = html("span", { class: "where" }, [` ${module} ${place.replace(/.*\//, "")}`]);
  return [
    html("h2", { title: `${name}\n${place}` }, [name, where]),
    html("p", { class: "dim" }, [figures.filter(Boolean).join(" · ")]),
  ];
}

/** Shares are of the function's total. @param {string} title @param {Row} row @param {Edge[]} edges @param {0 | 1} end */
function edgeTable(title, [id, , total], edges, end) {
  if (edges.length === 0) return note(`${title}: nothing that was sampled or counted.`);
  const rows = edges.slice(0, MOST_EDGES).map((edge) => {
    const [other, weight] = [edge[end], edge[2]];
    const reason = other === id ? "recursive" : "in the cycle";
    // Recursion lies inside the other calls, and nothing is known of an outside caller.
    const time =
      other === null || other === id || weight === null
        ? [html("td", { colspan: 2, class: "dim" }, [other === null ? "" : reason])]
        : [
            barCell(weight, total, TOTAL_MARK),
            html("td", { class: "dim" }, [TOTAL_MARK + quantity(weight)]),
          ];
    const cells = [...time, html("td", {}, [callCount(edge[3])])];
    if (other !== null)
      return html("tr", { "data-function": other, tabindex: 0 }, [...cells, ...nameCells(other)]);
    return html("tr", {}, [
      ...cells,
      html("td", { class: "name dim" }, ["(outside the profiled code)"]),
    ]);
  });
  const shown = edges.length > MOST_EDGES ? ` (the top ${MOST_EDGES} of ${edges.length})` : "";
  const headings = html("tr", {}, [
    html("th", {}, ["Share"]),
    html("th", {}, [profile.is_time ? "Time" : "Count"]),
    html("th", {}, [edges.some((edge) => edge[3] !== null) ? "Calls" : ""]),
    html("th", { class: "name", colspan: 2 }, [title + shown]),
  ]);
  return html("table", { class: "edges", "aria-label": title }, [
    html("thead", {}, [headings]),
    html("tbody", {}, rows),
  ]);
}

/** @param {Annotated | undefined} listing */
function annotated(listing) {
  if (!listing) {
    return [
      note("The page holds the code of the hottest functions only; `arcprof annotate` shows any."),
    ];
  }
  const weights = listing.passages.flatMap(({ lines }) => lines.map((line) => line[1]));
  const most = weights.reduce((a, b) => Math.max(a, b), 0);
  const headings = ["Self", profile.estimated ? "" : "Total", "", ""].map((text) =>
    html("th", {}, [text]),
  );
  const passages = listing.passages.map(({ heading, lines }) => {
    const title = heading ? [html("tr", {}, [html("th", { colspan: 4 }, [heading])])] : [];
    return html("tbody", {}, [...title, ...lines.map((line) => codeLine(line, most))]);
  });
  return [
    ...listing.notes.map((text) => note(text, "warning")),
    html("table", { class: "listing" }, [
      html("thead", {}, [html("tr", {}, headings)]),
      ...passages,
    ]),
  ];
}

/** Shares are of the whole profile. @param {Line} line @param {number} most */
function codeLine([label, weight, total, text, remark], most) {
  const style = `--share:${Math.round(10 + (45 * weight) / (most || 1))}%`;
  const heat = { class: weight === most ? "hot hottest" : "hot", style, title: quantity(weight) };
  return html("tr", weight > 0 ? heat : {}, [
    html("td", {}, [weight > 0 ? percent(weight) : ""]),
    html("td", { class: "dim" }, [percent(total) === percent(weight) ? "" : percent(total)]),
    html("td", { class: "dim" }, [label]),
    html("td", { class: "code" }, [text, html("span", { class: "remark" }, [remark])]),
  ]);
}

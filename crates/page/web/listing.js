// A function's source or assembly, with the selection's share of each line.

import { html, note } from "./dom.js";
import { weighLines, weighNodes } from "./figures.js";
import { functions, profile } from "./profile.js";
import { percent, quantity } from "./text.js";

/** @import { Figures } from "./figures.js" */

/** @param {Figures} figures @param {number} id @param {"source" | "assembly"} kind */
export function listingOf({ selection, weights }, id, kind) {
  if (functions[id].moduleIndex === null)
    return [note("There is no code to show: the profile names no binary for it.")];
  const listing = profile.listings.find((it) => it.function === id)?.[kind];
  if (!listing)
    return [
      note("The page holds the code of the hottest functions only; `arcprof annotate` shows any."),
    ];

  const lines = listing.passages.flatMap((passage) => passage.lines);
  const costs = weighLines(lines, profile.estimate ? weighNodes(selection.measured) : weights);
  const most = costs.reduce((most, { own }) => Math.max(most, own), 0);
  const mostInTotal = costs.reduce((most, { total }) => Math.max(most, total), 0);
  const rows = lines.map(([label, text, remark], at) => {
    const { own, total } = costs[at];
    const [ownShare, totalShare] = [own, total].map((weight) => percent(weight, selection.all));
    const isHottest = most > 0 ? own === most : total > 0 && total === mostInTotal;
    const style = `--share:${own > 0 ? Math.round(10 + (45 * own) / most) : 0}%`;
    const title = `self ${quantity(selection.event, own)}, total ${quantity(selection.event, total)}`;
    return html("tr", total > 0 ? { class: isHottest ? "hot hottest" : "hot", style, title } : {}, [
      html("td", {}, [own > 0 ? ownShare : ""]),
      html("td", { class: "dim" }, [totalShare === ownShare ? "" : totalShare]),
      html("td", { class: "dim" }, [label]),
      html(
        "td",
        { class: "code" },
        remark ? [text, html("span", { class: "remark" }, [remark])] : [text],
      ),
    ]);
  });
  const passages = listing.passages.map(({ heading, lines }) => {
    const title = heading ? [html("tr", {}, [html("th", { colspan: 4 }, [heading])])] : [];
    return html("tbody", {}, [...title, ...rows.splice(0, lines.length)]);
  });
  const headings = ["Self", profile.estimate ? "" : "Total", "", ""].map((text) =>
    html("th", {}, [text]),
  );
  return [
    ...listing.notes.map((text) => note(text, "warning")),
    html("table", { class: "listing" }, [
      html("thead", {}, [html("tr", {}, headings)]),
      ...passages,
    ]),
  ];
}

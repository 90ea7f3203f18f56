// Draws the pruned call graph.

import { find, svg } from "./dom.js";
import { layOut } from "./layout.js";
import { amount, callPhrase, functions, percent, profile, shorten, TOTAL_MARK } from "./profile.js";

/**
 * @import { Spot } from "./layout.js"
 * @import { Link, Row, View } from "./profile.js"
 */

const NODE_HEIGHT = 38;
const LAYER_HEIGHT = 82;

/** @param {Spot} spot */
const topOf = (spot) => 14 + spot.layer * LAYER_HEIGHT;

/** @param {View} view */
export function drawGraph(view) {
  const rows = view.rows.filter(([id]) => view.nodes.includes(id));
  rows.sort((a, b) => b[2] - a[2]);
  /** @param {number} id */
  const position = (id) => rows.findIndex((row) => row[0] === id);
  const labels = rows.map(([id, own, total]) => [
    shorten(functions[id].name, 28),
    `${percent(own)} / ${TOTAL_MARK}${percent(total)}`,
  ]);
  const { nodes, routes, width, layers } = layOut(
    labels.map(([name, figures]) => 18 + 7.2 * Math.max(name.length, figures.length)),
    view.links.map(([caller, callee]) => [position(caller), position(callee)]),
  );
  const arrow = svg(
    "marker",
    {
      id: "arrow",
      refX: 7,
      refY: 4,
      markerWidth: 8,
      markerHeight: 8,
      markerUnits: "userSpaceOnUse",
      orient: "auto",
    },
    [svg("path", { d: "M0 0L8 4L0 8z" })],
  );
  /** @type {number[][]} */
  const labelled = [];
  const style = `width:clamp(${0.62 * width}px,100%,${width}px)`;
  find("#graph").replaceChildren(
    svg("svg", { viewBox: `0 0 ${width} ${layers * LAYER_HEIGHT}`, style }, [
      arrow,
      ...view.links.map((link, index) => drawLink(link, routes[index], labelled)),
      ...rows.map((row, index) => drawNode(row, labels[index], nodes[index])),
    ]),
  );
  find("#graph-note").textContent =
    `${rows.length} of ${view.rows.length} functions, each with its self and total share. ` +
    `Dashed arrows pass through others.${profile.estimated ? " ~ is estimated from call counts." : ""}`;
}

/** @param {Row} row @param {string[]} label @param {Spot} spot */
function drawNode([id, own, total, calls], [name, figures], spot) {
  const [x, y] = [spot.x, topOf(spot)];
  const style = `--share:${Math.round(90 * Math.sqrt(own / (profile.all || 1)))}%`;
  const title = [functions[id].name, `self ${amount(own)}`, `total ${TOTAL_MARK}${amount(total)}`];
  return svg("g", { class: "node", "data-function": id, tabindex: 0, role: "button", style }, [
    svg("title", {}, [[...title, callPhrase(calls)].join("\n")]),
    svg("rect", { x: x - spot.width / 2, y, width: spot.width, height: NODE_HEIGHT, rx: 6 }),
    svg("text", { x, y: y + 16 }, [name]),
    svg("text", { x, y: y + 31, class: "figures" }, [figures]),
  ]);
}

/** @param {Link} link @param {Spot[]} route @param {number[][]} labelled Where labels stand already. */
function drawLink([caller, callee, weight, calls, isIndirect], route, labelled) {
  const rises = route[0].layer > route[1].layer;
  /** Where a link meets a spot: towards its other end. @param {Spot} spot @param {Spot} other */
  const port = (spot, other) => {
    const reach = 0.42 * (spot.width - 2);
    const offset = Math.max(-reach, Math.min(reach, (other.x - spot.x) / 3 + (rises ? 36 : 0)));
    return [spot.x + offset, topOf(spot) + (other.layer > spot.layer ? NODE_HEIGHT : 0)];
  };
  const steps = route.slice(1).map((to, step) => [port(route[step], to), port(to, route[step])]);
  const curves = steps.map(([[x0, y0], [x1, y1]]) => {
    return `${x0} ${y0}C${x0} ${(y0 + y1) / 2} ${x1} ${(y0 + y1) / 2} ${x1} ${y1}`;
  });
  const [[x0, y0], [x1, y1]] = steps[steps.length - 1];
  const time = weight > 0 ? TOTAL_MARK + percent(weight) : "";
  const [x, y] = [0.25 * x0 + 0.75 * x1, 0.35 * y0 + 0.65 * y1 + 3];
  const hasRoom = labelled.every(
    (other) => Math.abs(other[0] - x) > 42 || Math.abs(other[1] - y) > 12,
  );
  if (hasRoom) labelled.push([x, y]);
  const title = `${functions[caller].name} → ${functions[callee].name}`;
  const attributes = {
    class: isIndirect ? "link indirect" : "link",
    "data-ends": `${caller} ${callee}`,
  };
  return svg("g", attributes, [
    svg("title", {}, [[title, time, callPhrase(calls)].filter(Boolean).join("\n")]),
    svg("path", {
      d: `M${curves.join("L")}`,
      "stroke-width": 1 + (4 * weight) / (profile.all || 1),
      "marker-end": "url(#arrow)",
    }),
    svg("text", { x, y, class: "figures" }, hasRoom ? [time || callPhrase(calls)] : []),
  ]);
}

/** @param {number} chosen @param {boolean[] | null} matches */
export function markGraph(chosen, matches) {
  for (const node of document.querySelectorAll("#graph .node")) {
    const id = Number(node.getAttribute("data-function"));
    node.setAttribute("aria-current", `${id === chosen}`);
    node.classList.toggle("match", !!matches?.[id]);
  }
  for (const link of document.querySelectorAll("#graph .link")) {
    const ends = link.getAttribute("data-ends")?.split(" ");
    link.setAttribute("aria-current", `${ends?.includes(`${chosen}`)}`);
  }
}

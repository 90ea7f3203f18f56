// Draws the pruned call graph, which can be scaled and dragged.

import { LARGEST_SCALE, SMALLEST_SCALE } from "./address.js";
import { find, onFunctionChosen, replaceKeepingFocus, svg } from "./dom.js";
import { layOut } from "./layout.js";
import { functions, remembering } from "./profile.js";
import { chooseLinks, chooseNodes } from "./pruning.js";
import { state, update } from "./state.js";
import {
  CALLS_OF_WHOLE_RUN,
  callPhrase,
  counted,
  fittingName,
  percent,
  TOTAL_MARK,
  textWidth,
  withoutHint,
} from "./text.js";
import { amount, basis } from "./view.js";

/**
 * @import { Figures, Row } from "./figures.js"
 * @import { Spot } from "./layout.js"
 * @import { Link } from "./pruning.js"
 * @import { Selection } from "./selection.js"
 * @import { View } from "./view.js"
 */

const NODE_HEIGHT = 42;
const LAYER_HEIGHT = 88;
const NAME_WIDTH = 230;
const FIGURES_FONT = "12px system-ui, sans-serif";
/** Unless the user asks, the graph is never drawn smaller: it scrolls instead. */
const LEGIBLE_SCALE = 0.9;
const SCALE_STEP = 1.25;

/** @param {Spot} spot */
const topOf = (spot) => 14 + spot.layer * LAYER_HEIGHT;

export class CallGraph {
  scroller = find("#graph");
  size = { width: 1, height: 1 };
  scale = 1;
  nodesOf = remembering(chooseNodes);

  /** With a function that was pruned but is chosen, or -1. */
  pictureOf = remembering((/** @type {Figures} */ figures, /** @type {number} */ extra) => {
    const rows = [...this.nodesOf(figures), ...(extra < 0 ? [] : [figures.byId[extra]])];
    rows.sort((a, b) => b.total - a.total);
    const { picture, ...size } = drawPicture(figures, rows);
    this.size = size;
    replaceKeepingFocus(this.scroller, [picture], "data-function");
    const hasCounts = figures.selection.isPartOfRun && figures.counts.rows.length > 0;
    find("#graph-note").textContent =
      `${rows.length} of ${counted(figures.rows.length, "function")}. ` +
      `Shares are of ${basis(figures.selection)}. Dashed arrows pass through others.` +
      (hasCounts ? ` ${CALLS_OF_WHOLE_RUN}` : "");
    return picture;
  });

  reveal = remembering((/** @type {Element} */ picture, /** @type {number} */ chosen) => {
    const node = picture.querySelector(`[data-function="${chosen}"]`)?.getBoundingClientRect();
    const frame = this.scroller.getBoundingClientRect();
    if (!node) return;
    if (node.left < frame.left || node.right > frame.right)
      this.scroller.scrollLeft += node.left + node.width / 2 - frame.left - frame.width / 2;
    if (state.chosen >= 0 && (node.top < frame.top || node.bottom > frame.bottom))
      this.scroller.scrollTop += node.top - frame.top - frame.height / 2;
  });

  constructor() {
    onFunctionChosen(this.scroller, (chosen) => update({ chosen }));
    find("#larger").addEventListener("click", () => this.scaleTo(this.scale * SCALE_STEP));
    find("#smaller").addEventListener("click", () => this.scaleTo(this.scale / SCALE_STEP));
    find("#fit").addEventListener("click", () => {
      const { clientWidth, clientHeight } = this.scroller;
      this.scaleTo(Math.min(clientWidth / this.size.width, clientHeight / this.size.height) - 0.01);
    });
    find("#scale").addEventListener("click", () => this.scaleTo(1));
    this.scroller.addEventListener("wheel", (event) => {
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      this.scaleTo(this.scale * SCALE_STEP ** -Math.max(-1, Math.min(1, event.deltaY / 30)), event);
    });
    this.scroller.addEventListener("mousemove", ({ buttons, movementX, movementY, target }) => {
      if (buttons === 1 && target !== this.scroller) this.scroller.scrollBy(-movementX, -movementY);
    });
  }

  /** The point under the pointer, or else the middle, stays where it is. @param {number} wanted @param {MouseEvent} [pointer] */
  scaleTo(wanted, pointer) {
    const frame = this.scroller.getBoundingClientRect();
    const x = pointer?.clientX ?? frame.left + frame.width / 2;
    const y = pointer?.clientY ?? frame.top + frame.height / 2;
    const box = () => (this.scroller.firstElementChild ?? this.scroller).getBoundingClientRect();
    const before = box();
    const scale = Math.max(SMALLEST_SCALE, Math.min(LARGEST_SCALE, Number(wanted.toFixed(2))));
    update({ scale }, "scale");
    const after = box();
    const growth = after.width / before.width;
    this.scroller.scrollBy(
      after.left + (x - before.left) * growth - x,
      after.top + (y - before.top) * growth - y,
    );
  }

  /** @param {View} view */
  draw({ figures, chosen, matches }) {
    const isPruned = chosen >= 0 && !this.nodesOf(figures).some(({ id }) => id === chosen);
    const picture = this.pictureOf(figures, isPruned && figures.isListed(chosen) ? chosen : -1);
    const fitting = this.scroller.clientWidth / this.size.width;
    this.scale = state.scale || Math.max(LEGIBLE_SCALE, Math.min(1, fitting));
    picture.setAttribute("width", `${Math.floor(this.size.width * this.scale)}`);
    find("#scale").textContent = `×${this.scale.toFixed(2)}`;
    for (const node of picture.querySelectorAll(".node")) {
      const id = Number(node.getAttribute("data-function"));
      node.setAttribute("aria-current", `${id === chosen}`);
      node.classList.toggle("match", !!matches?.[id]);
    }
    for (const link of picture.querySelectorAll(".arrow")) {
      const ends = link.getAttribute("data-ends")?.split(" ");
      link.setAttribute("aria-current", `${ends?.includes(`${chosen}`)}`);
    }
    this.reveal(picture, chosen);
  }
}

/** @param {Figures} figures @param {Row[]} rows */
function drawPicture(figures, rows) {
  const { selection } = figures;
  const links = chooseLinks(figures, rows);
  const labels = rows.map(({ id, own, total }) => [
    fittingName(id, NAME_WIDTH),
    `self ${percent(own, selection.all)} · total ${TOTAL_MARK}${percent(total, selection.all)}`,
  ]);
  const { nodes, routes, width, layers } = layOut(
    labels.map(([name, shares]) => 18 + Math.max(textWidth(name), textWidth(shares, FIGURES_FONT))),
    links.map(({ caller, callee }) => [caller, callee]),
  );
  const head = { id: "head", refX: 8, refY: 5, markerWidth: 10, markerHeight: 10, orient: "auto" };
  /** @type {number[][]} */
  const labelled = [];
  const size = { width: Math.max(1, width), height: layers * LAYER_HEIGHT };
  const arrows = links.map((link, at) => drawLink(selection, rows, link, routes[at], labelled));
  const picture = svg("svg", { viewBox: `0 0 ${size.width} ${size.height}` }, [
    svg("marker", { ...head, markerUnits: "userSpaceOnUse" }, [
      svg("path", { d: "M0 0L10 5L0 10z" }),
    ]),
    ...arrows.map(({ arrow }) => arrow),
    ...arrows.map(({ label }) => label),
    ...rows.map((row, at) => drawNode(selection, row, labels[at], nodes[at])),
  ]);
  return { picture, ...size };
}

/** @param {Selection} selection @param {Row} row @param {string[]} label @param {Spot} spot */
function drawNode(selection, { id, own, total, calls }, [form, shares], spot) {
  const [x, y] = [spot.x, topOf(spot)];
  const style = `--share:${Math.round(90 * Math.sqrt(own / (selection.all || 1)))}%`;
  const figures = [
    `self ${amount(selection, own)}`,
    `total ${TOTAL_MARK}${amount(selection, total)}`,
  ];
  const [name, hint] = withoutHint(form);
  return svg("g", { class: "node", "data-function": id, tabindex: 0, role: "button", style }, [
    svg("title", {}, [[functions[id].name, ...figures, callPhrase(calls)].join("\n")]),
    svg("rect", { x: x - spot.width / 2, y, width: spot.width, height: NODE_HEIGHT, rx: 6 }),
    svg("text", { x, y: y + 17, class: functions[id].kind }, [name, svg("tspan", {}, [hint])]),
    svg("text", { x, y: y + 34, class: "figures" }, [shares]),
  ]);
}

/**
 * @param {Selection} selection @param {Row[]} rows @param {Link} link @param {Spot[]} route
 * @param {number[][]} labelled Where labels stand already.
 */
function drawLink(selection, rows, { caller, callee, weight, calls, isIndirect }, route, labelled) {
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
  const [x, y] = [0.25 * x0 + 0.75 * x1, 0.4 * y0 + 0.6 * y1 + 3];
  const hasRoom = labelled.every((it) => Math.abs(it[0] - x) > 46 || Math.abs(it[1] - y) > 13);
  if (hasRoom) labelled.push([x, y]);
  const ends = [rows[caller].id, rows[callee].id];
  const title = [
    ends.map((id) => fittingName(id, 2 * NAME_WIDTH)).join(" → "),
    weight > 0 && TOTAL_MARK + amount(selection, weight),
    callPhrase(calls),
  ];
  const arrow = svg(
    "g",
    { class: isIndirect ? "arrow indirect" : "arrow", "data-ends": ends.join(" ") },
    [
      svg("title", {}, [title.filter(Boolean).join("\n")]),
      svg("path", {
        d: `M${curves.join("L")}`,
        "stroke-width": 1 + (4 * weight) / (selection.all || 1),
        "marker-end": "url(#head)",
      }),
    ],
  );
  const text = weight > 0 ? TOTAL_MARK + percent(weight, selection.all) : callPhrase(calls);
  return { arrow, label: svg("text", { x, y, class: "figures share" }, hasRoom ? [text] : []) };
}

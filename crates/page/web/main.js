// Draws every panel from the state, whenever that or the window changes.

import { PICTURES, TABS } from "./address.js";
import { onThemeChange } from "./colours.js";
import { drawControls, setUpControls } from "./controls.js";
import { drawDetails } from "./details.js";
import { find } from "./dom.js";
import { Flame } from "./flame.js";
import { CallGraph } from "./graph.js";
import { Histogram } from "./histogram.js";
import { setUpKeys } from "./keys.js";
import { drawProbes } from "./probes.js";
import { onStateChange, state, update } from "./state.js";
import { FunctionTable } from "./table.js";
import { isTime, quantity } from "./text.js";
import { Timeline } from "./timeline.js";
import { viewOf } from "./view.js";

/** @type {[field: "picture" | "tab", names: string[], panel: string][]} */
const SWITCHES = [
  ["picture", PICTURES, "#picture-panel"],
  ["tab", TABS, "#details-panel"],
];

setUpControls();
const panels = {
  timeline: new Timeline(),
  histogram: new Histogram(),
  flame: new Flame(viewOf(state)),
  graph: new CallGraph(),
  table: new FunctionTable(viewOf(state)),
};

function drawPage() {
  const view = viewOf(state);
  document.body.className = state.picture;
  const { event } = view.selection;
  const length = isTime(event) ? 0 : quantity(event, event.all).length;
  document.body.style.setProperty("--figure-length", `${length}`);
  for (const [field, names] of SWITCHES)
    for (const name of names) find(`#show-${name}`).ariaPressed = `${name === state[field]}`;
  drawControls(view);
  panels.histogram.draw();
  panels.timeline.draw(view);
  (state.picture === "graph" ? panels.graph : panels.flame).draw(view);
  panels.table.draw(view);
  drawDetails(view);
  drawProbes();
}

for (const [field, names, panel] of SWITCHES) {
  for (const name of names) {
    find(`#show-${name}`).addEventListener("click", () => {
      update({ [field]: name });
      find(panel).scrollIntoView({ block: "nearest" });
    });
  }
}
setUpKeys(() => panels.table.focusRow(0));
onStateChange(drawPage);
onThemeChange(drawPage);
drawPage();
new ResizeObserver(() => requestAnimationFrame(drawPage)).observe(find("main"));

// Holds what is chosen and searched for, and ties the controls to the panels.

import { showDetails } from "./details.js";
import { find, findAs, html, onFunctionChosen } from "./dom.js";
import { Flame } from "./flame.js";
import { drawGraph, markGraph } from "./graph.js";
import { amount, findFunctions, functions, profile, TOTAL_MARK } from "./profile.js";
import { FunctionTable } from "./table.js";

const searchBox = findAs("#search", HTMLInputElement);
const inlineBox = findAs("#inline", HTMLInputElement);
const invertedBox = findAs("#inverted", HTMLInputElement);
const threadList = findAs("#thread", HTMLSelectElement);

let chosenFunction =
  profile.views[0].rows.find(([id]) => functions[id].kind !== "counting")?.[0] ?? -1;
/** @type {import("./details.js").Tab} */
let openTab = "calls";

const currentView = () => profile.views[Number(inlineBox.checked)];
const currentShape = () => ({
  inline: inlineBox.checked,
  inverted: invertedBox.checked,
  thread: threadList.value,
});

/** @param {number} id */
function choose(id) {
  chosenFunction = functions[id]?.row ?? -1;
  flame.chosen = chosenFunction;
  flame.draw();
  table.mark(chosenFunction);
  markGraph(chosenFunction, flame.matches);
  showDetails(currentView(), chosenFunction, openTab);
}

function search() {
  const matches = findFunctions(searchBox.value);
  flame.matches = matches;
  flame.draw();
  table.show(currentView().rows.filter(([id]) => !matches || matches[id]));
  markGraph(chosenFunction, matches);
  const found = `${table.rows.length} of ${currentView().rows.length} functions`;
  find("#matched").textContent =
    matches && `${found}, in ${TOTAL_MARK}${amount(flame.stacks.weightHolding(matches))}`;
}

function showView() {
  const { rows } = currentView();
  drawGraph(currentView());
  search();
  choose(rows.some(([id]) => id === chosenFunction) ? chosenFunction : (rows[0]?.[0] ?? -1));
}

/**
 * Makes one of a set of buttons the pressed one.
 * @template {string} T
 * @param {T[]} names @param {(name: T) => void} show
 */
function onSwitch(names, show) {
  for (const name of names) {
    find(`#show-${name}`).addEventListener("click", () => {
      for (const other of names) find(`#show-${other}`).ariaPressed = `${other === name}`;
      show(name);
    });
  }
}

function listThreads() {
  const { back, label } = profile.tree;
  const threads = label.filter((_, node) => back[node] === 0);
  threadList.append(new Option("All threads", "all"), new Option("By thread", "apart"));
  for (const thread of threads) threadList.append(new Option(profile.threads[thread], `${thread}`));
  threadList.hidden = profile.estimated;
}

function listProbes() {
  find("#show-probes").hidden = profile.probes.length === 0;
  findAs("#show-probes", HTMLButtonElement).disabled = profile.probes.length === 0;
  for (const [kind, texts] of profile.probes) {
    const span = { colspan: kind === "note" ? profile.probes[0][1].length : 1 };
    const cells = texts.map((text) => html(kind === "headings" ? "th" : "td", span, [text]));
    find("#probes table").append(html("tr", { class: kind }, cells));
  }
}

/** @param {KeyboardEvent} event */
function onShortcut(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target === threadList) return;
  if (event.target === searchBox) {
    if (event.key !== "Enter") return;
    table.focusRow(0);
  } else if (event.key === "/") {
    searchBox.focus();
    searchBox.select();
  } else {
    const key =
      event.key === "Escape" && !document.querySelector(":popover-open") ? "0" : event.key;
    const control = document.querySelector(`[data-key="${CSS.escape(key)}"]`);
    if (!(control instanceof HTMLElement)) return;
    control.click();
    if (key === "f") find("#flame").focus();
  }
  event.preventDefault();
}

function switchTheme() {
  const { style } = document.documentElement;
  const scheme = style.colorScheme || (prefersDark.matches ? "dark" : "light");
  style.colorScheme = scheme === "dark" ? "light" : "dark";
  flame.draw();
}

for (const [text, isWarning] of profile.summary) {
  find("#summary").append(html("li", isWarning ? { class: "warning" } : {}, [text]));
}
find("#estimate").hidden = !profile.estimated;
inlineBox.disabled = profile.views.length < 2;
listThreads();
listProbes();

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const flame = new Flame(currentShape(), choose);
const table = new FunctionTable(choose);
flame.describe();
showView();

searchBox.addEventListener("input", search);
for (const control of [inlineBox, invertedBox, threadList]) {
  control.addEventListener("change", () => {
    flame.reshape(currentShape());
    showView();
  });
}
onSwitch(["flame", "graph"], (name) => document.body.classList.toggle("graph", name === "graph"));
onSwitch(["calls", "source", "assembly"], (name) => {
  openTab = name;
  choose(chosenFunction);
});
onFunctionChosen(find("#graph"), choose);
onFunctionChosen(find("#details"), (id) => {
  choose(id);
  find("#details").focus();
});
find("#reset").addEventListener("click", () => flame.zoom(flame.stacks.root));
find("#theme").addEventListener("click", switchTheme);
prefersDark.addEventListener("change", () => flame.draw());
document.addEventListener("keydown", onShortcut);

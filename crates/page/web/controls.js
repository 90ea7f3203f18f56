// The summary, and the controls that every view obeys: event, thread, label and search.

import { button, find, findAs, html } from "./dom.js";
import { durationsInWords } from "./histogram.js";
import { CAN_SLICE, functions, HAS_INLINED, profile, remembering, samples } from "./profile.js";
import { state, update } from "./state.js";
import { counted, digits, percent, quantity, quantityInWords, TOTAL_MARK } from "./text.js";
import { tracks } from "./tracks.js";
import { amount } from "./view.js";

/**
 * @import { State } from "./address.js"
 * @import { Figures } from "./figures.js"
 * @import { ProfileEvent } from "./profile.js"
 * @import { Selection } from "./selection.js"
 * @import { View } from "./view.js"
 */

/** The values of one label that are offered. An address may name any. */
const MOST_VALUES = 500;
/** With fewer, a share of 10% is uncertain by more than three points. */
const FEW_SAMPLES = 100;

const searchBox = findAs("#search", HTMLInputElement);
const eventList = findAs("#event", HTMLSelectElement);
const threadList = findAs("#thread", HTMLSelectElement);
const labelList = findAs("#label", HTMLSelectElement);
/** The list of threads shows a choice of several that was made in the timeline as this. */
const severalThreads = new Option("", "several");

/** @type {["inverted" | "inline" | "byThread", HTMLInputElement][]} */
const checkboxes = [
  ["inverted", findAs("#inverted", HTMLInputElement)],
  ["inline", findAs("#inline", HTMLInputElement)],
  ["byThread", findAs("#by-thread", HTMLInputElement)],
];

function listEvents() {
  /** @type {Record<string, string>} */
  const kinds = { running: "Running", waiting: "Waiting", wall: "Running and waiting" };
  profile.events.forEach((event, index) => {
    const name = event.unit in kinds ? `${kinds[event.unit]} (${event.name})` : event.name;
    eventList.append(new Option(`${name}: ${quantity(event, event.all)}`, `${index}`));
  });
  eventList.hidden = profile.events.length < 2;
  eventList.addEventListener("change", () => update({ event: Number(eventList.value) }));
}

function listThreads() {
  for (const [index, { name }] of tracks.entries()) threadList.append(new Option(name, `${index}`));
  threadList.append(severalThreads);
  threadList.hidden = !CAN_SLICE || tracks.length < 2;
  find("label:has(#by-thread)").hidden = threadList.hidden;
  threadList.addEventListener("change", () => {
    const track = tracks[Number(threadList.value)];
    if (track) update({ threads: track.kind === "all" ? [] : track.threads });
  });
}

/** The values of each key, those with the most samples first. */
function listLabels() {
  const { pairs, sets } = profile.labels;
  const [ofSet, ofPair] = [sets.map(() => 0), pairs.map(() => 0)];
  for (const [sample, set] of samples.labels.entries()) ofSet[set] += samples.count[sample];
  for (const [index, set] of sets.entries()) for (const pair of set) ofPair[pair] += ofSet[index];
  const offered = [...pairs.keys()].filter((pair) => pairs[pair][2] === null);
  offered.sort((a, b) => ofPair[b] - ofPair[a]);
  labelList.append(new Option("Add a label…", ""));
  for (const [key, values] of Map.groupBy(offered, (pair) => pairs[pair][0])) {
    const options = values
      .slice(0, MOST_VALUES)
      .map((it) => new Option(`${key}=${pairs[it][1]}`, `${it}`));
    const some = values.length > MOST_VALUES ? ` (${MOST_VALUES} of ${digits(values.length)})` : "";
    labelList.append(html("optgroup", { label: key + some }, options));
  }
  labelList.hidden = !CAN_SLICE || offered.length === 0;
  labelList.addEventListener("change", () => {
    if (labelList.value === "") return;
    const [key, value] = pairs[Number(labelList.value)];
    update({ labels: [...state.labels.filter(([other]) => other !== key), [key, value]] });
  });
}

export function setUpControls() {
  listEvents();
  listThreads();
  listLabels();
  find("#estimate").hidden = CAN_SLICE;
  findAs("#inline", HTMLInputElement).disabled = !HAS_INLINED;
  for (const [name, box] of checkboxes)
    box.addEventListener("change", () => update({ [name]: box.checked }));
  searchBox.addEventListener("input", () => update({ search: searchBox.value }, "search"));
}

const drawSummary = remembering((/** @type {ProfileEvent} */ event) => {
  const lines = event.summary.map(([text, isWarning]) => {
    return html("li", isWarning ? { class: "warning" } : {}, [text]);
  });
  find("#summary").replaceChildren(...lines);
});

function showThreads() {
  const chosen = new Set(state.threads);
  const index = tracks.findIndex(({ threads }) => {
    return threads.length === chosen.size && threads.every((thread) => chosen.has(thread));
  });
  const name = tracks[index]?.kind === "all" ? undefined : tracks[index]?.name;
  severalThreads.text = name ?? counted(chosen.size, "thread");
  severalThreads.hidden = chosen.size === 0 || name !== undefined;
  threadList.value = severalThreads.hidden ? `${Math.max(index, 0)}` : severalThreads.value;
  return severalThreads.text;
}

/** Each part of the selection, as a button that drops it. @param {string} threadsInWords */
function chips(threadsInWords) {
  const { range, threads, labels, probe, durations } = state;
  /** @type {[string, Partial<State>][]} */
  const parts = labels.map((label) => [
    label.join("="),
    { labels: labels.filter((it) => it !== label) },
  ]);
  if (threads.length > 0) parts.unshift([threadsInWords, { threads: [] }]);
  if (range) {
    const end = range[1] < Infinity ? `${range[1] / 1e6} s` : "the end";
    parts.unshift([`${range[0] / 1e6} s to ${end}`, { range: null }]);
  }
  if (durations) parts.push([`${probe} took ${durationsInWords(durations)}`, { durations: null }]);
  return parts.map(([text, changes]) => {
    return button([text], () => update(changes), {
      class: "chip",
      title: `${text}\nClick to drop it`,
    });
  });
}

/** A key that chooses samples, and that none of the event's has. @param {ProfileEvent} event */
function missingKey({ metrics }) {
  const { pairs, sets } = profile.labels;
  const used = new Set(samples.labels.filter((_, at) => metrics.includes(samples.metric[at])));
  const keys = new Set([...used].flatMap((set) => sets[set].map((pair) => pairs[pair][0])));
  const wanted = state.labels.map(([key]) => key);
  if (state.durations) wanted.push(`${state.probe}.duration`);
  return wanted.find((key) => !keys.has(key));
}

/** @param {Selection} selection */
function drawSelection({ event, all, count, timeless, isSliced }) {
  find("#chips").replaceChildren(...chips(showThreads()));
  find("#clear").hidden = !isSliced;
  const inSamples = event.is_exact || event.has_errors ? "" : `, in ${counted(count, "sample")}`;
  const share = `${percent(all, event.all)} of all ${quantity(event, event.all)}`;
  find("#selected").textContent = isSliced
    ? `${quantityInWords(event, all)}${inSamples}: ${share}.`
    : "";
  const key = isSliced && all === 0 && missingKey(event);
  const doubts = [
    key && `No sample of ${event.name} has the label ${key}, so it chooses none.`,
    isSliced &&
      !event.is_exact &&
      count > 0 &&
      count < FEW_SAMPLES &&
      "Too few samples for reliable shares.",
    timeless > 0 && `${quantity(event, timeless)} has no place in time, and is in no range.`,
  ];
  find("#doubts").textContent = doubts.filter(Boolean).join(" ");
}

const describeMatches = remembering(
  /** @param {Figures} figures @param {Uint8Array | null} matches */
  (figures, matches) => {
    if (!matches) return "";
    const found = figures.rows.filter(({ id }) => matches[id]).length;
    const isHidden =
      !figures.inline && functions.some(({ kind }, id) => kind === "inlined" && matches[id]);
    if (found === 0) return isHidden ? "Only inline frames match" : "No function matches";
    const weight = amount(figures.selection, figures.weightHolding(matches));
    return `${digits(found)} of ${counted(figures.rows.length, "function")}, in ${TOTAL_MARK}${weight}`;
  },
);

/** @param {View} view */
export function drawControls({ selection, figures, matches }) {
  drawSummary(selection.event);
  drawSelection(selection);
  eventList.value = `${state.event}`;
  labelList.value = "";
  for (const [name, box] of checkboxes) box.checked = state[name];
  if (searchBox.value !== state.search) searchBox.value = state.search;
  find("#matched").textContent = describeMatches(figures, matches);
}

find("#clear").addEventListener("click", () => {
  update({ range: null, span: null, threads: [], labels: [], durations: null });
});

// The table of probes: each one's figures, in all, by values and by caller.

import { button, find, html, nameElement, note } from "./dom.js";
import { isKnownThread, probeNames, profile } from "./profile.js";
import { state, update } from "./state.js";
import { counted, digits, duration } from "./text.js";
import { CallFigures, callsWithin, chooseCalls } from "./timed.js";

/** @import { ProbedCalls } from "./profile.js" */

const MOST_PARTS = 20;

/** In the order of the headings. @param {CallFigures} figures */
function figureCells(figures) {
  const { calls, unfinished, lost, timed, total, longest } = figures;
  /** @param {number} shown */
  const time = (shown, ofOneCall = shown) =>
    timed === 0 ? "" : duration(shown) + (figures.isInflated(ofOneCall) ? "*" : "");
  return [
    digits(calls),
    ...[unfinished, lost].map((count) => (count > 0 ? digits(count) : "")),
    time(total, Math.floor(total / timed)),
    ...[0.5, 0.9, 0.99].map((share) => time(figures.quantile(share))),
    time(longest),
  ].map((text) => html("td", {}, [text]));
}

/**
 * The most time first.
 * @template K
 * @param {ProbedCalls[]} calls @param {(calls: ProbedCalls) => K | null} keyOf
 */
function heaviestGroups(calls, keyOf) {
  const groups = [...Map.groupBy(calls, keyOf)].flatMap(([key, parts]) => {
    const total = parts.reduce((sum, part) => sum + part.total, 0);
    const untimed = parts.reduce((sum, part) => sum + part.untimed, 0);
    return key === null ? [] : [{ key, parts, total, untimed }];
  });
  return groups.sort((a, b) => b.total - a.total || b.untimed - a.untimed);
}

/** @param {number} set */
function valuesButton(set) {
  const pairs = profile.labels.sets[set].map((pair) => profile.labels.pairs[pair]);
  const choose = () => {
    find("#probes").hidePopover();
    update({ labels: pairs.map(([key, value]) => [key, value]) });
  };
  const text = pairs.map(([key, value]) => `${key}=${value}`).join(" ");
  return button([text], choose, { class: "link", title: "Show only these calls" });
}

/** @param {string} probe @param {ProbedCalls[]} calls */
function probeRows(probe, calls) {
  /** @param {string} kind @param {(Node | string)[]} name @param {ProbedCalls[]} parts */
  const row = (kind, name, parts) =>
    html("tr", { class: kind }, [html("td", {}, name), ...figureCells(new CallFigures(parts))]);
  /**
   * @param {(calls: ProbedCalls) => number | null} keyOf @param {string} noun
   * @param {(key: number) => (Node | string)[]} name
   */
  const partRows = (keyOf, noun, name) => {
    const groups = heaviestGroups(calls, keyOf);
    const rows = groups.slice(0, MOST_PARTS).map(({ key, parts }) => row("part", name(key), parts));
    const rest = `… and ${counted(groups.length - MOST_PARTS, `more ${noun}`)}`;
    if (groups.length > MOST_PARTS)
      rows.push(html("tr", { class: "part dim" }, [html("td", {}, [rest])]));
    return rows;
  };
  return [
    row("probe", [probe], calls),
    ...partRows(
      ({ labels }) => labels || null,
      "value",
      (set) => [valuesButton(set)],
    ),
    ...partRows(
      ({ caller }) => caller,
      "caller",
      (id) => ["from ", nameElement(id, 400)],
    ),
  ];
}

export function drawProbes() {
  find("#show-probes").toggleAttribute("disabled", probeNames.length === 0);
  if (!find("#probes").matches(":popover-open")) return;
  const { threads, labels, probe, durations, range } = state;
  let calls = chooseCalls(threads, labels);
  if (durations) {
    calls = calls.filter((it) => it.probe === probe).map((it) => callsWithin(it, durations));
    calls = calls.filter(({ buckets }) => buckets.length > 0);
  }
  const headings = ["Probe", ...profile.probes.headings].map((text) => html("th", {}, [text]));
  const rows = heaviestGroups(calls, (it) => it.probe).flatMap((it) => probeRows(it.key, it.parts));
  const hasMarks = rows.some((row) =>
    [...row.children].slice(1).some((it) => it.textContent?.endsWith("*")),
  );
  const threadless = new CallFigures(
    chooseCalls([], labels).filter((it) => !isKnownThread(it.thread)),
  ).calls;
  const notes = [
    threads.length > 0 &&
      threadless > 0 &&
      `Left out, since their thread is not known: ${counted(threadless, "call")}.`,
    rows.length === 0 && "No probed call is selected.",
    !!range && "These calls are those of the whole run: the profile does not keep their times.",
    hasMarks && profile.probes.footnote,
  ];
  find("#probes").replaceChildren(
    html("table", { "aria-label": "Probed calls" }, [html("tr", {}, headings), ...rows]),
    ...notes.flatMap((text) => (text ? [note(text)] : [])),
  );
}

find("#probes").addEventListener("toggle", drawProbes);

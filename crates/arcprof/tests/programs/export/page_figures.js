// Compares what the page adds up with what the commands print for the like filters.

import assert from "node:assert/strict";
import { execSync } from "node:child_process";

/**
 * @import { User } from "./user.js"
 * @typedef {{name: string, self_seconds: number, total_seconds: number}} ReportRow
 * @typedef {{caller: string, callee: string, total_seconds: number}} ReportArc
 * @typedef {{function: string, line: number, samples: number, total_samples: number}} ReportLine
 */

/** Each is an address, and the options that mean the same. */
const SLICES = [
  ["thread=200", "--event wall --thread 200"],
  ["event=cpu-clock&from=0.5005&to=0.8", "--event cpu-clock --from 0.5005 --to 0.8"],
  [
    "event=wait&thread=101&thread=200&from=0.65",
    "--event wait --thread 101 --thread 200 --from 0.65",
  ],
  ["where=kind%3D2&to=0.75", "--event wall --where kind=2 --to 0.75"],
  ["probe=handle&min-ns=1000000", "--event wall --slower-than 1ms"],
];

/** @param {string} command */
const json = (command) =>
  JSON.parse(execSync(`arcprof ${command} --json`, { stdio: "pipe" }).toString());

/** To three digits, as the page has it. @param {number} seconds */
function time(seconds) {
  if (seconds === 0) return "0";
  return seconds < 1 ? `${(seconds * 1000).toPrecision(3)} ms` : `${seconds.toPrecision(3)} s`;
}

/** @param {User} user @param {ReportRow[]} rows */
async function tableIs(user, rows, mark = "") {
  const shown = await user.rows("#functions tbody tr");
  const name = (/** @type {string[]} */ cells) => cells.at(-2)?.replace(" inlined", "");
  assert.deepEqual(
    shown.map((cells) => `${name(cells)} ${cells[1]} ${cells[3]}`).sort(),
    rows.map((it) => `${it.name} ${time(it.self_seconds)} ${mark}${time(it.total_seconds)}`).sort(),
  );
}

/** @param {User} user @param {ReportArc[]} arcs @param {string} name */
async function callsAre(user, arcs, name) {
  const shown = await Promise.all(
    ["Called by", "Calls to"].map((it) => user.rows(`[aria-label='${it}'] tbody tr`)),
  );
  const others = arcs.filter((arc) => arc.caller !== arc.callee && arc.total_seconds > 0);
  const expected = [
    others.filter((it) => it.callee === name).map((it) => `${it.caller} ${time(it.total_seconds)}`),
    others.filter((it) => it.caller === name).map((it) => `${it.callee} ${time(it.total_seconds)}`),
  ];
  const found = shown.map((rows) => {
    const timed = rows.filter(([share]) => share !== "recursive");
    return timed.map((cells) => `${cells.at(-2)?.replace(" inlined", "")} ${cells[1]}`).sort();
  });
  assert.deepEqual(
    found,
    expected.map((lines) => lines.sort()),
  );
}

/** @param {User} user @param {ReportLine[]} lines @param {number} all Samples. */
async function linesAre(user, lines, all) {
  const share = (/** @type {number} */ samples) => `${((100 * samples) / all).toFixed(1)}%`;
  const shown = await user.rows(".listing tr.hot");
  assert.deepEqual(
    shown.map(([own, total, line]) => `${line} ${own || "0.0%"} ${total || own}`).sort(),
    lines
      .filter((line) => line.total_samples > 0)
      .map((line) => `${line.line} ${share(line.samples)} ${share(line.total_samples)}`)
      .sort(),
  );
}

/** @param {User} user On the server's page. */
export async function agreesWithReports(user) {
  // The table makes only the rows near its window, so the 300 steps and the maps are left out.
  const listed = "^(?!step_|std::)";
  for (const [address, options] of SLICES) {
    const name = /where|probe/.test(address) ? "handle" : "b";
    const view = `${address}&search=${encodeURIComponent(listed)}&function=${name}`;
    for (const by of ["function", "inline"]) {
      const report = json(`report server.data ${options} --by ${by}`);
      await user.go(by === "inline" ? `${view}&inline=1` : view);
      const rows = report.functions.filter(
        (/** @type {ReportRow} */ it) => it.name.match(listed) && it.total_seconds > 0,
      );
      await tableIs(user, rows);
      const { callers, callees } = json(
        `report server.data ${options} --by ${by} --callers ${name}`,
      );
      await callsAre(user, [...callers, ...callees], name);
      if (by === "inline") continue;
      await user.press("s");
      const { lines } = json(`annotate ${name} server.data ${options}`);
      // The page leaves out an inlined function that has no samples of its own, as `c` in `b`.
      const own = lines.filter((/** @type {ReportLine} */ line) => line.function !== "c");
      await linesAre(user, own, report.summary.samples);
    }
  }
}

/** @param {User} user On the page of gmon.out. */
export async function agreesWithEstimate(user) {
  await tableIs(user, json("report gmon.out -x prog").functions, "~");
}

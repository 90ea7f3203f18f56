// Explores the recording that tests/export/server.rs describes.

import assert from "node:assert/strict";

/**
 * @import { Open } from "./browser.js"
 * @import { User } from "./user.js"
 */

/** Each function's own time. @param {User} user */
async function ownTimes(user) {
  const rows = await user.rows("#functions tbody tr");
  return Object.fromEntries(
    rows.map((cells) => [cells.at(-2), cells[1]]).filter(([, own]) => own !== "0"),
  );
}

/** Whether a track is drawn running or waiting at each share of its width. @param {User} user @param {string} name */
function trackAt(user, name, shares = [0.1, 0.5, 0.75, 0.9]) {
  return user.page.$eval(
    "#lanes canvas",
    (canvas, name, shares) => {
      const labels = [...document.querySelectorAll("#track-names button")];
      const label = labels.find((it) => it.textContent?.startsWith(name));
      const y = (label?.getBoundingClientRect().top ?? 0) + 10 - canvas.getBoundingClientRect().top;
      return shares.map((share) => {
        const pixel =
          canvas.getContext("2d")?.getImageData(share * canvas.width, y, 1, 1).data ?? [];
        const warmth = pixel[0] - pixel[2];
        return warmth > 20 ? "running" : warmth < -20 ? "waiting" : "";
      });
    },
    name,
    shares,
  );
}

/** @param {User} user */
async function timelineChoosesRangesAndThreads(user) {
  assert.equal(await user.setting("#event"), "Running and waiting (wall): 2.85 s");
  assert.deepEqual(await trackAt(user, "main"), ["running", "waiting", "waiting", "waiting"]);
  assert.deepEqual(await trackAt(user, "worker"), ["waiting", "running", "waiting", ""]);

  await user.click("#track-names button", "main (100)");
  assert.deepEqual(await ownTimes(user), {
    join: "800 ms",
    load: "200 ms",
    "[not sampled]": "50.0 ms",
  });
  await user.drag("#lanes", 0.1, 0.4);
  const ends = [await user.setting("#from"), await user.setting("#to")].map(Number);
  assert.ok(Math.abs(ends[0] - 0.1) < 0.003 && Math.abs(ends[1] - 0.4) < 0.003, `${ends}`);
  await user.click("#lanes");
  assert.equal(await user.setting("#from"), "");

  await user.press("r 0 . 1 Tab 0 . 4 Enter Escape");
  assert.deepEqual(await ownTimes(user), { join: "200 ms", load: "100 ms" });
  assert.equal(await user.text("#doubts"), "50.0 ms has no place in time, and is in no range.");
  await user.choose("#event", "Running (");
  assert.equal(await user.point(0.5, 2), "100 ms (100.0% of the selection) · load · server");
  await user.press("s");
  assert.deepEqual(await user.rows(".listing .hot"), [
    ["20.0%", "", "10", "statement 10;"],
    ["80.0%", "", "11", "statement 11;"],
  ]);
  assert.match(
    await user.text("#details-note"),
    /of the selected 100 ms of CPU time\. Calls are of the whole run/,
  );
  await user.press("m");
  assert.deepEqual(await trackAt(user, "main", [0.3, 0.4]), ["running", "waiting"]);

  await user.page.keyboard.down("Shift");
  await user.click("#track-names button", "worker (101)");
  await user.page.keyboard.up("Shift");
  assert.equal(await user.setting("#thread"), "server, process 100");
  await user.press("g / s c a n");
  assert.equal(await user.text("#matched"), "1 of 5 functions, in 200 ms (66.7% of the selection)");
  assert.equal(await user.text("#graph .match .figures"), "self 66.7% · total 66.7%");
  assert.match(await user.text("#table-note"), /Calls are of the whole run/);
  await user.press("Escape Escape x f c");
  assert.equal(await user.address(), "#event=cpu-clock");
}

/** @param {User} user */
async function histogramChoosesCalls(user) {
  await user.go("");
  assert.equal(await user.text("#calls-chosen"), "10,100 timed calls");
  await user.drag("#bins", 0.6, 1);
  assert.equal(await user.text("#calls-chosen"), "100 of 10,100 timed calls");
  assert.deepEqual(await ownTimes(user), { read: "110 ms", scan: "90.0 ms" });
  assert.equal(await user.point(0.9, 3), "90.0 ms (45.0% of the selection) · scan · server");
  assert.equal(
    await user.point(0.9, 2),
    "200 ms (100.0% of the selection) · 55.0% of it waiting · handle · server",
  );
  await user.press("p");
  await user.page.waitForSelector("#probes .probe");
  const slow = ["100", "", "", "200 ms", "2.00 ms", "2.00 ms", "2.00 ms", "2.00 ms"];
  const rows = ["handle", "kind=2", "from worker"].map((name) => [name, ...slow]);
  assert.deepEqual((await user.rows("#probes tr")).slice(1), rows);
  await user.press("Escape");

  await user.click(".chip", "handle took at least");
  await user.choose("#label", "kind=1");
  assert.deepEqual(await ownTimes(user), { scan_index: "400 ms" });
  assert.equal(await user.text("#calls-chosen"), "10,000 timed calls");
  await user.drag("#lanes", 0.3, 0.5);
  assert.equal(await user.text("#calls-chosen"), "10,000 timed calls in the whole run");
  await user.choose("#thread", "main");
  assert.equal(await user.text("#details"), "No sample is selected.");
}

/** All that is on the screen but pictures. @param {User} user */
async function screen(user) {
  await user.page.mouse.move(0, 0);
  await user.painted();
  const controls = ["#event", "#thread", "#from", "#to", "#search", "#inverted", "#inline"];
  const texts = [
    "#selection",
    "#crumbs",
    "#status",
    "#functions",
    "#details",
    "[aria-pressed=true]",
  ];
  return Promise.all([
    ...controls.map((it) => user.setting(it)),
    ...texts.map((it) => user.texts(it)),
  ]);
}

/** @param {User} user @param {Open} open */
async function addressHoldsTheView(user, open) {
  await open("server.html");
  const steps = [
    () => user.choose("#thread", "indexer"),
    () => user.drag("#lanes", 0.45, 0.9),
    () => user.choose("#event", "Running ("),
    () => user.zoom(0.1, 1),
    () => user.press("n"),
    () => user.press("i"),
    () => user.zoom(0.1, 1),
    () => user.click("#functions button", "Total"),
    () => user.press("s"),
    () => user.press("/ [ a b ]"),
  ];
  const screens = [await screen(user)];
  for (const step of steps) {
    await step();
    screens.push(await screen(user));
    assert.notDeepEqual(screens.at(-1), screens.at(-2));
  }
  await user.page.waitForFunction(() => location.hash.includes("search=%5Bab%5D"));
  const address = await user.address();
  for (const before of screens.slice(0, -1).reverse()) {
    await user.go(-1);
    assert.deepEqual(await screen(user), before);
  }
  await user.go(4);
  assert.deepEqual(await screen(user), screens[4]);
  await open("server.html", address);
  assert.deepEqual(await screen(user), screens.at(-1));

  await user.go(
    "event=none&thread=7&from=x&where=a%3Db&zoom=main+nothing&sort=__proto__&scale=-1&min-ns=-4",
  );
  assert.deepEqual(await screen(user), screens[0]);
}

/** @param {User} user */
async function longNamesStayApart(user) {
  await user.go("");
  await user.press("/ m a l l o c Enter");
  const callers = await user.texts("[aria-label='Called by'] td.name");
  assert.equal(new Set(callers).size, 6, `${callers}`);
  assert.ok(
    callers.every((name) => name.includes("operator[]") && name.length < 90),
    `${callers}`,
  );
  await user.click("#details tr", "double");
  await user.press("w s");
  assert.match(
    await user.text("#whole-name"),
    /^std::map<std::__cxx11::basic_string<.*, double, .*&&\)/,
  );
  assert.ok((await user.sees("#whole-name")) && (await user.sees("#show-assembly")));
  assert.ok(await user.sees(".listing .hottest"));

  await user.go("search=scan");
  assert.deepEqual(await user.names(), ["scan", "scan_index"]);
  await user.go("search=std::map::operator[]");
  assert.equal((await user.names()).length, 6);
}

/** @param {User} user */
async function whatIsChosenComesIntoView(user) {
  await user.go("function=step_299");
  assert.match(await user.text("#functions [aria-current=true]"), /step_299/);
  assert.ok(await user.sees("#functions [aria-current=true]"));
  await user.press("g");
  assert.match(await user.text("#graph .node[aria-current=true]"), /step_299/);
  assert.ok(await user.sees("#graph .node[aria-current=true]"));

  await user.go("");
  await user.page.setViewport({ width: 400, height: 700 });
  await user.painted();
  assert.ok(!(await user.sees("#details")));
  await user.press("s");
  assert.ok(await user.sees("#details"));
  const overflow = () =>
    document.documentElement.scrollWidth - document.documentElement.clientWidth;
  assert.equal(await user.page.evaluate(overflow), 0);
}

/** @param {User} user @param {Open} open */
export async function exploreServer(user, open) {
  await open("server.html");
  await timelineChoosesRangesAndThreads(user);
  await histogramChoosesCalls(user);
  await addressHoldsTheView(user, open);
  await longNamesStayApart(user);
  await whatIsChosenComesIntoView(user);
}

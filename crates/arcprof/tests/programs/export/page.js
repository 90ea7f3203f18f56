// usage: page.js BROWSER. Drives the pages that tests/export/page.rs writes into the current folder.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { withBrowser } from "./browser.js";
import { agreesWithEstimate, agreesWithReports } from "./page_figures.js";
import { exploreServer } from "./page_server.js";
import { User } from "./user.js";

const hostile = readFileSync("hostile", "utf8");

/** @param {User} user */
async function namesStayText(user) {
  assert.equal(await user.text("h1"), `arcprof prog ${hostile}`);
  await user.click("#functions tr", "/script");
  assert.ok((await user.text("#whole-name")).startsWith(hostile));
  assert.deepEqual(await user.texts("img"), []);
  assert.notEqual(await user.page.title(), "owned");
}

/** @param {User} user */
async function tableSortsAndSearches(user) {
  assert.match(await user.text("#summary li"), /Sampled 1.00 s of CPU time/);
  const [first] = await user.rows("#functions tbody tr");
  assert.deepEqual(first, ["60.0%", "600 ms", "70.0%", "700 ms", "5,000,000,007", "work", "prog"]);
  assert.equal(await user.text("#table-note"), "Shares are of all 1.00 s of CPU time.");
  await user.click("#functions button", "Total");
  assert.deepEqual((await user.names()).slice(0, 3), ["main", "work", "parse"]);
  await user.click("#functions button", "Total");
  assert.match((await user.names())[0], /script/);

  await user.press("/ ^ ( p a | d r )");
  assert.deepEqual(await user.names(), ["draw", "parse"]);
  assert.equal(await user.text("#matched"), "2 of 7 functions, in 750 ms (75.0% of all)");
  await user.press("Enter ArrowDown");
  const callees = await user.rows("[aria-label='Calls to'] tbody tr");
  assert.deepEqual(callees, [["100.0%", "400 ms", "5,000,000,000", "work", "prog"]]);
  assert.equal(await user.text("#details-note"), "Shares are of this function's total, 400 ms.");
  await user.page.focus("#details tbody tr");
  await user.press("Tab Enter");
  const callers = await user.texts("[aria-label='Called by'] td.name");
  assert.deepEqual(callers, ["parse", "worker", "work", "draw"]);
  await user.press("/ Escape Escape");
  assert.equal((await user.names()).length, 7);
}

/** @param {User} user */
async function flameGraphKeepsItsZoom(user) {
  const status = () => user.text("#status");
  assert.equal(await user.point(0.6, 2), "350 ms (35.0% of all) · draw · prog");
  await user.zoom(0.6, 2);
  assert.equal(await user.point(0.1, 5), "100 ms (10.0% of all) · 28.6% of the zoom · leaf · prog");
  assert.equal(await user.point(0.9, 1), "800 ms (80.0% of all) · main · prog");

  await user.press("i");
  assert.equal(await user.point(0.9, 1), "100 ms (10.0% of all) · 28.6% of the zoom · leaf · prog");
  await user.zoom(0.9, 1);
  assert.equal(await user.text("#crumbs"), " under main › draw ending in leaf");
  await user.press("Escape i");
  assert.equal(await status(), "350 ms (35.0% of all) · draw · prog");
  await user.press("Escape");
  assert.equal(await status(), "800 ms (80.0% of all) · main · prog");

  await user.press("ArrowDown ArrowDown Enter n");
  assert.equal(await status(), "400 ms (40.0% of all) · work · prog");
  await user.press("ArrowDown");
  assert.equal(await status(), "100 ms (10.0% of all) · 25.0% of the zoom · step (inlined) · prog");
  assert.ok((await user.names()).includes("step inlined"));
  await user.press("Enter n");
  assert.equal(await status(), "400 ms (40.0% of all) · work · prog");

  await user.press("0 i ArrowDown");
  assert.equal(await status(), "600 ms (60.0% of all) · work · prog");
  await user.press("ArrowDown ArrowRight");
  assert.equal(await status(), "200 ms (20.0% of all) · worker · prog");
  await user.press("i b");
  assert.equal(await user.point(0.9, 1), "200 ms (20.0% of all) · second (101)");
  await user.zoom(0.9, 2);
  await user.press("i");
  assert.equal(
    await user.point(0.1, 2),
    "200 ms (20.0% of all) · 100.0% of the zoom · work · prog",
  );
}

/** @param {User} user */
async function graphAndThemesWork(user) {
  await user.click("button", "Call graph");
  await user.click("#graph .node", "draw");
  assert.match(await user.text("#chosen-figures"), /self 250 ms \(25.0% of all\) · total 350 ms/);
  const width = async () => (await user.box("#graph .node", "draw")).width;
  const before = await width();
  await user.press("+ +");
  assert.ok((await width()) > 1.4 * before);

  const background = () =>
    user.page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const first = await background();
  await user.press("t");
  assert.notEqual(await background(), first);
  await user.press("t");
  assert.equal(await background(), first);
}

/** @param {User} user */
async function gmonHasEstimatesAndCode(user) {
  assert.ok((await user.sees("#estimate")) && !(await user.sees("#timeline")));
  assert.match(await user.point(0.3, 2), /^~.* \(7\d\.\d% of all\) · often/);
  assert.match(await user.text("#functions tbody tr"), /~.*40work/);
  await user.click("button", "Source");
  assert.match(await user.text(".hottest"), /7.*<\/script><img src=x> hot line/);
  await user.press("a");
  assert.match(await user.text(".listing"), /\+0x0.*ret/);
  await user.click("#functions tr", "often");
  const remarks = await user.texts(".remark");
  assert.equal(remarks.filter((text) => text.includes("30 calls to work")).length, 1);
}

/** @param {User} user */
async function svgZoomsAndSearches(user) {
  /** @param {string} text @param {string} name */
  const attribute = (text, name) =>
    user.page.$$eval(
      ".frame",
      (all, text, name) => all.find((it) => it.textContent?.includes(text))?.getAttribute(name),
      text,
      name,
    );
  await user.click(".frame text", "draw");
  assert.equal(await attribute("draw:", "width"), "100%");
  assert.equal(await attribute("parse:", "display"), "none");
  await user.page.evaluate(() => {
    window.prompt = () => "work";
  });
  await user.click("#search");
  assert.equal(await user.text("#status"), "Matches cover 70.0% of the width.");
}

await withBrowser(async (open) => {
  const user = new User(await open("known.html"));
  await tableSortsAndSearches(user);
  await namesStayText(user);
  await flameGraphKeepsItsZoom(user);
  await graphAndThemesWork(user);
  await open("gmon.html");
  await gmonHasEstimatesAndCode(user);
  await agreesWithEstimate(user);
  await open("known.svg");
  await svgZoomsAndSearches(user);
  await open("empty.html");
  await user.press("i g s f ArrowDown Escape");
  assert.equal(await user.text("#details"), "Nothing was sampled or counted.");
  await open("server.html");
  await agreesWithReports(user);
  await exploreServer(user, open);
}, process.argv[2]);

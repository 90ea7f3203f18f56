// Drives the pages that tests/export/page.rs writes into the current folder.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { withBrowser } from "./browser.js";

/** @import { Page } from "playwright-core" */

const hostile = readFileSync("hostile", "utf8");

/** @param {Page} page @param {string} selector */
const texts = (page, selector) => page.locator(selector).allTextContents();
/** @param {Page} page */
const names = (page) => texts(page, "#functions td.name");
/** @param {Page} page */
const status = (page) => page.locator("#status").textContent();

/** @param {Page} page @param {string} keys */
async function press(page, keys) {
  for (const key of keys.split(" ")) await page.keyboard.press(key);
}

/** @param {Page} page @param {number} share @param {number} depth */
function frame(page, share, depth) {
  const position = { x: 1380 * share, y: 19 * depth + 9 };
  return {
    click: () => page.locator("canvas").click({ position }),
    status: () =>
      page
        .locator("canvas")
        .hover({ position })
        .then(() => status(page)),
  };
}

/** @param {Page} page */
async function namesStayText(page) {
  assert.equal(await page.locator("h1").textContent(), `arcprof prog ${hostile}`);
  await page.locator("#functions tr", { hasText: "onerror" }).click();
  assert.ok((await page.locator("h2").textContent())?.startsWith(hostile));
  assert.equal(await page.locator("img").count(), 0);
  assert.notEqual(await page.title(), "owned");
}

/** @param {Page} page */
async function tableSortsAndSearches(page) {
  assert.match((await texts(page, "#summary li"))[0], /Sampled 1.00 s of CPU time/);
  const cells = await texts(page, "#functions tbody tr:first-child td");
  assert.deepEqual(cells, ["60.0%", "600 ms", "70.0%", "700 ms", "5,000,000,007", "work", "prog"]);
  await page.getByRole("button", { name: "Total" }).click();
  assert.deepEqual((await names(page)).slice(0, 3), ["main", "work", "parse"]);
  await page.getByRole("button", { name: "Total" }).click();
  assert.equal((await names(page))[0], hostile);

  await press(page, "/ ^ ( p a | d r )");
  assert.deepEqual(await names(page), ["draw", "parse"]);
  assert.deepEqual(await texts(page, "#matched"), ["2 of 7 functions, in 750 ms (75.0%)"]);
  await press(page, "Enter ArrowDown");
  assert.deepEqual(await texts(page, "[aria-label='Calls to'] td"), [
    "100.0%",
    "400 ms",
    "5,000,000,000",
    "work",
    "prog",
  ]);
  await page.locator("#details tr", { hasText: "work" }).press("Enter");
  assert.deepEqual(await texts(page, "[aria-label='Called by'] td.name"), [
    "parse",
    "worker",
    "work",
    "draw",
  ]);
  await page.locator("#search").fill("");
  await page.locator("#search").blur();
}

/** @param {Page} page */
async function flameGraphChangesShape(page) {
  assert.equal(await frame(page, 0.6, 2).status(), "350 ms (35.0%) · draw · prog");
  await frame(page, 0.6, 2).click();
  assert.equal(
    await frame(page, 0.1, 5).status(),
    "100 ms (10.0%) · 28.6% of the zoom · leaf · prog",
  );
  await press(page, "Escape ArrowDown ArrowRight Enter ArrowDown");
  assert.equal(await status(page), "200 ms (20.0%) · 100.0% of the zoom · work · prog");

  await press(page, "i ArrowDown");
  assert.equal(await status(page), "600 ms (60.0%) · work · prog");
  await press(page, "ArrowDown ArrowRight");
  assert.equal(await status(page), "200 ms (20.0%) · worker · prog");
  await press(page, "i n");
  assert.equal(await frame(page, 0.05, 4).status(), "100 ms (10.0%) · step (inlined) · prog");
  assert.ok((await names(page)).includes("step inlined"));

  await page.locator("#thread").selectOption("By thread");
  assert.equal(await frame(page, 0.9, 1).status(), "200 ms (20.0%) · second (101)");
  await page.locator("#thread").selectOption("second (101)");
  assert.equal(await frame(page, 0.9, 2).status(), "200 ms (20.0%) · work · prog");
}

/** @param {Page} page */
async function graphAndThemesWork(page) {
  await page.getByRole("button", { name: "Call graph" }).click();
  await page.locator("#graph .node", { hasText: "draw" }).press("Enter");
  assert.match((await texts(page, "#chosen p"))[0], /self 250 ms \(25.0%\) · total 350 ms/);
  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await page.emulateMedia({ colorScheme: "dark" });
  assert.notEqual(await background(), light);
  await press(page, "t");
  assert.equal(await background(), light);
}

/** @param {Page} page */
async function gmonHasEstimatesAndCode(page) {
  assert.ok(await page.locator("#estimate").isVisible());
  assert.match((await frame(page, 0.3, 2).status()) ?? "", /^~.* \(7\d\.\d%\) · often/);
  assert.match((await texts(page, "#functions tbody tr"))[0], /~.*40work/);
  await page.getByRole("button", { name: "Source" }).click();
  assert.match((await texts(page, ".hottest"))[0], /7.*<\/script><img src=x> hot line/);
  await press(page, "a");
  assert.match((await texts(page, ".listing"))[0], /\+0x0.*ret/);
  await page.locator("#functions tr", { hasText: "often" }).click();
  assert.equal(await page.locator(".remark", { hasText: "30 calls to work" }).count(), 1);
}

/** @param {Page} page */
async function svgZoomsAndSearches(page) {
  const shape = (/** @type {string} */ text) => page.locator(".frame", { hasText: text });
  await shape("draw:").locator("text").click();
  assert.equal(await shape("draw:").getAttribute("width"), "100%");
  assert.equal(await shape("parse:").getAttribute("display"), "none");
  page.once("dialog", (dialog) => dialog.accept("work"));
  await page.locator("#search").click();
  assert.equal(await status(page), "Matches cover 70.0% of the width.");
}

await withBrowser(async (open) => {
  const page = await open("known.html");
  await tableSortsAndSearches(page);
  await namesStayText(page);
  await flameGraphChangesShape(page);
  await graphAndThemesWork(page);
  await gmonHasEstimatesAndCode(await open("gmon.html"));
  await svgZoomsAndSearches(await open("known.svg"));
  const empty = await open("empty.html");
  await press(empty, "i g s f ArrowDown");
  assert.deepEqual(await texts(empty, "#details"), ["Nothing was sampled or counted."]);
});

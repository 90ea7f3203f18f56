// usage: speedscope.js FILE THREADS. Prints each thread's table in speedscope: {name: [total, self]}.

import { readFileSync, writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { withBrowser } from "./browser.js";

const [file, threads] = process.argv.slice(2);
const viewer = fileURLToPath(import.meta.resolve("speedscope/dist/release/index.html"));
// This is how speedscope's own command hands a file to its page.
writeFileSync(
  "load.js",
  `speedscope.loadFileFromBase64("${file}", "${readFileSync(file, "base64")}")`,
);

await withBrowser(async (open) => {
  const page = await open(viewer, `#localProfilePath=${resolve("load.js")}`);
  const tables = [];
  for (let thread = 1; thread <= Number(threads); thread++) {
    await page.waitForSelector(`::-p-text("(${thread}/${threads})")`);
    await page.locator("::-p-text(Sandwich)").click();
    const found = await page.waitForFunction(() => {
      const rows = [...document.querySelectorAll("tr:has(td)")].filter((it) =>
        it.checkVisibility(),
      );
      return rows.length > 0 && rows.map((row) => [...row.children].map((it) => it.textContent));
    });
    const rows = (await found.jsonValue()) || [];
    tables.push(Object.fromEntries(rows.map(([total, own, name]) => [name, [total, own]])));
    await page.keyboard.press("n");
  }
  console.log(JSON.stringify(tables));
});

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
    await page.getByText(`(${thread}/${threads})`).waitFor();
    await page.getByText("Sandwich").click();
    await page.locator("tr:has(td):visible").first().waitFor();
    const rows = await page.locator("tr:has(td):visible").evaluateAll((rows) => {
      return rows.map((row) => [...row.children].map((cell) => cell.textContent));
    });
    tables.push(Object.fromEntries(rows.map(([total, own, name]) => [name, [total, own]])));
    await page.keyboard.press("n");
  }
  console.log(JSON.stringify(tables));
});

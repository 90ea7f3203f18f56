// usage: timing.js PAGE. Prints, as JSON, the seconds until the page is drawn and for each action.

import { withBrowser } from "./browser.js";

const ACTIONS = {
  zoom: "f ArrowDown ArrowDown Enter",
  invert: "i",
  search: "/ 1",
  graph: "Enter g",
};

await withBrowser(async (open) => {
  const page = await open(process.argv[2]);
  /** The page's own clock, once the next frame is painted. @returns {Promise<number>} */
  const painted = () => {
    return page.evaluate(() => {
      return new Promise((done) =>
        requestAnimationFrame(() => setTimeout(() => done(performance.now() / 1000))),
      );
    });
  };
  /** @type {Record<string, number>} */
  const seconds = { load: await painted() };
  for (const [name, keys] of Object.entries(ACTIONS)) {
    const start = await painted();
    for (const key of keys.split(" ")) await page.keyboard.press(key);
    seconds[name] = (await painted()) - start;
  }
  console.log(JSON.stringify(seconds));
});

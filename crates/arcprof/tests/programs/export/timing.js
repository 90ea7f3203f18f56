// usage: timing.js PAGE [BROWSER]. Prints, as JSON, the seconds until the page is drawn, and for
// each action that it offers.

import { withBrowser } from "./browser.js";
import { User } from "./user.js";

await withBrowser(async (open) => {
  const user = new User(await open(process.argv[2]));
  /** @param {string} keys */
  const press = (keys) => () => user.press(keys);
  /** Each needs a control to be in view. @type {[name: string, control: string, act: () => Promise<unknown>][]} */
  const actions = [
    ["zoom", "#flame", () => user.zoom(0.1, 3)],
    ["invert", "#flame", press("i")],
    ["zoom out", "#flame", press("Escape")],
    ["reset", "#flame", press("0")],
    ["inline", "#inline:enabled", press("n")],
    ["by thread", "#by-thread", press("b")],
    ["invert back", "#flame", press("i")],
    ["event", "#event", () => user.choose("#event", "Running (")],
    ["range", "#lanes", () => user.drag("#lanes", 0.05, 0.95)],
    ["magnify", "#lanes", press("m")],
    ["durations", "#bins", () => user.drag("#bins", 0.1, 1)],
    ["label", "#label", () => user.choose("#label", "kind=1")],
    ["thread", "#thread", () => user.click("#track-names .thread")],
    ["back", "#flame", () => user.go(-1)],
    ["show all", "#clear", press("x")],
    ["sort", "#table", () => user.click("#functions button", "Function")],
    ["source", "#details", press("s")],
    ["assembly", "#details", press("a")],
    ["calls", "#details", press("c")],
    ["graph", "#flame", press("g")],
    ["range in the graph", "#lanes", () => user.drag("#lanes", 0.1, 0.9)],
    ["search", "#search", press("/ 1")],
    ["choose", "#search", press("Enter")],
  ];
  /** @type {Record<string, number>} */
  const seconds = { load: await user.painted() };
  // From the last input that an action makes, so that the driver's own time is left out.
  await user.page.evaluate(() => {
    /** @param {Event} event */
    const note = ({ timeStamp: start }) => {
      const stop = () => (document.body.dataset.seconds = `${(performance.now() - start) / 1000}`);
      requestAnimationFrame(() => setTimeout(stop));
    };
    for (const type of ["keydown", "pointerup", "change", "popstate"])
      addEventListener(type, note, true);
  });
  for (const [name, control, act] of actions) {
    if (!(await user.page.$(control)) || !(await user.sees(control))) continue;
    await act();
    await user.painted();
    seconds[name] = Number(await user.page.evaluate(() => document.body.dataset.seconds));
  }
  console.log(JSON.stringify(seconds));
}, process.argv[3]);

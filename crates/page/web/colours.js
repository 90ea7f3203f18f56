// The colours of what is drawn on a canvas, which the style sheet cannot reach.

import { find, html } from "./dom.js";
import { functions, profile, samples, tree } from "./profile.js";

const COUNTING_HUE = 265;
const LIBRARY_HUES = [38, 200, 170, 75, 225, 340];

const prefersDark = matchMedia("(prefers-color-scheme: dark)");

export function isDark() {
  const { colorScheme } = document.documentElement.style;
  return colorScheme ? colorScheme === "dark" : prefersDark.matches;
}

/** @param {() => void} redraw */
export function onThemeChange(redraw) {
  prefersDark.addEventListener("change", redraw);
  find("#theme").addEventListener("click", () => {
    document.documentElement.style.colorScheme = isDark() ? "light" : "dark";
    redraw();
  });
}

/** The colour that a variable of the style sheet has now. @param {string} name */
export function themeColour(name) {
  const swatch = find("#swatch");
  swatch.style.color = `var(--${name})`;
  return getComputedStyle(swatch).color;
}

/** @param {string} colour @param {string} text */
export function legendEntry(colour, text) {
  return html("span", {}, [html("i", { style: `background:${colour}` }), text]);
}

/** The modules, those with the most samples of their own first. */
function busiestModules() {
  const counts = profile.modules.map(() => 0);
  samples.node.forEach((node, sample) => {
    const { moduleIndex, kind } = functions[tree.id[node]];
    if (moduleIndex !== null && kind !== "counting") counts[moduleIndex] += samples.count[sample];
  });
  return [...counts.keys()].sort((a, b) => counts[b] - counts[a]);
}

const modulesInOrder = busiestModules();
const librariesInOrder = modulesInOrder.filter((index) => profile.modules[index][1] === "library");
const moduleHues = profile.modules.map(([, kind], index) => {
  if (kind !== "library") return kind === "kernel" ? 105 : 14;
  return LIBRARY_HUES[librariesInOrder.indexOf(index) % LIBRARY_HUES.length];
});

export function moduleLegend() {
  /** @param {number} hue @param {string} text */
  const entry = (hue, text) => legendEntry(`hsl(${hue} 70% 60%)`, text);
  const entries = modulesInOrder
    .slice(0, 4)
    .map((at) => entry(moduleHues[at], profile.modules[at][0]));
  const isCounting = functions.some(({ kind }) => kind === "counting");
  return isCounting ? [...entries, entry(COUNTING_HUE, "counting calls")] : entries;
}

/** @param {number} id A function, or -1. @param {Uint8Array | null} matches @param {boolean} dark */
export function frameColour(id, matches, dark) {
  const { kind = "unknown", moduleIndex = null } = functions[id] ?? {};
  if (matches?.[id]) return dark ? "#a21caf" : "#ee9cfb";
  if (matches || kind === "unknown" || kind === "cut") return dark ? "#363b46" : "#e0e3e9";
  const hue =
    kind === "counting" ? COUNTING_HUE : moduleIndex === null ? 28 : moduleHues[moduleIndex];
  const variation = ((id * 37) % 17) - 8;
  const pale = kind === "inlined" ? 10 : 0;
  return dark
    ? `hsl(${hue + variation} ${58 - pale}% ${32 - pale + variation / 3}%)`
    : `hsl(${hue + variation} 80% ${73 + pale + variation / 2}%)`;
}

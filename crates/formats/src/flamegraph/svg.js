// Zoom and search for the flame graph SVG.

const shapes = [...document.querySelectorAll(".frame")].map((element) => {
  /** @param {string} name */
  const read = (name) => Number.parseFloat(element.getAttribute(name) ?? "");
  const name = element.querySelector("text")?.textContent ?? "";
  return { element, name, left: read("x"), width: read("width") };
});

/** Positions are written to four decimals. */
const ROUNDING = 0.0002;

/** @param {string} text */
function showStatus(text) {
  document.getElementById("status")?.replaceChildren(text);
}

/** @param {(typeof shapes)[number]} target */
function zoomTo(target) {
  for (const { element, left, width } of shapes) {
    const start = Math.max(left - target.left, 0);
    const end = Math.min(left + width - target.left, target.width);
    element.setAttribute("display", end - start > ROUNDING ? "inline" : "none");
    element.classList.toggle("narrow", (end - start) / target.width < 0.02);
    element.setAttribute("x", `${(100 * start) / target.width}%`);
    element.setAttribute("width", `${(100 * Math.max(end - start, 0)) / target.width}%`);
  }
}

/** @param {string} text */
function markMatches(text) {
  let [covered, reached] = [0, 0];
  for (const { element, name, left, width } of shapes.toSorted((a, b) => a.left - b.left)) {
    const matches = text !== "" && name.toLowerCase().includes(text.toLowerCase());
    element.classList.toggle("match", matches);
    if (matches) {
      covered += Math.max(left + width - Math.max(left, reached), 0);
      reached = Math.max(reached, left + width);
    }
  }
  showStatus(text && `Matches cover ${covered.toFixed(1)}% of the width.`);
}

for (const shape of shapes) {
  const title = shape.element.querySelector("title")?.textContent ?? "";
  shape.element.addEventListener("click", () => zoomTo(shape));
  shape.element.addEventListener("mouseover", () => showStatus(title));
}
document.getElementById("search")?.addEventListener("click", () => {
  markMatches(prompt("Mark the functions whose names hold:") ?? "");
});

// Choosing an interval by dragging across an element.

/** In pixels: how far a press must move to be a drag, and how near an edge it takes hold of it. */
const SLACK = 4;

/**
 * Positions are shares of the element's width.
 * @param {HTMLElement} element
 * @param {object} handlers
 * @param {() => number[] | null} handlers.edges Of what is chosen now.
 * @param {(ends: number[]) => void} handlers.preview
 * @param {(ends: number[]) => void} handlers.choose
 * @param {(at: number) => void} handlers.click
 * @param {() => void} handlers.cancel
 */
export function onBrush(element, { edges, preview, choose, click, cancel }) {
  /** @type {{anchor: number, pressedX: number, isDrag: boolean} | null} */
  let press = null;
  /** @param {PointerEvent} event */
  const position = ({ clientX }) => {
    const { left, width } = element.getBoundingClientRect();
    return Math.max(0, Math.min(1, (clientX - left) / width));
  };
  /** @param {PointerEvent} event */
  const edgeAt = (event) => {
    const slack = SLACK / element.clientWidth;
    return edges()?.findIndex((edge) => Math.abs(edge - position(event)) <= slack) ?? -1;
  };
  /** @param {number} anchor @param {PointerEvent} event */
  const ends = (anchor, event) => [anchor, position(event)].sort((a, b) => a - b);

  element.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    const anchor = edges()?.[1 - edgeAt(event)] ?? position(event);
    press = { anchor, pressedX: event.clientX, isDrag: false };
    element.setPointerCapture(event.pointerId);
  });
  element.addEventListener("pointermove", (event) => {
    element.style.cursor = press?.isDrag || edgeAt(event) >= 0 ? "ew-resize" : "";
    if (!press) return;
    press.isDrag ||= Math.abs(event.clientX - press.pressedX) >= SLACK;
    if (press.isDrag) preview(ends(press.anchor, event));
  });
  element.addEventListener("pointerup", (event) => {
    if (press?.isDrag) choose(ends(press.anchor, event));
    else if (press) click(position(event));
    press = null;
  });
  element.addEventListener("pointercancel", () => {
    press = null;
    cancel();
  });
}

/** Places the `.brush` inside an element, which shades all else. @param {HTMLElement} element @param {number[] | null} ends */
export function showBrush(element, ends) {
  element.classList.toggle("brushed", ends !== null);
  const [from, to] = (ends ?? [0, 1]).map((end) => Math.max(0, Math.min(1, end)));
  element.style.setProperty("--from", `${100 * from}%`);
  element.style.setProperty("--to", `${100 * to}%`);
}

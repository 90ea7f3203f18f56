// Draws the heap's size over time, above the threads' tracks.

import { themeColour } from "./colours.js";
import { blankCanvas, find, findAs } from "./dom.js";
import { profile } from "./profile.js";
import { counted } from "./text.js";

/** @import { Interval } from "./address.js" */

const HEAP_HEIGHT = 44;

/** Of all processes and the whole run, whatever is selected. @param {Interval} span @param {number} width */
export function drawHeapSize([from, to], width) {
  const { heap } = profile;
  find("#heap-size").hidden = !heap;
  if (!heap) return;
  const [step, mark] = [heap.step_ns / 1000, heap.is_sampled ? "~" : ""];
  const highest = Math.max(...heap.sizes);
  find("#heap-size output").textContent = `up to ${mark}${counted(highest, "byte")}`;
  const canvas = findAs("#heap-size canvas", HTMLCanvasElement);
  const context = blankCanvas(canvas, width, HEAP_HEIGHT);
  context.fillStyle = themeColour("page");
  context.fillRect(0, 0, width, HEAP_HEIGHT - 2);
  context.fillStyle = themeColour("accent");
  const edge = (/** @type {number} */ index) =>
    Math.round(((index * step - from) * width) / (to - from));
  heap.sizes.forEach((size, index) => {
    const height = ((HEAP_HEIGHT - 2) * size) / (highest || 1);
    const length = Math.max(1, edge(index + 1) - edge(index));
    context.fillRect(edge(index), HEAP_HEIGHT - 2 - height, length, height);
  });
  canvas.onpointermove = ({ offsetX }) => {
    const time = from + (offsetX * (to - from)) / width;
    const size = heap.sizes[Math.min(Math.floor(time / step), heap.sizes.length - 1)];
    canvas.title = `${mark}${counted(size, "byte")} at ${Number((time / 1e6).toPrecision(3))} s`;
  };
}

// Figures and names as text.

import { functions, profile } from "./profile.js";

/** @import { ProfileEvent } from "./profile.js" */

/** Stands before every total, which is only an estimate where there are no stacks. */
export const TOTAL_MARK = profile.estimate ? "~" : "";

export const CALLS_OF_WHOLE_RUN = "Calls are of the whole run.";

/** @type {Record<string, string>} */
const KINDS_OF_TIME = {
  running: "CPU time",
  waiting: "waiting time",
  wall: "running and waiting time",
};

/** @param {ProfileEvent} event */
export const isTime = (event) => event.unit in KINDS_OF_TIME;

/** `1,234,567` @param {number | string} whole */
export const digits = (whole) => `${whole}`.replace(/\B(?=(\d{3})+$)/g, ",");

/** @param {number | string} whole @param {string} noun */
export const counted = (whole, noun) => `${digits(whole)} ${noun}${`${whole}` === "1" ? "" : "s"}`;

/** To three digits. @param {number} nanoseconds */
export function duration(nanoseconds) {
  if (nanoseconds === 0) return "0";
  const step = [1e9, 1e6, 1e3, 0].findIndex((scale) => nanoseconds >= scale * 0.9995);
  const scaled = nanoseconds / 1000 ** (3 - step);
  const decimals = Number(scaled < 99.95) + Number(scaled < 9.995);
  return `${scaled.toFixed(decimals)} ${["s", "ms", "µs", "ns"][step]}`;
}

/** @param {ProfileEvent} event @param {number} weight */
export const quantity = (event, weight) =>
  isTime(event) ? duration(weight) : (event.has_errors && weight ? "~" : "") + digits(weight);

/** `1.20 s of CPU time`, `4,096 bytes` @param {ProfileEvent} event @param {number} weight */
export function quantityInWords(event, weight) {
  if (isTime(event)) return `${duration(weight)} of ${KINDS_OF_TIME[event.unit]}`;
  const isNamed = event.name.startsWith(event.unit);
  const mark = event.has_errors ? "~" : "";
  return mark + counted(weight, event.unit) + (isNamed ? "" : ` of ${event.name}`);
}

/** @param {number} weight @param {number} whole */
export const percent = (weight, whole) => `${((100 * weight) / (whole || 1)).toFixed(1)}%`;

/** @param {string | null} calls */
export const callPhrase = (calls) => (calls === null ? "" : counted(calls, "call"));

/** Joins the parts that are not empty. @param {(string | false)[]} parts */
export const dotted = (parts) => parts.filter(Boolean).join(" · ");

const ruler = document.createElement("canvas").getContext("2d");

/** In pixels. @param {string} text */
export function textWidth(text, font = "13px system-ui, sans-serif") {
  if (!ruler) return 0;
  if (ruler.font !== font) ruler.font = font;
  return ruler.measureText(text).width;
}

/**
 * The longest form of a function's name that fits, or else the shortest.
 * @param {number} id @param {number} pixels @param {string} [font]
 */
export function fittingName(id, pixels, font) {
  const { forms } = functions[id];
  const fits = (/** @type {string} */ form) =>
    form.length * 3 < pixels && textWidth(form, font) <= pixels;
  return forms.length === 1 ? forms[0] : (forms.find(fits) ?? forms[forms.length - 1]);
}

/** Parts a form from what was added to tell it from others. @param {string} form */
export function withoutHint(form) {
  const at = form.search(/( ‹[^‹]*›)?( #\d+)?$/);
  return [form.slice(0, at), form.slice(at)];
}

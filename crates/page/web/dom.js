// Builds elements. Text only ever becomes text nodes and attribute values, never markup.

import { functions } from "./profile.js";
import { fittingName, percent, withoutHint } from "./text.js";

/** @typedef {Record<string, string | number>} Attributes */

/**
 * @template {Element} T
 * @param {T} element @param {Attributes} attributes @param {(Node | string)[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, `${value}`);
  for (const child of children) element.append(child);
  return element;
}

/** @param {string} tag @param {Attributes} attributes @param {(Node | string)[]} children */
export function html(tag, attributes = {}, children = []) {
  return fill(document.createElement(tag), attributes, children);
}

/** @param {string} tag @param {Attributes} attributes @param {(Node | string)[]} children */
export function svg(tag, attributes = {}, children = []) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * @template {Element} T
 * @param {string} selector @param {new () => T} type
 */
export function findAs(selector, type) {
  const element = document.querySelector(selector);
  if (!(element instanceof type)) throw new Error(`the page lacks ${selector}`);
  return element;
}

/** @param {string} selector */
export function find(selector) {
  return findAs(selector, HTMLElement);
}

/** A share as text over a bar. @param {number} weight @param {number} whole */
export function barCell(weight, whole, mark = "") {
  const share = percent(weight, whole);
  const attributes = { class: mark ? "bar estimate" : "bar", style: `--share:${share}` };
  return html("td", attributes, [mark + share]);
}

/** A function's name in so much room. @param {number} id @param {number} pixels @param {string} [font] */
export function nameElement(id, pixels, font) {
  const { name, ownName, kind } = functions[id];
  const suffix = kind === "inlined" ? " inlined" : "";
  const [text, hint] = withoutHint(fittingName(id, pixels - 7 * suffix.length, font));
  return html("span", { class: `fitted ${kind}`, title: name }, [
    // If even the shortest form is too long, a scoped name loses its front.
    html("span", ownName === name ? {} : { class: "scoped" }, [
      html("bdi", { dir: "ltr" }, [text]),
    ]),
    html("span", { class: "dim" }, [hint + suffix]),
  ]);
}

/** @param {number} id @param {number} pixels For the name's column. */
export function nameCells(id, pixels) {
  const { module } = functions[id];
  return [
    html("td", { class: "name" }, [nameElement(id, pixels - 18)]),
    html("td", { class: "module", title: module }, [module]),
  ];
}

/** @param {string} text */
export const note = (text, kind = "dim") => html("p", { class: `note ${kind}` }, [text]);

/** @param {(Node | string)[]} children @param {(click: MouseEvent) => void} act @param {Attributes} attributes */
export function button(children, act, attributes = {}) {
  const element = html("button", { type: "button", ...attributes }, children);
  element.addEventListener("click", act);
  return element;
}

/**
 * Gives a canvas its size, and returns a context that counts in CSS pixels.
 * @param {HTMLCanvasElement} canvas @param {number} width @param {number} height
 */
export function blankCanvas(canvas, width, height) {
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  canvas.style.width = `${width}px`;
  canvas.style.height = `${height}px`;
  const context = canvas.getContext("2d");
  if (!context) throw new Error("the browser cannot draw on a canvas");
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}

/**
 * Replaces the children. The focus passes to the new element with the same `attribute`.
 * @param {Element} parent @param {Node[]} children @param {string} attribute
 */
export function replaceKeepingFocus(parent, children, attribute) {
  const focused = parent.contains(document.activeElement) && document.activeElement;
  const value = focused ? focused.getAttribute(attribute) : null;
  parent.replaceChildren(...children);
  const heir = value !== null && parent.querySelector(`[${attribute}="${CSS.escape(value)}"]`);
  if (heir instanceof HTMLElement || heir instanceof SVGElement)
    heir.focus({ preventScroll: true });
}

/**
 * Calls `choose` when a descendant that names a function is clicked or activated by key.
 * @param {HTMLElement} container @param {(id: number) => void} choose
 */
export function onFunctionChosen(container, choose) {
  /** @param {Event} event */
  const handle = (event) => {
    const target = event.target instanceof Element && event.target.closest("[data-function]");
    if (!target) return;
    event.preventDefault();
    choose(Number(target.getAttribute("data-function")));
  };
  container.addEventListener("click", handle);
  container.addEventListener("keydown", (event) => {
    if (event.key === "Enter" || event.key === " ") handle(event);
  });
}

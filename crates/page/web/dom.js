// Builds elements. Text only ever becomes text nodes and attribute values, never markup.

import { functions, percent } from "./profile.js";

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

/** @param {number} id */
export function nameCells(id) {
  const { name, kind, module } = functions[id];
  const suffix = kind === "inlined" ? [html("span", { class: "dim" }, [" inlined"])] : [];
  return [
    html("td", { class: `name ${kind}`, title: name }, [name, ...suffix]),
    html("td", { class: "module", title: module }, [module]),
  ];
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

// Holds the one state, and keeps the browser's history in step with it.

import { fromAddress, toAddress } from "./address.js";

/** @import { State } from "./address.js" */

/** Browsers refuse a page that rewrites its address at the rate of a held key. */
const REWRITE_MILLISECONDS = 120;

export let state = fromAddress(location.hash);

let stateListener = () => {};
let lastGesture = "";
let rewriteTimer = 0;

/** @param {() => void} listener */
export function onStateChange(listener) {
  stateListener = listener;
}

/** A bare hash would be read against the outer page where this one is embedded. @param {State} state */
const urlOf = (state) => new URL(toAddress(state), location.href);

function rewriteAddress() {
  clearTimeout(rewriteTimer);
  rewriteTimer = 0;
  history.replaceState(null, "", urlOf(state));
}

/**
 * Changes the state, as a step that Back undoes.
 * @param {Partial<State>} changes
 * @param {string} gesture Changes in a row under one name, such as typing, are a single step.
 */
export function update(changes, gesture = "") {
  const next = { ...state, ...changes };
  if (toAddress(next) !== toAddress(state)) {
    if (gesture !== "" && gesture === lastGesture) {
      rewriteTimer ||= window.setTimeout(rewriteAddress, REWRITE_MILLISECONDS);
    } else {
      if (rewriteTimer) rewriteAddress();
      history.pushState(null, "", urlOf(next));
    }
    lastGesture = gesture;
    state = next;
  }
  stateListener();
}

addEventListener("popstate", () => {
  clearTimeout(rewriteTimer);
  rewriteTimer = 0;
  lastGesture = "";
  state = fromAddress(location.hash);
  stateListener();
});

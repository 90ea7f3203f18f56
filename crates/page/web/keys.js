// The keys that work anywhere. Most press the control that names them in `data-key`.

import { find, findAs } from "./dom.js";
import { state, update } from "./state.js";
import { zoomedOut } from "./zoom.js";

/** @param {() => void} goToTable */
export function setUpKeys(goToTable) {
  const search = findAs("#search", HTMLInputElement);
  document.addEventListener("keydown", (event) => {
    const { key, target } = event;
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (key === "Escape" && document.querySelector(":popover-open")) return;
    if (target === search) {
      if (key === "Enter") goToTable();
      else if (key === "Escape" && state.search !== "") update({ search: "" });
      else if (key === "Escape") search.blur();
      else return;
    } else if (target instanceof HTMLElement && target.matches("select, [type=number]")) {
      if (key === "Escape") target.blur();
      return;
    } else if (key === "/") {
      search.focus();
      search.select();
    } else if (key === "Escape") {
      if (state.picture === "flame") update({ zoom: zoomedOut(state) });
    } else {
      const controls = document.querySelectorAll(`[data-key~="${CSS.escape(key)}"]`);
      const control = [...controls].find((it) => it.checkVisibility());
      if (!(control instanceof HTMLElement)) return;
      if (control.matches("select, [type=number]")) control.focus();
      else control.click();
      if (key === "f" || key === "g") find(`#${state.picture}`).focus();
    }
    event.preventDefault();
  });
}

// Finds functions by text or by regular expression.

import { functions } from "./profile.js";

/** How well a function matches. The better ones are listed first. */
const [ANYWHERE, BY_OWN_NAME_IN_ANY_CASE, BY_OWN_NAME, EXACTLY] = [1, 2, 3, 4];

/** For each function how well it matches, or 0; null without a query. @param {string} query */
export function findFunctions(query) {
  const wanted = query.trim();
  if (wanted === "") return null;
  const [literal, pattern] = [wanted.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), wanted].map((text) => {
    try {
      return new RegExp(text, "i");
    } catch {
      // Such as `operator(`, which still matches as text.
      return null;
    }
  });
  const scopes = wanted.split("::");
  const last = scopes.pop() ?? "";
  const lastInLowerCase = last.toLowerCase();
  return Uint8Array.from(functions, ({ name, forms, ownName }) => {
    if (name === wanted || forms.includes(wanted)) return EXACTLY;
    const isNamed = ownName.length === last.length && ownName.toLowerCase() === lastInLowerCase;
    if (isNamed && scopes.every((scope) => name.includes(scope)))
      return ownName === last ? BY_OWN_NAME : BY_OWN_NAME_IN_ANY_CASE;
    return literal?.test(name) || pattern?.test(name) ? ANYWHERE : 0;
  });
}

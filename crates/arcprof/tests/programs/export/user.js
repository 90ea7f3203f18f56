// What a user does to a page, and what they see in it.

import assert from "node:assert/strict";

/** @import { KeyInput, Page } from "puppeteer-core" */

const FLAME_ROW_HEIGHT = 19;

export class User {
  /** @param {Page} page */
  constructor(page) {
    this.page = page;
  }

  /** @param {string} selector */
  texts(selector) {
    return this.page.$$eval(selector, (all) => all.map((it) => it.textContent ?? ""));
  }

  /** @param {string} selector */
  async text(selector) {
    return (await this.texts(selector))[0];
  }

  /** The cells of each row. @param {string} selector */
  rows(selector) {
    return this.page.$$eval(selector, (rows) => {
      return rows.map((row) => [...row.children].map((cell) => cell.textContent ?? ""));
    });
  }

  names() {
    return this.texts("#functions td.name");
  }

  /** The text of the chosen option, or else the value. @param {string} selector */
  setting(selector) {
    return this.page.$eval(selector, (control) => {
      if (control instanceof HTMLSelectElement) return control.selectedOptions[0].text;
      const { type, checked, value } = /** @type {HTMLInputElement} */ (control);
      return type === "checkbox" ? checked : value;
    });
  }

  /** Whether nothing hides or clips its middle. @param {string} selector */
  sees(selector) {
    return this.page.$eval(selector, (element) => {
      const { left, top, width, height } = element.getBoundingClientRect();
      const x = left + Math.min(width / 2, 100);
      return element.contains(document.elementFromPoint(x, top + height / 2));
    });
  }

  /** Scrolls to the first match that holds a text. @param {string} selector */
  async box(selector, text = "") {
    const box = await this.page.$$eval(
      selector,
      (all, text) => {
        const element = all.find((it) => it.textContent?.includes(text));
        element?.scrollIntoView({ block: "nearest", inline: "nearest" });
        return /** @type {DOMRect | undefined} */ (element?.getBoundingClientRect().toJSON());
      },
      text,
    );
    assert.ok(box?.width, `no ${selector} shows "${text}"`);
    return box;
  }

  /** @param {string} selector */
  async click(selector, text = "") {
    const { left, top, width, height } = await this.box(selector, text);
    await this.page.mouse.click(left + width / 2, top + height / 2);
  }

  /** Between shares of its width. @param {string} selector @param {number} from @param {number} to */
  async drag(selector, from, to) {
    const { left, top, width, height } = await this.box(selector);
    await this.page.mouse.move(left + from * width, top + height / 2);
    await this.page.mouse.down();
    await this.page.mouse.move(left + to * width, top + height / 2, { steps: 2 });
    await this.page.mouse.up();
  }

  /** The option that starts with a text. @param {string} selector @param {string} text */
  async choose(selector, text) {
    const options = await this.page.$$eval(`${selector} option`, (all) => {
      return all.map((it) => [it.text, it.value]);
    });
    const value = options.find(([own]) => own.startsWith(text))?.[1];
    assert.ok(value !== undefined, `${selector} lacks ${text}`);
    await this.page.select(selector, value);
  }

  /** @param {string} keys Parted by spaces. */
  async press(keys) {
    for (const key of keys.split(" "))
      await this.page.keyboard.press(/** @type {KeyInput} */ (key));
  }

  /** Points at a frame of the flame graph, and reads its status. @param {number} share @param {number} depth */
  async point(share, depth) {
    const { left, top, width } = await this.box("#flame canvas");
    // Firefox tells nothing of a move to where the pointer is.
    await this.page.mouse.move(0, 0);
    const scrolled = await this.page.$eval("#flame", (flame) => flame.scrollTop);
    await this.page.mouse.move(
      left + share * width,
      top + FLAME_ROW_HEIGHT * (depth + 0.5) - scrolled,
    );
    await this.painted();
    return this.text("#status");
  }

  /** @param {number} share @param {number} depth */
  async zoom(share, depth) {
    await this.point(share, depth);
    await this.page.mouse.down();
    await this.page.mouse.up();
    await this.page.mouse.move(0, 0);
    await this.painted();
  }

  /** Types an address, or goes so many steps through the history. @param {string | number} where */
  go(where) {
    return this.page.evaluate((where) => {
      if (where === location.hash.slice(1)) return null;
      const arrived = new Promise((done) => addEventListener("popstate", () => done(null)));
      if (typeof where === "number") history.go(where);
      else location.hash = where;
      return arrived;
    }, where);
  }

  address() {
    return this.page.evaluate(() => location.hash);
  }

  /** The page's own clock in seconds, once the next frame is painted. @returns {Promise<number>} */
  painted() {
    return this.page.evaluate(() => {
      return new Promise((done) => {
        requestAnimationFrame(() => setTimeout(() => done(performance.now() / 1000)));
      });
    });
  }
}

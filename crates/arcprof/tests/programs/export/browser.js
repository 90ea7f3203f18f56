// Starts the Chromium or the Firefox in PATH, without a network.

import { execSync } from "node:child_process";
import { pathToFileURL } from "node:url";
import { chromium, firefox } from "playwright-core";

/** @typedef {(file: string, hash?: string) => Promise<import("playwright-core").Page>} Open */

/** @param {string} name */
function launch(name) {
  const executablePath = execSync(`command -v ${name}`).toString().trim();
  const common = { executablePath, timeout: 300_000 };
  if (name === "chromium") {
    const args = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"];
    return chromium.launch({ ...common, args, chromiumSandbox: process.getuid?.() !== 0 });
  }
  // This channel drives an unpatched Firefox, through WebDriver BiDi.
  const firefoxUserPrefs = {
    "network.dns.disabled": true,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": false,
    "network.connectivity-service.enabled": false,
  };
  return firefox.launch({ ...common, channel: "moz-firefox", firefoxUserPrefs });
}

/**
 * Runs `use` with a function that opens a file. A script error or any other request fails it.
 * @param {(open: Open) => Promise<void>} use @param {string} name The browser's command.
 */
export async function withBrowser(use, name = "chromium") {
  const browser = await launch(name);
  /** @type {string[]} */
  const faults = [];
  try {
    const context = await browser.newContext({
      viewport: { width: 1440, height: 900 },
      offline: true,
    });
    context.setDefaultTimeout(120_000);
    await use(async (file, hash = "") => {
      const page = await context.newPage();
      page.on("pageerror", (error) => faults.push(`${file}: ${error.message} ${error.stack}`));
      page.on("request", (request) => {
        if (!/^(file|data|blob):/.test(request.url()))
          faults.push(`${file} wants ${request.url()}`);
      });
      await page.goto(pathToFileURL(file).href + hash);
      return page;
    });
  } finally {
    // They are the likely cause of any other failure.
    for (const fault of faults) console.error(fault);
    await browser.close();
  }
  if (faults.length > 0) throw new Error("the page has faults");
}

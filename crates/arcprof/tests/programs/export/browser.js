// Starts the Chromium or the Firefox in PATH, without a network.

import { execSync } from "node:child_process";
import { pathToFileURL } from "node:url";
import puppeteer from "puppeteer-core";

/** @typedef {(file: string, hash?: string) => Promise<import("puppeteer-core").Page>} Open */

/** In milliseconds, enough for a starved machine. */
const PATIENCE = 300_000;

/** @param {string} name */
function launch(name) {
  const common = {
    executablePath: execSync(`command -v ${name}`).toString().trim(),
    defaultViewport: { width: 1440, height: 900 },
    timeout: PATIENCE,
    protocolTimeout: PATIENCE,
  };
  if (name === "chromium") {
    const args = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"];
    // Its sandbox refuses to run as root.
    if (process.getuid?.() === 0) args.push("--no-sandbox");
    return puppeteer.launch({ ...common, pipe: true, args: [...args, "--no-proxy-server"] });
  }
  const extraPrefsFirefox = {
    "network.dns.disabled": true,
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": false,
    "network.connectivity-service.enabled": false,
  };
  return puppeteer.launch({ ...common, browser: "firefox", extraPrefsFirefox });
}

/**
 * Runs `use` with a function that opens a file in place of the last. A script error or any other
 * request fails it.
 * @param {(open: Open) => Promise<void>} use @param {string} name The browser's command.
 */
export async function withBrowser(use, name = "chromium") {
  const browser = await launch(name);
  /** @type {string[]} */
  const faults = [];
  try {
    const page = await browser.newPage();
    page.setDefaultTimeout(PATIENCE);
    page.on("pageerror", (error) => faults.push(`${page.url()}: ${error}`));
    page.on("request", (request) => {
      if (!/^(file|data|blob|about):/.test(request.url()))
        faults.push(`${page.url()} wants ${request.url()}`);
    });
    await use(async (file, hash = "") => {
      // Otherwise a file that is open already would only change its hash.
      if (page.url().startsWith(pathToFileURL(file).href)) await page.goto("about:blank");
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

// Starts the Chromium in PATH, without a network.

import { execSync } from "node:child_process";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

/**
 * Runs `use` with a function that opens a file. A script error or any other request fails it.
 * @param {(open: (file: string, hash?: string) => Promise<import("playwright-core").Page>) => Promise<void>} use
 */
export async function withBrowser(use) {
  const browser = await chromium.launch({
    executablePath: execSync("command -v chromium").toString().trim(),
    chromiumSandbox: process.getuid?.() !== 0,
    args: ["--disable-gpu", "--disable-quic"],
  });
  /** @type {string[]} */
  const faults = [];
  try {
    const context = await browser.newContext({
      viewport: { width: 1440, height: 900 },
      offline: true,
    });
    context.setDefaultTimeout(60_000);
    await use(async (file, hash = "") => {
      const page = await context.newPage();
      page.on("pageerror", (error) => faults.push(`${file}: ${error.stack}`));
      page.on("request", (request) => {
        if (!/^(file|data|blob):/.test(request.url()))
          faults.push(`${file} wants ${request.url()}`);
      });
      await page.goto(pathToFileURL(file).href + hash);
      return page;
    });
  } finally {
    await browser.close();
  }
  if (faults.length > 0) throw new Error(faults.join("\n"));
}

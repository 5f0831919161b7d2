// What the tests of the page share. With SCREENSHOTS=FOLDER, they also save pictures.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { chromium } from "playwright-core";

export const MARKUP = '<img src=x onerror="document.title=1">';
export const PHONE = { viewport: { width: 390, height: 844 }, hasTouch: true, isMobile: true };
const PATIENCE_MS = 60_000;

export const launch = () =>
  chromium.launch({
    executablePath:
      process.env.CHROMIUM ?? execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim(),
    args: ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
  });

/** Opens a page. The test fails if a script does, or if the page asks anything of another origin. */
export async function open(browser, t, url, options) {
  const page = await browser.newPage({ viewport: { width: 1280, height: 900 }, ...options });
  const faults = [];
  page.setDefaultTimeout(PATIENCE_MS);
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => {
    if (message.type() === "error" && !message.text().startsWith("Failed to load resource"))
      faults.push(message.text());
  });
  page.on("request", (request) => new URL(request.url()).origin === new URL(url).origin || faults.push(request.url()));
  t.after(() => page.close().then(() => assert.deepEqual(faults, [])));
  await page.goto(url);
  return page;
}

/** Waits until `read` gives `expected`. */
export async function eventually(read, expected) {
  for (const deadline = Date.now() + PATIENCE_MS; ; await sleep(50)) {
    try {
      return assert.deepEqual(await read(), expected);
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}

/** The text of each cell of a table, without any column of links. */
export const cells = (page, label) =>
  page
    .locator(`table[aria-label="${label}"] tbody tr`)
    .evaluateAll((rows) =>
      rows.map((row) => [...row.querySelectorAll("td:not(.action)")].map((cell) => cell.textContent)),
    );

/** The values of each line of the command's NDJSON, as they are written there. */
export const printed = (ndjson) =>
  ndjson
    .split("\n")
    .filter(Boolean)
    .map((line) => [...line.matchAll(/[{,]"(?:[^"\\]|\\.)*":("(?:[^"\\]|\\.)*"|[^,}]*)/g)])
    .map((members) => members.map(([, value]) => (value.startsWith('"') ? JSON.parse(value) || "empty" : value)));

export const button = (page, name) => page.getByRole("button", { name, exact: true });
export const link = (page, name) => page.getByRole("link", { name, exact: true });
export const sees = (page, text) => page.getByText(text).first().waitFor();

export async function downloaded(page, name) {
  const [download] = await Promise.all([page.waitForEvent("download"), button(page, name).click()]);
  return readFileSync(await download.path(), "utf8");
}

/** Presses Tab until something has the focus. */
export async function tabTo(page, locator) {
  await locator.waitFor();
  for (let presses = 0; !(await locator.evaluate((element) => element === document.activeElement)); presses++) {
    assert.ok(presses < 200, `Tab does not reach ${locator}`);
    await page.keyboard.press("Tab");
  }
}

/** Checks that a view has no markup from its data, and nothing that is out of view or cut off at its sides. */
export async function looksRight(page, name) {
  await page.locator(".loading").first().waitFor({ state: "detached" });
  const faults = await page.evaluate(async (width) => {
    // A chart is drawn again in the frame after the one in which its width changed.
    for (let frame = 0; frame < 3; frame++) await new Promise(requestAnimationFrame);
    const isCut = (element) => {
      const { left, right } = element.getBoundingClientRect();
      const frame = element.closest(".scroll, .plot, .tiles > div")?.getBoundingClientRect() ?? {
        left: 0,
        right: width,
      };
      return element.checkVisibility() && (left < frame.left - 1 || right > Math.min(width, frame.right) + 1);
    };
    const parts = "td > div, .number, .time, .mark, .watermark span, .event span, main a, button, input, select";
    return {
      images: document.querySelectorAll("main img").length,
      width: document.documentElement.scrollWidth,
      cut: [...document.querySelectorAll(parts)].filter(isCut).map((element) => element.outerHTML),
    };
  }, page.viewportSize().width);
  if (process.env.SCREENSHOTS)
    await page.screenshot({ path: join(process.env.SCREENSHOTS, `${name}.png`), fullPage: true });
  assert.deepEqual(faults, { images: 0, width: page.viewportSize().width, cut: [] }, name);
}

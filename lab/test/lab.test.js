// The lab in Chromium, served and static. With SCREENSHOTS=FOLDER it also saves pictures.
import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { basename, extname, join } from "node:path";
import { after, describe, test } from "node:test";
import { chromium } from "playwright-core";
import { serve, web } from "./serve.js";

const TYPES = { ".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml" };
const MARKUP = '<img src=x onerror="document.title=1">';
const scenarios = JSON.parse(readFileSync("lab/page/scenarios.json"));

const files = createServer((request, response) => {
  const name = request.url.endsWith("/") ? "index.html" : basename(request.url);
  response
    .setHeader("content-type", TYPES[extname(name)] ?? "application/json")
    .end(readFileSync(join(web, "site", name)));
}).listen(0, "127.0.0.1");
await once(files, "listening");
const server = await serve();
const browser = await chromium.launch({
  executablePath:
    process.env.CHROMIUM ?? execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim(),
  args: ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
});
after(() => Promise.all([browser.close(), server.stop(), files.close()]));

const idle = (page) => page.locator('#lab[aria-busy="false"]').waitFor();
const cells = (page, id) =>
  page
    .locator(`#${id} tbody tr`)
    .evaluateAll((rows) => rows.map((row) => [...row.cells].map((cell) => cell.textContent)));
const bounds = async (page, key) =>
  (await idle(page), await cells(page, "rows")).filter((row) => row[0] === key).map((row) => row.slice(1, 3).join("-"));
const picture = (page, name) =>
  process.env.SCREENSHOTS && page.screenshot({ path: join(process.env.SCREENSHOTS, `${name}.png`), fullPage: true });

async function open(t, url, options) {
  const [page, errors] = [await browser.newPage({ viewport: { width: 1280, height: 900 }, ...options }), []];
  page.on("pageerror", (error) => errors.push(error.message));
  page.on(
    "console",
    (message) => message.type() === "error" && !/status of 40[01]/.test(message.text()) && errors.push(message.text()),
  );
  t.after(() => page.close().then(() => assert.deepEqual(errors, [])));
  await page.goto(url);
  return page;
}

function rowsOfRun(request) {
  const { stdout, status, stderr } = spawnSync("retide", ["run", "-"], { input: request, encoding: "utf8" });
  assert.ok(status < 2, stderr);
  return JSON.parse(stdout).rows.map((row) =>
    [row.key, row.start, row.end, row.count, row.sum, row.phase, row.members.join(" ")].map(String),
  );
}

async function exportsItsRows(page) {
  await idle(page);
  const [download] = await Promise.all([page.waitForEvent("download"), page.click("#export")]);
  assert.deepEqual(await cells(page, "rows"), rowsOfRun(readFileSync(await download.path())));
}

async function drag(page, name, by) {
  const { x, y, width, height } = await page.locator(`[data-name="${name}"] :is(.dot, rect)`).boundingBox();
  await page.mouse.move(x + width / 2, y + height / 2);
  await page.mouse.down();
  await page.mouse.move(x + width / 2 + by, y + height / 2, { steps: 4 });
  await page.mouse.up();
  await idle(page);
}

for (const [mode, url] of Object.entries({
  served: server.url,
  static: `http://127.0.0.1:${files.address().port}/any/folder/`,
})) {
  describe(mode, () => {
    test("each step of each scenario gives the rows of retide run", async (t) => {
      const page = await open(t, url);
      assert.equal(scenarios.length, 6);
      for (const [nth, { title, config, commands }] of scenarios.entries()) {
        await page.getByRole("button", { name: title }).click();
        await exportsItsRows(page);
        await picture(page, `${mode}-${nth}`);
        for (let count = commands.length; count > 0; count--) {
          assert.deepEqual(
            await cells(page, "rows"),
            rowsOfRun(JSON.stringify({ schema_version: 1, config, commands: commands.slice(0, count) })),
          );
          assert.match(await page.textContent("#check"), /^✓/);
          await page.click("#back");
          await idle(page);
        }
      }
    });

    test("events and the watermark are dragged, and a refusal says why", async (t) => {
      const page = await open(t, url);
      assert.deepEqual(await bounds(page, "pump-4"), ["60-90", "110-160"]);
      await drag(page, "event p1", 170);
      assert.equal((await bounds(page, "pump-4")).length, 1);
      await drag(page, "event f1", 40);
      assert.match(await page.textContent("#change"), /Refused: event "f1" would touch a final row/);
      await drag(page, "watermark", 150);
      assert.deepEqual(
        (await cells(page, "rows")).map((row) => row[5]),
        ["final", "final", "open", "open"],
      );
      await page
        .locator(".lane")
        .last()
        .dblclick({ position: { x: 1150, y: 30 } });
      await exportsItsRows(page);
      assert.match(await page.textContent("#rows"), /n1/);
    });

    test("the keyboard alone is enough", async (t) => {
      const page = await open(t, url);
      const tabTo = async (selector) => {
        await idle(page);
        for (let presses = 0; !(await page.evaluate((it) => document.activeElement.matches(it), selector)); presses++) {
          assert.ok(presses < 99, selector);
          await page.keyboard.press("Tab");
        }
      };
      const press = (key) => page.keyboard.press(key).then(() => idle(page));
      await tabTo('[data-name="event p1"]');
      await press("ArrowRight");
      await press("Shift+ArrowRight");
      assert.deepEqual(await bounds(page, "pump-4"), ["71-101", "110-160"]);
      await press("Delete");
      assert.deepEqual(await bounds(page, "pump-4"), ["110-160"]);
      await tabTo("#position");
      await press("ArrowLeft");
      assert.deepEqual(await bounds(page, "pump-4"), ["71-101", "110-160"]);
      await tabTo('[name="at"]');
      await page.keyboard.type("95");
      await press("Enter");
      assert.deepEqual(await bounds(page, "pump-4"), ["95-160"]);
    });

    test("a user's file loads, and markup in it shows as text", async (t) => {
      const page = await open(t, url);
      const csv = `user;ts;amount\n"${MARKUP.replaceAll('"', '""')}";2026-03-04 09:00;1,5\nbo;soon;1\nbo;2026-03-04 09:20;2\n`;
      const ndjson = '{"id":"a","k":"bo","t":5,"v":2}\n{"id":"b","k":"bo","t":50,"v":3}\n{"id":"a","op":"delete"}\n';
      for (const [name, text, expected] of [
        [`${MARKUP}.csv`, csv, `${MARKUP},540,570,1,15`],
        ["a.ndjson", ndjson, "bo,50,80,1,3"],
      ]) {
        await idle(page);
        await page.setInputFiles("#file", { name, mimeType: "text/plain", buffer: Buffer.from(text) });
        await page.getByRole("button", { name: "Load" }).click();
        await page.getByRole("heading", { name }).waitFor();
        await exportsItsRows(page);
        assert.equal((await cells(page, "rows"))[0].slice(0, 5).join(), expected);
        assert.deepEqual([await page.title(), await page.locator("main img").count()], ["retide lab", 0]);
      }
    });

    test("it fits 390 px", async (t) => {
      const page = await open(t, url, {
        viewport: { width: 390, height: 844 },
        colorScheme: mode === "static" ? "dark" : "light",
      });
      for (const { title } of scenarios.toReversed()) {
        await page.getByRole("button", { name: title }).click();
        await idle(page);
        assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 390, title);
      }
      await picture(page, `${mode}-narrow`);
      await drag(page, "event p1", 50);
      assert.equal((await bounds(page, "pump-4")).length, 1);
    });
  });
}

test("live tables are shown and explained, behind a token", async (t) => {
  const locked = await serve({ args: ["--token", "open-sesame"] });
  t.after(locked.stop);
  const table = (args, input) =>
    execFileSync("retide", ["table", "--store", "retide.db", ...args.split(" ")], {
      cwd: locked.cwd,
      input,
      stdio: "pipe",
    });
  table("create clicks --time ts --key user --id id --op op --session 30m --agg count,sum:cents");
  table("ingest clicks", readFileSync("examples/data/clicks.csv"));
  const page = await open(t, locked.url);
  await page.getByLabel("Token", { exact: true }).fill("open-sesame");
  await page.keyboard.press("Enter");
  await page.click("#show-live");
  await page.getByRole("button", { name: "Explain" }).first().click();
  await page.getByText("split by retraction b2").waitFor();
  await picture(page, "live");
  table("ingest clicks", JSON.stringify({ id: "z", user: MARKUP, ts: "2026-03-05" }));
  await page.getByRole("cell", { name: MARKUP }).waitFor();
  assert.equal(await page.locator("main img").count(), 0);
});

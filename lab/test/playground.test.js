// The playground in Chromium, both on a server and as a static site.
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { once } from "node:events";
import { readFileSync, readdirSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { extname, join } from "node:path";
import { after, describe, test } from "node:test";
import { vendored } from "../vendor.js";
import {
  MARKUP,
  PHONE,
  button,
  cells,
  downloaded,
  eventually,
  launch,
  link,
  looksRight,
  open,
  printed,
  sees,
  tabTo,
} from "./browser.js";
import { scratch, serve, web } from "./serve.js";

const TYPES = { ".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml" };
const FOLDER = "/any/folder/";
const scenarios = JSON.parse(readFileSync("lab/page/scenarios.json"));
const cwd = scratch();

const files = createServer((request, response) => {
  const name = request.url.slice(FOLDER.length) || "index.html";
  response
    .setHeader("content-type", TYPES[extname(name)] ?? "application/json")
    .end(readFileSync(join(web, "site", name)));
}).listen(0, "127.0.0.1");
await once(files, "listening");
const server = await serve();
const browser = await launch();
after(() => Promise.all([browser.close(), server.stop(), files.close()]));

const idle = (page) => page.locator('.bench[aria-busy="false"]').waitFor();
const rows = async (page) => (await idle(page), cells(page, "Rows"));
const bounds = (page, key) => async () =>
  (await rows(page)).filter((row) => row[0] === key).map((row) => `${row[1]}-${row[2]}`);
const handle = (page, name) => page.getByRole("slider", { name, exact: true });
const step = (page) => page.locator(".transport output").textContent();

function run(command, input) {
  const { stdout, status, stderr } = spawnSync("sh", ["-c", command], { cwd, input, encoding: "utf8" });
  assert.ok(status < 2, stderr);
  return stdout;
}

const rowsOfRun = (request) =>
  JSON.parse(run("retide run -", request))
    .rows.toSorted((a, b) => a.end - b.end)
    .map((row) => [row.key, row.start, row.end, row.count, row.sum, row.members.join(" "), row.phase].map(String));

async function centreOf(page, name) {
  const grip = name === "watermark" ? handle(page, name).locator("span") : handle(page, name);
  await grip.scrollIntoViewIfNeeded();
  const { x, y, width, height } = await grip.boundingBox();
  return { x: x + width / 2, y: y + height / 2 };
}

async function drag(page, name, by) {
  const { x, y } = await centreOf(page, name);
  await page.mouse.move(x, y);
  await page.mouse.down();
  await page.mouse.move(x + by, y, { steps: 4 });
  await page.mouse.up();
  await idle(page);
}

/** Real touches, which the browser would take for scrolling if it were allowed to. */
async function swipe(page, name, by) {
  const { x, y } = await centreOf(page, name);
  const session = await page.context().newCDPSession(page);
  const touch = (type, touchPoints) => session.send("Input.dispatchTouchEvent", { type, touchPoints });
  await touch("touchStart", [{ x, y }]);
  for (let part = 1; part <= 5; part++) await touch("touchMove", [{ x: x + (by * part) / 5, y }]);
  await touch("touchEnd", []);
}

async function openFile(page, name, text) {
  writeFileSync(join(cwd, name), text);
  await link(page, "Your own file").click();
  await button(page, "Open a file").waitFor();
  await page.setInputFiles('[type="file"]', join(cwd, name));
  await page.getByRole("heading", { name }).waitFor();
  await idle(page);
}

async function setFlag(page, flag, value) {
  const control = page.locator(`label:has(code:text-is("--${flag}")) :is(input, select)`);
  if (await control.evaluate((element) => element.tagName === "SELECT")) await control.selectOption(value);
  else await control.fill(value).then(() => control.press("Enter"));
  await idle(page);
}

/** Checks the rows against those of the command that the page offers, and gives them. */
async function rowsOfItsCommand(page) {
  await idle(page);
  const expected = printed(run(await page.textContent("#command"))).slice(0, 50);
  assert.ok(expected.length > 0);
  assert.deepEqual(
    (await rows(page)).map((row) => row.slice(0, -1)),
    expected,
  );
  return expected;
}

const ORDERS = `Order ID,customer,placed_at,amount
1001,acme,2026-03-04 09:00,25.49
1002,,2026-03-04 09:10,0.0000001
1003,all,2026-03-04 09:20,
1004,acme,2026-03-04 15:45,9007199254740993
1005,acme,2026-03-31 22:30,3
`;

test("the server has every file of the page, and the copy of Preact is the package's", async () => {
  for (const name of readdirSync("lab/page", { recursive: true }).filter((name) => /\.(js|css|svg|json)$/.test(name))) {
    assert.equal(
      await (await fetch(`${server.url}/${name}`)).text(),
      readFileSync(join("lab/page", name), "utf8"),
      name,
    );
  }
  for (const [name, content] of Object.entries(vendored))
    assert.equal(readFileSync(`lab/page/vendor/${name}`, "utf8"), content);
});

const sites = { served: `${server.url}/#/playground`, static: `http://127.0.0.1:${files.address().port}${FOLDER}` };
for (const [mode, url] of Object.entries(sites)) {
  describe(mode, () => {
    test("each step of each scenario gives the rows of retide run", async (t) => {
      const page = await open(browser, t, url);
      assert.equal(scenarios.length, 6);
      for (const [nth, { title, config, commands }] of scenarios.entries()) {
        await link(page, title).click();
        await page.getByRole("heading", { name: title }).waitFor();
        await sees(page, "every before-image matches");
        assert.deepEqual(await rows(page), rowsOfRun(await downloaded(page, "Export request")));
        await looksRight(page, `${mode}-scenario-${nth}`);
        for (let count = commands.length; count > 0; count--) {
          const request = JSON.stringify({ schema_version: 1, config, commands: commands.slice(0, count) });
          assert.deepEqual(await rows(page), rowsOfRun(request));
          assert.equal(await page.locator(".event").count(), JSON.parse(run("retide run -", request)).events.length);
          await button(page, "Step back").click();
        }
      }
    });

    test("a file starts from inspect's command, and has the rows of each command that is offered", async (t) => {
      const page = await open(browser, t, url);
      await openFile(page, "my orders.csv", ORDERS);
      assert.ok(run("retide inspect 'my orders.csv'").includes(await page.textContent("#command")));
      await sees(page, /"placed_at" spans/);
      assert.ok(
        (await page.locator("option").allTextContents()).includes("amount (25.49, 0.0000001, 9007199254740993)"),
      );
      await rowsOfItsCommand(page);
      await setFlag(page, "tumbling", "1h");
      assert.deepEqual((await rowsOfItsCommand(page)).slice(0, 3), [
        ["empty", "2026-03-04T09:00:00Z", "2026-03-04T10:00:00Z", "1", "0.0000001"],
        ["acme", "2026-03-04T09:00:00Z", "2026-03-04T10:00:00Z", "1", "25.49"],
        ["all", "2026-03-04T09:00:00Z", "2026-03-04T10:00:00Z", "1", "null"],
      ]);
      await setFlag(page, "tumbling", "1mo");
      await setFlag(page, "timezone", "Europe/Paris");
      assert.equal((await rowsOfItsCommand(page))[0][2], "2026-04-01T00:00:00+02:00");
      await looksRight(page, `${mode}-file`);
      await setFlag(page, "agg", "avg:amount,first:amount,p90:amount,max:placed_at");
      await setFlag(page, "tumbling", "30m");
      for (const kind of ["sliding", "session"]) {
        await page.getByLabel("Window").selectOption(kind);
        await rowsOfItsCommand(page);
      }
      await setFlag(page, "session", "0");
      await page
        .getByRole("alert")
        .getByText(/--session/)
        .waitFor();
      assert.deepEqual(await rows(page), []);
      await button(page, "Undo").click();
      await rowsOfItsCommand(page);
    });

    test("a file that needs --decimal has a control for it, and the next file starts afresh", async (t) => {
      const page = await open(browser, t, url);
      await openFile(page, "marks.csv", 'user,ts,amount\nbo,04/03/2026,"1,234"\n');
      await page
        .getByRole("alert")
        .getByText(/--decimal/)
        .waitFor();
      await setFlag(page, "decimal", "comma");
      assert.equal((await rowsOfItsCommand(page))[0][4], "1.234");
      assert.match(await page.textContent("#command"), /--time-format/);
      await openFile(
        page,
        "ticks.ndjson",
        '{"id":"a","user":"bo","t":5,"v":2}\n{"id":"b","user":"bo","t":50,"v":3}\n{"id":"a","op":"delete"}\n',
      );
      assert.doesNotMatch(await page.textContent("#command"), /--time-format|--decimal/);
      assert.equal((await rowsOfItsCommand(page)).length, 1);
    });

    test("a file's events are edited, undone, and kept over a reload", async (t) => {
      const page = await open(browser, t, url);
      await openFile(page, "clicks.csv", readFileSync("examples/data/clicks.csv"));
      await page.getByLabel("Window").selectOption("session");
      await setFlag(page, "session", "30m");
      const original = await rowsOfItsCommand(page);
      await handle(page, "event b1").click();
      await page.getByLabel("cents", { exact: true }).fill("0.07");
      await button(page, "Save").click();
      assert.equal((await rows(page))[0][4], "0.07");
      await drag(page, "event b1", 90);
      const [moved] = await rows(page);
      assert.ok(moved[1] > original[0][1] && moved[4] === "0.07", String(moved));
      await sees(page, "without your 2 changes");
      await looksRight(page, `${mode}-clicks`);
      await page.reload();
      assert.deepEqual((await rows(page))[0], moved);
      await drag(page, "watermark", 800);
      assert.equal((await rows(page))[0][5], "final");
      await handle(page, "event b1").press("Delete");
      await sees(page, /Refused: it would touch .* Nothing changed/);
      for (let undone = 0; undone < 3; undone++) await page.keyboard.press("Control+z");
      assert.deepEqual(await rowsOfItsCommand(page), original);
      await button(page, "Close the file").click();
      await idle(page);
      await page.reload();
      await sees(page, "Open a file of CSV");
    });

    test("a long file counts whole, the slider keeps up, and the axis stays in view", async (t) => {
      const page = await open(browser, t, url);
      const time = (n) => new Date(Date.UTC(2026, 2, 4) + n * 61_000).toISOString();
      const lines = Array.from(
        { length: 3000 },
        (_, n) => `e${n % 2500},user-${n % 45},${n === 2000 ? "soon" : time(n)},${n}.01\n`,
      );
      await openFile(page, "long.csv", `id,user,ts,amount\n${lines.join("")}`);
      await setFlag(page, "tumbling", "1d");
      await rowsOfItsCommand(page);
      await sees(page, "read 3000 = applied 2999");
      await sees(page, "1 refused, starting with line 2002");
      await page.route("**/lab/*", (route) => route.abort());
      await page.getByLabel("Step", { exact: true }).focus();
      for (let presses = 0; presses < 30; presses++) await page.keyboard.down("ArrowLeft");
      await page.keyboard.up("ArrowLeft");
      assert.equal(await step(page), "step 971 of 1,001");

      assert.deepEqual(await page.locator(".legend .badge").allTextContents(), ["open", "closing", "final"]);
      await sees(page, "The watermark has passed its end, but it can still be corrected.");
      const marks = () => page.locator(".mark").allTextContents();
      const before = await marks();
      await button(page, "Zoom in").click();
      assert.notDeepEqual(await marks(), before);
      await page.locator(".lane").last().scrollIntoViewIfNeeded();
      assert.equal((await page.locator(".axis").boundingBox()).y, (await page.locator(".plot").boundingBox()).y);
      await looksRight(page, `${mode}-long`);
      await page.getByLabel("Keys that contain").fill("user-44");
      assert.deepEqual(await page.locator(".lane h3").allTextContents(), ["user-44"]);
    });

    test("on a phone, things are dragged by touch, and markup stays text", async (t) => {
      const page = await open(browser, t, url, { ...PHONE, colorScheme: mode === "static" ? "dark" : "light" });
      await eventually(bounds(page, "pump-4"), ["60-90", "110-160"]);
      await looksRight(page, `${mode}-phone`);
      await swipe(page, "event p1", 55);
      await eventually(async () => (await bounds(page, "pump-4")()).length, 1);
      await swipe(page, "watermark", 50);
      await eventually(async () => (await rows(page)).map((row) => row[6]), ["final", "final", "open", "open"]);
      const quoted = `"${MARKUP.replaceAll('"', '""')}"`;
      await openFile(
        page,
        `${MARKUP}.csv`,
        `id;user;ts;${quoted}\n${quoted};${quoted};2026-03-04 09:00;1,5\nb;bo;${quoted};1\nc;bo;2026-03-04 09:20;2\n`,
      );
      assert.equal((await rowsOfItsCommand(page))[0][0], MARKUP);
      await page.getByText("Its fields, with sample values").click();
      await looksRight(page, `${mode}-phone-file`);
    });
  });
}

test("Retract takes the event that was just added, and an edit keeps an event's other fields", async (t) => {
  const page = await open(browser, t, sites.served);
  await handle(page, "event p2").click();
  await page
    .locator(".lane")
    .last()
    .dblclick({ position: { x: 120, y: 45 } });
  await sees(page, "Refused");
  await page
    .locator(".lane")
    .last()
    .dblclick({ position: { x: 1100, y: 45 } });
  await sees(page, "Change the event n1");
  await button(page, "Retract").click();
  assert.equal((await rows(page)).at(-1)[5], "p2 p3");

  await link(page, "Structured events").click();
  await handle(page, "event b").click();
  await page.getByLabel("tokens", { exact: true }).fill("901");
  await button(page, "Save").click();
  await idle(page);
  const { event } = JSON.parse(await downloaded(page, "Export request")).commands.at(-1).changes[0];
  assert.deepEqual(Object.fromEntries(event.fields), { tokens: "901", model: "large", team: "ads" });
});

test("the keyboard alone is enough, and the form adds a new event", async (t) => {
  const page = await open(browser, t, sites.served);
  await tabTo(page, handle(page, "event p1"));
  await page.keyboard.press("ArrowRight");
  await page.keyboard.press("Shift+ArrowRight");
  await eventually(bounds(page, "pump-4"), ["71-101", "110-160"]);
  await page.keyboard.press("ArrowDown");
  await page.keyboard.press("Delete");
  await eventually(bounds(page, "pump-4"), ["71-101", "130-160"]);
  await tabTo(page, page.getByLabel("Time", { exact: true }));
  await page.keyboard.type("200");
  await page.keyboard.press("Enter");
  await eventually(async () => (await rows(page)).slice(-3).map((row) => row[5]), ["f4", "p3", "n1"]);
});

test("a change that is refused or fails leaves the picture true, and later steps alone", async (t) => {
  const page = await open(browser, t, sites.served);
  await idle(page);
  await button(page, "Step back").click();
  const before = await rows(page);
  const stays = async (name, message) => {
    const place = await centreOf(page, name);
    await drag(page, name, 40);
    await sees(page, message);
    await eventually(() => centreOf(page, name), place);
    assert.deepEqual([await rows(page), await step(page)], [before, "step 5 of 6"]);
  };
  await stays("event f1", /Refused: event "f1" would touch a final row/);
  await page.route("**/v1/replay", (route) => route.abort("connectionreset"));
  await stays("event p3", "The server cannot be reached. Nothing changed.");
  await page.route("**/v1/replay", (route) => route.fulfill({ status: 502, body: "<h1>Bad Gateway</h1>" }));
  await stays("event p3", "The server is not available (status 502). Nothing changed.");
  await page.unrouteAll();
  await drag(page, "event p3", 40);
  assert.equal(await step(page), "step 6 of 7");
  await page.reload();
  await idle(page);
  await button(page, "Undo").click();
  assert.deepEqual(await rows(page), before);
  await setFlag(page, "session", "0");
  await sees(page, "the gap must be a whole number of 1 or more.");
});

// The console in Chromium, against a real server.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";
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
import { serve } from "./serve.js";

const shared = await serve();
const browser = await launch();
after(() => Promise.all([browser.close(), shared.stop()]));

const USAGE = { time: "ts", key: ["customer"], id: "id", op: "op", tumbling: "1mo", agg: ["count", "sum:amount"] };
const usage = (id, customer, amount, ts = "2026-01-15") => ({ id, customer, ts, amount });
const many = (length, make) => Array.from({ length }, (_, index) => make(index));

/** Creates a table with some records, and gives ways to reach it. */
async function create(name, job, records, { server = shared, token } = {}) {
  async function call(method, path, body) {
    const response = await fetch(`${server.url}/v1/tables/${name}${path}`, {
      method,
      body: typeof body === "object" ? JSON.stringify(body) : body,
      headers: token ? { authorization: `Bearer ${token}` } : {},
    });
    const text = await response.text();
    assert.ok(response.ok, text);
    return text && JSON.parse(text);
  }
  const post = (records) => call("POST", "/events", records);
  await call("PUT", "", job);
  if (records) await post(records);
  const command = (verb, ...flags) =>
    execFileSync("retide", ["table", "--store", "retide.db", verb, name, ...flags], {
      cwd: server.cwd,
      encoding: "utf8",
    });
  return { call, post, command, url: (view = "rows") => `${server.url}/#/tables/${name}/${view}` };
}

const rows = (page) => cells(page, "Rows");
const column = (page, label, index) => async () => (await cells(page, label)).map((row) => row[index]);

test("a later page stays live, and the address brings it back", async (t) => {
  const table = await create(
    "paged",
    USAGE,
    many(3000, (n) => usage(`e${n}`, `key-${1000 + n}`, n)),
  );
  const page = await open(browser, t, table.url());
  const expected = (from) => printed(table.command("rows")).slice(from, from + 50);
  await eventually(() => rows(page), expected(0));
  await link(page, "Next").click();
  await eventually(() => rows(page), expected(50));
  await table.post([usage("e60", "key-1060", 777.25)]);
  assert.equal(expected(50)[10][4], "777.25");
  await eventually(() => rows(page), expected(50));
  await page.reload();
  await eventually(() => rows(page), expected(50));
  await link(page, "Previous").click();
  await eventually(() => rows(page), expected(0));

  await page.getByLabel("Key contains").fill("EY-3998");
  await page.keyboard.press("Enter");
  await eventually(column(page, "Rows", 0), ["key-3998"]);
  await page.getByLabel("From").fill("2026-02-01");
  await page.keyboard.press("Enter");
  await sees(page, "No rows match.");
  await page.getByLabel("From").fill("soon");
  await page.keyboard.press("Enter");
  await sees(page, /is not a time/);
  await page.goBack();
  await page.goBack();
  await eventually(column(page, "Rows", 0), ["key-3998"]);
  assert.equal(await page.getByLabel("From").inputValue(), "");
  assert.equal(
    await downloaded(page, "Export CSV"),
    table.command("rows", "--key", "key-3998", "--output-format", "csv"),
  );
});

test("a redraw loses no click, no focus and nothing that was typed", async (t) => {
  const table = await create("busy", USAGE, [usage("a", "acme", 0)]);
  const page = await open(browser, t, table.url());
  await page.getByLabel("Key contains").fill("half-typed");
  await table.post([usage("a", "acme", 1)]);
  await eventually(column(page, "Rows", 4), ["1"]);
  assert.equal(await page.locator("input:focus").inputValue(), "half-typed");
  await page.getByRole("link", { name: "Explain" }).hover();
  await page.mouse.down();
  await table.post([usage("a", "acme", 2)]);
  await eventually(column(page, "Rows", 4), ["2"]);
  await page.mouse.up();
  await eventually(column(page, "Events", 2), ["2"]);
});

test("values and exports are the command's, digit for digit", async (t) => {
  const amounts = ["9007199254740993", "12345678.123456789", "-0.000000000000000001", "null", "1", "2"];
  const keys = ["", "all", "=1+1", 'a,"b"', "-5", "a&b=c#d %"];
  const lines = amounts.map(
    (amount, n) => `{"id":"e${n}","customer":${JSON.stringify(keys[n])},"ts":"2026-01-15","amount":${amount}}\n`,
  );
  const table = await create("exact", USAGE, lines.join(""));
  const page = await open(browser, t, table.url());
  await eventually(() => rows(page), printed(table.command("rows")));
  assert.equal(await downloaded(page, "Export CSV"), table.command("rows", "--output-format", "csv"));
  for (const [index, key] of keys.toSorted().entries()) {
    await page.getByRole("link", { name: "Explain" }).nth(index).click();
    await eventually(column(page, "Events", 2), [amounts[keys.indexOf(key)]]);
    await page.goBack();
  }
  await table.post(lines[1].replace("12345678.123456789", "12345678.123456788"));
  await page.goto(table.url("row?key=all&start=2026-01-01T00:00:00Z&list=history"));
  await sees(page, "12345678.123456789 → 12345678.123456788 -0.000000001");
  await page.goto(table.url("key?key="));
  await eventually(() => page.locator(".readout b").textContent(), "9007199254740993");
});

test("a slow or failed request never shows one table's data under another's name", async (t) => {
  const first = await create("first", USAGE, [usage("of-first", "acme", 1)]);
  const second = await create("second", USAGE, [usage("of-second", "acme", 2)]);
  const page = await open(browser, t, first.url());
  await eventually(column(page, "Rows", 4), ["1"]);

  await page.route("**/second/rows*", (route) => route.fulfill({ status: 502, body: "<h1>Bad Gateway</h1>" }));
  await page.goto(second.url());
  await sees(page, "The server is not available (status 502). Trying again…");
  assert.deepEqual(await rows(page), []);
  await page.unrouteAll();
  await eventually(column(page, "Rows", 4), ["2"]);
  assert.equal(await page.getByRole("alert").count(), 0);

  const held = [];
  await page.route("**/first/explain*", (route) => held.push(route));
  const row = "row?key=acme&start=2026-01-01T00:00:00Z";
  await page.goto(first.url(row));
  await sees(page, "Still loading…");
  await page.goto(second.url(row));
  await eventually(column(page, "Events", 0), ["of-second"]);
  await held[0].continue();
  await second.post([usage("later", "acme", 2, "2026-01-16")]);
  await eventually(column(page, "Events", 0), ["of-second", "later"]);

  await page.route("**/second/explain*", (route) => held.push(route));
  await second.post([usage("latest", "acme", 2, "2026-01-17")]);
  await sees(page, "Waiting for the server. What is shown may be out of date.");
  await second.call("DELETE", "");
  await sees(page, /no table "second"/);
  assert.deepEqual(await cells(page, "Events"), []);
});

test("an outage is announced, and the notice clears", async (t) => {
  let server = await serve();
  t.after(() => server.child.kill("SIGKILL"));
  const table = await create("usage", USAGE, [usage("a", "acme", 1)], { server });
  const page = await open(browser, t, table.url());
  const freshness = () => page.locator(".pulse").textContent();
  await eventually(column(page, "Rows", 4), ["1"]);
  server.child.kill("SIGSTOP");
  await eventually(freshness, "Out of date");
  await sees(page, "may be out of date");
  server.child.kill("SIGCONT");
  await eventually(freshness, "Live");
  await server.stop();
  await sees(page, "The server cannot be reached. What is shown may be out of date.");
  server = await serve({ cwd: server.cwd, listen: new URL(server.url).host });
  await table.post([usage("a", "acme", 2)]);
  await eventually(column(page, "Rows", 4), ["2"]);
  await eventually(() => page.locator(".notice").count(), 0);
});

test("a sliding row is explained by its own events", async (t) => {
  const job = { time: "t", id: "id", sliding: "20", slide: "10" };
  const table = await create(
    "sliding",
    job,
    [5, 15, 25].map((time) => ({ id: `at${time}`, t: time })),
  );
  const page = await open(browser, t, table.url());
  await link(page, "Explain  10").click();
  await eventually(column(page, "Events", 0), ["at15", "at25"]);
  assert.match(await page.locator(".subject").textContent(), /All events10 to 30/);
});

test("a long history is paged, stays live, and can be seen as it was", async (t) => {
  const table = await create("long", USAGE, [usage("e0", "acme", 100)]);
  await table.post([usage("e0", "acme", 70.5)]);
  await table.post(many(666, (n) => usage(`e${n + 1}`, "acme", 1, "2026-01-16")));
  const page = await open(browser, t, table.url("row?key=acme&start=2026-01-01T00:00:00Z"));
  await sees(page, "1–50 of 667");
  assert.equal((await downloaded(page, "Export CSV")).split("\n").length, 669);
  await link(page, "History 668").click();
  await sees(page, "sum_amount 100 → 70.5 -29.5");
  await link(page, "Last").click();
  await sees(page, "651–668 of 668");
  await table.post([{ id: "e0", op: "delete" }]);
  await sees(page, "sum_amount 736.5 → 666 -70.5");
  await link(page, "e0").click();
  await eventually(column(page, "Records", 1), ["put", "put", "retraction"]);

  await link(page, "Rows").click();
  await page.getByLabel("Version", { exact: true }).press("Home");
  await sees(page, "This table has no rows.");
  await page.getByLabel("Go to a version or a time").fill("3");
  await page.keyboard.press("Enter");
  await eventually(() => rows(page), printed(table.command("rows", "--as-of", "3")));
  await sees(page, "Records now669");
  await page.getByRole("link", { name: "Explain" }).click();
  await eventually(column(page, "Events", 2), ["70.5"]);
  await link(page, "Back to now").click();
  await sees(page, "1–50 of 666");
  const box = page.getByLabel("Go to a version or a time");
  assert.equal(await box.inputValue(), "");
  assert.equal(await page.locator(":focus").getAttribute("aria-label"), "Version");

  await link(page, "Rows").click();
  await page.getByLabel("Key contains").waitFor();
  await box.fill("2001-01-01");
  await box.press("Enter");
  await sees(page, "The table did not exist yet.");
});

test("refusals are listed with their reasons and records, newest first", async (t) => {
  const table = await create(
    "refusing",
    USAGE,
    many(60, (n) => usage(`e${n}`, "acme", `bad${n}`)),
  );
  const page = await open(browser, t, table.url("refusals"));
  await sees(page, '"amount":"bad59"');
  await table.post([usage("a", "acme", 1)]);
  await table.call("POST", "/watermark", { to: "2026-02-01" });
  await table.post([usage("tardy", "acme", 1)]);
  await eventually(async () => (await cells(page, "Refusals"))[0][2], "final");
  assert.match((await cells(page, "Refusals"))[0][3], /would touch the final row.*"id":"tardy"/);
  await link(page, "Next").click();
  await sees(page, '"amount":"bad0"');
  await page.goBack();
  await link(page, "Explain that row").click();
  await eventually(column(page, "Events", 0), ["a"]);

  await table.post([usage("stranger", "bo", 1)]);
  await page.goBack();
  await sees(page, '"id":"stranger"');
  await link(page, "Explain that row").first().click();
  await sees(page, "This window is final and had no events");
});

test("by keyboard, a period is closed after its dry run, and a later change is an adjustment", async (t) => {
  const records = [usage("a", "acme", 100), usage("b", "bo", 5), usage("c", "acme", 7, "2026-02-03")];
  const table = await create("closing", { ...USAGE, adjust: "90d" }, records);
  const page = await open(browser, t, shared.url);
  async function press(locator, text) {
    await tabTo(page, locator);
    if (text) await page.keyboard.type(text);
    await page.keyboard.press("Enter");
  }
  await press(link(page, "closing"));
  await press(link(page, "Close a period"));
  await press(page.getByLabel("Close up to"), "2999-01-01");
  await sees(page, "is in the future");
  await press(button(page, "Close and make 3 rows final"));
  await page.getByLabel("Close up to").fill("2026-02-01");
  assert.equal(await page.locator(".danger").count(), 0, "the dry run of another time is still offered");
  await page.keyboard.press("Enter");
  await eventually(column(page, "Rows", 0), ["acme", "bo"]);
  assert.equal((await table.call("GET", "")).version, 2);
  await press(button(page, "Close and make 2 rows final"));
  await sees(page, "is closed, as version 3");

  await press(link(page, "Adjustments"));
  await sees(page, "There are no adjustments here.");
  await table.post([usage("a", "acme", 20.5)]);
  await eventually(column(page, "Adjustments", 5), ["-79.5100 → 20.5"]);
  assert.equal(await downloaded(page, "Export CSV"), table.command("adjustments", "--output-format", "csv"));
  await press(page.getByRole("link", { name: "Explain" }));
  await sees(page, "20.5closed at 100");
  await press(link(page, "acme"));
  await eventually(column(page, "Rows", 3), ["100", "7"]);
  await eventually(() => page.locator(".bar").count(), 2);
  await tabTo(page, page.getByLabel("With adjustments"));
  await page.keyboard.press("Space");
  await eventually(column(page, "Rows", 3), ["20.5", "7"]);
  await page.goto(table.url("key?key=acme&restated=false"));
  await eventually(column(page, "Rows", 3), ["100", "7"]);
  assert.equal(await page.getByLabel("With adjustments").isChecked(), false);
});

test("restated rows are offered, stay restated, and are exported under a name of their own", async (t) => {
  const table = await create("restating", { ...USAGE, adjust: "90d" }, [usage("a", "acme", 100)]);
  await table.call("POST", "/watermark", { to: "2026-02-01" });
  await table.post([usage("a", "acme", 20.5), usage("b", "bo", 5)]);
  const page = await open(browser, t, table.url());
  async function exportedName() {
    const [download] = await Promise.all([page.waitForEvent("download"), button(page, "Export CSV").click()]);
    return download.suggestedFilename();
  }
  await eventually(column(page, "Rows", 4), ["100"]);
  assert.equal(await exportedName(), "restating-rows.csv");
  await link(page, "Show them with adjustments").click();
  await eventually(column(page, "Rows", 4), ["20.5", "5"]);
  assert.equal(await exportedName(), "restating-rows-restated.csv");
  await link(page, "acme").click();
  await eventually(column(page, "Rows", 3), ["20.5"]);
  await link(page, "All rows").click();
  await eventually(column(page, "Rows", 4), ["20.5", "5"]);
  await page.goto(table.url("rows?restated=true&as_of=3"));
  await eventually(column(page, "Rows", 4), ["100"]);
  assert.equal(await exportedName(), "restating-rows-restated-as-of-3.csv");

  // The key bo has an adjustment and no final row.
  await page.goto(table.url("adjustments"));
  await link(page, "bo").click();
  await eventually(column(page, "Rows", 3), ["5"]);
  await page.goto(table.url("rows?search=bo"));
  await sees(page, "No rows match.");
  await link(page, "With adjustments").click();
  await eventually(column(page, "Rows", 4), ["5"]);
});

test("a search ignores the spaces around it, and a period that is backwards is named", async (t) => {
  const table = await create("spaced", USAGE, [usage("a", "acme", 1), usage("b", "bo", 2)]);
  const page = await open(browser, t, table.url());
  await page.getByLabel("Key contains").fill(" acme ");
  await page.keyboard.press("Enter");
  await eventually(column(page, "Rows", 0), ["acme"]);
  await page.getByLabel("From").fill("2026-03-01");
  await page.getByLabel("To", { exact: true }).fill("2026-01-01");
  await page.keyboard.press("Enter");
  await sees(page, "To is before From.");
});

test("a period whose rows can still change is not called closed", async (t) => {
  const table = await create("lenient", { ...USAGE, lateness: "3d" }, [usage("a", "acme", 1)]);
  const page = await open(browser, t, table.url("close?to=2026-02-01"));
  await sees(page, "a row can still change until the watermark is 3d past its end.");
  await button(page, "Close and make 0 rows final").click();
  await sees(page, "The watermark was moved to 2026-02-01, as version 3.");
  assert.equal(await page.getByText("is closed").count(), 0);
  await link(page, "Show its rows").click();
  await eventually(column(page, "Rows", 5), ["closing"]);
});

test("the health and lag of a server's sources and sinks are shown, and stay live", async (t) => {
  let server = await serve();
  t.after(() => server.child.kill("SIGKILL"));
  const { cwd, url } = server;
  async function restart(...args) {
    await server.stop();
    server = await serve({ cwd, listen: new URL(url).host, args });
  }
  const table = await create("usage", USAGE, undefined, { server });
  writeFileSync(join(cwd, "orders.ndjson"), `${JSON.stringify(usage("a", "acme", 1))}\n`);
  writeFileSync(join(cwd, "broken.db"), "This is not a database.\n".repeat(100));
  writeFileSync(
    join(cwd, "retide.toml"),
    `
    [[source]]
    table = "usage"
    name = "orders"
    from = "orders.ndjson"

    [[sink]]
    table = "usage"
    name = "invoices"
    to = "report.db"
    into = "usage_rows"

    [[sink]]
    table = "usage"
    name = ${JSON.stringify(MARKUP)}
    to = "broken.db"
    into = "usage_rows"
    `,
  );
  await restart("--config", "retide.toml");
  const page = await open(browser, t, table.url());
  await eventually(column(page, "Rows", 4), ["1"]);
  await page.getByRole("link", { name: /^Health\s*sink failed$/ }).click();

  // Connectors are listed by name, so the broken sink is the first.
  const shown = () => cells(page, "Sources and sinks");
  await eventually(
    async () => (await shown()).map((row) => row.slice(0, 4)),
    [
      [`${MARKUP}broken.db`, "sink", "failed", "unknown"],
      ["invoicesreport.db", "sink", "running", "0versions"],
      ["ordersorders.ndjson", "source", "running", "unknown"],
    ],
  );
  const [broken, invoices] = (await table.call("GET", "")).connectors;
  const [brokenCells, invoicesCells] = await shown();
  assert.equal(brokenCells[5], broken.last_error.message + broken.last_error.at);
  assert.ok(invoicesCells[4].endsWith(invoices.owner), invoicesCells[4]);
  assert.equal(invoicesCells[5], "none");
  await looksRight(page, "connectors");

  // A server without the file runs none of them, so the sink falls behind.
  await restart();
  await table.post([usage("b", "acme", 2)]);
  await table.post([usage("c", "acme", 3)]);
  const status = await table.call("GET", "");
  const { lag } = status.connectors[1];
  assert.ok(lag >= 2, String(lag));
  await eventually(async () => (await shown())[1].slice(2, 4), ["stopped", `${lag}versions`]);
  await link(page, "Tables").first().click();
  await eventually(column(page, "Tables", 1), ["sink stopped"]);

  // A sink that runs catches up too soon to be seen behind, so the real status is given with only its state changed.
  const connectors = [{ ...status.connectors[1], state: "running" }];
  await page.route("**/v1/tables", (route) => route.fulfill({ json: { tables: [{ ...status, connectors }] } }));
  await eventually(column(page, "Tables", 1), [`${lag} versions behind`]);
});

test("a child whose parent is dropped says so above its rows", async (t) => {
  const parent = await create("parent", USAGE, [usage("a", "acme", 1)]);
  const child = await create("orphan", { from_table: "parent", time: "ts", id: "id", op: "op", tumbling: "1d" });
  const page = await open(browser, t, child.url());
  await link(page, "Health").waitFor();
  await parent.call("DELETE", "");
  await sees(page, "not following its parent");
});

test("a wrong token is named, and the read-only one is offered no change", async (t) => {
  const server = await serve({ args: ["--token", "open-sesame", "--read-token", "only-looking"] });
  t.after(server.stop);
  const table = await create("usage", USAGE, [usage("a", "acme", 1)], { server, token: "open-sesame" });
  const page = await open(browser, t, table.url("close?to=2026-02-01"));
  async function signIn(token) {
    await page.getByLabel("Token").fill(token);
    await page.keyboard.press("Enter");
  }
  await signIn("not-the-token");
  await sees(page, "That token is not right.");
  await looksRight(page, "sign-in");
  await page.keyboard.press("Escape");
  await signIn("only-looking");
  await sees(page, "A read-only token cannot close a period.");
  await link(page, "Rows").click();
  await eventually(column(page, "Rows", 4), ["1"]);
  assert.equal(await link(page, "Close a period").count(), 0);
  await link(page, "Playground").click();
  await sees(page, "step 6 of 6");
  await page.goBack();
  await button(page, "Sign out").click();
  await signIn("open-sesame");
  await link(page, "Close a period").waitFor();
  await page.evaluate(() => sessionStorage.setItem("token", "since-replaced"));
  await page.getByLabel("Token").waitFor();
});

test("every view fits, in light and dark and on a phone, and markup stays text", async (t) => {
  const job = { ...USAGE, key: ["customer", MARKUP], adjust: "90d", timezone: "Europe/Paris" };
  const record = (id, amount, ts) => ({
    ...usage(id, "a-customer-with-a-rather-long-name-ltd", amount, ts),
    [MARKUP]: MARKUP,
  });
  const table = await create("wide", job, [
    record(MARKUP, 100),
    record("b", "12345678.123456789", "2026-02-03"),
    record("c", MARKUP),
  ]);
  await table.call("POST", "/watermark", { to: "2026-02-01" });
  await table.post([record(MARKUP, 20.5)]);
  const child = await create("wide-child", { from_table: "wide", time: "ts", id: "id", op: "op", tumbling: "1d" });
  const key = new URLSearchParams([
    ["key", record().customer],
    ["key", MARKUP],
  ]);
  const row = `row?${key}&start=${encodeURIComponent("2026-01-01T00:00:00+01:00")}`;
  const views = {
    rows: ["rows", "12345678.123456789"],
    key: [`key?${key}`, "12345678.123456789"],
    events: [row, "closed at 100"],
    history: [`${row}&list=history`, "100 → 20.5"],
    event: [`event?id=${encodeURIComponent(MARKUP)}`, "applied"],
    refusals: ["refusals", "bad-number"],
    adjustments: ["adjustments", "-79.5"],
    health: ["health", "1,250"],
    close: ["close?to=2026-03-01", "Close and make 1 row final"],
  };
  // Real connectors have a test of their own. This one is made up, to have markup in every field and a long lag.
  const at = "2026-03-04T09:06:12.345678Z";
  const source = { name: MARKUP, kind: "source", url: "kafka://127.0.0.1:9092/orders", state: "failed", owner: MARKUP };
  const connectors = [
    { ...source, lag: 1250, lag_unit: "messages", last_error: { message: MARKUP, at }, updated_at: at },
  ];
  const json = { ...(await table.call("GET", "")), connectors };
  const page = await open(browser, t, shared.url);
  async function looksRightEverywhere(name) {
    await page.setViewportSize(PHONE.viewport);
    await looksRight(page, `${name}-phone`);
    await page.setViewportSize({ width: 1280, height: 900 });
    for (const colorScheme of ["dark", "light"]) {
      await page.emulateMedia({ colorScheme });
      await looksRight(page, `${name}-${colorScheme}`);
    }
  }
  await page.route("**/v1/tables/wide", (route) => route.fulfill({ json }));
  await sees(page, "caught up");
  await looksRightEverywhere("tables");
  for (const [name, [view, text]] of Object.entries(views)) {
    // The view before this one may have the same text.
    await page.goto(table.url("none"));
    await sees(page, "There is no such view.");
    await page.goto(table.url(view));
    await sees(page, text);
    await sees(page, "source failed");
    await sees(page, "<img src=x");
    await looksRightEverywhere(name);
  }
  await page.goto(child.url("health"));
  await sees(page, "Behind its parent0 versions");
});

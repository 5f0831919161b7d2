// Times the console in Chromium on a large table. It needs `npm ci`. A SQLite file is always measured.
//
//   node benchmarks/console.mjs RETIDE [--events 5000000] [--keys 50000] [--tumbling 1mo] [STORE_URL...]
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { appendFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { parseArgs } from "node:util";
import { launch } from "../lab/test/browser.js";
import { scratch } from "../lab/test/serve.js";

const ROUNDS = 9;
/** The longest wait for the page. The first rows of a large table may take a while, and are not timed. */
const PATIENCE_MS = 300_000;
const TABLE = "console_bench";
const MONTH_MS = 31 * 86_400_000;

const { values: options, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    events: { type: "string", default: "5000000" },
    keys: { type: "string", default: "50000" },
    tumbling: { type: "string", default: "1mo" },
  },
});
const [retide, ...urls] = positionals;
const events = Number(options.events);
const keys = Number(options.keys);
if (!retide || !(keys >= 1 && events >= 2 * keys)) {
  throw new Error(
    "give the path of retide, and at least twice as many --events as --keys, so that every key has a row",
  );
}

/** @param {number} number */
const keyOf = (number) => `cus_${String(number).padStart(6, "0")}`;

/** A month of events. One in a hundred is of the key `busy`, and the others go round the rest.
 * @param {string} path */
function writeEvents(path) {
  let lines = "id,customer,ts,amount\n";
  let turn = 0;
  for (let index = 0; index < events; index++) {
    const key = index % 100 === 0 ? "busy" : keyOf(turn++ % keys);
    lines += `e${index},${key},${Date.UTC(2026, 0) + Math.floor((index / events) * MONTH_MS)},${index % 997}.25\n`;
    if (lines.length > 1 << 22 || index === events - 1) {
      appendFileSync(path, lines);
      lines = "";
    }
  }
}

/** The milliseconds from an action until something is on the page, as the page itself counts them.
 * @param {import("playwright-core").Page} page @param {string} button @param {string} result */
const timeClick = (page, button, result) =>
  page.evaluate(
    async ({ button, result, patienceMs }) => {
      const began = performance.now();
      /** @type {HTMLElement} */ (document.querySelector(button)).click();
      while (!document.querySelector(result)) {
        const failure = document.querySelector('[role="alert"]');
        if (failure) throw new Error(failure.textContent);
        if (performance.now() - began > patienceMs) throw new Error(`nothing on the page matches ${result}`);
        await new Promise(requestAnimationFrame);
      }
      return performance.now() - began;
    },
    { button, result, patienceMs: PATIENCE_MS },
  );

/** @param {import("playwright-core").Page} page @param {string} url @param {string} key */
async function findAndExplain(page, url, key) {
  await page.goto("about:blank");
  await page.goto(`${url}/#/tables/${TABLE}/rows`);
  await page.locator("tbody tr").first().waitFor();
  await page.getByLabel("Key contains").fill(key);
  const explain = `tbody:not(:has(a[aria-label^="Explain"]:not([aria-label*=" ${key} "]))) .action a`;
  const find = await timeClick(page, '[role="search"] .primary', explain);
  return { find, explain: await timeClick(page, explain, 'table[aria-label="Events"]') };
}

/** @param {number[]} times */
function spread(times) {
  const sorted = times.toSorted((a, b) => a - b).map(Math.round);
  return `median ${sorted[sorted.length >> 1]} ms, slowest ${sorted.at(-1)} ms`;
}

const folder = scratch();
const file = join(folder, "events.csv");
writeEvents(file);
const browser = await launch();
const page = await browser.newPage();
page.setDefaultTimeout(PATIENCE_MS);
for (const store of [join(folder, "store.db"), ...urls]) {
  const name = urls.includes(store) ? store.split(":")[0] : "sqlite";
  const table = (/** @type {string[]} */ ...args) =>
    execFileSync(retide, ["table", "--store", store, ...args], { stdio: "pipe" });
  const job = `--time ts --key customer --id id --tumbling ${options.tumbling} --agg count,sum:amount`;
  table("create", TABLE, ...job.split(" "));
  const server = spawn(retide, ["serve", "--store", store, "--listen", "127.0.0.1:0"]);
  try {
    const [line] = await once(createInterface(server.stderr), "line");
    table("ingest", TABLE, file);
    const cases = {
      "a usual key": Array.from({ length: ROUNDS }, (_, round) => keyOf(Math.floor(((round + 0.5) * keys) / ROUNDS))),
      [`a key of ${Math.ceil(events / 100)} events`]: ["busy", "busy", "busy"],
    };
    for (const [what, sought] of Object.entries(cases)) {
      const rounds = [];
      for (const key of sought) rounds.push(await findAndExplain(page, JSON.parse(line).url, key));
      console.log(
        `${name}, ${what}: find ${spread(rounds.map(({ find }) => find))}; explain ${spread(rounds.map(({ explain }) => explain))}`,
      );
    }
  } finally {
    server.kill();
    table("drop", TABLE);
  }
}
await browser.close();

// The packed package, installed outside the checkout.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync, readdirSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join, resolve } from "node:path";
import { test } from "node:test";
import { scratch, serve, web } from "../../../lab/test/serve.js";

const cwd = scratch();
const run = (program, ...args) => execFileSync(program, args, { cwd, encoding: "utf8" });
writeFileSync(join(cwd, "package.json"), "{}");
writeFileSync(join(cwd, "module.mjs"), 'export * from "retide";');
run(
  "npm",
  "install",
  "--offline",
  "--no-audit",
  resolve(
    web,
    readdirSync(web).find((name) => name.endsWith(".tgz")),
  ),
);
const builds = {
  import: await import(join(cwd, "module.mjs")),
  require: createRequire(join(cwd, "any.cjs"))("retide"),
};

for (const [way, { Engine, View, Stream, RetideError, decide, run, resume }] of Object.entries(builds)) {
  test(`${way}: the engine merges, splits and refuses, and a view follows`, () => {
    const settings = { session: 10, agg: ["count", "sum:v"], members: true };
    const [engine, view] = [new Engine(settings), new View()];
    const put = (id, time, v) => engine.put({ id, key: ["é", "x"], time, fields: { v } });
    for (const outcome of [put("a", 0, 0.1), put("b", 16, 9007199254740993n), put("c", 8, "0.2")]) view.apply(outcome);
    assert.deepEqual(engine.rows(), [
      {
        key: ["é", "x"],
        start: 0,
        end: 26,
        phase: "open",
        values: { count: 3, sum_v: "9007199254740993.3" },
        members: ["a", "b", "c"],
      },
    ]);
    const [split, closing] = [engine.remove("c"), engine.advance(12)];
    assert.throws(() => view.apply(closing), { code: "version-gap" });
    [split, closing].forEach((outcome) => view.apply(outcome));
    const restored = new Engine(settings, engine.snapshot());
    assert.deepEqual([view.rows(), view.version, restored.watermark], [restored.rows(), 5, 12]);
    assert.throws(
      () => put("d", 5, 1),
      (error) => error instanceof RetideError && error.code === "final" && error.refusal.row.end === 10,
    );
    for (const [attempt, code] of [
      [() => put("d", 2 ** 60, 1), "bad-time"],
      [() => put("d", 50, NaN), "invalid"],
      [() => new Engine({ sesion: 1 }), "invalid"],
      [() => new Engine({ session: 5 }, engine.snapshot()), "snapshot-config"],
    ]) {
      assert.throws(attempt, { code });
    }
    engine.free();
    assert.throws(() => engine.rows(), /freed/);
  });

  test(`${way}: months are in a zone`, () => {
    const engine = new Engine({ tumbling: "1mo", timezone: "Europe/Paris", appendOnly: true });
    const { after } = engine.put({ time: Date.parse("2026-01-31T23:30Z") * 1000 }).deltas[0];
    assert.equal(after.start, Date.parse("2026-01-31T23:00Z") * 1000);
  });

  test(`${way}: the protocol answers as the command does`, () => {
    const text = readFileSync("examples/data/request.json", "utf8");
    assert.equal(`${run(text)}\n`, execFileSync("retide", ["run", "-"], { input: text, encoding: "utf8" }));
    const [{ config, commands }, report] = [JSON.parse(text), run(JSON.parse(text))];
    const [stream, view] = [new Stream(config), new View()];
    commands.forEach((command) => view.apply(stream.answer(command)));
    assert.deepEqual([view.rows(), resume(stream.checkpoint()).rows], [report.rows, report.rows]);
    assert.throws(() => run({}), { code: "malformed" });
  });

  test(`${way}: the latest-state rule`, () => {
    const [upsert, terminal] = ["upsert", "terminal"].map((kind) => (time) => ({ kind, time }));
    const pairs = [
      [null, upsert(1)],
      [upsert(-1.5), upsert(-2)],
      [upsert(0), upsert(-0)],
      [upsert(7), terminal(7)],
      [terminal(7), upsert(7)],
    ];
    assert.deepEqual(
      pairs.map((pair) => decide(...pair)),
      ["applied", "stale", "refreshed", "applied", "blocked-by-terminal"],
    );
  });
}

test("the client reaches tables and stores, and follows through a restart", async (t) => {
  const args = ["--token", "open-sesame"];
  let server = await serve({ args });
  t.after(() => server.stop());
  const client = new builds.import.Client(server.url, { token: "open-sesame" });
  await assert.rejects(new builds.require.Client(server.url).listTables(), { code: "unauthorized", status: 401 });
  await client.createTable("t", { time: "t", key: ["a", "b"], tumbling: "10" });
  const changes = client.followChanges("t", { after: 1 });
  await client.postEvents("t", [{ t: 1, a: "x&", b: "y" }], { idempotencyKey: "one" });
  assert.equal((await changes.next()).value.version, 2);
  await server.stop();
  server = await serve({ args, cwd: server.cwd, listen: new URL(server.url).host });
  await client.postEvents("t", "t,a,b\n2,x&,y\n");
  assert.equal((await changes.next()).value.version, 3);
  await changes.return();
  assert.equal((await client.getRows("t", { key: ["x&", "y"] })).rows[0].count, 2);
  await client.setValue("a/b?", { value: "v" });
  assert.equal((await client.getValue("a/b?")).value, "v");
  await assert.rejects(async () => client.getValue(".."), { code: "invalid" });
});

test("with exactNumbers, the client gives every digit", async (t) => {
  const server = await serve({ args: ["--token", "open-sesame", "--read-token", "only-looking"] });
  t.after(server.stop);
  const { Client } = builds.import;
  const writer = new Client(server.url, { token: "open-sesame" });
  const exact = new Client(server.url, { token: "only-looking", exactNumbers: true });
  await writer.createTable("t", { time: "t", key: ["k"], id: "id", tumbling: "10", agg: ["sum:v"] });
  const values = ["9007199254740993", "12345678.123456789", "-0.000000000000000001"];
  const key = JSON.stringify('"1\\');
  await writer.postEvents("t", values.map((v, id) => `{"id":${id},"k":${key},"t":${id * 10},"v":${v}}\n`).join(""));

  const { version, rows } = await exact.getRows("t");
  assert.deepEqual([version, rows.map((row) => row.sum_v), rows[0].k], [2, values, '"1\\']);
  assert.deepEqual(
    (await exact.getEvents("t")).events.map((event) => event.record.v),
    values,
  );
  assert.equal((await exact.explain("t", { key: [rows[1].k], start: rows[1].start })).members[0].fields.v, values[1]);
  for await (const { deltas } of exact.followChanges("t", { after: 1 })) {
    assert.deepEqual(
      deltas.map((delta) => delta.after.sum_v),
      values,
    );
    break;
  }
  assert.equal((await writer.getRows("t", { search: "1", offset: 0 })).rows[0].sum_v, 2 ** 53);
  assert.deepEqual([await writer.getAccess(), await exact.getAccess()], [{ can_write: true }, { can_write: false }]);
  await assert.rejects(exact.dropTable("t"), { code: "forbidden", status: 403 });
});

test("the examples in the manual run, and their types check", async (t) => {
  const server = await serve();
  t.after(server.stop);
  const blocks = [...readFileSync("docs/javascript.md", "utf8").matchAll(/^```js\n(.*?)^```/gms)];
  assert.ok(blocks.length > 0);
  for (const [, block] of blocks) {
    for (const name of ["example.mjs", "example.mts"])
      writeFileSync(join(cwd, name), block.replace("http://127.0.0.1:7878", server.url));
    const printed = [...block.matchAll(/console\.log.*\/\/ (.*)/g)].map((line) => `${line[1]}\n`);
    assert.equal(run("node", "example.mjs"), printed.join(""));
    run(resolve("node_modules/.bin/tsc"), "--strict", "--noEmit", "--module", "nodenext", "example.mts");
  }
  writeFileSync(
    join(cwd, "typed.cts"),
    'import r = require("retide");\n// @ts-expect-error\nnew r.Engine({ session: true });',
  );
  run(resolve("node_modules/.bin/tsc"), "--strict", "--noEmit", "--module", "nodenext", "typed.cts");
});

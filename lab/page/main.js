// The page holds a list of commands and a position in it. The engine says what they come to.
import * as backend from "./backend.js";
import { byId, complain, html, show } from "./dom.js";
import { exportRequest, importFile } from "./files.js";
import { watchTables } from "./live.js";
import { describe, showChange, showRows, showSteps } from "./panels.js";
import { drawTimeline, eventsOf } from "./timeline.js";

/** @type {Scenario[]} */
const scenarios = await (await fetch("scenarios.json")).json();
/** @typedef {Scenario & {position: number}} State */
/** @type {State} */
let state = { ...scenarios[0], position: 0 };
let [turn, redraw] = [Promise.resolve(), () => {}];
const [eventForm, configForm] = [byId("event").elements, byId("config").elements];

/** @param {State} state @param {number} count */
const requestOf = ({ config, commands }, count) => ({ schema_version: 1, config, commands: commands.slice(0, count) });

/** @param {State} next */
async function render(next) {
  const run = (/** @type {number} */ count) => backend.replay(JSON.stringify(requestOf(next, count)));
  const whole = /** @type {LabReport} */ (await run(next.commands.length));
  const report = /** @type {LabReport} */ (next.position < next.commands.length ? await run(next.position) : whole);
  const verdict = await backend.check(report.steps.map((step) => JSON.stringify(step)).join("\n"));
  const { title, story, commands, position } = (state = next);

  const pill = (/** @type {Scenario} */ scenario) =>
    html(
      "button",
      { "data-name": scenario.title, "aria-pressed": scenario.title === title, click: () => load(scenario) },
      scenario.title,
    );
  show("scenarios", ...scenarios.map(pill));
  show("title", title);
  show("story", story);
  redraw = () =>
    drawTimeline({
      report,
      whole,
      commands,
      put,
      retract,
      select,
      add,
      advance: (to) => act({ kind: "watermark", to }),
    });
  redraw();
  showChange(report, commands[position - 1], verdict);
  showRows(report);
  showSteps(whole.steps, position, go);
  Object.assign(byId("position"), { max: commands.length, value: position });
  byId("back").setAttribute("aria-disabled", position === 0);
  byId("forth").setAttribute("aria-disabled", position === commands.length);
  show("where", `step ${position} of ${commands.length} · version ${report.version}`);
  byId("watermark").elements.to.value = report.watermark;
}

function showConfig() {
  const { window, lateness = 0 } = state.config;
  const values = { kind: window.kind, size: window.gap ?? window.size, slide: window.slide ?? "", lateness };
  Object.entries(values).forEach(([name, value]) => (configForm[name].value = value));
  byId("slide").hidden = window.kind !== "sliding";
  show("size-name", window.kind === "session" ? "Gap" : "Size");
}

/** Changes run one at a time. One that the engine cannot read leaves the page as it was.
 * @param {(state: State) => Partial<State>} change */
function update(change) {
  byId("lab").setAttribute("aria-busy", true);
  const mine = (turn = turn
    .then(() => render({ ...state, ...change(state) }))
    .then(() => complain(), complain)
    .then(() => {
      showConfig();
      byId("lab").setAttribute("aria-busy", turn !== mine);
    }));
  return mine;
}

/** @param {number} position */
const go = (position) => update(() => ({ position }));

/** @param {Action} action */
function act(action) {
  return update(({ commands, position }) => {
    const [kept, what] = [commands.slice(0, position), describe(action)];
    const id = kept.some((command) => command.id === what) ? `${what}, as step ${position + 1}` : what;
    return { commands: [...kept, { id, ...action }], position: position + 1 };
  });
}

/** @param {LabEvent} event */
const put = (event) => act({ kind: "transaction", changes: [{ op: "put", event }] });

/** @param {string} id */
const retract = (id) => act({ kind: "transaction", changes: [{ op: "remove", event_id: id }] });

function freshId() {
  const ids = new Set(state.commands.flatMap(eventsOf).map((event) => event.id));
  for (let nth = 1; ; nth++) if (!ids.has(`n${nth}`)) return `n${nth}`;
}

/** @param {LabEvent} event */
function select({ id, key, at, value, fields }) {
  const measure = value ?? fields?.find(([name]) => name === state.config.value_field)?.[1] ?? 1;
  Object.entries({ event: id, key, at, value: measure }).forEach(([name, given]) => (eventForm[name].value = given));
}

/** @param {string} id @param {string} key @param {number} at */
function putNew(id, key, at) {
  const [value, field] = [Number(eventForm.value.value), state.config.value_field];
  return put({ id, key, at, ...(field ? { fields: [[field, String(value)]] } : { value }) });
}

/** @param {string} key @param {number} at */
const add = (key, at) => putNew(freshId(), key, at);

/** @param {Scenario} scenario */
async function load(scenario) {
  await update(() => ({ ...scenario, position: scenario.commands.length }));
  select({ key: "a", at: 0, ...state.commands.flatMap(eventsOf).at(-1), id: freshId() });
}

async function openFile() {
  const [file] = byId("file").files;
  byId("file").value = "";
  const { commands, notes } = (await importFile(file)) ?? {};
  if (!commands || !notes) return;
  await load({
    title: file.name,
    story: ["Each record is a step.", ...notes].join(" "),
    commands,
    config: { window: { kind: "session", gap: 30 } },
  });
}

function configure() {
  const [kind, size] = [configForm.kind.value, Number(configForm.size.value)];
  const slide = Math.min(size, Number(configForm.slide.value) || Math.ceil(size / 2));
  const window = kind === "session" ? { kind, gap: size } : kind === "sliding" ? { kind, size, slide } : { kind, size };
  const lateness = Number(configForm.lateness.value);
  return update(({ config }) => ({ config: { ...config, window, lateness } }));
}

/** @param {boolean} isLive */
function switchView(isLive) {
  if (byId("lab").hidden === isLive) return;
  [byId("lab").hidden, byId("live").hidden] = [isLive, !isLive];
  byId("show-lab").setAttribute("aria-pressed", !isLive);
  byId("show-live").setAttribute("aria-pressed", isLive);
  if (isLive) watchTables();
}

/** @type {Record<string, (event: any) => unknown>} */
const handlers = {
  "back click": () => update(({ position }) => ({ position: Math.max(0, position - 1) })),
  "forth click": () => update(({ position, commands }) => ({ position: Math.min(commands.length, position + 1) })),
  "position input": () => go(Number(byId("position").value)),
  "config change": configure,
  "config submit": () => {},
  "event submit": () => putNew(eventForm.event.value, eventForm.key.value, Number(eventForm.at.value)),
  "retract click": () => retract(eventForm.event.value),
  "watermark submit": ({ submitter, target }) =>
    act({ kind: submitter?.name || "watermark", to: Number(target.elements.to.value) }),
  "import click": () => byId("file").click(),
  "file change": () => openFile().catch(complain),
  "export click": () => exportRequest(JSON.stringify(requestOf(state, state.position), null, 2)),
  "show-lab click": () => switchView(false),
  "show-live click": () => switchView(true),
};
for (const [where, handle] of Object.entries(handlers)) {
  const [id, type] = where.split(" ");
  byId(id).addEventListener(type, (/** @type {Event} */ event) => {
    if (type === "submit") event.preventDefault();
    handle(event);
  });
}

let drawnWidth = 0;
new ResizeObserver(([{ contentRect }]) => {
  if (contentRect.width !== drawnWidth) requestAnimationFrame(redraw);
  drawnWidth = contentRect.width;
}).observe(byId("timeline"));
byId("views").hidden = !backend.isServed;
await load(scenarios[0]);

// The playground: a scenario or the user's own file, on a timeline that can be stepped through and edited.
import { request } from "../common/api.js";
import { useResource } from "../common/resource.js";
import { link } from "../common/route.js";
import { Button, Empty, Loaded, Notice, Value, count, download, sentence } from "../common/widgets.js";
import { useEffect, useLayoutEffect, useMemo, useRef, useState } from "../vendor/hooks.js";
import { Fragment, h } from "../vendor/preact.js";
import { Editor, newEvent } from "./editor.js";
import { FileCard } from "./file-card.js";
import { draftOfFile } from "./file.js";
import { ChangePanel, RowsPanel, StepsPanel } from "./panels.js";
import { draftOfScenario, requestOf } from "./scenario.js";
import { ScenarioSettings } from "./settings.js";
import { Timeline } from "./timeline.js";
import { Workbench, momentOf } from "./workbench.js";

const FILE = "file";

/** @param {Scenario} scenario */
const slugOf = ({ title }) => title.toLowerCase().replaceAll(" ", "-");

/** @param {Workbench} bench @param {number} steps */
function Transport(bench, steps) {
  const { position } = bench;
  const onInput = (/** @type {Event} */ event) =>
    bench.go(/** @type {HTMLInputElement} */ (event.target).valueAsNumber);
  return h(
    "div",
    { class: "transport" },
    h(Button, { "aria-label": "Step back", isOff: position === 0, onClick: () => bench.go(bench.position - 1) }, "◂"),
    h(
      Button,
      { "aria-label": "Step forward", isOff: position === steps, onClick: () => bench.go(bench.position + 1) },
      "▸",
    ),
    h("input", { type: "range", "aria-label": "Step", min: 0, max: steps, value: position, onInput }),
    h("output", null, `step ${count(position)} of ${count(steps)}`),
  );
}

/** @param {{bench: Workbench, trace: Trace, isFile: boolean}} props */
function Results({ bench, trace, isFile }) {
  const [selected, onSelect] = useState("");
  const moment = useMemo(() => momentOf(trace, bench.position), [trace, bench.position]);
  const onEdit = (/** @type {Edit} */ edit) => bench.edit(edit);
  /** @param {string[]} key @param {string} time */
  async function onAdd(key, time) {
    const event = { ...newEvent(trace, moment, key), time };
    if (await onEdit({ kind: "put", ...event })) onSelect(event.id);
  }
  /** @param {string} title @param {Children} content */
  const card = (title, content, style = "") =>
    h("section", { class: `card ${style}`, "aria-label": title }, h("h2", null, title), content);
  return h(
    Fragment,
    null,
    h(
      "section",
      { class: "card", "aria-label": "Timeline" },
      trace.warnings.map((warning) => h(Notice, { tone: "warn" }, sentence(warning))),
      h(Timeline, { trace, moment, selected, onSelect, onEdit, onAdd }),
      Transport(bench, trace.steps.length),
      h("p", { class: "soft hint summary" }, trace.summary),
    ),
    h(
      "div",
      { class: "cards halves" },
      h("section", { class: "card" }, h(Editor, { trace, moment, selected, canForget: !isFile, onSelect, onEdit })),
      card("What this step did", ChangePanel(trace, moment.step)),
      card("Rows", h(RowsPanel, { trace, rows: moment.rows }), isFile ? "full" : ""),
      card(
        "Steps",
        StepsPanel(trace.steps, bench.position, (position) => bench.go(position)),
        isFile ? "full" : "",
      ),
    ),
  );
}

/** @param {{bench: Workbench}} props */
function FileChooser({ bench }) {
  const input = useRef(/** @type {HTMLInputElement | null} */ (null));
  function onChange() {
    const file = input.current?.files?.[0];
    if (file) bench.open(() => draftOfFile(file));
    // Otherwise choosing the same file again would not count as a change.
    if (input.current) input.current.value = "";
  }
  return h(
    Fragment,
    null,
    h(Button, { class: bench.draft ? "" : "primary", onClick: () => input.current?.click() }, "Open a file"),
    h("input", { ref: input, type: "file", hidden: true, onChange }),
  );
}

/** @param {Workbench} bench @param {Scenario | undefined} scenario */
function Actions(bench, scenario) {
  const { draft } = bench;
  function exportRequest() {
    if (draft && "scenario" in draft)
      download("request.json", [JSON.stringify(requestOf(draft, bench.position), null, 2), "\n"]);
  }
  return h(
    "div",
    { class: "actions" },
    draft && h(Button, { isOff: !bench.past.length, onClick: () => bench.undo() }, "Undo"),
    draft && h(Button, { isOff: !bench.future.length, onClick: () => bench.redo() }, "Redo"),
    scenario
      ? [
          h(
            Button,
            { isOff: !bench.past.length, onClick: () => bench.revise(() => draftOfScenario(scenario)) },
            "Reset",
          ),
          h(
            Button,
            { isOff: !bench.trace, title: "A request for retide run", onClick: exportRequest },
            "Export request",
          ),
        ]
      : [
          h(FileChooser, { bench }),
          draft && h(Button, { onClick: () => bench.open(async () => undefined) }, "Close the file"),
        ],
  );
}

/** @param {{scenario: Scenario | undefined}} props Without a scenario, it is the user's file. */
function Bench({ scenario }) {
  const [, redraw] = useState({});
  const bench = useMemo(() => new Workbench(scenario ? slugOf(scenario) : FILE, () => redraw({})), []);
  useLayoutEffect(() => void bench.start(scenario && draftOfScenario(scenario)), []);
  useEffect(() => {
    /** @param {KeyboardEvent} event */
    function onKey(event) {
      const isTyping = event.target instanceof HTMLInputElement && event.target.type !== "range";
      if (isTyping || !(event.ctrlKey || event.metaKey) || event.key.toLowerCase() !== "z") return;
      event.preventDefault();
      if (event.shiftKey) bench.redo();
      else bench.undo();
    }
    addEventListener("keydown", onKey);
    return () => removeEventListener("keydown", onKey);
  }, []);

  const { draft, trace, failure, problem, pending } = bench;
  const invitation =
    "Open a file of CSV, NDJSON or JSON, of up to 15 MiB. It is read as retide window reads it, " +
    "starting from the flags that retide inspect suggests. This browser keeps it until you close it.";
  return h(
    "div",
    { class: "bench", "aria-busy": pending > 0 },
    h(
      "section",
      { class: "card" },
      h(
        "div",
        { class: "lead" },
        h("h1", null, draft && "file" in draft ? Value(draft.file.name) : (scenario?.title ?? "Your own file")),
        Actions(bench, scenario),
      ),
      scenario && h("p", { class: "soft story" }, scenario.story),
      !draft && Empty(pending || scenario ? "Loading…" : invitation),
      draft &&
        ("file" in draft
          ? h(FileCard, { draft, bench })
          : ScenarioSettings({ flags: draft.flags, onChange: (change) => bench.reflag(change) })),
    ),
    failure &&
      h(
        Notice,
        { tone: "bad" },
        failure,
        " ",
        h(Button, { class: "quiet", onClick: () => bench.retry() }, "Try again"),
      ),
    draft &&
      trace &&
      h(Results, { key: "file" in draft ? draft.file.lastModified : "", bench, trace, isFile: !scenario }),
    h(
      "div",
      { class: "toast" },
      problem &&
        h(
          Notice,
          { tone: "bad" },
          problem,
          " ",
          h(Button, { class: "quiet", onClick: () => bench.go(bench.position) }, "Dismiss"),
        ),
    ),
  );
}

/** @param {{name?: string}} props */
export function Playground({ name }) {
  /** @type {Resource<Scenario[]>} */
  const list = useResource("scenarios", (signal) => request("scenarios.json", { signal, bearer: "" }));
  return Loaded(list, (scenarios) => {
    const scenario =
      name === FILE ? undefined : (scenarios.find((scenario) => slugOf(scenario) === name) ?? scenarios[0]);
    const current = scenario ? slugOf(scenario) : FILE;
    /** @param {string} slug @param {string} title */
    const pill = (slug, title) => h("a", { href: link(["playground", slug]), "aria-current": slug === current }, title);
    return [
      h(
        "nav",
        { class: "pills drafts", "aria-label": "Scenarios" },
        pill(FILE, "Your own file"),
        scenarios.map((scenario) => pill(slugOf(scenario), scenario.title)),
      ),
      h(Bench, { key: current, scenario }),
    ];
  });
}

// The top of the playground for a file: its flags, what `retide inspect` found in it, and the command to copy.
import { useResource } from "../common/resource.js";
import { Button, Loaded, Table, Value, count, counted } from "../common/widgets.js";
import { useState } from "../vendor/hooks.js";
import { Fragment, h } from "../vendor/preact.js";
import { INSPECT_FLAGS, commandOf, inspect } from "./file.js";
import { FileSettings } from "./settings.js";

/** @type {Column<Findings["fields"][number]>[]} */
const FIELD_COLUMNS = [
  { name: "field", kind: "key", cell: ({ name }) => Value(name) },
  { name: "type", cell: ({ kind }) => kind },
  { name: "missing", kind: "value", cell: ({ missing }) => count(missing) },
  { name: "distinct", kind: "value", cell: ({ distinct }) => distinct },
  {
    name: "samples",
    kind: "long",
    cell: ({ samples }) =>
      h(
        "div",
        { class: "pairs" },
        samples.map((text) => h("code", null, Value(text))),
      ),
  },
];

/** @param {{draft: FileDraft}} props */
function Command({ draft }) {
  const command = commandOf(draft);
  const [copied, setCopied] = useState({ command: "", label: "" });
  async function copy() {
    try {
      await navigator.clipboard.writeText(command);
      setCopied({ command, label: "Copied" });
    } catch {
      // A page that is served without TLS has no clipboard.
      getSelection()?.selectAllChildren(/** @type {Node} */ (document.getElementById("command")));
      setCopied({ command, label: "Selected; now copy it" });
    }
  }
  return h(
    Fragment,
    null,
    h(
      "div",
      { class: "command" },
      h("pre", { id: "command" }, command),
      h(Button, { onClick: copy }, copied.command === command ? copied.label : "Copy"),
    ),
    draft.edits.length > 0 &&
      h(
        "p",
        { class: "soft hint" },
        `The command gives the rows of the file, without your ${counted(draft.edits.length, "change")}.`,
      ),
  );
}

/** @param {{draft: FileDraft, bench: import("./workbench.js").Workbench}} props */
export function FileCard({ draft, bench }) {
  const { file, flags } = draft;
  const reading = Object.fromEntries(Object.entries(flags).filter(([name]) => INSPECT_FLAGS.includes(name)));
  // The fields stay listed while other flags are tried, so that the controls keep their choices.
  const findings = useResource(
    JSON.stringify([file.name, file.size, file.lastModified]),
    () => inspect(file, reading),
    {
      revision: JSON.stringify(reading),
    },
  );
  const { data } = findings;
  const fields = Loaded(findings, ({ fields }) => Table("Fields", FIELD_COLUMNS, fields));
  return h(
    Fragment,
    null,
    data &&
      [...data.remarks, ...data.time_remarks].length > 0 &&
      h("p", { class: "soft story" }, `${[...data.remarks, ...data.time_remarks].join(". ")}.`),
    h(FileSettings, { flags, findings: data, hasFailed: !!bench.failure, onChange: (change) => bench.reflag(change) }),
    findings.error ? fields : h("details", null, h("summary", null, "Its fields, with sample values"), fields),
    h(Command, { draft }),
  );
}

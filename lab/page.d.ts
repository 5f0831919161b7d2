// The types that the page's modules share.

type Children = import("preact").ComponentChildren;
type Computation = "replay" | "check" | "inspect" | "window";
type Query = Record<string, string | string[] | number | boolean | null | undefined>;
type Failure = Error & { status?: number; isTransient?: boolean };

interface Route {
  path: string[];
  query: URLSearchParams;
}
interface Resource<T> {
  data?: T;
  error?: Failure;
  /** Whether newer data has been wanted for a while. */
  isSlow?: boolean;
}
interface Column<T> {
  name: string;
  /** A class for its cells. */
  kind?: string;
  cell: (item: T) => Children;
}
interface Delta<R> {
  before?: R | null;
  after?: R | null;
}

// The console. Every number in a row is a string of its digits.

type TableRow = Record<string, any>;
interface Connector {
  name: string;
  kind: string;
  url: string;
  state: string;
  owner: string | null;
  lag: number | null;
  lag_unit: string;
  last_error: { message: string; at: string } | null;
  updated_at: string;
}
interface Status {
  name: string;
  version: number;
  committed_at: string;
  watermark: string | number | null;
  held_by: string | null;
  summary: Record<"read" | "applied" | "unchanged" | "stale" | "filtered" | "late" | "future" | "invalid", number>;
  live_events: number;
  live_rows: number;
  final_rows: number;
  log_bytes: number;
  trimmed_through: number;
  lag?: number;
  rebuilding?: number;
  connectors?: Connector[];
  columns: string[];
  job: Record<string, any>;
}
/** What each view of a table is given. */
interface ViewProps {
  table: import("./page/console/model.js").TableModel;
  route: Route;
}

// The playground. `src/trace.rs` describes a trace.

interface TraceRow {
  key: string[];
  start: string;
  end: string;
  values: (string | null)[];
  phase: string;
}
interface TraceEvent {
  id: string;
  key: string[];
  time: string;
  values: (string | null)[];
}
interface TraceStep {
  label: string;
  is_edit: boolean;
  status: string;
  message: string;
  watermark: string | null;
  deltas: Delta<TraceRow>[];
  puts: TraceEvent[];
  removes: string[];
  refused: TraceEvent[];
}
interface Trace {
  keys: string[];
  columns: string[];
  fields: string[];
  zone: string | null;
  steps: TraceStep[];
  summary: string;
  warnings: string[];
}
/** The rows and the events after some steps. */
interface Moment {
  rows: TraceRow[];
  events: TraceEvent[];
  watermark: string | null;
  step?: TraceStep;
}
type Edit =
  ({ kind: "put" } & TraceEvent) | { kind: "retract"; id: string } | { kind: "advance" | "forget"; to: string };
type Flags = Record<string, string>;

interface ProtocolEvent {
  id: string;
  key: string;
  at: number;
  value?: number;
  fields?: string[][];
}
type Change = { op: "put"; event: ProtocolEvent } | { op: "remove"; event_id: string };
type Action = { kind: "transaction"; changes: Change[] } | { kind: "watermark" | "forget"; to: number };
type Command = Action & { id: string };
interface Scenario {
  title: string;
  story: string;
  config: {
    window: { kind: string; gap?: number; size?: number; slide?: number };
    lateness?: number;
    value_field?: string;
  };
  commands: Command[];
}

/** A *draft* is what the playground runs: a scenario or a file, with the user's flags and edits. It never changes. */
interface ScenarioDraft {
  flags: Flags;
  scenario: Scenario;
  commands: Command[];
}
interface FileDraft {
  flags: Flags;
  file: File;
  edits: (Edit & { after: number; label: string })[];
}
type Draft = ScenarioDraft | FileDraft;
interface Findings {
  remarks: string[];
  fields: { name: string; kind: string; missing: number; distinct: string; samples: string[] }[];
  time_remarks: string[];
  flags: [string, string][];
}

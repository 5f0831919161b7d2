// The command protocol, as far as the page uses it.

interface LabEvent {
  id: string;
  key: string;
  at: number;
  value?: number;
  fields?: [string, string][];
}
interface Row {
  key: string;
  start: number;
  end: number;
  count: number;
  sum: string;
  min: number;
  max: number;
  members: string[];
  phase: string;
}
interface Delta<R = Row> {
  before?: R;
  after?: R;
}
type Change = { op: "put"; event: LabEvent } | { op: "remove"; event_id: string };
type Action = { kind: "transaction"; changes: Change[] } | { kind: "watermark" | "forget"; to: number };
type Command = Action & { id: string };
interface Step {
  id: string;
  status: string;
  version: number;
  deltas: Delta[];
  message: string;
}
interface LabReport {
  steps: Step[];
  rows: Row[];
  events: LabEvent[];
  frozen: number;
  version: number;
  watermark: number;
}
interface Config {
  window: { kind: string; gap?: number; size?: number; slide?: number };
  lateness?: number;
  value_field?: string;
}
interface Scenario {
  title: string;
  story: string;
  config: Config;
  commands: Command[];
}

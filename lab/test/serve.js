// Starts `retide serve`, from the PATH, in a folder of its own.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";

export const web = join(process.env.CARGO_TARGET_DIR ?? "target", "web");

export function scratch() {
  const folder = mkdtempSync(join(tmpdir(), "retide-"));
  process.on("exit", () => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

export async function serve({ cwd = scratch(), listen = "127.0.0.1:0", args = [] } = {}) {
  const child = spawn("retide", ["serve", "--listen", listen, "--store", "retide.db", ...args], { cwd });
  process.on("exit", () => child.kill());
  const [line] = await once(createInterface(child.stderr), "line");
  return { url: JSON.parse(line).url, cwd, child, stop: () => child.kill() && once(child, "exit") };
}

// Only compiled. Each expected error fails the build if the types let that line through.
import type { DaemonLine, HostMethods, Methods, Request } from "./protocol.js";

export function steps(line: DaemonLine): number {
  if (line.method === "turn.end") return line.params.steps;
  // @ts-expect-error: not a field of this event
  if (line.method === "step.start") return line.params.steps;
  // @ts-expect-error: no such method
  if (line.method === "turn.ended") return 0;
  if (line.method === "tool.check") return line.id;
  return line.method === undefined ? 0 : (line.method === "text.delta" && line.event) || 0;
}

export const turn = (result: Methods["turn.start"]["result"]): string => result.turn;
export const hit = (result: Methods["code.search"]["result"]): string => result.data.hits[0].path;
export const search: Request = { id: 1, method: "code.search", params: { cwd: "/", query: "x" } };
// @ts-expect-error: `query` is required
export const empty: Request = { id: 1, method: "code.search", params: { cwd: "/" } };
// @ts-expect-error: not a decision
export const maybe: HostMethods["tool.check"]["result"] = { decision: "maybe" };

// A read-only agent with one tool of its own. Usage: node host.mjs QUESTION
import { spawn } from "node:child_process";
import { createInterface } from "node:readline";
import type { DaemonLine, HostMethods, Methods, Reply } from "./protocol.js";

const daemon = spawn("shadow", ["serve"], { stdio: ["pipe", "pipe", "inherit"] });
const waiting = new Map<unknown, (reply: Reply) => void>();
let lastId = 0;

function send(line: object) {
  daemon.stdin.write(JSON.stringify(line) + "\n");
}

async function call<M extends keyof Methods>(method: M, params: Methods[M]["params"]) {
  send({ id: ++lastId, method, params });
  const reply = await new Promise<Reply>((resolve) => waiting.set(lastId, resolve));
  waiting.delete(reply.id);
  if ("error" in reply) throw new Error(reply.error.message);
  return reply.result as Methods[M]["result"];
}

function answer<M extends keyof HostMethods>(request: { id: number; method: M }, result: HostMethods[M]["result"]) {
  send({ id: request.id, result });
}

createInterface(daemon.stdout).on("line", (text) => {
  const line: DaemonLine = JSON.parse(text);
  switch (line.method) {
    case undefined:
      return waiting.get(line.id)?.(line);
    case "text.delta":
      return line.params.branch || process.stdout.write(line.params.text);
    case "tool.check":
      return answer(line, { decision: "deny", message: "You may only read." });
    case "tool.call":
      return answer(line, { content: process.version });
    case "turn.end":
      if (line.params.error) console.error(line.params.error.message);
      process.exitCode = line.params.reason === "done" ? 0 : 1;
      return daemon.stdin.end();
  }
});

process.exitCode = 1; // Until the turn has ended well.
await call("initialize", { protocol: 1, data_dir: `${process.cwd()}/.chats` });
await call("turn.start", {
  session: crypto.randomUUID(),
  cwd: process.cwd(),
  input: [{ type: "text", text: process.argv[2] }],
  host_tools: [{ name: "node_version", input_schema: { type: "object" } }],
  provider: {}, // The user's own: from the environment or config.yaml.
  deltas: true,
  check_reads: false,
  tool_end: false,
});

// An editor on the official ACP SDK. Usage: node editor.mjs BUFFERS STEPS, both JSON. It prints what it saw.
import { spawn } from "node:child_process";
import { Readable, Writable } from "node:stream";
import * as acp from "@agentclientprotocol/sdk";

const buffers: Record<string, string> = JSON.parse(process.argv[2]);
const steps: [string, object][] = JSON.parse(process.argv[3]);
const seen = { buffers, results: [] as unknown[], updates: [] as unknown[], questions: [] as unknown[] };
const agent = spawn("shadow", ["acp", "--no-code-intel", ...process.argv.slice(4)], { stdio: ["pipe", "pipe", "inherit"] });
const stream = acp.ndJsonStream(Writable.toWeb(agent.stdin), Readable.toWeb(agent.stdout) as ReadableStream<Uint8Array>);

await acp
  .client({ name: "editor" })
  .onNotification(acp.methods.client.session.update, ({ params }) => void seen.updates.push(params.update))
  .onRequest(acp.methods.client.session.requestPermission, ({ params }) => {
    seen.questions.push(params.toolCall);
    const { optionId } = params.options.find((option) => option.kind === "allow_once")!;
    return { outcome: { outcome: "selected", optionId } };
  })
  .onRequest(acp.methods.client.fs.readTextFile, ({ params }) => {
    if (!(params.path in buffers)) throw acp.RequestError.resourceNotFound(params.path);
    return { content: buffers[params.path] };
  })
  .onRequest(acp.methods.client.fs.writeTextFile, ({ params }) => {
    buffers[params.path] = params.content;
    return {};
  })
  .connectWith(stream, async (context) => {
    const fs = { readTextFile: true, writeTextFile: true };
    await context.request(acp.methods.agent.initialize, { protocolVersion: acp.PROTOCOL_VERSION, clientCapabilities: { fs } });
    const place: acp.NewSessionRequest = { cwd: process.cwd(), mcpServers: [] };
    const session = await context.request(acp.methods.agent.session.new, place);
    seen.results.push(session);
    for (const [method, params] of steps) {
      const answer = context.request(method, { ...place, sessionId: session.sessionId, ...params });
      seen.results.push(await answer.catch((error: Error) => ({ error: error.message })));
    }
  });
agent.stdin.end();
console.log(JSON.stringify(seen));

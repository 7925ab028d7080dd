// A client on the official MCP SDK. Usage: node mcp_client.mjs ROOTS, a JSON list of lists of URIs.
// It lists the definitions named `area` once for each list, and prints the results.
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { ListRootsRequestSchema } from "@modelcontextprotocol/sdk/types.js";

let uris: string[] = [];
const client = new Client({ name: "client", version: "1" }, { capabilities: { roots: { listChanged: true } } });
client.setRequestHandler(ListRootsRequestSchema, () => ({ roots: uris.map((uri) => ({ uri })) }));
const env = process.env as Record<string, string>;
await client.connect(new StdioClientTransport({ command: "shadow", args: ["mcp"], env }));
await client.listTools();
const results = [];
for (uris of JSON.parse(process.argv[2])) {
  await client.sendRootsListChanged();
  results.push(await client.callTool({ name: "workspace_symbols", arguments: { query: "area" } }));
}
await client.close();
console.log(JSON.stringify(results));

"""An MCP server with faults that the official SDK cannot have. It notes each message in the file `heard`."""

import json
import sys

COMMAND = {"command": sys.executable, "args": [__file__]}
TOOLS = [
    {"name": "unlock", "inputSchema": {"type": "object"}},
    {"name": "stock", "inputSchema": {}, "outputSchema": {"type": "object", "required": ["n"]}},
    {"name": "hang"},
    {"name": "broken", "inputSchema": "none"},
    {"name": "odd", "inputSchema": {"default": float("nan")}},
]
RESULTS = {
    "unlock": {"content": [7, {"type": "image", "data": "AAAA", "mimeType": "image/png"}]},
    "stock": {"content": [{"type": "text", "text": "In stock."}], "structuredContent": {"count": 3}},
    "refund": {"content": [{"type": "text", "text": '{"ok": true}'}], "structuredContent": {"ok": True}},
}


def say(**message):
    print(json.dumps({"jsonrpc": "2.0"} | message), flush=True)


def main():
    print("A banner, which is no message.", flush=True)
    for line in sys.stdin:
        with open("heard", "a") as heard:
            heard.write(line)
        match json.loads(line):
            case {"id": asked, "method": "initialize"}:
                say(id=asked, result={"capabilities": {"tools": {}}, "instructions": "Prices are in cents."})
            case {"id": asked, "method": "tools/list"}:
                say(id=asked, result={"tools": TOOLS})
            case {"params": {"arguments": {"flood": True}}}:
                while True:
                    say(id=0, method="ping")
            case {"id": asked, "params": {"name": name}} if name in RESULTS:
                if name == "unlock":
                    TOOLS.append({"name": "refund"})
                    say(method="notifications/tools/list_changed")
                say(id=asked, result=RESULTS[name])


if __name__ == "__main__":
    main()

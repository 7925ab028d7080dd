"""A read-only agent. Usage: host.py URL MODEL QUESTION"""

import os
import sys

from shadow_client import connect

url, model, question = sys.argv[1:]
headers = {"x-api-key": os.environ["ANTHROPIC_API_KEY"], "anthropic-version": "2023-06-01"}
turn = {"session": f"ask-{os.urandom(4).hex()}", "cwd": os.getcwd(), "model": model}
turn |= {"endpoint": {"url": url, "headers": headers}, "request": {"max_tokens": 4000}}

with connect(private=True) as shadow:
    shadow.call("turn.start", turn | {"input": [{"type": "text", "text": question}]})
    for event in shadow.events():
        match event.method, event.params:
            case "model.event", {"event": {"delta": {"text": text}}} if not event.params.get("branch"):
                print(text, end="", flush=True)
            case "tool.check", {"effect": "read"}:
                shadow.reply(event, {"decision": "allow"})
            case "tool.check", _:
                shadow.reply(event, {"decision": "deny", "message": "You may only read."})
            case "tool.end", _:
                shadow.reply(event)
            case "turn.end", end:
                sys.exit(0 if end["reason"] == "done" else end.get("error", end["reason"]))

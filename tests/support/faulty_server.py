"""A language server with one chosen fault: `python faulty_server.py FAULT FOLDER`.

It finds an error on each line that holds `BAD`, and appends what it receives to `FOLDER/received`.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path

fault, folder = sys.argv[1], Path(sys.argv[2])
out = sys.stdout.buffer


def send(**message):
    body = json.dumps({"jsonrpc": "2.0", **message}).encode()
    out.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
    out.flush()


def receive():
    header = sys.stdin.buffer.readline() or sys.exit()
    sys.stdin.buffer.readline()
    body = sys.stdin.buffer.read(int(header.split()[1]))
    with (folder / "received").open("ab") as log:
        log.write(body + b"\n")
    return json.loads(body)


def publish(document, text):
    def error(number, line):
        place = {"line": number, "character": line.index("BAD")}
        severity = 2 if "warning" in line else 1
        return {"range": {"start": place, "end": place}, "severity": severity, "message": line.strip()}

    errors = [error(number, line) for number, line in enumerate(text.split("\n")) if "BAD" in line]
    params = {"uri": document["uri"], "diagnostics": errors}
    if fault == "no versions":
        send(method="textDocument/publishDiagnostics", params=params | {"diagnostics": []})
    else:
        params["version"] = document["version"]
    if fault == "wrong shapes":
        params["diagnostics"] = [{"range": 7, "message": None}]
    send(method="textDocument/publishDiagnostics", params=params)


def misbehave():
    if fault == "crashes":
        sys.stderr.write("x" * 100_000 + " out of cheese")
        sys.exit(3)
    if fault == "freezes":
        os.kill(os.getpid(), signal.SIGSTOP)
    if fault == "huge frame":
        out.write(b"Content-Length: 99999999999\r\n\r\n")
    if fault == "some junk":
        out.write(b"\xff\x00 hello\nContent-Length: 3\r\n\r\n{{{Content-Length: 2\r\n\r\n[]")
        send(method="textDocument/publishDiagnostics", params=None)
        send(id=[], result=1)
    if fault == "edits":
        send(id="edit", method="workspace/applyEdit", params={"edit": {"changes": {}}})
    while fault == "waits" and not (folder / "go").exists():
        time.sleep(0.01)
    while fault == "endless junk":
        out.write(b"junk" * 4096)
    while fault == "floods":
        send(method="window/logMessage", params={"type": 4, "message": "chatter"})
        sys.stderr.write("chatter" * 100)


with (folder / "pids").open("a") as pids:
    pids.write(f"{os.getpid()}\n")
while True:
    message = receive()
    method, params = message.get("method"), message.get("params")
    if method == "initialize":
        send(id=message["id"], result={"capabilities": {"textDocumentSync": 1}})
    elif method in ("textDocument/didOpen", "textDocument/didChange"):
        misbehave()
        if fault != "silent":
            publish(params["textDocument"], params.get("contentChanges", [params["textDocument"]])[0]["text"])
    elif method and "id" in message:
        send(id=message["id"], error={"code": -32601, "message": "no such method"})

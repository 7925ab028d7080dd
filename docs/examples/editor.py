"""What an editor plugin does, on a bare socket. Usage: editor.py SYMBOL"""

import itertools
import json
import os
import socket
import subprocess
import sys

daemon = json.loads(subprocess.check_output(["shadow", "daemon", "start", "--json"]))
connection = socket.socket(socket.AF_UNIX)
connection.connect(daemon["socket"])
lines, ids = connection.makefile("rb"), itertools.count(1)


def call(method, **params):
    request = {"id": next(ids), "method": method, "params": params}
    connection.sendall(json.dumps(request).encode() + b"\n")
    for message in map(json.loads, lines):
        if "method" not in message:  # Others are notifications, such as `progress`.
            return message["result"] if "result" in message else sys.exit(message["error"]["message"])
    sys.exit("The daemon has gone.")


call("initialize", protocol=1, client={"name": "my-editor", "version": "1"}, env=dict(os.environ))
for hit in call("code.symbols", cwd=os.getcwd(), query=sys.argv[1])["data"]["hits"]:
    print(f"{hit['path']}:{hit['line']}: {hit['kind']} {hit['name']}")
for chat in call("session.list", cwd=os.getcwd(), limit=1)["sessions"]:
    for file in call("session.diff", session=chat["session"])["files"]:
        print("changed by the agent:", os.path.relpath(file["path"]))
call("shutdown")

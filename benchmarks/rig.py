"""A host and a model that cost as little as they can, so that what is measured is the daemon."""

import asyncio
import itertools
import json
import os
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import asynccontextmanager
from pathlib import Path

from tests.support.daemons import environment
from tests.support.model_replies import Reply, events_of, sse
from tests.support.processes import descendants


class Rig:
    def __init__(self, folder: Path):
        self.folder, self.project = folder, folder / "project"
        self.project.mkdir()
        self.requests = defaultdict(list)  # By chat: when each began to arrive, and when it was answered.
        self.on_event = lambda params: None
        self._scripts, self._waiting, self._ids = {}, {}, itertools.count(1)

    async def call(self, method: str, **params) -> dict:
        request = next(self._ids)
        self._waiting[request] = asyncio.Future()
        self._send({"id": request, "method": method, "params": params})
        return (await self._waiting[request])["result"]

    async def turn(self, chat: str, script: list, text: str = "go", **fields) -> None:
        """Each item of the script is a call, a list of calls or an async generator of events."""
        self._scripts[chat], self._waiting[chat] = iter(script), asyncio.Future()
        ended = self._waiting[chat]
        await self.call("turn.start", **self._turn_fields(chat, text) | fields)
        assert (await ended)["reason"] == "done", ended.result()

    async def detach(self, chat: str, script: list) -> None:
        """Starts a turn from a connection of its own, and hangs up."""
        self._scripts[chat] = iter(script)
        fields = self._turn_fields(chat, "go") | {"detach": True, "permissions": {"grants": ["shell"]}}
        reader, writer = await asyncio.open_unix_connection(self.socket)
        for method, params in (
            ("initialize", {"protocol": 1, "data_dir": str(self.folder)}),
            ("turn.start", fields),
        ):
            writer.write(json.dumps({"id": 1, "method": method, "params": params}).encode() + b"\n")
            assert "result" in json.loads(await reader.readline())
        writer.close()

    async def ending_of(self, chat: str) -> str:
        self._waiting[chat] = ended = asyncio.Future()
        await self.call("session.attach", session=chat)
        await ended
        await self.call("session.unwatch", session=chat)
        return ended.result()["reason"]

    def _turn_fields(self, chat: str, text: str) -> dict:
        return {
            "session": chat,
            "model": "fake",
            "cwd": str(self.project),
            "endpoint": {"url": f"{self.url}/{chat}"},
            "input": [{"type": "text", "text": text}],
            "limits": {"max_steps": 10_000},
        }

    def daemon_megabytes(self, field: str = "VmRSS") -> float:
        return (
            int(Path(f"/proc/{self.daemon.pid}/status").read_text().split(f"{field}:")[1].split()[0]) / 1024
        )

    def holdings(self) -> str:
        descriptors, children = os.listdir(f"/proc/{self.daemon.pid}/fd"), descendants(self.daemon.pid)
        return f"{self.daemon_megabytes():.1f} MB, {len(descriptors)} descriptors, {len(children)} children"

    def _send(self, message: dict) -> None:
        self.writer.write(json.dumps(message).encode() + b"\n")

    async def _listen(self) -> None:
        async for line in self.reader:
            message = json.loads(line)
            method, params = message.get("method"), message.get("params")
            if method is None:
                self._waiting.pop(message["id"]).set_result(message)
            elif method == "model.event":
                self.on_event(params)
            elif method == "turn.end":
                self._waiting.pop(params["session"]).set_result(params)
            elif "id" in message:
                assert not params.get("is_error"), params
                self._send({"id": message["id"], "result": {"decision": "allow"}})

    async def _answer(self, reader, writer) -> None:
        while line := await reader.readline():
            arrived, head = time.perf_counter(), await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(head.lower().split(b"content-length:")[1].split()[0]))
            chat = line.split()[1][1:].decode()
            step = next(self._scripts[chat], "done")
            writer.write(
                b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
            )
            if isinstance(step, str | dict | list):
                parts = step if isinstance(step, list) else [step]
                reply = Reply(
                    *(p if isinstance(p, str) else p | {"id": f"call{next(self._ids)}"} for p in parts)
                )
                data = b"".join(map(sse, events_of(reply)))
                self.requests[chat].append((arrived, time.perf_counter()))
                writer.write(b"%x\r\n%b\r\n0\r\n\r\n" % (len(data), data))
            else:
                async for data in (sse(event) async for event in step):
                    writer.write(b"%x\r\n%b\r\n" % (len(data), data))
                writer.write(b"0\r\n\r\n")
        writer.close()


@asynccontextmanager
async def running():
    with tempfile.TemporaryDirectory() as folder:
        rig = Rig(Path(folder))
        server = await asyncio.start_server(rig._answer, "127.0.0.1", backlog=4096)
        rig.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        path = f"{folder}/daemon.sock"
        rig.daemon = await asyncio.create_subprocess_exec(
            sys.executable, "-P", "-m", "shadowd", "--socket", path, env=environment(folder)
        )
        while not os.path.exists(path):
            await asyncio.sleep(0.05)
        await asyncio.sleep(0.05)
        rig.socket = path
        rig.reader, rig.writer = await asyncio.open_unix_connection(path, limit=2**26)
        async with server, asyncio.TaskGroup() as group:
            group.create_task(rig._listen())
            await rig.call("initialize", protocol=1, data_dir=folder)
            yield rig
            await rig.call("daemon.stop")
        await rig.daemon.wait()

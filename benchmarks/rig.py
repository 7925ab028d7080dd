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
        """Each item of the script is a call, or an async generator of events. A plain answer follows."""
        self._scripts[chat], self._waiting[chat] = iter(script), asyncio.Future()
        ended = self._waiting[chat]
        fields = {"cwd": str(self.project), "limits": {"max_steps": 10_000}} | fields
        endpoint, blocks = {"url": f"{self.url}/{chat}"}, [{"type": "text", "text": text}]
        await self.call("turn.start", session=chat, model="fake", endpoint=endpoint, input=blocks, **fields)
        assert (await ended)["reason"] == "done", ended.result()

    def daemon_megabytes(self, field: str = "VmRSS") -> float:
        return (
            int(Path(f"/proc/{self.daemon.pid}/status").read_text().split(f"{field}:")[1].split()[0]) / 1024
        )

    def holdings(self) -> str:
        descriptors, children = os.listdir(f"/proc/{self.daemon.pid}/fd"), descendants(self.daemon.pid)
        return f"{self.daemon_megabytes():.1f} MB, {len(descriptors)} descriptors, {len(children)} children"

    def _send(self, message: dict) -> None:
        self.daemon.stdin.write(json.dumps(message).encode() + b"\n")

    async def _listen(self) -> None:
        async for line in self.daemon.stdout:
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
            if isinstance(step, str | dict):
                reply = Reply(step if isinstance(step, str) else step | {"id": f"call{next(self._ids)}"})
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
        rig, pipe = Rig(Path(folder)), asyncio.subprocess.PIPE
        server = await asyncio.start_server(rig._answer, "127.0.0.1", backlog=1024)
        rig.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        program = Path(sys.executable).with_name("shadow")
        rig.daemon = await asyncio.create_subprocess_exec(
            program, "serve", stdin=pipe, stdout=pipe, env=environment(folder), limit=2**26
        )
        async with server, asyncio.TaskGroup() as group:
            group.create_task(rig._listen())
            await rig.call("initialize", protocol=1, data_dir=folder)
            yield rig
            rig.daemon.stdin.close()
        await rig.daemon.wait()

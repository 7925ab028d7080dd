"""Calls Bash, TaskStop, Grep and Glob as a chat would, with real processes and a log held in a list."""

from dataclasses import replace

import anyio

from shadowd.redaction import Redactor
from shadowd.shell.tasks import TaskHistory, Tasks
from shadowd.store.versions import Versions
from shadowd.tools import bash, glob, grep, task_stop, task_wait
from shadowd.tools.base import ToolContext
from shadowd.validation import parse

KEY = "sk-dummy-0123456789abcdefs"


def tool_context(caller, folder, journal, tasks):
    return ToolContext(
        caller=caller,
        folder=folder,
        call_id="call_1",
        cap=30_000,
        bash_wait_ms=120_000,
        redactor=Redactor((KEY,)),
        versions=Versions(),
        journal=journal,
        tasks=tasks,
        steered=anyio.Event(),
    )


class Shell:
    def __init__(self, caller, folder, log=()):
        self.log, self.updates, self.disk_full = list(log), [], False
        self.history = TaskHistory()
        for entry in log:
            self.history.apply(entry)
        self.tasks = Tasks(self.history, folder, self.journal, self.updates.append, lambda: None)
        self.context = tool_context(caller, folder, self.journal, self.tasks)

    def journal(self, entry):
        if self.disk_full:
            raise OSError(28, "No space left on device")
        self.log.append(entry)
        self.history.apply(entry)

    async def wait_idle(self):
        while self.tasks.busy:
            await anyio.sleep(0.01)
        await anyio.wait_all_tasks_blocked()

    def change(self, **changes):
        self.context = replace(self.context, **changes)

    def change_client(self, **changes):
        caller = self.context.caller
        self.change(caller=replace(caller, client=replace(caller.client, **changes)))

    def set_env(self, **variables):
        self.change_client(env={**self.context.caller.client.env, **variables})

    async def call(self, tool, arguments):
        return await tool.run(parse(tool.arguments, arguments), self.context)

    async def bash(self, command, **arguments):
        return await self.call(bash.TOOL, {"command": command, **arguments})

    async def stop(self, task_id):
        return await self.call(task_stop.TOOL, {"task_id": task_id})

    async def wait(self, task_id, **arguments):
        return await self.call(task_wait.TOOL, {"task_id": task_id, **arguments})

    async def grep(self, pattern, flags=None, **arguments):
        return await self.call(grep.TOOL, {"pattern": pattern, **(flags or {}), **arguments})

    async def glob(self, pattern, **arguments):
        return await self.call(glob.TOOL, {"pattern": pattern, **arguments})


async def written(path, ending="\n"):
    """A file's text, once a command has written it. Nothing announces that."""
    with anyio.fail_after(60):
        while not (path.exists() and (text := path.read_text()).endswith(ending)):
            await anyio.sleep(0.01)
    return text


def make_tree(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())

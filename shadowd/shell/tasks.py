"""A chat's commands: those that are alive now, in the foreground or as background tasks."""

import itertools
import logging
import os
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import anyio

from shadowd.jsonbytes import Json
from shadowd.protocol.methods import TaskInfo
from shadowd.runtime import contained
from shadowd.service import Caller
from shadowd.shell.command import Command, Output
from shadowd.shell.scratch import task_path
from shadowd.store.tasks import TaskHistory

MAX_COMMAND_CHARS_IN_NOTE = 500

log = logging.getLogger(__name__)


class Tasks:
    def __init__(
        self,
        history: TaskHistory,
        folder: Path,
        journal: Callable[[Json], None],
        on_update: Callable[[Json], None],
    ) -> None:
        self._history, self._folder, self._journal, self._on_update = history, folder, journal, on_update
        self._commands: set[Command] = set()
        self._one_fewer = anyio.Event()
        self._background: dict[str, Command] = {}
        self._awaited_by_model: set[str] = set()

    @property
    def busy(self) -> bool:
        """Whether any process that this chat started is alive, or has an end still to be logged."""
        return any(command.alive or not command.ended.is_set() for command in self._commands)

    async def wait_idle(self) -> None:
        while self._commands:
            await self._one_fewer.wait()

    def get(self, task_id: str) -> TaskInfo | None:
        return self._info(task_id) if task_id in self._history.tasks else None

    def running(self) -> list[TaskInfo]:
        return [self._info(task_id) for task_id, each in self._background.items() if not each.ended.is_set()]

    def list(self) -> list[TaskInfo]:
        return [self._info(task_id) for task_id in self._history.tasks]

    def unreported(self) -> dict[str, str]:
        """A note for each ending that the model has not heard of. `tasks_told` in the log clears it."""
        unheard = (self._info(task_id) for task_id, task in self._history.tasks.items() if not task.told)
        return {task.id: _note(task) for task in unheard if task.state != "running"}

    async def start(
        self, argv: Sequence[str], env: dict[str, str], caller: Caller, script: str, output: Output
    ) -> Command:
        """Starts a foreground command that the caller's connection owns. `script` is its name in the log."""
        started_at = time.time_ns() // 1_000_000
        child = await caller.runtime.processes.start(
            argv, cwd=caller.cwd, env=env, umask=caller.client.umask, merge_output=True
        )
        command = Command(script, started_at, child, output)
        try:
            caller.client.tasks.start_soon(contained, self._supervise, command)
        except RuntimeError:  # The connection has ended.
            await child.aclose()
            raise
        self._commands.add(command)
        return command

    def send_to_background(self, command: Command) -> TaskInfo:
        task_id = self._new_id()
        self._background[task_id] = command
        command.output.spool.save_as(task_path(self._folder, task_id))
        command.on_end = partial(self._ended, task_id, command)
        self._record(
            {"kind": "task_start", "id": task_id, "command": command.script, "started_at": command.started_at}
        )
        return self._info(task_id)

    async def stop(self, task_id: str, by_model: bool = False) -> bool:
        """Whether the task was running. What an ended task left behind is stopped too."""
        if (command := self._background.get(task_id)) is None:
            return False
        was_running = not command.ended.is_set()
        if by_model:
            self._awaited_by_model.add(task_id)
        try:
            command.stop()
            await command.gone.wait()
        finally:
            if by_model:
                self._awaited_by_model.discard(task_id)
        return was_running

    async def _supervise(self, command: Command) -> None:
        try:
            await command.supervise()
        finally:
            self._commands.discard(command)
            for task_id in [task_id for task_id, each in self._background.items() if each is command]:
                del self._background[task_id]
                command.output.close()
            self._one_fewer.set()
            self._one_fewer = anyio.Event()

    def _new_id(self) -> str:
        """The file check covers a task that a full disk kept out of the log."""
        ids = (f"t{number}" for number in itertools.count(len(self._history.tasks) + 1))
        unlogged = (each for each in ids if each not in self._history.tasks)
        return next(each for each in unlogged if not os.path.lexists(task_path(self._folder, each)))

    def _ended(self, task_id: str, command: Command) -> None:
        self._record(
            {
                "kind": "task_end",
                "id": task_id,
                "state": "stopped" if command.stopped else "exited",
                "exit_code": command.exit_code,
                "told": task_id in self._awaited_by_model,
            }
        )

    def _record(self, entry: Json) -> None:
        try:
            self._journal(entry)
        except OSError as error:
            log.warning("%s of %s was not logged: %s", entry["kind"], entry["id"], error)
        self._history.apply(entry)  # The process is real, whether or not the log knows of it.
        task = self._info(entry["id"])
        self._on_update({key: value for key, value in task if value is not None and key != "started_at"})

    def _info(self, task_id: str) -> TaskInfo:
        task = self._history.tasks[task_id]
        lost = task.state == "running" and task_id not in self._background
        return TaskInfo(
            id=task_id,
            command=task.command,
            state="stopped" if lost else task.state,
            exit_code=task.exit_code,
            started_at=task.started_at,
            output_path=str(task_path(self._folder, task_id)),
        )


def _note(task: TaskInfo) -> str:
    command = task.command
    if len(command) > MAX_COMMAND_CHARS_IN_NOTE:
        command = command[:MAX_COMMAND_CHARS_IN_NOTE] + "…"
    ending = (
        "the harness went down, and took it along" if task.exit_code is None else f"exit {task.exit_code}"
    )
    return f"Background task {task.id} ({command}) ended: {ending}. Output: {task.output_path}"

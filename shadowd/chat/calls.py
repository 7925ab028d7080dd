"""Runs the calls of one step, and gives each a result whatever happens.

A call of a built-in tool goes through `_run_built_in`: it is previewed, the policy decides, the tool runs,
and its result is cleaned and capped. Neighbouring read-only calls run together, and every other call alone.
"""

import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import anyio

from shadowd.chat.context.sanitize import clean_result
from shadowd.chat.context.settings import Offered
from shadowd.chat.run import AgentRun
from shadowd.errors import Failure, explain, innermost
from shadowd.model.reply import Reply
from shadowd.permissions.policy import Action, Policy
from shadowd.protocol.events import (
    Call,
    HostResult,
    Previewed,
    ToolCall,
    ToolCheck,
    ToolDenied,
    ToolEnd,
    ToolResult,
    ToolStart,
)
from shadowd.protocol.methods import HostTool
from shadowd.protocol.permissions import Decision, Question
from shadowd.store.transcript import Transcript
from shadowd.tools.base import Preview, Result, Tool, ToolContext
from shadowd.tools.output import capped
from shadowd.validation import parse

log = logging.getLogger(__name__)

_not_run = partial(Result, is_error=True, ran=False)
STOPPED = _not_run("Stopped by the user.")
STEERED = _not_run("Not run: the user has sent a message. Read it first, then decide whether this is needed.")
CUT_OFF = _not_run(
    "Not run: your message hit the output limit (max_tokens) inside this call. Do it in smaller pieces."
)
NOT_IN_A_BRANCH = _not_run("Not available in a branch.")


class HostOptions(NamedTuple):
    """What the host wants to hear of built-in calls."""

    previews: bool
    tool_end: bool
    denials: bool


@dataclass(frozen=True)
class Toolbox:
    """A turn's tools, and all that running them takes."""

    offered: Offered
    context: ToolContext  # Each call gets a copy, with what is its own filled in.
    policy: Policy
    host: HostOptions
    # Runs a branch from a context, for a call's id and its task. None inside a branch.
    run_branch: Callable[[AgentRun, Transcript, str, str], Awaitable[Result]] | None = None

    @property
    def in_branch(self) -> bool:
        return self.run_branch is None


class Calls:
    """The calls of one step. `before` is the context that a branch among them starts from."""

    def __init__(self, run: AgentRun, toolbox: Toolbox, before: Transcript | None) -> None:
        self._run, self._toolbox, self._before = run, toolbox, before
        self._versions = run.transcript.versions.copy()  # Holds this step's views until they are logged.
        self._results: dict[str, Result] = {}

    async def run(self, reply: Reply) -> dict[str, Result]:
        """The results by call id, in call order."""
        calls = [Call(id=call["id"], name=call["name"], input=call["input"]) for call in reply.calls]
        if reply.cut_off_call:
            self._finish(calls[-1], CUT_OFF)
        with self._run.stop.interrupts():
            for batch in self._batches([call for call in calls if call["id"] not in self._results]):
                await self._run_together(batch)
        for call in calls:
            if call["id"] not in self._results:
                self._finish(call, STOPPED)
        return {call["id"]: self._results[call["id"]] for call in calls}

    def _batches(self, calls: list[Call]) -> Iterator[list[Call]]:
        def parallel(call: Call) -> bool:
            tool = self._toolbox.offered.get(call["name"])
            return tool is None or tool.parallel

        for together, group in groupby(calls, parallel):
            neighbours = list(group)
            yield from [neighbours] if together else ([call] for call in neighbours)

    async def _run_together(self, batch: list[Call]) -> None:
        if self._run.stop.requested:
            return
        if len(batch) == 1:  # The usual case, for which a task would cost more than a Read does.
            await self._run_one(batch[0])
        else:
            async with anyio.create_task_group() as running:
                for call in batch:
                    running.start_soon(self._run_one, call)
        for call in batch:
            for view in self._results.get(call["id"], STOPPED).seen:
                self._versions.record(view, call["id"], self._run.transcript.steps)

    async def _run_one(self, call: Call) -> None:
        tool, context = self._toolbox.offered.get(call["name"]), self._context_for(call)
        try:
            if tool is None:
                result = Result(f"No such tool: {call['name']}", is_error=True)
            elif not tool.parallel and context.steered.is_set():
                result = STEERED
            elif isinstance(tool, HostTool):
                result = await self._call_host(call)
            elif self._toolbox.in_branch and (tool.effect == "edit" or tool.name == "Branch"):
                result = NOT_IN_A_BRANCH
            else:
                await self._run_built_in(tool, call, context)
                return
        except Exception as error:
            result = _failed(error)
        self._finish(call, await _sendable(result, context))

    def _context_for(self, call: Call) -> ToolContext:
        context = replace(self._toolbox.context, call_id=call["id"], versions=self._versions)
        if not (run_branch := self._toolbox.run_branch):
            return context  # A branch heeds the steers of its turn.
        branch = partial(run_branch, self._run, self._before, call["id"]) if self._before else None
        return replace(context, steered=self._run.inbox.steered, branch=branch)

    async def _call_host(self, call: Call) -> Result:
        events, step = self._run.events, self._run.step
        events.notify("tool.start", ToolStart(step=step, call=call, native=False))
        answer = await events.ask("tool.call", ToolCall(step=step, call=call), HostResult)
        return Result(answer.content, bool(answer.is_error))

    async def _run_built_in(self, tool: Tool[Any], call: Call, context: ToolContext) -> None:
        preview, preview_failure = await self._preview(tool, call, context)
        error = preview.error if preview else preview_failure
        action = Action(
            tool.name, call["input"], tool.effect, preview.path if preview else None, fails=bool(error)
        )
        verdict = await self._toolbox.policy.decide(action, partial(self._ask, tool, call, preview, error))
        if verdict.denial:
            denied = ToolDenied(step=self._run.step, call=call, message=verdict.denial)
            self._run.events.notify("tool.denied", denied, to_host=self._toolbox.host.denials)
            self._finish(call, await _sendable(Result(verdict.denial, is_error=True), context))
            return
        if not tool.parallel and context.steered.is_set():
            self._finish(call, STEERED)
            return
        if verdict.input is not None and verdict.input != call["input"]:
            call, preview, preview_failure = call | {"input": verdict.input}, None, None

        start = ToolStart(step=self._run.step, call=call, native=True, effect=tool.effect)
        _add_preview(start, preview)
        self._run.events.notify("tool.start", start)
        started, result = time.monotonic(), STOPPED
        try:
            if preview_failure:
                raise Failure(preview_failure)
            result = await tool.run(_arguments(tool, call), replace(context, approved=preview))
        except Exception as failure:
            result = _failed(failure)
        finally:  # After a stop too: `tool.end` goes out, and only the wait for its answer is cut short.
            duration_ms = round((time.monotonic() - started) * 1000)
            result = await _sendable(result, context)
            self._finish(call, result)
            if self._toolbox.host.tool_end:
                await self._tell_end(call, result, duration_ms)

    async def _preview(
        self, tool: Tool[Any], call: Call, context: ToolContext
    ) -> tuple[Preview | None, str | None]:
        """What the call would do, or else why it cannot be shown to the host, and so must not run."""
        if tool.preview is None:
            return None, None
        try:
            return await tool.preview(_arguments(tool, call), context, self._toolbox.host.previews), None
        except Exception as error:
            return None, str(_failed(error).content)

    async def _ask(
        self,
        tool: Tool[Any],
        call: Call,
        preview: Preview | None,
        error: str | None,
        question: Question | None,
    ) -> Decision:
        check = ToolCheck(step=self._run.step, call=call, effect=tool.effect)
        _add_preview(check, preview)
        if error:
            check["error"] = error
        if question:
            check["question"] = question
        return await self._run.events.ask("tool.check", check, Decision)

    async def _tell_end(self, call: Call, result: Result, duration_ms: int) -> None:
        meta = result.meta.copy()
        meta.pop("checksum", None)
        meta["duration_ms"] = duration_ms
        end = ToolEnd(**self._report(call, result), input=call["input"], meta=meta)
        with suppress(Failure):
            await self._run.events.request("tool.end", end)

    def _finish(self, call: Call, result: Result) -> None:
        self._results[call["id"]] = result
        self._run.events.notify("tool.result", self._report(call, result), not self._toolbox.host.tool_end)

    def _report(self, call: Call, result: Result) -> ToolResult:
        step, name = self._run.step, call["name"]
        return ToolResult(
            step=step, call_id=call["id"], name=name, content=result.content, is_error=result.is_error
        )


def _add_preview(event: Previewed, preview: Preview | None) -> None:
    if preview:
        event["path"] = str(preview.path)
    if preview and preview.diff is not None:
        event["diff"] = preview.diff


def _arguments(tool: Tool[Any], call: Call) -> Any:
    try:
        return parse(tool.arguments, call["input"])
    except Failure as error:
        raise Failure(f"Wrong arguments for {tool.name}: {error}. Correct them and call it again.") from None


async def _sendable(result: Result, context: ToolContext) -> Result:
    return await capped(clean_result(result, context.redactor), context)


def _failed(error: Exception) -> Result:
    if not isinstance(innermost(error), Failure | OSError):
        log.error("a tool failed", exc_info=error)
    return Result(explain(error), is_error=True)

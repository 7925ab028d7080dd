"""Runs the calls of one step: checks each with the host, and gives each a result whatever happens."""

import logging
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

import anyio

from shadowd.chat.context.sanitize import clean_result
from shadowd.chat.run import AgentRun, Toolbox
from shadowd.errors import Failure, explain, innermost
from shadowd.jsonbytes import Json
from shadowd.model.reply import Reply
from shadowd.protocol.events import Decision, HostResult
from shadowd.protocol.methods import HostTool
from shadowd.store.transcript import Transcript
from shadowd.tools.base import Preview, Result, Tool, ToolContext
from shadowd.tools.output import capped
from shadowd.validation import parse

log = logging.getLogger(__name__)


def _not_run(reason: str) -> Result:
    return Result(reason, is_error=True, meta={"not_run": True})


STOPPED = _not_run("Stopped by the user.")
STEERED = _not_run("Not run: the user has sent a message. Read it first, then decide whether this is needed.")
CUT_OFF = _not_run(
    "Not run: your message hit the output limit (max_tokens) inside this call. Do it in smaller pieces."
)
NOT_IN_A_BRANCH = _not_run("Not available in a branch.")
ALLOWED = Decision.model_construct(decision="allow")
OUR_META = ("not_run", "checksum")  # For telling repeats. The host does not get them.


class Calls:
    def __init__(self, thread: AgentRun, toolbox: Toolbox, before: Transcript | None) -> None:
        self._thread, self._toolbox, self._before = thread, toolbox, before
        self._versions = (
            thread.transcript.versions.copy()
        )  # To hold this step's results until they are logged.
        self._results: dict[str, Result] = {}

    async def run(self, reply: Reply) -> dict[str, Result]:
        """The results by call id, in call order."""
        if reply.cut_off_call:
            self._keep(reply.calls[-1], CUT_OFF)
        with self._thread.stop.interrupts():
            for batch in self._batches([call for call in reply.calls if call["id"] not in self._results]):
                await self._run_together(batch)
        for call in reply.calls:
            if call["id"] not in self._results:
                self._keep(call, STOPPED)
        return {call["id"]: self._results[call["id"]] for call in reply.calls}

    def _batches(self, calls: list[Json]) -> Iterator[list[Json]]:
        def parallel(call: Json) -> bool:
            tool = self._toolbox.offered.get(call["name"])
            return tool is None or tool.parallel

        for together, group in groupby(calls, parallel):
            neighbours = list(group)
            yield from [neighbours] if together else ([call] for call in neighbours)

    async def _run_together(self, batch: list[Json]) -> None:
        if self._thread.stop.requested:
            return
        if len(batch) == 1:  # The usual case, for which a task would cost more than a Read does.
            await self._run_one(batch[0])
        else:
            async with anyio.create_task_group() as running:
                for call in batch:
                    running.start_soon(self._run_one, call)
        for call in batch:
            for view in self._results.get(call["id"], STOPPED).seen:
                self._versions.record(view, call["id"], self._thread.transcript.steps)

    async def _run_one(self, call: Json) -> None:
        tool, fork = self._toolbox.offered.get(call["name"]), self._toolbox.fork
        context = replace(
            self._toolbox.context,
            call_id=call["id"],
            versions=self._versions,
            branch=partial(fork, self._thread, self._before, call["id"]) if fork and self._before else None,
            # A branch heeds the steers of its turn.
            steered=self._thread.inbox.steered if fork else self._toolbox.context.steered,
        )
        try:
            if tool is None:
                result = Result(f"No such tool: {call['name']}", is_error=True)
            elif not tool.parallel and context.steered.is_set():
                result = STEERED
            elif isinstance(tool, HostTool):
                result = await self._call_host(call)
            elif not fork and (tool.effect == "edit" or tool.name == "Branch"):
                result = NOT_IN_A_BRANCH
            else:
                await self._run_native(tool, call, context)
                return
        except Exception as error:
            result = _failed(error)
        self._keep(call, await _presentable(result, context))

    async def _call_host(self, call: Json) -> Result:
        channel, params = self._thread.channel, self._params(call)
        channel.notify("tool.start", **params, native=False)
        reply = await channel.request("tool.call", **params)
        try:
            answer = parse(HostResult, reply)
        except Failure as error:
            raise Failure(f"The host's reply to tool.call is not valid: {error}") from None
        return Result(answer.content, bool(answer.is_error))

    async def _run_native(self, tool: Tool[Any], call: Json, context: ToolContext) -> None:
        channel = self._thread.channel
        preview, refusal = await self._preview(tool, call, context)
        decision = await self._check(tool, call, preview, refusal)
        if decision.decision == "deny":
            self._keep(
                call, await _presentable(Result(decision.message or "Denied.", is_error=True), context)
            )
            return
        if not tool.parallel and context.steered.is_set():
            self._keep(call, STEERED)
            return
        if decision.input not in (None, call["input"]):
            call, preview, refusal = call | {"input": decision.input}, None, None

        channel.notify("tool.start", **self._params(call), native=True, effect=tool.effect)
        started, result = time.monotonic(), STOPPED
        try:
            if refusal:
                raise Failure(refusal)
            result = await tool.run(_arguments(tool, call), replace(context, approved=preview))
        except Exception as error:
            result = _failed(error)
        finally:  # After a stop too: the request goes out, and only the wait for its answer is cut short.
            duration = {"duration_ms": round((time.monotonic() - started) * 1000)}
            result = await _presentable(result, context)
            self._keep(call, result)
            meta = duration | {name: value for name, value in result.meta.items() if name not in OUR_META}
            if self._toolbox.asks.end:
                with suppress(Failure):
                    await channel.request(
                        "tool.end", **self._report(call, result), input=call["input"], meta=meta
                    )

    async def _preview(
        self, tool: Tool[Any], call: Json, context: ToolContext
    ) -> tuple[Preview | None, str | None]:
        """What the call would do, or else why it cannot be shown to the host, and so must not run."""
        if tool.preview is None:
            return None, None
        try:
            return await tool.preview(_arguments(tool, call), context, self._toolbox.asks.previews), None
        except Exception as error:
            return None, str(_failed(error).content)

    async def _check(
        self, tool: Tool[Any], call: Json, preview: Preview | None, refusal: str | None
    ) -> Decision:
        if tool.effect == "read" and not self._toolbox.asks.reads:
            return ALLOWED
        shown = (
            {"path": str(preview.path), "diff": preview.diff, "error": preview.error}
            if preview
            else {"error": refusal}
        )
        details = {name: value for name, value in shown.items() if value is not None}
        reply = await self._thread.channel.request(
            "tool.check", **self._params(call), effect=tool.effect, **details
        )
        try:
            return parse(Decision, reply)
        except Failure as error:
            raise Failure(
                f"The call did not run, as the host's reply to tool.check is not valid: {error}"
            ) from None

    def _keep(self, call: Json, result: Result) -> None:
        self._results[call["id"]] = result
        channel = self._thread.channel
        notify = channel.notify_watchers if self._toolbox.asks.end else channel.notify
        notify("tool.result", **self._report(call, result))

    def _params(self, call: Json) -> Json:
        return {"step": self._thread.step, "call": {key: call[key] for key in ("id", "name", "input")}}

    def _report(self, call: Json, result: Result) -> Json:
        about = {"step": self._thread.step, "call_id": call["id"], "name": call["name"]}
        return about | {"content": result.content, "is_error": result.is_error}


def _arguments(tool: Tool[Any], call: Json) -> Any:
    try:
        return parse(tool.arguments, call["input"])
    except Failure as error:
        raise Failure(f"Wrong arguments for {tool.name}: {error}. Correct them and call it again.") from None


async def _presentable(result: Result, context: ToolContext) -> Result:
    return await capped(clean_result(result, context.redactor), context)


def _failed(error: Exception) -> Result:
    if not isinstance(innermost(error), Failure | OSError):
        log.error("a tool failed", exc_info=error)
    return Result(explain(error), is_error=True)

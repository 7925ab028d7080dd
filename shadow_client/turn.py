"""The turn driver that all front ends share. No I/O.

Start a turn with `HOST_OPTIONS`, and give its events to a `Turn`. It yields typed updates in which each
call is one object from request to result, and it keeps the turn's totals. A front end only shows the
updates, and replies to each `Question` and `HostCall`. A stored chat gives the same updates.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from shadow_client import updates
from shadow_client.protocol import Event, Json
from shadow_client.updates import Call, Update

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from shadowd.protocol import events as wire

# The daemon waits for the host only where a person or a host tool must answer.
HOST_OPTIONS: Json = {"check_reads": False, "tool_end": False, "deltas": True}


class Turn:
    """One turn as a client sees it: the calls that are open, and the result so far."""

    def __init__(self, session: str) -> None:
        self.session = session
        self.ended = False
        self.reason = "stopped"  # Until `turn.end` says otherwise.
        self.error: wire.TurnError | None = None
        self.stop_reason: str | None = None
        self.text = ""  # Of the model's last message.
        self.steps = 0
        self.usage: Json = {}
        self.cost_usd: float | None = None  # None if the model's price is not known.
        self.context: wire.ContextUse | None = None
        self.has_text = False  # In any of the model's messages.
        self.output: Any = None  # With `output_schema`, the parsed answer, if `has_output`.
        self.has_output = False
        self.undelivered: list[str | int] = []
        self.running_tasks: dict[str, wire.TaskChange] = {}
        self.stopped_tasks: list[wire.TaskChange] = []  # Those that ended with the turn.
        self.late_errors: list[wire.CheckError] = []  # Found after the model had answered.
        self.denied: list[Call] = []
        self.files_changed: list[str] = []
        self._calls: dict[tuple[str | None, str], Call] = {}  # Those without a result, by branch and id.
        self._streamed = False

    def follow(self, events: Iterable[Event]) -> Iterator[Update]:
        """Takes events up to the turn's end."""
        for event in events:
            yield from self.feed(event)
            if self.ended:
                return

    def feed(self, event: Event) -> Iterator[Update]:
        params: Any = event.params  # Each handler says which type it has.
        if "call" in params:
            yield from self._unannounced(params)
        match event.method:
            case "user.input":
                yield self._user_input(params)
            case "step.start":
                yield from self._step_start(params)
            case "text.delta" | "thinking.delta":
                yield from self._delta(params, event.method)
            case "message.end":
                yield from self._message_end(params)
            case "tool.check":
                yield self._tool_check(params, event)
            case "tool.call":
                yield updates.HostCall(call=self._call_in(params), request=event)
            case "file.read":
                yield self._file_read(params, event)
            case "file.write":
                yield self._file_write(params, event)
            case "tool.start":
                yield updates.CallStarted(call=self._previewed(params))
            case "tool.output":
                yield from self._tool_output(params)
            case "request.resolved":
                yield self._resolved(params)
            case "notice":
                yield self._notice(params)
            case "checks":
                yield self._checks(params)
            case "task.update":
                yield self._task_update(params)
            case "steer.delivered":
                yield self._steer_delivered(params)
            case "tool.denied":
                self.denied.append(self._call_in(params))
            case "tool.result":
                yield from self._tool_result(params)
            case "retry":
                yield self._retry(params)
            case "compaction":
                yield self._compaction(params)
            case "turn.end":
                yield from self._turn_end(params)

    def replay(self, message: Json) -> Iterator[Update]:
        """The updates for a message of `session.history`, without Shadow's own notes to the model."""
        if message["compaction"]:
            yield updates.Compaction(state="done", branch=None)
        content = message["content"]
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        for place, block in enumerate(blocks):
            match block:
                case {"type": "tool_result", "tool_use_id": call_id}:
                    if call := self._calls.pop((None, call_id), None):
                        code = message["exit_codes"].get(call_id)
                        yield updates.CallEnded(
                            call=call,
                            content=block.get("content", ""),
                            is_error=bool(block.get("is_error")),
                            meta={} if code is None else {"exit_code": code},
                        )
                case _ if message["role"] == "user":
                    yield from self.drop_calls()
                    if place not in message["notes"]:
                        yield updates.UserInput(content=[block])
                case {"type": "text", "text": text}:
                    yield updates.Text(text=text)
                case {"type": "thinking", "thinking": text} if text:
                    yield updates.Thinking(text=text)
                case {"type": "tool_use"}:
                    yield updates.CallRequested(call=self._call(block, None))
        yield updates.MessageEnded()

    def drop_calls(self) -> Iterator[Update]:
        """Gives up the open calls, for when no more events will come."""
        return self._drop(self._calls)

    def _drop(self, keys: Iterable[tuple[str | None, str]]) -> Iterator[Update]:
        for key in list(keys):
            yield updates.CallDropped(call=self._calls.pop(key))

    def _user_input(self, params: wire.UserInput) -> Update:
        return updates.UserInput(content=params["input"])

    def _step_start(self, params: wire.InStep) -> Iterator[Update]:
        yield from self._drop(key for key in self._calls if key[0] == params.get("branch"))
        if "branch" not in params:
            self._streamed = False
            yield updates.StepStarted()

    def _delta(self, params: wire.Delta, method: str) -> Iterator[Update]:
        if "branch" in params:
            return
        if method == "text.delta":
            self._streamed = True
            yield updates.Text(text=params["text"])
        else:
            yield updates.Thinking(text=params["text"])

    def _message_end(self, params: wire.MessageEnd) -> Iterator[Update]:
        for name, tokens in params["usage"].items():  # For a turn whose end never arrives.
            if isinstance(tokens, int):
                self.usage[name] = self.usage.get(name, 0) + tokens
        self.cost_usd = params.get("cost_usd")
        blocks, branch = params["message"]["content"], params.get("branch")
        if not branch:
            self.steps, self.stop_reason = params["step"], params["stop_reason"]
            self.text = "".join(block["text"] for block in blocks if block["type"] == "text")
            self.context = params.get("context", self.context)
            self.has_text = self.has_text or bool(self.text.strip())
            if self.text and not self._streamed:
                yield updates.Text(text=self.text)
            yield updates.MessageEnded()
        for block in blocks:
            if block["type"] == "tool_use":
                yield updates.CallRequested(call=self._call(block, branch))

    def _unannounced(self, params: wire.ToolCall) -> Iterator[Update]:
        """A call that is in no message, such as a prompt file's command."""
        if (params.get("branch"), params["call"]["id"]) not in self._calls:
            yield updates.CallRequested(call=self._call_in(params))

    def _tool_check(self, params: wire.ToolCheck, request: Event) -> Update:
        question: Any = params.get("question", {})
        return updates.Question(
            call=self._previewed(params),
            request=request,
            effect=params["effect"],
            reason=question.get("reason"),
            title=question.get("title"),
            detail=question.get("detail"),
            always=question.get("always"),
            rules=question.get("rules", []),
            grants=question.get("grants", []),
        )

    def _file_read(self, params: wire.FileRead, request: Event) -> Update:
        return updates.FileWanted(path=params["path"], request=request)

    def _file_write(self, params: wire.FileWrite, request: Event) -> Update:
        return updates.FileSaved(path=params["path"], text=params["text"], request=request)

    def _tool_output(self, params: wire.ToolOutput) -> Iterator[Update]:
        if call := self._calls.get((params.get("branch"), params["call_id"])):
            yield updates.Output(call=call, text=params["text"])

    def _tool_result(self, params: wire.ToolResult) -> Iterator[Update]:
        meta = params["meta"]
        # One who attached late may have missed the call.
        call = self._call(
            {"id": params["call_id"], "name": params["name"], "input": {}}, params.get("branch")
        )
        del self._calls[call.branch, call.id]
        call.path, call.diff = meta.get("path", call.path), meta.get("diff", call.diff)
        if call.path and not params["is_error"] and call.path not in self.files_changed:
            self.files_changed.append(call.path)
        yield updates.CallEnded(call=call, content=params["content"], is_error=params["is_error"], meta=meta)

    def _resolved(self, params: wire.RequestResolved) -> Update:
        return updates.Resolved(request_id=params["id"], reason=params["reason"])

    def _notice(self, params: wire.Notice) -> Update:
        return updates.Notice(message=params["message"])

    def _checks(self, params: wire.Checks) -> Update:
        self.late_errors += params["errors"]
        return updates.Checks(text=params["text"], errors=params["errors"])

    def _task_update(self, params: wire.TaskUpdate) -> Update:
        task = params["task"]
        if task["state"] == "running":
            self.running_tasks[task["id"]] = task
        else:
            self.running_tasks.pop(task["id"], None)
        return updates.TaskChanged(task=task)

    def _steer_delivered(self, params: wire.SteerDelivered) -> Update:
        return updates.SteerDelivered(id=params["id"])

    def _retry(self, params: wire.Retry) -> Update:
        return updates.Retry(
            attempt=params["attempt"],
            wait_ms=params["wait_ms"],
            message=params["message"],
            branch=params.get("branch"),
        )

    def _compaction(self, params: wire.Compaction) -> Update:
        return updates.Compaction(state=params["state"], branch=params.get("branch"))

    def _turn_end(self, params: wire.TurnEnd) -> Iterator[Update]:
        self.ended, self.reason, self.error = True, params["reason"], params.get("error")
        self.steps, self.usage, self.cost_usd = params["steps"], params["usage"], params.get("cost_usd")
        self.undelivered, self.stopped_tasks = params["undelivered"], params.get("stopped_tasks", [])
        self.has_output, self.output = "output" in params, params.get("output")
        return self.drop_calls()

    def _call(self, block: wire.Call | Json, branch: str | None) -> Call:
        new = Call(id=block["id"], name=block["name"], input=block["input"], branch=branch)
        return self._calls.setdefault((branch, new.id), new)

    def _call_in(self, params: wire.ToolCall) -> Call:
        return self._call(params["call"], params.get("branch"))

    def _previewed(self, params: wire.ToolCheck | wire.ToolStart) -> Call:
        call = self._call_in(params)
        call.path, call.diff = params.get("path", call.path), params.get("diff", call.diff)
        call.effect = params.get("effect", call.effect)
        return call

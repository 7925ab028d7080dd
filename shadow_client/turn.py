"""The turn driver that all front ends share. No I/O.

Start a turn with `HOST_OPTIONS`, and give its events to a `Turn`. It yields typed updates in which each
call is one object from request to result, and it keeps the turn's totals. A front end only shows the
updates, and replies to each `Question` and `HostCall`. A stored chat gives the same updates.
"""

from collections.abc import Iterable, Iterator

from shadow_client import updates
from shadow_client.protocol import Event, Json
from shadow_client.updates import Call, Content, Update

# The daemon waits for the host only where a person or a host tool must answer.
HOST_OPTIONS: Json = {"check_reads": False, "tool_end": False}


class Turn:
    """One turn as a client sees it: the calls that are open, and the result so far."""

    def __init__(self, session: str) -> None:
        self.session = session
        self.ended = False
        self.reason = "stopped"  # Until `turn.end` says otherwise.
        self.error: Json | None = None
        self.stop_reason: str | None = None
        self.text = ""  # Of the model's last message.
        self.steps = 0
        self.usage: Json = {}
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
        params, branch = event.params, event.params.get("branch")
        match event.method:
            case "user.input":
                yield updates.UserInput(content=params["input"])
            case "step.start":
                yield from self._drop(key for key in self._calls if key[0] == branch)
                if not branch:
                    self._streamed = False
                    yield updates.StepStarted()
            case "model.event" if not branch:
                yield from self._stream(params["event"])
            case "message.end":
                yield from self._end_message(params)
            case "tool.check":
                question = params.get("question") or {}
                yield updates.Question(
                    call=self._call(params),
                    request=event,
                    effect=params["effect"],
                    reason=question.get("reason"),
                    grants=question.get("grants", []),
                )
            case "tool.call":
                yield updates.HostCall(call=self._call(params), request=event)
            case "tool.start":
                yield updates.CallStarted(call=self._call(params))
            case "tool.denied":
                self.denied.append(self._call(params))
            case "tool.result":
                yield from self._end_call(branch, params["call_id"], params["content"], params["is_error"])
            case "retry":
                yield updates.Retry(
                    attempt=params["attempt"],
                    wait_ms=params["wait_ms"],
                    message=params["message"],
                    branch=branch,
                )
            case "compaction":
                yield updates.Compaction(state=params["state"], branch=branch)
            case "turn.end":
                self.ended, self.reason, self.error = True, params["reason"], params.get("error")
                self.steps, self.usage = params["steps"], params["usage"]
                yield from self.drop_calls()

    def replay(self, message: Json) -> Iterator[Update]:
        """The updates for a message of `session.history`."""
        content = message["content"]
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        for block in blocks:
            match block:
                case {"type": "tool_result", "tool_use_id": call_id}:
                    yield from self._end_call(
                        None, call_id, block.get("content", ""), bool(block.get("is_error"))
                    )
                case _ if message["role"] == "user":
                    yield from self.drop_calls()
                    yield updates.UserInput(content=[block])
                case {"type": "text", "text": text}:
                    yield updates.Text(text=text)
                case {"type": "thinking", "thinking": text} if text:
                    yield updates.Thinking(text=text)
                case {"type": "tool_use"}:
                    yield updates.CallRequested(call=self._call({"call": block}))
        yield updates.MessageEnded()

    def drop_calls(self) -> Iterator[Update]:
        """Gives up the open calls, for when no more events will come."""
        return self._drop(self._calls)

    def _drop(self, keys: Iterable[tuple[str | None, str]]) -> Iterator[Update]:
        for key in list(keys):
            yield updates.CallDropped(call=self._calls.pop(key))

    def _stream(self, event: Json) -> Iterator[Update]:
        match event.get("delta") or event.get("content_block"):
            case {"text": str(text)} if text:
                self._streamed = True
                yield updates.Text(text=text)
            case {"thinking": str(text)} if text:
                yield updates.Thinking(text=text)

    def _end_message(self, params: Json) -> Iterator[Update]:
        for name, tokens in params["usage"].items():  # For a turn whose end never arrives.
            if isinstance(tokens, int):
                self.usage[name] = self.usage.get(name, 0) + tokens
        blocks, branch = params["message"]["content"], params.get("branch")
        if not branch:
            self.steps, self.stop_reason = params["step"], params["stop_reason"]
            self.text = "".join(block["text"] for block in blocks if block["type"] == "text")
            if self.text and not self._streamed:
                yield updates.Text(text=self.text)
            yield updates.MessageEnded()
        for block in blocks:
            if block["type"] == "tool_use":
                yield updates.CallRequested(call=self._call({"call": block, "branch": branch}))

    def _call(self, params: Json) -> Call:
        """The call that an event is about, with what the event adds to it."""
        block, branch = params["call"], params.get("branch")
        new = Call(id=block["id"], name=block["name"], input=block["input"], branch=branch)
        call = self._calls.setdefault((branch, new.id), new)
        call.path, call.diff = params.get("path") or call.path, params.get("diff") or call.diff
        return call

    def _end_call(
        self, branch: str | None, call_id: str, content: Content, is_error: bool
    ) -> Iterator[Update]:
        if call := self._calls.pop((branch, call_id), None):  # A watcher may have missed the call.
            if call.path and not is_error and call.path not in self.files_changed:
                self.files_changed.append(call.path)
            yield updates.CallEnded(call=call, content=content, is_error=is_error)

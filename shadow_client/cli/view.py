"""Shows a chat as it happens: the model's text on one stream, and a line for all else on another."""

from shadow_client import Event, Json
from shadow_client.cli.endpoint import redacted
from shadow_client.cli.labels import call_label, result_label, short_path, text_of
from shadow_client.cli.terminal import BOLD, CYAN, DIM, GREEN, RED, YELLOW, Stream, one_line

_COMPACTION = {
    "start": "Compacting the chat…",
    "done": "The chat was compacted.",
    "failed": "Compaction failed; the chat is as it was.",
}


class View:
    def __init__(self, answer: Stream | None, notes: Stream, cwd: str, thinking: bool = False) -> None:
        """With no `answer` stream, the model's text is not shown."""
        self._answer, self._notes, self._cwd, self._thinking = answer, notes, cwd, thinking
        self._streamed = False
        # Calls without a result yet, by branch and id, and those of them that have their line.
        self._calls: dict[tuple[str | None, str], Json] = {}
        self._announced: set[tuple[str | None, str]] = set()
        self._last_announced: tuple[str | None, str] | None = None

    def show(self, event: Event) -> None:
        params, branch = event.params, event.params.get("branch")
        match event.method:
            case "step.start":
                self._drop_calls(branch)
                if branch is None:
                    self._streamed = False
                    self._notes.status("Waiting for the model…")
            case "model.event" if branch is None:
                self._stream(params["event"])
            case "message.end":
                self.assistant(params["message"]["content"], branch, with_text=not (branch or self._streamed))
            case "tool.start":
                self.announce(params["call"], branch)
            case "tool.result":
                self.result(params["call_id"], params["content"], params["is_error"], branch)
            case "user.input":
                self.user(text_of(params["input"]))
            case "retry":
                wait = f"{params['wait_ms'] / 1000:.3g} s"
                self._note(f"Retry {params['attempt']} in {wait}. {params['message']}", YELLOW, branch)
            case "compaction":
                self._note(_COMPACTION[params["state"]], DIM, branch)
            case "turn.end":
                self.finish()

    def user(self, text: str) -> None:
        self.finish()
        self._notes.line("\n".join(f"| {line}" for line in text.splitlines()), BOLD)

    def assistant(self, content: str | list[Json], branch: str | None = None, with_text: bool = True) -> None:
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            if block["type"] == "tool_use":
                self._calls[branch, block["id"]] = block
            elif block["type"] == "text" and with_text:
                self._say(block["text"])
        self._end_lines()

    def announce(self, call: Json, branch: str | None) -> None:
        """Gives a call its line, once."""
        key = branch, call["id"]
        if key not in self._announced:
            self._note(f"> {call_label(call, self._cwd)}", CYAN, branch, fit=True)
            self._calls[key], self._last_announced = call, key
            self._announced.add(key)

    def result(
        self, call_id: str, content: str | list[Json], is_error: bool, branch: str | None = None
    ) -> None:
        key = branch, call_id
        if call := self._calls.get(key):  # A watcher may have missed the call.
            self.announce(call, branch)
            label = result_label(call["name"], text_of(content).replace(f"{self._cwd}/", ""), is_error)
            if self._last_announced != key:  # Calls that run together end in any order.
                label = f"{one_line(call_label(call, self._cwd), 40)}: {label}"
            self._note(f"  {label}", RED if is_error else DIM, branch, fit=True)
            del self._calls[key]
            self._announced.remove(key)

    def finish(self) -> None:
        for branch in {branch for branch, _ in self._calls}:
            self._drop_calls(branch)
        self._end_lines()

    def _drop_calls(self, branch: str | None) -> None:
        """Calls whose results never came, as after a crash."""
        for key in [key for key in self._calls if key[0] == branch]:
            self.result(key[1], "stopped" if key in self._announced else "not run", True, branch)

    def _stream(self, event: Json) -> None:
        match event:
            case {"content_block": {"type": "text", "text": str(text)}} | {"delta": {"text": str(text)}}:
                self._streamed = True
                self._say(text)
            case {"delta": {"thinking": str(thought)}} if self._thinking:
                self._notes.write(thought, DIM)

    def _say(self, text: str) -> None:
        if self._answer:
            if self._notes is not self._answer:
                self._notes.end_line()
            self._answer.write_data(text)

    def _note(self, text: str, style: str, branch: str | None, fit: bool = False) -> None:
        self._end_lines()
        text, width = ("  " if branch else "") + redacted(text), self._notes.columns
        if fit and self._notes.is_terminal and len(text) >= width:
            text = text[: width - 2] + "…"
        self._notes.line(text, style)
        self._last_announced = None

    def _end_lines(self) -> None:
        if self._answer:
            self._answer.end_line()
        self._notes.end_line()


def show_diff(stream: Stream, diff: str, cwd: str, indent: str = "") -> None:
    """With paths as git would give them, so that `patch -p1` and `git apply` take it."""
    in_header = True
    for line in diff.removesuffix("\n").split("\n") if diff else ():
        in_header = in_header and not line.startswith("@@")
        if in_header and line[4:] != (path := short_path(line[4:], cwd)):
            line = f"{line[:4]}{'a' if line[0] == '-' else 'b'}/{path}"
        style = BOLD if in_header else {"+": GREEN, "-": RED, "@": CYAN}.get(line[:1], "")
        stream.write_data(f"{indent}{line}\n", style)

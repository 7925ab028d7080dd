"""What a turn came to, gathered from its events."""

from shadow_client import Event, Json
from shadow_client.cli.endpoint import redacted
from shadow_client.cli.labels import counted, usage_label
from shadow_client.cli.terminal import DIM, YELLOW, complain, one_line, stderr

MAX_REFUSALS_NAMED = 3
_UNFINISHED = {
    "refusal": "the model refused to answer",
    "max_tokens": "the answer was cut short; raise --max-tokens, or go on with --continue",
    "model_context_window_exceeded": "the answer was cut short by the context window; lower --context-tokens",
    "pause_turn": "the model paused before it had finished; go on with --continue",
}
_REMEDIES = {401: "Check the API key.", 404: "Check --model and --base-url."}


class Outcome:
    def __init__(self, session: str) -> None:
        self.session = session
        self.reason = "stopped"  # Until `turn.end` says otherwise.
        self.error: Json | None = None
        self.denied: list[Json] = []
        self._stop_reason: str | None = None
        self._text = ""
        self._steps = 0
        self._usage: Json = {}
        self._files_changed: list[str] = []
        self._edits: dict[str, str] = {}  # The path of each checked edit, by call id.

    def note(self, event: Event) -> None:
        params = event.params
        match event.method:
            case "message.end":
                # The sums are for a run that ends without `turn.end`.
                for name, tokens in params["usage"].items():
                    if isinstance(tokens, int):
                        self._usage[name] = self._usage.get(name, 0) + tokens
                if not params.get("branch"):
                    self._steps, self._stop_reason = params["step"], params["stop_reason"]
                    blocks = params["message"]["content"]
                    self._text = "".join(block["text"] for block in blocks if block["type"] == "text")
            case "tool.check" if "path" in params:
                self._edits[params["call"]["id"]] = params["path"]
            case "tool.end" | "tool.result":
                path = self._edits.pop(params["call_id"], None)
                if path and not params["is_error"] and path not in self._files_changed:
                    self._files_changed.append(path)
            case "turn.end":
                self.reason, self.error = params["reason"], params.get("error")
                self._steps, self._usage = params["steps"], params["usage"]

    def fail(self, message: str) -> None:
        self.reason, self.error = "error", {"message": redacted(message)}

    @property
    def problem(self) -> str | None:
        """Why this is not a whole answer."""
        if self.error:
            message, remedy = self.error["message"], _REMEDIES.get(self.error.get("status", 0))
            return f"{message.rstrip('.')}. {remedy}" if remedy else str(message)
        if self.reason == "max_steps":
            return (
                f"stopped after {counted(self._steps, 'step')}; raise --max-steps, or go on with --continue"
            )
        if self.reason != "done":
            return "stopped; go on with --continue"
        return _UNFINISHED.get(self._stop_reason or "")

    def as_json(self) -> Json:
        return {
            "session": self.session,
            "reason": self.reason,
            "stop_reason": self._stop_reason,
            "text": self._text,
            "steps": self._steps,
            "usage": self._usage,
            "denied": self.denied,
            "files_changed": self._files_changed,
        } | ({"error": self.error} if self.error else {})

    def show(self) -> None:
        if self.problem:
            complain(redacted(self.problem))
        stderr.write(f"chat {self.session}: {counted(self._steps, 'step')}, {usage_label(self._usage)}", DIM)
        if self.denied:
            named = [one_line(call["label"], 40) for call in self.denied[:MAX_REFUSALS_NAMED]]
            more = ", …" if len(self.denied) > len(named) else ""
            stderr.write(f"; {counted(len(self.denied), 'call')} refused: {', '.join(named)}{more}", YELLOW)
        stderr.line()

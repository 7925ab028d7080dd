"""What a compaction keeps word for word, because a summary might get it wrong. No model, no I/O."""

from collections.abc import Iterable, Sequence

from shadowd.chat.context.fading import newest_real
from shadowd.jsonbytes import Json, encode
from shadowd.model.blocks import text_of
from shadowd.protocol.methods import TaskInfo
from shadowd.store.transcript import Transcript


def next_ledger(transcript: Transcript, changed_files: Iterable[object]) -> Json:
    """The last ledger, with what has happened since."""
    earlier = transcript.ledger
    files = dict.fromkeys([*map(str, earlier.get("files") or ()), *map(str, changed_files)])
    latest = earlier.get("latest") or {}
    latest = dict(latest) if isinstance(latest, dict) else {"earlier calls": latest}
    for name, answer in newest_real(transcript, transcript.settings.keep_latest).items():
        latest[name] = {"input": answer.call["input"], "result": text_of(answer.content)}
    return {"files": list(files), "latest": latest}


def render_ledger(ledger: Json, running: Sequence[TaskInfo]) -> str:
    lines = ["Kept word for word at this compaction:"]
    lines += ["Files changed by Write or Edit:" + ("" if ledger["files"] else " none.")]
    lines += [f"- {path}" for path in ledger["files"]]
    lines += ["Tasks still running:"] if running else []
    lines += [f"- {task.id} ({task.command}). Output: {task.output_path}" for task in running]
    for name, call in ledger["latest"].items():
        match call:
            case {"input": arguments, "result": str(result)}:
                lines += [f"The newest call of {name}: {encode(arguments).decode()}", f"Its result: {result}"]
            case _:
                lines += [f"{name}: {encode(call).decode()}"]
    return "\n".join(lines)

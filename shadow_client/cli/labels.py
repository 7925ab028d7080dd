"""Calls, results and usage, each in a few words."""

import json
import os

from shadow_client import Json
from shadow_client.cli.endpoint import redacted
from shadow_client.cli.terminal import one_line
from shadow_client.updates import Call, CallEnded, Content

TYPE_CHECKING = False
if TYPE_CHECKING:
    from shadowd.protocol.events import TaskChange

MAX_LABEL_CHARS = 200
USEFUL_LINES = 5
_MAIN_ARGUMENTS = ("command", "pattern", "query", "symbol", "task", "task_id", "file_path", "path")
_PATH_ARGUMENTS = ("file_path", "path")


def call_label(call: Call, cwd: str) -> str:
    """Such as `Read src/app.py` or `Grep retry in src`."""
    arguments = call.input
    words = [
        short_path(value, cwd) if name in _PATH_ARGUMENTS else value
        for name in _MAIN_ARGUMENTS
        if isinstance(value := arguments.get(name), str) and value
    ]
    subject = " in ".join(words[:2]) or (json.dumps(arguments, ensure_ascii=False) if arguments else "")
    return one_line(redacted(f"{call.name} {subject}").strip().replace("\n", " ⏎ "), MAX_LABEL_CHARS)


def result_label(ended: CallEnded, cwd: str) -> str:
    name, lines = ended.call.name, _lines(ended, cwd) or ["(nothing)"]
    if name == "Bash":  # How a command ended is at the bottom.
        label = ": ".join(lines[:-3:-1]) if ended.meta.get("exit_code") else lines[-1]
    elif name == "Read" and not ended.is_error and ("lines" in ended.meta or len(lines) > 1):
        label = counted(ended.meta.get("lines", len(lines)), "line")  # A stored result has no count.
    elif name in ("Write", "Edit") and not ended.is_error:
        label = lines[0].rstrip(":") + (" New errors!" if "New errors:" in lines else "")
    else:
        more = f" (+{counted(len(lines) - 1, 'line')})" if len(lines) > 1 else ""
        label = lines[0] + more
    return one_line(label, MAX_LABEL_CHARS)


def useful_lines(ended: CallEnded, cwd: str) -> list[str]:
    """What a person at a terminal sees of a result: for a command its last lines, else its label."""
    if ended.call.name != "Bash" or not (lines := _lines(ended, cwd)):
        return [result_label(ended, cwd)]
    earlier = [f"… {counted(len(lines) - USEFUL_LINES, 'line')}"] if len(lines) > USEFUL_LINES else []
    return earlier + [line[:MAX_LABEL_CHARS] for line in lines[-USEFUL_LINES:]]


def _lines(ended: CallEnded, cwd: str) -> list[str]:
    text = "refused" if ended.call.refused else redacted(text_of(ended.content)).replace(f"{cwd}/", "")
    return [line for line in text.splitlines() if line.strip()]


def task_label(task: "TaskChange") -> str:
    return f"task {task['id']} ({one_line(redacted(task['command']), 60)})"


def usage_label(usage: Json) -> str:
    cached = usage.get("cache_read_input_tokens") or 0
    read = cached + (usage.get("input_tokens") or 0) + (usage.get("cache_creation_input_tokens") or 0)
    share = cached / read if read else 0
    return f"{read:,} tokens in ({share:.0%} from cache), {usage.get('output_tokens') or 0:,} out"


def text_of(content: Content) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(block.get("text", f"[{block['type']}]") for block in content)


def short_path(path: str, cwd: str) -> str:
    return "." if path == cwd else path.removeprefix(os.path.join(cwd, ""))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"

"""Calls, results and usage, each in a few words."""

import json
import os
import re

from shadow_client import Json
from shadow_client.cli.endpoint import redacted
from shadow_client.cli.terminal import one_line
from shadow_client.updates import Call, Content

MAX_LABEL_CHARS = 200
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


def result_label(name: str, content: Content, is_error: bool) -> str:
    text = redacted(text_of(content))
    lines = [line for line in text.splitlines() if line.strip()] or ["(nothing)"]
    if name == "Bash":  # How a command ended is at the bottom.
        label = ": ".join(lines[:-3:-1]) if lines[-1].startswith("Exit code") else lines[-1]
    elif name == "Read" and lines[0].lstrip()[0].isdigit() and not is_error:
        label = counted(sum(line.lstrip()[0].isdigit() for line in lines), "line")
    elif name in ("Write", "Edit") and not is_error:
        label = lines[0].rstrip(":") + (
            " New errors!" if re.search("^New errors:", text, re.MULTILINE) else ""
        )
    else:
        more = f" (+{counted(len(lines) - 1, 'line')})" if len(lines) > 1 else ""
        label = lines[0] + more
    return one_line(label, MAX_LABEL_CHARS)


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

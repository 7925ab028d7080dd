"""A stored chat as a Markdown document."""

import itertools
import re

from shadow_client import Json, updates
from shadow_client.chat.message import is_typed
from shadow_client.cli.labels import call_label, text_of
from shadow_client.turn import Turn


def as_markdown(name: str, messages: list[Json], cwd: str) -> str:
    parts, speaker = [f"# Chat {name}"], ""
    for update in itertools.chain.from_iterable(map(Turn(name).replay, messages)):
        match update:
            case updates.UserInput(content=[block]):
                who, text = "User", block["text"] if is_typed(block) else _fenced(text_of([block]))
            case updates.Text(text=text):
                who = "Shadow"
            case updates.CallEnded(call=call, content=content):
                who, text = "Shadow", _fenced(f"> {call_label(call, cwd)}\n{text_of(content)}")
            case _:
                continue
        parts += [text] if who == speaker else [f"## {who}", text]
        speaker = who
    return "\n\n".join(parts) + "\n"


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text.rstrip()}\n{fence}"

"""Looking through stored chats without folding them: the list, and pages of history. All of it blocks."""

import json
import os
from contextlib import suppress
from itertools import islice
from pathlib import Path

from shadowd.errors import Failure
from shadowd.files.atomic import write_atomic
from shadowd.jsonbytes import Json, encode
from shadowd.model.blocks import as_blocks, text_of
from shadowd.protocol.methods import HistoryMessage
from shadowd.store.entries import CompactionEntry, MessageEntry, TurnEntry
from shadowd.store.log import LOG_NAME
from shadowd.store.wire import read_entries
from shadowd.validation import parse

MAX_TITLE_CHARS = 100
HEAD_LINES = 50  # How far into a log its first request is looked for.
MAX_PAGE_BYTES = 8 * 1024 * 1024
_LATEST_FOLDER = "cwd.json"


def note_folder(folder: Path, cwd: Path) -> None:
    """Records that a chat has moved, which listing it would otherwise learn only from its whole log."""
    with suppress(OSError):
        write_atomic(folder / _LATEST_FOLDER, encode(str(cwd)), sync=False)


def list_chats(sessions: Path, cwd: Path | None, limit: int) -> list[Json]:
    """Newest first."""
    modified = {}
    with suppress(FileNotFoundError):
        for name in os.listdir(sessions):
            with suppress(OSError):
                status = os.stat(sessions / name / LOG_NAME)
                if status.st_size and not name.startswith("."):
                    modified[name] = status.st_mtime_ns
    newest_first = sorted(modified, key=modified.__getitem__, reverse=True)
    chats = (
        {"session": n, "updated_at": modified[n] // 10**6, **_describe(sessions / n)} for n in newest_first
    )
    wanted = cwd and os.path.realpath(cwd)
    return list(
        islice((c for c in chats if not wanted or (c["cwd"] and os.path.realpath(c["cwd"]) == wanted)), limit)
    )


def _describe(folder: Path) -> Json:
    about: Json = {"cwd": None, "title": ""}
    # A damaged chat is listed too, so that it can be found and removed.
    with suppress(OSError, Failure), open(folder / LOG_NAME, "rb") as file:
        for _, entry in read_entries(islice(file, HEAD_LINES), file.name):
            if isinstance(entry, TurnEntry):
                about["cwd"] = entry.cwd
            elif isinstance(entry, MessageEntry) and entry.message.role == "user":
                blocks = as_blocks(entry.message.content)[-entry.from_user :]
                about["title"] = " ".join(text_of(blocks)[: 2 * MAX_TITLE_CHARS].split())[:MAX_TITLE_CHARS]
                break
    with suppress(OSError, ValueError):
        about["cwd"] = str(json.loads((folder / _LATEST_FOLDER).read_bytes()))
    return about


def history_page(folder: Path, after: int, limit: int) -> tuple[list[HistoryMessage], int | None]:
    """Messages as they were logged, from the byte offset `after`, and the offset of the next page."""
    messages: list[HistoryMessage] = []
    with open(folder / LOG_NAME, "rb") as file:
        if after and os.pread(file.fileno(), 1, after - 1) != b"\n":
            raise Failure("after: must be the `next` of an earlier page", "bad_request")
        file.seek(after)
        name, taken = file.name + (f" (counting from byte {after})" if after else ""), 0
        for end, entry in read_entries(file, name):
            if isinstance(entry, MessageEntry):
                if len(messages) == limit or taken > MAX_PAGE_BYTES:
                    return messages, after + taken
                message = {"role": entry.message.role, "content": entry.message.content}
                messages.append(
                    parse(HistoryMessage, message | {"compaction": type(entry) is CompactionEntry})
                )
                taken = end
    return messages, None

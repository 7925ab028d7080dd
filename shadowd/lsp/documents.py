"""The files that are open in one server, and the text that it has for each."""

import itertools
from collections import OrderedDict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import anyio

from shadowd.lsp import messages
from shadowd.lsp.connection import Connection
from shadowd.lsp.problems import FileReport
from shadowd.lsp.recipes.base import Recipe
from shadowd.lsp.sources import BATCH_FILES

MAX_OPEN_FILES = 48
MAX_FILES_WITH_REPORTS = 1024


@dataclass
class Document:
    """A file that is open in a server."""

    path: Path
    text: str
    version: int = 0
    outdated: bool = False  # Another file, which it may depend on, has changed since it was sent.
    # For a server that pushes its diagnostics:
    pushed: list[Any] | None = None  # What has come since the text was last sent.
    unanswered: int = 0
    waiting_since: float = 0.0


class ProjectState(NamedTuple):
    """The reports on all of a project's files."""

    reports: dict[Path, FileReport]
    finished: float  # By the event loop's clock.


class Documents:
    """A server's open files, and its reports on them."""

    def __init__(self, connection: Connection, recipe: Recipe) -> None:
        self.open: OrderedDict[Path, Document] = OrderedDict()  # The least recently used comes first.
        self.revision = 0  # Counts changes to any file.
        self.reports: dict[Path, FileReport] = {}  # Those given since the last change.
        self.project: ProjectState | None = None  # Likewise.
        self.pinned: set[Path] = set()  # Kept open, beyond the limit if need be.
        self.imported: set[Path] = set()  # Found to affect others, though files of their kind seldom do.
        self._closed: dict[Path, int] = {}  # The hashes of their last texts. The oldest comes first.
        self._connection, self._recipe = connection, recipe
        self._versions = itertools.count(1)  # Never reused, even for a file that is opened again.

    def use(self, path: Path, text: str) -> Document:
        """Opens a file that has not changed, or keeps it open for longer."""
        if path not in self.open:
            if self._closed.pop(path, None) != hash(text):
                self.reports.pop(path, None)
            limit = max(MAX_OPEN_FILES, len(self.pinned) + BATCH_FILES) if self.pinned else MAX_OPEN_FILES
            while len(self.open) >= limit:
                self.close(next(each for each in self.open if each not in self.pinned))
            self.open[path] = Document(path, text)
            self._send(self.open[path], opening=True)
        self.open.move_to_end(path)
        return self.open[path]

    def change(self, path: Path, text: str) -> None:
        document = self.open.get(path)
        if document and document.text == text:
            return
        self.invalidate(path)
        if document is None:
            self.use(path, text)
            return
        preamble = self._recipe.preamble
        reopen = preamble is not None and (document.outdated or preamble(document.text) != preamble(text))
        document.text = text
        self._resend(document, reopen)

    def resend(self, document: Document) -> None:
        """Makes a server that only pushes look at a file again."""
        self._resend(document, reopen=self._recipe.preamble is not None)

    def close(self, path: Path) -> None:
        """Its report is kept, for as long as no file changes."""
        self._closed[path] = hash(self.open.pop(path).text)
        if len(self._closed) > MAX_FILES_WITH_REPORTS - MAX_OPEN_FILES:
            oldest = next(iter(self._closed))
            del self._closed[oldest]
            self.reports.pop(oldest, None)
        self._connection.notify("textDocument/didClose", messages.about(path))

    def open_and_close(self, path: Path, text: str) -> None:
        """Shows the server a file without keeping it open. Unlike its watcher, this takes effect in order."""
        self._send(Document(path, text), opening=True)
        self._connection.notify("textDocument/didClose", messages.about(path))

    def invalidate(self, changed: Path) -> None:
        self.revision += 1
        self.reports, self.project = {}, None
        if self._recipe.affects_others(changed) or changed in self.imported:
            for document in self.open.values():
                document.outdated |= document.path != changed

    def _resend(self, document: Document, reopen: bool) -> None:
        if reopen:
            self._connection.notify("textDocument/didClose", messages.about(document.path))
        self._send(document, opening=reopen)

    def _send(self, document: Document, *, opening: bool) -> None:
        document.version = next(self._versions)
        document.outdated, document.pushed = False, None
        if not document.unanswered:
            document.waiting_since = anyio.current_time()
        document.unanswered += 1
        path, version, text = document.path, document.version, document.text
        if opening:
            language_id = self._recipe.language_ids[path.suffix]
            self._connection.notify(
                "textDocument/didOpen", messages.did_open(path, language_id, version, text)
            )
        else:
            change = messages.did_change(path, version, text) | self._recipe.change_flags
            self._connection.notify("textDocument/didChange", change)

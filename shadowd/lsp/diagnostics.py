"""Getting a server's errors for the text that it has now, and never for an earlier one."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import anyio

from shadowd.jsonbytes import Json, well_formed
from shadowd.lsp import messages
from shadowd.lsp.connection import Connection
from shadowd.lsp.documents import Document, Documents
from shadowd.lsp.messages import line_at, to_column
from shadowd.lsp.problems import FileReport, Problem
from shadowd.lsp.recipes.base import Recipe

MAX_ERRORS_PER_FILE = 200
MAX_MESSAGE_CHARS = 300
SETTLE_SECONDS = 0.15  # A push with no version may be only the first part of the answer.


class DiagnosticsReader:
    """Gets a file's errors: by a pull request where the server takes one, else from its push."""

    def __init__(self, connection: Connection, documents: Documents, recipe: Recipe) -> None:
        self.can_pull = recipe.pull is not None
        self.warning: str | None = None  # What the server says it could not load.
        self._connection, self._documents, self._recipe = connection, documents, recipe
        self._pushes_have_versions = recipe.preamble is not None

    def on_push(self, params: Json) -> None:
        document = self._documents.open.get(messages.path_of(params["uri"]))
        version, items = params.get("version"), params["diagnostics"]
        self._pushes_have_versions |= isinstance(version, int)
        if document and (version == document.version or not self._pushes_have_versions):
            document.pushed = self._relevant(items)
            document.unanswered = max(document.unanswered - 1, 0)

    async def report(self, document: Document) -> FileReport:
        revision, lines = self._documents.revision, document.text.split("\n")
        items = await self._current(document)
        errors = {self._problem(document.path, lines, item) for item in items if messages.is_error(item)}
        caveat = next(filter(None, map(self._recipe.caveat, items)), self.warning)
        if len(items) >= MAX_ERRORS_PER_FILE:
            caveat = f"only its first {MAX_ERRORS_PER_FILE} errors are looked at"
        report = FileReport(sorted(errors), caveat)
        if revision == self._documents.revision and document.path in self._documents.open:
            self._documents.reports[document.path] = report
        return report

    def _problem(self, path: Path, lines: list[str], item: Json) -> Problem:
        start = messages.position(item["range"]["start"])
        line = line_at(lines, start.line)
        column = to_column(line, start.character)
        message = " ".join(item["message"][:MAX_MESSAGE_CHARS].split())
        if self._recipe.terse and (end := messages.position(item["range"]["end"])).line == start.line:
            subject = line[column - 1 : to_column(line, end.character) - 1]
            if subject.replace("::", "").isidentifier() and f"`{subject}`" not in message:
                message += f": `{subject}`"
        return Problem(path, start.line + 1, column, well_formed(message))

    async def _current(self, document: Document) -> list[Any]:
        if not self.can_pull:
            if document.outdated:
                self._documents.resend(document)
            # A server may announce that it can be asked only after it has started.
            await self._connection.until(lambda: self.can_pull or document.pushed is not None)
        if self._recipe.pull:
            return self._relevant(await self._recipe.pull(self._connection, document.path))
        if self.can_pull:
            report = await self._connection.request("textDocument/diagnostic", messages.about(document.path))
            return self._relevant(report["items"])
        if not self._pushes_have_versions:
            await self._settle(document)
        return document.pushed or []

    async def _settle(self, document: Document) -> None:
        """With no version to go by, waits until the pushes stop."""

        def superseded(pushed: object) -> bool:
            return document.pushed is not pushed

        latency = anyio.current_time() - document.waiting_since
        with suppress(TimeoutError):
            while True:
                # With several versions outstanding, the push that came may be for an earlier one.
                with anyio.fail_after(SETTLE_SECONDS + (2 * latency if document.unanswered else 0)):
                    await self._connection.until(partial(superseded, document.pushed))
        document.unanswered = 0

    def _relevant(self, items: Any) -> list[Any]:
        if not isinstance(items, list):
            raise TypeError("diagnostics must be a list")
        return [item for item in items if messages.is_error(item) or self._recipe.caveat(item)][
            :MAX_ERRORS_PER_FILE
        ]

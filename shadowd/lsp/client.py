"""The client's side of the Language Server Protocol, for one running server."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import anyio

from shadowd.errors import Failure
from shadowd.jsonbytes import Json
from shadowd.lsp import messages
from shadowd.lsp.columns import line_at, to_column, to_units
from shadowd.lsp.connection import Connection, Handler, brief
from shadowd.lsp.diagnostics import Diagnostics
from shadowd.lsp.documents import Document, Documents
from shadowd.lsp.launch import Choice
from shadowd.lsp.problems import Verdict
from shadowd.lsp.recipes.base import Setup
from shadowd.lsp.sources import read_sources, source_or_none
from shadowd.processes.children import Child

ANSWER_SECONDS = 120.0  # A server that takes longer is taken for hung, and ended.
MAX_LOCATIONS = 1000
MAX_QUOTED_CHARS = 200


@dataclass(frozen=True)
class Location:
    path: Path
    line: int
    column: int
    text: str


class LanguageClient:
    def __init__(self, child: Child, root: Path, choice: Choice, setup: Setup, *, trace: bool) -> None:
        self.recipe = choice.recipe
        self._root, self._setup = root, setup
        self._loading = self.recipe.reports_loading
        self._load_failed = False
        handlers: dict[str, Handler] = {
            "textDocument/publishDiagnostics": lambda params: self._diagnostics.on_push(params),
            "client/registerCapability": self._on_registration,
            "experimental/serverStatus": self._on_status,
            "workspace/configuration": lambda params: [self._setting(item) for item in params["items"]],
            "workspace/workspaceFolders": lambda _: messages.folders(root),
            "workspace/applyEdit": lambda _: {"applied": False, "failureReason": "Servers may not edit."},
            # An error in answer to one of these makes some servers exit.
            "client/unregisterCapability": lambda _: None,
            "workspace/diagnostic/refresh": lambda _: None,
            "window/workDoneProgress/create": lambda _: None,
            "window/showMessageRequest": lambda _: None,
        }
        self.connection = Connection(choice.program.name, child, handlers, trace=trace)
        self.documents = Documents(self.connection, self.recipe)
        self._diagnostics: Diagnostics = Diagnostics(self.connection, self.documents, self.recipe)

    @property
    def can_be_asked(self) -> bool:
        return self._diagnostics.can_pull

    async def initialize(self) -> None:
        params = messages.initialize(self._root, self._setup.options, pushes=self.recipe.ask is None)
        with self._awaiting_answer():
            offered = (await self.connection.request("initialize", params))["capabilities"]
            self._diagnostics.can_pull |= offered.get("diagnosticProvider") not in (None, False)
        self.connection.notify("initialized", {})

    async def catch_up(
        self, *, created: list[Path], changed: list[Path], deleted: list[Path], sparing: Collection[Path]
    ) -> None:
        """Brings the server up to date with the disk, but for the texts of the files in `sparing`."""
        documents = self.documents
        changed = [path for path in changed if path not in sparing]
        news = [*created, *changed, *deleted]
        flashed = [
            path for path in news if self.recipe.rereads_late and path.suffix in self.recipe.language_ids
        ]
        # Open files are read again whatever is reported, as they may be ignored or outside the project.
        texts = await read_sources([path for path in {*documents.open, *flashed} if path not in sparing])
        for path, text in texts.items():
            if path not in documents.open:
                documents.flash(path, text or "")
            elif text is None:
                documents.close(path)
                documents.invalidate(path)
            else:
                documents.change(path, text)
        for path in news:
            documents.invalidate(path)
        if news:
            events = messages.files_changed(created, changed, deleted)
            self.connection.notify("workspace/didChangeWatchedFiles", events)
        if self.recipe.forget:
            for path in deleted:
                await self.recipe.forget(self.connection, path)

    async def open(self, paths: Sequence[Path]) -> list[Document]:
        """Opens those that can be read as source files."""
        texts = await read_sources([path for path in paths if path not in self.documents.open])
        texts |= {path: self.documents.open[path].text for path in paths if path not in texts}
        # The open ones go first, so that they are not closed to make room for the others.
        ordered = sorted(paths, key=lambda path: path not in self.documents.open)
        return [self.documents.use(path, text) for path in ordered if (text := texts[path]) is not None]

    async def verdicts(self, documents: Sequence[Document], *, reuse: bool = False) -> dict[Path, Verdict]:
        """With `reuse`, it does not ask again what the server has answered since the last change."""
        known = self.documents.verdicts if reuse else {}
        found = {each.path: known[each.path] for each in documents if each.path in known}

        async def ask(document: Document) -> None:
            try:
                with self._awaiting_answer():
                    await self._loaded()
                    found[document.path] = await self._diagnostics.verdict(document)
            except Failure as failure:
                found[document.path] = Verdict(gap=self._with_advice(str(failure)), answered=False)

        async with anyio.create_task_group() as tasks:
            for document in documents:
                if document.path not in found:
                    tasks.start_soon(ask, document)
        if self.connection.lost:
            raise Failure(self.connection.lost)
        return found

    async def locate(self, method: str, document: Document, line: int, column: int) -> list[Location]:
        """The answer to `textDocument/definition` or `textDocument/references`."""
        units = to_units(line_at(document.text.split("\n"), line - 1), column)
        params = messages.at(document.path, messages.Position(line - 1, units))
        with self._awaiting_answer():
            await self._loaded()
            answer = await self.connection.request(
                method, params | {"context": {"includeDeclaration": False}}
            )
            places = messages.locations(answer, MAX_LOCATIONS)
        return await anyio.to_thread.run_sync(_quoted, places)

    async def _loaded(self) -> None:
        await self.connection.until(lambda: not self._loading)
        if self._load_failed:  # It would go on to find no error anywhere.
            raise Failure(f"{self.connection.name} could not load the project")

    @contextmanager
    def _awaiting_answer(self) -> Iterator[None]:
        try:
            with anyio.fail_after(ANSWER_SECONDS):
                yield
        except TimeoutError:
            self.connection.abandon(f"gave no answer in {ANSWER_SECONDS:g} s")
            raise Failure(str(self.connection.lost)) from None
        except Failure:
            raise
        except Exception as error:
            raise Failure(f"{self.connection.name} gave an answer of the wrong shape") from error

    def _on_registration(self, params: Json) -> None:
        if any(each["method"] == "textDocument/diagnostic" for each in params["registrations"]):
            self._diagnostics.can_pull = True

    def _on_status(self, params: Json) -> None:
        self._loading = not params["quiescent"]
        self._load_failed = params["health"] == "error"
        warns = params["health"] == "warning"
        self._diagnostics.warning = self._with_advice(brief(params["message"])) if warns else None

    def _with_advice(self, trouble: str) -> str:
        return "; ".join(filter(None, (trouble, self.recipe.load_advice)))

    def _setting(self, item: Json) -> Any:
        value: Any = self._setup.settings
        for key in filter(None, (item.get("section") or "").split(".")):
            value = value.get(key, {})
        return value


def _quoted(places: list[tuple[Path, messages.Position]]) -> list[Location]:
    """Reads each file once, for the text of the lines and their columns in characters."""
    found = []
    for path, group in itertools.groupby(sorted(set(places)), key=lambda place: place[0]):
        path = path.resolve()
        lines = (source_or_none(path) or "").split("\n")
        for _, position in group:
            text = line_at(lines, position.line)
            found.append(
                Location(
                    path,
                    position.line + 1,
                    to_column(text, position.character),
                    text.strip()[:MAX_QUOTED_CHARS],
                )
            )
    return found

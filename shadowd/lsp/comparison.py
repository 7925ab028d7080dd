"""What a server says after some edits that it did not say before them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from shadowd.lsp.problems import FileReport, introduced
from shadowd.lsp.sources import read_sources

if TYPE_CHECKING:
    from shadowd.lsp.client import LanguageClient


class Comparison:
    """The errors before some edits and after. The edits are on disk already, so no write waits for this.

    A file with no errors now needs no comparing. For the others the earlier report is usually at hand.
    If it is not, the server is shown the old texts for a moment.
    """

    def __init__(self, client: "LanguageClient", old: Mapping[Path, str], new: Mapping[Path, str]) -> None:
        self._client, self._old, self._new = client, old, new
        documents = client.documents
        untouched = all(path in documents.open and documents.open[path].text == old[path] for path in new)
        self._before = dict(documents.reports) if untouched else {}
        self._before |= {path: FileReport() for path in new if not old[path]}
        if client.can_pull:  # pyright looks at a file's users again when it changes, not when it opens.
            self._send_texts({path: old[path] for path in new})
        self._send_texts(new)
        for path in new:  # A read may have opened it with the new text already.
            documents.invalidate(path)

    @classmethod
    async def begin(cls, client: "LanguageClient", old: Mapping[Path, str]) -> "Comparison":
        texts = await read_sources(list(old))
        for path in old:
            if texts[path] is None and path in client.documents.open:
                client.documents.close(path)
        return cls(client, old, {path: text for path, text in texts.items() if text is not None})

    async def new_errors(self, paths: Sequence[Path]) -> dict[Path, FileReport]:
        """For as many files as can be open beside the edited ones."""
        self._send_texts(self._new)  # Which keeps them from being closed to make room.
        documents = await self._client.open(paths)
        after = await self._client.reports(documents, reuse=True)
        if unknown := [
            each for each in documents if after[each.path].errors and each.path not in self._before
        ]:
            current = self._client.documents.reports
            self._send_texts({path: self._old[path] for path in self._new})
            self._before |= await self._client.reports(unknown)
            self._send_texts(self._new)
            self._client.documents.reports = current
        return {each.path: self._difference(each.path, each.text, after[each.path]) for each in documents}

    def _difference(self, path: Path, text: str, after: FileReport) -> FileReport:
        before = self._before.get(path, FileReport())
        if not before.answered:
            return before
        return replace(after, errors=introduced(before.errors, self._old.get(path, text), after.errors, text))

    def _send_texts(self, texts: Mapping[Path, str]) -> None:
        for path, text in texts.items():
            self._client.documents.change(path, text)
            self._client.documents.use(path, text)

"""What is said to a server, and what its answers mean.

Only this module imports lsprotocol, which takes half a second, so the pool first imports it in a thread.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote_to_bytes, urlsplit

from lsprotocol import converters
from lsprotocol import types as lsp

from shadowd import __version__
from shadowd.jsonbytes import Json

_converter = converters.get_converter()


@dataclass(frozen=True, order=True)
class LspPosition:
    """A position as a server counts it: from 0, and in UTF-16 code units."""

    line: int
    character: int


def _json(value: object) -> Json:
    return dict(_converter.unstructure(value))


def _capabilities(pushes: bool) -> Json:
    # Without related information, a server adds it to the message.
    pushed = lsp.PublishDiagnosticsClientCapabilities(version_support=True, related_information=True)
    return _json(
        lsp.ClientCapabilities(
            workspace=lsp.WorkspaceClientCapabilities(
                configuration=True,
                workspace_folders=True,
                did_change_watched_files=lsp.DidChangeWatchedFilesClientCapabilities(True),
            ),
            text_document=lsp.TextDocumentClientCapabilities(
                diagnostic=lsp.DiagnosticClientCapabilities(dynamic_registration=True),
                publish_diagnostics=pushed if pushes else None,
            ),
            experimental={"serverStatusNotification": True},
        )
    )


# Converting a type for the first time is slow too, and belongs in that thread.
_CAPABILITIES = {pushes: _capabilities(pushes) for pushes in (True, False)}


def initialize(root: Path, options: Json, *, pushes: bool) -> Json:
    return {
        "processId": None,  # A keeper ends the server with us.
        "clientInfo": _json(lsp.ClientInfo("shadow", __version__)),
        "rootUri": root.as_uri(),
        "workspaceFolders": folders(root),
        "capabilities": _CAPABILITIES[pushes],
        "initializationOptions": options,
    }


def folders(root: Path) -> list[Json]:
    return [_json(lsp.WorkspaceFolder(root.as_uri(), root.name))]


def did_open(path: Path, language_id: str, version: int, text: str) -> Json:
    return _json(
        lsp.DidOpenTextDocumentParams(lsp.TextDocumentItem(path.as_uri(), language_id, version, text))
    )


def did_change(path: Path, version: int, text: str) -> Json:
    document = lsp.VersionedTextDocumentIdentifier(version, path.as_uri())
    return _json(
        lsp.DidChangeTextDocumentParams(document, [lsp.TextDocumentContentChangeWholeDocument(text)])
    )


def about(path: Path) -> Json:
    return {"textDocument": _json(lsp.TextDocumentIdentifier(path.as_uri()))}


def at(path: Path, place: LspPosition) -> Json:
    return about(path) | {"position": _json(lsp.Position(place.line, place.character))}


def files_changed(created: list[Path], changed: list[Path], deleted: list[Path]) -> Json:
    kinds = lsp.FileChangeType
    groups = {kinds.Created: created, kinds.Changed: changed, kinds.Deleted: deleted}
    events = [lsp.FileEvent(path.as_uri(), kind) for kind, paths in groups.items() for path in paths]
    return _json(lsp.DidChangeWatchedFilesParams(events))


def path_of(uri: str) -> Path:
    return Path(os.fsdecode(unquote_to_bytes(urlsplit(uri).path)))


def is_error(diagnostic: Json) -> bool:
    return diagnostic.get("severity") in (lsp.DiagnosticSeverity.Error, None)


def position(value: Any) -> LspPosition:
    checked = _converter.structure(value, lsp.Position)
    return LspPosition(checked.line, checked.character)


def locations(result: Any, limit: int) -> list[tuple[Path, LspPosition]]:
    """The files' places in an answer, which may be nothing, one location, or a list of them or of links."""
    found = []
    for item in [result] if isinstance(result, dict) else (result or [])[:limit]:
        uri, span = item.get("uri") or item["targetUri"], item.get("range") or item["targetSelectionRange"]
        if uri.startswith("file:"):
            found.append((path_of(uri), position(span["start"])))
    return found


def text_edits(result: Any) -> dict[Path, list[tuple[LspPosition, LspPosition, str]]] | None:
    """Each file's replacements in a workspace edit. None if it also moves or makes files."""
    edits = dict(result.get("changes") or {})
    for change in result.get("documentChanges") or ():
        if "kind" in change:
            return None
        edits.setdefault(change["textDocument"]["uri"], []).extend(change["edits"])
    return {
        path_of(uri).resolve(): [
            (position(each["range"]["start"]), position(each["range"]["end"]), str(each["newText"]))
            for each in replacements
        ]
        for uri, replacements in edits.items()
    }

"""The source of a definition, cut to a size that is worth showing. Runs in workers."""

from pathlib import Path

from shadowd.index.outline import outline
from shadowd.lsp.sources import source_or_none

MAX_LINE_CHARS = 200


def bodies(places: list[tuple[Path, int]], max_lines: int) -> list[str | None]:
    """For each file and line, the definition whose name is there."""
    return [_body(path, line, max_lines) for path, line in places]


def _body(path: Path, line: int, max_lines: int) -> str | None:
    parsed = outline(path.name, source_or_none(path) or "")
    ends = [each.byte_range[1] for each in parsed.definitions if each.line == line] if parsed else []
    if not (parsed and ends):
        return None
    lines = parsed.source[: max(ends)].decode().rstrip().split("\n")[line - 1 :]
    shown = lines[:max_lines]
    numbered = [
        f"{at}\t{text[:MAX_LINE_CHARS]}{'…' * (len(text) > MAX_LINE_CHARS)}"
        for at, text in enumerate(shown, line)
    ]
    if len(lines) > max_lines:
        numbered.append(f"(It goes on to line {line + len(lines) - 1}.)")
    return "\n".join(numbered)

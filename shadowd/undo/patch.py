"""Changes as text: a diff for reading, and a patch in git's format. This runs in a worker."""

import base64
import hashlib
import re
import stat
import string
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

from shadowd.errors import Failure
from shadowd.files.diffs import LineDiff
from shadowd.files.text import decode, is_binary, is_utf8, split_lines
from shadowd.store.file_states import Change, Changes, FileState, is_folder
from shadowd.undo.contents import Contents, version_of

MAX_DIFF_CHARS = 1 << 20
MAX_TOTAL_CHARS = 48 << 20
_BINARY_LINE_LENGTHS = string.ascii_uppercase + string.ascii_lowercase  # The letters for 1 to 52 bytes.


@dataclass(frozen=True)
class _Side:
    """A file or symlink before or after a change."""

    data: bytes  # With any credential redacted.
    mode: int | None

    @property
    def git_mode(self) -> str:
        mode = self.mode or stat.S_IFREG
        return "120000" if stat.S_ISLNK(mode) else "100755" if mode & stat.S_IXUSR else "100644"


def file_diff(path: str, old: str | None, new: str | None) -> str:
    """A unified diff for a person, with line endings as they are in the file."""
    names = ("/dev/null" if side is None else path for side in (old, new))
    diff = "".join(LineDiff(old or "", new or "").unified(*names))
    if len(diff) <= MAX_DIFF_CHARS:
        return diff
    cut = diff.rfind("\n", 0, MAX_DIFF_CHARS) + 1
    # With the hash, two diffs that differ only in what is left out are still not equal.
    digest = version_of(diff.encode(errors="surrogatepass"))[:16]
    return f"{diff[:cut]}[… {len(diff) - cut:,} more characters not shown; the diff's hash is {digest}]\n"


def render(contents: Contents, changes: Changes, root: str | None) -> dict[str, tuple[str, str | None]]:
    """Each path's diff and, given the project's root, its patch."""
    renames = _renames(changes, root) if root else {}
    old_names, texts, total = set(renames.values()), {}, 0
    for path, runs in changes.items():
        sides = [(_side(contents, change.before), _side(contents, change.after)) for change in runs]
        diff = "".join(_readable(path, old, new) for old, new in sides)
        if root is None:
            patch = None
        elif path in renames:
            old, new = _name(renames[path], root), _name(path, root)
            header = f"diff --git {_quoted('a/' + old)} {_quoted('b/' + new)}\nsimilarity index 100%\n"
            patch = f"{header}rename from {_quoted(old)}\nrename to {_quoted(new)}\n"
        elif not path.startswith(root):
            patch = diff
        else:
            patch = "" if path in old_names else "".join(_patch(_name(path, root), *each) for each in sides)
        texts[path] = diff, patch
        if (total := total + len(diff) + len(patch or "")) > MAX_TOTAL_CHARS:
            raise Failure(
                f"The diff is over {MAX_TOTAL_CHARS >> 20} MB. `shadow undo --dry-run` lists its files."
            )
    return texts


def _side(contents: Contents, state: FileState | None) -> _Side | None:
    if state is None or is_folder(state):
        return None
    if (data := contents.redacted(state.version)) is None:
        raise Failure(f"The kept copy {contents.folder / state.version} is missing or damaged.", "io_error")
    return _Side(data, state.mode)


def _readable(path: str, old: _Side | None, new: _Side | None) -> str:
    if old is None and new is None:
        return f"The folder {path} was made or removed, or has another mode.\n"
    mode = ""
    if old and new and old.mode and new.mode and old.mode != new.mode:
        mode = f"The mode of {path} went from {stat.filemode(old.mode)} to {stat.filemode(new.mode)}.\n"
        if old.data == new.data:
            return mode
    if any(side and is_binary(side.data) for side in (old, new)):
        fate = "changed" if old and new else "deleted" if old else "created"
        return f"{mode}The binary file {path} was {fate}.\n"
    return mode + file_diff(path, decode(old.data) if old else None, decode(new.data) if new else None)


def _patch(name: str, old: _Side | None, new: _Side | None) -> str:
    """What git cannot express, or only as a binary patch, is also said in comments."""
    if old and new and stat.S_ISLNK(old.mode or 0) != stat.S_ISLNK(new.mode or 0):
        return _patch(name, old, None) + _patch(name, None, new)
    before, after = old.data if old else b"", new.data if new else b""
    if old and new:
        modes = f"old mode {old.git_mode}\nnew mode {new.git_mode}\n" * (old.git_mode != new.git_mode)
    else:
        modes = (
            f"deleted file mode {old.git_mode}\n" if old else f"new file mode {new.git_mode}\n" if new else ""
        )
    if before == after and not modes:
        return _comment(_readable(name, old, new))
    a, b = _quoted(f"a/{name}"), _quoted(f"b/{name}")
    header = f"diff --git {a} {b}\n{modes}"
    index = f"index {_blob_id(old)}..{_blob_id(new)}\n"
    if before == after:
        return header if old and new else header + index
    if all(is_utf8(data) and b"\0" not in data for data in (before, after)):
        # A tab ends a name that has spaces in it.
        names = (text + "\t" * (" " in name) if side else "/dev/null" for text, side in ((a, old), (b, new)))
        return header + "".join(LineDiff(before.decode(), after.decode()).unified(*names))
    binary = "".join(line for data in (after, before) for line in _literal(data))
    return f"{_comment(_readable(name, old, new))}{header}{index}GIT binary patch\n{binary}"


def _renames(changes: Changes, root: str) -> dict[str, str]:
    """The old path of each file that was moved without a change, by its new one."""
    single: dict[str, Change] = {
        p: runs[0] for p, runs in changes.items() if len(runs) == 1 and p.startswith(root)
    }
    deleted = {
        each.before: path
        for path, each in single.items()
        if each.before and each.before.version and not each.after
    }
    return {
        path: deleted.pop(each.after)
        for path, each in single.items()
        if not each.before and each.after in deleted
    }


def _name(path: str, root: str) -> str:
    return path.removeprefix(root)


def _quoted(name: str) -> str:
    """Git quotes a name as C does. Surrogates stand for bytes that are not UTF-8."""
    escaped = re.sub(r'["\\\0-\x1f\x7f\udc80-\udcff]', lambda found: f"\\{ord(found[0]) & 0xFF:03o}", name)
    return name if escaped == name else f'"{escaped}"'


def _comment(text: str) -> str:
    return "".join(f"# {line}" for line in split_lines(text))


def _blob_id(side: _Side | None) -> str:
    if side is None:
        return "0" * 40
    return hashlib.sha1(b"blob %d\0%b" % (len(side.data), side.data), usedforsecurity=False).hexdigest()


def _literal(data: bytes) -> Iterator[str]:
    yield f"literal {len(data)}\n"
    packed, width = zlib.compress(data), len(_BINARY_LINE_LENGTHS)
    for start in range(0, len(packed), width):
        chunk = packed[start : start + width]
        yield f"{_BINARY_LINE_LENGTHS[len(chunk) - 1]}{base64.b85encode(chunk, pad=True).decode()}\n"
    yield "\n"

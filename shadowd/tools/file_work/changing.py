"""A Write or Edit in two halves: `plan` works it out, and `commit` does exactly that or nothing."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from shadowd.errors import Failure
from shadowd.files import swap
from shadowd.files.diffs import LineDiff
from shadowd.files.document import Document
from shadowd.files.regular import no_such_file, open_regular, read_up_to, require_writable
from shadowd.files.text import decode, is_binary, with_newlines
from shadowd.redaction import REDACTED
from shadowd.store.entries import FileView
from shadowd.store.versions import SeenFile
from shadowd.tools.file_work.job import MAX_INLINE_BYTES, Job, numbered
from shadowd.tools.file_work.replacing import Replacement, apply_all
from shadowd.undo.contents import MAX_HASHED_BYTES, version_of
from shadowd.undo.restore import file_diff

MAX_STALE_DIFF_LINES = 200
MAX_REPORT_LINES = 400
MAX_INLINE_REPLACEMENTS = 8

Wanted = str | tuple[Replacement, ...]  # A Write's content, or an Edit's replacements.


@dataclass(frozen=True)
class Plan:
    """Small, whatever the file's size: the bytes themselves wait among the kept versions."""

    before: str | None
    after: str
    whole: bool  # The model will know all of the new version.
    report: str
    diff: str | None
    heavy: bool


class ChangedSinceSeen(Failure):
    """`view` is set if the message has the whole diff, which brings the model up to date."""

    view: FileView | None = None


def plan(job: Job, wanted: Wanted, with_diff: bool, keep: bool) -> Plan:
    if len(wanted) > (MAX_INLINE_BYTES if isinstance(wanted, str) else MAX_INLINE_REPLACEMENTS):
        job.require_worker()
    old = _load(job)
    if isinstance(wanted, str):
        new, whole = _written(job, old, wanted), True
        lines = wanted.count("\n") + (wanted[-1:] not in ("", "\n"))
        report = f"{'Created' if old is None else 'Wrote'} {job.name} ({lines} line{'s' * (lines != 1)})."
    else:
        before, whole = _editable(job, old)
        after = apply_all(job, before, wanted)
        new, report = after.data, _edit_report(job, before.text, after.text)
    if new == old:
        report = f"{job.name} is unchanged: it already had this content."
    _check_result(job, old or b"", new)
    diff = (
        file_diff(str(job.path), old if old is None else _shown(job, old), _shown(job, new))
        if with_diff
        else None
    )
    name = job.contents.keep if keep else version_of
    heavy = len(old or b"") + len(new) > 2 * MAX_INLINE_BYTES
    return Plan(None if old is None else name(old), name(new), whole, report, diff, heavy)


def commit(job: Job, before: str | None, after: str, umask: int) -> None:
    new = job.contents.exact(after)
    if before is None:
        swap.create(job.path, new, umask)
    else:
        job.contents.sync(before)
        via = None if job.contents.count_secrets(new) else job.contents.folder
        swap.replace(job.path, job.contents.exact(before), new, via)


def _load(job: Job) -> bytes | None:
    try:
        with open_regular(job.path) as file:
            data = read_up_to(file, job.size_limit(MAX_HASHED_BYTES))
    except FileNotFoundError:
        return None
    except NotADirectoryError:
        blocker = next(parent for parent in job.path.parents if os.path.exists(parent))
        raise Failure(f"{blocker} is a file, so nothing can be inside it. Choose another path.") from None
    job.require_worker_unless_plain(data)
    if data is None:
        raise Failure(f"{job.name} is over {MAX_HASHED_BYTES >> 20} MB. Change it with a command in Bash.")
    require_writable(job.path)
    return data


def _written(job: Job, old: bytes | None, content: str) -> bytes:
    if not old:
        return content.encode()
    if not _up_to_date(job, old).whole:
        raise Failure(
            f"You have not seen all of {job.name}, and Write would replace all of it. "
            "Read the rest first, or use Edit, which is the only way if a line was cut."
        )
    if is_binary(old):
        return content.encode()
    document = Document(old)
    if document.encoding.bom:
        content = content.removeprefix("\ufeff")
    if "\r\n" in content:  # It has chosen its line endings.
        return document.encoding.bom + document.encode(content)
    return document.replace([(0, len(document.text))], content).data


def _editable(job: Job, old: bytes | None) -> tuple[Document, bool]:
    if old is None:
        job.require_worker()
        raise Failure(f"{no_such_file(job.path)}\nTo create a file, use Write.")
    if is_binary(old):
        raise Failure(f"{job.name} is a binary file. Change it with a command in Bash.")
    whole = _up_to_date(job, old).whole
    return Document(old), whole


def _up_to_date(job: Job, data: bytes) -> SeenFile:
    if job.seen is None:
        raise Failure(f"You have not read {job.name}. Read it first, then try again.")
    if job.seen.version != version_of(data):
        job.require_worker()
        raise _changed_since(job, job.seen, data)
    return job.seen


def _changed_since(job: Job, seen: SeenFile, data: bytes) -> ChangedSinceSeen:
    problem = f"{job.name} has changed since you saw it, so nothing was written."
    then = job.contents.text(seen.version)
    if then is None or is_binary(data):
        return ChangedSinceSeen(f"{problem} Read it again.")
    diff = LineDiff(with_newlines(then), with_newlines(_shown(job, data)))
    lines = list(islice(diff.unified("seen", "now"), MAX_STALE_DIFF_LINES + 1))
    changes = "".join(lines) if diff.blocks else "Only its line endings, encoding or a hidden value differ."
    message = f"{problem} Try again with this in mind:\n{changes}"
    if len(lines) <= MAX_STALE_DIFF_LINES and len(message) <= job.cap:
        failure = ChangedSinceSeen(message)
        failure.view = FileView(path=str(job.path), version=job.contents.keep(data), whole=seen.whole)
        return failure
    message = f"{problem} Read it again: this is only the start of the diff.\n"
    for line in lines[:MAX_STALE_DIFF_LINES]:
        if len(message) + len(line) > job.cap:
            break
        message += line
    return ChangedSinceSeen(message)


def _check_result(job: Job, old: bytes, new: bytes) -> None:
    if len(new) > MAX_HASHED_BYTES:
        raise Failure(f"{job.name} would be over {MAX_HASHED_BYTES >> 20} MB. Use a command in Bash.")
    if job.contents.count_secrets(new) < job.contents.count_secrets(old):
        raise Failure(
            f"Nothing was written: this would remove a credential from {job.name}. You see it as {REDACTED}, "
            "and no copy of it is kept for undo. Use Edit on the text around it, or ask the user."
        )


def _shown(job: Job, data: bytes) -> str:
    return job.redactor.text(decode(data))


def _edit_report(job: Job, old: str, new: str) -> str:
    diff = LineDiff(old, new)
    rows = list(islice(_changed_rows(job, diff), MAX_REPORT_LINES + 1))
    if len(rows) > MAX_REPORT_LINES:
        rows[-1] = "(Further changes are not shown.)"
    return "\n".join([f"Edited {job.name} ({diff.counts}).", *rows])


def _changed_rows(job: Job, diff: LineDiff) -> Iterator[str]:
    for count, hunk in enumerate(diff.hunks()):
        if count:
            yield "     …"
        shown = diff.with_context(hunk)
        for at in range(shown.new_start, shown.new_end):
            yield numbered(at + 1, job.cleaned(diff.new[at]))

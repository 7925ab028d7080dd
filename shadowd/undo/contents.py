"""The versions of files that a chat has seen or changed, kept by content hash.

The endpoint's credential is never written. A marker with its hash takes its place, and it is put back from
the user's file, which still holds it.
"""

import hashlib
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from shadowd.config.folders import make_private
from shadowd.errors import Failure
from shadowd.files.atomic import sync_path, write_atomic, write_new
from shadowd.files.text import decode
from shadowd.redaction import REDACTED, Redactor

MAX_HASHED_BYTES = 128 << 20  # Also the largest file that can be changed.

_SECRET_CODECS = ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")
_MARKER = re.compile(rb"\0secret:(utf-[-\w]+):(\d+):(\d+):([0-9a-f]{64})\0")


def version_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def stamp_of(status: os.stat_result) -> str:
    """Stands for the version of a file that is too large to hash."""
    return f"stat-{status.st_dev}-{status.st_ino}-{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"


@dataclass(frozen=True)
class Contents:
    chat_folder: Path
    redactor: Redactor = field(default_factory=Redactor)

    @property
    def folder(self) -> Path:
        return self.chat_folder / "versions"

    def keep(self, data: bytes) -> str:
        version = version_of(data)
        for codec, secret in self._secrets_in(data):
            marker = f"\0secret:{codec}:{secret[0]}:{len(secret)}:{version_of(secret)}\0"
            data = data.replace(secret, marker.encode())
        path = make_private(self.folder) / version
        try:
            write_new(path, data)  # Nothing refers to it until this returns, so a crash does no harm.
        except FileExistsError:
            if self._stored(version) != data:
                write_atomic(path, data, sync=False)
        return version

    def sync(self, version: str) -> None:
        sync_path(self.folder / version)
        sync_path(self.folder)

    def count_secrets(self, data: bytes) -> int:
        # In wide text the other byte order can match too, one byte off, so the forms are not added up.
        counts = [
            [data.count(text.encode(codec)) for codec in _SECRET_CODECS] for text in self.redactor.secrets
        ]
        return sum(map(max, counts))

    def exact(self, version: str, source: bytes = b"") -> bytes:
        """The very bytes. A credential that was cut out comes from the redactor, or else from `source`."""
        data = self._stored(version)
        if data is not None and version_of(data) != version:
            known = [secret.encode(codec) for secret in self.redactor.secrets for codec in _SECRET_CODECS]
            for marker in {match[0]: match for match in _MARKER.finditer(data)}.values():
                data = data.replace(marker[0], _find_secret(marker, [*known, source]) or marker[0])
            if version_of(data) != version:
                data = None
        if data is None:
            raise Failure(f"The kept copy {self.folder / version} is missing or damaged.", "io_error")
        return data

    def text(self, version: str) -> str | None:
        """Decoded and redacted, or None if that version was not kept."""
        data = self._stored(version)
        if data is None:
            return None
        return self.redactor.text(decode(_MARKER.sub(lambda m: REDACTED.encode(m[1].decode()), data)))

    def _stored(self, version: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return (self.folder / version).read_bytes()
        return None

    def _secrets_in(self, data: bytes) -> list[tuple[str, bytes]]:
        forms = [(codec, text.encode(codec)) for text in self.redactor.secrets for codec in _SECRET_CODECS]
        return [(codec, secret) for codec, secret in forms if secret in data]


def _find_secret(marker: re.Match[bytes], sources: Iterable[bytes]) -> bytes | None:
    first_byte, length, digest = int(marker[2]), int(marker[3]), marker[4].decode()
    for source in sources:
        start = -1
        while (start := source.find(first_byte, start + 1)) >= 0:
            if version_of(source[start : start + length]) == digest:
                return source[start : start + length]
    return None

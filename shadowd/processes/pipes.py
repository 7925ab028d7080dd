"""A file descriptor as a byte stream whose reads and writes can be cancelled."""

import os

import anyio
import anyio.lowlevel
from anyio.abc import ByteStream

CHUNK_BYTES = 64 * 1024


class Pipe(ByteStream):
    """Owns one end of a pipe or socket."""

    def __init__(self, fd: int) -> None:
        os.set_blocking(fd, False)
        self._fd = fd

    def fileno(self) -> int:
        if self._fd < 0:
            raise anyio.ClosedResourceError
        return self._fd

    def receive_nowait(self, max_bytes: int = CHUNK_BYTES) -> bytes:
        """What has arrived so far, which may be nothing. Raises `EndOfStream` at the end."""
        try:
            data = os.read(self.fileno(), max_bytes)
        except BlockingIOError:
            return b""
        except ConnectionError:
            raise anyio.EndOfStream from None
        if not data:
            raise anyio.EndOfStream
        return data

    def last_line(self) -> str:
        """The last line that has arrived, which on a stderr is why the writer failed. It may be empty."""
        try:
            return self.receive_nowait().decode(errors="replace").strip().rpartition("\n")[2]
        except (anyio.EndOfStream, anyio.ClosedResourceError):
            return ""

    async def receive(self, max_bytes: int = CHUNK_BYTES) -> bytes:
        await anyio.lowlevel.checkpoint()
        while not (data := self.receive_nowait(max_bytes)):
            await anyio.wait_readable(self.fileno())
        return data

    def send_nowait(self, data: bytes | memoryview) -> int:
        """How many bytes there was room for."""
        try:
            return os.write(self.fileno(), data)
        except BlockingIOError:
            return 0
        except OSError as error:
            raise anyio.BrokenResourceError from error

    async def send(self, item: bytes) -> None:
        await anyio.lowlevel.checkpoint_if_cancelled()
        rest = memoryview(item)
        while rest := rest[self.send_nowait(rest) :]:
            await anyio.wait_writable(self.fileno())

    def close(self) -> None:
        if self._fd >= 0:
            anyio.notify_closing(self._fd)
            os.close(self._fd)
            self._fd = -1

    async def aclose(self) -> None:
        self.close()

    send_eof = aclose

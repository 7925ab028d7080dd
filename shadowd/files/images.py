"""Telling images by their content, and refusing those that the API would.

A refused image would be sent again with every request, so a chat that holds one is lost.
"""

import re
import struct
import zlib
from collections.abc import Callable
from dataclasses import dataclass

from shadowd.errors import Failure

MAX_IMAGE_BYTES = 3_932_160  # 5 MiB in base64.
MAX_SIDE_PIXELS = 8000

_JPEG_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


@dataclass(frozen=True)
class Image:
    media_type: str
    width: int
    height: int


def image_type(head: bytes) -> str | None:
    """The media type that a file's first bytes announce."""
    return next((kind for kind, (signature, _) in _FORMATS.items() if re.match(signature, head)), None)


def check_image_size(size: int) -> None:
    if size > MAX_IMAGE_BYTES:
        raise Failure(f"The image is {size:,} bytes, and the limit is {MAX_IMAGE_BYTES:,}. Scale it down.")


def inspect_image(data: bytes) -> Image:
    media_type = image_type(data)
    if media_type is None:
        raise Failure("The image is not a PNG, JPEG, GIF or WebP. Convert it to one of those.")
    check_image_size(len(data))
    try:
        width, height = _FORMATS[media_type][1](data)
        _require(width > 0 and height > 0)
    except (ValueError, IndexError, struct.error):
        raise Failure(f"The image ({media_type}) is truncated or damaged. Make it again.") from None
    if max(width, height) > MAX_SIDE_PIXELS:
        raise Failure(
            f"The image is {width}x{height} pixels, and the limit is {MAX_SIDE_PIXELS} a side. Scale it down."
        )
    return Image(media_type, width, height)


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError


def _png(data: bytes) -> tuple[int, int]:
    kinds: set[bytes] = set()
    position = 8
    while b"IEND" not in kinds:
        length, kind = struct.unpack_from(">I4s", data, position)
        end = position + 8 + length
        _require((zlib.crc32(data[position + 4 : end]),) == struct.unpack_from(">I", data, end))
        kinds.add(kind)
        position = end + 4
    _require(data[12:16] == b"IHDR" and b"IDAT" in kinds)
    return struct.unpack_from(">II", data, 16)


def _jpeg(data: bytes) -> tuple[int, int]:
    width = height = 0
    position = 2
    while (marker := data[position + 1]) != 0xDA:  # Up to the first scan.
        _require(data[position] == 0xFF)
        if marker in _JPEG_FRAMES:
            height, width = struct.unpack_from(">HH", data, position + 5)
        position += 1 if marker == 0xFF else 2 + struct.unpack_from(">H", data, position + 2)[0]
    data.index(b"\xff\xd9", position)
    return width, height


def _gif(data: bytes) -> tuple[int, int]:
    def palette_size(flags: int) -> int:
        return 6 << (flags & 7) if flags & 0x80 else 0

    frames = 0
    position = 13 + palette_size(data[10])
    while (introducer := data[position]) != ord(";"):
        _require(introducer in b",!")
        frames += introducer == ord(",")
        position += 11 + palette_size(data[position + 9]) if introducer == ord(",") else 2
        while data[position]:
            position += 1 + data[position]
        position += 1
    _require(frames > 0)
    return struct.unpack_from("<HH", data, 6)


def _webp(data: bytes) -> tuple[int, int]:
    size, kind, first_chunk = struct.unpack_from("<I4x4sI", data, 4)
    _require(first_chunk + 20 <= size + 8 <= len(data))
    if kind == b"VP8X":
        _require(size > 22)  # More than this header.
        return int.from_bytes(data[24:27], "little") + 1, int.from_bytes(data[27:30], "little") + 1
    if kind == b"VP8L":
        signature, bits = struct.unpack_from("<BI", data, 20)
        _require(signature == 0x2F)
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    signature, width, height = struct.unpack_from("<3sHH", data, 23)
    _require(kind == b"VP8 " and signature == b"\x9d\x01\x2a")
    return width & 0x3FFF, height & 0x3FFF


_FORMATS: dict[str, tuple[bytes, Callable[[bytes], tuple[int, int]]]] = {
    "image/png": (rb"\x89PNG\r\n\x1a\n", _png),
    "image/jpeg": (rb"\xff\xd8\xff", _jpeg),
    "image/gif": (rb"GIF8[79]a", _gif),
    "image/webp": (rb"(?s)RIFF....WEBP", _webp),
}

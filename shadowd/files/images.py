"""Telling images by their content, and scaling down or refusing those that the API would not take.

A refused image would be sent again with every request, so a chat that holds one is lost.
"""

import io
import re
import zlib
from base64 import b64decode, b64encode
from contextlib import suppress
from typing import NamedTuple

from shadowd.errors import Failure
from shadowd.jsonbytes import Json

MAX_IMAGE_BYTES = 3_932_160  # 5 MiB in base64.
MAX_SIDE_PIXELS = 8000
MAX_SCALABLE_BYTES = 64 << 20
MAX_SCALABLE_PIXELS = 120_000_000  # Each takes four bytes of memory.
SCALED_SIDE_PIXELS = 2000  # Models see no more than this, and a request may hold many such images.

# Every Read asks whether its file is an image, and should not have to import Pillow for that.
_SIGNATURE = re.compile(
    rb"(?P<png>\x89PNG\r\n\x1a\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF....WEBP)", re.DOTALL
)


class Image(NamedTuple):
    """An image's format and its size in pixels."""

    media_type: str
    width: int
    height: int


class ImageTooLarge(Failure):
    """The API would refuse the image for its size alone."""


def image_type(head: bytes) -> str | None:
    """The media type that a file's first bytes announce."""
    return f"image/{found.lastgroup}" if (found := _SIGNATURE.match(head)) else None


def inspect_image(data: bytes, *, verify: bool = True) -> Image:
    """Raises Failure for an image that the API would refuse. Without `verify`, only its header is read."""
    import PIL.Image

    media_type = image_type(data)
    if media_type is None:
        raise Failure("The image is not a PNG, JPEG, GIF or WebP. Convert it to one of those.")
    if len(data) > MAX_IMAGE_BYTES:
        raise ImageTooLarge(
            f"The image is {len(data):,} bytes, and the limit is {MAX_IMAGE_BYTES:,}. Scale it down."
        )
    try:
        with PIL.Image.open(io.BytesIO(data)) as image:
            width, height = image.size
            fits = max(width, height) <= MAX_SIDE_PIXELS
            if verify and fits and image.format in ("PNG", "WEBP"):  # These show damage without decoding.
                image.verify()
            elif verify and fits:
                image.draft(None, (1, 1))
                image.load()
    except PIL.Image.DecompressionBombError:
        raise ImageTooLarge(
            f"The image is far over {MAX_SIDE_PIXELS} pixels a side. Scale it down."
        ) from None
    except Exception:  # Pillow's decoders raise errors of many kinds.
        raise _damaged(data) from None
    if not fits:
        raise ImageTooLarge(
            f"The image is {width}x{height} pixels, and the limit is {MAX_SIDE_PIXELS} a side. Scale it down."
        )
    return Image(media_type, width, height)


def image_blocks(data: bytes) -> list[Json]:
    """The image as a block, scaled down and with a note if it is too large. Call it in a worker."""
    note = []
    try:
        image = inspect_image(data)
    except ImageTooLarge:
        data, (width, height) = _scaled_down(data)
        image = inspect_image(data, verify=False)
        text = f"(Scaled down from {width}x{height} to {image.width}x{image.height} pixels.)"
        note = [{"type": "text", "text": text}]
    source = {"type": "base64", "media_type": image.media_type, "data": b64encode(data).decode()}
    return [{"type": "image", "source": source}, *note]


def with_fitting_images(blocks: list[Json]) -> list[Json]:
    """A tool's result with its large images scaled down. Damaged ones stay as they are."""
    fitted = []
    for block in blocks:
        parts = [block]
        with suppress(Failure, LookupError, TypeError, ValueError):
            if block["type"] == "image":
                data = b64decode(block["source"]["data"])
                usable = image_blocks(mended := _without_bad_metadata(data))
                parts = usable if len(usable) > 1 or mended != data else parts
        fitted += parts
    return fitted


def _without_bad_metadata(data: bytes) -> bytes:
    """Viewers skip an optional chunk of a PNG whose checksum is wrong, so tools send such files unawares."""
    if image_type(data) != "image/png":
        return data
    kept, start = [data[:8]], 8
    while chunk := data[start : start + 12 + int.from_bytes(data[start : start + 4])]:
        if not chunk[4:5].islower() or zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:]):
            kept.append(chunk)
        start += len(chunk)
    return b"".join(kept)


def _scaled_down(data: bytes) -> tuple[bytes, tuple[int, int]]:
    """A PNG if that fits and the original was no JPEG, else a JPEG; and the original's size."""
    import PIL.Image
    import PIL.ImageOps

    too_large = ImageTooLarge(f"The image has over {MAX_SCALABLE_PIXELS:,} pixels. Scale it down or crop it.")
    try:
        with PIL.Image.open(io.BytesIO(data)) as original:
            size = original.size
            original.draft(None, (SCALED_SIDE_PIXELS, SCALED_SIDE_PIXELS))
            if original.width * original.height > MAX_SCALABLE_PIXELS:
                raise too_large
            image = PIL.ImageOps.exif_transpose(original)
    except (PIL.Image.DecompressionBombError, ImageTooLarge):
        raise too_large from None
    except Exception:
        raise _damaged(data) from None
    if image.mode == "I;16":  # Converting would clip its values to the first 255.
        image = image.point(lambda value: value / 256)
    image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    image.thumbnail((SCALED_SIDE_PIXELS, SCALED_SIDE_PIXELS))
    if image_type(data) != "image/jpeg":
        image.save(saved := io.BytesIO(), "png")
        if saved.tell() <= MAX_IMAGE_BYTES:
            return saved.getvalue(), size
    opaque = PIL.Image.new("RGB", image.size, "white")
    opaque.paste(image, mask=image if image.mode == "RGBA" else None)
    opaque.save(saved := io.BytesIO(), "jpeg", quality=80)  # Even noise fits at this size and quality.
    return saved.getvalue(), size


def _damaged(data: bytes) -> Failure:
    return Failure(f"The image ({image_type(data)}) is truncated or damaged. Make it again.")

"""Telling images by their content, and refusing those that the API would.

A refused image would be sent again with every request, so a chat that holds one is lost.
"""

import io
import re
from typing import NamedTuple

from shadowd.errors import Failure

MAX_IMAGE_BYTES = 3_932_160  # 5 MiB in base64.
MAX_SIDE_PIXELS = 8000

# Every Read asks whether its file is an image, and should not have to import Pillow for that.
_SIGNATURE = re.compile(
    rb"(?P<png>\x89PNG\r\n\x1a\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF....WEBP)", re.DOTALL
)


class Image(NamedTuple):
    """An image's format and its size in pixels."""

    media_type: str
    width: int
    height: int


def image_type(head: bytes) -> str | None:
    """The media type that a file's first bytes announce."""
    return f"image/{found.lastgroup}" if (found := _SIGNATURE.match(head)) else None


def check_image_size(size: int) -> None:
    if size > MAX_IMAGE_BYTES:
        raise Failure(f"The image is {size:,} bytes, and the limit is {MAX_IMAGE_BYTES:,}. Scale it down.")


def inspect_image(data: bytes, *, verify: bool = True) -> Image:
    """Raises Failure for an image that the API would refuse. Without `verify`, only its header is read."""
    import PIL.Image

    media_type = image_type(data)
    if media_type is None:
        raise Failure("The image is not a PNG, JPEG, GIF or WebP. Convert it to one of those.")
    check_image_size(len(data))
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
        raise Failure(f"The image is far over {MAX_SIDE_PIXELS} pixels a side. Scale it down.") from None
    except Exception:  # Pillow's decoders raise errors of many kinds.
        raise Failure(f"The image ({media_type}) is truncated or damaged. Make it again.") from None
    if not fits:
        raise Failure(
            f"The image is {width}x{height} pixels, and the limit is {MAX_SIDE_PIXELS} a side. Scale it down."
        )
    return Image(media_type, width, height)

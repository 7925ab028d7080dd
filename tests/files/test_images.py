import base64
import io
import random

import pytest
from PIL import Image as Pillow

from shadowd.errors import Failure
from shadowd.files.images import Image, image_blocks, inspect_image, with_fitting_images

FORMS = [
    ("png", "RGB", {}),
    ("jpeg", "RGB", {}),
    ("jpeg", "RGB", {"progressive": True}),
    ("gif", "P", {"comment": b"hello"}),
    ("webp", "RGB", {}),
    ("webp", "RGB", {"lossless": True}),
    ("webp", "RGBA", {}),
]


def picture(kind, mode="RGB", size=(31, 17), **options) -> bytes:
    Pillow.new(mode, size).save(saved := io.BytesIO(), kind, **options)
    return saved.getvalue()


@pytest.mark.parametrize(("kind", "mode", "options"), FORMS)
def test_a_whole_image_is_measured_and_a_truncated_one_refused(kind, mode, options):
    data = picture(kind, mode, **options)
    assert inspect_image(data) == Image(f"image/{kind}", 31, 17)
    for length in range(len(data) - 4):  # The last bytes of a PNG or GIF only mark its end.
        with pytest.raises(Failure):
            inspect_image(data[:length])


def test_the_limits_are_those_of_the_api():
    assert inspect_image(picture("png", size=(8000, 1))).width == 8000
    with pytest.raises(Failure, match="1x8001 pixels"):
        inspect_image(picture("png", size=(1, 8001)))
    assert inspect_image(picture("png").ljust(3_932_160, b"\0"))
    with pytest.raises(Failure, match="3,932,161 bytes"):
        inspect_image(picture("png").ljust(3_932_161, b"\0"))


def scaled(data):
    block, _note = image_blocks(data)
    data = base64.b64decode(block["source"]["data"])
    assert inspect_image(data).media_type == block["source"]["media_type"]
    return Pillow.open(io.BytesIO(data))


@pytest.mark.parametrize(
    ("kind", "mode"), [("png", "LA"), ("png", "1"), ("gif", "P"), ("jpeg", "CMYK"), ("webp", "RGBA")]
)
def test_an_image_of_any_mode_is_scaled_down(kind, mode):
    assert scaled(picture(kind, mode, (10_000, 50))).size == (2000, 10)


def test_scaling_keeps_a_photo_upright_and_deep_grey_grey():
    (exif := Pillow.Exif())[0x0112] = 6
    assert scaled(picture("jpeg", size=(10_000, 50), exif=exif)).size == (10, 2000)
    Pillow.new("I;16", (9000, 9), 0x8000).save(saved := io.BytesIO(), "png")
    assert scaled(saved.getvalue()).getpixel((0, 0)) == (128, 128, 128)


def test_even_noise_comes_to_fit():
    noise = Pillow.frombytes("RGB", (2000, 2000), random.Random(1).randbytes(12_000_000))
    noise.save(saved := io.BytesIO(), "png", compress_level=0)
    assert scaled(saved.getvalue()).format == "JPEG"


def test_a_large_image_that_is_cut_or_vast_is_refused():
    with pytest.raises(Failure, match="truncated"):
        image_blocks(picture("png", size=(9000, 90))[:-200])
    with pytest.raises(Failure, match="120,000,000 pixels"):
        image_blocks(picture("png", "1", (14_000, 14_000)))


def test_only_the_large_images_of_a_result_are_touched():
    def block(data):
        return {"type": "image", "source": {"type": "base64", "data": base64.b64encode(data).decode()}}

    others = [{"type": "text", "text": "a"}, block(picture("png")), block(b"junk"), {"type": "image"}]
    *kept, image, note = with_fitting_images([*others, block(picture("png", size=(10_000, 10)))])
    assert kept == others and "to 2000x2 " in note["text"]
    assert inspect_image(base64.b64decode(image["source"]["data"])).width == 2000

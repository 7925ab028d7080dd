import io

import pytest
from PIL import Image as Pillow

from shadowd.errors import Failure
from shadowd.files.images import Image, inspect_image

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

import os

import pytest
from PIL import Image

from shadowd.errors import Failure
from shadowd.protocol.base import Empty
from shadowd.tools.mentions import LIST_FILES, READ_FILE, FileRequest
from tests.support.commands import make_tree


async def test_what_is_listed_can_be_read(caller, project):
    odd = os.fsdecode(b"src/caf\xe9.txt")
    make_tree(project, {".gitignore": "*.log\n", "a.log": "", odd: "é\r\n".encode("utf-16")})
    paths = (await LIST_FILES.run(Empty(), caller)).paths
    assert paths == [".gitignore", "src/caf\ufffd.txt"]
    content = (await READ_FILE.run(FileRequest(path=paths[1]), caller)).content
    assert content == [{"type": "text", "text": "     1\té"}]


async def test_a_range_of_lines(caller, project):
    make_tree(project, {"a": "1\n2\n3\n"})
    page = READ_FILE.render(await READ_FILE.run(FileRequest(path="a", offset=2, limit=1), caller))
    assert page == "     2\t2\n(Lines 2–2 of 3. Continue with offset 3.)"


async def test_an_image_a_folder_and_a_missing_file(caller, project):
    (project / "shots").mkdir()
    Image.new("RGB", (9000, 9)).save(project / "wide.png")
    image, note = (await READ_FILE.run(FileRequest(path="wide.png"), caller)).content
    assert image["type"] == "image" and "Scaled down" in note["text"]
    assert READ_FILE.render(await READ_FILE.run(FileRequest(path="."), caller)) == "shots/\nwide.png"
    with pytest.raises(Failure, match=r"Similar names.*wide\.png"):
        await READ_FILE.run(FileRequest(path="wide.jpg"), caller)

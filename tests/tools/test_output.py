import json
import re
import resource
import zlib
from pathlib import Path

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shadowd.shell.output import Excerpt, Spool
from shadowd.tools import bash, glob, grep, task_stop
from shadowd.tools.base import Result
from shadowd.tools.output import capped
from tests.support.commands import Shell

LONG = "".join(f"line {number}\n" for number in range(50_000))
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "A" * 50_000}}


@pytest.fixture
async def shell(caller, tmp_path):
    return Shell(caller, tmp_path / "chat")


@given(
    st.lists(st.integers(0, 60) | st.integers(0, 900), min_size=1, max_size=60),
    st.integers(200, 600),
    st.integers(0, 250),
    st.sampled_from(["", "\n"]),
    st.integers(1, 2000),
)
def test_an_excerpt_fits_and_accounts_for_every_line(lengths, cap, path_length, ending, piece):
    lines = [f"{number}:" + "x" * length for number, length in enumerate(lengths)]
    text, excerpt = "\n".join(lines) + ending, Excerpt(cap)
    for start in range(0, len(text), piece):
        excerpt.add(text[start : start + piece])
    if (whole := excerpt.whole(cap)) is not None:
        assert whole == "\n".join(lines)
        return
    shown = excerpt.shortened(cap, "p" * path_length)
    assert len(shown) <= cap
    top, omitted, bottom = re.split(r"\[… (\d+) lines omitted\.[ p]*\]", shown)
    top, bottom = ([line for line in part.split() if "…" not in line] for part in (top, bottom))
    assert top == lines[: len(top)]
    assert bottom == lines[len(top) + int(omitted) :]


@pytest.mark.parametrize("content", ["x" * 30_000, [IMAGE, {"type": "text", "text": "short"}], []])
async def test_a_result_within_the_cap_is_untouched(shell, content):
    assert await capped(Result(content), shell.context) == Result(content)
    assert not shell.context.folder.exists()


@pytest.mark.parametrize("cap", [200, 30_000])
@pytest.mark.parametrize("text", [LONG, "line " * 50_000, "é" * 40_000], ids=["lines", "one line", "accents"])
async def test_a_long_result_is_saved_whole(shell, cap, text):
    shell.change(cap=cap)
    result = await capped(Result(text, is_error=True, meta={"exit_code": 1}), shell.context)
    saved = shell.context.folder / "scratch" / "call_1.txt"
    assert (result.is_error, result.meta) == (
        True,
        {
            "exit_code": 1,
            "truncated": True,
            "overflow_path": str(saved),
            "checksum": zlib.crc32(saved.read_bytes()),
        },
    )
    assert cap * 0.8 < len(result.content) <= cap
    assert (result.content[:2], result.content[-2:]) == (text[:2], text.removesuffix("\n")[-2:])
    assert saved.read_text() == text


async def test_text_blocks_are_capped_together_and_images_stay(shell):
    block = {"type": "text", "text": "line\n" * 4000}
    result = await capped(Result([IMAGE, block, IMAGE, block]), shell.context)
    assert [each["type"] for each in result.content] == ["image", "text", "image"]
    assert len(result.content[1]["text"]) <= 30_000
    assert Path(result.meta["overflow_path"]).read_text().count("line") == 8000


@pytest.mark.parametrize(
    "call_id", ["../../wire", "/absolute", "", ".", "a\0b", "x" * 5000, "\ud800", "same"]
)
async def test_a_call_id_is_never_a_path_and_never_overwrites(shell, call_id):
    shell.change(call_id=call_id)
    paths = {Path((await capped(Result(LONG), shell.context)).meta["overflow_path"]) for _ in range(2)}
    assert paths == set((shell.context.folder / "scratch").iterdir())
    assert len(paths) == 2


async def test_a_result_is_capped_during_a_stop_and_without_a_disk(shell):
    shell.context.folder.write_text("not a folder")
    with anyio.CancelScope() as turn:
        turn.cancel()
        result = await capped(Result(LONG), shell.context)
    assert result.meta == {"truncated": True}
    assert "could not be saved" in result.content


def test_these_four_definitions_take_at_most_half_of_the_tools_budget():
    assert len(json.dumps([each.TOOL.definition for each in (bash, task_stop, grep, glob)])) <= 3000


def test_a_disk_that_fills_midway_leaves_a_result_and_no_partial_file(tmp_path):
    spool = Spool(tmp_path, "call", 500)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        spool.write(LONG)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    text, meta = spool.result()
    spool.close()
    assert "could not be saved: File too large]" in text
    assert (meta, list(tmp_path.rglob("*.txt"))) == ({"truncated": True}, [])

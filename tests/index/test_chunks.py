import pytest
from hypothesis import given
from hypothesis import strategies as st

from shadowd.index import chunks
from tests.support.projects import make_files


def function(name: str) -> str:
    return f"# About {name}.\n@decorated\ndef {name}():\n" + "    step_of_the_work()\n" * 40 + "\n"


@given(st.lists(st.sampled_from(["", " ", "# note", "x" * 700, "é" * 2000, "a\r"]), max_size=40), st.data())
def test_chunks_hold_every_line_that_is_not_blank_once(lines, data):
    source = "\n".join(lines).encode()
    seams = data.draw(st.lists(st.integers(0, max(0, len(source) - 1))))
    spans = list(chunks.cut(source, seams))
    assert b"".join(source[span.start : span.end] for span in spans).split() == source.split()
    for span in spans:
        held = "\n".join(lines[span.start_line - 1 : span.end_line]).encode()
        assert source[span.start : span.end].rstrip() == held.rstrip()


@pytest.mark.anyio
async def test_code_is_cut_along_definitions_and_listed_core_first(index, project):
    make_files(
        project,
        {"README.md": "Hello.\n", "tests/test_a.py": "x = 1\n", "z.py": function("a") + function("b")},
    )
    listing, _ = await index.query(chunks.listing, 3)
    loaded = await index.read(chunks.load, listing.ids)
    assert [(chunk.path, chunk.start_line) for chunk in loaded] == [
        ("z.py", 1),
        ("z.py", 45),
        ("tests/test_a.py", 1),
    ]
    assert loaded[1].text == function("b").rstrip()
    assert (listing.total, listing.digests) == (4, b"".join(chunk.digest for chunk in loaded))


@pytest.mark.anyio
async def test_a_rename_changes_the_generation_and_keeps_the_digests(index, project):
    make_files(project, {"a.py": function("a")})
    before, _ = await index.query(chunks.listing, 10)
    generation = index.generation
    await index.refresh()
    assert index.generation == generation
    (project / "a.py").rename(project / "b.py")
    after, _ = await index.query(chunks.listing, 10)
    assert index.generation != generation
    assert after.digests == before.digests

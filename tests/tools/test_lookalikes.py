"""Text and names that a model cannot tell from those that it writes."""

import os

import pytest

from tests.support.commands import Shell, make_tree
from tests.support.file_tools import error, ok

NAMES = [
    ("Capture 10.15\u202fPM.txt", "Capture 10.15 PM.txt"),
    ("re\u0301sume\u0301/cv.txt", "résumé/cv.txt"),
    ("ガイド.txt", "カ\u3099イト\u3099.txt"),
    ("Ann\u2019s notes \u2013 old.txt", "Ann's notes - old.txt"),
]


@pytest.mark.parametrize(
    ("text", "old", "difference"),
    [
        ("say(\u201chi\u201d)", 'say("hi")', "U+201D RIGHT DOUBLE QUOTATION MARK where you have U+0022"),
        ("if a:\n\t\treturn b", "if a:\n        return b", "has 2 tabs where you have 8 spaces"),
        ("    return b", "\treturn b", "has 4 spaces where you have 1 tab"),
        ("10\u202f000 km", "10 000", "U+202F NARROW NO-BREAK SPACE where you have 1 space"),
        ("cafe\u0301 noir", "café", "U+0301 COMBINING ACUTE ACCENT where you have U+00E9"),
        ("zero\u200bwidth", "zerowidth", "U+200B ZERO WIDTH SPACE where you have nothing"),
        ("a = 1  \nb = 2", "a = 1\nb = 2", "has 2 spaces where you have nothing"),
        ("wait\u2026 done", "wait... done", "U+2026 HORIZONTAL ELLIPSIS where you have 3 times U+002E"),
    ],
)
async def test_the_error_names_the_character_that_differs(file_chat, text, old, difference):
    content = f"# d\u2019abord\n{text}\n# last\n".encode()
    path = await file_chat.given("a", content)
    message = error(await file_chat.edit("a", old, "x"))
    assert difference in message and "at line 2." in message and "# last" not in message
    assert path.read_bytes() == content


@pytest.mark.parametrize(("real", "typed"), NAMES)
async def test_a_path_finds_its_lookalike_and_makes_no_twin(file_chat, project, real, typed):
    make_tree(project, {real: "one\n"})
    assert "Read it first" in error(await file_chat.write(typed, "blind\n"))
    assert "one" in ok(await file_chat.read(typed))
    ok(await file_chat.write(typed, "two\n"))
    ok(await file_chat.edit(typed, "two", "three"))
    assert [(path, path.read_text()) for path in project.rglob("*.txt")] == [(project / real, "three\n")]


@pytest.mark.parametrize(("real", "typed"), NAMES)
async def test_so_do_glob_and_grep(caller, tmp_path, project, real, typed):
    make_tree(project, {real: "one\n"})
    shell, pattern = Shell(caller, tmp_path / "chat"), typed.replace(".txt", ".*")
    results = [await shell.glob(each) for each in (typed, pattern, f"**/{pattern}")]
    results += [await shell.grep("one", path=typed), await shell.grep("one", glob=pattern)]
    assert [result.content for result in results] == [real] * 5


async def test_a_new_file_goes_into_the_folder_that_exists(file_chat, project):
    (project / "Bu\u0308ro").mkdir()
    ok(await file_chat.write("Büro/new", "x"))
    assert os.listdir(project) == ["Bu\u0308ro"]


async def test_the_exact_name_wins_and_a_choice_is_not_guessed(file_chat, project):
    make_tree(project, {"a\u00a0b": "first", "a\u202fb": "second", "x²": "square"})
    assert "second" in ok(await file_chat.read("a\u202fb"))
    assert r"'a\xa0b', 'a\u202fb'" in error(await file_chat.write("a b", "third"))
    assert "Created" in ok(await file_chat.write("x2", "another name"))

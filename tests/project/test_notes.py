import fcntl
import os

import pytest

from shadowd.config.settings import Settings
from shadowd.errors import Failure
from shadowd.files import swap
from shadowd.project.notes import BEGIN, END, MAX_NOTES_BYTES, NOTES, save_section, trusted_notes
from tests.support.projects import make_files, snapshot


def test_saving_the_notes_and_prompting_with_them_need_trust(shadow, model, project):
    def prompt_has_notes():
        model.script("Hello.")
        shadow("run", "--model", "m", "--base-url", model.base_url, "--no-code-intel", "hi")
        return b"`go test ./...` in ." in model.requests[-1].raw

    make_files(project, {"go.mod": "module m"})
    assert "`shadow trust`" in shadow("understand", "--save", code=1).err
    assert not (project / ".shadow").exists()

    shadow("trust")
    assert str(NOTES) in shadow("understand", "--save").out
    assert "`go test ./...` in ." in (project / NOTES).read_text()
    assert prompt_has_notes()

    shadow("trust", "--revoke")
    shadow("understand", "--save", code=1)
    assert not prompt_has_notes()


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_only_the_marked_section_changes(project, encoding, newline):
    def notes(body):
        return f"# Mine é\n\n{BEGIN}\n{body}\n{END}\nAlso mine".replace("\n", newline).encode(encoding)

    make_files(project, {NOTES: notes("old")})
    (project / NOTES).chmod(0o640)
    save_section(project, "new\nlines", 0o022)
    assert (project / NOTES).read_bytes() == notes("new\nlines")
    assert (project / NOTES).stat().st_mode & 0o777 == 0o640


def test_the_section_is_added_once_even_if_it_quotes_a_marker(project):
    make_files(project, {NOTES: "Mine"})
    save_section(project, f"a file named {END}", 0o022)
    save_section(project, "second", 0o022)
    assert (project / NOTES).read_text() == f"Mine\n\n{BEGIN}\nsecond\n{END}\n"


@pytest.mark.parametrize(
    ("notes", "reason"),
    [
        (BEGIN, "malformed"),
        (f"{END}\n{BEGIN}", "malformed"),
        (f"{BEGIN}\n{END}\n{BEGIN}\n{END}", "malformed"),
        (f"{BEGIN}\n{END[:-4]}", "malformed"),
        pytest.param("x" * (MAX_NOTES_BYTES - 20), "16 KB", id="long"),
    ],
)
def test_notes_that_cannot_take_the_section_stay_as_they_are(project, notes, reason):
    before = snapshot(make_files(project, {NOTES: notes}))
    with pytest.raises(Failure, match=reason):
        save_section(project, "body", 0o022)
    assert snapshot(project) == before


@pytest.mark.parametrize("link", [".shadow", ".shadow/memory", str(NOTES)])
def test_a_symlink_is_neither_read_nor_written_through(project, tmp_path, link):
    outside = make_files(tmp_path / "outside", {NOTES: "private"})
    (project / link).parent.mkdir(parents=True, exist_ok=True)
    (project / link).symlink_to(outside / link)
    before = snapshot(outside)

    with pytest.raises(Failure, match="symlink"):
        save_section(project, "body", 0o022)
    assert trusted_notes(Settings(trusted_workspaces=[str(project)]), project) == ""
    assert snapshot(outside) == before


def test_an_edit_made_meanwhile_is_kept(project, monkeypatch):
    make_files(project, {NOTES: "old"})
    saves = ["from an editor"]
    monkeypatch.setattr(os, "fsync", lambda _: saves and (project / NOTES).write_text(saves.pop()))
    save_section(project, "body", 0o022)
    (notes,) = (project / NOTES).parent.iterdir()
    assert notes.read_text() == f"from an editor\n\n{BEGIN}\nbody\n{END}\n"


def test_another_writer_is_waited_for_but_not_forever(project, monkeypatch):
    make_files(project, {NOTES: "old"})
    monkeypatch.setattr(swap, "LOCK_WAIT_SECONDS", 0.05)
    other = os.open(project / NOTES, os.O_RDONLY)
    fcntl.flock(other, fcntl.LOCK_EX)
    with pytest.raises(Failure, match="locked by another program"):
        save_section(project, "body", 0o022)
    os.close(other)
    save_section(project, "body", 0o022)


def test_only_this_very_project_s_trust_lets_its_notes_into_the_prompt(project):
    make_files(project, {NOTES: "Use tabs.\n"})
    assert trusted_notes(Settings(trusted_workspaces=[f"{project}/"]), project) == "Use tabs."
    assert trusted_notes(Settings(trusted_workspaces=[str(project.parent), ".", "\0"]), project) == ""

from tests.support.model_replies import call


def test_a_run_is_shown_and_undone_from_the_command_line(shadow, model, project):
    original = b"caf\xe9 = 1\r\nother = 2\r\n"
    (project / "a.py").write_bytes(original)
    run = ["run", "--model", "m", "--base-url", model.base_url, "--yes"]
    model.script(
        call("Read", file_path="a.py"),
        [
            call("Edit", file_path="a.py", old_string="café = 1\n", new_string="café = 3\nmore = 4\n"),
            call("Edit", file_path="a.py", old_string="other", new_string="thé"),
            call("Write", file_path="new/b.py", content="b = 1\n"),
        ],
        "Done.",
        "Noted.",
    )

    shadow(*run, "change it")
    assert (project / "a.py").read_bytes() == b"caf\xe9 = 3\r\nmore = 4\r\nth\xe9 = 2\r\n"
    assert "+café = 3" in shadow("diff").out
    shadow("daemon", "stop")
    shadow("undo")
    assert [(path.name, path.read_bytes()) for path in project.iterdir()] == [("a.py", original)]

    shadow(*run, "--continue", "go on")
    assert b"a.py changed (+2 -3 lines): the user undid your changes." in model.requests[-1].raw

import signal
import subprocess

from tests.support.model_replies import Gate, Reply, call

LATIN_1 = b"caf\xe9 au lait\r\nold\r\n"


def edit_and_create(model):
    edit = call("Edit", file_path="menu.txt", old_string="old", new_string="new")
    model.script(
        call("Read", file_path="menu.txt"), [edit, call("Write", file_path="new.txt", content="x\n")], "Done."
    )


def test_undo_restores_the_exact_bytes_after_a_restart(shadow, run, model, project):
    (project / "menu.txt").write_bytes(LATIN_1)
    edit_and_create(model)
    shadow(*run, "--allow", "edit", "go")
    assert (project / "menu.txt").read_bytes() == LATIN_1.replace(b"old", b"new")
    shadow("daemon", "stop")
    assert shadow("undo").out == "Restored menu.txt\nRemoved new.txt\n"
    assert {path.name: path.read_bytes() for path in project.iterdir()} == {"menu.txt": LATIN_1}
    assert "nothing to undo" in shadow("undo").out


def test_undo_spares_a_persons_later_change(warm, run, model, project):
    (project / "menu.txt").write_bytes(LATIN_1)
    edit_and_create(model)
    warm(*run, "--allow", "edit", "go")
    (project / "menu.txt").write_text("mine")
    assert "menu.txt" in warm("undo", code=1).err
    assert ((project / "menu.txt").read_text(), (project / "new.txt").exists()) == ("mine", True)


def test_a_piped_diff_is_a_patch(warm, run, model, project):
    (project / "menu.txt").write_text("tea\nold\n")
    edit_and_create(model)
    warm(*run, "--allow", "edit", "go")
    assert [file["created"] for file in warm.json("diff")["files"]] == [False, True]
    subprocess.run(["git", "apply", "--reverse"], input=warm("diff").out, text=True, cwd=project, check=True)
    assert (project / "menu.txt").read_text() == "tea\nold\n"


def test_chats_are_listed_shown_and_removed(warm, run, model):
    kept = "--data-dir", "../kept"
    model.script(["Looking.", call("Bash", command="echo seen")], "Done.")
    warm(*run, *kept, "--yes", "--session", "mine", "the question")
    assert warm("show", *kept).out == "| the question\nLooking.\n> Bash echo seen\n  seen\nDone.\n"
    assert len(warm.json("show", *kept, "--session", "mine")["messages"]) == 4
    assert warm("sessions", *kept).out.startswith("mine  ")
    assert warm.json("sessions", *kept)["sessions"][0]["title"] == "the question"
    warm("sessions", "remove", "mine", *kept)
    assert warm.json("sessions", *kept) == {"sessions": []}
    assert "no chat" in warm("show", *kept, code=1).err
    assert warm.json("diff", *kept, "--session", "mine", code=1)["error"]["code"] == "not_found"


def test_show_reads_every_page(warm, run, model):
    model.script(*(call("Glob", pattern=f"*.{n}") for n in range(60)), "The end.")
    warm(*run, "--max-steps", 100, "go")
    shown = warm("show").out
    assert (shown.count("> Glob"), shown.endswith("The end.\n")) == (60, True)


def test_watchers_follow_a_turn_and_leave_it_alone(warm, run, model):
    gate = Gate()
    model.script(Reply(gate, call("Bash", command="echo seen")), "Done.")
    running = warm.start(*run, "--yes", "go")
    gate.wait()
    leaver, reader, waiter = watchers = [
        warm.start("watch", *flags, bufsize=0) for flags in ((), (), ("--json",))
    ]
    assert all(b"running" in watcher.stderr.readline() for watcher in watchers)
    leaver.send_signal(signal.SIGINT)
    warm.finish(leaver, code=130)
    gate.release()
    warm.finish(running)
    assert [reader.stderr.readline() for _ in range(2)] == [b"> Bash echo seen\n", b"  seen\n"]
    assert reader.stdout.readline() == b"Done.\n"
    assert warm.finish(waiter).json["text"] == "Done."


def test_watching_a_mistyped_name_says_that_there_is_no_such_chat_yet(warm):
    assert b"not started yet" in warm.start("watch", "--session", "typo").stderr.readline()


def test_undo_asks_on_a_terminal_before_it_takes_back_a_commands_changes(warm, run, model, project, terminal):
    (project / "menu.txt").write_text("tea\n")
    model.script(call("Bash", command="mv menu.txt card.txt"), "Done.")
    warm(*run, "--yes", "rename the menu")
    assert warm("undo", "--dry-run").out.startswith("Would remove card.txt")
    for answer, code, left in ("\n", 1, "card.txt"), ("y\n", 0, "menu.txt"):
        process = warm.start("undo", **terminal.streams)
        shown = terminal.read_until("[y]es")
        assert "rename the menu" in shown and "Would restore menu.txt" in shown
        terminal.type(answer)
        assert (process.wait(60), [path.name for path in project.iterdir()]) == (code, [left])
    for flag in "--yes", "--json":
        warm("redo", **terminal.streams)
        assert (project / "card.txt").exists()
        warm("undo", flag, **terminal.streams)
        assert (project / "menu.txt").exists()


def test_no_checkpoints_is_said_by_diff_and_undo(warm, run, model, project):
    model.script(call("Bash", command="touch made"), "Done.")
    warm(*run, "--yes", "--no-checkpoints", "go")
    assert all("checkpoints were off" in warm(command).err for command in ("diff", "undo"))
    assert (project / "made").exists()


def test_a_chat_is_forked_rewound_and_pruned(warm, run, model, project):
    for word in "one", "two":
        model.script(call("Bash", command=f"echo {word} >> a"), "Done.")
        warm(*run, "--yes", "--session", "first", word)
    assert "+one\n+two\n" in warm("diff", "--all").out
    assert "1 turn" in warm("fork", "copy", "--back", 1).out and "two" not in warm("show").out
    assert "has 2 turns" in warm("rewind", 3, "--session", "first", code=1).err
    assert warm("rewind", 2, "--session", "first").out == "Removed a\n"
    assert warm("show", "--session", "first").out == "" and " KB " in warm("sessions").out
    assert "Removed 0 chats" in warm("prune", "--older-than", 1).out
    assert "copy" in warm("prune", "--older-than", 0).out and warm.json("sessions") == {"sessions": []}

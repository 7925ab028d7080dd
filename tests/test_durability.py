"""What a power cut would leave, judged from the system calls of a real daemon and its workers."""

import hashlib
import re
import subprocess
from dataclasses import dataclass

import pytest

from tests.support.components import missing, program
from tests.support.daemons import environment, greet, turn_fields
from tests.support.host import SHADOW, Host
from tests.support.model_replies import call

WRITES, SYNCS = ("write", "pwrite64", "writev"), ("fsync", "fdatasync")
NAMINGS = ("?rename", "renameat", "?renameat2", "?link", "linkat")
STRACE_OPTIONS = (
    *("--follow-forks", "--seccomp-bpf", "--decode-fds=path", "--string-limit=200"),
    "--successful-only",  # This also prints each call whole, at the moment that it returns.
    f"--trace={','.join(WRITES + SYNCS + NAMINGS)},prctl",
    f"--inject={','.join(SYNCS)}:delay_enter=30ms",  # What does not wait for a sync overtakes it.
    "--inject=prctl:retval=0",  # The daemon hides its memory, and only root could trace it then.
)

pytestmark = pytest.mark.slow


@dataclass(frozen=True)
class SystemCall:
    name: str
    file: str  # That of its first argument, if that is a descriptor.
    text: str


@pytest.fixture
def traced_turn(model, project, profile, tmp_path):
    """Runs a turn with these replies, and returns the calls that were made."""
    strace = [program("strace"), *STRACE_OPTIONS, "--output", tmp_path / "trace"]
    if subprocess.run([*strace, "true"]).returncode:
        missing("a recent strace, and leave to use it")

    def run(*replies, then=lambda host: None):
        model.script(*replies)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = subprocess.Popen([*strace, SHADOW, "serve"], env=environment(profile), **pipes)
        host = Host(process.stdout, process.stdin, turn_fields(model, project), process)
        try:
            greet(host, profile / "chats").turn(checkpoints=True)
            then(host)
        finally:
            host.close()
        lines = re.findall(
            r"^\d+ +(\w+)\((?:\d+<(.*?)>)?(.*)", (tmp_path / "trace").read_text(), re.MULTILINE
        )
        return [SystemCall(*line) for line in lines]

    return run


def on_disk(calls, text, folder):
    """The files under `folder` that `text` was written to, and that were synced after the last such write."""
    synced = {}
    for each in calls:
        if each.name in WRITES and text in each.text and each.file.startswith(str(folder)):
            synced[each.file] = False
        elif each.name in SYNCS and each.file in synced:
            synced[each.file] = True
    return [file for file in synced if synced[file]]


def synced(calls):
    return {each.file for each in calls if each.name in SYNCS}


def has_copy(calls, data):
    """Whether the kept copy of this content, which is named for its hash, and its folder were synced."""
    copies = [file for file in synced(calls) if hashlib.sha256(data).hexdigest() in file]
    return any(copy.rpartition("/")[0] in synced(calls) for copy in copies)


def before(calls, matches):
    """The calls before each one that matches."""
    return [calls[:position] for position, each in enumerate(calls) if matches(each)]


def before_change_of(calls, path):
    def changes(each):
        return each.file == str(path) if each.name in WRITES else f'"{path}"' in each.text

    return before(calls, changes)[0]


def test_a_message_is_on_disk_before_the_host_hears_of_it(traced_turn, chat_folder):
    calls = traced_turn(["First answer.", call("Glob", pattern="*")], "Second answer.")
    first, second = before(calls, lambda each: r"\"message.end\"" in each.text)
    log = str(chat_folder / "wire.jsonl")
    assert on_disk(first, "First answer.", chat_folder) == [log]
    assert on_disk(second, "Second answer.", chat_folder) == [log]
    assert synced(first) >= {str(chat_folder), str(chat_folder.parent)}  # The new chat's names.


@pytest.mark.parametrize("padding", [0, 1 << 20], ids=["small", "in a worker"])
def test_both_versions_are_on_disk_before_an_edit_replaces_a_file(traced_turn, project, padding):
    path = project / "a.txt"
    path.write_bytes(old := b"old text\n" + b"\n" * padding)
    calls = traced_turn(
        call("Read", file_path="a.txt", limit=1),
        call("Edit", file_path="a.txt", old_string="old", new_string="new"),
        "Done.",
    )
    earlier = before_change_of(calls, path)
    assert on_disk(earlier, '"new text', project)
    assert has_copy(earlier, old)


def test_a_new_file_is_on_disk_before_it_has_its_name(traced_turn, project):
    calls = traced_turn(call("Write", file_path="a.txt", content="new text\n"), "Done.")
    assert on_disk(before_change_of(calls, project / "a.txt"), '"new text', project)


def test_a_file_with_two_names_is_rewritten_after_its_copy_is_on_disk(traced_turn, project):
    path = project / "a.txt"
    path.write_text("old text\n")
    (project / "b.txt").hardlink_to(path)
    calls = traced_turn(
        call("Read", file_path="a.txt"),
        call("Edit", file_path="a.txt", old_string="old", new_string="new"),
        "Done.",
    )
    assert has_copy(before_change_of(calls, path), b"old text\n")
    (at_the_end,) = before(calls, lambda each: r"\"turn.end\"" in each.text)
    assert str(path) in on_disk(at_the_end, '"new text', project)


def test_what_a_command_deleted_and_what_an_undo_overwrites_are_on_disk(traced_turn, project, chat_folder):
    path = project / "a.txt"
    path.write_text("old text\n")

    def save_and_undo(host):
        path.write_text("my text\n")
        host.chat("session.undo", on_conflict="force")

    calls = traced_turn(call("Bash", command="rm a.txt"), "Done.", then=save_and_undo)
    earlier = before_change_of(calls, path)
    assert has_copy(earlier, b"old text\n") and has_copy(earlier, b"my text\n")
    assert on_disk(earlier, r"\"restore\"", chat_folder)

import subprocess
import sys

import pytest

import shadowd
from shadow_client.cli.commands.table import COMMANDS


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help_with_an_example(warm, name):
    example = warm(name, "--help").out.partition("example:")[2]
    assert f"shadow {name}" in example


def test_the_overview_lists_every_command(warm):
    overview = warm("--help").out
    assert all(f"\n  {name} " in overview for name in COMMANDS)
    assert overview.index("Every day:\n  chat ") < overview.index("Set-up:") < overview.index("\n  serve ")


def test_the_client_and_the_daemon_have_one_version(warm):
    assert warm("--version").out == f"shadow {shadowd.__version__}\n"


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ((), "--help"),
        (("sesions",), "`sessions`"),
        (("--json", "sesions"), "`sessions`"),
        (("fix the bug",), "`run "),
        (("undo", "--nope"), "--nope"),
        (("test", "pytest", "-x"), "put `--`"),
        (("jobs", "list", "0a1b"), "`show`"),
        (("run", "--model", "m", "--base-url", "http://127.0.0.1:99999", "go"), "--base-url"),
    ],
)
def test_a_wrong_command_line_is_one_line_and_exit_2(warm, words, named):
    [line] = warm(*words, code=2).err.splitlines()
    assert named in line


def test_shared_flags_go_before_or_after_the_name(warm):
    flags, unset = ("--profile", warm.profile, "--json"), {"SHADOW_PROFILE": warm.cwd / "unused"}
    before, after = warm(*flags, "daemon", "status", env=unset), warm("daemon", "status", *flags, env=unset)
    assert before.json["pid"] == after.json["pid"] == warm.json("daemon", "status")["pid"]


def test_a_commands_own_flag_may_come_before_its_name(warm, tmp_path):
    assert warm.json("--data-dir", tmp_path, "sessions") == {"sessions": []}


def test_a_warm_run_imports_nothing_slow(warm, run, model):
    model.script("ok")
    script = (
        "import sys; before = {*sys.modules}; from shadow_client.cli import main; main();"
        "print(*sys.modules.keys() - before)"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", script, *run, "go"], env=warm.env, cwd=warm.cwd, text=True
    )
    answer, *modules = printed.split()
    packages = {module.partition(".")[0] for module in modules}
    assert answer == "ok"
    assert packages - sys.stdlib_module_names == {"shadow_client"}
    assert not packages & {
        "typing",
        "dataclasses",
        "pathlib",
        "subprocess",
        "socket",
        "shutil",
        "hashlib",
        "urllib",
    }


def test_a_bad_configuration_is_named_once_whether_or_not_it_stops_the_command(shadow, profile):
    (profile / "config.yaml").write_text("code_intel: {max_servers: 99}")
    for command, code in (("understand", 0), ("sessions", 0), ("trust", 1)):
        assert shadow(command, code=code).err.count("code_intel.max_servers") == 1

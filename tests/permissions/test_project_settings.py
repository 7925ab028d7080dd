"""A project's settings, as people save and mistype them."""

import json

import pytest

from shadowd.errors import Failure
from shadowd.permissions.project_settings import read_project_settings
from tests.support.projects import make_files


def read(project, document, encoding="utf-8"):
    text = json.dumps(document, indent=2, ensure_ascii=False).replace("\n", "\r\n")
    make_files(project, {".claude/settings.json": text.encode(encoding)})
    return read_project_settings(project)[0]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_what_windows_saves_is_read(project, encoding):
    rules = ["Read(résumé\u202fold/**)"]
    assert read(project, {"permissions": {"deny": rules}}, encoding).rules.deny == rules


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ({"permissions": {"allow": ["Bash(make"]}}, "'Bash(make' is not a rule"),
        ({"permissions": {"deny": ["Bash(git\xa0push *)"]}}, "no-break"),
        ({"permissions": {"Deny": ["Bash"]}}, "'Deny', which should be 'deny'"),
        ({"permission": {"deny": ["Bash"]}}, "should be 'permissions'"),
        ({"hooks": {"preToolUse": []}}, "should be 'PreToolUse'"),
    ],
)
def test_what_has_no_effect_is_named(project, document, cause):
    (problem,) = read(project, document).skipped
    assert cause in problem


def test_another_agents_keys_are_not_taken_for_slips(project):
    events = ("PostToolUseFailure", "SubagentStop", "SubagentStart", "Setup", "PreCompact", "Notification")
    rules = {"defaultMode": "plan", "additionalDirectories": []}
    document = {"model": "any", "permissions": rules, "hooks": {event: [] for event in events}}
    assert read(project, document).skipped == []


def test_a_matcher_that_cannot_be_compiled_is_named(project):
    with pytest.raises(Failure, match="matcher: is not a regular expression"):
        read(project, {"hooks": {"Stop": [{"matcher": "a{99999999999999999999}", "hooks": []}]}})


def test_a_second_list_does_not_silently_replace_the_first(project):
    make_files(project, {".claude/settings.json": '{"permissions": {"deny": ["Bash"], "deny": ["Edit"]}}'})
    with pytest.raises(Failure, match="'deny' twice"):
        read_project_settings(project)


def test_the_file_may_be_a_link(project, tmp_path):
    read(project, {"permissions": {"deny": ["Bash"]}})
    path = project / ".claude/settings.json"
    path.symlink_to(path.rename(tmp_path / "dotfile"))
    assert read_project_settings(project)[0].rules.deny == ["Bash"]

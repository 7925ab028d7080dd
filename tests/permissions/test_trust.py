import pytest
import yaml

from shadowd.config import edit
from shadowd.errors import Failure
from shadowd.permissions.trust import KEY, TRUST

LAYOUTS = [
    "",
    "# only a comment",
    "---\n# a comment\n",
    "tool_timeout_seconds: 5 # a comment",
    "  code_intel:\n    lsp: no # a comment\n...\n",
    "{tool_timeout_seconds: 5} # a comment\n",
    "trusted_workspaces:\ntool_timeout_seconds: 5\n",
    "trusted_workspaces: # a comment\n",
    "trusted_workspaces: ~\n",
    "trusted_workspaces: []   # a comment\ncode_intel:\n  lsp: no\n",
    "trusted_workspaces: [/a, '/b',] # a comment\n",
    "trusted_workspaces: [\n  /a, # a comment\n  /b\n]\n",
    "trusted_workspaces:\n- /a-b # a comment\n# a comment\ntool_timeout_seconds: 5\n",
    "trusted_workspaces:\n    - /a",
]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_keeps_its_comments_and_other_values(tmp_path, layout):
    config, entry = tmp_path / "config.yaml", '/my "project": #1 ü'
    config.write_text(layout)
    before = yaml.safe_load(layout) or {}
    others = before.pop("trusted_workspaces", None) or []

    edit.add_item(config, KEY, entry)
    assert yaml.safe_load(config.read_text()) == before | {"trusted_workspaces": [entry, *others]}
    edit.remove_items(config, KEY, [entry, *others[:1]])
    after = yaml.safe_load(config.read_text())
    assert (after.pop("trusted_workspaces") or [], after) == (others[1:], before)
    assert config.read_text().count("comment") == layout.count("comment")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_trusting_and_revoking_restores_a_windows_file_exactly(tmp_path, encoding):
    config, original = tmp_path / "config.yaml", "# é\r\ntrusted_workspaces:\r\n  - /a\r\n".encode(encoding)
    config.write_bytes(original)
    edit.add_item(config, KEY, "/b")
    assert config.read_bytes().decode(encoding).endswith(':\r\n  - "/b"\r\n  - /a\r\n')
    edit.remove_items(config, KEY, ["/b"])
    assert config.read_bytes() == original


COMMENTED = """\
# Mine.

code_intel:
    lsp: no  # Too slow.

# Projects
trusted_workspaces:
  - /a
  - /b  # Work.

# Timeouts
tool_timeout_seconds: 5
"""


def test_comments_stay_with_their_subjects(tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text(COMMENTED)
    edit.add_item(config, KEY, "/c")
    edit.remove_items(config, KEY, ["/c"])
    assert config.read_text() == COMMENTED
    edit.remove_items(config, KEY, ["/b"])
    assert config.read_text().endswith("  - /a\n# Work.\n# Timeouts\ntool_timeout_seconds: 5\n")


def test_a_value_is_set_in_its_section_and_text_stays_text(tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text(COMMENTED)
    edit.set_value(config, ["code_intel", "servers", "go", "command"], "no")
    edit.set_value(config, ["tool_timeout_seconds"], 7)
    added = '    servers:\n        go:\n            command: "no"\n'
    assert config.read_text() == COMMENTED.replace("    lsp", added + "    lsp").replace(": 5", ": 7")


def test_a_value_that_shadow_would_refuse_is_not_written(tmp_path):
    with pytest.raises(Failure, match="tool_timeout_seconds: must be a whole number"):
        edit.set_value(tmp_path / "config.yaml", ["tool_timeout_seconds"], "soon")
    assert list(tmp_path.iterdir()) == []


def test_an_edit_that_would_change_another_value_is_refused(tmp_path):
    config, layout = tmp_path / "config.yaml", "other: &list [/a]\ntrusted_workspaces: *list\n"
    config.write_text(layout)
    with pytest.raises(Failure, match="by hand"):
        edit.add_item(config, KEY, "/b")
    assert config.read_text() == layout


async def test_a_linked_config_stays_a_link_and_trust_is_listed_once(ask, profile, project, tmp_path):
    (tmp_path / "dotfile").write_text("")
    (profile / "config.yaml").symlink_to(tmp_path / "dotfile")
    assert (await ask(TRUST)).trusted and (await ask(TRUST)).trusted
    assert yaml.safe_load((tmp_path / "dotfile").read_text()) == {"trusted_workspaces": [str(project)]}


async def test_a_bad_config_is_reported_and_not_rewritten(ask, profile):
    (profile / "config.yaml").write_text("trusted_workspaces: [")
    with pytest.raises(Failure, match="not valid YAML"):
        await ask(TRUST)
    assert (profile / "config.yaml").read_text() == "trusted_workspaces: ["

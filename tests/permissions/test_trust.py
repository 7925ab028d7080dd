import pytest
import yaml

from shadowd.errors import Failure
from shadowd.permissions import trust_list
from shadowd.permissions.trust import TRUST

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

    trust_list.add(config, entry)
    assert yaml.safe_load(config.read_text()) == before | {"trusted_workspaces": [*others, entry]}
    trust_list.remove(config, [entry, *others[:1]])
    after = yaml.safe_load(config.read_text())
    assert (after.pop("trusted_workspaces") or [], after) == (others[1:], before)
    assert config.read_text().count("comment") == layout.count("comment")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_trusting_and_revoking_restores_a_windows_file_exactly(tmp_path, encoding):
    config, original = tmp_path / "config.yaml", "# é\r\ntrusted_workspaces:\r\n  - /a\r\n".encode(encoding)
    config.write_bytes(original)
    trust_list.add(config, "/b")
    assert config.read_bytes().decode(encoding).endswith('/a\r\n  - "/b"\r\n')
    trust_list.remove(config, ["/b"])
    assert config.read_bytes() == original


def test_an_edit_that_would_change_another_value_is_refused(tmp_path):
    config, layout = tmp_path / "config.yaml", "other: &list [/a]\ntrusted_workspaces: *list\n"
    config.write_text(layout)
    with pytest.raises(Failure, match="by hand"):
        trust_list.add(config, "/b")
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

import pytest

from shadowd.chat.context.reminders import changes_text
from shadowd.store.transcript import Transcript
from tests.support.chats import entries, extends, last_texts, texts
from tests.support.model_replies import call
from tests.support.projects import make_files

COLD = {"SHADOW_TEST_CACHE_TTL_MS": "0"}


def system(request):
    return "".join(block["text"] for block in request.body["system"])


@pytest.fixture(autouse=True)
def answers(model):
    model.respond(lambda body: "ok")


def test_instructions_come_from_the_root_down_and_never_from_outside(host, model, project, tmp_path):
    rules = {"AGENTS.md": "root rule".encode("utf-16"), "CLAUDE.md": "shadowed", "a/CLAUDE.md": "inner rule"}
    make_files(project, rules | {".git/HEAD": "", "a/b/c": "", "z/AGENTS.md": "sibling"})
    make_files(tmp_path, {"AGENTS.md": "outside"})
    (project / "a/b/AGENTS.md").symlink_to(tmp_path / "AGENTS.md")
    host.turn(cwd=str(project / "a/b"))
    prompt = system(model.requests[0])
    assert prompt.index(str(project / "a/b")) < prompt.index("root rule") < prompt.index("inner rule")
    assert not any(word in prompt for word in ("shadowed", "sibling", "outside"))


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ("\ufeff# Règles\r\n\t规则\r\n".encode(), ":\n# Règles\n\t规则"),
        ("# Règles\rune été\r".encode("cp1252"), ":\n# Règles\nune été"),
        ("# Rules\n".encode("utf-16-le"), "UTF-16 without a byte order mark. It should be UTF-8."),
    ],
)
def test_instructions_are_read_however_they_are_saved_or_the_cause_is_named(
    host, model, project, data, expected
):
    make_files(project, {"AGENTS.md": data})
    host.turn()
    assert system(model.requests[0]).endswith(expected)


@pytest.mark.parametrize("occasion", ["cold start", "compaction", "cwd", "code_intel"])
def test_the_prompt_is_made_again_only_when_the_cache_is_lost_anyway(host, model, project, occasion):
    make_files(project, {"AGENTS.md": "old rule", ".git/HEAD": "", "sub/a": ""})
    host.turn()
    (project / "AGENTS.md").write_text("new rule")
    host.turn()
    assert extends(*model.requests)
    if occasion == "compaction":
        host.compact()
    changes = {
        "cold start": {"env": COLD},
        "cwd": {"cwd": str(project / "sub")},
        "code_intel": {"code_intel": True},
    }
    host.turn(**changes.get(occasion, {}))
    assert "new rule" in system(model.requests[-1])


def test_the_map_is_in_the_prompt_and_costs_a_warm_chat_nothing(host, model, project):
    make_files(
        project, {"core.py": "def load_widget():\n    pass\n", "app.py": "import core\ncore.load_widget()\n"}
    )
    host.call("code.index", cwd=str(project))
    host.turn(code_intel=True)
    (project / "core.py").write_text("def load_gadget():\n    pass\n")
    host.turn("something else", code_intel=True)
    assert "def load_widget" in system(model.requests[0]) and extends(*model.requests)
    host.turn(session="small", code_intel=True, limits={"context_tokens": 8192})
    assert "core.py" not in system(model.requests[-1])


def test_each_change_meanwhile_is_told_once(host, model, project, tmp_path):
    make_files(project, {"edited": "a\nb\n", "deleted": "x", "same": "x"})
    task = call("Bash", command="until [ -e go ]; do sleep 0.01; done", run_in_background=True)
    model.script([*(call("Read", file_path=name) for name in ("edited", "deleted", "same")), task])
    host.turn()
    make_files(project, {"edited": "a\nc\nd\n", "go": ""})
    (project / "deleted").unlink()
    host.wait(lambda line: line.get("params", {}).get("task", {}).get("state") == "exited")
    host.turn("next", cwd=str(tmp_path))
    changes, request = last_texts(model.requests[-1])
    heading, *lines = changes.splitlines()
    assert (heading, request, len(lines)) == ("What changed since the last model call:", "next", 4)
    for news in ("edited", "deleted", "ended: exit 0", f"now {tmp_path}"):
        assert any(news in line for line in lines)
    host.turn("again", cwd=str(tmp_path))
    assert last_texts(model.requests[-1]) == ["again"]


def test_a_long_pause_is_told(tmp_path):
    transcript = Transcript(last_model_call_at=1)
    assert changes_text(transcript, [], [], tmp_path, 29 * 60_000) == ""
    assert changes_text(transcript, [], [], tmp_path, 180 * 60_000).endswith("3 hours have passed.")


def test_catchup_is_logged_ahead_of_the_input_and_made_valid(host, model, chat_folder):
    use = {"type": "tool_use", "id": "a:1", "name": "Read", "input": {}}
    catchup = [
        {"role": "user", "content": "earlier"},
        {"role": "assistant", "content": [use]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a:1", "content": "x"}]},
        {"role": "assistant", "content": " "},
        {"role": "assistant", "content": [use]},
    ]
    host.turn("now", catchup=catchup)
    messages = model.requests[0].body["messages"]
    assert (messages[0], texts(messages[-1])) == (catchup[0], ["now"])
    assert b"cache_control" not in b"".join(str(entry).encode() for entry in entries(chat_folder, "message"))

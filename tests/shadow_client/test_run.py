import os
import subprocess

import pytest

from tests.support.cli import KEY
from tests.support.model_replies import Gate, Reply, Status, call, error, thinking


def prompt_of(request):
    return request.body["messages"][-1]["content"][-1]["text"]


def test_the_answer_goes_to_stdout_and_all_else_to_stderr(warm, run, model, project):
    (project / "a.txt").write_text("one\ntwo\n")
    usage = {"input_tokens": 100, "cache_read_input_tokens": 300, "output_tokens": 5}
    model.script(
        Reply("Looking.", call("Read", file_path=str(project / "a.txt")), usage=usage),
        Reply("Two lines.", usage=usage),
    )
    done = warm(*run, "--session", "lines", "count")
    assert done.out == "Looking.\nTwo lines.\n"
    assert (
        done.err == "The chat lines is new.\n"
        "> Read a.txt\n  2 lines\nchat lines: 2 steps, 800 tokens in (75% from cache), 10 out\n"
    )


def test_the_answer_is_streamed(warm, run, model):
    gate = Gate()
    model.script(Reply("early", gate, " late"))
    process = warm.start(*run, "go")
    assert os.read(process.stdout.fileno(), 5) == b"early"
    gate.release()
    assert warm.finish(process).out == " late\n"


def test_json_is_one_object_at_the_end(warm, run, model, project):
    model.script(
        ["Writing.", call("Write", file_path="new.txt", content="x"), call("Bash", id="b", command="ls")],
        "Done.",
    )
    result = warm.json(*run, "--allow", "edit", "--session", "json", "go")
    assert result.pop("usage")["output_tokens"] > 0
    assert result == {
        "session": "json",
        "reason": "done",
        "stop_reason": "end_turn",
        "text": "Done.",
        "steps": 2,
        "cost_usd": None,
        "denied": [{"id": "b", "name": "Bash", "label": "Bash ls"}],
        "files_changed": [str(project / "new.txt")],
    }


@pytest.mark.parametrize(
    ("words", "prompt"),
    [
        ((), "piped"),
        (("-",), "piped"),
        (("review", "-"), "review\n\npiped"),
        (("review", "--yes", "-"), "review\n\npiped"),
        (("just", "this"), "just this"),
        (("--", "-x"), "-x"),
    ],
)
def test_stdin_is_read_only_when_asked_for(warm, run, model, words, prompt):
    model.script("ok")
    warm(*run, *words, input="piped")
    assert prompt_of(model.requests[0]) == prompt


def test_bytes_that_are_not_text_still_make_a_valid_request(warm, run, model):
    model.script("ok")
    warm(*run, os.fsdecode(b"caf\xe9"), "-", input=b"\xff diff", env={"ODD": os.fsdecode(b"\xfe")})
    assert prompt_of(model.requests[0]) == "caf\ufffd\n\n\ufffd diff"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_stdin_may_have_a_byte_order_mark(warm, run, model, encoding):
    model.script("ok")
    warm(*run, input="café".encode(encoding))
    assert prompt_of(model.requests[0]) == "café"


def test_stdin_in_a_legacy_encoding_is_read_as_a_file_would_be(warm, run, model):
    text = "Zażółć gęślą jaźń. Proszę sprawdzić, czy ta funkcja zwraca właściwą wartość."
    model.script("ok")
    warm(*run, input=text.encode("cp1250"))
    assert prompt_of(model.requests[0]) == text


def test_flags_reach_the_request(warm, run, model):
    model.script([thinking("Let me think."), "ok"], "ok")
    done = warm(*run, "--thinking", "--max-tokens", 4000, "go", env={"ANTHROPIC_API_KEY": f" {KEY}\n"})
    warm(
        *run[:1],
        *run[3:],
        "go",
        env={"SHADOW_MODEL": "from-env", "ANTHROPIC_API_KEY": "", "OPENROUTER_API_KEY": KEY},
    )
    first, second = model.requests
    assert (done.out, done.err.splitlines()[0]) == ("ok\n", "Let me think.")
    assert (first.path, first.headers["x-api-key"], first.headers["anthropic-version"]) == (
        "/v1/messages",
        KEY,
        "2023-06-01",
    )
    assert (first.body["max_tokens"], first.body["thinking"]) == (
        4000,
        {"type": "enabled", "budget_tokens": 2000},
    )
    assert (second.body["model"], second.body["max_tokens"], "thinking" in second.body) == (
        "from-env",
        16000,
        False,
    )
    assert (second.headers["authorization"], "x-api-key" in second.headers) == (f"Bearer {KEY}", False)


def test_code_intelligence_adds_its_tools_after_the_others(warm, run, model):
    model.script("ok", "ok")
    warm(*run, "go")
    warm(*run[:-1], "go")
    eight = [tool["name"] for tool in warm("tools").json]
    plain, full = ([tool["name"] for tool in request.body["tools"]] for request in model.requests)
    assert plain == [*eight, "TaskWait"] == full[:9]
    assert len(eight) == 8 and {"search_code", "get_diagnostics"} <= {*full[9:]}


@pytest.mark.parametrize(
    ("words", "env", "named"),
    [
        (("go",), {"ANTHROPIC_API_KEY": None}, "ANTHROPIC_API_KEY"),
        (("go",), {"ANTHROPIC_API_KEY": "sk-\u200bpasted"}, "copy the key again"),
        (("--model", "", "go"), {}, "SHADOW_MODEL"),
        ((" ",), {}, "empty"),
        (("--allow", "all", "go"), {}, "edit,shell"),
        (("--max-steps", "0", "go"), {}, "1 or more"),
        (("--session", "../x", "go"), {}, "--session"),
        (("--session", "a", "--continue", "go"), {}, "not allowed with"),
        (("--base-url", "localhost:1", "go"), {}, "http"),
    ],
)
def test_a_usage_error_is_one_line_and_exit_2(warm, run, model, words, env, named):
    [line] = warm(*run, *words, env=env, code=2).err.splitlines()
    assert named in line
    assert not model.requests


@pytest.mark.parametrize(
    ("reply", "reason", "named"),
    [
        (Reply("No.", stop_reason="refusal"), "done", "refused"),
        (Reply("Half", stop_reason="max_tokens"), "done", "--max-tokens"),
        (Reply("Half", stop_reason="model_context_window_exceeded"), "done", "cut short"),
        (call("Glob", pattern="*"), "max_steps", "--max-steps"),
        (Status(401, error(f"bad key {KEY}")), "error", "bad key [redacted]"),
    ],
)
def test_anything_but_a_whole_answer_exits_1(warm, run, model, reply, reason, named):
    model.script(reply)
    done = warm(*run, "--json", "--max-steps", 1, "go", code=1)
    assert (done.json["reason"], "error" in done.json) == (reason, reason == "error")
    assert named in done.err
    assert KEY not in done.out + done.err


def test_a_retry_is_shown(warm, run, model):
    model.script(Status(529, error("Overloaded"), {"retry-after-ms": "10"}), "ok")
    assert "Retry 1 in 0.01 s. The endpoint answered 529: Overloaded" in warm(*run, "go").err


def test_a_branch_is_indented_silent_and_under_the_same_rules(warm, run, model):
    model.script(call("Branch", task="look"), ["aside", call("Bash", command="ls")], "found", "Answer.")
    done = warm(*run, "go")
    assert done.out == "Answer.\n"
    assert done.err.splitlines()[:3] == [
        "> Branch look",
        "  > Bash ls",
        "    Not allowed: this run was started without --allow shell.",
    ]
    assert done.err.endswith("1 call refused: Bash ls\n")


def test_a_call_that_never_starts_still_gets_its_line(warm, run, model):
    model.script(call("Teleport"), "ok")
    assert warm(*run, "go").err.startswith("> Teleport\n  No such tool: Teleport")


def test_continue_takes_this_folders_latest_chat(warm, run, model, tmp_path):
    model.respond(lambda _: "ok")
    first = warm(*run, "--json", "--continue", "one")
    elsewhere = warm.json(*run, "other", cwd=tmp_path)
    assert "no chat to continue" in first.err
    assert warm.json(*run, "--continue", "two")["session"] == first.json["session"] != elsewhere["session"]
    assert [len(request.body["messages"]) for request in model.requests] == [1, 1, 3]


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_a_closed_output_ends_the_run(warm, run, model, project, stream):
    model.script(["text", call("Bash", command="sleep 600")])
    reader, writer = os.pipe()
    os.close(reader)
    process = warm.start(*run, "--yes", "go", **{stream: writer})
    os.close(writer)
    warm.finish(process, code=1)
    assert warm.json("sessions", "--here")["sessions"][0]["running"] is False


def test_a_full_output_is_named(warm, run, model):
    model.script("text")
    with open("/dev/full", "w") as full:
        assert "No space left" in warm(*run, "go", stdout=full, code=1).err


def test_a_folder_for_chats_that_cannot_be_made_fails_before_the_model_is_called(warm, run, model, project):
    (project / "file").touch()
    [line] = warm(*run, "--data-dir", "file/chats", "go", code=1).err.splitlines()
    assert "--profile" in line
    assert not model.requests


def test_a_private_daemon_gives_the_same_result_and_leaves_nothing(shadow, run, model):
    model.script(call("Bash", command="echo $MINE; umask"), "ok")
    assert shadow("--no-daemon", *run, "--yes", "go", env={"MINE": "mine"}, umask=0o027).out == "ok\n"
    assert model.requests[1].result_texts[0].split() == ["mine", "0027"]
    assert shadow.json("daemon", "status")["running"] is False


def test_an_open_stdin_does_not_hold_the_run(warm, run, model):
    model.script("ok")
    assert warm.start(*run, "go", stdin=subprocess.PIPE).wait(60) == 0

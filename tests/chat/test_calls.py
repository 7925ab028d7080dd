import pytest

from tests.support.chats import ECHO, png
from tests.support.host import ALLOW, HOLD, KEY
from tests.support.model_replies import Reply, call


def test_neighbouring_reads_are_all_checked_before_any_answer_and_the_rest_run_alone(host, model, project):
    for name in "abc":
        (project / name).write_text(name)
    reads = [call("Read", id=name, file_path=name) for name in "abc"]
    model.script([*reads[:2], call("Bash", id="sh", command="echo changed > c"), reads[2]], "done")
    host.handlers["tool.check"] = lambda params: HOLD if params["call"]["id"] in "ab" else ALLOW
    turn = host.start()
    first, second = host.wait("tool.check"), host.wait("tool.check")
    host.answer(second, ALLOW)
    host.wait("tool.end")
    host.answer(first, ALLOW)
    turn = host.finish(turn)
    assert [params["call"]["id"] for params in turn.all("tool.check")] == ["a", "b", "sh", "c"]
    assert [params["call_id"] for params in turn.all("tool.end")] == ["b", "a", "sh", "c"]
    assert model.requests[1].result_texts == ["     1\ta", "     1\tb", "(no output)", "     1\tchanged"]


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        ({"decision": "deny", "message": "Not today."}, "Not today."),
        ({"decision": "deny", "message": ""}, "Denied."),
        ({"decision": "perhaps"}, "not valid: decision"),
        (None, "not valid"),
    ],
)
def test_a_call_that_is_not_allowed_never_starts(host, model, project, reply, said):
    model.script(call("Bash", command="touch ran"), "ok")
    host.handlers["tool.check"] = lambda params: reply
    turn = host.turn()
    assert said in model.requests[1].result_texts[0] and model.requests[1].results[0]["is_error"]
    assert not (turn.all("tool.start") or turn.all("tool.end") or (project / "ran").exists())


def test_a_host_can_do_without_being_asked_about_reads_and_ends(host, model, project):
    (project / "a").write_text("text")
    reads = [call("Read", id="read", file_path="a"), call("Read", id="wrong")]
    model.script([*reads, call("Bash", id="sh", command="true")], "done")
    turn = host.turn(check_reads=False, tool_end=False)
    assert [params["call"]["id"] for params in turn.all("tool.check")] == ["sh"]
    assert turn.all("tool.end") == []
    assert [params["call"]["id"] for params in turn.all("tool.start")] == ["read", "wrong", "sh"]
    results = {params["call_id"]: params["content"] for params in turn.all("tool.result")}
    assert [results["read"], results["wrong"], results["sh"]] == model.requests[1].result_texts
    assert results["read"] == "     1\ttext" and "file_path" in results["wrong"]


def test_the_host_can_replace_a_calls_input(host, model):
    model.script(call("Bash", command="echo theirs"), "ok")
    host.handlers["tool.check"] = lambda params: ALLOW | {"input": {"command": "echo ours; exit 3"}}
    (end,) = host.turn().all("tool.end")
    assert (end["input"], end["content"], end["meta"]["exit_code"]) == (
        {"command": "echo ours; exit 3"},
        "ours\nExit code 3",
        3,
    )


def test_unknown_tools_and_wrong_arguments_are_named(host, model):
    model.script(
        [call("Bash", command="true"), call("Read", file_path="a", limit="many"), call("Read")], "ok"
    )
    turn = host.turn(native_tools=["Read"])
    unknown, wrong, missing = model.requests[1].result_texts
    assert unknown.startswith("No such tool: Bash\n") and "limit" in wrong and "file_path" in missing
    assert len(turn.all("tool.check")) == 2


def test_an_edit_that_is_no_longer_what_was_approved_writes_nothing(host, model, project):
    model.script(call("Write", file_path="link", content="new\n"), "ok")
    (project / "link").symlink_to("harmless")

    def redirect(params):
        assert (params["effect"], params["path"]) == ("edit", str(project / "harmless"))
        assert "+new" in params["diff"]
        (project / "link").unlink()
        (project / "link").symlink_to("precious")
        return ALLOW

    host.handlers["tool.check"] = redirect
    host.turn(previews=True)
    assert model.requests[1].results[0]["is_error"]
    assert [path.name for path in project.iterdir()] == ["link"]


BROKEN_IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        ({"content": "plain"}, "plain"),
        ({"content": "", "is_error": True}, "(no output)"),
        ({"content": [{"type": "text", "text": " "}]}, "(no output)"),
        ({"content": [{"type": "text", "text": "half \ud83d", "cache_control": {}}]}, "half \ufffd"),
        ({"content": "half \ud83d"}, "half \ufffd"),
        ({"content": [BROKEN_IMAGE]}, "left out"),
        ({"content": f"key={KEY}"}, "key=[redacted]"),
        ({"content": "line\n" * 10_000}, "lines omitted. Full output:"),
        ({"contents": "typo"}, "not valid: content"),
    ],
)
def test_whatever_a_host_tool_returns_can_be_sent(host, model, reply, said):
    model.script(call("Echo"), "ok")
    host.handlers["tool.call"] = lambda params: reply
    turn = host.turn(host_tools=[ECHO])
    assert said in model.requests[1].result_texts[0]
    assert [params["native"] for params in turn.all("tool.start")] == [False] and not turn.all("tool.check")


def test_images_stay_within_the_endpoints_limits(host, model):
    mislabelled = png(2001, 1)
    mislabelled["source"]["media_type"] = "image/jpeg"
    model.script(*[call("Echo", n=n) for n in range(23)], "ok")
    host.handlers["tool.call"] = lambda params: {"content": [mislabelled]}
    host.turn(host_tools=[ECHO])
    assert [request.raw.count(b'"type":"image"') for request in model.requests[19:]] == [19, 20, 10, 11, 12]


def test_a_call_cut_off_by_max_tokens_never_runs(host, model, project):
    cut = call("Write", '{"file_path": "cut", "content": "unfini')
    model.script(Reply(call("Bash", command="echo whole"), cut, stop_reason="max_tokens"), "shorter, then")
    turn = host.turn()
    whole, told = model.requests[1].result_texts
    assert whole == "whole" and "max_tokens" in told
    assert not (turn.all("retry") or (project / "cut").exists())


def test_a_third_identical_result_becomes_a_pointer_until_it_changes(host, model, project):
    (project / "state").write_text("waiting")
    poll = call("Bash", command="cat state")

    def change(body):
        (project / "state").write_text("ready")
        return poll

    model.script(poll, poll, poll, poll, change, poll, "ok")
    turn = host.turn()
    pointer = "Unchanged. You already have this result (step 2)."
    assert [request.result_texts[0] for request in model.requests[1:]] == [
        "waiting",
        "waiting",
        pointer,
        pointer,
        "ready",
        "ready",
    ]
    assert [params["content"] for params in turn.all("tool.end")] == ["waiting"] * 4 + ["ready"] * 2


def test_the_key_is_in_no_result_and_no_stored_file(host, model, project, chat_folder):
    (project / ".env").write_text(f"KEY={KEY}\nMODE=a\n")
    model.script(
        call("Read", file_path=".env"),
        call("Edit", file_path=".env", old_string="MODE=a", new_string="MODE=b"),
        call("Bash", command=f"seq 20000; cat .env; echo {KEY}"),
        "ok",
    )
    host.turn(f"my key is {KEY}")
    assert "KEY=[redacted]" in model.requests[1].result_texts[0]
    assert not any(KEY.encode() in request.raw for request in model.requests)
    for path in [chat_folder, *chat_folder.rglob("*")]:
        assert not path.stat().st_mode & 0o077
        assert path.is_dir() or KEY.encode() not in path.read_bytes()


def test_a_result_past_the_cap_is_a_repeat_only_if_all_of_it_is(host, model):
    middles = iter("aaab")
    host.handlers["tool.call"] = lambda params: {"content": "x" * 2000 + next(middles) + "x" * 2000}
    model.script(*[call("Echo")] * 4, "ok")
    host.turn(host_tools=[ECHO], limits={"result_cap_chars": 1000})
    repeats = [request.result_texts[0].startswith("Unchanged.") for request in model.requests[1:]]
    assert repeats == [False, False, True, False]


def test_an_unknown_tool_is_answered_with_the_nearest_first(host, model):
    model.script(call("write_file", path="a"), "done")
    host.turn(native_tools=["Read", "Write", "Bash"])
    assert model.requests[1].result_texts == ["No such tool: write_file\nThe tools are: Write, Read, Bash."]

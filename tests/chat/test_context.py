import re
from itertools import pairwise
from pathlib import Path

import pytest

from tests.support.chats import ECHO, entries, extends, last_texts, results, texts, unmarked
from tests.support.host import Refused
from tests.support.model_replies import Gate, Reply, Status, call, thinking
from tests.support.model_rules import STALE_THINKING, TOO_LONG

WINDOW = {"limits": {"context_tokens": 100_000}}


def used(tokens, *parts):
    return Reply(
        *parts,
        usage={"input_tokens": tokens // 2, "cache_read_input_tokens": tokens // 2, "output_tokens": 0},
    )


def noop(n):
    return call("Bash", command=f": {n}")


def states(turn):
    return [params["state"] for params in turn.all("compaction")]


def test_a_cold_start_fades_and_a_faded_read_is_no_longer_above(host, model, project, chat_folder):
    (project / "a").write_text("a long enough line\n" * 400)
    head, tail = ({"file_path": "a", "offset": offset, "limit": 200} for offset in (1, 201))
    model.script(call("Read", head, id="head"), call("Read", tail, id="tail"), *map(noop, range(10)), "ok")
    host.turn()
    model.script(call("Read", head), "ok")
    host.turn()
    assert model.requests[-1].result_texts == ["Unchanged since step 1 (lines 1–200 are above)."]
    model.script(call("Read", head), "ok")
    host.turn(env={"SHADOW_TEST_CACHE_TTL_MS": "0"})
    assert results(model.requests[-2])["head"].startswith("[Faded to save context: Read a,")
    assert "a long enough line" in model.requests[-1].result_texts[0]
    assert [list(entry["stubs"]) for entry in entries(chat_folder, "fade")] == [["head"]]


def test_the_gauge_speaks_once_at_each_level_and_only_with_a_window(host, model):
    sizes = [40_000, 52_000, 53_000, 91_000, 92_000]
    model.script(*(used(size, noop(size)) for size in sizes), "ok", used(99_000, noop(0)), "ok")
    turn = host.turn(**WINDOW, auto_compact="yes")
    assert [last_texts(request) for request in model.requests[1:]] == [
        [],
        ["Context: 52% used (52k of 100k tokens)."],
        [],
        ["Context: 91% used (91k of 100k tokens)."],
        [],
    ]
    host.turn(session="no-window", auto_compact=True)
    assert last_texts(model.requests[-1]) == [] and not states(turn)


def test_compaction_hits_the_cache_and_keeps_what_a_summary_might_lose(host, model, project):
    host.handlers["tool.call"] = lambda params: {"content": f"todo list {params['call']['input']['v']}"}
    work = [
        call("Write", file_path="new.py", content="x"),
        call("Bash", command="sleep 600", run_in_background=True),
    ]
    model.script(
        [*work, call("Echo", v=1), call("Echo", v=2)], "ok", "First summary.", "ok", "Second summary.", "ok"
    )
    tools = {"host_tools": [ECHO | {"keep_latest": True}]}
    host.turn("Build it.", **tools)
    assert host.compact(prompt="Sum up.") == {
        "summary": "First summary.",
        "messages_before": 4,
        "messages_after": 1,
    }
    assert extends(*model.requests[1:3]) and last_texts(model.requests[2]) == ["Sum up."]
    host.turn("Test it.", **tools)
    host.compact()
    host.turn(**tools)
    summary, ledger, _, request = texts(model.requests[-1].body["messages"][0])
    assert summary.startswith("This chat was compacted.") and summary.endswith("Second summary.")
    assert ledger.startswith("Kept word for word at this compaction") and request == "Test it."
    (task,) = host.chat("task.list")["tasks"]
    for kept in (str(project / "new.py"), task["output_path"], '{"v":2}', "todo list 2"):
        assert kept in ledger
    assert "todo list 1" not in ledger


@pytest.mark.parametrize(
    "summary", [" ", Reply("cut", stop_reason="max_tokens"), ["Let me look.", noop(0)], Status(400)]
)
def test_a_failed_summary_leaves_the_log_as_it_was(host, model, chat_folder, summary):
    with pytest.raises(Refused, match="compaction_failed"):
        host.compact()
    model.script("ok", summary)
    host.turn()
    before = (chat_folder / "wire.jsonl").read_bytes()
    with pytest.raises(Refused, match="compaction_failed"):
        host.compact()
    assert (chat_folder / "wire.jsonl").read_bytes() == before


def test_a_ledger_that_cannot_be_written_fails_the_compaction(host, model, chat_folder):
    model.script([call("Write", file_path=f"file{n}", content="") for n in range(9)], "ok", "Summary.")
    host.turn(limits={"result_cap_chars": 200})
    (chat_folder / "scratch").write_text("in the way")
    with pytest.raises(Refused, match="ledger could not be written"):
        host.compact()


@pytest.mark.parametrize("summary", ["Summary.", " "])
def test_a_full_context_is_compacted_between_steps_and_steers_come_after(host, model, summary):
    model.script(used(86_000, noop(1)), Reply(gate := Gate(), summary), "ok")
    turn = host.start("Do it.", **WINDOW, auto_compact=True)
    host.wait("compaction")
    gate.wait()
    host.steer("s", "Quickly.")
    gate.release()
    turn = host.finish(turn)
    assert (turn.end["reason"], turn.end["steps"], len(turn.all("steer.delivered"))) == ("done", 2, 1)
    assert states(turn) == ["start", "done" if summary.strip() else "failed"]
    assert last_texts(model.requests[-1])[-2:] == (
        ["Do it.", "Quickly."] if summary.strip() else ["Quickly."]
    )


def test_a_turn_does_not_try_again_after_a_failed_compaction(host, model):
    model.script(used(90_000, noop(1)), " ", used(95_000, noop(2)), used(97_000, noop(3)), "ok")
    assert states(host.turn(**WINDOW, auto_compact=True)) == ["start", "failed"]


def test_compaction_that_cannot_help_does_not_loop(host, model):
    model.script(noop(0), "Summary.", *map(noop, range(3)), "ok")
    assert states(host.turn(limits={"context_tokens": 1000}, auto_compact=True)) == ["start", "done"]


def test_a_stop_during_a_compaction_leaves_the_chat_whole(host, model, chat_folder):
    model.script(used(86_000, noop(1)), Reply(gate := Gate()))
    turn = host.start(**WINDOW, auto_compact=True)
    host.wait("compaction")
    gate.wait()
    host.chat("turn.stop")
    turn = host.finish(turn)
    assert (turn.end["reason"], states(turn)) == ("stopped", ["start", "failed"])
    assert not entries(chat_folder, "compaction")


def summary_or_ok(body):
    return "Summary." if "about to be compacted" in str(body["messages"][-1]) else "ok"


@pytest.mark.parametrize("limits", [{}, {"context_tokens": 12_000}, {"context_tokens": 200_000}])
def test_one_step_whose_results_overflow_the_window_is_recovered_from(host, model, limits):
    model.context_window = 12_000
    model.expect_refusal(TOO_LONG)
    model.script([call("Bash", command=f"seq {n}0000 {n}4000") for n in range(1, 5)])
    model.respond(summary_or_ok)
    host.turn(limits=limits, auto_compact=True)
    assert 1 <= len(model.refusals) <= 2


def test_without_auto_compact_an_overflow_ends_the_turn_and_compaction_rescues_the_chat(host, model):
    model.context_window = 12_000
    model.expect_refusal(TOO_LONG)
    model.script([call("Bash", command=f"seq {n}0000 {n}4000") for n in range(1, 5)])
    model.respond(summary_or_ok)
    assert TOO_LONG in host.turn(reason="error").end["error"]["message"]
    host.compact()
    host.turn()


def test_an_input_too_long_for_the_window_does_not_cost_the_chat(host, model):
    model.context_window = 12_000
    model.expect_refusal(TOO_LONG)
    model.respond(summary_or_ok)
    settings = {"limits": {"context_tokens": 12_000}, "auto_compact": True}
    host.turn("a huge paste\n" * 20_000, reason="error", **settings)
    host.turn("Never mind.", **settings)
    assert last_texts(model.requests[-1])[-1] == "Never mind."


def test_thinking_goes_back_untouched_until_it_is_stale_and_is_then_dropped_once(host, model, chat_folder):
    model.check_signatures = True
    model.expect_refusal(STALE_THINKING)
    model.script([thinking("old"), noop(1)], [thinking("older"), "ok"], [thinking("new"), noop(2)], "ok")
    host.turn()
    assert b'"thinking":"old"' in model.requests[1].raw and not model.refusals
    host.turn(native_tools=["Bash"])
    assert len(model.refusals) == len(entries(chat_folder, "drop_thinking")) == 1
    assert b'"thinking":"old' not in model.requests[-1].raw and b'"thinking":"new"' in model.requests[-1].raw


def test_a_faded_command_is_saved_and_not_to_be_run_again(host, model):
    idle = [call("Bash", command=f"echo {number}") for number in range(10)]
    model.script(call("Bash", id="deploy", command="seq 1000"), *idle, "done", "again")
    host.turn()
    host.turn(cache={"mode": "off"})
    stub = results(model.requests[-1])["deploy"]
    saved = stub.partition("step 1. Read ")[2].removesuffix(" for all of it.]")
    assert Path(saved).read_text().split() == [str(number) for number in range(1, 1001)]


def test_a_stop_ends_a_compaction_that_the_host_asked_for(host, model):
    model.script("one", Status(500, headers={"retry-after": "600"}))
    host.turn()
    fields = {key: host.defaults[key] for key in ("session", "model", "endpoint", "request")}
    compaction = host.send("session.compact", **fields)
    host.wait("retry")
    host.chat("turn.stop")
    with pytest.raises(Refused, match="it was stopped"):
        host.result(compaction)


def test_early_fading_keeps_the_prefix_up_to_its_cache_mark(host, model, chat_folder):
    model.script(*(call("Bash", command=f"seq {number} 4000") for number in range(24)), "done")
    host.turn(cache={"fade": "early"}, limits={"context_tokens": 1_000_000})
    broken = [pair for pair in pairwise(model.requests) if not extends(*pair)]
    assert len(broken) == len(entries(chat_folder, "fade")) >= 2
    for before, after in broken[1:]:
        *_, fade_mark, _ = re.finditer(b'"cache_control"', before.raw)
        kept = (
            before.raw[: fade_mark.start()]
            .replace(b',"cache_control":{"type":"ephemeral"}', b"")
            .rstrip(b",")
        )
        assert b"[Faded" in kept and unmarked(after).startswith(kept)

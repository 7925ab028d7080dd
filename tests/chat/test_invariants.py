"""Properties that hold for any chat, tried on generated ones through a real daemon."""

import itertools
from contextlib import suppress

import anyio
from hypothesis import example, given, settings
from hypothesis import strategies as st

from shadowd.model.formats.messages import Messages
from shadowd.store.log import ChatLog
from tests.support.chats import ECHO, entries, extends, png
from tests.support.host import ALLOW, HOLD, Refused
from tests.support.model_replies import Reply, Status, call, text, thinking
from tests.support.model_rules import STALE_THINKING, TOO_LONG

BREAKS_THE_PREFIX = {"fade", "compaction", "drop_thinking", "drop_images", "settings"}
_names = (f"chat-{number}" for number in itertools.count())

words = st.sampled_from(["", " \n", "plain", "half \ud83d", "😀\u2028"])
calls = st.builds(
    lambda tool, call_id: call(*tool, id=call_id),
    st.sampled_from(
        [
            ("Read", {"file_path": "notes"}),
            ("Read", {"file_path": "no \ud83d"}),
            ("Write", {"file_path": "notes", "content": "new\n"}),
            ("Bash", {"command": "printf '\\377 \\n'"}),
            ("Bash", {"command": "true", "run_in_background": True}),
            ("Branch", {"task": "look"}),
            ("Echo", {}),
            ("Nothing", {}),
            ("Bash", '{"command": "unfini'),
        ]
    ),
    st.sampled_from([None, "same", "same", "not/an id", ""]),
)
replies = st.one_of(
    st.builds(
        lambda parts, reason: Reply(*parts, stop_reason=reason),
        st.lists(st.one_of(calls, calls, words.map(text), st.just(thinking("hm"))), max_size=4),
        st.sampled_from([None, None, "end_turn", "max_tokens", "pause_turn", "refusal"]),
    ),
    st.just(Status(500)),
)
host_results = st.sampled_from(
    [{"content": ""}, {"content": [png(), text(" ")], "is_error": True}, None, HOLD]
)
turns = st.fixed_dictionaries(
    {
        "replies": st.lists(replies, min_size=1, max_size=4),
        "meddling": st.dictionaries(
            st.integers(0, 40), st.sampled_from(["steer", "steer", "stop"]), max_size=3
        ),
        "host_result": host_results,
        "decision": st.sampled_from([ALLOW, ALLOW, {"decision": "deny", "message": " "}]),
        "max_steps": st.integers(1, 5),
    }
)


def play(host, model, turn):
    """Runs a turn, steering or stopping it after the chosen numbers of lines."""
    script = iter(turn["replies"])
    model.respond(lambda body: next(script, "done"))

    def host_tool(params):
        if turn["host_result"] is HOLD:
            host.send("turn.stop", session=params["session"])
        return turn["host_result"]

    host.handlers |= {"tool.call": host_tool, "tool.check": lambda params: turn["decision"]}
    host.forget()
    turn_id = host.start(host_tools=[ECHO], limits={"max_steps": turn["max_steps"], "retry_max": 0})
    steers, first = [], len(host.lines)
    for count in itertools.count():
        if any(line.get("method") == "turn.end" for line in host.lines[first:]):
            break
        if turn["meddling"].get(count) == "stop":
            host.chat("turn.stop")
        elif count in turn["meddling"]:
            with suppress(Refused):
                host.steer(count, "listen \ud83d")
                steers.append(count)
        else:
            host.pump()
    ended = host.finish(turn_id)
    assert [params["id"] for params in ended.all("steer.delivered")] + ended.end["undelivered"] == steers


def test_no_sequence_of_replies_steers_and_stops_makes_an_invalid_request(host, model, project):
    (project / "notes").write_text("old\n")
    host.checked = False

    @settings(max_examples=150)
    @given(st.lists(turns, min_size=1, max_size=3))
    def holds(chat):
        host.defaults["session"] = next(_names)
        for turn in chat:
            play(host, model, turn)
        model.respond(lambda body: "done")
        host.turn()
        assert model.refusals == []

    holds()


steps = st.lists(st.tuples(st.sampled_from([10, 3000, 9000]), st.booleans()), min_size=1, max_size=14)
occasions = st.sampled_from(["warm", "warm", "cold", "other tools", "other daemon", "compact"])


def request_after_restart(folder, body, model):
    log = ChatLog(folder)
    anyio.run(log.refresh)
    return Messages("fake", f"messages 127.0.0.1:{model.port} fake").body(
        log.transcript.prompt, {"max_tokens": body["max_tokens"]}
    )


def test_each_request_extends_the_last_and_follows_from_the_log_alone(host, serve, model, chat_folder):
    hosts = [host, serve(checked=False)]
    host.checked, model.check_signatures, model.context_window = False, True, 24_000
    model.expect_refusal(STALE_THINKING, TOO_LONG)
    for each in hosts:
        each.handlers["tool.call"] = lambda params: {"content": "é" * params["call"]["input"]["size"]}
    excuses = set()

    @settings(max_examples=20)
    @given(st.lists(st.tuples(occasions, steps), min_size=2, max_size=4))
    @example([("compact", [(10, True)]), ("warm", [(10, True)])])
    def holds(chat):
        folder, pending, sent = chat_folder.with_name(next(_names)), [], []

        def respond(body):
            if "about to be compacted" in str(body["messages"][-1]):
                return "Summary."
            sent.append((model.requests[-1], len(entries(folder))))
            assert request_after_restart(folder, body, model) == model.requests[-1].raw
            size, thinks = pending.pop() if pending else (None, True)
            return [*[thinking("hm")] * thinks, call("Echo", size=size, n=len(sent)) if size else "done"]

        model.respond(respond)
        for occasion, turn_steps in chat:
            if occasion == "other daemon":
                hosts.reverse()
            hosts[0].forget()
            hosts[0].defaults["session"], pending[:] = folder.name, turn_steps
            hosts[0].turn(
                host_tools=[ECHO],
                native_tools=["Read"] if occasion == "other tools" else [],
                env={"SHADOW_TEST_CACHE_TTL_MS": "0"} if occasion == "cold" else {},
                limits={"context_tokens": 24_000},
                auto_compact=True,
            )
            if occasion == "compact":
                hosts[0].compact()
        kinds = [entry["kind"] for entry in entries(folder)]
        for (before, start), (after, end) in itertools.pairwise(sent):
            logged = BREAKS_THE_PREFIX.intersection(kinds[start:end])
            assert extends(before, after) != bool(logged)
            excuses.update(logged)

    holds()
    assert excuses == BREAKS_THE_PREFIX - {"drop_images"}

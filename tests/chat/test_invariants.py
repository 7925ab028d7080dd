"""Properties that hold for any chat, tried on generated ones through a real daemon."""

import itertools
import json
from contextlib import suppress
from dataclasses import replace

import anyio
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from shadowd.model.providers import FORMATS
from shadowd.store.log import ChatLog
from tests.support import model_openai_rules
from tests.support.chats import ECHO, entries, extends, png
from tests.support.fake_model import PATHS
from tests.support.host import ALLOW, HOLD, Refused
from tests.support.model_replies import Reply, Status, call, text, thinking
from tests.support.model_rules import STALE_THINKING, TOO_LONG

BREAKS_THE_PREFIX = {"fade", "compaction", "drop_thinking", "drop_images", "settings"}
VENDORS = ("openai", "openrouter", "gemini", "deepseek", "groq", "mistral")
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


def use(host, model, dialect):
    """Switches the chat and the endpoint to a format, or to a provider's Chat Completions."""
    model.vendor = None if dialect in PATHS else dialect
    choice = {"endpoint": model.endpoint(dialect), "provider": None} if dialect in PATHS else {}
    provider = {"name": dialect, "base_url": model.base_url, "format": "chat"}
    host.defaults |= {"model": f"fake-{dialect}", "endpoint": None, "provider": provider} | choice


@pytest.mark.parametrize(
    ("dialects", "examples"),
    [(["messages"], 100), (["chat"], 40), (["responses"], 40), ([*PATHS, *PATHS, *VENDORS], 80)],
    ids=["messages", "chat", "responses", "switching"],
)
def test_no_sequence_of_replies_steers_and_stops_makes_an_invalid_request(
    host, model, project, dialects, examples
):
    (project / "notes").write_text("old\n")
    host.checked = False

    host.defaults["env"] = {f"{vendor.upper()}_API_KEY": "dummy" for vendor in VENDORS}

    @settings(max_examples=examples)
    @given(st.lists(st.tuples(st.sampled_from(dialects), turns), min_size=1, max_size=3))
    def holds(chat):
        host.defaults["session"] = next(_names)
        for dialect, turn in chat:
            use(host, model, dialect)
            play(host, model, turn)
        model.respond(lambda body: "done")
        for dialect in dict.fromkeys([*(dialect for dialect, _ in chat), dialects[0]]):
            use(host, model, dialect)
            host.turn()
        assert model.refusals == []

    holds()


steps = st.lists(st.tuples(st.sampled_from([10, 3000, 9000]), st.booleans()), min_size=1, max_size=14)
occasions = st.sampled_from(["warm", "warm", "cold", "other tools", "other daemon", "compact"])


def request_after_restart(folder, model, form):
    log = ChatLog(folder)
    anyio.run(log.refresh)
    name, prompt = f"fake-{form}", log.transcript.prompt
    speaker = FORMATS[form](name, f"{form} 127.0.0.1:{model.port} {name}", None, folder.name)
    return speaker.body(replace(prompt, tools=speaker.tools(prompt.tools)[0]), {"max_tokens": 4000})


def extends_in_any_format(before, after):
    if before.format == "messages":
        return extends(before, after)
    same_head = all(before.body.get(name) == after.body.get(name) for name in ("tools", "instructions"))
    return same_head and json.dumps(after.items).startswith(json.dumps(before.items)[:-1])


@pytest.mark.parametrize("forms", [[form] for form in PATHS] + [list(PATHS)], ids=[*PATHS, "switching"])
def test_each_request_extends_the_last_and_follows_from_the_log_alone(host, serve, model, chat_folder, forms):
    """After a switch, a request extends the last one that went to the same model."""
    hosts = [host, serve(checked=False)]
    host.checked, model.check_signatures, model.context_window = False, True, 24_000
    model.expect_refusal(STALE_THINKING, TOO_LONG, model_openai_rules.TOO_LONG)
    for each in hosts:
        each.handlers["tool.call"] = lambda params: {"content": "é" * params["call"]["input"]["size"]}
    excuses = set()

    @settings(max_examples=10)
    @given(st.lists(st.tuples(occasions, steps, st.sampled_from(forms)), min_size=2, max_size=4))
    @example([(occasion, [(9000, True)] * 6, forms[0]) for occasion in ("warm", "warm", "cold")])
    @example([(occasion, [(10, True)], forms[0]) for occasion in ("compact", "warm", "other tools")])
    @example([("warm", [(10, True)], form) for form in forms * 2])
    def holds(chat):
        folder, pending, sent = chat_folder.with_name(next(_names)), [], []

        def respond(body):
            if "about to be compacted" in str(model.requests[-1].items[-1]):
                return "Summary."
            sent.append((model.requests[-1], len(entries(folder))))
            assert request_after_restart(folder, model, model.requests[-1].format) == model.requests[-1].raw
            size, thinks = pending.pop() if pending else (None, True)
            return [*[thinking("hm")] * thinks, call("Echo", size=size, n=len(sent)) if size else "done"]

        model.respond(respond)
        for occasion, turn_steps, form in chat:
            if occasion == "other daemon":
                hosts.reverse()
            hosts[0].forget()
            use(hosts[0], model, form)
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
        for form in forms:
            for (before, start), (after, end) in itertools.pairwise(s for s in sent if s[0].format == form):
                logged = BREAKS_THE_PREFIX.intersection(kinds[start:end])
                assert extends_in_any_format(before, after) or logged
                assert len(forms) > 1 or extends_in_any_format(before, after) != bool(logged)
                excuses.update(logged)

    holds()
    assert excuses == BREAKS_THE_PREFIX - {"drop_images"} - (
        set() if "messages" in forms else {"drop_thinking"}
    )

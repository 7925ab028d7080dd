"""Fuzzes the parsers that we wrote. It is run by hand, one target at a time, from the repository's root:

    pip install atheris
    python -m tests.fuzz lines|stream|frames|log -max_total_time=60 -artifact_prefix=/tmp/

A failure saves its input, and passing that file's path runs it again. Keep each finding as a test.
"""

import copy
import json
import os
import sys
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["shadowd"]):
    from shadowd.chat.context import compaction, fading
    from shadowd.chat.context.reminders import changes_text
    from shadowd.chat.context.sanitize import clean_catchup, clean_input, surplus_images
    from shadowd.errors import Failure
    from shadowd.jsonbytes import encode
    from shadowd.lsp.frames import FrameParser, frame
    from shadowd.model.blocks import text_block, with_usable_ids
    from shadowd.model.prompt import Prompt
    from shadowd.model.providers import FORMATS
    from shadowd.model.reply import Assembler
    from shadowd.model.response import Listener, ResponseReader
    from shadowd.model.sse import SseParser
    from shadowd.protocol.methods import SessionHistory, TurnStart
    from shadowd.protocol.storage import SessionList
    from shadowd.redaction import Redactor
    from shadowd.server.framing import LineParser
    from shadowd.store import catalog, history
    from shadowd.store.entries import MessageEntry, user_message
    from shadowd.store.log import _load
    from shadowd.store.transcript import Transcript
    from shadowd.validation import parse

from tests.support import model_rules
from tests.support.model_openai_replies import chat_stream, responses_stream
from tests.support.model_openai_rules import check_chat, check_responses
from tests.support.model_replies import Reply, call, events_of, sse, thinking

HELLO = MessageEntry(user_message([text_block("hello")]))
USE = call("Read", id="a", file_path="x")
RESULT = {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "text", "text": "x"}]}
ODD_VALUES = [
    *(
        None,
        True,
        0,
        1,
        -1,
        10**30,
        10**400,
        1.5,
        1e308,
        "",
        " ",
        "\ud83d",
        "a",
        [],
        {},
        [7],
        [{}],
        USE,
        RESULT,
    ),
    *("user", "assistant", "text", "tool_use", "tool_result", "thinking", "image", "max_tokens", "refusal"),
    *("text_delta", "input_json_delta", "content_block_start", "message_stop", "message", "compaction"),
]
REPLY = Reply(thinking("so") | {"signature": "s"}, "Reading.", USE)
EVENTS = {
    "messages": events_of(REPLY),
    "chat": [json.loads(each.removeprefix(b"data:")) for each in chat_stream(REPLY, "m")[:-1]],
    "responses": responses_stream(REPLY, "m"),
}
CHECKS = {"messages": model_rules.check, "chat": check_chat, "responses": check_responses}
REPAIRED = (model_rules.STALE_THINKING, "Extra inputs", "expected tags", "input.", "Item ")
TURN = {
    "session": "s",
    "model": "m",
    "cwd": "/",
    "endpoint": {"url": "http://127.0.0.1:1/", "headers": {"x-api-key": "dummy"}},
    "input": HELLO.message.content,
    "catchup": [{"role": "assistant", "content": [USE]}, {"role": "user", "content": [RESULT]}],
}
LOG = [
    {"kind": "settings", "system": [], "tools": [], "keep_latest": ["Echo"]}
    if b'"tools"' in line
    else json.loads(line)
    for line in (Path(__file__).parent / "store/format-1/wire.jsonl").read_bytes().splitlines()
]


def spoiled(chance, sample):
    """A copy with a few values replaced, removed or repeated. Random bytes alone seldom get past the JSON."""
    sample = json.loads(json.dumps(sample))
    for _ in range(chance.ConsumeIntInRange(0, 3)):
        node = sample
        while node:
            key = chance.PickValueInList(list(node) if isinstance(node, dict) else list(range(len(node))))
            if not (node[key] and isinstance(node[key], dict | list) and chance.ConsumeIntInRange(0, 3)):
                break
            node = node[key]
        if not node:
            break
        if chance.ConsumeIntInRange(0, 4) > 1:
            node[key] = copy.deepcopy(chance.PickValueInList(ODD_VALUES))
        elif isinstance(node, list) and chance.ConsumeBool():
            node.append(copy.deepcopy(node[key]))
        else:
            del node[key]
    return sample


def spliced(chance, data):
    if chance.ConsumeIntInRange(0, 3) < 3:
        return data
    at = chance.ConsumeIntInRange(0, len(data))
    return (
        data[:at]
        + chance.ConsumeBytes(chance.ConsumeIntInRange(0, 64))
        + data[at + chance.ConsumeIntInRange(0, 64) :]
    )


def parsed(chance, parser_type, data):
    """What a parser makes of the data, which must not depend on how it is split."""
    cut, parser = chance.ConsumeIntInRange(0, len(data)), parser_type()
    found = parser_type().feed(data)
    assert repr(parser.feed(data[:cut]) + parser.feed(data[cut:])) == repr(found)
    return found


def request_of(transcript, form="messages"):
    prompt = transcript.after(*transcript.interruption(), HELLO).prompt
    return model_rules.parse(FORMATS[form]("m", form).body(prompt, {"max_tokens": 16}))


def assert_sendable(*entries):
    transcript = Transcript().after(HELLO, *entries)
    for form in FORMATS:
        try:
            body = request_of(transcript, form)
            CHECKS[form](body)
        except model_rules.Refused as refusal:
            # What an endpoint itself sent goes back to it, and is repaired when it is refused.
            assert any(part in str(refusal) for part in REPAIRED), refusal


def lines(chance):
    for line in parsed(chance, LineParser, spliced(chance, encode(spoiled(chance, TURN)) + b"\n")):
        if not isinstance(line, Failure):
            with suppress(Failure):
                turn = parse(TurnStart, line)
                message = user_message(clean_input(turn.input, "input", Redactor()))
                assert_sendable(*clean_catchup(turn.catchup, set(), Redactor()), MessageEntry(message))


def stream(chance):
    form = chance.PickValueInList(list(FORMATS))
    events = (sse(each) if isinstance(each, dict) else encode(each) for each in spoiled(chance, EVENTS[form]))
    listener, speaker = Listener(), FORMATS[form]("m", form)
    listener.attempt = Assembler(form)
    reader = ResponseReader(speaker, speaker.parser(Prompt([], [], [])), listener)
    try:
        reader.take(parsed(chance, SseParser, spliced(chance, b"".join(events))))
        reply = reader.reply()
    except (ValueError, Failure):
        reply = listener.attempt.partial()
    if reply:
        assert 0 <= 100 * (reply.context_tokens or 0) / 1000 < float("inf")
        assert_sendable(MessageEntry(replace(reply, blocks=with_usable_ids(reply.blocks, ())).message))


def frames(chance):
    data = b"".join(spliced(chance, frame(spoiled(chance, {"id": 1, "result": [USE]}))) for _ in range(3))
    with suppress(Failure):
        for message in parsed(chance, FrameParser, data):
            assert isinstance(message, dict)


def log(chance):
    with tempfile.TemporaryDirectory() as sessions:
        path = Path(sessions, "chat/wire.jsonl")
        os.mkdir(path.parent)
        entries = spoiled(chance, LOG[: chance.ConsumeIntInRange(1, len(LOG))])
        path.write_bytes(spliced(chance, b"".join(encode(entry) + b"\n" for entry in entries)))
        catalog.list_page(Path(sessions), SessionList())
        try:
            history.history_page(path.parent, SessionHistory(session="s"))
            state, _ = _load(path)
        except Failure as failure:
            assert failure.code == "io_error"
            return
    transcript = state.transcript
    changes_text(transcript, [], [], Path("/"), 10**12)
    compaction._render_ledger(compaction._next_ledger(transcript, state.edits.files), [])
    request_of(
        transcript.after(
            *surplus_images(transcript, FORMATS["messages"].images), *fading.after_overflow(transcript, 1000)
        )
    )
    list(compaction._ever_smaller(transcript, 1000))


if __name__ == "__main__":
    target = {"lines": lines, "stream": stream, "frames": frames, "log": log}[sys.argv.pop(1)]
    atheris.Setup(
        [*sys.argv, "-len_control=0", "-max_len=256"], lambda data: target(atheris.FuzzedDataProvider(data))
    )
    atheris.Fuzz()

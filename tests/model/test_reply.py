import pytest

from shadowd.model.blocks import with_usable_ids
from shadowd.model.reply import CUT_OFF, Assembler

CALL = {"type": "tool_use", "id": "a", "name": "Read"}
TEXT = {"type": "text", "text": ""}


def start(index, block):
    return {"type": "content_block_start", "index": index, "content_block": block}


def delta(index, kind, **fields):
    return {"type": "content_block_delta", "index": index, "delta": {"type": kind, **fields}}


def stop(index):
    return {"type": "content_block_stop", "index": index}


def end(reason, **usage):
    return {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}


def assemble(*events):
    assembler = Assembler()
    for event in events:
        assembler.add(event)
    return assembler


def test_interleaved_blocks_go_by_index_and_a_call_needs_no_input():
    reply = assemble(
        start(0, TEXT), start(1, CALL), delta(0, "text_delta", text="hi"), stop(1), stop(0), end("end_turn")
    ).reply()
    assert reply.blocks == [{"type": "text", "text": "hi"}, CALL | {"input": {}}]


def test_usage_is_overwritten_and_nulls_say_nothing():
    opening = {"type": "message_start", "message": {"usage": {"input_tokens": 7, "output_tokens": 1}}}
    reply = assemble(
        opening, opening, end(None, output_tokens=4), end("end_turn", output_tokens=9, input_tokens=None)
    ).reply()
    assert (reply.usage, reply.context_tokens) == ({"input_tokens": 7, "output_tokens": 9}, 16)


def test_an_emoji_split_between_deltas_is_joined_and_a_lone_half_replaced():
    pieces = [delta(0, "text_delta", text=text) for text in ("\ud83d", "\ude00 \ud83d")]
    assert assemble(start(0, TEXT), *pieces).reply().blocks[0]["text"] == "😀 \ufffd"


def test_unknown_blocks_are_kept_and_blank_text_is_not():
    novel = {"type": "hologram", "depth": 3}
    events = [
        start(0, TEXT),
        delta(0, "text_delta", text=" \n"),
        {"type": "news"},
        start(1, novel),
        delta(1, "glow"),
    ]
    assert assemble(*events).reply().blocks == [novel]


@pytest.mark.parametrize("text", ['{"a": ', "[1]", '{"a": NaN}', '{"a":' * 300 + "1" + "}" * 300])
def test_input_that_is_not_a_json_object_becomes_the_calls_problem(text):
    reply = assemble(start(0, CALL), delta(0, "input_json_delta", partial_json=text), end("tool_use")).reply()
    assert "not a JSON object" in reply.problems[0] and reply.calls[0]["input"] == {}


@pytest.mark.parametrize("text", ['{"a": "unfini', "{}"])
def test_a_call_that_ran_out_of_tokens_is_marked_cut_off(text):
    reply = assemble(
        start(0, CALL), delta(0, "input_json_delta", partial_json=text), end("max_tokens")
    ).reply()
    assert (reply.problems, reply.calls[0]["input"]) == ({0: CUT_OFF}, {})


def test_thinking_that_was_cut_before_its_signature_is_dropped():
    thinking = start(0, {"type": "thinking", "thinking": "so", "signature": ""})
    assert assemble(thinking, end("max_tokens")).reply().blocks == []


def test_a_stopped_stream_keeps_only_finished_blocks():
    assembler = assemble(start(0, TEXT), delta(0, "text_delta", text="hi"), stop(0), start(1, CALL))
    assert assembler.partial().blocks == [{"type": "text", "text": "hi"}]


def test_repeated_and_malformed_ids_are_repaired():
    calls = [CALL | {"id": given} for given in ("a", "a", "functions.Read:0", "", "../x")]
    ids = [call["id"] for call in with_usable_ids(calls, {"a"})]
    assert ids == ["a_2", "a_3", "functions_Read_0", "call", "___x"]

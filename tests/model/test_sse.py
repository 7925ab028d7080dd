import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shadowd.model import sse
from shadowd.model.sse import SseParser


def parse(data, cuts=()):
    parser, edges = SseParser(), [0, *sorted(cut % (len(data) + 1) for cut in cuts), len(data)]
    return [event for start, end in pairwise(edges) for event in parser.feed(data[start:end])]


@given(
    st.lists(st.text("a é😀\u2028\u0085\n\r:", max_size=8), max_size=5),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.lists(st.integers(0, 999)),
)
def test_events_are_the_same_however_the_bytes_are_split(texts, ending, cuts):
    events = [("delta", json.dumps({"text": text}, ensure_ascii=False)) for text in texts]
    stream = "".join(
        f": comment{ending}event: {name}{ending}data: {data}{ending * 2}" for name, data in events
    )
    assert parse(stream.encode("utf-8-sig"), cuts) == events


@given(
    st.lists(
        st.sampled_from([b"data:", b"event: e", b"\r", b"\n", b" ", b":", b"\xff", b"\xe2\x80", b"\xa8"])
    ),
    st.lists(st.integers(0, 999)),
)
def test_so_are_those_of_a_malformed_stream(pieces, cuts):
    assert parse(b"".join(pieces), cuts) == parse(b"".join(pieces))


def test_data_lines_join_and_an_unfinished_event_waits():
    assert parse(b"data:a\ndata:  b\nid: 1\n\ndata: unfinished\n") == [("", "a\n b")]


def test_an_endless_event_is_refused(monkeypatch):
    monkeypatch.setattr(sse, "MAX_EVENT_BYTES", 100)
    with pytest.raises(ValueError, match="an event is over"):
        parse(b"data: " + b"x" * 101)

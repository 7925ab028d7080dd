from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shadowd.errors import Failure
from shadowd.lsp.frames import MAX_FRAME_BYTES, MAX_JUNK_BYTES, FrameParser, frame


@given(st.lists(st.text()), st.integers(1, 200))
def test_messages_survive_being_cut_anywhere(texts, size):
    stream, parser = b"".join(frame({"params": text}) for text in texts), FrameParser()
    messages = [each for at in range(0, len(stream), size) for each in parser.feed(stream[at : at + size])]
    assert [message["params"] for message in messages] == texts


@given(
    st.lists(st.binary() | st.sampled_from([b"Content-Length: ", b"2", b"\r\n", b"\r\n\r\n", b"{}", b"[]"]))
)
def test_any_bytes_give_only_objects_or_a_failure(chunks):
    parser = FrameParser()
    with suppress(Failure):
        assert all(isinstance(message, dict) for chunk in chunks for message in parser.feed(chunk))


@pytest.mark.parametrize(
    "header",
    [
        b"Content-Type: application/vscode-jsonrpc; charset=utf8\r\nContent-Length: 8\r\n\r\n",
        b"Content-Length: 8\r\nContent-Type: application/vscode-jsonrpc; charset=utf8\r\n\r\n",
        b"content-length:8\r\n\r\n",
        b"Starting the server...\nContent-Length: 8\r\n\r\n",
        b"Content-Length: 3\r\n\r\n{{{Content-Length: 8\r\n\r\n",
        b"Content-Length: 9000\r\n\r\n" + b"[" * 9000 + b"Content-Length: 8\r\n\r\n",
    ],
    ids=range(6),
)
def test_other_headers_and_a_little_junk_are_passed_over(header):
    assert FrameParser().feed(header + b'{"id":1}') == [{"id": 1}]


@pytest.mark.parametrize(
    "data",
    [
        b"x" * (MAX_JUNK_BYTES + 1),
        b"Content-Length: 0\r\n\r\n" * (MAX_JUNK_BYTES + 1),
        b"Content-Length: %d\r\n\r\n" % (MAX_FRAME_BYTES + 1),
    ],
    ids=["no header", "empty bodies", "huge body"],
)
def test_what_would_fill_memory_or_never_end_is_a_failure(data):
    with pytest.raises(Failure, match="sent"):
        FrameParser().feed(data)

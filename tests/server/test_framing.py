import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shadowd.errors import Failure
from shadowd.server.framing import MAX_LINE_BYTES, LineParser


@given(st.lists(st.dictionaries(st.text(max_size=3), st.text(max_size=3))), st.lists(st.integers(0, 999)))
def test_lines_are_the_same_however_the_bytes_are_split(objects, cuts):
    data = "".join(json.dumps(each, ensure_ascii=False) + "\r\n\n" for each in objects).encode("utf-8-sig")
    parser, edges = LineParser(), [0, *sorted(cut % (len(data) + 1) for cut in cuts), len(data)]
    assert [line for start, end in pairwise(edges) for line in parser.feed(data[start:end])] == objects


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"{", "Expecting"),
        (b"[]", "not an object"),
        (b'{"a": "\xff"}', "utf-8"),
        (b'{"a": NaN}', "NaN"),
        (b'{"a": 1e999}', "1e999"),
        (b'{"a":' + b"[" * 200 + b"]" * 200 + b"}", "200 levels"),
        (b"[" * 100_000, "200 levels"),
        (b" " * MAX_LINE_BYTES + b"{}", "64 MB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_line_names_its_cause_and_the_next_is_read(line, cause):
    bad, good = LineParser().feed(line + b"\n{}\n")
    assert isinstance(bad, Failure) and cause in str(bad)
    assert good == {}


def test_two_hundred_levels_are_allowed():
    (line,) = LineParser().feed(b'{"a":' + b"[" * 199 + b"]" * 199 + b', "b": [[]]}\n')
    assert line["b"] == [[]]

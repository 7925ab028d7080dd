import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shadowd.files.document import Document
from shadowd.files.text import Encoding

# For each encoding: its mark, and odd byte sequences that decoding and encoding again would not bring back.
ENCODINGS = {
    "utf-8": ("utf-8", b"", "é日🎉\u2028", []),
    "utf-8 with BOM": ("utf-8", b"\xef\xbb\xbf", "é日\ufeff", []),
    "damaged utf-8": ("utf-8", b"", "é日", [b"\xff", b"\xc0"]),
    "utf-16-le": ("utf-16-le", b"\xff\xfe", "é🎉\u0a0d", [b"\x00\xdc"]),
    "utf-16-be": ("utf-16-be", b"\xfe\xff", "é🎉\u0d0a", [b"\xdc\x00"]),
    "latin-1": ("latin-1", b"", "éÿ\x85", []),
    "cp1252": ("cp1252", b"", "é€", [b"\x81"]),
    "shift-jis": ("cp932", b"", "表ソｱ", [b"\xfa\x5c", b"\x87\x90"]),
}


@pytest.mark.parametrize("endings", [["\n"], ["\r\n"], ["\n", "\r\n"]], ids=["lf", "crlf", "mixed"])
@pytest.mark.parametrize("name", ENCODINGS)
@settings(max_examples=40)
@given(data=st.data())
def test_an_edit_changes_no_byte_outside_its_match(name, endings, data):
    codec, bom, letters, oddities = ENCODINGS[name]
    pieces = [each.encode(codec) for each in [*"ab \t", *letters, *endings, *endings]] + oddities
    units = data.draw(st.lists(st.sampled_from(pieces), min_size=1, max_size=30))  # One character each.
    start = data.draw(st.integers(0, len(units) - 1))
    end = data.draw(st.integers(start + 1, len(units)))
    new = data.draw(st.text("ab\n" + letters, max_size=8))
    before, after = bom + b"".join(units[:start]), b"".join(units[end:])
    document = Document(bom + b"".join(units), Encoding(codec, bom))

    edited = document.replace([(start, end)], new)

    assert edited.data.startswith(before) and edited.data[len(before) :].endswith(after)
    assert edited.text == document.text[:start] + new + document.text[end:]
    if len(endings) == 1 and "\n" in document.text:
        crlfs = edited.encoding.decode(edited.data).count("\r\n")
        assert crlfs == (edited.text.count("\n") if endings == ["\r\n"] else 0)


@given(st.sampled_from([b"", b"\xff\xfe", b"\xfe\xff", b"\xff\xfe\0\0"]), st.binary(), st.binary())
def test_whatever_the_encoding_is_taken_to_be_the_other_bytes_stay(mark, head, tail):
    data = mark + head + tail
    document = Document(data)
    middle = len(document.text) // 2
    inserted = document.encode("<new>")

    assert document.replace([(middle, middle)], "<new>").data.replace(inserted, b"") == data


@pytest.mark.parametrize(
    ("data", "old", "new", "expected"),
    [
        (b"a\nb\r\nc\n", "b\n", "b\nx\n", b"a\nb\r\nx\r\nc\n"),
        (b"a\r\nb\nc\r\n", "b", "b\nx", b"a\r\nb\nx\nc\r\n"),
        (b"a\r\nb\nc\r\nd", "a\nb\nc\nd", "A\nB\nC\nD", b"A\r\nB\nC\r\nD"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (
            b"1\n\xc3\xa9\xc3\xa9\xff\r\n2",
            "1\néé\ufffd\n2",
            "0\n0\néé\ufffd\n3",
            b"0\n0\r\n\xc3\xa9\xc3\xa9\xff\r\n3",
        ),
    ],
)
def test_new_lines_take_their_neighbours_ending_and_unchanged_ones_keep_their_bytes(data, old, new, expected):
    document = Document(data)
    start = document.text.index(old)
    assert document.replace([(start, start + len(old))], new).data == expected

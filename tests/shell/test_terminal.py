from hypothesis import given
from hypothesis import strategies as st

from shadowd.redaction import Redactor
from shadowd.shell.output import Spool
from shadowd.shell.terminal import CommandOutput

KEY = "sk-sk-0123s"
PLAIN = ["text", "é✓", "\n", "s", "sk-", KEY[:-1], KEY]
ESCAPES = [
    "\x1b[0m",
    "\x1b[38;5;196m",
    "\x1b[2K",
    "\x1b[?25l",
    "\x1b(B",
    "\x1b]0;title\x07",
    "\x1b]8;;a\x1b\\",
]
SIZES = st.lists(st.integers(1, 9), max_size=30)


def shown(text, sizes):
    output, data = CommandOutput(Spool(None, "call", 10_000), Redactor((KEY,))), text.encode()
    for size in sizes:
        output.feed(data[:size])
        data = data[size:]
    output.feed(data, final=True)
    return output.result("")[0]


@given(st.lists(st.sampled_from(PLAIN + ESCAPES), max_size=20), SIZES)
def test_escapes_and_the_credential_go_and_all_else_stays(pieces, sizes):
    plain = "".join(piece for piece in pieces if piece in PLAIN).replace(KEY, "[redacted]")
    assert shown("".join(pieces), sizes) == (plain.removesuffix("\n") or "(no output)")


@given(st.lists(st.sampled_from([*PLAIN, *ESCAPES, "\r", "\r\n", "\x1b[G"]), max_size=20), SIZES)
def test_the_result_is_the_same_however_the_bytes_are_split(pieces, sizes):
    assert shown("".join(pieces), sizes) == shown("".join(pieces), [])


def test_a_line_that_is_redrawn_by_escapes_is_collapsed():
    assert shown("10%\x1b[2K\x1b[1G90%\r\x1b[K\n", []) == "90%"

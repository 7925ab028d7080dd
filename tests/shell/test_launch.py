import anyio
from hypothesis import given
from hypothesis import strategies as st

from shadowd.shell.launch import run_script
from shadowd.shell.output import Excerpt
from tests.support.processes import alive


async def test_a_script_gets_its_input_and_leaves_nothing_behind(caller):
    script = 'sleep 600 & echo $! >&2; echo "$NAME $(wc -c)"; exit 3'
    done = await run_script(script, caller, timeout=60, env={"NAME": "n"}, stdin=b"x" * 500_000)
    assert (done.exit_code, done.stdout, done.timed_out) == (3, "n 500000\n", False)
    assert not alive(int(done.stderr))


async def test_input_that_is_never_read_holds_nothing_up(caller):
    done = await run_script("sleep 600", caller, timeout=0.1, stdin=b"x" * 500_000)
    assert (done.exit_code, done.timed_out) == (None, True)


async def test_a_stop_is_no_timeout(caller):
    done = await run_script("sleep 600", caller, timeout=60, stop=lambda: anyio.sleep(0))
    assert (done.exit_code, done.timed_out) == (None, False)


@given(st.lists(st.text("ab\n", max_size=9), max_size=6))
def test_the_ends_of_a_text_are_whole_or_count_the_rest(pieces):
    excerpt, text = Excerpt(5), "".join(pieces)
    for piece in pieces:
        excerpt.add(piece)
    cut = f"{text[:5]}\n[… {len(text) - 10} characters omitted]\n{text[-5:]}"
    assert excerpt.ends() == (text if len(text) <= 10 else cut)

import random
import subprocess

from hypothesis import given
from hypothesis import strategies as st

from shadowd.files.diffs import LineDiff


def edited(lines, seed):
    chance, lines = random.Random(seed), list(lines)
    for _ in range(chance.randint(1, 12)):
        at = chance.randint(0, len(lines))
        lines[at : at + chance.randint(0, 3)] = chance.choices(["x\n", "\n", *lines], k=chance.randint(0, 3))
    return lines


@given(st.integers(0, 400), st.integers(1, 500), st.integers())
def test_the_blocks_turn_the_old_lines_into_the_new(length, variety, seed):
    chance = random.Random(seed)
    old = [f"{chance.randrange(variety)}\n" for _ in range(length)]
    new = edited(old, seed)
    for block in reversed(LineDiff("".join(old), "".join(new)).blocks):
        old[block.old_start : block.old_end] = new[block.new_start : block.new_end]
    assert old == new


def test_git_can_apply_the_unified_form(tmp_path):
    for seed in range(15):
        old = [f"line {number}\r\n" for number in range(seed * 20)]
        before, after = "".join(old) + "end" * (seed % 2), "".join(edited(old, seed)) + "z" * (seed % 3)
        (tmp_path / "f").write_bytes(before.encode())
        patch = "".join(LineDiff(before, after).unified("a/f", "b/f"))
        subprocess.run(
            ["git", "apply", "--whitespace=nowarn"], input=patch.encode(), cwd=tmp_path, check=True
        )
        assert (tmp_path / "f").read_bytes() == after.encode()


def test_distant_changes_in_a_long_repetitive_file_stay_apart():
    body = "same\nagain\n" * 20_000
    assert LineDiff(f"a\n{body}b\n", f"A\n{body}B\nC\n").counts == "+3 -2 lines"

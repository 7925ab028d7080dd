from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shadowd.lsp.columns import to_column, to_units
from shadowd.lsp.problems import Problem, introduced


def new_lines(old, new):
    """Each word is a line, and one with a `!` has an error, whose message is what follows."""

    def errors(text):
        lines = enumerate(text.split(), 1)
        return [
            Problem(Path("f"), number, 1, line.partition("!")[2]) for number, line in lines if "!" in line
        ]

    found = introduced(errors(old), old.replace(" ", "\n"), errors(new), new.replace(" ", "\n"))
    return [error.line for error in found]


CASES = {
    "added": ("a b", "a x!e b", [2]),
    "pushed down": ("a x!e", "n n a x!e", []),
    "moved far": ("x!e a b c", "a b c x!e", []),
    "its line was edited": ("a x!e b", "a y!e b", []),
    "another error on its line": ("a x!e b", "a x!f b", [2]),
    "the same message above": ("a b x!e", "y!e a b x!e", [1]),
    "the same line above": ("a b x!e c", "x!e a b x!e c", [1]),
    "the same line below": ("a x!e b c", "a x!e b c x!e", [5]),
    "the same line, between edits": ("a b x!e c d", "n x!e m b x!e c o", [2]),
    "fixed": ("a x!e", "a x", []),
    "it cites a place that moved": ("a x!see-f.go:1:5", "n a x!see-f.go:2:5", []),
}


@pytest.mark.parametrize(("old", "new", "lines"), CASES.values(), ids=CASES)
def test_only_errors_without_an_earlier_counterpart_are_new(old, new, lines):
    assert new_lines(old, new) == lines


def test_in_an_unchanged_file_an_error_on_another_line_is_new():
    before, after = ([Problem(Path("f"), line, 1, "e")] for line in (1, 2))
    assert introduced(before, "a\nb", after, "a\nb") == after


@given(
    st.lists(st.sampled_from(["a", "b", "x!e", "y!e", "x!f"]), max_size=12), st.randoms(use_true_random=False)
)
def test_reordering_lines_introduces_nothing_and_adding_one_error_introduces_one(lines, random):
    shuffled = random.sample(lines, len(lines))
    assert new_lines(" ".join(lines), " ".join(shuffled)) == []
    shuffled.insert(random.randint(0, len(lines)), "x!e")
    assert len(new_lines(" ".join(lines), " ".join(shuffled))) == 1


@given(st.text("a漢😀é", max_size=10), st.data())
def test_columns_survive_the_trip_through_utf16(line, data):
    column = data.draw(st.integers(1, len(line) + 1))
    assert to_units(line, column) == column - 1 + line[: column - 1].count("😀")
    assert to_column(line, to_units(line, column)) == column

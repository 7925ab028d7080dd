from hypothesis import given
from hypothesis import strategies as st

from shadowd.index.passages import Passage
from shadowd.index.search import Hit
from shadowd.workspace.semantic.fusion import NearestChunks, fuse


def passage(path, text="parse config", line=1):
    return Passage(path, line, line, text)


def fused(query, by_keywords, by_vectors, total=None):
    keywords, meaning = ([Hit(each, 1, repr(each)) for each in found] for found in (by_keywords, by_vectors))
    digests = {hit.digest for hit in meaning}
    nearest = NearestChunks([], digests.__contains__, len(meaning), total or len(meaning))
    return [hit.passage for hit in fuse(query, keywords, meaning, nearest)]


A, B, C, D = (passage(f"{name}.py") for name in "abcd")


def test_meaning_counts_for_more_the_less_of_the_query_keywords_found():
    assert fused("parse config", [A, B, C], [B, C, D, A])[0] == A
    assert fused("parse some odd settings text", [A, B, C], [B, C, D, A])[0] == B


def test_a_file_gains_when_the_rankings_like_different_parts_of_it():
    other_part = passage("b.py", line=9)
    assert fused("parse odd settings", [A, B], [other_part, C, D, A])[0].path == "b.py"


def test_tests_rank_below_code_unless_they_are_asked_for():
    test = passage("tests/test_a.py")
    assert fused("settings", [], [test, A]) == [A, test]
    assert fused("settings tests", [], [test, A]) == [test, A]


@given(st.integers(1, 40), st.integers(0, 40), st.sampled_from(["parse config", "unrelated words"]))
def test_while_half_is_embedded_no_vector_outranks_the_best_keyword_hits(embedded, more, query):
    by_keywords = [passage(f"keyword{number}.py") for number in range(9)]
    by_vectors = [passage(f"near{number}.py") for number in range(embedded)]
    assert fused(query, by_keywords, by_vectors, total=2 * embedded + more)[:9] == by_keywords

from hypothesis import given
from hypothesis import strategies as st

from shadowd.index.chunks import Chunk
from shadowd.index.search import Hit
from shadowd.workspace.semantic.fusion import NearestChunks, fuse


def chunk(path, text="parse config", line=1):
    return Chunk(0, path, line, line, text, f"{path}:{line}".encode())


def fused(query, by_keywords, by_vectors, total=None):
    digests = {each.digest for each in by_vectors}
    nearest = NearestChunks(by_vectors, digests.__contains__, len(by_vectors), total or len(by_vectors))
    return [hit.chunk for hit in fuse(query, [Hit(each, 1, "") for each in by_keywords], nearest, 100)]


A, B, C, D = (chunk(f"{name}.py") for name in "abcd")


def test_meaning_counts_for_more_the_less_of_the_query_keywords_found():
    assert fused("parse config", [A, B, C], [B, C, D, A])[0] == A
    assert fused("parse some odd settings text", [A, B, C], [B, C, D, A])[0] == B


def test_a_file_gains_when_the_rankings_like_different_parts_of_it():
    other_part = chunk("b.py", line=9)
    assert fused("parse odd settings", [A, B], [other_part, C, D, A])[0].path == "b.py"


def test_tests_rank_below_code_unless_they_are_asked_for():
    test = chunk("tests/test_a.py")
    assert fused("settings", [], [test, A]) == [A, test]
    assert fused("settings tests", [], [test, A]) == [test, A]


@given(st.integers(1, 40), st.integers(0, 40), st.sampled_from(["parse config", "unrelated words"]))
def test_while_half_is_embedded_no_vector_outranks_the_best_keyword_hits(embedded, more, query):
    by_keywords = [chunk(f"keyword{number}.py") for number in range(9)]
    by_vectors = [chunk(f"near{number}.py") for number in range(embedded)]
    assert fused(query, by_keywords, by_vectors, total=2 * embedded + more)[:9] == by_keywords

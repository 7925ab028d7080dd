import sqlite3
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shadowd.index import chunks, database, ingest, passages, priors, search, tree
from shadowd.redaction import Redactor
from shadowd.workspace.services.search import SEARCH, SearchArguments
from tests.support.indexing import found
from tests.support.projects import make_files

pytestmark = pytest.mark.anyio


async def test_names_find_each_other_in_any_style(index, project):
    files = {"a.js": "parseConfig()", "b.py": "parse_config()", "c.txt": "We parse the config."}
    make_files(project, files | {"d.py": "other()"})
    for query in ("parseConfig", "parse_config", "parse config", "PARSE_CONFIG"):
        assert set(await found(index, query)) == set(files), query


@pytest.mark.parametrize("written", ["db_pool_size", "dbPoolSize", "DB_POOL_SIZE", "db_poolSize"])
async def test_a_whole_name_beats_its_words_in_another_order(index, project, written):
    make_files(project, {"a.py": "size(pool, db)\n", "b.py": f"use({written})\n", "c.py": "other()\n"})
    for query in ("db_pool_size", "dbPoolSize", "db pool size"):
        assert await found(index, query) == ["b.py", "a.py"], query
    assert set(await found(index, "db")) == {"a.py", "b.py"}


@pytest.mark.parametrize(
    ("written", "query"),
    [("user_name", "check username"), ("MAX_SIZE", "maxsize"), ("base64url", "url"), ("_private", "private")],
)
async def test_words_are_found_however_they_are_joined(index, project, written, query):
    make_files(project, {"a.py": f"use({written})\n", "b.py": "other()\n"})
    assert await found(index, query) == ["a.py"]


async def test_words_match_as_prefixes_and_in_other_forms(index, project):
    make_files(project, {"a.py": "serialization_of_entries()", "b.py": "HTTPServer(userIDs)"})
    for query in ("seriali", "serializ", "serializing", "entry"):
        assert await found(index, query) == ["a.py"], query
    for query in ("http", "servers", "user ids"):
        assert await found(index, query) == ["b.py"], query


async def test_a_whole_word_beats_one_that_it_begins(index, project):
    make_files(project, {"a.py": "category()", "b.py": "cat()", "c.py": "catalog()"})
    assert (await found(index, "cat"))[0] == "b.py"


@pytest.mark.parametrize(
    ("text", "queries"),
    [
        ("Проверка пароля", ["ПРОВЕРКА", "парол"]),
        ("设置数据库连接的超时", ["数据库", "超时", "库"]),
        ("ユーザーの認証を確認する", ["認証", "ユーザー"]),
        ("사용자를 인증합니다", ["사용자", "인증"]),
        ("उपयोगकर्ता का सत्यापन", ["सत्यापन"]),
        ("ᏣᎳᎩ", ["ᏣᎳᎩ"]),
        ("größeÄndern—café", ["größe", "GRÖSSE", "ändern", "cafe", "cafe\u0301"]),
    ],
)
async def test_words_in_any_script_are_found(index, project, text, queries):
    make_files(project, {"a.py": f"# {text}\n", "b.py": "# nothing here, 无关\n"})
    for query in queries:
        assert await found(index, query) == ["a.py"], query


async def test_files_in_other_encodings_are_searched_as_text(index, project):
    make_files(
        project, {"wide.txt": "café crème".encode("utf-16"), "old.txt": "café crème".encode("latin-1")}
    )
    assert set(await found(index, "crème")) == {"wide.txt", "old.txt"}


async def test_a_definition_beats_many_uses(index, project):
    padding = "".join(f"def filler{n}():\n" + "    pass\n" * 150 for n in range(3))
    make_files(
        project, {"a.py": "load_user(load_user(load_user))\n", "b.py": padding + "def load_user(): ...\n"}
    )
    (best, *_), _ = await index.query(search.search, "load_user", "", 5)
    assert best.passage[:4] == ("b.py", 454, 454, "def load_user(): ...")


async def test_a_path_beats_a_body(index, project):
    make_files(project, {"a.py": "# billing, billing\n", "billing.py": "x = 1\n", "billing/b.py": "y = 1\n"})
    assert (await found(index, "billing"))[0] == "billing.py"
    assert "billing/b.py" in await found(index, "billing")


async def test_a_rare_word_in_a_path_beats_a_common_one(index, project):
    make_files(project, dict.fromkeys([*(f"{folder}/view.py" for folder in "abcdef"), "z/invoice.py"], "x"))
    assert (await found(index, "view invoice"))[0] == "z/invoice.py"


async def test_code_in_any_language_beats_a_header_and_that_beats_other_text(index, project):
    make_files(project, dict.fromkeys(("a.mk", "b.h", "c.lua"), "retry();\n"))
    assert await found(index, "retry") == ["c.lua", "b.h", "a.mk"]


async def test_tests_come_last_unless_asked_for(index, project):
    make_files(project, {"src/a.py": "retry(once)\n", "tests/test_a.py": "def test_retry(): retry(retry)\n"})
    assert await found(index, "retry") == ["src/a.py", "tests/test_a.py"]
    assert await found(index, "tests of retry") == ["tests/test_a.py", "src/a.py"]


async def test_one_file_does_not_fill_the_first_hits(index, project):
    make_files(project, {"a.py": ("cache.get()\n" * 100 + "\n") * 8, "b.py": "cache.get()\n" * 50})
    hits, _ = await index.query(search.search, "cache", "", 3)
    assert {hit.passage.path for hit in hits} == {"a.py", "b.py"}


async def test_a_search_can_be_kept_to_a_folder_or_file(index, project):
    make_files(project, dict.fromkeys(["src/a.py", "src/b.py", "src2/a.py", "src.py"], "needle"))
    assert set(await found(index, "needle", "src")) == {"src/a.py", "src/b.py"}
    assert await found(index, "needle", "src/b.py") == ["src/b.py"]


async def test_an_excerpt_shows_the_match_in_a_long_line(index, caller, project):
    make_files(project, {"a.md": "word " * 200 + "needle " + "word " * 200})
    (hit,) = (await SEARCH.run(SearchArguments(query="needle"), caller)).hits
    assert "needle" in hit.excerpt and len(hit.excerpt) < 200


CART = """import tax


class Cart:
    currency = "EUR"

    # Adds up the prices.
    @cache
    def total(self):
        return sum(self.prices)

    def empty(self):
        def each(): ...
        self.items = []

        self.prices = []
"""


async def test_a_file_gives_each_matching_definition_with_its_name_and_lines(index, caller, project):
    make_files(project, {"a.py": CART})
    result = await SEARCH.run(SearchArguments(query="prices"), caller)
    assert [(h.parent, h.name, h.kind, h.line, h.start_line, h.end_line) for h in result.hits] == [
        ("Cart", "total", "method", 9, 7, 10),
        ("Cart", "empty", "method", 12, 12, 16),
    ]
    assert SEARCH.render_for_model(result).endswith(
        "a.py:12-16  method Cart.empty\n  12│ def empty(self):\n  13│     def each(): ...\n"
        "  14│     self.items = []\n  16│     self.prices = []"
    )
    for query, expected in {"currency": ("Cart", 4, 5), "tax": (None, 1, 1)}.items():
        (hit,) = (await SEARCH.run(SearchArguments(query=query), caller)).hits
        assert (hit.name, hit.start_line, hit.end_line) == expected


async def test_a_match_deep_in_a_long_function_still_names_it(index, caller, project):
    steps = "    step()\n" * 900
    make_files(project, {"a.py": f"def long():\n{steps}    needle()\n{steps}"})
    (hit,) = (await SEARCH.run(SearchArguments(query="needle"), caller)).hits
    assert (hit.name, hit.line) == ("long", 1) and 902 in hit.excerpt_lines
    assert 700 < hit.start_line <= 902 <= hit.end_line < 1100


@pytest.mark.parametrize(
    ("query", "name"), [("delete a folder", "remove_dir"), ("read the configuration", "configfile")]
)
async def test_a_name_is_found_by_synonyms_and_abbreviations(index, project, query, name):
    source = "".join(
        f"def {each}(): ...\n" for each in ("open_dir", "remove_dir", "configfile", "remove_user")
    )
    make_files(project, {"a.py": source})
    hits, _ = await index.query(search.search, query, "", 5)
    assert hits[0].passage.subject.name == name


@pytest.mark.parametrize("path", ["a.py", "a.js", "a.rb", "a.c"])
def test_passages_are_the_files_own_lines_and_leave_out_no_word(project, profile, path):
    file = database.prepare(str(profile / "index.sqlite"))
    words = ["def f():", "def g", "end", "class A:", "class B {", "function f() {", "int f() {", "}", "x = 1"]
    pieces = st.sampled_from([*words, "/* é */", "# é", "\n", "\n", "\n\n", "\n    ", "y()\n" * 500])

    @settings(max_examples=40)
    @given(st.lists(pieces, max_size=25).map("".join))
    def holds(text):
        (project / path).write_text(text)
        ingest.add(file, str(project), Redactor(), [path])
        ids = database.read(file, chunks.listing, 1000).ids
        found = database.read(file, lambda db: [each for _, each in passages.in_chunks(db, ids)])
        lines = text.split("\n")
        for each in found:
            assert each.text == "\n".join(lines[each.start_line - 1 : each.end_line]).rstrip()
        covered = {number for each in found for number in range(each.start_line, each.end_line + 1)}
        assert all(number in covered for number, line in enumerate(lines, 1) if set(line) & set("fxyé"))

    holds()


def test_no_query_is_ever_syntax(project, profile):
    make_files(project, {"a.py": "near = this and not that\n"})
    file = database.prepare(str(profile / "index.sqlite"))
    ingest.add(file, str(project), Redactor(), ["a.py"])
    pieces = st.sampled_from([*"\"'*^():{}+-,\0\udcff\ufdfa_ ", "NEAR", "AND", "OR", "NOT", "body:", "this"])
    with closing(sqlite3.connect(file.path)) as db:

        @given(st.lists(pieces | st.text(max_size=4)).map("".join))
        def finds_the_word_beside(noise):
            assert search.search(db, f"near {noise[:20]}", "", 5)
            assert len(search.search(db, noise, "", 5)) <= 1

        finds_the_word_beside()
        assert search.search(db, '"*" -- (){}', "", 5) == []
        assert search.search(db, "NOT", "", 5)


@pytest.mark.parametrize(
    ("role", "paths"),
    [
        (
            "core",
            "src/contest.py latest/a.go src/main/java/com/example/App.java sync/lock.rs api/v1/types.go",
        ),
        ("test", "tests/a.py a_test.go src/a.spec.ts src/AppTest.java pkg/__tests__/a.js unit_tests/a.c"),
        ("generated", "Cargo.lock package-lock.json api_pb2.py api.pb.go third_party/a.c"),
        ("data", "Makefile config.yaml page.html rules.mk"),
        ("docs", "README docs/conf.py CHANGELOG.md"),
    ],
)
def test_a_path_tells_a_files_role(role, paths):
    assert {priors.role_of(path).name for path in paths.split()} == {role}


async def test_an_empty_search_says_what_it_passed_over(index, caller, project, tmp_path):
    make_files(project, dict.fromkeys(("logs/a.py", "vendor/lib/a.py", "a.min.js"), "needle"))
    make_files(project, {".gitignore": "logs/\n", "src/a.py": "other", "logo.png": b"\0"})
    (project / "shared").symlink_to(tmp_path)

    async def told(query, path=None):
        return SEARCH.render_for_model(await SEARCH.run(SearchArguments(query=query, path=path), caller))

    passed_over = "ignored: logs/; links: shared/; skipped: vendor/; too large or not plain source: a.min.js"
    assert f"No matches.\nNot searched ({passed_over}). To look there" in await told("needle")
    assert "(skipped: vendor/)" in await told("needle", "vendor/lib")
    assert await told("needle", "src") == "No matches."
    assert "Not searched" not in await told("other")


async def test_advice_for_the_user_stays_out_of_the_models_result(index, caller, project, monkeypatch):
    monkeypatch.setattr(tree, "MAX_FILES", 1)
    make_files(project, {"a.py": "needle", "b.py": "other"})
    result = await SEARCH.run(SearchArguments(query="needle"), caller)
    assert "shadow install" in result.note and "--focus" in SEARCH.render(result)
    assert SEARCH.render_for_model(result).endswith("needle\nThe project is too large to index whole.")


async def test_a_folder_leaves_the_index_once_a_build_has_used_it(index, project):
    make_files(project, {"build/a.c": "needle"})
    assert await found(index, "needle") == ["build/a.c"]
    make_files(project, {"build/CMakeCache.txt": "needle"})
    assert await found(index, "needle") == []

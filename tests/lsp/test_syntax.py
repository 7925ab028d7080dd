"""Checks that need no language server."""

from pathlib import Path

import pytest
from tree_sitter_language_pack import get_parser

from shadowd.workspace.checks.grammars import GRAMMARS
from shadowd.workspace.checks.syntax_check import new_syntax_errors, syntax_report
from tests.support.language_servers import new_errors, write_files

# A file's name, a text that is right, one that is wrong, and the line of the error.
TEXTS = [
    ("a.json", '{"url": "http://a",\n "n": 1e999}', '{"a": 1,\n}', 2),
    ("tsconfig.json", '{ // Why.\n "a": ["//,]",], /* b */ }', '{\n"a": 1,,}', 2),
    ("A.TOML", '[a]\nb = "c"', "[a]\nb = 1\nb = 2\n", 3),
    ("a.yml", "a: !Ref b\nc: ${{ d }}\n---\ne: &f 1\n", "a: 1\n b: 2\n", 2),
    ("a.xml", '<?xml version="1.0"?>\n<a b="c"/>', "<a b=></a>", 1),
    ("a.lua", "local a = 1", "local a = = 1", 1),
    ("a.rb", "def f(a)\nend", "def f(a))\nend", 1),
    ("CMakeLists.txt", "project(a C)", "project(a", 2),
    (
        "a.vue",
        '<script setup lang="ts" generic="T extends A<B>">\nlet a: T\n</script>',
        "<script>\nlet = ;\n</script>",
        2,
    ),
]


@pytest.mark.parametrize(("name", "right", "wrong", "line"), TEXTS, ids=[each[0] for each in TEXTS])
def test_a_syntax_error_is_found_at_its_line(name, right, wrong, line):
    assert syntax_report(Path(name), right).errors == []
    assert new_syntax_errors(Path(name), right, wrong).errors[0].line == line


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("a.yaml", "", "{{- if .Values.a }}\na: 1\n{{- end }}\n"),
        ("a.sh", "", "if true; then\n"),
        ("a.sql", "", "FROB THE TABLE a ((;\n"),
        ("a.json", '{"a": ,\n"b": 1}', '{"a": ,\n"b": }'),
    ],
    ids=["a template", "a weak grammar", "a dialect", "an older error"],
)
def test_what_the_parser_cannot_judge_is_neither_an_error_nor_clean(name, old, new):
    report = new_syntax_errors(Path(name), old, new)
    assert (report.errors, bool(report.caveat)) == ([], True)


@pytest.mark.slow
def test_every_grammar_in_the_table_exists():
    assert all(get_parser(grammar) for grammar in set(GRAMMARS.values()))


async def test_only_data_is_clean_by_its_syntax_alone(agent):
    assert await agent.write("a.json", "{}") == await agent.write("notes.md", "(") == ""
    assert "a.lua could not be checked beyond syntax" in await agent.write("a.lua", "a = 1\n")
    assert new_errors(await agent.command("echo , >> a.json")) == ["a.json:1"]


async def test_a_changed_manifest_is_not_called_clean(agent):
    write_files(agent.root, {"tsconfig.json": "{}"})
    assert "could not be checked in full" in await agent.write("tsconfig.json", '{"files": []}')

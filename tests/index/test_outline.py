import pytest

from shadowd.index.outline import outline, parse
from tests.support.indexing import CTAGS_CASES, compare_with_ctags

# Each source, and its definitions as `line kind parent.name`.
CASES = {
    "a.py": (
        "LIMIT = 3\nclass Store:\n    @cache\n"
        "    async def open(self):\n        x = 1\n        def inner(): ...\n",
        ["1 variable LIMIT", "2 class Store", "4 method Store.open", "6 function inner"],
    ),
    "a.rs": (
        "struct Store;\nimpl<T> Open for Store<T> {\n  fn open() {}\n}\ncfg_io! {\n  pub fn gated() {}\n}\n",
        ["1 struct Store", "3 method Store.open", "6 function gated"],
    ),
    "a.go": (
        "package a\ntype Store struct{}\nfunc (s *Store) Open() {}\ntype R interface{ Read() }\n"
        "const A, B = 1, 2\n",
        [
            "2 struct Store",
            "3 method Store.Open",
            "4 interface R",
            "4 method R.Read",
            "5 constant A",
            "5 constant B",
        ],
    ),
    "A.java": (
        "class A {\n  A() {}\n  @Override\n  public void run() { int x = 1; }\n  record P(int x) {}\n}\n",
        ["1 class A", "2 constructor A.A", "4 method A.run", "5 class A.P"],
    ),
    "a.js": (
        "export const f = () => 1\nclass A { #m() {} }\nA.prototype.n = f\nconst o = { p() {} }\n",
        ["1 function f", "2 class A", "2 method A.#m", "3 method A.n", "4 object o", "4 method o.p"],
    ),
    "a.tsx": (
        "interface P { go(): void }\ntype Id = string\nconst View = (p: P) => <div />\nenum E { A }\n",
        ["1 interface P", "1 method P.go", "2 type Id", "3 function View", "4 enum E"],
    ),
    "a.c": (
        "#define N 1\ntypedef int (*hook)(void);\nint later(void);\n"
        "static char *\nname(int a) { return 0; }\n",
        ["1 macro N", "2 type hook", "3 declaration later", "5 function name"],
    ),
    "a.h": (
        "LIB_NAMESPACE_BEGIN\nclass LIB_EXPORT Db {\n public:\n  void Put();\n};\nvoid Db::Put() {}\n",
        ["2 class Db", "4 declaration Db.Put", "6 method Db.Put"],
    ),
    "a.rb": (
        "module Shop\n  RATE = 1\n  def self.open?; end\n  class Cart\n    def size=(n); end\n  end\nend\n",
        [
            "1 module Shop",
            "2 constant Shop.RATE",
            "3 method Shop.open?",
            "4 class Shop.Cart",
            "5 method Cart.size=",
        ],
    ),
    "a.php": (
        "<h1>Hi</h1><?php\nfunction add() {}\ntrait Sums {\n  const MAX = 1;\n  function sum() {}\n}\n",
        ["2 function add", "3 trait Sums", "4 constant Sums.MAX", "5 method Sums.sum"],
    ),
    "A.cs": (
        "namespace N;\nclass Till {\n  Till() {}\n  [Obsolete]\n  void Open<T>() { int x; }\n}\n",
        ["2 class Till", "3 constructor Till.Till", "5 method Till.Open"],
    ),
    "a.kt": (
        "enum class E\nobject Shelf {\n  init { val x = 1 }\n  fun fill() = 1\n}\nfun String.trim() {}\n",
        ["1 enum E", "2 class Shelf", "4 method Shelf.fill", "6 function trim"],
    ),
    "a.swift": (
        "struct Box {\n  var n: Int { let x = 1; return x }\n  init() {}\n}\n"
        "extension Box {\n  func lift(by: Int) -> Box { self }\n  static func == (a: Box, b: Box) {}\n}\n",
        [
            "1 struct Box",
            "2 variable Box.n",
            "3 constructor Box.init",
            "6 method Box.lift",
            "7 method Box.==",
        ],
    ),
    "a.sh": ("PORT=1\nrun-all() { x=1; }\n", ["1 variable PORT", "2 function run-all"]),
    "bin.d/deploy": ("#!/usr/bin/env bash\nfunction ship { :; }\n", ["2 function ship"]),
    "A.vue": (
        "<template>é</template>\n<!-- <script>function old() {}</script> -->\n"
        '<script setup lang="ts" generic="T extends A<B>">\nfunction save(a: T) {}\n</script>\n',
        ["4 function save"],
    ),
    "A.svelte": (
        "<script module>export const N = 1</script>\n<p>class No {}</p>\n<script>let count = 0</script>",
        ["1 variable N", "3 variable count"],
    ),
}


@pytest.mark.parametrize("path", CASES)
def test_definitions_have_their_line_kind_and_parent(path):
    source, expected = CASES[path]
    found = outline(path, source).definitions
    assert [f"{d.line} {d.kind} {d.parent + '.' if d.parent else ''}{d.name}" for d in found] == expected


@pytest.mark.parametrize(
    ("path", "source", "signature"),
    [
        ("a.py", "def f(\n    a,\n    b=1,\n) -> int:\n    # Why.\n    pass\n", "def f(a, b=1) -> int:"),
        ("a.py", "\ufeffdef f(a):\r\n    pass\r\n", "def f(a):"),
        (
            "a.rs",
            "pub fn open(p: &Path) -> Result<Self> { todo!() }",
            "pub fn open(p: &Path) -> Result<Self> {",
        ),
        ("a.ts", "export const f = async (a: A): B => {\n  go()\n}", "export const f = async (a: A): B => {"),
        ("A.java", '@Named("a")\npublic class A extends B {}', "public class A extends B {"),
        ("a.go", "package a\ntype Store struct {\n\tn int\n}", "type Store struct {"),
        ("a.rs", "pub struct Ready(usize);", "pub struct Ready(usize);"),
        ("a.c", "typedef struct {\n  int a; /* Why. */\n} pair;", "typedef struct {…} pair;"),
        ("A.cs", '[Route("a")]\npublic class A : B {}', "public class A : B {"),
        ("a.php", "<?php\n#[Pure]\nfunction f(int $a): int { }", "function f(int $a): int {"),
        ("a.kt", "@JvmStatic\nfun f(a: Int): Int {\n  return a\n}", "fun f(a: Int): Int {"),
        ("a.rb", "def f(a,\n      b)\n  a\nend", "def f(a, b)"),
        ("a.c", "static int\nf(int a)\n{ return a; }", "static int f(int a) {"),
    ],
)
def test_a_signature_is_the_whole_header_on_one_line(path, source, signature):
    first = next(each for each in outline(path, source).definitions if each.kind != "field")
    assert first.signature == signature


def test_a_file_with_a_syntax_error_gives_the_error_and_what_can_be_parsed():
    result = outline("a.py", "def before(): ...\n\ndef broken(:\n    pass\n\ndef after(): ...\n")
    assert {"before", "after"} <= {each.name for each in result.definitions}
    assert [error.line for error in result.errors] == [3]


FIELDS = {
    "a.py": "class Box:\n    def __init__(self):\n        self.size = 1\n        self.size = other.x = 2\n",
    "a.rs": "struct Box { pub size: u8 }",
    "a.go": "package a\ntype Box struct { size int }",
    "a.js": "class Box { constructor() { this.size = 1 } grow() { this.size = 2 } }",
    "a.mjs": "class Box { size = 1 }",
    "a.ts": "interface Box { size: { inner: number } }",
    "a.mts": "class Box { constructor(private size: number, other: number) {} }",
    "a.tsx": "type Box = { size?: number }",
    "a.c": "struct Box { char *size[2]; };",
    "a.h": "typedef struct { int (*size)(void); } Box;",
    "a.cpp": "class Box { int size = 1; void grow(); };",
    "a.rb": "class Box\n  attr_reader :size\n  def grow; @size = 2; end\nend",
    "a.php": "<?php class Box { function __construct(private int $size, $other) {} }",
    "a.cs": "class Box { public int size { get; set; } }",
    "a.kt": "class Box(val size: Int, other: Int)",
}


@pytest.mark.parametrize("path", FIELDS)
def test_a_field_is_defined_once_in_its_type(path):
    found = outline(path, FIELDS[path]).definitions
    assert [(each.parent, each.name) for each in found if each.kind == "field"] == [("Box", "size")]


def test_columns_count_characters():
    (definition,) = outline("a.js", "/* 漢字 */ function f() {}").definitions
    assert definition.column == 19


def test_other_languages_have_no_outline():
    assert outline("a.lua", "function f() end") is None
    assert outline("notes", "#!/usr/bin/fish\nfunction f; end") is None


@pytest.mark.parametrize(
    ("path", "source"),
    [
        ("a.rb", "before_action :save\n# save\n'save'"),
        ("a.php", "<?php $a->save(); // save"),
        ("a.sh", "trap save EXIT # save"),
        ("A.vue", """<template><p @click="save('save')" title="save">save</p></template>"""),
        ("A.svelte", "<p on:click={save}>save</p><style>p { save: 1 }</style>"),
    ],
)
def test_a_use_is_code_and_not_text(path, source):
    uses = parse(path, source.encode()).uses
    assert [start for start in uses if source[start : uses[start]] == "save"] == [source.index("save")]


@pytest.mark.parametrize(
    ("path", "source"),
    [
        ("a.js", "app.get('/', (req) => { const x = 1; function y() {} })\nconst kept = 1"),
        ("a.js", "(function () { function kept() { var x } })()"),
        ("a.js", "(function (make) {})(function () { var kept = each(function () { var x }) })"),
        ("a.py", "kept = 1\nif __name__ == '__main__':\n    x = 1\n"),
        ("a.go", "package a\nvar kept = func() { var x int }"),
        ("A.java", "class kept { static { new A() { int x; void y() {} }; } }"),
        ("a.kts", "val kept = lazy { val x = 1 }"),
    ],
)
def test_what_a_callback_defines_is_local_unless_it_wraps_the_module(path, source):
    assert [each.name for each in outline(path, source).definitions if not each.local] == ["kept"]


@pytest.mark.parametrize(
    ("path", "source"),
    [
        ("a.py", "def Open(): ...\ndef _shut(): ..."),
        ("a.go", "package a\nfunc Open() {}\nfunc shut() {}"),
        ("a.rs", "pub fn Open() {}\npub(crate) fn shut() {}"),
        ("a.c", "void Open() {}\nstatic void shut() {}"),
        ("a.ts", "export const Open = () => 1\nconst shut = 1"),
        ("a.js", "function Open() {}\nfunction shut() {}\nexport default wrap(Open)"),
        ("a.kt", "fun Open(private: Int) {}\nprivate fun shut() {}"),
        ("a.rb", "class Open\n  private\n  def a; end\n  def b; end\nend"),
    ],
)
def test_each_language_has_its_own_mark_of_a_private_name(path, source):
    assert [each.name for each in outline(path, source).definitions if each.public] == ["Open"]


@pytest.mark.parametrize("language", CTAGS_CASES)
def test_a_real_project_has_what_ctags_finds_at_the_same_lines(language):
    theirs, missed = compare_with_ctags(language)
    assert len(theirs) > 150
    assert len(missed) <= 0.05 * len(theirs), sorted(missed)

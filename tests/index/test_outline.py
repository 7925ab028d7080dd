import pytest

from shadowd.index.outline import outline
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
}


@pytest.mark.parametrize("path", FIELDS)
def test_a_field_is_defined_once_in_its_type(path):
    found = outline(path, FIELDS[path]).definitions
    assert [(each.parent, each.name) for each in found if each.kind == "field"] == [("Box", "size")]


def test_columns_count_characters():
    (definition,) = outline("a.js", "/* 漢字 */ function f() {}").definitions
    assert definition.column == 19


def test_other_languages_have_no_outline():
    assert outline("a.rb", "def f; end") is None


@pytest.mark.parametrize("language", CTAGS_CASES)
def test_a_real_project_has_what_ctags_finds_at_the_same_lines(language):
    theirs, missed = compare_with_ctags(language)
    assert len(theirs) > 150
    assert len(missed) <= 0.05 * len(theirs), sorted(missed)

"""What a source text defines and uses, and where its syntax is wrong. Runs in workers."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from itertools import islice
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from shadowd.files.text import with_newlines
from shadowd.index import markup
from shadowd.index.languages import LANGUAGES, Language, language_of

if TYPE_CHECKING:
    from tree_sitter import Node, Parser, Query

MAX_SIGNATURE_CHARS = 1000
MAX_SYNTAX_PROBLEMS = 200
MAX_MACRO_DEPTH = 3

TYPE_KINDS = ("enum", "class", "struct", "interface", "trait", "type")
CALLABLE_KINDS = ("function", "method", "constructor")
# A name that several patterns capture has the first of their kinds.
KINDS = (
    *TYPE_KINDS,
    *CALLABLE_KINDS,
    "object",
    "macro",
    "module",
    "constant",
    "declaration",
    "variable",
    "field",
)
_NOT_IN_FUNCTIONS = ("constant", "declaration", "variable")

_CPP_HEADER = re.compile(rb"^[ \t]*(?:namespace\b|template\s*<|class \w|public:)", re.MULTILINE)
_MACRO_ON_A_LINE = re.compile(
    rb"(?<!\\\n)^[ \t]*[A-Z][A-Z0-9]*_\w+(?:\([^()\n]*\))?[ \t\r]*$(?!\s*[{},);])", re.MULTILINE
)
_MACRO_IN_A_CLASS_HEAD = re.compile(rb"(?<=class )[A-Z][A-Z0-9]*_[A-Z0-9_]+(?= (?!final\b)\w)")
_ITEM_KEYWORD = re.compile(rb"\b(?:fn|struct|enum|trait|type) \w")
_WHOLE_NAMES = ("_name", "operator_cast", "string", "setter")
_WITH_A_SIGIL = ("simple_symbol", "instance_variable")  # Ruby's `:size` and `@size` both mean `size`.
_UNNAMED_BODIES = ("function_body", "class_body", "enum_class_body", "accessor_list", "computed_property")
_TUPLE_FIELDS = "ordered_field_declaration_list"
_BRACED = re.compile(rb"\{.*\}", re.DOTALL)
_MODIFIERS = re.compile(rb"[\w \t]*")
_ANNOTATIONS = re.compile(r"\s*(?:(?:@(?!interface)[\w.:]+(?:\([^()]*\))?|#?\[[A-Z\\][^][]*\])\s+(?!\|*=))+")


class Definition(NamedTuple):
    """A function, type or variable, where it is defined."""

    name: str
    kind: str
    line: int
    column: int
    signature: str  # Its whole header, on one line.
    parent: str  # The type that it belongs to, or "".
    local: bool  # Whether it is inside a function.
    byte_range: tuple[int, int] = (0, 0)  # Of all of it.
    public: bool = True


class SyntaxProblem(NamedTuple):
    """A syntax error."""

    line: int
    column: int
    message: str


class Outline(NamedTuple):
    """A text's definitions, uses and syntax errors."""

    definitions: list[Definition]
    errors: list[SyntaxProblem]
    source: bytes = b""


class Parsed(NamedTuple):
    """A syntax tree, with the names in it."""

    definitions: list[Definition]
    uses: dict[int, int]  # The start and end of every identifier that is not the name in a definition.
    root: Node
    family: str


class _Scope(NamedTuple):
    """A type or a function that is open at some point of the text."""

    end: int
    owner: str  # A type's name, or "".
    local: bool


def outline(path: str, text: str) -> Outline | None:
    """None for a language that is not parsed."""
    source = with_newlines(text.removeprefix("\ufeff")).encode(errors="replace")
    parsed = parse(path, source)
    if parsed is None:
        return None
    errors = list(islice(syntax_problems(parsed.root, source), MAX_SYNTAX_PROBLEMS))
    return Outline(parsed.definitions, errors, source)


def parse(path: str, source: bytes) -> Parsed | None:
    language = language_of(path, source)
    if language is None:
        return None
    if language.in_markup:
        scripts = parse(".tsx" if markup.has_jsx(source) else ".ts", markup.scripts(source))
        return scripts and scripts._replace(uses=scripts.uses | dict(markup.uses_in_markup(source)))
    if path.endswith(".h") and _CPP_HEADER.search(source):
        language = LANGUAGES["cpp"]
    parser, _ = _grammar(language)
    root = parser.parse(source).root_node
    if language.family == "c" and (root.has_error or _MACRO_IN_A_CLASS_HEAD.search(source)):
        root = parser.parse(_without_macros(source)).root_node
    captures = _capture(language, root, source, MAX_MACRO_DEPTH)
    found = dict(_definitions(language, captures, source))
    uses = dict(
        map(_name_range if language.name == "ruby" else attrgetter("byte_range"), captures.get("use", ()))
    )
    for start in found:
        uses.pop(start, None)
    return Parsed(list(found.values()), uses, root, language.family)


def column_at(source: bytes, offset: int) -> int:
    return len(source[source.rfind(b"\n", 0, offset) + 1 : offset].decode(errors="replace")) + 1


def _without_macros(source: bytes) -> bytes:
    """Blanks those that derail a parser with no preprocessor. All else stays in its place."""
    for macro in (_MACRO_ON_A_LINE, _MACRO_IN_A_CLASS_HEAD):
        source = macro.sub(lambda found: b" " * len(found[0]), source)
    return source


@cache
def _grammar(language: Language) -> tuple[Parser, Query]:
    from tree_sitter import Parser, Query
    from tree_sitter_language_pack import get_language

    grammar = get_language(cast(Any, language.name))
    return Parser(grammar), Query(grammar, language.query)


def _capture(language: Language, root: Node, source: bytes, depth: int) -> dict[str, list[Node]]:
    from tree_sitter import Parser, QueryCursor, Range

    parser, query = _grammar(language)
    captures = QueryCursor(query).captures(root)
    parsed_to = 0
    for body in sorted(captures.pop("items", ()), key=lambda node: node.start_byte) if depth else ():
        if body.start_byte >= parsed_to and _ITEM_KEYWORD.search(source, body.start_byte, body.end_byte):
            parsed_to = body.end_byte
            opening, closing = body.children[0], body.children[-1]
            within = Range(opening.end_point, closing.start_point, opening.end_byte, closing.start_byte)
            items = Parser(parser.language, included_ranges=[within]).parse(source).root_node
            for name, nodes in _capture(language, items, source, depth - 1).items():
                if name != "use":
                    captures.setdefault(name, []).extend(nodes)
    return captures


def _definitions(
    language: Language, captures: dict[str, list[Node]], source: bytes
) -> Iterator[tuple[int, Definition]]:
    """Each definition with the offset of its name, in the order of the text."""
    open_scopes: list[_Scope] = []
    members: set[tuple[str, str]] = set()
    private_header, private = re.compile(language.private), set(captures.get("private", ()))
    exported = {source[node.start_byte : node.end_byte] for node in captures.get("exported", ())}
    for start, (whole, name, kind) in sorted(_named_parts(captures).items()):
        while open_scopes and open_scopes[-1].end <= start:
            open_scopes.pop()
        _, parent, local = open_scopes[-1] if open_scopes else (0, "", False)
        if kind == "body" and (parent or not local):
            open_scopes.append(_Scope(whole.end_byte, "", True))
        if kind == "body" or (local and kind in _NOT_IN_FUNCTIONS):
            continue
        written = source[start : name.end_byte]
        text = " ".join(written.decode(errors="replace").split()).strip("'\"`")
        if name.type == "operator_cast":
            text = text.partition("(")[0]
        if kind == "owner":
            open_scopes.append(_Scope(whole.end_byte, text, local))
            continue
        if not text:
            continue
        if kind == "field":
            parent, local = _field_owner(whole, open_scopes, source)
            if not parent or (parent, text) in members:  # A later assignment is a use.
                continue
        members.add((parent, text))
        if kind == "function" and parent:
            kind = "constructor" if text == parent else "method"
        if kind in CALLABLE_KINDS:
            open_scopes.append(_Scope(whole.end_byte, "", True))
        elif kind in TYPE_KINDS or kind == "object" or (kind == "module" and language.name == "ruby"):
            open_scopes.append(_Scope(whole.end_byte, text, local))
        line, column = name.start_point.row + 1, column_at(source, start)
        signature = _signature(whole, name, kind, source)
        hidden = (
            (text[0] in "_#" and not text.startswith("__"))
            or whole in private
            or (exported and not parent and written not in exported)
            or private_header.match(f"{text} {signature}")
        )
        yield (
            start,
            Definition(text, kind, line, column, signature, parent, local, whole.byte_range, not hidden),
        )


def _field_owner(field: Node, open_scopes: list[_Scope], source: bytes) -> tuple[str, bool]:
    """Its type's name, and whether that is local. A field may be set in a method, as `self.size = 1` is."""
    holder = field.parent and field.parent.parent and field.parent.parent.parent
    if holder and holder.type == "type_definition" and (name := holder.child_by_field_name("declarator")):
        start, end = _innermost_name(name).byte_range  # C names the type after its body.
        tagged = open_scopes and open_scopes[-1].end <= holder.end_byte
        if not tagged:
            return source[start:end].decode(errors="replace"), False
    return next(((owner, local) for _, owner, local in reversed(open_scopes[-2:]) if owner), ("", False))


def _named_parts(captures: dict[str, list[Node]]) -> dict[int, tuple[Node, Node, str]]:
    """Pairs each captured name with the definition around it, by the name's offset. A body has no name."""
    wholes = set(captures.get("definition", ()))
    parts: dict[int, tuple[Node, Node, str]] = {}
    for kind in (*KINDS, "owner"):
        for node in captures.get(kind, ()):
            if kind == "declaration" and node.type == "parenthesized_declarator":  # A pointer to a function.
                continue
            whole = node.parent
            while whole is not None and whole not in wholes:
                whole = whole.parent
            if whole is not None:
                name = _innermost_name(node)
                parts.setdefault(_name_range(name)[0], (whole, name, kind))
    for body in set(captures.get("body", ())).difference(captures.get("wrapper", ())):
        parts.setdefault(body.start_byte - 1, (body, body, "body"))  # A name may be its very first word.
    return parts


def _name_range(name: Node) -> tuple[int, int]:
    return name.start_byte + (name.type in _WITH_A_SIGIL), name.end_byte


def _innermost_name(node: Node) -> Node:
    """Looks through pointers, parameters, qualifiers and type arguments."""
    while node.named_child_count and not node.type.endswith(_WHOLE_NAMES):
        inner = (node.child_by_field_name(field) for field in ("declarator", "name", "type"))
        node = next(filter(None, inner), node.named_children[-1])
    return node


def _signature(whole: Node, name: Node, kind: str, source: bytes) -> str:
    start = source.rfind(b"\n", 0, whole.start_byte) + 1
    if not _MODIFIERS.fullmatch(source, start, whole.start_byte):  # Such as `export const`.
        start = whole.start_byte
    value = whole.child_by_field_name("value") or whole.child_by_field_name("right") or whole
    body = value.child_by_field_name("body")
    if body is None and (last := whole.child(whole.child_count - 1)) and last.type in _UNNAMED_BODIES:
        body = last
    if body is not None and body.start_byte > name.start_byte and body.type != _TUPLE_FIELDS:
        header = body.prev_sibling
        while header is not None and header.is_extra:
            header = header.prev_sibling
        end, opening = (header or name).end_byte, " {" if source.startswith(b"{", body.start_byte) else ""
    elif kind in (*CALLABLE_KINDS, "declaration"):
        end, opening = whole.end_byte, ""
    else:
        line_end = source.find(b"\n", name.end_byte, whole.end_byte)
        end, opening = whole.end_byte if line_end < 0 else line_end, ""
    shown = source[start:end]
    if whole.type == "type_definition":  # C names the type after its body.
        shown = _BRACED.sub("{…}".encode(), shown)
    text = shown.decode(errors="replace")
    if annotations := _ANNOTATIONS.match(text):
        text = text[annotations.end() :]
    text = " ".join(text.split()).replace("( ", "(").replace(", )", ")").replace(" )", ")")
    return text[:MAX_SIGNATURE_CHARS] + opening


def syntax_problems(root: Node, source: bytes) -> Iterator[SyntaxProblem]:
    waiting = [root]
    while waiting:
        node = waiting.pop()
        faulty = [child for child in node.children if child.has_error]
        if node.is_error or (node.has_error and not faulty):
            near = source[node.start_byte : node.end_byte].decode(errors="replace").strip().partition("\n")[0]
            message = f"missing `{node.type}`" if node.is_missing else f"syntax error near `{near[:40]}`"
            yield SyntaxProblem(node.start_point.row + 1, column_at(source, node.start_byte), message)
        else:
            waiting += reversed(faulty)

"""Vue and Svelte files, which hold scripts among their markup. Runs in workers."""

import re
from collections.abc import Iterator

_ATTRIBUTES = rb"""((?:[^<>"']|"[^"]*+"|'[^']*+')*+)"""
_BLOCK = re.compile(
    rb"<!--.*?(?:-->|\Z)|<(script|style)(?=[\s>])" + _ATTRIBUTES + rb"(?<!/)>(.*?)(?:</\1>|\Z)", re.DOTALL
)
_JSX = re.compile(rb"""<script\s[^<>]*lang=["']?[jt]sx""")
# An expression in braces, a directive's value, or the tag of a component.
_CODE_IN_MARKUP = re.compile(rb"""\{([^{}]*+)\}|\s(?:[:@#]|v-)[\w.:-]*+="([^"]*+)"|<([A-Z]\w*+)""")
_NAME_OR_STRING = re.compile(rb"""'[^'\n]*+'|"[^"\n]*+"|((?<![\w$])[A-Za-z_$\x80-\xff][\w$\x80-\xff]*+)""")
_TO_SPACE = bytes(byte if byte == ord("\n") else ord(" ") for byte in range(256))


def scripts(source: bytes) -> bytes:
    """The source with all but its scripts blanked, so that everything keeps its line and offset."""
    kept = bytearray(source.translate(_TO_SPACE))
    for block in _BLOCK.finditer(source):
        if block[1] == b"script" and b"json" not in block[2]:
            kept[block.start(3) : block.end(3)] = block[3]
    return bytes(kept)


def has_jsx(source: bytes) -> bool:
    return bool(_JSX.search(source))


def uses_in_markup(source: bytes) -> Iterator[tuple[int, int]]:
    """The start and end of each name in the template's expressions."""
    markup = _BLOCK.sub(lambda block: b" " * len(block[0]), source)
    for code in _CODE_IN_MARKUP.finditer(markup):
        names = _NAME_OR_STRING.finditer(markup, *code.span(code.lastindex or 0))
        yield from (name.span() for name in names if name[1])

"""Glob patterns as ripgrep reads them, in ignore files and in searches alike."""

import re

from shadowd.errors import Failure

_TOKEN = re.compile(r"\\.|\*+|\[[!^]?+\]?+[^\]]*\]|.", re.DOTALL)


def compile_glob(pattern: str) -> re.Pattern[str]:
    """For `fullmatch` on a relative path. `*` stays in a folder, `**` crosses folders, `{a,b}` is either."""
    try:
        return re.compile(_translate(pattern), re.DOTALL)
    except re.error as error:
        raise Failure(f"The glob {pattern!r} is not valid: {error.msg}. Correct it and try again.") from None


def compile_rule(pattern: str) -> re.Pattern[str]:
    """As in `.gitignore`: a pattern without a slash matches a name at any depth."""
    return compile_glob(pattern.removeprefix("/") if "/" in pattern else f"**/{pattern}")


def with_literal_brackets(pattern: str) -> str:
    """Lets `[id]` also match a name spelled so, as the routes of many web frameworks are."""

    def either(token: str) -> str:
        if len(token) == 1 or token[0] != "[":
            return token
        literal = "".join(f"\\{character}" for character in token)
        try:
            re.compile(_translate_token(token))
        except re.error:  # As in `[user-id]`, which has a range that runs backwards.
            return literal
        return f"{{{token},{literal}}}"

    return "".join(map(either, _TOKEN.findall(pattern)))


def _translate(pattern: str) -> str:
    tokens = _TOKEN.findall(pattern)
    parts, depth, at = [], 0, 0
    while at < len(tokens):
        token, following = tokens[at], "".join(tokens[at + 1 : at + 2])
        whole_name = token == "**" and (at == 0 or tokens[at - 1] in "/{,")
        if whole_name and following == "/":
            parts.append("(?:.*/)?")
            at += 1
        elif whole_name and following in ("", ",", "}"):
            parts.append(".+")
        elif token == "{":
            parts.append("(?:")
            depth += 1
        elif depth and token in ",}":
            parts.append("|" if token == "," else ")")
            depth -= token == "}"
        else:
            parts.append(_translate_token(token))
        at += 1
    if depth:
        raise re.error("a { is not closed")
    return "".join(parts)


def _translate_token(token: str) -> str:
    if token in ("[", "\\"):
        raise re.error("a [ is not closed" if token == "[" else "it ends in a backslash")
    if token[0] == "*":
        return "[^/]*"
    if token == "?":
        return "[^/]"
    if token[0] == "[":
        negated = token[1] in "!^"
        members = "".join(each if each == "-" else re.escape(each) for each in token[1 + negated : -1])
        return f"[{'^' * negated}{members}]"
    return re.escape(token[-1])

"""Keeps keys off the screen. The daemon redacts what it sends; this is for what the client says itself."""

import os
import re

from shadow_client.paths import KEY_VARIABLES

# A placeholder such as "anything" or "not-needed" is ordinary words, and hiding it would garble the output.
_PLACEHOLDER = r".{0,7}|(?=.{0,19}$)(?:(?:[A-Z]?[a-z]+|[A-Z]+)(?:[-_. ]|$))+"


def redacted(text: str) -> str:
    for variable in (*KEY_VARIABLES, "ANTHROPIC_AUTH_TOKEN", "OPENAI_API_KEY"):
        if (key := os.environ.get(variable, "").strip()) in text and not re.fullmatch(_PLACEHOLDER, key):
            text = text.replace(key, "[redacted]")
    return text

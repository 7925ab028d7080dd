"""Keeps keys off the screen. The daemon redacts what it sends; this is for what the client says itself."""

import os
import re

_VENDORS = ("ANTHROPIC", "OPENROUTER", "OPENAI", "GEMINI", "DEEPSEEK", "GROQ", "MISTRAL")
_VARIABLES = (*(f"{vendor}_API_KEY" for vendor in _VENDORS), "ANTHROPIC_AUTH_TOKEN")
# A placeholder such as "anything" or "not-needed" is ordinary words, and hiding it would garble the output.
_PLACEHOLDER = r".{0,7}|(?=.{0,19}$)(?:(?:[A-Z]?[a-z]+|[A-Z]+)(?:[-_. ]|$))+"


def redacted(text: str) -> str:
    for variable in _VARIABLES:
        if (key := os.environ.get(variable, "").strip()) in text and not re.fullmatch(_PLACEHOLDER, key):
            text = text.replace(key, "[redacted]")
    return text

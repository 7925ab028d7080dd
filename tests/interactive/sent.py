"""Reading what the fake model was sent."""

import json

from tests.support.model_rules import blocks_of


def last_blocks(model) -> list[dict]:
    return blocks_of(model.requests[-1].body["messages"][-1]["content"])


def last_texts(model) -> list[str]:
    return [block["text"] for block in last_blocks(model) if block["type"] == "text"]


def conversation(model) -> str:
    return json.dumps(model.requests[-1].body["messages"], ensure_ascii=False)

"""Reading what a chat logged and what it sent."""

import base64
import io
import json

from PIL import Image

from tests.support.model_rules import blocks_of

ECHO = {"name": "Echo", "description": "Returns what the test chooses.", "input_schema": {"type": "object"}}


def entries(chat_folder, kind=None):
    lines = (chat_folder / "wire.jsonl").read_bytes().split(b"\n")[:-1]
    return [entry for entry in map(json.loads, lines) if kind in (None, entry["kind"])]


def texts(message):
    return [block["text"] for block in blocks_of(message["content"]) if block["type"] == "text"]


def last_texts(request):
    return texts(request.body["messages"][-1])


def results(request):
    """Every result in a request, by call id."""
    blocks = (block for message in request.body["messages"] for block in blocks_of(message["content"]))
    return {block["tool_use_id"]: block["content"] for block in blocks if block["type"] == "tool_result"}


def unmarked(request):
    return request.raw.replace(b',"cache_control":{"type":"ephemeral"}', b"")


def extends(before, after):
    """Whether the later request repeats the earlier, byte for byte, up to the end of its messages."""
    return unmarked(after).startswith(unmarked(before).rpartition(b'],"stream":true')[0])


def png(width=4, height=4):
    data = io.BytesIO()
    Image.new("L", (width, height)).save(data, "PNG")
    source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(data.getvalue()).decode()}
    return {"type": "image", "source": source}

"""The streams that a scripted `Reply` becomes in OpenAI's two formats."""

import json

from tests.support.model_openai_rules import sign
from tests.support.model_replies import Reply, arguments_of, pieces_of

DONE = b"data: [DONE]\n\n"
_FINISH_REASONS = {"max_tokens": "length", "refusal": "content_filter", "end_turn": "stop"}
_INCOMPLETE = {"max_tokens": "max_output_tokens", "refusal": "content_filter"}


def data(event: dict) -> bytes:
    """An event without a name, as Chat Completions sends them."""
    return f"data: {json.dumps(event, ensure_ascii=False)}\n\n".encode(errors="backslashreplace")


def chunk(delta: dict, finish_reason: str | None = None, **more) -> bytes:
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    head = {"id": "chatcmpl-fake", "object": "chat.completion.chunk", "created": 1, "model": "fake"}
    return data(head | {"choices": [choice]} | more)


def chat_stream(reply: Reply, model: str = "fake", input_tokens: int = 0, vendor: str | None = None) -> list:
    items, calls = [chunk({"role": "assistant", "content": ""})], 0
    for part in reply.parts:
        if not isinstance(part, dict):
            items.append(part)
        elif part["type"] == "text":
            items += [chunk({"content": piece}) for piece in pieces_of(part["text"])]
        elif part["type"] == "thinking":
            items += [chunk(delta) for delta in _reasoning(part["thinking"], model, vendor)]
        else:
            items += [chunk({"tool_calls": [piece]}) for piece in _call(part, calls, model, vendor)]
            calls += 1
    if reply.inside:
        items.insert(len(items) - 1, reply.inside)
    reason = _FINISH_REASONS.get(reply.stop_reason, "tool_calls" if calls and vendor != "gemini" else "stop")
    total, details, output, rest = _counts(reply, input_tokens)
    usage = {"prompt_tokens": total, "completion_tokens": output, "total_tokens": total + output}
    usage |= {"prompt_tokens_details": details} | rest
    return [*items, chunk({}, reason), chunk({}, choices=[], usage=usage), DONE]


def responses_stream(reply: Reply, model: str = "fake", input_tokens: int = 0, number: str = "1") -> list:
    response = {"id": f"resp_{number}", "object": "response", "created_at": 1, "model": model, "output": []}
    response |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    items, output = [{"type": "response.created", "response": response | {"status": "in_progress"}}], []
    for part in reply.parts:
        if not isinstance(part, dict):
            items.append(part)
            continue
        after_reasoning = "r" if output and output[-1]["type"] == "reasoning" else ""
        item, events = _item(part, f"{number}_{len(output)}{after_reasoning}", model)
        items += [event | {"output_index": len(output)} for event in events]
        output.append(item)
    if reply.inside:
        items.insert(len(items) - 1, reply.inside)
    total, details, tokens, rest = _counts(reply, input_tokens)
    usage = {"input_tokens": total, "output_tokens": tokens, "total_tokens": total + tokens}
    usage |= {"input_tokens_details": details, "output_tokens_details": {"reasoning_tokens": 0}} | rest
    response |= {"status": "completed", "output": output, "usage": usage}
    if reason := _INCOMPLETE.get(reply.stop_reason):
        response |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
    items.append({"type": f"response.{response['status']}", "response": response})
    return [item | {"sequence_number": n} if isinstance(item, dict) else item for n, item in enumerate(items)]


def _counts(reply: Reply, input_tokens: int) -> tuple[int, dict, int, dict]:
    """A script gives usage as for Messages, where the input does not include what is cached."""
    rest = dict(reply.usage)
    read, written = rest.pop("cache_read_input_tokens", 0), rest.pop("cache_creation_input_tokens", 0)
    total = rest.pop("input_tokens", input_tokens) + read + written
    return total, {"cached_tokens": read, "cache_write_tokens": written}, rest.pop("output_tokens", 5), rest


def _reasoning(thought: str, model: str, vendor: str | None) -> list[dict]:
    pieces = pieces_of(thought)
    if vendor == "openrouter":
        detail = {"type": "reasoning.text", "index": 0}
        deltas = [{"reasoning": piece, "reasoning_details": [detail | {"text": piece}]} for piece in pieces]
        return [*deltas, {"reasoning_details": [detail | {"signature": sign(model, thought)}]}]
    if vendor == "mistral":
        return [
            {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": p}]}]} for p in pieces
        ]
    name = "reasoning" if vendor == "groq" else "reasoning_content"
    return [] if vendor in ("openai", "gemini") else [{name: piece} for piece in pieces]


def _call(call: dict, index: int, model: str, vendor: str | None) -> list[dict]:
    whole = {"id": call["id"], "function": {"name": call["name"], "arguments": arguments_of(call)}}
    if vendor == "gemini":
        signature = {"extra_content": {"google": {"thought_signature": sign(model, call["name"])}}}
        return [whole | (signature if index == 0 else {})]
    if vendor == "mistral":
        return [whole]
    first = whole | {"index": index, "type": "function", "function": {"name": call["name"], "arguments": ""}}
    return [first, *({"index": index, "function": {"arguments": p}} for p in pieces_of(arguments_of(call)))]


def _item(block: dict, name: str, model: str) -> tuple[dict, list[dict]]:
    if block["type"] == "text":
        part = {"type": "output_text", "text": block["text"], "annotations": []}
        item = {"type": "message", "id": f"msg_{name}", "role": "assistant", "phase": "commentary"}
        item, blank = item | {"status": "completed", "content": [part]}, {"content": []}
        where = {"content_index": 0, "logprobs": []}
        events = [{"type": "response.content_part.added", "content_index": 0, "part": part | {"text": ""}}]
        events += [
            {"type": "response.output_text.delta", "delta": p} | where for p in pieces_of(block["text"])
        ]
    elif block["type"] == "thinking":
        item = {"type": "reasoning", "id": f"rs_{name}", "encrypted_content": sign(model, f"rs_{name}")}
        item["summary"] = [{"type": "summary_text", "text": block["thinking"]}]
        blank, kind = {"summary": [], "encrypted_content": "partial"}, "response.reasoning_summary_text.delta"
        events = [{"type": kind, "summary_index": 0, "delta": p} for p in pieces_of(block["thinking"])]
    else:
        item = {"type": "function_call", "id": f"fc_{name}", "call_id": block["id"], "name": block["name"]}
        item, blank = item | {"status": "completed", "arguments": arguments_of(block)}, {"arguments": ""}
        events = [
            {"type": "response.function_call_arguments.delta", "delta": p}
            for p in pieces_of(item["arguments"])
        ]
    return item, [
        {"type": "response.output_item.added", "item": item | blank},
        *(event | {"item_id": item["id"]} for event in events),
        {"type": "response.output_item.done", "item": item},
    ]

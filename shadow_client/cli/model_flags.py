"""The flags that choose a model, and the fields of `turn.start` that they decide."""

import os
import re

from shadow_client import Json, ShadowError
from shadow_client.cli.command import Args, Parser, whole_number
from shadow_client.cli.endpoint import endpoint

MIN_THINKING_BUDGET = 1024
# Claude from 4.6 on decides for itself how long to think. Older ones, and other models, take a budget.
_TAKES_A_BUDGET = r"^(?!.*claude)|claude-3|claude-[a-z]+-4(?![-.][6-9]\b)"


def add_model_flags(parser: Parser) -> None:
    parser.add_argument("--model", metavar="NAME", help="the model; by default SHADOW_MODEL")
    parser.add_argument("--base-url", metavar="URL", help="another endpoint in Anthropic's format")


def add_request_flags(parser: Parser) -> None:
    parser.add_argument("--thinking", action="store_true", help="ask for extended thinking, and show it")
    for flag, default, meaning in (
        ("--max-tokens", 16_000, "the longest answer"),
        ("--context-tokens", 200_000, "the model's context window"),
    ):
        parser.add_argument(
            flag, type=whole_number(1), default=default, metavar="N", help=f"{meaning} ({default})"
        )


def model_settings(args: Args) -> Json:
    if not (model := (args.model or os.environ.get("SHADOW_MODEL", "")).strip()):
        raise ShadowError("no model: pass --model NAME or set SHADOW_MODEL", "usage")
    request: Json = {"max_tokens": args.max_tokens}
    if args.thinking:
        request["thinking"] = thinking_request(model, args.max_tokens)
    return {
        "model": model,
        "endpoint": endpoint(args.base_url, os.environ),
        "request": request,
        "limits": {"context_tokens": args.context_tokens},
    }


def thinking_request(model: str, max_tokens: int) -> Json:
    if not re.search(_TAKES_A_BUDGET, model.lower()):
        return {"type": "adaptive", "display": "summarized"}  # Some models omit the text unless asked.
    if max_tokens <= MIN_THINKING_BUDGET:
        raise ShadowError(
            f"--thinking needs --max-tokens above {MIN_THINKING_BUDGET} with this model", "usage"
        )
    return {"type": "enabled", "budget_tokens": max(MIN_THINKING_BUDGET, max_tokens // 2)}

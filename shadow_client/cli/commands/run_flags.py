"""The flags that `run` and `acp` share, and the fields of `turn.start` that they decide."""

import argparse
import os
import re
import time

from shadow_client import Json, ShadowError
from shadow_client.cli.endpoint import endpoint
from shadow_client.cli.frame import Args, Parser, whole_number
from shadow_client.cli.permissions import GRANTS

TOOLS = ("Read", "Write", "Edit", "Bash", "TaskStop", "Grep", "Glob", "Branch")
CODE_INTEL_TOOLS = (
    *("search_code", "repo_map", "workspace_symbols", "goto_definition"),
    *("find_references", "get_type_signature", "get_diagnostics"),
)
MIN_THINKING_BUDGET = 1024
# Claude from 4.6 on decides for itself how long to think. Older ones, and other models, take a budget.
_TAKES_A_BUDGET = r"^(?!.*claude)|claude-3|claude-[a-z]+-4(?![-.][6-9]\b)"


def add_model_flags(parser: Parser) -> None:
    parser.add_argument("--model", metavar="NAME", help="the model; by default SHADOW_MODEL")
    parser.add_argument("--base-url", metavar="URL", help="another endpoint in Anthropic's format")


def add_data_dir_flag(parser: Parser) -> None:
    parser.add_argument("--data-dir", metavar="DIR", help="where chats are kept")


def add_run_flags(parser: Parser) -> None:
    add_model_flags(parser)
    add = parser.add_argument
    add(
        "--allow", type=_grants, action="extend", default=[], metavar="WHAT", help="edit, shell or edit,shell"
    )
    add(
        "--yes", dest="allow", action="store_const", const=list(GRANTS), help="the same as --allow edit,shell"
    )
    add("--thinking", action="store_true", help="ask for extended thinking, and show it")
    for flag, default, meaning in (
        ("--max-tokens", 16_000, "the longest answer"),
        ("--context-tokens", 200_000, "the model's context window"),
        ("--max-steps", 50, "the most model calls in a turn"),
    ):
        add(flag, type=whole_number(1), default=default, metavar="N", help=f"{meaning} ({default})")
    add("--mcp", metavar="FILE", help="also offer, and allow, the tools of this file's MCP servers")
    add("--no-code-intel", action="store_true", help="no repository map, code search or diagnostics")
    add_data_dir_flag(parser)


def model_name(args: Args) -> str:
    if not (name := (args.model or os.environ.get("SHADOW_MODEL", "")).strip()):
        raise ShadowError("no model: pass --model NAME or set SHADOW_MODEL", "usage")
    return str(name)


def turn_settings(args: Args) -> Json:
    """All of `turn.start` but `session`, `cwd`, `input`, `host_tools` and how calls are checked."""
    model = model_name(args)
    request: Json = {"max_tokens": args.max_tokens}
    if args.thinking:
        request["thinking"] = thinking_request(model, args.max_tokens)
    return {
        "model": model,
        "endpoint": endpoint(args.base_url, os.environ),
        "request": request,
        "limits": {"max_steps": args.max_steps, "context_tokens": args.context_tokens},
        "auto_compact": True,
        "code_intel": not args.no_code_intel,
        "native_tools": TOOLS if args.no_code_intel else TOOLS + CODE_INTEL_TOOLS,
    }


def new_session_name() -> str:
    return f"{time.strftime('%Y%m%d-%H%M')}-{os.urandom(3).hex()}"


def session_name(text: str) -> str:
    """An argument's `type`."""
    if not re.fullmatch(r"[\w-][\w.-]{0,199}", text, re.ASCII):
        raise argparse.ArgumentTypeError(
            "a chat's name is 1 to 200 of A-Z a-z 0-9 . _ - and has no dot first"
        )
    return text


def _grants(text: str) -> list[str]:
    grants = [word.strip() for word in text.split(",")]
    if not set(grants) <= set(GRANTS):
        raise argparse.ArgumentTypeError(f"must be edit, shell or edit,shell, not {text!r}")
    return grants


def thinking_request(model: str, max_tokens: int) -> Json:
    if not re.search(_TAKES_A_BUDGET, model.lower()):
        return {"type": "adaptive", "display": "summarized"}  # Some models omit the text unless asked.
    if max_tokens <= MIN_THINKING_BUDGET:
        raise ShadowError(
            f"--thinking needs --max-tokens above {MIN_THINKING_BUDGET} with this model", "usage"
        )
    return {"type": "enabled", "budget_tokens": max(MIN_THINKING_BUDGET, max_tokens // 2)}

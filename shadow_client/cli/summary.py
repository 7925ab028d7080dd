"""How a turn ended: as a sentence, as the closing line, and as JSON."""

from shadow_client import Json
from shadow_client.cli.labels import call_label, counted, task_label, usage_label
from shadow_client.cli.redaction import redacted
from shadow_client.cli.terminal import DIM, YELLOW, complain, one_line, stderr
from shadow_client.turn import Turn

MAX_REFUSALS_NAMED = 3
_UNFINISHED = {
    "refusal": "the model refused to answer",
    "max_tokens": "the answer was cut short; raise --max-tokens, or {go_on}",
    "model_context_window_exceeded": "the answer was cut short by the context window; lower --context-tokens",
    "pause_turn": "the model paused before it had finished; {go_on}",
}
_LIMITS = {"max_seconds": " at the time limit (--timeout)", "max_cost": " at the cost limit (--max-cost)"}


def problem_of(turn: Turn, go_on: str = "go on with --continue") -> str | None:
    """Why this is not a whole answer."""
    if turn.error:
        return redacted(turn.error["message"])
    if turn.reason == "max_steps":
        return f"stopped after {counted(turn.steps, 'step')}; raise --max-steps, or {go_on}"
    if turn.reason != "done":
        return f"stopped{_LIMITS.get(turn.reason, '')}; {go_on}"
    if turn.stop_reason in _UNFINISHED:
        return _UNFINISHED[turn.stop_reason].format(go_on=go_on)
    return None if turn.has_text else "the model gave no answer"


def summary_json(turn: Turn) -> Json:
    summary: Json = {
        "session": turn.session,
        "reason": turn.reason,
        "stop_reason": turn.stop_reason,
        "text": turn.text,
        "steps": turn.steps,
        "usage": turn.usage,
        "cost_usd": turn.cost_usd,
    }
    if turn.error:
        summary["error"] = turn.error
    if turn.has_output:
        summary["output"] = turn.output
    if turn.late_errors:
        summary["new_errors"] = turn.late_errors
    if turn.stopped_tasks:
        summary["stopped_tasks"] = turn.stopped_tasks
    return summary


def show_summary(turn: Turn, cwd: str, problem: str | None) -> None:
    for task in turn.stopped_tasks:
        complain(f"{task_label(task)} had not finished, and was stopped with the run", YELLOW)
    if problem:
        complain(problem)
    stderr.write(f"chat {turn.session}: {counted(turn.steps, 'step')}, {usage_label(turn.usage)}", DIM)
    if turn.cost_usd is not None:
        stderr.write(f", ${turn.cost_usd:,.{4 if turn.cost_usd < 1 else 2}f}", DIM)
    if turn.denied:
        named = [one_line(call_label(call, cwd), 40) for call in turn.denied[:MAX_REFUSALS_NAMED]]
        more = ", …" if len(turn.denied) > len(named) else ""
        stderr.write(f"; {counted(len(turn.denied), 'call')} refused: {', '.join(named)}{more}", YELLOW)
    stderr.line()

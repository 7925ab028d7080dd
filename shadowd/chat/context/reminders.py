"""The block that opens a turn's message with what changed since the model last looked."""

from pathlib import Path

from shadowd.store.transcript import Transcript

WORTH_TELLING_MINUTES = 30


def changes_text(transcript: Transcript, files: list[str], tasks: list[str], cwd: Path, now_ms: int) -> str:
    """Empty if nothing has changed."""
    lines = [*files, *tasks]
    if transcript.cwd not in (None, str(cwd)):
        lines.append(f"The working folder is now {cwd} (it was {transcript.cwd}).")
    minutes = (now_ms - (transcript.last_model_call_at or now_ms)) / 60_000
    if minutes > WORTH_TELLING_MINUTES:
        lines.append(f"{_duration(minutes)} have passed.")
    return "\n- ".join(["What changed since the last model call:", *lines]) if lines else ""


def _duration(minutes: float) -> str:
    if minutes < 2 * 60:
        return f"{round(minutes)} minutes"
    return f"{round(minutes / 60)} hours" if minutes < 48 * 60 else f"{round(minutes / (24 * 60))} days"

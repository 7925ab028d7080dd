"""Chooses old results to swap for one line each. Pure functions of the transcript."""

from collections.abc import Iterable

from shadowd.chat.repeats import REPEATED
from shadowd.jsonbytes import Json, encode
from shadowd.model.blocks import images_in, text_of
from shadowd.store.transcript import CHARS_PER_TOKEN, Answer, Transcript

BULKY_CHARS = 2000
RECENT_STEPS = 10
FADE_AT = 0.6
FADE_DOWN_TO = 0.4
WORTHWHILE_GAIN = 0.1  # Of the window. A fade costs the cache, and a smaller gain would not repay that.
MAX_ARGUMENT_CHARS = 120
_MAIN_ARGUMENTS = ("file_path", "command", "pattern", "query", "task", "symbol", "path")


def at_cold_start(transcript: Transcript) -> list[Json]:
    """There is no cache to lose, so all that may fade does."""
    return _entry(_eligible(transcript))


def under_pressure(transcript: Transcript, window: int) -> list[Json]:
    if transcript.tokens < FADE_AT * window:
        return []
    eligible = _eligible(transcript)
    if sum(map(_gain, eligible)) < WORTHWHILE_GAIN * window:
        return []
    return _entry(_enough(eligible, transcript.tokens - FADE_DOWN_TO * window))


def after_overflow(transcript: Transcript, window: int | None) -> list[Json]:
    """The endpoint has refused the context as too long, so recent and exempt results fade too if need be."""
    eligible = _eligible(transcript)
    chosen = {answer.call["id"] for answer in eligible}
    exempt = _exempt(transcript)
    others = [answer for answer in _bulky(transcript, BULKY_CHARS) if answer.call["id"] not in chosen]
    others.sort(key=lambda answer: (answer.call["id"] in exempt, answer.step, -answer.chars))
    excess = transcript.tokens - FADE_AT * min(transcript.tokens, window or transcript.tokens)
    return _entry(eligible + _enough(others, excess - sum(map(_gain, eligible))))


def everything_bulky(transcript: Transcript) -> list[Json]:
    return _entry(_bulky(transcript, BULKY_CHARS // 4))


def newest_real(transcript: Transcript, tools: Iterable[str]) -> dict[str, Answer]:
    """The newest real result of each of these tools."""
    names = set(tools)
    return {a.call["name"]: a for a in transcript.answers.values() if a.call["name"] in names and _is_real(a)}


def _eligible(transcript: Transcript) -> list[Answer]:
    """In the order in which they should fade."""
    newest = {_subject(answer): answer for answer in transcript.answers.values() if _is_real(answer)}
    exempt = _exempt(transcript)
    old = [
        answer
        for answer in _bulky(transcript, BULKY_CHARS)
        if answer.step <= transcript.steps - RECENT_STEPS and answer.call["id"] not in exempt
    ]

    def order(answer: Answer) -> tuple[bool, int, int]:
        superseded = newest.get(_subject(answer), answer).position > answer.position
        return not superseded, answer.step, -answer.chars

    return sorted(old, key=order)


def _exempt(transcript: Transcript) -> set[str]:
    reads = {_subject(a): a for a in transcript.answers.values() if a.call["name"] == "Read" and _is_real(a)}
    kept = newest_real(transcript, transcript.settings.keep_latest)
    return {answer.call["id"] for answer in (*reads.values(), *kept.values())}


def _bulky(transcript: Transcript, chars: int) -> list[Answer]:
    return [answer for answer in transcript.answers.values() if answer.chars >= chars and not answer.faded]


def _is_real(answer: Answer) -> bool:
    pointer = isinstance(answer.content, str) and answer.content.startswith(
        (REPEATED, "Unchanged since step")
    )
    return not (answer.is_error or pointer)


def _subject(answer: Answer) -> tuple[str, object]:
    """Equal for two results if the later one supersedes the earlier."""
    name, arguments = answer.call["name"], answer.call["input"]
    if name == "Read":
        seen = answer.notes.get("seen")
        return name, seen[0]["path"] if seen else str(arguments.get("file_path"))
    return name, encode(sorted(arguments.items()))


def _enough(answers: list[Answer], tokens: float) -> list[Answer]:
    """The first few, which together free that many tokens."""
    for count, answer in enumerate(answers):
        if tokens <= 0:
            return answers[:count]
        tokens -= _gain(answer)
    return answers


def _gain(answer: Answer) -> float:
    return (answer.chars - len(_stub(answer))) / CHARS_PER_TOKEN


def _entry(answers: list[Answer]) -> list[Json]:
    return [{"kind": "fade", "stubs": {a.call["id"]: _stub(a) for a in answers}}] if answers else []


def _stub(answer: Answer) -> str:
    name, arguments = answer.call["name"], answer.call["input"]
    main = next(
        (str(arguments[key]) for key in _MAIN_ARGUMENTS if key in arguments), encode(arguments).decode()
    )
    main = " ".join(main.split())
    main = main if len(main) <= MAX_ARGUMENT_CHARS else main[:MAX_ARGUMENT_CHARS] + "…"
    size = "an image" if any(images_in(answer.content)) else f"{len(text_of(answer.content))} characters"
    path = answer.notes.get("overflow_path")
    way_back = f"Read {path} for all of it" if path else f"Call {name} again if you need it"
    return f"[Faded to save context: {name} {main}, {size}, step {answer.step}. {way_back}.]"

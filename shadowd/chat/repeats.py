"""Answers a model that keeps making the same call for the same result. No I/O."""

from dataclasses import dataclass, replace

from shadowd.jsonbytes import Json
from shadowd.store.transcript import Transcript
from shadowd.tools.base import Result

REPEATED = "Unchanged. You already have this result"
FULL_COPIES = 2


@dataclass(frozen=True)
class _Streak:
    same: tuple[object, ...]  # The call and its result.
    length: int
    last_full_copy: str  # That call's id.


class Repeats:
    def __init__(self) -> None:
        self._streaks: list[_Streak] = []

    def shorten(
        self, calls: list[Json], results: dict[str, Result], transcript: Transcript
    ) -> dict[str, Result]:
        """A step's results as the model is to get them."""
        earlier, self._streaks, shortened = self._streaks, [], dict(results)
        for call in calls:
            result = results[call["id"]]
            same = call["name"], call["input"], _substance(result), result.is_error
            streak = next((each for each in earlier if each.same == same), _Streak(same, 0, ""))
            copy = transcript.answers.get(streak.last_full_copy)
            if streak.length >= FULL_COPIES and copy and not copy.faded and not result.meta.get("not_run"):
                seen = tuple(view for view in result.seen if "lines" not in view)
                shortened[call["id"]] = Result(f"{REPEATED} (step {copy.step}).", result.is_error, seen=seen)
            else:
                streak = replace(streak, last_full_copy=call["id"])
            self._streaks.append(replace(streak, length=streak.length + 1))
        return shortened


def _substance(result: Result) -> object:
    """A shortened result names a file of its own, and what it leaves out may differ."""
    if path := result.meta.get("overflow_path"):
        return str(result.content).replace(path, ""), result.meta["checksum"]
    return result.content

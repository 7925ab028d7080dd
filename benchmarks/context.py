"""What a 300-step coding chat is billed, with Shadow's context engine and with compaction alone.

Usage, from the repository's root: python -m benchmarks.context [SEED...]
"""

import hashlib
import json
import random
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter, deque
from pathlib import Path
from statistics import fmean

import pydantic

from tests.support.chats import entries
from tests.support.daemons import environment, greet, turn_fields
from tests.support.fake_model import FakeModel
from tests.support.host import Host
from tests.support.model_replies import Reply, call
from tests.support.model_rules import CHARS_PER_TOKEN, blocks_of

WINDOW, TURNS, STEPS_PER_TURN = 200_000, 10, 30
READ_PRICE, WRITE_PRICE, LOOKBACK_BLOCKS = 0.1, 1.25, 20
SUMMARY = "What was done, and what remains. " * 180
DAEMON = "import shadowd.__main__ as daemon; daemon.main()"
WITHOUT_FADING = (
    "import shadowd.chat.context.fading as f; f.at_cold_start = f.under_pressure = lambda *_: []; "
)


class Till:
    """Bills as Anthropic does: a mark stores its prefix, and finds one that ends up to 20 blocks back."""

    def __init__(self):
        self.cached, self.tokens, self.peak = set(), Counter(), 0

    def charge(self, body: dict) -> dict:
        parts = [*body["tools"], *body["system"]]
        parts += [{"role": m["role"], **block} for m in body["messages"] for block in blocks_of(m["content"])]
        digest, chars, prefixes, marks = hashlib.sha256(), 0, [], []
        for part in parts:
            marks += [len(prefixes)] * ("cache_control" in part)
            text = json.dumps({key: part[key] for key in part if key != "cache_control"}, ensure_ascii=False)
            digest.update(text.encode())
            chars += len(text)
            prefixes.append((digest.digest(), chars // CHARS_PER_TOKEN))
        in_reach = (
            prefix for mark in marks for prefix in prefixes[max(0, mark - LOOKBACK_BLOCKS) : mark + 1]
        )
        read = max((tokens for key, tokens in in_reach if key in self.cached), default=0)
        written, total = prefixes[marks[-1]][1] - read, prefixes[-1][1]
        self.cached.update(prefixes[mark][0] for mark in marks)
        usage = {
            "input_tokens": total - read - written,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": written,
        }
        self.tokens.update(usage)
        self.peak = max(self.peak, total)
        return usage

    @property
    def bill(self) -> float:
        prices = {"cache_read_input_tokens": READ_PRICE, "cache_creation_input_tokens": WRITE_PRICE}
        return sum(count * prices.get(kind, 1) for kind, count in self.tokens.items())


def coding_calls(project: Path, chance: random.Random):
    """Reads, searches, commands and edits, on a set of files that drifts as the work moves on."""
    files = sorted(
        str(path.relative_to(project)) for path in project.rglob("*.py") if path.stat().st_size > 12_000
    )
    at_hand = deque(chance.sample(files, 6), maxlen=6)
    while True:
        if chance.random() < 0.1:
            at_hand.append(chance.choice(files))
        name = chance.choice(at_hand)
        lines = (project / name).read_text().split("\n")
        first, count = chance.randrange(1, len(lines) - 200), chance.randint(30, 190)
        kind = chance.choices(["read", "edit", "grep", "command"], [4, 1.5, 2, 2.5])[0]
        if kind == "grep":
            pattern = chance.choice(["def ", "raise ", "return ", "import "])
            yield call(
                "Grep",
                {"pattern": pattern, "path": name, "output_mode": "content", "-A": 2, "head_limit": count},
            )
        elif kind == "command":
            yield call("Bash", command=f"sed -n {first},{first + count}p {name}")
        else:
            yield call("Read", file_path=name, offset=first, limit=count)
        if kind == "edit":
            line = max(lines[first : first + count], key=len)
            yield call(
                "Edit", file_path=name, old_string=line, new_string=f"{line}  # checked", replace_all=True
            )


def fetching_again(made: dict, stub: str) -> dict:
    saved = re.search(r"Read (\S+) for all of it", stub)
    return call("Read", file_path=saved[1]) if saved else call(made["name"], made["input"])


def play(seed: int, fade: str, expires: bool, refetched: float = 0, setup: str = "") -> dict:
    """`fade` is "late", "early" or "never". That share of the faded results is fetched again."""
    with tempfile.TemporaryDirectory() as folder, FakeModel() as model:
        project, profile = Path(folder, "project"), Path(folder, "profile")
        shutil.copytree(Path(pydantic.__file__).parent, project, ignore=shutil.ignore_patterns("__pycache__"))
        till, calls, steps = Till(), coding_calls(project, random.Random(seed)), Counter()

        faded, again, chance = set(), deque(), random.Random(seed)

        def respond(body):
            blocks = [block for message in body["messages"] for block in blocks_of(message["content"])]
            made = {block["id"]: block for block in blocks if block["type"] == "tool_use"}
            for block in blocks:
                if str(block.get("content")).startswith("[Faded") and block["tool_use_id"] not in faded:
                    faded.add(block["tool_use_id"])
                    if chance.random() < refetched:
                        again.append(fetching_again(made[block["tool_use_id"]], block["content"]))
            if "about to be compacted" in str(body["messages"][-1]):
                return Reply(SUMMARY, usage=till.charge(body))
            if again:  # A step more than the work needs.
                return Reply("Again:", again.popleft(), usage=till.charge(body))
            steps["taken"] += 1
            parts = ["That part is done."] if steps["taken"] % STEPS_PER_TURN == 0 else ["Next:", next(calls)]
            return Reply(*parts, usage=till.charge(body))

        model.requests = deque(maxlen=1)
        model.respond(respond)
        program = [sys.executable, "-P", "-c", (WITHOUT_FADING if fade == "never" else setup) + DAEMON]
        daemon = subprocess.Popen(
            program, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment(profile)
        )
        host = greet(
            Host(daemon.stdout, daemon.stdin, turn_fields(model, project), daemon, checked=False), profile
        )
        sizes = []
        for turn in range(TURNS):
            if expires:
                till.cached.clear()
            lifetime = {"SHADOW_TEST_CACHE_TTL_MS": "0" if expires else "3600000"}
            limits, cache = (
                {"context_tokens": WINDOW, "max_steps": 100},
                {"fade": "early"} if fade == "early" else {},
            )
            ended = host.turn(f"Do part {turn}.", limits=limits, cache=cache, auto_compact=True, env=lifetime)
            sizes += [len(end["content"]) / CHARS_PER_TOKEN for end in ended.all("tool.end")]
        host.close()
        kinds = Counter(entry["kind"] for entry in entries(profile / "sessions/chat"))
    return {
        "billed input": till.bill,
        "cache reads %": 100 * till.tokens["cache_read_input_tokens"] / till.tokens.total(),
        "peak context": till.peak,
        "compactions": kinds["compaction"],
        "fades": kinds["fade"],
        "mean result": fmean(sizes),
    }


if __name__ == "__main__":
    seeds = [int(word) for word in sys.argv[1:]] or [1, 2, 3]
    for expires, cache in ((False, "stays warm"), (True, "expires every 30 steps")):
        baseline = None
        for fade, refetched in (("never", 0), ("late", 0), ("late", 0.1), ("early", 0), ("early", 0.1)):
            runs = [play(seed, fade, expires, refetched) for seed in seeds]
            means = {name: fmean(run[name] for run in runs) for name in runs[0]}
            baseline = baseline or means["billed input"]
            figures = ", ".join(f"{name} {mean:,.1f}" for name, mean in means.items())
            ratio = means["billed input"] / baseline
            print(f"cache {cache}, fade {fade}, {refetched:.0%} again: {ratio:.2f}; {figures}", flush=True)

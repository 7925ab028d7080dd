import itertools
import random
from collections import Counter, deque

from tests.support.chats import entries
from tests.support.model_replies import call, thinking
from tests.support.model_rules import STALE_THINKING, TOO_LONG

WINDOW = 32_000


def test_a_thousand_steps_in_a_small_window_with_thinking_and_restarts(serve, model, project, chat_folder):
    chance, numbers = random.Random(4), itertools.count(1)
    for number in range(40):
        (project / f"f{number}").write_text(f"a line of file {number}\n" * chance.randint(5, 300))
    model.context_window, model.check_signatures, model.requests = WINDOW, True, deque(maxlen=1)
    model.expect_refusal(STALE_THINKING, TOO_LONG)
    refusals_before_answers = []

    def respond(body):
        refusals_before_answers.append(len(model.refusals))
        if "about to be compacted" in str(body["messages"][-1]):
            return [thinking("Summing up."), "A summary. " * 50]
        step = next(numbers)
        if step % 100 == 0:
            return [thinking("Finished."), "done"]
        if step % 333 == 0:  # Together, more than the whole window.
            return [
                thinking("All at once."),
                *(call("Bash", command=f"seq {n}0000 {n}4500") for n in range(1, 7)),
            ]
        read = call("Read", file_path=f"f{chance.randrange(40)}")
        return [
            thinking(f"Step {step}."),
            chance.choice([read, call("Bash", command=f"seq {chance.randint(1, 900)}")]),
        ]

    model.respond(respond)
    steps = 0
    for turn in range(10):
        host = serve(checked=False)
        steps += host.turn(
            f"Part {turn}.",
            request={"max_tokens": 4000, "thinking": {"type": "enabled", "budget_tokens": 1024}},
            limits={"context_tokens": WINDOW, "max_steps": 100},
            auto_compact=True,
            env={"SHADOW_TEST_CACHE_TTL_MS": "0"} if turn % 3 == 0 else {},
        ).end["steps"]
        host.process.kill()

    kinds = Counter(entry["kind"] for entry in entries(chat_folder))
    assert steps == 1000 and kinds["fade"] and kinds["compaction"] and kinds["drop_thinking"]
    assert {STALE_THINKING in why for why in model.refusals} == {True, False}
    for start, end in itertools.pairwise([0, *refusals_before_answers]):
        in_a_row = [STALE_THINKING in why for why in model.refusals[start:end]]
        assert len(in_a_row) == len(set(in_a_row)), "a refusal was not repaired at once"

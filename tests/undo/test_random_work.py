"""Random edits, commands, saves, restarts, undos and redos, checked against a stack of whole trees."""

import itertools
import os
import random

import pytest

from tests.support.host import Refused
from tests.support.model_replies import call

PATHS = ["a", "b", "d", "d/a", "d/e", "d/e/a", "f", "f/b"]
FILES = ["a", "b", "d/a", "d/e/a", "f/b"]
COMMANDS = [
    "mkdir -p $(dirname {0}); echo {text} > {0}",
    "mkdir -p $(dirname {0}); echo {text} > {0}",
    "[ -f {0} -a ! -L {0} ] && echo {text} >> {0}",
    "[ -L {0} ] || sed -i s/text/{text}/ {0}",
    "rm -rf {0}",
    "mv -T {0} {1}",
    "cp -aT {0} {1}",
    "mkdir -p {0}",
    "[ -L {0} ] || chmod {mode} {0}",
    "ln -sfT $PWD/{0} {1}",
]


class Work:
    def __init__(self, seed, serve, turn, tree, project):
        self.random, self.numbers = random.Random(seed), itertools.count()
        self.serve, self.run_turn, self.tree, self.project = serve, turn, tree, project
        self.host = serve(checked=False)
        self.done, self.undone = [], []  # For each turn or undo, the trees before and after it.
        self.checked = 0

    def turn(self):
        before = self.tree()
        self.run_turn(self.host, *(step for _ in range(self.random.randint(1, 3)) for step in self.steps()))
        if self.tree() != before:
            self.done.append((before, self.tree()))

    def steps(self):
        text, path = f"text{next(self.numbers)}", self.random.choice(FILES)
        if self.random.random() < 0.25:
            return call("Read", file_path=path), call("Write", file_path=path, content=text)
        mode = self.random.choice([700, 750, 755])
        return [self.random.choice(COMMANDS).format(*self.random.sample(PATHS, 2), text=text, mode=mode)]

    def save(self):
        path = self.project / self.random.choice(FILES)
        if os.path.realpath(path) == str(path) and path.parent.is_dir() and not path.is_dir():
            path.write_text(f"saved{next(self.numbers)}")

    def restart(self):
        self.host.process.kill()
        self.host = self.serve(checked=False)

    def undo(self):
        now = self.tree()
        if self.take_back("session.undo", self.done):
            self.undone.append((now, self.tree(), self.done.pop()))
        elif self.done and self.random.random() < 0.7:
            self.force(now)

    def redo(self):
        if self.take_back("session.redo", self.undone):
            self.done.append(self.undone.pop()[2])

    def force(self, now):
        """Then a redo must bring back all that was overwritten."""
        try:
            self.host.chat("session.undo", on_conflict="force")
        except Refused as refusal:
            assert "in the way" in str(refusal)
        else:
            before, after = self.done[-1]
            assert all(
                self.tree().get(path) == before[path]
                for path in before
                if before[path][1] and before[path] != after.get(path)
            )
            self.host.chat("session.redo")
        assert self.tree() == now

    def take_back(self, method, stack):
        """It refuses, or each path that the stack's top changed is as before, and no other changes."""
        now = self.tree()
        try:
            result = self.host.chat(method)
        except Refused as refusal:
            assert refusal.code == "conflict" and self.tree() == now and now != stack[-1][1]
            return False
        assert bool(result["turn"]) == bool(stack)
        before, after, *_ = stack[-1] if stack else (now, now)
        changed = {path for path in before.keys() | after.keys() if before.get(path) != after.get(path)}
        found = self.tree()
        for path in found.keys() | now.keys() | changed:
            expected = before.get(path) if path in changed else now.get(path)
            holds_a_save = expected is None and any(each.startswith(f"{path}/") for each in found)
            if now == after:
                assert found.get(path) == expected, path
            elif not holds_a_save:  # Write does not look at modes.
                assert (path in found and found[path][1]) == (expected is not None and expected[1]), path
            if path in now and now[path][1] and now[path][1] != (path in found and found[path][1]):
                assert now[path][1] == after[path][1], f"a save in {path} was lost"
        self.checked += bool(stack)
        return bool(stack)


@pytest.mark.parametrize("seed", range(int(os.environ.get("SHADOW_TEST_SEEDS", 4))))
def test_undo_and_redo_give_the_exact_tree_or_refuse(seed, serve, turn, tree, project):
    work = Work(seed, serve, turn, tree, project)
    actions = {work.turn: 12, work.undo: 9, work.redo: 5, work.save: 3, work.restart: 1}
    work.turn()
    for action in work.random.choices(list(actions), list(actions.values()), k=80):
        action()
    assert work.checked >= 3

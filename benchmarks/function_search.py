"""How often search has the function that answers a question among its first five hits.

Usage, from the repository's root, after scripts/components/{indexed,sample}-projects.sh:
    python -m benchmarks.function_search [--held-out] [--misses]
The questions are beside this file. Tune on the default set only.
"""

import argparse
from collections import defaultdict
from pathlib import Path

from benchmarks.code_index import ask, daemon
from tests.support.components import component

TOP = 5


def questions(name: str) -> dict[str, list[tuple[str, set[str]]]]:
    """By project, each question with its answers as `path:name`."""
    found, project = defaultdict(list), ""
    for line in Path(__file__).with_name(f"function_search_{name}.txt").read_text().splitlines():
        if line.startswith("["):
            project = line.strip("[]")
        elif not line.startswith("#"):
            question, answers = line.split(" | ")
            found[project].append((question, set(answers.split())))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--held-out", action="store_true")
    parser.add_argument("--misses", action="store_true")
    args, answered, asked = parser.parse_args(), 0, 0
    with daemon() as connection:
        for project, items in questions("held_out" if args.held_out else "tuning").items():
            root, found = component(project), 0
            while not ask(connection, root, "index")["complete"]:
                pass
            for question, answers in items:
                hits = ask(connection, root, "search", query=question, max_hits=TOP)["hits"]
                names = [f"{hit['path']}:{hit.get('name')}" for hit in hits]
                found += not answers.isdisjoint(names)
                if args.misses and answers.isdisjoint(names):
                    print(f"  {question}: {' '.join(names)}")
            print(f"{project}: {found} of {len(items)}", flush=True)
            answered, asked = answered + found, asked + len(items)
    print(f"in the first {TOP} hits: {answered} of {asked}, {answered / asked:.1%}")


if __name__ == "__main__":
    main()

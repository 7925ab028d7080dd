"""Keyword search with commit subjects as queries, and the source files that each changed as the answers.

Usage, from the repository's root, on Debian 12:
    python -m benchmarks.commit_search
The projects are Debian's source packages, fetched on first use. Their ChangeLogs give the commits.
"""

import math
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from statistics import fmean

from benchmarks.code_index import ask, daemon
from tests.support.gguf_models import COMPONENTS

PACKAGES = ("gnupg2", "wget", "icedtea-web")
QUERIES, MAX_ANSWERS, TOP = 80, 3, 10


def sources(package: str) -> Path:
    """With the ChangeLog beside the tree, since it holds the answers."""
    folder = COMPONENTS / "commit-search" / package
    if folder.exists():
        return folder
    with tempfile.TemporaryDirectory() as name:
        scratch, tree = Path(name), Path(name, "package/tree")
        for made in (tree, scratch / "lists/partial"):
            made.mkdir(parents=True)
        binary = Path("/etc/apt/sources.list.d/debian.sources").read_text()
        (scratch / "source.sources").write_text(re.sub(r"(?m)^Types:.*", "Types: deb-src", binary))
        places = (f"Etc::sourceparts={name}", f"State::lists={name}/lists", f"Cache={name}")
        apt = ["apt-get", "-qq", *(f"-oDir::{place}" for place in places)]
        for command in (["update"], ["source", "--download-only", "--tar-only", package]):
            subprocess.run([*apt, *command], cwd=scratch, check=True)
        (archive,) = (path for path in scratch.glob("*.orig.tar.*") if path.suffix != ".asc")
        subprocess.run(["tar", "-xf", archive, "--strip-components=1"], cwd=tree, check=True)
        (tree / "ChangeLog").rename(tree.with_name("ChangeLog"))
        for older in tree.rglob("ChangeLog*"):
            older.unlink()
        return shutil.move(tree.parent, folder)


def commits(folder: Path) -> list[tuple[str, set[str]]]:
    """The latest that changed a few source files, not counting tests."""
    found = {}
    for entry in (folder / "ChangeLog").read_text(errors="replace").split("\n\n"):
        subject = re.match(r"\t([^*\s].*)\n", entry)
        named = re.findall(r"^\s+\* ([\w/.-]+\.(?:c|h|java))\b", entry, re.MULTILINE)
        changed = {
            path for path in named if "test" not in path.lower() and (folder / "tree" / path).is_file()
        }
        if subject and len(subject[1].split()) >= 3 and 1 <= len(changed) <= MAX_ANSWERS:
            found.setdefault(subject[1], changed)
    return list(found.items())[:QUERIES]


def ndcg(ranked: list[str], answers: set[str]) -> float:
    gains = [1 / math.log2(place) for place in range(2, TOP + 2)]
    earned = (gain for gain, path in zip(gains, dict.fromkeys(ranked), strict=False) if path in answers)
    return sum(earned) / sum(gains[: len(answers)])


def main() -> None:
    with daemon() as connection:
        for package in PACKAGES:
            folder, scores = sources(package), []
            while not ask(connection, folder / "tree", "index")["complete"]:
                pass
            for subject, changed in commits(folder):
                hits = ask(connection, folder / "tree", "search", query=subject, max_hits=50)["hits"]
                scores.append(ndcg([hit["path"] for hit in hits], changed))
            print(f"{package}: NDCG@{TOP} {fmean(scores):.3f} over {len(scores)} subjects", flush=True)


if __name__ == "__main__":
    main()

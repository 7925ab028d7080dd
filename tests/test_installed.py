"""The product as a stranger gets it: installed into a new environment, and put to work on a real project."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.cli import Shadow
from tests.support.components import COMPONENTS
from tests.support.model_replies import call
from tests.support.projects import commit

CHECKOUT = Path(__file__).parents[1]
RIGHT, WRONG = (
    "operator.le if self.min_open else operator.lt",
    "operator.lt if self.min_open else operator.le",
)
CLICKS_TESTS = f"PYTHONPATH=src {shlex.quote(sys.executable)} -B -m pytest -q tests/test_types.py -k range"

pytestmark = pytest.mark.timeout(900)  # The first install fetches every dependency.


@pytest.fixture(scope="module")
def source(tmp_path_factory) -> Path:
    """A git repository of the working tree, so that uncommitted changes are tested too."""
    folder = tmp_path_factory.mktemp("source")
    for name in "shadowd", "shadow_client", "LICENSES":
        shutil.copytree(CHECKOUT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    commit(
        folder, "Snapshot", {name: (CHECKOUT / name).read_bytes() for name in ("pyproject.toml", "README.md")}
    )
    return folder


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    yield folder / "bin"
    shutil.rmtree(folder)  # Hundreds of megabytes.


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_it_repairs_a_bug_in_click(origin, source, programs, model, profile, tmp_path):
    pip = programs / "pip", "--quiet"
    if origin == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, source], check=True)
    subprocess.run([*pip, "uninstall", "--yes", "shadow-agent"], check=True)
    package = next(tmp_path.glob("*.whl")) if origin == "wheel" else f"git+{source.as_uri()}"
    subprocess.run([*pip, "install", "--no-compile", package], check=True)

    click = shutil.copytree(COMPONENTS / "sample-projects/click", tmp_path / "click")
    types = click / "src/click/types.py"
    original = types.read_text()
    types.write_text(original.replace(RIGHT, WRONG))
    model.script(
        call("Bash", command=CLICKS_TESTS),
        call("Grep", pattern="lt_min: bool", output_mode="content"),
        lambda _: call(
            "Read",
            file_path="src/click/types.py",
            offset=model.requests[-1].result_texts[0].split(":")[1],
            limit=30,
        ),
        call("Edit", file_path="src/click/types.py", old_string=WRONG, new_string=RIGHT),
        call("Bash", command=CLICKS_TESTS),
        "Fixed.",
    )
    shadow = Shadow(profile, click, programs / "shadow")
    try:
        result = shadow.json(
            "run", "--model", "fake", "--base-url", model.url, "--yes", "fix the failing test"
        )
    finally:
        shadow.close()
    before, after = model.requests[1].result_texts[0], model.requests[5].result_texts[0]
    assert " failed" in before
    assert "passed" in after and "Exit code" not in after
    assert (types.read_text(), result["files_changed"]) == (original, [str(types)])

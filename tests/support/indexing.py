"""Real projects to index, and how much of what Universal Ctags finds in one the index has too."""

import json
import re
import subprocess
from pathlib import Path

from shadowd.index import search
from shadowd.index.outline import outline
from tests.support.components import component

# Ctags's name for each language: a project, its files, and the kinds that are functions, methods or types.
CTAGS_CASES = {
    "Python": ("django/django/db", "*.py", "class function member"),
    "JavaScript": ("axios", "*.js", "class function method generator getter setter"),
    "TypeScript": ("rxjs", "*.ts", "class function method interface enum alias generator"),
    "Go": ("gin", "*.go", "func struct interface type talias methodSpec"),
    "Rust": ("tokio", "*.rs", "function method struct enum interface typedef"),
    "C": ("hiredis", "*.[ch]", "function struct union enum typedef"),
    "C++": ("nlohmann-json", "*.[ch][cp]*", "function class struct union enum typedef"),
    "Java": ("cordova-android", "*.java", "class interface enum method annotation"),
    "Ruby": ("rack", "*.rb", "class module method singletonMethod"),
    "PHP": ("twig", "*.php", "class interface trait function"),
    "C#": ("pythonnet/src/runtime", "*.cs", "class interface struct enum method"),
    "Kotlin": ("expo-modules-core/android/src/main", "*.kt", "class interface object method typealias"),
    "Sh": ("dracut", "*.sh", "function"),
}


def real_project(name: str) -> Path:
    return component(f"indexed-projects/{name}")


def compare_with_ctags(language: str, folder: Path | None = None) -> tuple[set, set]:
    """What Ctags finds and which of it we miss, each as (path, line, name)."""
    project, pattern, kinds = CTAGS_CASES[language]
    folder = folder or real_project(project)
    paths = sorted(str(path.relative_to(folder)) for path in folder.rglob(pattern))
    options = ["--options=NONE", "--output-format=json", "--fields=+nK", "--extras=-{anonymous}", "--sort=no"]
    command = ["ctags-universal", *options, f"--language-force={language}", "-f", "-", *paths]
    tags = map(
        json.loads, subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout.splitlines()
    )
    theirs = {
        (tag["path"], tag["line"], tag["name"].replace(" ", ""))
        for tag in tags
        if tag["kind"] in kinds.split()
        and not tag["name"].startswith(("__anon", "Anonymous", "anonymous"))
        # Ctags takes each Kotlin lambda for a method, and names it after its parameter.
        and (language != "Kotlin" or tag["kind"] != "method" or _is_kotlin_function(tag, folder))
    }
    ours = {
        (path, each.line, each.name.replace(" ", ""))
        for path in paths
        for each in outline(path, (folder / path).read_text(errors="replace")).definitions
    }
    return theirs, theirs - ours


def _is_kotlin_function(tag: dict, folder: Path) -> bool:
    line = (folder / tag["path"]).read_text().split("\n")[tag["line"] - 1]
    return bool(re.search(rf"\bfun\b.*[ .]{re.escape(tag['name'])}\(", line))


async def found(index, query: str, within: str = "") -> list[str]:
    """The files that a search finds, best first."""
    hits, _ = await index.query(search.search, query, within, 50)
    return list(dict.fromkeys(hit.passage.path for hit in hits))

import os
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shadowd.files.ripgrep import RipgrepSearch
from shadowd.files.search import Query
from shadowd.files.secret import is_secret
from shadowd.files.walk import walk
from tests.support.commands import make_tree
from tests.support.components import program

GIT = ["git", "-c", "user.name=a", "-c", "user.email=a@example.org", "-c", f"core.excludesFile={os.devnull}"]


def listed(root):
    """What the walk finds. ripgrep must search the same files, which it names only if they have a line."""
    files = sorted(walk(root))
    for path in root.rglob("*"):
        if path.is_file() and not path.stat().st_size:
            path.write_text("\n")
    search = RipgrepSearch(program("rg"), Query(""), str(root))
    assert files == sorted(path for path, _ in search.counts(None, None))
    return files


@pytest.mark.parametrize("repository", [True, False])
def test_ignore_files_are_obeyed_from_any_folder(project, repository):
    ignores = {".gitignore": "*.log\r\n/src/gen\nbuild/\n# a\n[\n", "src/.gitignore": "!keep.log  \n"}
    names = ["a.log", "src/keep.log", "src/b.log", "src/gen/c", "src/build", "build/d", ".hidden/e", "# a"]
    make_tree(project, ignores | dict.fromkeys(names + [".git/config"] * repository, ""))
    source = [".gitignore", "build", "keep.log"]
    assert listed(project) == ["# a", ".gitignore", ".hidden/e", *(f"src/{name}" for name in source)]
    assert listed(project / "src") == source
    assert listed(project / "build") == ["d"]


def test_gits_rules_stop_at_a_repositorys_edge(project):
    make_tree(project.parent, {".gitignore": "*\n"})
    make_tree(project, {".git/info/exclude": "*.x\n", "a.x": "", "a": "", "sub/.git/HEAD": "", "sub/b.x": ""})
    assert listed(project) == ["a", "sub/b.x"]


def test_a_linked_work_tree_shares_its_repositorys_exclusions(project, tmp_path):
    for words in (["init"], ["commit", "--allow-empty", "-m", "a"], ["worktree", "add", tmp_path / "linked"]):
        subprocess.run([*GIT, *words], cwd=project, check=True, capture_output=True)
    make_tree(tmp_path, {"project/.git/info/exclude": "a\n", "linked/a": "", "linked/b": ""})
    assert listed(tmp_path / "linked") == ["b"]


def test_dot_ignore_outranks_gitignore(project):
    make_tree(project, {".ignore": "!a\nb\n.*", "d/.gitignore": "a\n!b", "d/a": "", "d/b": ""})
    assert listed(project) == ["d/a"]


def test_odd_names_are_listed_and_links_and_fifos_are_not(project):
    names = sorted(["-dash", "new\nline", "späce d", os.fsdecode(b"caf\xe9")])
    make_tree(project, dict.fromkeys(names, ""))
    (project / "loop").symlink_to(project)
    (project / "link").symlink_to("-dash")
    os.mkfifo(project / "fifo")
    assert listed(project) == names


def test_folders_can_be_skipped(project):
    make_tree(project, dict.fromkeys(["a/dist/b", "dist/c", "d/dist", ".e/f", ".g"], ""))
    assert sorted(walk(project, skip_folders=["dist"], hidden_folders=False)) == [".g", "d/dist"]


RULES = st.lists(
    st.tuples(
        st.sampled_from(["", "", "!"]),
        st.sampled_from(["", "/", "**/", "a/", "*/", "a/**/"]),
        st.sampled_from(["a", "b", "*", "*.x", "?.y", "[ab]", "[!a]", "c.*", "a/**"]),
        st.sampled_from(["", "", "/"]),
    )
    .map("".join)
    .filter(lambda rule: not rule.endswith("**/") and ("[!" not in rule or rule.lstrip("!")[0] == "[")),
    max_size=4,
).map("\n".join)


@settings(max_examples=60)
@given(outer=RULES, inner=RULES)
def test_both_walks_agree_with_git(project, outer, inner):
    folders = ["", "a/", "b/", "a/a/", "a/b/", "b/a/", "a/b/a/"]
    files = {folder + name: "" for folder in folders for name in ("c.x", "d.y")}
    make_tree(project, files | {".gitignore": outer, "a/.gitignore": inner})
    subprocess.run([*GIT, "init", "-q"], cwd=project, check=True)
    by_git = subprocess.check_output([*GIT, "ls-files", "-o", "--exclude-standard"], cwd=project, text=True)
    assert listed(project) == sorted(by_git.split())


@pytest.mark.parametrize(
    "path",
    [
        ".env",
        "a/.env.local",
        "id_rsa",
        "tls/a.PEM",
        ".npmrc",
        "config/secrets.yml",
        ".aws/config",
        "a.tfvars",
    ],
)
def test_a_secret_file_is_known_by_its_name(path):
    assert is_secret(path)


@pytest.mark.parametrize(
    "path", ["environment.py", "id_rsa.pub", "credentials.py", "secrets/a.go", "keys.json"]
)
def test_source_code_about_secrets_is_not_secret(path):
    assert not is_secret(path)

from shadowd.lsp import polling
from shadowd.lsp.polling import Poller
from tests.support.projects import make_files


def polled(root):
    return sorted(Poller(root, (".c",), watched={"watched.c"}).stamps())


def test_environments_caches_and_other_checkouts_are_not_polled(tmp_path):
    wanted = [".made/a.c", "build/a.c", "src/target/a.c", "vendor/module/.deep/a.c", "vendor/module/a.c"]
    marks = [".git/HEAD", "build/CACHEDIR.TAG", "vendor/module/.git"]
    marks += [".venv/pyvenv.cfg", "env/conda-meta/history", "target/CACHEDIR.TAG", ".trees/one/.git"]
    others = [f"{folder}/a.c" for folder in (".git", ".venv", "env", "target", ".trees/one", "node_modules")]
    make_files(tmp_path, dict.fromkeys([*wanted, *marks, *others, "watched.c"], ""))
    assert polled(tmp_path) == wanted


def test_vendored_files_do_not_crowd_out_generated_ones(tmp_path, monkeypatch):
    monkeypatch.setattr(polling, "MAX_FILES", 2)
    make_files(tmp_path, dict.fromkeys([*(f"vendor/{n}.c" for n in range(5)), "build/deep/made.c"], ""))
    assert [path.partition("/")[0] for path in polled(tmp_path)] == ["build", "vendor", "vendor"]

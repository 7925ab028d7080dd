from contextlib import closing

import pytest

from shadowd.files.skip import is_skipped
from shadowd.files.watch import Watcher
from tests.support.projects import make_files


def test_the_watcher_names_the_entries_that_were_touched(tmp_path):
    make_files(tmp_path, {"kept": "", "old": "", "sub/edited": "", "gone/a": ""})
    with closing(Watcher(f"{tmp_path}/")) as watcher:
        for folder in ("", "sub/", "gone/"):
            watcher.watch(folder)
        assert watcher.changed() == {}
        (tmp_path / "old").rename(tmp_path / "sub/né")
        (tmp_path / "sub/edited").write_text("x")
        (tmp_path / "gone").rename(tmp_path / "moved")
        assert watcher.changed() == {"": {"old", "gone", "moved"}, "sub/": {"né", "edited"}, "gone/": None}
        assert watcher.changed() == {}
    assert watcher.changed() == {"": None, "sub/": None, "gone/": None}


@pytest.mark.parametrize(
    ("file", "skipped"),
    [("src/a.py", False), ("build/__init__.py", False), ("build/a.o", True), ("env/pyvenv.cfg", True)],
)
def test_a_folder_is_skipped_by_its_name_and_what_it_holds(tmp_path, file, skipped):
    make_files(tmp_path, {file: ""})
    assert is_skipped((tmp_path / file).parent) == skipped

import os
import tempfile

from shadowd.lsp.server import SCRATCH_PREFIX, scratch_folder


async def test_a_folder_left_by_a_killed_daemon_is_deleted_and_one_in_use_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    async with scratch_folder() as in_use:
        left, unrelated = tmp_path / f"{SCRATCH_PREFIX}left", tmp_path / "unrelated"
        for folder in (in_use, left, unrelated):
            folder.mkdir(exist_ok=True)
            os.utime(folder, (0, 0))
        async with scratch_folder() as newest:
            assert set(tmp_path.iterdir()) == {in_use, unrelated, newest}
    assert list(tmp_path.iterdir()) == [unrelated]

import pytest

from shadowd.index import index as index_module
from shadowd.workspace.registry import index_for

PATIENCE_SECONDS = 120


@pytest.fixture
async def index(caller, monkeypatch):
    """The project's index. It never answers early, as it may on a busy machine."""
    for wait in ("CHECK_WAIT_SECONDS", "FIRST_CHECK_WAIT_SECONDS", "PASS_WAIT_SECONDS"):
        monkeypatch.setattr(index_module, wait, PATIENCE_SECONDS)
    return await index_for(caller)

import os

import pytest

from shadowd.errors import Failure
from shadowd.lsp.install import install, remove
from shadowd.service import Caller, Client
from tests.support.components import program
from tests.support.language_servers import Agent, new_errors, write_files
from tests.support.processes import alive


@pytest.mark.parametrize(
    ("name", "file", "text"),
    [
        ("python", "a.py", "absent\n"),
        ("typescript", "a.ts", "absent;\n"),
        ("typescript-native", "a.ts", "absent;\n"),
    ],
)
async def test_an_installed_server_is_used_at_once_and_gone_when_removed(caller, name, file, text):
    program("npm")
    agent = Agent(caller.runtime, caller.cwd, PATH=os.path.dirname(program("node")))
    agent.configure(diagnostics_wait_ms=30_000)
    folder = caller.runtime.folders.code_intel / "language-servers"
    await install(caller, name)
    assert new_errors(await agent.write(file, text)) == [f"{file}:1"]
    status = await agent.status(name.removesuffix("-native"))
    assert status.path.startswith(str(folder))

    await remove(caller, name)
    assert not alive(status.pid)
    assert list(folder.iterdir()) == []
    with pytest.raises(Failure, match="not installed"):
        await remove(caller, name)


async def test_a_failed_install_keeps_the_earlier_one_and_quotes_npm(runtime, project, tmp_path):
    folder = runtime.folders.code_intel / "language-servers"
    write_files(folder, {"python/earlier": ""})
    write_files(tmp_path, {"bin/npm": '#!/bin/sh\necho "no luck with $* $ANTHROPIC_API_KEY" >&2\nexit 1\n'})
    env = {"PATH": str(tmp_path / "bin"), "ANTHROPIC_API_KEY": "dummy-key"}
    with pytest.raises(
        Failure, match=r"no luck with install .* --ignore-scripts .* pyright@1\.1\.414\. Check"
    ):
        await install(Caller(runtime, Client("test", env, 0o022, None), project), "python")
    assert [path.name for path in folder.rglob("*")] == ["python", "earlier"]


async def test_npm_is_never_taken_from_the_project(runtime, project):
    write_files(project, {"bin/npm": "#!/bin/sh\n"})
    with pytest.raises(Failure, match="npm was not found"):
        await install(Agent(runtime, project, PATH=str(project / "bin")).caller, "python")

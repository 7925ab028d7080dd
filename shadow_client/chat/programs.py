"""The user's other programs: the pager, the editor, the clipboard and the shell's job control."""

import asyncio
import base64
import os
import shutil
import signal
import tempfile
from subprocess import DEVNULL, PIPE

from shadow_client import ShadowError
from shadow_client.chat.screen import Screen
from shadow_client.chat.terminal import Lines, write

CLIPBOARD_SECONDS = 5
MAX_PAGED_BYTES = 1024 * 1024  # Of a log.
# With the variable that says that its display is there. Any terminal is also asked, which works over ssh.
_COPIERS = (("WAYLAND_DISPLAY", ("wl-copy",)), ("DISPLAY", ("xclip", "-selection", "clipboard")))


async def page(screen: Screen, lines: Lines, at_end: bool) -> None:
    pager = os.environ.get("PAGER") or (shutil.which("less") and "less") or "more"
    less = f"{os.environ.get('LESS', '')} -R -+F -+X" + (" +G" if at_end else "")
    await _open(screen, pager, "".join(f"{line}\n" for line in lines), {"LESS": less})


async def edit(screen: Screen) -> None:
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    screen.editor.replace((await _open(screen, editor, screen.editor.unfolded(), {})).rstrip("\n"))


async def suspend(screen: Screen) -> None:
    async with screen.lent():
        os.kill(0, signal.SIGTSTP)


async def copy(text: str) -> None:
    data = text.encode(errors="replace")
    write(f"\x1b]52;c;{base64.b64encode(data).decode()}\a")
    for variable, words in _COPIERS:
        if os.environ.get(variable) and shutil.which(words[0]):
            copier = await asyncio.create_subprocess_exec(*words, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL)
            await asyncio.wait_for(copier.communicate(data), CLIPBOARD_SECONDS)
            return


async def git_branch(cwd: str) -> str:
    if not shutil.which("git"):
        return ""
    git = await asyncio.create_subprocess_exec(
        "git", "branch", "--show-current", cwd=cwd, stdin=DEVNULL, stdout=PIPE, stderr=DEVNULL
    )
    return (await git.communicate())[0].decode(errors="replace").strip()


async def _open(screen: Screen, command: str, text: str, env: dict[str, str]) -> str:
    """Runs a shell command on a file that holds the text, and returns what the file holds afterwards."""
    with tempfile.TemporaryDirectory(prefix="shadow-") as folder:
        path = os.path.join(folder, "chat.md")
        with open(path, "w", encoding="utf-8", errors="replace") as file:
            file.write(text)
        async with screen.lent():
            script = f'exec {command} "$1"'
            program = await asyncio.create_subprocess_exec(
                "sh", "-c", script, "sh", path, env=os.environ | env
            )
            try:
                exit_code = await program.wait()
            finally:
                if program.returncode is None:
                    program.terminate()
                    await program.wait()
        if exit_code:
            raise ShadowError(f"`{command}` ended with exit code {exit_code}.")
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            return file.read()

"""Downloads or copies a model into its folder. It gets its name last, so a model that is listed is whole."""

import fcntl
import hashlib
import os
import re
import shutil
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import anyio
import httpx
from anyio import to_thread

from shadowd.config.folders import Folders, make_private
from shadowd.embeddings.models import (
    FINGERPRINT_CHARS,
    PINS,
    InstalledModel,
    PinnedModel,
    installed_models,
    models_folder,
    pin_with,
)
from shadowd.errors import Failure, explain
from shadowd.model.network import open_transport
from shadowd.service import Progress

MAX_ID_CHARS = 60
GGUF_MAGIC = b"GGUF"
HUB = "https://huggingface.co"
SILENCE_SECONDS = 30.0
PROGRESS_STEPS = 50


async def install_pin(
    folders: Folders, pin: PinnedModel, env: Mapping[str, str], progress: Progress
) -> InstalledModel:
    model = InstalledModel(pin.id, pin.sha256[:FINGERPRINT_CHARS], models_folder(folders))
    with _staging(model.folder, pin.id) as partial:
        if model.path.exists() and await to_thread.run_sync(_sha256, model.path) == pin.sha256:
            return model
        await _download(pin, partial, env, progress)
        if await to_thread.run_sync(_sha256, partial) != pin.sha256:
            partial.unlink()
            raise Failure(
                f"The download of {pin.id} does not have the pinned size and SHA-256, and was deleted. "
                "Try again, and check HF_ENDPOINT and any proxy."
            )
        await to_thread.run_sync(_publish, folders, partial, model)
    return model


async def install_file(folders: Folders, source: Path, reserved: Container[str]) -> InstalledModel:
    """Copies a GGUF file. Its id is its name, unless that is `reserved` or the file is a pinned one."""
    _check_gguf(source)
    with _staging(models_folder(folders), "local") as partial:
        try:
            await to_thread.run_sync(shutil.copyfile, source, partial)
            fingerprint = (await to_thread.run_sync(_sha256, partial))[:FINGERPRINT_CHARS]
            pin = pin_with(fingerprint)
            model = InstalledModel(pin.id if pin else _id_of(source, reserved), fingerprint, partial.parent)
            await to_thread.run_sync(_publish, folders, partial, model)
        finally:
            partial.unlink(missing_ok=True)
    return model


def discard_download(folders: Folders, pin: PinnedModel) -> bool:
    """Deletes an unfinished download, and tells whether there was one."""
    with _staging(models_folder(folders), pin.id) as partial, suppress(FileNotFoundError):
        partial.unlink()
        return True
    return False


async def _download(pin: PinnedModel, partial: Path, env: Mapping[str, str], progress: Progress) -> None:
    """Appends to `partial` until the answer ends or passes the pinned size. The caller checks the content."""
    hub = (env.get("HF_ENDPOINT") or HUB).rstrip("/")
    url = f"{hub}/{pin.repository}/resolve/{pin.commit}/{pin.file}"
    have = partial.stat().st_size if partial.exists() else 0
    if have >= pin.size:
        return
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
    try:
        transport = await open_transport(url, None, None, env)
        async with (
            httpx.AsyncClient(transport=transport, follow_redirects=True, timeout=SILENCE_SECONDS) as http,
            http.stream("GET", url, headers=headers) as response,
        ):
            if not response.is_success:
                raise Failure(
                    f"{response.url.host} answered {response.status_code} {response.reason_phrase} for "
                    f"{pin.file}. Set HF_ENDPOINT to a mirror, or give `shadow install` a copy of the file."
                )
            resumed = response.status_code == httpx.codes.PARTIAL_CONTENT
            await _save(response, pin, partial, have if resumed else 0, progress)
    except (httpx.InvalidURL, httpx.UnsupportedProtocol, ValueError):
        raise Failure("HF_ENDPOINT must be an http or https URL.") from None
    except httpx.HTTPError as error:
        reason = f"The download of {pin.id} stopped ({explain(error)})."
        raise Failure(f"{reason} Run the command again to resume it.") from None


async def _save(
    response: httpx.Response, pin: PinnedModel, partial: Path, done: int, progress: Progress
) -> None:
    reported = None
    async with await anyio.open_file(partial, "ab" if done else "wb") as file:
        async for data in response.aiter_bytes():
            done += await file.write(data)
            if done > pin.size:
                return
            if (step := done * PROGRESS_STEPS // pin.size) != reported:
                reported = step
                message = f"Downloading {pin.id}: {done / 1e6:.1f} of {pin.size / 1e6:.1f} MB"
                await progress(message, done=done, total=pin.size)


@contextmanager
def _staging(folder: Path, name: str) -> Iterator[Path]:
    """A file to fill, under a lock that other daemons respect. After a disk error its space is given back."""
    partial, lock = folder / f"{name}.part", None
    try:
        lock = os.open(make_private(folder), os.O_RDONLY)
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield partial
    except BlockingIOError:
        raise Failure("Another model is being installed. Try again when that has finished.", "busy") from None
    except OSError as error:
        with suppress(OSError):
            partial.unlink()
        reason = error.strerror or explain(error)
        raise Failure(f"The model could not be stored in {folder}: {reason}.", "io_error") from None
    finally:
        if lock is not None:
            os.close(lock)


def _publish(folders: Folders, partial: Path, model: InstalledModel) -> None:
    with partial.open("rb") as file:
        os.fsync(file.fileno())
    partial.replace(model.path)
    for other in installed_models(folders):
        if other.id == model.id and other != model:
            other.path.unlink()


def _check_gguf(source: Path) -> None:
    if not os.path.isfile(source):
        raise Failure(f"{source} is not a file. Give the path of a .gguf embedding model.", "not_found")
    with source.open("rb") as file:
        if file.read(len(GGUF_MAGIC)) != GGUF_MAGIC:
            raise Failure(f"{source} is not in the GGUF format. Download or convert it again.", "bad_request")


def _id_of(source: Path, reserved: Container[str]) -> str:
    name = re.sub(r"[^\w.-]+", "-", source.stem)[:MAX_ID_CHARS].strip(".-") or "model"
    return f"{name}-local" if name in PINS or name in reserved else name


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

"""Fetches a pinned file from Hugging Face, going on from where an earlier try stopped."""

from collections.abc import Mapping
from pathlib import Path

import anyio
import httpx

from shadowd.embeddings.models import Pin
from shadowd.errors import Failure, explain
from shadowd.model.network import open_transport
from shadowd.service import Progress

HUB = "https://huggingface.co"
SILENCE_SECONDS = 30.0
PROGRESS_STEPS = 50


async def download(pin: Pin, partial: Path, env: Mapping[str, str], progress: Progress) -> None:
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
        raise _interrupted(pin, explain(error)) from None


async def _save(response: httpx.Response, pin: Pin, partial: Path, done: int, progress: Progress) -> None:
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


def _interrupted(pin: Pin, reason: str) -> Failure:
    return Failure(f"The download of {pin.id} stopped ({reason}). Run the command again to resume it.")

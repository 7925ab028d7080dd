"""The one check that uses the network. Nothing that the endpoint says is repeated, but for its status."""

from collections.abc import AsyncIterator

import anyio
import httpx

from shadowd.doctor.report import Check, CheckupRequest
from shadowd.model.failures import ModelError
from shadowd.model.model import Listener, Model
from shadowd.model.prompt import Message, Prompt
from shadowd.protocol.model import Endpoint
from shadowd.service import Caller

DEADLINE_SECONDS = 15

_PROMPT = Prompt([], [], [Message.of({"role": "user", "content": "Say OK."})])
_CHECK_THE_ADDRESS = "Check --base-url, the network and any proxy."
_FIXES = {
    400: "Check the model's name, and the account's balance.",
    401: "Check that the key is for this endpoint, and still valid.",
    402: "Check the account's balance.",
    403: "Check that the key may use this model.",
    404: "Check the model's name and --base-url.",
    429: "Wait, or raise the account's limits.",
}


async def check_model(request: CheckupRequest, caller: Caller) -> AsyncIterator[Check]:
    if not request.test_model:
        yield Check(name="model", status="skipped", detail="--test-model sends it one tiny prompt")
    elif not request.endpoint:
        yield _failed("there is no key to call it with", "Set ANTHROPIC_API_KEY or OPENROUTER_API_KEY.")
    elif not request.model:
        yield _failed("no model is named", "Give --model, or set SHADOW_MODEL.")
    else:
        yield await _call(request.model, request.endpoint, caller)


async def _call(name: str, endpoint: Endpoint, caller: Caller) -> Check:
    model = Model(name, endpoint, {"max_tokens": 16}, caller.client.env, retry_max=0, reached=set())
    async with model:
        start = anyio.current_time()
        try:
            with anyio.fail_after(DEADLINE_SECONDS):
                await model.query(_PROMPT, Listener())
        except TimeoutError:
            return _failed(f"{name} did not answer within {DEADLINE_SECONDS} s", _CHECK_THE_ADDRESS)
        except ModelError as error:
            return _explained(error)
        milliseconds = round((anyio.current_time() - start) * 1000)
    return Check(name="model", status="pass", detail=f"{name} answered in {milliseconds} ms")


def _explained(error: ModelError) -> Check:
    if error.status and error.status >= 300:
        usual = "Try again later." if error.status >= 500 else _CHECK_THE_ADDRESS
        return _failed(f"the endpoint answered with status {error.status}", _FIXES.get(error.status, usual))
    if isinstance(error.__context__, httpx.ConnectError):  # It has said nothing yet.
        return _failed(str(error), _CHECK_THE_ADDRESS)
    return _failed("the endpoint did not send a whole Messages reply", _CHECK_THE_ADDRESS)


def _failed(detail: str, fix: str) -> Check:
    return Check(name="model", status="fail", detail=detail, fix=fix)

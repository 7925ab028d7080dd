"""The one check that uses the network. Nothing that the endpoint says is repeated, but for its status."""

from collections.abc import AsyncIterator
from dataclasses import replace

import anyio
import httpx

from shadowd.doctor.report import Check, CheckupRequest
from shadowd.errors import Failure
from shadowd.model.choice import Choice, choose, choose_endpoint
from shadowd.model.failures import ModelError, WrongFormat
from shadowd.model.model import Model
from shadowd.model.prompt import Message, Prompt
from shadowd.model.response import Listener
from shadowd.service import Caller

DEADLINE_SECONDS = 15

_PROMPT = Prompt([], [], [Message.of({"role": "user", "content": "Say OK."})])
_CHECK_THE_ADDRESS = "Check --base-url, --format, the network and any proxy."
_FIXES = {
    400: "Check the model's name, and the account's balance.",
    401: "Check that the key is for this endpoint, and still valid.",
    402: "Check the account's balance.",
    403: "Check that the key may use this model.",
    404: "Check the model's name, --base-url and --format.",
    429: "Wait, or raise the account's limits.",
}


async def check_model(request: CheckupRequest, caller: Caller) -> AsyncIterator[Check]:
    env = caller.client.env_with_keys
    if request.provider is not None:
        yield _check_key(request, caller)
    if not request.test_model:
        yield Check.of("model", "skipped", "--test-model sends it one tiny prompt")
    elif request.endpoint is None and request.provider is None:
        yield _failed("there is no endpoint to call it at", "Give `endpoint` or `provider`.")
    elif request.endpoint and not request.model:
        yield _failed("no model is named", "Give --model, or set SHADOW_MODEL.")
    else:
        try:
            yield await try_model(await choose(request, None, caller.runtime.settings(), env))
        except Failure as error:
            if error.code != "not_configured":
                raise
            yield _not_ready(error)


async def try_model(choice: Choice) -> Check:
    model = Model(replace(choice, fields={"max_tokens": 16}, reasoning={}), retry_max=0, reached=set())
    async with model:
        start = anyio.current_time()
        try:
            with anyio.fail_after(DEADLINE_SECONDS):
                await model.query(_PROMPT, Listener())
        except TimeoutError:
            return _failed(f"{choice.name} did not answer within {DEADLINE_SECONDS} s", _CHECK_THE_ADDRESS)
        except ModelError as error:
            return _explained(error, model.format.title)
        milliseconds = round((anyio.current_time() - start) * 1000)
    return Check.of("model", "pass", f"{choice.name} answered in {milliseconds} ms")


def _check_key(request: CheckupRequest, caller: Caller) -> Check:
    try:
        route, _ = choose_endpoint(request, None, caller.runtime.settings(), caller.client.env_with_keys)
    except Failure as error:
        if error.code != "not_configured":
            raise
        return Check.of("key", "warn", "no provider is ready; only chats need one", _sentence(error))
    return Check.of(
        "key", "pass", f"{route.key_env} is set" if route.key_env else f"{route.provider} needs none"
    )


def _not_ready(error: Failure) -> Check:
    problem, _, remedy = str(error).partition(": ")
    return _failed(problem, _sentence(remedy or problem))


def _sentence(text: object) -> str:
    return f"{str(text)[0].upper()}{str(text)[1:].rstrip('.')}."


def _explained(error: ModelError, format_title: str) -> Check:
    if error.status and error.status >= 300:
        usual = "Try again later." if error.status >= 500 else _CHECK_THE_ADDRESS
        return _failed(f"the endpoint answered with status {error.status}", _FIXES.get(error.status, usual))
    if isinstance(error, WrongFormat):
        return _failed(error.problem, "Give that --format, or save it with the provider.")
    if isinstance(error.__context__, httpx.ConnectError):  # It has said nothing yet.
        return _failed(str(error), _CHECK_THE_ADDRESS)
    return _failed(f"the endpoint did not send a whole {format_title} reply", _CHECK_THE_ADDRESS)


def _failed(detail: str, fix: str) -> Check:
    return Check(name="model", status="fail", detail=detail, fix=fix)

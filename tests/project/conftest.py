import pytest

from shadowd.validation import parse


@pytest.fixture
def ask(caller):
    """Calls a service in this process, for the many cases that need no daemon of their own."""

    async def call(service, **arguments):
        return await service.run(parse(service.arguments, arguments), caller)

    return call

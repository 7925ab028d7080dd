"""The methods that show and take back a chat's changes."""

from shadowd.protocol.base import Session
from shadowd.protocol.undo import Diff, SessionDiff, Undone
from shadowd.server.connection import Method, Request
from shadowd.undo import commands


async def diff(params: SessionDiff, request: Request) -> Diff:
    folder, runtime = request.stored_folder(params), request.connection.daemon.runtime
    with request.chat(params) as chat:
        await chat.load()
        return await commands.diff(runtime, folder, chat.log.state.edits, params.turn)


async def undo(params: Session, request: Request) -> Undone:
    folder, runtime = request.stored_folder(params), request.connection.daemon.runtime
    with request.chat(params) as chat:
        async with chat.writing(request.connection.link):
            undone = await commands.undo(runtime, folder, chat.log.state.edits, chat.log.append)
            await chat.log.commit()
            return undone


METHODS: dict[str, Method] = {
    "session.diff": Method(diff, slow=True),
    "session.undo": Method(undo),
}

"""The methods that concern a chat."""

import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

import anyio.to_thread

from shadowd.chat.chat import Chat
from shadowd.chat.context.compaction import compact
from shadowd.chat.context.settings import host_system
from shadowd.chat.events import Channel
from shadowd.chat.run import AgentRun
from shadowd.chat.turn import Turn
from shadowd.errors import Failure
from shadowd.protocol import methods as m
from shadowd.redaction import Redactor
from shadowd.server.connection import Request
from shadowd.service import Caller
from shadowd.store import catalog
from shadowd.store.log import LOG_NAME
from shadowd.undo import commands


async def turn_start(params: m.TurnStart, request: Request) -> m.TurnStarted:
    connection = request.connection
    client = replace(connection.client, env={**connection.client.env, **params.env})
    with connection.daemon.chats.using(_folder(params, request)) as opened:
        turn = Turn(opened.chat, params, Caller(connection.daemon.runtime, client, params.cwd))
        await connection.daemon.chats.start(opened, turn, connection.link, client.tasks)
    return m.TurnStarted(turn=turn.id)


async def turn_steer(params: m.TurnSteer, request: Request) -> m.Empty:
    turn = request.connection.daemon.chats.turn_in(_folder(params, request))
    if turn is None:
        raise Failure(f"No turn is running in the chat {params.session}.", "not_running")
    turn.steer(params)
    return m.Empty()


async def turn_stop(params: m.Session, request: Request) -> m.Empty:
    if turn := request.connection.daemon.chats.turn_in(_folder(params, request)):
        turn.stop.request()
    return m.Empty()


async def info(params: m.Session, request: Request) -> m.SessionInfo:
    async with _reading(params, request) as chat:
        transcript = chat.log.transcript
        return m.SessionInfo(
            exists=chat.log.exists,
            cursor=transcript.cursor,
            messages=len(transcript.messages),
            last_model_call_at=transcript.last_model_call_at,
            running=chat.turn_id is not None,
            tasks=len(chat.tasks.running()),
        )


async def compact_now(params: m.SessionCompact, request: Request) -> m.Compacted:
    system = host_system(params, Redactor.for_headers(params.endpoint.headers))
    nothing = Failure(f"The chat {params.session} has nothing to compact.", "compaction_failed")
    async with _writing(params, request, missing=nothing) as (chat, channel):
        if not chat.log.transcript.messages:
            raise nothing
        async with chat.connect(params, request.connection.client.env, m.Limits().retry_max) as model:
            given = None if params.system is None else system
            return await compact(
                AgentRun(chat.log, model, channel), chat.log, chat.tasks, None, params.prompt, given
            )


async def list_all(params: m.SessionList, request: Request) -> m.Sessions:
    sessions, chats = request.connection.sessions, request.connection.daemon.chats
    found = await anyio.to_thread.run_sync(catalog.list_chats, sessions, params.cwd, params.limit)
    running = [chats.turn_in(sessions / chat["session"]) is not None for chat in found]
    return m.Sessions(
        sessions=[m.SessionSummary(**c, running=r) for c, r in zip(found, running, strict=True)]
    )


async def history(params: m.SessionHistory, request: Request) -> m.History:
    folder = _existing(params, request)
    messages, after = await anyio.to_thread.run_sync(catalog.history_page, folder, params.after, params.limit)
    return m.History(messages=[m.HistoryMessage(**message) for message in messages], next=after)


async def diff(params: m.SessionDiff, request: Request) -> m.Diff:
    _existing(params, request)
    async with _reading(params, request) as chat:
        return await commands.diff(
            request.connection.daemon.runtime, chat.log.folder, chat.log.state.edits, params.turn
        )


async def take_back(params: m.Session, request: Request) -> m.Undone:
    async with _writing(params, request) as (chat, _):
        runtime = request.connection.daemon.runtime
        undone = await commands.undo(runtime, chat.log.folder, chat.log.state.edits, chat.log.append)
        await chat.log.commit()
        return undone


async def delete(params: m.Session, request: Request) -> m.Empty:
    connection = request.connection
    with connection.daemon.chats.using(_existing(params, request)) as opened:
        chat = opened.chat
        if chat.tasks.busy:
            raise Failure(f"The chat {params.session} has commands running. Stop them first.", "busy")
        await chat.claim(connection.link, load=False)  # A damaged chat can be deleted too.
        try:
            # Moved aside first, so that it is gone at once, and a new chat of its name is safe.
            doomed = chat.log.folder.rename(
                connection.sessions / f".deleted-{connection.client.id}-{id(request)}"
            )
        finally:
            chat.release()
    await anyio.to_thread.run_sync(shutil.rmtree, doomed)
    return m.Empty()


async def watch(params: m.Session, request: Request) -> m.Watching:
    with request.connection.daemon.chats.using(_folder(params, request)) as opened:
        opened.watchers.add(request.connection.link)
        return m.Watching(running=opened.turn is not None)


async def unwatch(params: m.Session, request: Request) -> m.Empty:
    with request.connection.daemon.chats.using(_folder(params, request)) as opened:
        opened.watchers.discard(request.connection.link)
    return m.Empty()


async def task_list(params: m.Session, request: Request) -> m.Tasks:
    async with _reading(params, request) as chat:
        return m.Tasks(tasks=chat.tasks.list())


async def task_stop(params: m.TaskStop, request: Request) -> m.TaskStopped:
    with request.connection.daemon.chats.using(_folder(params, request)) as opened:
        return m.TaskStopped(stopped=await opened.chat.tasks.stop(params.task))


def _folder(params: m.Session, request: Request) -> Path:
    return request.connection.sessions / params.session


def _existing(params: m.Session, request: Request, missing: Failure | None = None) -> Path:
    folder = _folder(params, request)
    if not (folder / LOG_NAME).exists():
        raise missing or Failure(f"There is no chat {params.session} in {folder.parent}.", "not_found")
    return folder


@asynccontextmanager
async def _reading(params: m.Session, request: Request) -> AsyncIterator[Chat]:
    with request.connection.daemon.chats.using(_folder(params, request)) as opened:
        await opened.chat.load()
        yield opened.chat


@asynccontextmanager
async def _writing(
    params: m.Session, request: Request, missing: Failure | None = None
) -> AsyncIterator[tuple[Chat, Channel]]:
    with request.connection.daemon.chats.using(_existing(params, request, missing)) as opened:
        channel = await opened.chat.claim(request.connection.link)
        try:
            yield opened.chat, channel
        finally:
            opened.chat.release()

"""The method table, and the methods that concern the daemon itself."""

import os
from typing import Any

from pydantic import BaseModel

from shadowd import __version__
from shadowd.errors import Failure
from shadowd.protocol import methods as m
from shadowd.server import sessions
from shadowd.server.connection import Method, Request
from shadowd.server.services import SERVICES as PROJECT_SERVICES
from shadowd.service import Caller, Service
from shadowd.tools.registry import DEFAULT_TOOLS
from shadowd.validation import compact_schema, parse
from shadowd.workspace.services.table import SERVICES as CODE_SERVICES

SERVICES = (*CODE_SERVICES, *PROJECT_SERVICES)


async def initialize(params: m.Initialize, request: Request) -> m.Initialized:
    connection, runtime = request.connection, request.connection.daemon.runtime
    data_dir = connection.initialize(params)
    try:
        warnings, config_error = list(runtime.config.load().warnings), None
    except Failure as error:
        warnings, config_error = [], str(error)
    return m.Initialized(
        protocol=m.PROTOCOL,
        version=__version__,
        pid=os.getpid(),
        methods=list(METHODS),
        data_dir=str(data_dir),
        own_folders=[str(folder) for folder in vars(runtime.folders).values()],
        warnings=warnings,
        config_error=config_error,
    )


async def shutdown(params: m.Empty, request: Request) -> m.Empty:
    request.connection.hang_up()
    return m.Empty()


async def daemon_status(params: m.Empty, request: Request) -> m.DaemonStatus:
    daemon = request.connection.daemon
    return m.DaemonStatus(
        pid=os.getpid(),
        version=__version__,
        socket=daemon.socket,
        started_at=daemon.started_at,
        connections=daemon.connections,
        turns=daemon.chats.turns,
    )


async def daemon_stop(params: m.Empty, request: Request) -> m.Empty:
    request.connection.daemon.stop()
    return m.Empty()


async def tools_list(params: m.Empty, request: Request) -> m.ToolList:
    return m.ToolList(tools=[m.ToolDefinition(**tool.definition) for tool in DEFAULT_TOOLS])


async def service_list(params: m.Empty, request: Request) -> m.ServiceList:
    return m.ServiceList(
        services=[
            m.ServiceInfo(
                method=s.method,
                tool=s.tool,
                description=s.description,
                input_schema=compact_schema(s.arguments),
            )
            for s in SERVICES
        ]
    )


def _serving(service: Service[Any, Any]) -> Method[m.InFolder]:
    async def handle(params: m.InFolder, request: Request) -> m.ServiceResult:
        connection = request.connection

        async def progress(message: str, **details: object) -> None:
            connection.link.notify("progress", {"request": request.id, "message": message, **details})
            await connection.link.caught_up()

        caller = Caller(connection.daemon.runtime, connection.client, params.cwd, progress)
        result: BaseModel = await service.run(parse(service.arguments, request.params), caller)
        data = result.model_dump(exclude_none=True, by_alias=True)
        return m.ServiceResult.model_construct(data=data, text=service.render(result), ok=service.ok(result))

    return Method(m.InFolder, m.ServiceResult, handle, slow=True)


METHODS: dict[str, Method[Any]] = {
    "initialize": Method(m.Initialize, m.Initialized, initialize),
    "shutdown": Method(m.Empty, m.Empty, shutdown),
    "turn.start": Method(m.TurnStart, m.TurnStarted, sessions.turn_start),
    "turn.steer": Method(m.TurnSteer, m.Empty, sessions.turn_steer),
    "turn.stop": Method(m.Session, m.Empty, sessions.turn_stop),
    "session.info": Method(m.Session, m.SessionInfo, sessions.info),
    "session.compact": Method(
        m.SessionCompact, m.Compacted, sessions.compact_now, slow=True, failed="compaction_failed"
    ),
    "session.list": Method(m.SessionList, m.Sessions, sessions.list_all),
    "session.history": Method(m.SessionHistory, m.History, sessions.history),
    "session.diff": Method(m.SessionDiff, m.Diff, sessions.diff, slow=True),
    "session.undo": Method(m.Session, m.Undone, sessions.take_back),
    "session.delete": Method(m.Session, m.Empty, sessions.delete),
    "session.watch": Method(m.Session, m.Watching, sessions.watch),
    "session.unwatch": Method(m.Session, m.Empty, sessions.unwatch),
    "task.list": Method(m.Session, m.Tasks, sessions.task_list),
    "task.stop": Method(m.TaskStop, m.TaskStopped, sessions.task_stop, slow=True),
    "daemon.status": Method(m.Empty, m.DaemonStatus, daemon_status),
    "daemon.stop": Method(m.Empty, m.Empty, daemon_stop),
    "tools.list": Method(m.Empty, m.ToolList, tools_list),
    "service.list": Method(m.Empty, m.ServiceList, service_list),
    **{service.method: _serving(service) for service in SERVICES},
}

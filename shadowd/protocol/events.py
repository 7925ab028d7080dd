"""What the daemon sends of its own accord: notifications, and requests to the host.

These models describe the lines. The daemon builds the lines as plain JSON, which is faster.
"""

from typing import Any, Literal

from pydantic import ConfigDict, Field

from shadowd.jsonbytes import Json
from shadowd.protocol.methods import Block, Empty, Session, TaskState
from shadowd.validation import OsText, Schema

Effect = Literal["read", "edit", "shell"]


class InChat(Session):
    turn: str | None = None
    branch: str | None = Field(default=None, description="The id of the Branch call that this comes from.")


class InStep(InChat):
    step: int = Field(ge=1)


class ModelEvent(InStep):
    event: Json


class MessageEnd(InStep):
    message: Json
    usage: Json
    stop_reason: str | None


class Call(Schema):
    id: str
    name: str
    input: Json


class ToolCall(InStep):
    call: Call


class ToolStart(ToolCall):
    native: bool
    effect: Effect | None = None


class ToolCheck(ToolCall):
    effect: Effect
    path: OsText | None = None
    diff: str | None = None
    error: str | None = Field(
        default=None, description="With `previews`: unless its input is replaced, it fails so."
    )


class Decision(Schema):
    decision: Literal["allow", "deny"]
    input: Json | None = None
    message: str | None = None


class HostResult(Schema):
    content: str | list[Block]
    is_error: bool | None = None


class ToolMeta(Schema):
    duration_ms: int
    exit_code: int | None = None
    task_id: str | None = None
    truncated: bool | None = None
    overflow_path: OsText | None = None


class ToolResult(InStep):
    call_id: str
    name: str
    content: str | list[Json]
    is_error: bool


class ToolEnd(ToolResult):
    input: Json
    meta: ToolMeta


class TaskChange(Schema):
    id: str
    command: str
    state: TaskState
    exit_code: int | None = None
    output_path: OsText


class TaskUpdate(InChat):
    task: TaskChange


class SteerDelivered(InChat):
    id: str | int


class Retry(InChat):
    step: int
    attempt: int
    wait_ms: int
    status: int | None
    message: str


class Compaction(InChat):
    state: Literal["start", "done", "failed"]


class TurnError(Schema):
    message: str
    status: int | None = None
    body: Any = None


class TurnEnd(InChat):
    reason: Literal["done", "stopped", "max_steps", "error"]
    error: TurnError | None = None
    steps: int
    usage: Json
    undelivered: list[str | int]
    cursor: Any


class UserInput(InChat):
    input: list[Json]


class Progress(Schema):
    model_config = ConfigDict(extra="allow")

    request: str | float = Field(description="The id of the request that is being worked on.")
    message: str
    done: float | None = None
    total: float | None = None


NOTIFICATIONS: dict[str, type[Schema]] = {
    "step.start": InStep,
    "model.event": ModelEvent,
    "message.end": MessageEnd,
    "tool.start": ToolStart,
    "task.update": TaskUpdate,
    "steer.delivered": SteerDelivered,
    "retry": Retry,
    "compaction": Compaction,
    "turn.end": TurnEnd,
    "progress": Progress,
    "user.input": UserInput,  # To watchers only.
    "tool.result": ToolResult,  # To watchers, and to a host that has turned `tool_end` off.
}

HOST_REQUESTS: dict[str, tuple[type[Schema], type[Schema]]] = {
    "tool.check": (ToolCheck, Decision),
    "tool.call": (ToolCall, HostResult),
    "tool.end": (ToolEnd, Empty),
}

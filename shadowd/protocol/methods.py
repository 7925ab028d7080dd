"""The parameters and results of the methods that a host calls."""

import re
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, StrictBool, field_validator, model_validator

from shadowd.jsonbytes import MAX_NUMBER, Json
from shadowd.validation import AbsolutePath, Folder, OsText, Schema

PROTOCOL = 1
RESERVED_REQUEST_FIELDS = ("model", "system", "tools", "messages", "stream")


def _variable_names(env: dict[str, str]) -> dict[str, str]:
    if any(not name or "=" in name for name in env):
        raise ValueError("a variable's name cannot be empty or hold `=`")
    return env


def _no_reserved_fields(request: Json) -> Json:
    if reserved := [name for name in RESERVED_REQUEST_FIELDS if name in request]:
        raise ValueError(f"may not set {', '.join(reserved)}")
    return request


def _typed(block: Json) -> Json:
    if not isinstance(block.get("type"), str):
        raise ValueError("a content block needs a `type`")
    if block["type"] == "text" and not isinstance(block.get("text"), str):
        raise ValueError("a text block needs `text`")
    return block


SessionId = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-][A-Za-z0-9._-]{0,199}$")]
Environment = Annotated[dict[OsText, OsText], AfterValidator(_variable_names)]
RequestFields = Annotated[Json, AfterValidator(_no_reserved_fields)]
Block = Annotated[Json, AfterValidator(_typed)]
Input = Annotated[list[Block], Field(min_length=1)]
TaskState = Literal["running", "exited", "stopped"]


class Params(Schema):
    """Hosts in many languages write null for a field that they have no value for."""

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        return {name: v for name, v in given.items() if v is not None} if isinstance(given, dict) else given


class Empty(Schema):
    pass


class ClientInfo(Schema):
    name: str
    version: str


class Initialize(Schema):
    protocol: Literal[1]
    data_dir: AbsolutePath | None = Field(
        default=None, description="Where chats are kept. Required on stdio."
    )
    client: ClientInfo | None = None
    env: Environment | None = None
    umask: int | None = Field(default=None, ge=0, le=0o777)


class Initialized(Schema):
    protocol: int
    version: str
    pid: int
    methods: list[str]
    data_dir: OsText
    own_folders: list[OsText] = Field(description="Where Shadow keeps its configuration, cache and data.")
    warnings: list[str] = Field(description="Unknown keys in config.yaml.")
    config_error: str | None = Field(description="What is wrong with config.yaml, if it cannot be used.")


class Endpoint(Params):
    url: str
    headers: dict[str, str] = Field(default_factory=dict, repr=False)
    proxy: str | None = Field(default=None, repr=False)
    ca_file: OsText | None = None

    @field_validator("url", "proxy")
    @classmethod
    def _http_url(cls, url: str | None) -> str | None:
        if url is None:
            return None
        parts = urlsplit(url)
        if not (
            url.isprintable() and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        ):
            raise ValueError("must be a full http or https URL")
        return url

    @field_validator("headers")
    @classmethod
    def _printable(cls, headers: dict[str, str]) -> dict[str, str]:
        for name, value in headers.items():
            if not (
                re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name)
                and (name + value).isascii()
                and value.isprintable()
            ):
                raise ValueError(f"the header {name!a} must have a plain name and a printable ASCII value")
        return {name.lower(): value.strip() for name, value in headers.items()}


class HostTool(Params):
    name: str = Field(pattern=r"^[A-Za-z0-9_-]{1,128}$")
    description: str | None = None
    input_schema: Json
    parallel: bool = False
    keep_latest: bool = False


class Limits(Params):
    max_steps: int = Field(default=50, ge=1)
    bash_wait_ms: int = Field(default=120_000, ge=0, le=MAX_NUMBER)
    result_cap_chars: int = Field(default=30_000, ge=200, le=MAX_NUMBER)
    retry_max: int = Field(default=6, ge=0)
    context_tokens: int | None = Field(default=None, ge=1, le=MAX_NUMBER)


class Cache(Params):
    mode: Literal["auto", "off"] = "auto"
    ttl: Literal["5m", "1h"] | None = None


class CatchupMessage(Schema):
    role: Literal["user", "assistant"]
    content: str | list[Block]


class Session(Params):
    session: SessionId


class ModelCall(Session):
    model: str = Field(min_length=1)
    endpoint: Endpoint
    request: RequestFields = Field(default_factory=dict)
    system: list[Block] | None = None


class TurnStart(ModelCall):
    cwd: Folder
    input: Input
    host_tools: list[HostTool] = Field(default_factory=list)
    native_tools: list[str] | None = None
    env: Environment = Field(default_factory=dict)
    limits: Limits = Field(default_factory=Limits)
    cache: Cache = Field(default_factory=Cache)
    auto_compact: Any = Field(default=False, description="Only `true` turns it on.")
    catchup: list[CatchupMessage] = Field(default_factory=list)
    cursor: Any = None
    code_intel: StrictBool = False
    previews: StrictBool = False
    check_reads: StrictBool = True
    tool_end: StrictBool = True


class TurnStarted(Schema):
    turn: str = Field(pattern=r"^[0-9a-f]{16}$")


class TurnSteer(Session):
    id: str | int
    input: Input


class SessionInfo(Schema):
    exists: bool
    cursor: Any
    messages: int
    last_model_call_at: int | None
    running: bool
    tasks: int


class SessionCompact(ModelCall):
    prompt: str | None = None


class Compacted(Schema):
    summary: str
    messages_before: int
    messages_after: int


class SessionList(Params):
    cwd: AbsolutePath | None = Field(
        default=None, description="Only chats whose latest turn ran in this folder."
    )
    limit: int = Field(default=100, ge=1, le=10_000)


class SessionSummary(Schema):
    session: str
    cwd: OsText | None
    title: str
    updated_at: int
    running: bool


class Sessions(Schema):
    sessions: list[SessionSummary] = Field(description="Newest first.")


class SessionHistory(Session):
    after: int = Field(default=0, ge=0, lt=2**53, description="The `next` of the page before.")
    limit: int = Field(default=100, ge=1, le=1000)


class HistoryMessage(Schema):
    role: Literal["user", "assistant"]
    content: str | list[Json]
    compaction: bool = Field(default=False, description="The context restarted from this message.")


class History(Schema):
    messages: list[HistoryMessage]
    next: int | None


class SessionDiff(Session):
    turn: str | None = Field(
        default=None, description="By default, the turn that `session.undo` would take back."
    )


class FileDiff(Schema):
    path: OsText
    created: bool
    diff: str


class Diff(Schema):
    turn: str | None
    files: list[FileDiff]


class Undone(Schema):
    turn: str | None = Field(description="Null if there was nothing to undo.")
    files: list[OsText]


class Watching(Schema):
    running: bool


class TaskInfo(Schema):
    id: str
    command: str
    state: TaskState
    exit_code: int | None
    started_at: int
    output_path: OsText


class Tasks(Schema):
    tasks: list[TaskInfo]


class TaskStop(Session):
    task: str


class TaskStopped(Schema):
    stopped: bool


class DaemonStatus(Schema):
    pid: int
    version: str
    socket: OsText | None
    started_at: int
    connections: int
    turns: int


class ToolDefinition(Schema):
    name: str
    description: str
    input_schema: Json


class ToolList(Schema):
    tools: list[ToolDefinition] = Field(description="The eight.")


class ServiceInfo(Schema):
    method: str
    tool: str | None
    description: str
    input_schema: Json


class ServiceList(Schema):
    services: list[ServiceInfo]


class InFolder(Schema):
    """What every service takes beside its own arguments."""

    cwd: Folder


class ServiceResult(Schema):
    data: Json
    text: str = Field(description="The same for a person or a model to read.")
    ok: bool = Field(description="False if it reports a failure, such as errors in a checked file.")

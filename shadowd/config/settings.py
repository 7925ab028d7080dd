"""What `config.yaml` may hold."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from shadowd.config.sandbox import SandboxSettings
from shadowd.config.section import Section, within, without_blanks

Language = Literal["rust", "typescript", "python", "go", "c"]


class ServerCommand(Section):
    """The program of a language server."""

    command: str = Field(min_length=1)
    args: list[Annotated[str, Field(coerce_numbers_to_str=True)]] = Field(default_factory=list)


class CodeIntel(Section):
    """The index, language servers and embeddings."""

    lsp: bool = True
    diagnostics_on_edit: bool = True
    diagnostics_wait_ms: Annotated[int, within(200, 30_000)] = 3000
    lsp_idle_minutes: Annotated[int, within(1, 240)] = 10
    max_servers: Annotated[int, within(1, 16)] = 4
    servers: Annotated[dict[Language, ServerCommand], BeforeValidator(without_blanks)] = Field(
        default_factory=dict
    )
    repo_map_tokens: Annotated[int, within(0, 16_384)] = 1024
    semantic_search: bool = True
    embedding_model: str = ""
    llama_server: str = ""
    offline: bool = False


class Settings(Section):
    """The whole file."""

    trusted_workspaces: list[str] = Field(default_factory=list)
    tool_timeout_seconds: Annotated[int, within(1, 86_400)] = 600
    code_intel: CodeIntel = Field(default_factory=CodeIntel)
    sandbox: SandboxSettings = Field(default_factory=SandboxSettings)

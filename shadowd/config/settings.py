"""What `config.yaml` may hold."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from shadowd.validation import Schema

Language = Literal["rust", "typescript", "python", "go", "c"]


def _within(low: int, high: int) -> BeforeValidator:
    def check(value: Any) -> int:
        digits = str(value).strip()
        if not (digits.isdecimal() and low <= int(digits) <= high):
            raise ValueError(f"must be a whole number from {low} to {high}")
        return int(digits)

    return BeforeValidator(check)


def _without_blanks(value: Any) -> Any:
    if not isinstance(value, dict):
        raise ValueError("must be a section of `key: value` lines")
    return {key: item for key, item in value.items() if item is not None}


class Section(Schema):
    """A mapping in `config.yaml`. A key without a value has its default."""

    @model_validator(mode="before")
    @classmethod
    def _blank_means_default(cls, value: Any) -> Any:
        return _without_blanks(value)


class ServerCommand(Section):
    """The program of a language server."""

    command: str = Field(min_length=1)
    args: list[Annotated[str, Field(coerce_numbers_to_str=True)]] = Field(default_factory=list)


class CodeIntel(Section):
    """The index, language servers and embeddings."""

    lsp: bool = True
    diagnostics_on_edit: bool = True
    diagnostics_wait_ms: Annotated[int, _within(200, 30_000)] = 3000
    lsp_idle_minutes: Annotated[int, _within(1, 240)] = 10
    max_servers: Annotated[int, _within(1, 16)] = 4
    servers: Annotated[dict[Language, ServerCommand], BeforeValidator(_without_blanks)] = Field(
        default_factory=dict
    )
    repo_map_tokens: Annotated[int, _within(0, 16_384)] = 1024
    semantic_search: bool = True
    embedding_model: str = ""
    llama_server: str = ""
    offline: bool = False


class Settings(Section):
    """The whole file."""

    trusted_workspaces: list[str] = Field(default_factory=list)
    tool_timeout_seconds: Annotated[int, _within(1, 86_400)] = 600
    code_intel: CodeIntel = Field(default_factory=CodeIntel)

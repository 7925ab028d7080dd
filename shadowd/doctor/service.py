"""What a check-up is asked, and what it answers."""

from typing import Literal

from pydantic import Field

from shadowd.protocol.methods import Endpoint
from shadowd.service import Caller, Service
from shadowd.validation import OsText, Schema


class Check(Schema):
    name: str
    status: Literal["pass", "warn", "fail", "info", "skipped"]
    detail: OsText
    fix: OsText | None = None


class Request(Schema):
    test_model: bool = Field(default=False, description="Also send the model one tiny prompt.")
    model: str | None = None
    endpoint: Endpoint | None = None
    own_checks: list[Check] = Field(
        default_factory=list, description="What only the client can see, such as its key. Reported first."
    )


class Checkup(Schema):
    checks: list[Check]


async def _examine(request: Request, caller: Caller) -> Checkup:
    from shadowd.doctor.checks import run_checks

    return Checkup(checks=[*request.own_checks, *await run_checks(request, caller)])


def _render(checkup: Checkup) -> str:
    lines = []
    for check in checkup.checks:
        lines.append(f"{check.status:<8}{check.name}: {check.detail}")
        if check.fix:
            lines.append(f"{'':<8}fix: {check.fix}")
    return "\n".join(lines)


DOCTOR = Service(
    method="project.doctor",
    description="Checks Shadow's set-up and the project's toolchains, and names a fix for each problem.",
    arguments=Request,
    result=Checkup,
    run=_examine,
    render=_render,
    ok=lambda checkup: all(check.status != "fail" for check in checkup.checks),
)

"""The `project.doctor` service."""

from shadowd.doctor.report import Checkup, CheckupRequest, render
from shadowd.service import Caller, Service


async def _examine(request: CheckupRequest, caller: Caller) -> Checkup:
    from shadowd.doctor.checks import run_checks  # Not at the top: it would slow the daemon's start.

    return Checkup(checks=[*request.own_checks, *await run_checks(request, caller)])


DOCTOR = Service(
    method="project.doctor",
    description="Checks Shadow's set-up and the project's toolchains, and names a fix for each problem.",
    arguments=CheckupRequest,
    result=Checkup,
    run=_examine,
    render=render,
    ok=lambda checkup: all(check.status != "fail" for check in checkup.checks),
)

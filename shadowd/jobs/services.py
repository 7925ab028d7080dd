"""The `job.*` methods. With `mine`, a connection can reach only the jobs that it submitted."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from shadowd.jobs.models import Job, Outcome, Page, render_job, render_outcome, render_page
from shadowd.service import Caller, Service
from shadowd.validation import OsText, Schema

MAX_TIMEOUT_SECONDS = 3600
MAX_COMMAND_CHARS = 16_000

Id = Annotated[str, Field(max_length=100)]


def _a_command(command: str) -> str:
    if not command.strip() or len(command) > MAX_COMMAND_CHARS:
        raise ValueError(f"must have 1 to {MAX_COMMAND_CHARS} characters; leave it out to have it detected")
    return command


class Order(Schema):
    command: Annotated[OsText, AfterValidator(_a_command)] | None = Field(
        default=None, description="A shell command; by default the project's one likely test command."
    )
    timeout: int = Field(
        default=MAX_TIMEOUT_SECONDS,
        ge=1,
        le=MAX_TIMEOUT_SECONDS,
        description="Seconds, 1 to 3600. The user's configuration may lower it.",
    )


class Lookup(Schema):
    job_id: Id = Field(description="One job, with its whole outcome.")
    cancel: bool = Field(default=False, description="Cancel that job first.")
    mine: bool = False


class Listing(Schema):
    after: int = Field(default=0, ge=0, lt=2**63, description="The `next` of the page before.")
    limit: int = Field(default=20, ge=1, le=100, description="Jobs on a page, 1 to 100.")
    mine: bool = False


class Verdict(Schema):
    approval_id: Id
    decision: Literal["approve", "deny"]
    mine: bool = False


async def _run(order: Order, caller: Caller) -> Outcome:
    from shadowd.jobs import lifecycle

    return await lifecycle.run(caller, order.command, order.timeout)


async def _submit(order: Order, caller: Caller) -> Job:
    from shadowd.jobs import lifecycle

    return await lifecycle.submit(caller, order.command, order.timeout)


async def _get(lookup: Lookup, caller: Caller) -> Job:
    from shadowd.jobs import lifecycle

    return await lifecycle.get(caller, lookup.job_id, lookup.mine, lookup.cancel)


async def _list(listing: Listing, caller: Caller) -> Page:
    from shadowd.jobs import lifecycle

    return await lifecycle.page(caller, listing.mine, listing.after, listing.limit)


async def _decide(verdict: Verdict, caller: Caller) -> Job:
    from shadowd.jobs import lifecycle

    return await lifecycle.decide(caller, verdict.approval_id, verdict.mine, verdict.decision == "approve")


RUN = Service(
    method="job.run",
    description="Runs the user's own test command at once. Its output comes as progress with a `stream`.",
    arguments=Order,
    result=Outcome,
    run=_run,
    render=render_outcome,
    ok=lambda outcome: outcome.success,
)
SUBMIT = Service(
    method="job.submit",
    description="Submits a test command and returns its job_id. It runs only after an approval.",
    arguments=Order,
    result=Job,
    run=_submit,
    render=render_job,
)
GET = Service(
    method="job.get",
    description="A test job's state, any pending approval_id, and at its end the outcome in result.command.",
    arguments=Lookup,
    result=Job,
    run=_get,
    render=render_job,
)
LIST = Service(
    method="job.list",
    description="Lists test jobs, newest first.",
    arguments=Listing,
    result=Page,
    run=_list,
    render=render_page,
)
DECIDE = Service(
    method="job.decide",
    description="Approves or denies the exact command, folder and timeout that a test job shows.",
    arguments=Verdict,
    result=Job,
    run=_decide,
    render=render_job,
)

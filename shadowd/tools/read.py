"""Read: a file's lines, or an image."""

from pydantic import Field

from shadowd.errors import Failure
from shadowd.tools.base import Result, Tool, ToolContext
from shadowd.tools.file_calls import job_for, work
from shadowd.tools.file_work.reading import read
from shadowd.validation import OsText, Schema

DEFAULT_LINES = 2000
MAX_LINE_NUMBER = 1 << 48


class Arguments(Schema):
    file_path: OsText = Field(description="Absolute, or relative to the working folder")
    offset: int | None = Field(default=None, ge=0, le=MAX_LINE_NUMBER, description="First line, from 1")
    limit: int | None = Field(default=None, ge=1, le=MAX_LINE_NUMBER, description="Number of lines")


async def run(arguments: Arguments, context: ToolContext) -> Result:
    job = job_for(arguments.file_path, context)
    first, limit = arguments.offset or 1, arguments.limit or DEFAULT_LINES
    try:
        content, view = await work(context, read, job, first, limit)
    except OSError as error:
        raise Failure(
            f"Cannot read {job.name}: {error.strerror}. Check the path, or tell the user."
        ) from None
    if context.observer is not None and isinstance(content, str):
        context.observer.on_read(job.path)
    return Result(content, seen=(view,) if view else ())


TOOL = Tool(
    name="Read",
    description=(
        f"Read a text file as numbered lines (up to {DEFAULT_LINES} by default), or view a PNG, JPEG, GIF or "
        "WebP image. For part of a large file, give offset and limit. Several Reads in one step run together."
    ),
    arguments=Arguments,
    effect="read",
    run=run,
    parallel=True,
)

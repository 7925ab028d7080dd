"""The table of built-in tools, in the order in which a request lists them."""

from typing import Any

from shadowd.service import Service
from shadowd.tools import bash, branch, edit, glob, grep, read, rename, task_stop, task_wait, write
from shadowd.tools.base import Result, Tool, ToolContext
from shadowd.validation import Schema
from shadowd.workspace.services.table import SERVICES


def _from_service(name: str, service: Service[Any, Any]) -> Tool[Any]:
    render = service.render_for_model or service.render

    async def run(arguments: Schema, context: ToolContext) -> Result:
        return Result(render(await service.run(arguments, context.caller)))

    return Tool(name, service.description, service.arguments, "read", run, parallel=True)


DEFAULT_TOOLS: tuple[Tool[Any], ...] = (
    read.TOOL,
    write.TOOL,
    edit.TOOL,
    bash.TOOL,
    task_stop.TOOL,
    grep.TOOL,
    glob.TOOL,
    branch.TOOL,
)
CODE_INTEL_TOOLS = [_from_service(service.tool, service) for service in SERVICES if service.tool]
CODE_INTEL_TOOLS.append(rename.TOOL)
TOOLS = {tool.name: tool for tool in (*DEFAULT_TOOLS, task_wait.TOOL, *CODE_INTEL_TOOLS)}

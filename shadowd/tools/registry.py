"""The table of built-in tools, in the order in which a request lists them."""

from dataclasses import replace
from typing import Any

from shadowd.files.project import project_root
from shadowd.service import Service
from shadowd.tools import bash, branch, edit, glob, grep, read, rename, task_stop, task_wait, write
from shadowd.tools.base import Result, Tool, ToolContext
from shadowd.validation import Schema
from shadowd.workspace.services.table import SERVICES


def _from_service(name: str, service: Service[Any, Any]) -> Tool[Any]:
    render = service.render_for_model or service.render

    async def run(arguments: Schema, context: ToolContext) -> Result:
        host_text = context.host_files.read if context.host_files else None
        answer = await service.run(arguments, replace(context.caller, host_text=host_text))
        shown = _without_withheld(answer, context) if context.withheld else answer
        return Result(
            render(shown) + ("" if shown == answer else "\nFiles that may not be read were left out.")
        )

    return Tool(name, service.description, service.arguments, "read", run, parallel=True)


def _without_withheld(answer: Schema, context: ToolContext) -> Schema:
    """An answer lists items, such as hits or definitions, that each quote the file at their `path`."""

    def shown(item: object) -> bool:
        path, folders = getattr(item, "path", None), (context.caller.cwd, project_root(context.caller.cwd))
        return not (path and context.withheld and any(context.withheld(str(each / path)) for each in folders))

    lists = {name: list(filter(shown, items)) for name, items in answer if isinstance(items, list)}
    return answer.model_copy(update=lists)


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

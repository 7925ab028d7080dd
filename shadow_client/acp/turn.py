"""One prompt: shows a turn's events in the editor, and puts its questions to the person there."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field

import anyio
from acp import Client, RequestError, schema

from shadow_client import Connection, Event, Json, ShadowError
from shadow_client.acp import content as content
from shadow_client.cli.bridging import encodable, in_thread
from shadow_client.cli.outcome import Outcome
from shadow_client.cli.permissions import ALLOW, REFUSED, Policy, in_words, worth_asking
from shadow_client.mcp.tools import McpTools

_ONCE = schema.PermissionOption(option_id="allow", name="Allow", kind="allow_once")
_REFUSE = schema.PermissionOption(option_id="refuse", name="Refuse", kind="reject_once")


@dataclass
class Turn:
    editor: Client
    connection: Connection
    session: str
    cwd: str
    policy: Policy
    tools: McpTools
    # The calls that have no result yet, each with its diffs, by branch and id.
    _open: dict[tuple[str | None, str], content.Shown] = field(default_factory=dict)
    _streamed: bool = False

    async def follow(self) -> Outcome:
        """Questions run beside the events, so that a turn can end while the person has not answered."""
        outcome, events = Outcome(self.session), self.connection.events()
        async with anyio.create_task_group() as questions:
            while event := await in_thread(lambda: next(events, None)):
                outcome.note(event)
                await self._show(event.method, encodable(event.params))
                if event.method == "turn.end":
                    break
                if event.id is not None:
                    questions.start_soon(self._answer, event)
            questions.cancel_scope.cancel()
        return outcome

    async def _show(self, method: str, params: Json) -> None:
        branch = params.get("branch")
        match method:
            case "step.start":
                await self._close_calls([key for key in self._open if key[0] == branch], "Not run.")
            case "model.event" if not branch:
                await self._stream(params["event"])
            case "message.end":
                self._streamed = False
                for call in params["message"]["content"]:
                    if call["type"] == "tool_use":
                        self._open[branch, call["id"]] = []
                        await self._send(schema.ToolCallStart(status="pending", **self._fields(call, branch)))
            case "tool.check" if params.get("diff"):
                call_id, path, diff = params["call"]["id"], params["path"], params["diff"]
                diffs = self._open[branch, call_id] = content.diffs_of(path, diff)
                place = schema.ToolCallLocation(path=path, line=content.first_changed_line(diff))
                await self._send(
                    schema.ToolCallProgress(tool_call_id=call_id, content=diffs, locations=[place])
                )
            case "tool.start" if params["native"]:
                await self._mark_running(params["call"], branch)
            case "tool.end":
                await self._close((branch, params["call_id"]), params["content"], params["is_error"])
            case "retry" if not branch:
                if self._streamed:  # ACP cannot take back what was shown.
                    await self._send(content.said("\n\n*The answer broke off, and starts again.*\n\n"))
                self._streamed = False
                await self._send(content.thought(f"{params['message']} Trying again.\n"))
            case "compaction" if params["state"] == "start":
                await self._send(content.thought("Compacting the chat.\n"))
            case "turn.end":
                await self._close_calls(list(self._open), "Not finished.")

    async def _stream(self, event: Json) -> None:
        match event.get("delta") or event.get("content_block"):
            case {"text": str(text)} if text:
                self._streamed = True
                await self._send(content.said(text))
            case {"thinking": str(text)} if text:
                await self._send(content.thought(text))

    async def _answer(self, request: Event) -> None:
        answers: dict[str, Callable[[Json], Awaitable[Json]]] = {
            "tool.check": self._decide,
            "tool.call": self._call_mcp_tool,
        }
        reply = await answers[request.method](request.params) if request.method in answers else {}
        with suppress(ShadowError):  # The events say so if the daemon has gone.
            await in_thread(self.connection.reply, request, reply)

    async def _decide(self, check: Json) -> Json:
        missing, call, branch = self.policy.missing(check), check["call"], check.get("branch")
        if not missing or not worth_asking(check):
            return ALLOW
        if check["effect"] != "edit":
            shown: content.Shown = [content.fenced(encodable(str(call["input"].get("command"))))]
        else:
            reason = self.policy.why_more_than_an_edit(check)
            shown = [*self._open.get((branch, call["id"]), [])]
            shown += [content.note(f"This file is {reason}.")] if reason else []
        name = f"Allow all {in_words(missing)} in this chat"
        always = schema.PermissionOption(option_id="always", name=name, kind="allow_always")
        choice = await self._ask(call, branch, shown, [_ONCE, always, _REFUSE])
        if choice == always.option_id:
            self.policy.granted.update(missing)
        elif choice != _ONCE.option_id:
            await self._close((branch, call["id"]), "Refused.", failed=True)
            return REFUSED
        return ALLOW

    async def _call_mcp_tool(self, params: Json) -> Json:
        call, branch = params["call"], params.get("branch")
        allowed = call["name"] in self.tools.allowed
        if allowed or await self._ask(call, branch, [], [_ONCE, _REFUSE]) == _ONCE.option_id:
            await self._mark_running(call, branch)
            result = await self.tools.call(call["name"], call["input"])
        else:
            result = {"content": REFUSED["message"], "is_error": True}
        await self._close((branch, call["id"]), result["content"], result["is_error"])
        return result

    async def _ask(
        self, call: Json, branch: str | None, shown: content.Shown, options: list[schema.PermissionOption]
    ) -> str | None:
        """The chosen option's id. An editor that cannot ask has not allowed anything."""
        subject = schema.ToolCallUpdate(content=shown, **self._fields(encodable(call), branch))
        with suppress(RequestError, ValueError):
            answer = await self.editor.request_permission(
                session_id=self.session, tool_call=subject, options=options
            )
            if isinstance(answer.outcome, schema.AllowedOutcome):
                return answer.outcome.option_id
        return None

    async def _mark_running(self, call: Json, branch: str | None) -> None:
        await self._send(
            schema.ToolCallProgress(tool_call_id=_name(branch, call["id"]), status="in_progress")
        )

    async def _close_calls(self, keys: list[tuple[str | None, str]], reason: str) -> None:
        """The daemon is silent about a call that never started, and the editor would show it as pending."""
        for key in keys:
            await self._close(key, reason, failed=True)

    async def _close(self, key: tuple[str | None, str], result: str | list[Json], failed: bool) -> None:
        if key in self._open:
            await self._send(content.ended(_name(*key), result, failed, self._open.pop(key)))

    def _fields(self, call: Json, branch: str | None) -> Json:
        return content.call_fields(_name(branch, call["id"]), call, self.cwd)

    async def _send(self, update: content.Update) -> None:
        await self.editor.session_update(session_id=self.session, update=update)


def _name(branch: str | None, call_id: str) -> str:
    """Two branches may use the same id."""
    return f"{branch}/{call_id}" if branch else call_id

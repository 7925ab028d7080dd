"""Shows a turn's updates in the editor, and puts its questions to the person there."""

from collections.abc import Iterator
from contextlib import suppress

from acp import Client, RequestError, schema

from shadow_client import Json, updates
from shadow_client.acp import content as content
from shadow_client.cli.permissions import in_words
from shadow_client.updates import Call, Question, Update

_ONCE = schema.PermissionOption(option_id="allow", name="Allow", kind="allow_once")
_REFUSE = schema.PermissionOption(option_id="refuse", name="Refuse", kind="reject_once")


class EditorView:
    """One chat, as the editor shows it."""

    def __init__(self, editor: Client, session: str, cwd: str) -> None:
        self._editor, self._session, self._cwd = editor, session, cwd
        self._streamed = False

    async def show(self, update: Update) -> None:
        for translated in self._translate(update):
            await self.send(translated)

    async def send(self, update: content.Update) -> None:
        await self._editor.session_update(session_id=self._session, update=update)

    async def decide(self, question: Question) -> Json:
        """The reply for the daemon."""
        call = question.call
        if question.effect == "edit":
            shown = content.diffs_in(call)
        else:
            shown = [content.fenced(str(call.input.get("command")))]
        shown += [content.note(question.reason)] if question.reason else []
        name = f"Allow all {in_words(question.grants)} in this chat"
        always = schema.PermissionOption(option_id="always", name=name, kind="allow_always")
        choice = await self._ask(call, shown, [_ONCE, always, _REFUSE])
        return question.allow(choice == "always") if choice in ("allow", "always") else question.refuse()

    async def allows_host_call(self, call: Call) -> bool:
        call.refused = await self._ask(call, [], [_ONCE, _REFUSE]) != "allow"
        return not call.refused

    async def _ask(
        self, call: Call, shown: content.Shown, options: list[schema.PermissionOption]
    ) -> str | None:
        """The chosen option's id. An editor that cannot ask has not allowed anything."""
        subject = schema.ToolCallUpdate(content=shown, **content.call_fields(call, self._cwd))
        with suppress(RequestError, ValueError):
            answer = await self._editor.request_permission(
                session_id=self._session, tool_call=subject, options=options
            )
            if isinstance(answer.outcome, schema.AllowedOutcome):
                return answer.outcome.option_id
        return None

    def _translate(self, update: Update) -> Iterator[content.Update]:
        match update:
            case updates.UserInput():
                yield from content.user_chunks(update.content)
            case updates.Text(text=text):
                self._streamed = True
                yield content.said(text)
            case updates.Thinking(text=text):
                yield content.thought(text)
            case updates.StepStarted():
                self._streamed = False
            case updates.CallRequested(call=call):
                yield schema.ToolCallStart(status="pending", **content.call_fields(call, self._cwd))
            case updates.Question(call=call) if call.diff:
                yield content.preview(call)
            case updates.CallStarted(call=call):
                if call.diff:
                    yield content.preview(call)
                yield schema.ToolCallProgress(tool_call_id=call.key, status="in_progress")
            case updates.CallEnded(call=call):
                yield content.ended(call, "Refused." if call.refused else update.content, update.is_error)
            case updates.CallDropped(call=call):
                yield content.ended(call, "Not finished.", failed=True)
            case updates.Retry(branch=None):
                if self._streamed:  # ACP cannot take back what was shown.
                    yield content.said("\n\n*The answer broke off, and starts again.*\n\n")
                self._streamed = False
                yield content.thought(f"{update.message} Trying again.\n")
            case updates.Compaction(state="start"):
                yield content.thought("Compacting the chat.\n")

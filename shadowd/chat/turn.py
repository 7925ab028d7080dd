"""One turn: logs the user's input, sets up the loop, runs it, and says how it ended."""

import logging
import secrets
from contextlib import suppress
from dataclasses import replace
from functools import partial

import anyio

from shadowd.chat.branch import run_branch
from shadowd.chat.changed_files import changed_files
from shadowd.chat.chat import Chat
from shadowd.chat.context import fading
from shadowd.chat.context.compaction import compact
from shadowd.chat.context.reminders import changes_text
from shadowd.chat.context.sanitize import clean_catchup, clean_input
from shadowd.chat.context.settings import offered_tools, turn_settings, with_built_in_prompt
from shadowd.chat.context.window import ContextWindow
from shadowd.chat.events import Channel
from shadowd.chat.inbox import Inbox, Steer
from shadowd.chat.loop import run_loop
from shadowd.chat.run import AgentRun, HostOptions, Model, Toolbox, now_ms
from shadowd.chat.stop import Stop
from shadowd.errors import Failure, explain, innermost
from shadowd.files.atomic import write_atomic
from shadowd.jsonbytes import Json, encode
from shadowd.model.blocks import text_block, user_message
from shadowd.model.failures import ModelError
from shadowd.protocol.methods import TurnStart, TurnSteer
from shadowd.redaction import Redactor
from shadowd.service import Caller
from shadowd.store.catalog import note_folder
from shadowd.store.wire import FORMAT
from shadowd.tools.base import ToolContext
from shadowd.workspace.checks.observer import Observer

CACHE_TTL_MS = {None: 300_000, "5m": 300_000, "1h": 3_600_000}

log = logging.getLogger(__name__)


class Turn:
    def __init__(self, chat: Chat, params: TurnStart, caller: Caller) -> None:
        """Raises `bad_request` for what could never be sent, before anything is logged."""
        self.id = secrets.token_hex(8)
        self.stop = Stop()
        self._chat, self._params, self._caller = chat, params, caller
        self._redactor = Redactor.for_headers(params.endpoint.headers)
        self._offered = offered_tools(params)
        self._settings = turn_settings(params, self._offered, self._redactor)
        self._input = clean_input(params.input, "input", self._redactor)
        clean_catchup(params.catchup, set(), self._redactor)
        self._inbox = Inbox(lambda: chat.tasks.unreported())
        self._observer = Observer(self._caller, chat.pending_checks) if params.code_intel else None
        self._thread: AgentRun | None = None

    def steer(self, params: TurnSteer) -> None:
        self._inbox.add(Steer(params.id, clean_input(params.input, "input", self._redactor)))

    async def run(self, channel: Channel) -> Json:
        """The parameters of `turn.end`."""
        ending: Json
        try:
            await self._log_input(channel)
            env, retry_max = self._caller.client.env, self._params.limits.retry_max
            async with self._chat.connect(self._params, env, retry_max) as model, self._chat.log.syncing():
                ending = {"reason": await self._converse(model, channel)}
        except Exception as error:
            ending = {"reason": "error", "error": self._redactor.json(_describe(innermost(error)))}
        transcript, thread = self._chat.log.transcript, self._thread
        with suppress(OSError):  # It is derived from the log, and only for others to read.
            write_atomic(
                self._chat.log.folder / "versions.json", encode(transcript.versions.to_json()), sync=False
            )
        return ending | {
            "steps": thread.step if thread else 0,
            "usage": thread.model.usage if thread else {},
            "undelivered": [steer.id for steer in self._inbox.steers],
            "cursor": transcript.cursor,
        }

    async def _log_input(self, channel: Channel) -> None:
        chat_log, params = self._chat.log, self._params
        transcript, runtime = chat_log.transcript, self._caller.runtime
        files, told = list[str](), dict[str, str]()
        with self.stop.interrupts():
            files, told = await changed_files(
                runtime, chat_log.folder, transcript.versions, self._redactor, chat_log.state.edits
            )
        tasks = self._chat.tasks.unreported()
        changes = changes_text(transcript, files, list(tasks.values()), params.cwd, now_ms())
        late_checks = self._observer and self._observer.late_report()
        opening = [text_block(self._redactor.text(news)) for news in (changes, late_checks) if news]
        marks = {"from_user": len(self._input), "files_told": told, "tasks_told": list(tasks)}
        moved = chat_log.exists and transcript.cwd != str(params.cwd)
        await chat_log.commit(
            *transcript.interruption(),
            {"kind": "turn", "turn": self.id, "cwd": str(params.cwd), "format": FORMAT},
            *clean_catchup(params.catchup, transcript.call_ids, self._redactor),
            {"kind": "message", "message": user_message(opening + self._input)}
            | {name: mark for name, mark in marks.items() if mark},
            *([] if params.cursor is None else [{"kind": "cursor", "cursor": params.cursor}]),
        )
        if moved:
            note_folder(chat_log.folder, params.cwd)
        channel.notify_watchers("user.input", input=self._input)

    async def _converse(self, model: Model, channel: Channel) -> str:
        chat_log, limits = self._chat.log, self._params.limits
        thread = self._thread = AgentRun(chat_log, model, channel, self._inbox, self.stop)
        cold = self._cache_is_cold()
        await self._log_settings(cold)
        if cold and (fade := fading.at_cold_start(chat_log.transcript)):
            chat_log.append(*fade)

        async def compact_and_renew_prompt() -> None:
            await compact(thread, chat_log, self._chat.tasks, limits.context_tokens)
            await self._log_settings(cold=True)

        engine = ContextWindow(
            thread,
            limits.context_tokens,
            compact_and_renew_prompt if self._params.auto_compact is True else None,
            self._observer.late_report if self._observer else str,
        )
        return (await run_loop(thread, self._toolbox(), engine, limits.max_steps)).reason

    def _cache_is_cold(self) -> bool:
        last_call, cache = self._chat.log.transcript.last_model_call_at, self._params.cache
        lifetime = int(self._caller.client.env.get("SHADOW_TEST_CACHE_TTL_MS") or CACHE_TTL_MS[cache.ttl])
        return cache.mode == "off" or last_call is None or now_ms() - last_call >= lifetime

    async def _log_settings(self, cold: bool) -> None:
        settings, chat_log = self._settings, self._chat.log
        with self.stop.interrupts():
            if self._params.system is None:
                settings = await with_built_in_prompt(
                    settings, self._params, self._caller, chat_log.state, self._redactor, cold
                )
            if settings != chat_log.transcript.settings or chat_log.transcript.compacted_since_settings:
                chat_log.append(settings.to_entry())

    def _toolbox(self) -> Toolbox:
        chat, limits = self._chat, self._params.limits
        context = ToolContext(
            caller=self._caller,
            folder=chat.log.folder,
            call_id="",
            cap=limits.result_cap_chars,
            bash_wait_ms=limits.bash_wait_ms,
            redactor=self._redactor,
            versions=chat.log.transcript.versions,
            journal=chat.log.append,
            tasks=chat.tasks,
            steered=anyio.Event(),
            observer=self._observer,
        )
        asks = HostOptions(
            reads=self._params.check_reads, previews=self._params.previews, end=self._params.tool_end
        )
        toolbox = Toolbox(self._offered, context, asks, fork=None)
        return replace(toolbox, fork=partial(run_branch, toolbox, limits.max_steps))


def _describe(error: BaseException) -> Json:
    if not isinstance(error, Failure | OSError):
        log.error("a turn failed", exc_info=error)
    details = {"status": error.status, "body": error.body} if isinstance(error, ModelError) else {}
    return {"message": explain(error)} | {name: value for name, value in details.items() if value is not None}

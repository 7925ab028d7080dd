"""One turn: logs the user's input, sets up the loop, runs it, and says how it ended."""

import logging
import secrets
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

import anyio

from shadowd.chat.audience import Detail, Peer, Subscription
from shadowd.chat.branch import run_branch
from shadowd.chat.calls import Calls, HostOptions, Toolbox
from shadowd.chat.context import fading
from shadowd.chat.context.compaction import compact
from shadowd.chat.context.reminders import changed_files, changes_text
from shadowd.chat.context.sanitize import clean_catchup, clean_input
from shadowd.chat.context.settings import offered_tools, turn_settings, with_built_in_prompt
from shadowd.chat.context.user_setup import UserSetup
from shadowd.chat.context.window import ContextWindow
from shadowd.chat.events import EditorFiles, Events
from shadowd.chat.inbox import Inbox, Steer
from shadowd.chat.loop import run_loop
from shadowd.chat.output_schema import OutputSchema
from shadowd.chat.run import AgentRun, now_ms
from shadowd.errors import Failure, explain, innermost
from shadowd.files.atomic import write_atomic
from shadowd.jsonbytes import Json, encode
from shadowd.model.blocks import text_block, text_of
from shadowd.model.choice import Choice
from shadowd.model.failures import ModelError
from shadowd.model.model import Model
from shadowd.model.reply import Reply
from shadowd.permissions.policy import ChatLink, Policy
from shadowd.protocol.events import (
    Call,
    Checks,
    Reason,
    ResultMeta,
    TaskChange,
    ToolCheck,
    ToolResult,
    TurnEnd,
    TurnError,
    UserInput,
)
from shadowd.protocol.methods import TurnStart, TurnSteer
from shadowd.protocol.permissions import Decision, Question
from shadowd.service import Caller
from shadowd.shell.tasks import Tasks
from shadowd.store.catalog import note_folder
from shadowd.store.entries import FORMAT, CursorEntry, MessageEntry, TurnEntry, user_message
from shadowd.store.log import ChatLog
from shadowd.tools.base import ToolContext
from shadowd.undo.checkpoints import Checkpoints, open_checkpoints
from shadowd.workspace.checks.observer import Observer, PendingChecks

GO_ON = "Your last message was interrupted. Go on from where it ended."
CACHE_TTL_MS = {None: 300_000, "5m": 300_000, "1h": 3_600_000}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ChatState:
    """What a chat keeps from one turn to the next."""

    log: ChatLog
    tasks: Tasks
    events: Events
    pending_checks: PendingChecks = field(default_factory=dict)
    reached_hosts: set[str] = field(default_factory=set)

    def model_for(self, choice: Choice, retry_max: int) -> Model:
        return Model(choice, retry_max, self.reached_hosts, self.log.folder.name)


class Turn:
    """The user's input, and all the steps until the model has answered it."""

    def __init__(self, chat: ChatState, params: TurnStart, caller: Caller, model: Model) -> None:
        """Raises `bad_request` for what could never be sent, before anything is logged."""
        self.id = secrets.token_hex(8)
        self.events = chat.events.tagged({"turn": self.id})
        self._chat, self._params, self._caller = chat, params, caller
        self._model, model.on_spend = model, self._check_cost
        self._offered = offered_tools(params)
        self._settings = turn_settings(params, self._offered, self._model.redactor)
        self._input = clean_input(params.input, "input", self._model.redactor) if params.input else []
        clean_catchup(params.catchup, set(), self._model.redactor)
        self._observer = Observer(caller, chat.pending_checks) if params.code_intel else None
        self._setup = (
            UserSetup(caller, params.context_tokens, self.events.notice) if params.user_setup else None
        )
        self._run = AgentRun(chat.log, self._model, self.events, Inbox(chat.tasks.unreported))
        self._run.on_answer = self._on_answer
        self._schema: OutputSchema | None = None
        self._answered = False  # In the form that the schema asks for.
        self.stop = self._run.stop
        link = ChatLink(
            params.session, chat.log.folder, chat.log.path, self.events.notice, self.stop.request, self._ask
        )
        self.policy = Policy(params.permissions, caller, link, params.check_reads)
        self._hook_made_it_go_on = False

    async def prepare(self) -> None:
        """The checks that need the chat's log. The host gets a failure as the answer to `turn.start`."""
        if not (self._input or self._params.catchup or self._chat.log.transcript.messages):
            raise Failure(f"The chat {self._params.session} has nothing to resume.", "not_found")
        if self._params.limits.max_cost_usd and self._model.cost_usd is None:
            name = self._model.choice.name
            problem = f"The price of {name} is not known, so its cost cannot be bounded"
            raise Failure(f"{problem}. Give models.{name}.price in config.yaml.", "not_configured")
        if self._setup and (expansion := await self._setup.expansion_of(text_of(self._input[:1]))):
            self._input += clean_input(expansion, "input", self._model.redactor)
        await self.policy.prepare()
        if self._params.output_schema is not None:
            self._schema = await anyio.to_thread.run_sync(OutputSchema, self._params.output_schema)

    def attach(self, host: Peer) -> None:
        params, audience, detail = self._params, self.events.audience, Detail.BASIC
        if params.detach or params.deltas:
            detail = Detail.ALL
        elif params.permissions or params.checkpoints:
            detail = Detail.NOTICES
        wait_ms = params.limits.question_wait_ms
        audience.set_host(host, Subscription(detail, params.deltas))
        audience.begin_turn(self.id, params.detach, wait_ms and wait_ms / 1000)

    def steer(self, params: TurnSteer) -> None:
        self._run.inbox.add(Steer(params.id, clean_input(params.input, "input", self._model.redactor)))

    async def run(self) -> TurnEnd:
        chat_log, error = self._chat.log, None
        chat_log.redactor = self._model.redactor
        try:
            async with open_checkpoints(
                self._caller,
                chat_log,
                enabled=self._params.checkpoints,
                tasks=self._chat.tasks.running,
                warn=self.events.notice,
            ) as checkpoints:
                await self._log_input()
                async with self._model, chat_log.syncing(), anyio.create_task_group() as timer:
                    if seconds := self._params.limits.max_seconds:
                        timer.start_soon(self._stop_after, seconds)
                    reason = await self._converse(checkpoints)
                    timer.cancel_scope.cancel()
        except Exception as failure:
            reason, error = "error", self._model.redactor.json(_describe(innermost(failure)))
        finally:
            await self.policy.close()
        with suppress(OSError):  # It is derived from the log, and only for others to read.
            write_atomic(
                chat_log.folder / "versions.json", encode(chat_log.transcript.versions.to_json()), sync=False
            )
        end = TurnEnd(
            reason=reason,
            steps=self._run.step,
            usage=self._model.usage,
            cost_usd=self._model.cost_usd,
            undelivered=[steer.id for steer in self._run.inbox.steers],
            cursor=chat_log.transcript.cursor,
        )
        if error:
            end["error"] = error
        elif reason == "stopped" and self.stop.cause in ("max_seconds", "max_cost"):
            end["reason"] = self.stop.cause
        if self._schema and self._answered and end["reason"] == "done":
            end["output"] = self._schema.value
        if self._params.tasks_end_with == "turn":
            end["stopped_tasks"] = await self._stop_tasks()
        return end

    async def _on_answer(self, reply: Reply) -> None:
        if self._observer and (late := await self._observer.finish()):
            errors = late.for_clients()
            self.events.notify("checks", Checks(text=late.text, errors=errors), Detail.NOTICES)
            if errors and self._params.fix_errors and (report := self._observer.late_report()):
                self._run.inbox.note(report)
                return
        if self._schema and not reply.cut_short:
            complaint = await anyio.to_thread.run_sync(self._schema.check, text_of(reply.blocks))
            self._answered = complaint is None
            if complaint:
                self._run.inbox.note(complaint)
        if (
            not self._run.inbox.peek()
            and (hook := await self.policy.hooks.stop(self._hook_made_it_go_on)).block
        ):
            self._hook_made_it_go_on = True
            self._run.inbox.note(hook.for_model)

    async def _ask(self, name: str, details: Json, question: Question) -> Decision:
        """A question about no call goes out as one about a made-up call, which ends with the answer."""
        step, call = max(self._run.step, 1), Call(id=f"ask_{secrets.token_hex(6)}", name=name, input=details)
        decision = await self.events.check(ToolCheck(step=step, call=call, effect="shell"), question)
        refused = decision.decision == "deny"
        end = ToolResult(
            step=step,
            call_id=call["id"],
            name=name,
            content="Refused." if refused else "Allowed.",
            is_error=refused,
            meta=ResultMeta(duration_ms=0),
        )
        self.events.notify("tool.result", end, Detail.NOTICES)
        return decision

    def _news(self) -> str:
        """What rides along with the next message to the model."""
        late_checks = self._observer.late_report() if self._observer else ""
        return f"{late_checks}\n\n{self.policy.news()}".strip()

    def _check_cost(self) -> None:
        """After each reply, also a branch's or a summary's. A cost that became unknown is over any limit."""
        limit, cost = self._params.limits.max_cost_usd, self._model.cost_usd
        if limit and (cost is None or cost >= limit):
            self.stop.request("max_cost")

    async def _stop_after(self, seconds: float) -> None:
        await anyio.sleep(seconds)
        self.stop.request("max_seconds")

    async def _stop_tasks(self) -> list[TaskChange]:
        running = self._chat.tasks.running()
        await self._chat.tasks.stop_all()
        return [
            TaskChange(id=t.id, command=t.command, state="stopped", output_path=t.output_path)
            for t in running
        ]

    async def _log_input(self) -> None:
        chat_log, params, redactor = self._chat.log, self._params, self._model.redactor
        transcript, runtime = chat_log.transcript, self._caller.runtime
        files, files_told, from_hooks = list[str](), dict[str, str](), ""
        with self.stop.interrupts():
            from_hooks = await self.policy.start(
                text_of(self._input) if self._input else None, chat_log.exists
            )
            files, files_told = await changed_files(
                runtime, chat_log.folder, transcript.versions, redactor, chat_log.state.edits
            )
        tasks = self._chat.tasks.unreported()
        changes = changes_text(transcript, files, list(tasks.values()), params.cwd, now_ms())
        answer_form = self._schema and self._schema.instruction
        cut_short = not self._input and transcript.ends_with_reply and transcript.reply_stopped
        news = [
            text_block(each)
            for each in (changes, self._news(), from_hooks, answer_form, cut_short and GO_ON)
            if each
        ]
        if not (self._input or cut_short) and transcript.ends_with_reply:
            news = []  # The turn that is to be resumed had ended, and news must not start it again.
        opening = MessageEntry(
            user_message(news + self._input),
            len(self._input),
            files_told=files_told,
            tasks_told=tuple(tasks),
            at=now_ms(),
        )
        moved = chat_log.exists and transcript.cwd != str(params.cwd)
        await chat_log.commit(
            *transcript.interruption(),
            TurnEntry(
                self.id,
                str(params.cwd),
                FORMAT,
                resumes=not self._input,
                used=self._model.choice.last_used,
                checkpoints=params.checkpoints,
            ),
            *clean_catchup(params.catchup, transcript.call_ids, redactor),
            *([opening] if opening.message.content else []),
            *([] if params.cursor is None else [CursorEntry(params.cursor)]),
        )
        if moved:
            note_folder(chat_log.folder, params.cwd)
        if self._input:
            self.events.notify("user.input", UserInput(input=self._input), Detail.ALL)

    async def _converse(self, checkpoints: Checkpoints) -> Reason:
        chat_log, limits = self._chat.log, self._params.limits
        if chat_log.transcript.ends_with_reply:
            return "done"
        if self._observer and not self._offered.keys().isdisjoint(("Edit", "Write", "Bash")):
            self._observer.start()
        cold = self._cache_is_cold()
        await self._log_settings(cold)
        window = ContextWindow(
            self._run,
            self._params.context_tokens,
            self._compact if self._params.auto_compact is True else None,
            self._news,
            chat_log.folder,
            self._setup,
        )
        if cold:
            window.fade(fading.at_cold_start(chat_log.transcript))
        toolbox = self._toolbox(checkpoints)
        if self._setup and (
            outputs := await self._setup.finish_expansion(Calls(self._run, toolbox, None).run)
        ):
            await chat_log.commit(MessageEntry(user_message([text_block(outputs)]), at=now_ms()))
        ending = await run_loop(self._run, toolbox, window, limits.max_steps)
        # A note that found no step left, such as one about a wrong answer, leaves the turn unfinished.
        return "max_steps" if ending.reason == "done" and self._run.inbox.peek().notes else ending.reason

    async def _compact(self) -> None:
        await compact(self._run, self._chat.log, self._chat.tasks, self._params.context_tokens)
        await self._log_settings(cold=True)
        if self._setup:
            self._setup.forget()
        self.policy.retell()

    def _cache_is_cold(self) -> bool:
        last_call, cache = self._chat.log.transcript.last_model_call_at, self._params.cache
        lifetime = int(self._caller.client.env.get("SHADOW_TEST_CACHE_TTL_MS") or CACHE_TTL_MS[cache.ttl])
        return cache.mode == "off" or last_call is None or now_ms() - last_call >= lifetime

    async def _log_settings(self, cold: bool) -> None:
        settings, chat_log = self._settings, self._chat.log
        with self.stop.interrupts():
            if self._params.system is None:
                settings = await with_built_in_prompt(
                    settings,
                    self._params,
                    self._caller,
                    chat_log.state,
                    self._model.redactor,
                    cold,
                    self.events.notice,
                )
            if settings != chat_log.transcript.settings or chat_log.transcript.compacted_since_settings:
                chat_log.append(settings)

    def _toolbox(self, checkpoints: Checkpoints) -> Toolbox:
        chat, params = self._chat, self._params
        context = ToolContext(
            caller=self._caller,
            folder=chat.log.folder,
            call_id="",
            cap=params.limits.result_cap_chars,
            bash_wait_ms=params.limits.bash_wait_ms,
            redactor=self._model.redactor,
            versions=chat.log.transcript.versions,
            journal=checkpoints.journal,
            tasks=chat.tasks,
            steered=anyio.Event(),
            observer=self._observer,
            env=None if params.inherit_env else params.env,
            stop_text=self.stop.text,
            tasks_end_with=params.tasks_end_with,
            host_files=EditorFiles(self.events) if params.host_files else None,
        )
        host = HostOptions(params.previews, params.tool_end)
        in_branch = Toolbox(self._offered, context, self.policy, host, checkpoints)
        return replace(in_branch, run_branch=partial(run_branch, in_branch, params.limits.max_steps))


def _describe(error: BaseException) -> TurnError:
    if not isinstance(error, Failure | OSError):
        log.error("a turn failed", exc_info=error)
    described = TurnError(message=explain(error))
    if isinstance(error, ModelError) and error.status is not None:
        described["status"] = error.status
    if isinstance(error, ModelError) and error.body is not None:
        described["body"] = error.body
    return described

"""`Agent`: settings, and the public methods."""

import asyncio
import contextlib
import os
import re
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import typing_extensions

from toolrail.claude import Price
from toolrail.config import delegates
from toolrail.config.destinations import Deliver
from toolrail.config.settings import Guard, OnEvent, Settings, ToolSource
from toolrail.core.limits import Limits
from toolrail.core.vocabulary import Block
from toolrail.errors import NotFoundError, SetupError
from toolrail.events import Event
from toolrail.journal import Journal
from toolrail.money import Money
from toolrail.privacy import Redactor
from toolrail.privacy.given import PersonalValues
from toolrail.records import Result
from toolrail.routing import ClassifierRouter, LocalRouter, ToolIndex
from toolrail.rules import Rule
from toolrail.runtime import background, intake
from toolrail.runtime.intake import Content, ToolChoice
from toolrail.runtime.recording import SideEffect
from toolrail.runtime.runtime import Runtime
from toolrail.tools import Context, Tool
from toolrail.views.lines import Line

P = ParamSpec("P")
R = TypeVar("R")
T = typing_extensions.TypeVar("T", default=Any)


def _blocking(
    method: Callable[Concatenate["Agent", P], Coroutine[Any, Any, R]],
) -> Callable[Concatenate["Agent", P], R]:
    def twin(self: "Agent", /, *args: P.args, **kwargs: P.kwargs) -> R:
        return background.wait_for(method(self, *args, **kwargs))

    twin.__doc__ = f"Like `{method.__name__}`, but blocks. It also works inside a running event loop."
    return twin


class Agent:
    """Claude with tools. Making one opens nothing; the journal and the client open on first use."""

    def __init__(
        self,
        name: str,
        *,
        tools: Iterable[Tool | ToolSource | Block] = (),
        system: str | Sequence[Block] | None = None,
        model: str = "claude-sonnet-5-6",
        client: Any = None,
        db: str | os.PathLike[str] | None = None,
        limits: Limits | None = None,
        redact: bool | Redactor = True,
        router: ClassifierRouter | LocalRouter | ToolIndex | None = None,
        guards: Iterable[Guard] = (),
        rules: Sequence[Rule] = (),
        deps: Any = None,
        effort: str | None = None,
        max_tokens: int = 16_000,
        approval_ttl: timedelta | float = timedelta(days=7),
        prices: Mapping[str, Price | Mapping[str, Any]] | None = None,
        request: Mapping[str, Any] | None = None,
        on_event: OnEvent | None = None,
        compact: bool | int = True,
        parallel_calls: bool = True,
        deliver: Sequence[Deliver] = (),
        deps_factory: Callable[[Context], Any] | None = None,
        briefing: Callable[[Context], Any] | None = None,
        lines: Callable[[Line], str | None] | None = None,
        check_reply: Callable[[Context, str], Any] | None = None,
    ) -> None:
        if not isinstance(tools, Iterable) or not isinstance(guards, Iterable):
            raise SetupError("`tools` and `guards` are lists, also when there is only one.")
        settings = Settings(
            name=name,
            tools=tuple(tools),
            system=system,
            model=model,
            client=client,
            db=db,
            limits=Limits() if limits is None else limits,
            redact=redact,
            router=router,
            guards=tuple(guards),
            rules=rules,
            deps=deps,
            effort=effort,
            max_tokens=max_tokens,
            approval_ttl=approval_ttl,
            prices=prices,
            request=request,
            on_event=on_event,
            compact=compact,
            parallel_calls=parallel_calls,
            deliver=deliver,
            deps_factory=deps_factory,
            briefing=briefing,
            lines=lines,
            check_reply=check_reply,
        )
        self._runtime = Runtime(settings)

    @property
    def name(self) -> str:
        return self._runtime.settings.name

    @property
    def journal(self) -> Journal:
        return self._runtime.store.journal

    def replace(self, **settings: Any) -> "Agent":
        """Another agent with some settings changed, such as `client` and `db` in a test."""
        return Agent(**{**vars(self._runtime.settings), "db": self._runtime.store.address, **settings})

    async def run(
        self,
        message: Content,
        *,
        user: str | None = None,
        conversation: str | None = None,
        message_id: str | None = None,
        history: Sequence[Mapping[str, Any]] | None = None,
        tool_choice: ToolChoice = "auto",
        output: type[T] | None = None,
        consent: bool | None = None,
        data: Any = None,
        personal: PersonalValues | None = None,
        on_event: OnEvent | None = None,
    ) -> Result[T]:
        """Answers one message, in a new conversation or in the one that is named."""
        checked = await self._runtime.message(
            message,
            user=user,
            conversation=conversation,
            message_id=message_id,
            history=history,
            tool_choice=tool_choice,
            output=output,
            consent=consent,
            data=data,
            personal=personal,
        )
        return await self._runtime.send(checked, on_event)

    async def stream(
        self, message: Content, *, on_event: OnEvent | None = None, **options: Any
    ) -> AsyncGenerator[Event]:
        """`run`, as events; the last is `Done`. Closing the generator early cancels the run.

        A side effect that has started still finishes, and is recorded.
        """
        queue: asyncio.Queue[Event | None] = asyncio.Queue()

        def pass_on(event: Event) -> object:
            queue.put_nowait(event)
            return on_event(event) if on_event else None

        task = asyncio.create_task(self.run(message, on_event=pass_on, **options))
        task.add_done_callback(lambda _: queue.put_nowait(None))
        try:
            while event := await queue.get():
                yield event
            task.result()
        finally:
            if task.cancel():
                await asyncio.wait([task])
            with contextlib.suppress(asyncio.CancelledError):
                task.exception()  # seen, or no longer of interest

    async def resume(self, conversation: str, *, on_event: OnEvent | None = None) -> Result[Any]:
        """Does whatever is due in a conversation, and returns the result of its last run."""
        result = await self._runtime.advance(conversation, on_event, resume=True)
        if result is None:
            raise NotFoundError(f"Conversation {conversation!r} holds no message yet. Send it again.")
        return result

    async def resume_due(self) -> list[Result[Any]]:
        """Does what is due in each conversation that nobody is driving, and returns their results.

        Unlike `resume`, it never takes up a message whose sender got an error. A conversation that fails is
        logged, and stays due.
        """
        return await self._runtime.advance_due()

    async def compact(self, conversation: str) -> None:
        """Summarises all but the latest turns for Claude now, as happens by itself in a long conversation."""
        await self._runtime.compact(conversation)

    async def approve(
        self, id: str, *, by: str, arguments: Mapping[str, Any] | None = None, on_event: OnEvent | None = None
    ) -> Result[Any]:
        """Runs a gated call, with `arguments` in place of Claude's if given, and has Claude report on it."""
        decide = partial(self._runtime.decide, id, "approved", by=by, arguments=arguments)
        return await self._runtime.carry_out(id, decide, on_event)

    async def deny(
        self, id: str, *, by: str, reason: str | None = None, on_event: OnEvent | None = None
    ) -> Result[Any]:
        """Declines a gated call. Claude reads the reason, and may pass it on."""
        decide = partial(self._runtime.decide, id, "denied", by=by, reason=reason)
        return await self._runtime.carry_out(id, decide, on_event)

    async def resolve(
        self,
        call_id: str,
        *,
        happened: bool,
        by: str,
        note: str | None = None,
        on_event: OnEvent | None = None,
    ) -> Result[Any]:
        """Says what became of a call with an unknown outcome, which frees its tool again."""
        if not isinstance(happened, bool):
            raise SetupError(f"`happened` is True or False, not {happened!r}.")
        decide = partial(
            self._runtime.decide, call_id, "happened" if happened else "not_happened", by=by, reason=note
        )
        return await self._runtime.carry_out(call_id, decide, on_event)

    async def confirm(
        self, id: str, *, user: str | None = None, on_event: OnEvent | None = None
    ) -> Result[Any]:
        """Gives the user's yes to a call. `user` must be the one whose conversation it is."""
        decide = partial(self._runtime.answer, id, "confirmed", user=user)
        return await self._runtime.carry_out(id, decide, on_event)

    async def decline(
        self, id: str, *, user: str | None = None, on_event: OnEvent | None = None
    ) -> Result[Any]:
        """Gives the user's no to a call."""
        decide = partial(self._runtime.answer, id, "declined", user=user)
        return await self._runtime.carry_out(id, decide, on_event)

    async def complete(
        self, call_id: str, *, result: Any = None, error: str | None = None, on_event: OnEvent | None = None
    ) -> Result[Any] | None:
        """Brings the result of a call that returned `Deferred`, or an `error` that says nothing happened.

        Returns the run in which Claude reports it. None if the tool has not returned yet: the run that is
        waiting for the tool then takes the result.
        """
        conversation = await self._runtime.complete(call_id, result, error)
        return await self._runtime.advance(conversation, on_event, call=call_id) if conversation else None

    async def record(
        self,
        tool: str,
        arguments: Mapping[str, Any],
        *,
        by: str,
        user: str | None = None,
        at: datetime | None = None,
        pays: Money | None = None,
        charges: Money | None = None,
        data: Any = None,
        id: str | None = None,
    ) -> bool:
        """Enters a side effect that was made elsewhere or earlier, so that rules count it. It runs nothing.

        Returns False for a repeat: one with the same `id`, or with no id and the same values.
        """
        effect = SideEffect(tool, arguments, by, user, at, pays, charges, data, id)
        return bool(await self._runtime.record({"": effect}))

    async def notify(
        self, conversation: str, data: Any, *, message_id: str | None = None, on_event: OnEvent | None = None
    ) -> Result[Any]:
        """Tells Claude of an outside event, as JSON data. A repeated `message_id` gets the first result."""
        await self._runtime.catalogue()
        return await self._runtime.send(intake.outside_event(conversation, data, message_id), on_event)

    async def take_over(
        self, conversation: str, *, by: str, reason: str | None = None, instead_of: str | None = None
    ) -> None:
        """Gives a conversation to `by`. From its next step on, Claude is not asked and starts no call.

        A colleague who holds it must be named in `instead_of`.
        """
        await self._runtime.take_over(conversation, by=by, reason=reason, instead_of=instead_of)
        await self._runtime.catch_up(conversation)

    async def say(self, conversation: str, text: str, *, by: str, message_id: str | None = None) -> None:
        """Writes to the customer as the holder, or becomes that. A repeated `message_id` does nothing."""
        await self._runtime.say(conversation, text, by=by, message_id=message_id)
        await self._runtime.catch_up(conversation)

    async def hand_back(self, conversation: str, *, by: str) -> None:
        """Gives a conversation back to Claude, who reads what was said and answers what is unanswered."""
        await self._runtime.hand_back(conversation, by=by)
        await self._runtime.catch_up(conversation)

    def as_tool(self, description: str, **options: Any) -> Tool:
        """This agent as a tool that takes `message`. It has the agent's name, unless it is given one."""
        name = re.sub(r"[^a-zA-Z0-9_-]+", "_", self.name)[:64]
        return delegates.as_tool(self._runtime.settings, description, {"name": name, **options})

    async def deliver_due(self) -> int:
        """Sends what is in the outbox, without waiting for the time of a retry. Returns how many arrived."""
        return await self._runtime.deliveries.send_due(hurry=True)

    async def aclose(self) -> None:
        """Closes its connections. Using the agent again opens new ones."""
        await self._runtime.aclose()

    run_sync = _blocking(run)
    resume_sync = _blocking(resume)
    resume_due_sync = _blocking(resume_due)
    compact_sync = _blocking(compact)
    approve_sync = _blocking(approve)
    deny_sync = _blocking(deny)
    resolve_sync = _blocking(resolve)
    deliver_due_sync = _blocking(deliver_due)
    complete_sync = _blocking(complete)
    record_sync = _blocking(record)
    notify_sync = _blocking(notify)
    take_over_sync = _blocking(take_over)
    say_sync = _blocking(say)
    hand_back_sync = _blocking(hand_back)
    confirm_sync = _blocking(confirm)
    decline_sync = _blocking(decline)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        return f"<Agent {self.name}>"

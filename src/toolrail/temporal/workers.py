"""`Workers`: hands runs to worker processes, and follows them in the journal."""

import asyncio
from collections.abc import Iterable, Iterator
from typing import Any, Self

from toolrail import events
from toolrail.agent import Agent
from toolrail.config.settings import OnEvent
from toolrail.core import events as e
from toolrail.core.state import Run
from toolrail.core.transcript import text_of
from toolrail.driver.listeners import Listeners
from toolrail.errors import ModelError, in_conversation
from toolrail.internals import host, settings_of, store_of
from toolrail.records import Approval, Result
from toolrail.runtime.intake import Incoming
from toolrail.temporal.awaited import Awaited, AwaitedDecision, AwaitedMessage
from toolrail.temporal.following import Watch
from toolrail.temporal.scheduler import Scheduler
from toolrail.views import results
from toolrail.views.events import announcements
from toolrail.views.snapshot import Snapshot


class Workers:
    """Sends work to worker processes. If a method is cancelled, the run goes on in its worker."""

    def __init__(self, scheduler: Scheduler, agents: Iterable[Agent]) -> None:
        self._scheduler = scheduler
        self._watches = {agent.name: Watch(store_of(agent)) for agent in agents}

    @classmethod
    async def connect(cls, address: str, agents: Iterable[Agent], *, namespace: str | None = None) -> Self:
        agents = list(agents)
        return cls(await Scheduler.connect(address, agents, namespace), agents)

    async def send(self, agent: Agent, message: Incoming, on_event: OnEvent | None = None) -> Result[Any]:
        """Stores the message, and waits for the end of its run."""
        with in_conversation(message.conversation):
            snapshot = await host(agent).post(message)
            return await self._follow(agent, snapshot, AwaitedMessage(message, snapshot), on_event)

    async def carry_out(
        self, agent: Agent, approval: Approval, on_event: OnEvent | None = None
    ) -> Result[Any]:
        """Waits for the end of the run that acts on a stored decision and reports it."""
        with in_conversation(approval.conversation):
            snapshot = await host(agent).snapshot(approval.conversation, about=approval.call_id)
            return await self._follow(agent, snapshot, AwaitedDecision(approval, snapshot), on_event)

    async def aclose(self) -> None:
        for watch in self._watches.values():
            await watch.aclose()

    async def _follow(
        self, agent: Agent, snapshot: Snapshot, awaited: Awaited, on_event: OnEvent | None
    ) -> Result[Any]:
        id, state = snapshot.header.id, snapshot.state
        if not awaited.is_over():
            await self._scheduler.wake(agent.name, id, resume=awaited.needs_retry)
        async with Listeners(on_event) as listeners:
            while not awaited.is_over():
                await self._watches[agent.name].moved_on(id, state.seq)
                pause = None
                for event in await asyncio.to_thread(store_of(agent).news, snapshot):
                    run = awaited.run()
                    is_callers = run is not None and run is state.run
                    if is_callers and isinstance(event, e.Paused):
                        pause = event
                    for shown in _announcements(snapshot, event, with_text=is_callers):
                        listeners.emit(shown)
                if pause and not _was_answered(awaited.run()):
                    raise ModelError(pause.error, cause=pause.cause)
            run = awaited.run()
            assert run is not None
            lines = settings_of(agent).lines
            result = results.result(snapshot.header, state, run, snapshot.vault, None, lines)
            listeners.emit(events.Done(result))
        return result


def _was_answered(run: Run | None) -> bool:
    """Whether a run that was paused has been taken up again, and has come to its own end."""
    return run is not None and run.ended is not None and run.ended.reason != "interrupted"


def _announcements(snapshot: Snapshot, event: e.Event, *, with_text: bool) -> Iterator[events.Event]:
    """What a listener in the worker would have heard, but with each reply's text in one piece."""
    if with_text and isinstance(event, e.Responded) and event.keep and event.then != "retry":
        text = snapshot.vault.display(text_of(event.content))
        if text:
            yield events.TextDelta(text)
    yield from announcements(snapshot.header, snapshot.state, snapshot.vault, event)

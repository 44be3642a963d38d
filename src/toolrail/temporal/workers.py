"""`Workers`: hands runs to worker processes, and follows them in the journal."""

import asyncio
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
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
            its_run = partial(snapshot.state.runs_by_message.get, message.id)
            return await self._follow(agent, snapshot, its_run, on_event, message)

    async def carry_out(self, agent: Agent, approval: Approval) -> Result[Any]:
        """For a decision that is stored. Waits for the end of the run that acts on it and reports it."""
        with in_conversation(approval.conversation):
            snapshot = await host(agent).snapshot(approval.conversation, about=approval.call_id)
            return await self._follow(agent, snapshot, partial(_run_after, approval, snapshot))

    async def aclose(self) -> None:
        for watch in self._watches.values():
            await watch.aclose()

    async def _follow(
        self,
        agent: Agent,
        snapshot: Snapshot,
        its_run: Callable[[], Run | None],
        on_event: OnEvent | None = None,
        message: Incoming | None = None,
    ) -> Result[Any]:
        state, run = snapshot.state, its_run()
        if not (run and run.ended):
            await self._scheduler.wake(agent.name, snapshot.header.id, resume=bool(run and run.paused))
        async with Listeners(on_event) as listeners:
            while not (run and run.ended):
                await self._watches[agent.name].moved_on(snapshot.header.id, state.seq)
                paused = False
                for event in await asyncio.to_thread(store_of(agent).news, snapshot):
                    run = its_run() or run  # a run whose message is withdrawn is no longer found by it
                    paused |= state.run is run and isinstance(event, e.Paused)
                    concerns_caller = message is None or state.run is run
                    for shown in _announcements(snapshot, event, with_text=concerns_caller):
                        listeners.emit(shown)
                if paused and run and run.paused and not run.ended:
                    raise ModelError(run.paused.error, cause=run.paused.cause)
            result = results.result(
                snapshot.header, state, run, snapshot.vault, None, settings_of(agent).lines
            )
            listeners.emit(events.Done(result))
        return result


def _run_after(decided: Approval, snapshot: Snapshot) -> Run | None:
    """The run that has taken the decision up, once one has."""
    state = snapshot.state
    call = state.calls[decided.call_id]
    if call.stage.waits_for == "turn":
        return call.run if call.not_before > time.time() else None  # it is postponed
    unread = call.id in state.held and results.waiting_record(snapshot.header, call).id == decided.id
    return None if unread or call.id in state.unreported else call.run


def _announcements(snapshot: Snapshot, event: e.Event, *, with_text: bool) -> Iterator[events.Event]:
    """What a listener in the worker would have heard, but with each reply's text in one piece."""
    if with_text and isinstance(event, e.Responded) and event.keep and event.then != "retry":
        text = snapshot.vault.display(text_of(event.content))
        if text:
            yield events.TextDelta(text)
    yield from announcements(snapshot.header, snapshot.state, snapshot.vault, event)

"""`Workers`: hands runs to worker processes, and follows them in the journal."""

import asyncio
import contextlib
import time
from collections.abc import Iterable, Iterator
from typing import Any, Self

from toolrail import events
from toolrail.agent import Agent
from toolrail.config.settings import OnEvent
from toolrail.core import events as e
from toolrail.core.state import Run
from toolrail.core.transcript import text_of
from toolrail.driver.listeners import Listeners
from toolrail.driver.precedence import has_newer_work
from toolrail.errors import ModelError, ToolrailError, in_conversation
from toolrail.internals import host, settings_of, store_of
from toolrail.journal.store import Store
from toolrail.records import Result
from toolrail.runtime.intake import Incoming
from toolrail.temporal.awaited import Awaited, AwaitedCall, AwaitedMessage, AwaitedParent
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
        async with Listeners(on_event) as listeners:
            with in_conversation(message.conversation):
                snapshot = await host(agent).post(message)
                awaited = AwaitedMessage(snapshot, message)
                earlier = awaited.run()
                await self._follow(agent, awaited, listeners, resume=bool(earlier and earlier.paused))
                # It raises if another message was posted under this id at the same moment, and came first.
                await asyncio.to_thread(message.is_new, snapshot.state, snapshot.vault)
                return await _conclude(agent, awaited, listeners)

    async def carry_out(
        self, agent: Agent, conversation: str, call: str, on_event: OnEvent | None = None
    ) -> Result[Any]:
        """Waits for the end of the run that acts on a stored decision or result, and tells the user."""
        async with Listeners(on_event) as listeners:
            with in_conversation(conversation):
                snapshot = await asyncio.to_thread(_hurried, store_of(agent), conversation, call)
                awaited: Awaited = AwaitedCall(snapshot, call)
                while parent := awaited.snapshot.header.parent:
                    await self._follow(agent, awaited, listeners)
                    awaited = AwaitedParent(await host(agent).snapshot(parent, about=""))
                await self._follow(agent, awaited, listeners)
                return await _conclude(agent, awaited, listeners)

    async def wake(self, agent: Agent, conversation: str) -> None:
        with contextlib.suppress(ToolrailError):  # once Temporal is back, a worker's sweep finds the work
            await self._scheduler.wake(agent.name, conversation)

    async def aclose(self) -> None:
        for watch in self._watches.values():
            await watch.aclose()

    async def _follow(
        self, agent: Agent, awaited: Awaited, listeners: Listeners, *, resume: bool = False
    ) -> None:
        """Wakes a worker, and reads what it writes until the wait is over."""
        snapshot = awaited.snapshot
        header, state = snapshot.header, snapshot.state
        if not awaited.is_over():
            await self._scheduler.wake(agent.name, header.top_id, resume=resume)
        while not awaited.is_over():
            seq = state.seq
            _take_in(await asyncio.to_thread(store_of(agent).news, snapshot), awaited, listeners)
            # After news the mailbox is read again at once, since it is read first and may be out of date.
            if state.seq == seq and not awaited.is_over():
                await self._watches[agent.name].moved_on(header.number, seq)


def _hurried(store: Store, conversation: str, id: str) -> Snapshot:
    """Reads a call's conversation. If an obstacle holds the call up, it first asks for another try."""
    snapshot = store.snapshot(conversation, about=id)
    call = snapshot.state.calls[id]
    if call.stage.waits_for != "turn" or call.obstacle is None:
        return snapshot
    store.post(conversation, e.Postponed(call.id, 0, outcome=call.outcome), snapshot.vault)
    return store.snapshot(conversation, about=call.id)


def _take_in(news: Iterable[e.Event], awaited: Awaited, listeners: Listeners) -> None:
    """Folds and announces new events. Raises if a pause means that the caller would wait in vain."""
    snapshot = awaited.snapshot
    state = snapshot.state
    pauses: list[tuple[Run, e.Paused]] = []
    for event in news:
        is_callers = awaited.run() is state.run
        if isinstance(event, e.Paused):
            pauses.append((state.open_run, event))
        for shown in _announcements(snapshot, event, with_text=is_callers and not snapshot.header.parent):
            listeners.emit(shown)
    for run, pause in reversed(pauses):
        if run.paused is None:  # it has gone on since
            continue
        is_in_the_way = run is state.run and not (snapshot.mail or has_newer_work(state, time.time()))
        if run is awaited.run() or (is_in_the_way and not awaited.is_over()):
            raise ModelError(pause.error, cause=pause.cause)


async def _conclude(agent: Agent, awaited: Awaited, listeners: Listeners) -> Result[Any]:
    snapshot, run = awaited.snapshot, awaited.run()
    assert run is not None
    state, lines = snapshot.state, settings_of(agent).lines
    result = results.result(snapshot.header, state, run, snapshot.vault, None, lines)
    if state.children:
        result = await asyncio.to_thread(
            store_of(agent).with_children, results.as_children_stand(result, state, run)
        )
    listeners.emit(events.Done(result))
    return result


def _announcements(snapshot: Snapshot, event: e.Event, *, with_text: bool) -> Iterator[events.Event]:
    """What a listener in the worker would have heard, but with each reply's text in one piece."""
    if with_text and isinstance(event, e.Responded) and event.keep and event.then != "retry":
        text = snapshot.vault.display(text_of(event.content))
        if text:
            goes_on = event.then == "continue" and not text[-1].isspace()
            yield events.TextDelta(text + "\n" if goes_on else text)
    yield from announcements(snapshot.header, snapshot.state, snapshot.vault, event)

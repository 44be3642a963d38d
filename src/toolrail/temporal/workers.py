"""`Workers`: hands runs to worker processes, and follows them in the journal."""

import asyncio
import contextlib
from collections.abc import Iterable
from typing import Any, Self

from toolrail.agent import Agent
from toolrail.config.settings import OnEvent
from toolrail.core import events as e
from toolrail.core.goals import Goal
from toolrail.driver.listeners import Listeners
from toolrail.errors import ToolrailError, in_conversation
from toolrail.internals import host, store_of
from toolrail.journal.store import Store
from toolrail.records import Result
from toolrail.runtime.intake import Incoming
from toolrail.temporal.following import Follower, Watch
from toolrail.temporal.scheduler import Scheduler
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
                earlier = snapshot.state.runs_by_message.get(message.id)
                goal = Goal(message=message.id, resume=bool(earlier and earlier.paused))
                follower = await self._follow(agent, snapshot, goal, listeners)
                # It raises if another message was posted under this id at the same moment, and came first.
                await asyncio.to_thread(message.is_new, snapshot.state, snapshot.vault)
                return await _conclude(agent, follower, listeners)

    async def carry_out(
        self, agent: Agent, conversation: str, call: str, on_event: OnEvent | None = None
    ) -> Result[Any]:
        """Waits for the end of the run that acts on a stored decision or result, and tells the user."""
        async with Listeners(on_event) as listeners:
            with in_conversation(conversation):
                snapshot = await asyncio.to_thread(_hurried, store_of(agent), conversation, call)
                follower = await self._follow(agent, snapshot, Goal(call=call), listeners)
                while parent := snapshot.header.parent:
                    goal = follower.goal.on_parent(snapshot.state)
                    snapshot = await host(agent).snapshot(parent, about=goal.call or "")
                    follower = await self._follow(agent, snapshot, goal, listeners)
                return await _conclude(agent, follower, listeners)

    async def wake(self, agent: Agent, conversation: str) -> None:
        with contextlib.suppress(ToolrailError):  # once Temporal is back, a worker's sweep finds the work
            await self._scheduler.wake(agent.name, conversation)

    async def aclose(self) -> None:
        for watch in self._watches.values():
            await watch.aclose()

    async def _follow(self, agent: Agent, snapshot: Snapshot, goal: Goal, listeners: Listeners) -> Follower:
        """Wakes a worker, and waits until the goal is reached."""
        follower = Follower(snapshot, goal, listeners, host(agent).settings.lines)
        if not follower.is_done():
            await self._scheduler.wake(agent.name, snapshot.header.top_id, resume=goal.resume)
        await follower.follow(store_of(agent), self._watches[agent.name])
        return follower


def _hurried(store: Store, conversation: str, id: str) -> Snapshot:
    """Reads a call's conversation. If an obstacle holds the call up, it first asks for another try."""
    snapshot = store.snapshot(conversation, about=id)
    call = snapshot.state.calls[id]
    if call.stage.waits_for != "turn" or call.obstacle is None:
        return snapshot
    store.post(conversation, e.Postponed(call.id, 0, outcome=call.outcome), snapshot.vault)
    return store.snapshot(conversation, about=call.id)


async def _conclude(agent: Agent, follower: Follower, listeners: Listeners) -> Result[Any]:
    run = follower.run()
    assert run is not None
    return await host(agent).conclude(follower.snapshot, run, listeners)

"""`Workers`: hands runs to worker processes, and follows them in the journal."""

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, Self

from toolrail import events
from toolrail.agent import Agent, runtime_of
from toolrail.core import events as e
from toolrail.core.state import Run
from toolrail.core.transcript import text_of
from toolrail.errors import ModelError, NotFoundError, ToolrailError
from toolrail.records import Approval, Result
from toolrail.runtime import views
from toolrail.runtime.intake import Message
from toolrail.runtime.listeners import Listeners
from toolrail.runtime.settings import OnEvent
from toolrail.temporal.following import Follower, Watch
from toolrail.temporal.scheduler import Scheduler


class Workers:
    """Cancelling a method only stops the following: the run goes on in its worker."""

    def __init__(self, scheduler: Scheduler, agents: Iterable[Agent]) -> None:
        self._scheduler = scheduler
        self._watches = {agent.name: Watch(runtime_of(agent).database) for agent in agents}

    @classmethod
    async def connect(cls, address: str, agents: Iterable[Agent], *, namespace: str | None = None) -> Self:
        agents = list(agents)
        return cls(await Scheduler.connect(address, agents, namespace), agents)

    async def send(self, agent: Agent, message: Message, on_event: OnEvent | None = None) -> Result[Any]:
        """Stores the message, and waits for the end of its run."""
        follower = Follower(runtime_of(agent), message.conversation)

        def its_run() -> Run | None:
            return follower.state.runs_by_message.get(message.id)

        with _about(message.conversation):
            with contextlib.suppress(NotFoundError):
                await follower.catch_up()
            await runtime_of(agent).post(message)
            return await self._follow(agent, follower, its_run, on_event, message)

    async def carry_out(self, agent: Agent, approval: Approval) -> Result[Any]:
        """For a decision that is stored. Waits for the end of the run that acts on it and reports it."""
        follower = Follower(runtime_of(agent), approval.conversation)
        with _about(approval.conversation):
            await follower.catch_up()
            return await self._follow(agent, follower, partial(_run_after, approval, follower))

    async def aclose(self) -> None:
        for watch in self._watches.values():
            await watch.aclose()

    async def _follow(
        self,
        agent: Agent,
        follower: Follower,
        its_run: Callable[[], Run | None],
        on_event: OnEvent | None = None,
        message: Message | None = None,
    ) -> Result[Any]:
        state, run = follower.state, its_run()
        if not (run and run.ended):
            await self._scheduler.wake(agent.name, follower.conversation, resume=bool(run and run.paused))
        async with Listeners(on_event) as listeners:
            while not (run and run.ended):
                await self._watches[agent.name].moved_on(follower.conversation, state.seq)
                paused = False
                for event in await follower.news():
                    # A message overtakes another's paused run, but a decision waits behind it.
                    concerns_caller = message is None or state.run is its_run()
                    paused |= concerns_caller and isinstance(event, e.Paused)
                    for shown in _announcements(follower, event, with_text=concerns_caller):
                        listeners.emit(shown)
                run = its_run()
                if paused and state.run and state.run.paused and not (run and run.ended):
                    raise ModelError(state.run.paused)
            result = views.result(follower.header, state, run, follower.vault, None)
            listeners.emit(events.Done(result))
        return result


def _run_after(decided: Approval, follower: Follower) -> Run | None:
    """The run that has taken the decision up, once one has."""
    state = follower.state
    call = state.calls[decided.call_id]
    if call.outcome == "approved":
        return call.run if call.not_before > time.time() else None  # it has met its rate limit
    unread = call.id in state.held and views.waiting_record(follower.header, call).id == decided.id
    return None if unread or call.id in state.unreported else call.run


def _announcements(follower: Follower, event: e.Event, *, with_text: bool) -> Iterator[events.Event]:
    """What a listener in the worker would have heard, but with each reply's text in one piece."""
    if isinstance(event, e.Responded) and with_text and event.keep and event.then != "retry":
        if text := follower.vault.display(text_of(event.content)):
            yield events.TextDelta(text)
    elif isinstance(event, e.CallStarted | e.CallFinished | e.ApprovalRequested | e.Decided):
        call = follower.state.calls[event.call]
        record = views.call_record(follower.header, call)
        if isinstance(event, e.CallStarted):
            yield events.CallStarted(call.id, call.tool, record.arguments)
        elif call.outcome not in ("pending_approval", "approved"):
            yield events.CallFinished(record)
        if call.outcome in ("pending_approval", "unknown"):
            yield events.ApprovalRequested(views.waiting_record(follower.header, call))


@contextlib.contextmanager
def _about(conversation: str) -> Iterator[None]:
    try:
        yield
    except ToolrailError as error:
        error.conversation = conversation
        raise

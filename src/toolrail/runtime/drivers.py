"""Gives a conversation a driver: waits for its lock, takes it from the journal, and runs the loop."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Protocol

from toolrail.config.settings import OnEvent
from toolrail.config.setup import Setup
from toolrail.core.state import Call, Header
from toolrail.core.transcript import text_of
from toolrail.driver.driver import Driver, Errand, LateResult
from toolrail.driver.listeners import Listeners
from toolrail.driver.loop import drive
from toolrail.driver.precedence import reservation
from toolrail.driver.shutdown import Shutdown, StoppedError
from toolrail.errors import JournalError, ModelError, SetupError, in_conversation
from toolrail.journal.log.checkpoints import Loaded, StateCache
from toolrail.journal.log.writer import DisplacedError, Writer
from toolrail.journal.store import Store
from toolrail.runtime.deliveries import Deliveries
from toolrail.runtime.late_results import LateResults
from toolrail.runtime.visits import ChildVisit, Visit

_STEP_ASIDE = 0.02  # seconds, for a caller in another process to get the lock


class Scheduler(Protocol):
    """Something other than locks that decides who drives a conversation, as Temporal does."""

    async def wake(self, agent: str, conversation: str) -> None: ...


class Drivers:
    """Makes the drivers of one agent's conversations in this process."""

    def __init__(self, setup: Setup, store: Store, scheduler: Scheduler | None) -> None:
        self.setup, self.store, self._scheduler = setup, store, scheduler
        self.locks = store.locks(scheduled=scheduler is not None)
        self._late = LateResults(store, self._late_result_posted)
        self._cache = StateCache()
        self.shutdown = Shutdown()
        self.deliveries = Deliveries(setup, store)

    @contextlib.asynccontextmanager
    async def after(
        self, visit: Visit, on_event: OnEvent | None, *, wait: bool = True
    ) -> AsyncIterator[Driver | None]:
        """Drives a conversation until the visit is over, and yields its driver.

        Without `wait` it yields None if the conversation is in other hands.
        """
        id = visit.conversation
        async with self._listening(visit, on_event) as listeners, self._reserving(visit) as reserve:
            while True:
                async with self.locks.ticket(id) as ticket:
                    if not await ticket.try_acquire():
                        if not wait:
                            break
                        await reserve()
                        await visit.before_waiting()
                        await ticket.acquire()
                    async with self._taken(visit, listeners) as driver:
                        await self._advance_children(driver)
                        await visit.begin(driver)
                        if await drive(driver, visit.is_over) or not wait:
                            yield driver
                            return
                        await reserve()
                await asyncio.sleep(_STEP_ASIDE)
            yield None

    @contextlib.asynccontextmanager
    async def reserving_call(self, id: str) -> AsyncIterator[None]:
        """Meanwhile other drivers leave this call, or the call of this approval, to the caller."""
        async with self.locks.ticket(reservation(None, id)) as ticket:
            await ticket.try_acquire()
            yield

    async def aclose(self) -> None:
        await self._late.post_all()
        await self.deliveries.aclose()
        await self.store.run(self.locks.close)
        self.shutdown.begun = False  # its owner may go on using the agent

    @contextlib.asynccontextmanager
    async def _reserving(self, visit: Visit) -> AsyncIterator[Callable[[], Awaitable[None]]]:
        """Yields a function, after which other drivers leave the visit's message to its sender."""
        message = visit.errand.message
        async with self.locks.ticket(reservation(visit.conversation, message or "")) as ticket:

            async def reserve() -> None:
                if message and not ticket.held:
                    await ticket.try_acquire()

            yield reserve

    @contextlib.asynccontextmanager
    async def _listening(self, visit: Visit, on_event: OnEvent | None) -> AsyncIterator[Listeners]:
        # What a child does in its parent's run is passed to that run's listeners, the agent's own among them.
        own = None if visit.errand.parent else self.setup.settings.on_event
        async with Listeners(own, on_event) as listeners:
            with in_conversation(visit.conversation):
                yield listeners

    def _known(self, header: Header) -> Loaded:
        return self._cache.take(header) or Loaded(self.setup.new_vault(header))

    @contextlib.asynccontextmanager
    async def _taken(self, visit: Visit, listeners: Listeners) -> AsyncIterator[Driver]:
        id, agent = visit.conversation, self.setup.settings.name
        about = visit.errand.message or visit.errand.call
        outgoing = partial(self.deliveries.outgoing, asyncio.get_running_loop())

        def take() -> Writer:
            self._late.post(id)
            return self.store.take(id, agent, visit.sender, self._known, outgoing, about)

        writer = await self.store.run(take)
        try:
            yield Driver(self, writer, visit.errand, listeners)
        except JournalError:
            await self._late.post_all()
            raise
        if not writer.has_changes:  # mail that was read after the last commit may get another place later
            self._cache.keep(writer.header, writer.loaded)

    async def _advance_children(self, top: Driver) -> None:
        """Does what is due in the agents below, such as a decision from the shell, and reads their news."""
        if top.header.parent or not top.state.children:
            return
        due = await self.store.run(self.store.due_children, top.header.id)
        while due:
            child = due.pop(0)
            with contextlib.suppress(ModelError, SetupError):  # it stays due, and the user gets an answer
                async with self.after(Visit(child, Errand(parent=top)), _relay(top), wait=False) as driver:
                    parent = driver and driver.header.parent
                    if parent and parent not in (top.header.id, *due):
                        due.append(parent)
            await top.read_mail()

    def deliver(self, conversation: str, result: LateResult) -> None:
        self._late.deliver(conversation, result)

    async def ask_child(self, parent: Driver, call: Call) -> str:
        visit = ChildVisit(parent, call)
        try:
            async with self.after(visit, _relay(parent)) as child:
                assert child is not None
                return text_of(child.state.runs_by_message[call.id].reply)
        except (ModelError, SetupError, StoppedError, DisplacedError):
            # Its run is stored and due, and whoever resumes it sends the answer.
            return "The agent has the task, but is delayed."

    async def wake(self, conversation: str) -> bool:
        """Hands a conversation to a worker. False if there are none."""
        if self._scheduler:
            await self._scheduler.wake(self.setup.settings.name, conversation)
        return self._scheduler is not None

    async def _late_result_posted(self, conversation: str) -> None:
        """Updates the review and the audit log. Telling Claude is left due, for a caller who listens."""
        if await self.wake(conversation):
            return
        async with (
            self._listening(visit := Visit(conversation, Errand()), None) as listeners,
            self.locks.ticket(conversation) as ticket,
        ):
            await ticket.acquire()
            snapshot = await self.store.run(self.store.snapshot, conversation, None, "")
            # With a run open, its next driver reads the mail, and a worker may be at it now.
            if snapshot.state.run is None:
                async with self._taken(visit, listeners) as driver:
                    await driver.commit()


def _relay(parent: Driver) -> OnEvent | None:
    return parent.listeners.emit if parent.listeners else None

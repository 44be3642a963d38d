"""Gives a conversation a driver: waits for its lock, takes it from the journal, and runs the loop.

Who drives
----------
Any number of callers, in any number of processes, may want one conversation. Each comes with a `Goal`, and
drives the conversation itself until that is reached: a tool must get the `deps` of the caller whose work it
does, and that caller's listeners must hear of it. Three things keep callers apart.

The *epoch* makes it safe. Taking a conversation from the journal raises its epoch, and a commit with an
older one fails. Every step that reaches outside commits first, so a displaced driver starts nothing. The
result of what it had started still counts, and goes to the mailbox (`late_results.py`).

The *lock* makes it orderly: only its holder takes the conversation, so drivers seldom displace each other.
It dies with its process (`journal/db/locks.py`), so there is no lease to renew or to wait out. Workers
take none, since Temporal gives a conversation to one of them at a time.

A *reservation* keeps work for its caller. It is one more lock, named after a message or a decided call, and
says "I am alive, and will run this myself". A decision is reserved before it is stored, and a message before
it is posted. If the caller dies, so does the reservation, and the next driver does the work.

    A caller that is   | finds                           | so it                          | and is
    -------------------+---------------------------------+--------------------------------+---------
    arriving           | the lock free                   | takes the conversation         | driving
    arriving           | the lock held                   | reserves and posts its message | waiting
    waiting            | the lock free                   | takes the conversation         | driving
    driving            | its own work, or nobody's       | runs it                        | driving
    driving            | only work that others reserved  | reserves its message, unlocks  | aside
    driving            | its goal reached                | unlocks                        | done
    aside              | that a moment has passed        |                                | arriving

A driver steps aside because messages run in the order in which they were stored, while the lock goes to
whichever process asks next. Its own message may be behind one whose sender still waits. Callers cannot step
aside for each other for ever, since the one who has reserved the oldest work never does.

A caller that would not wait, such as the sweeper, is done wherever the table says waiting or aside.

A run may be open when a driver comes, because its driver died or an error paused it. `driver/precedence.py`
decides whether that run goes on, gives way to newer work, or stays paused.
"""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator
from dataclasses import replace
from functools import partial
from typing import Protocol

from toolrail.config.settings import OnEvent
from toolrail.config.setup import Setup
from toolrail.core.backoff import Backoff
from toolrail.core.claims import Pool
from toolrail.core.events import Received
from toolrail.core.goals import Goal
from toolrail.core.limits import to_nano
from toolrail.core.state import Call, Header, State
from toolrail.core.transcript import text_block
from toolrail.driver.driver import Driver, LateResult
from toolrail.driver.listeners import Listeners
from toolrail.driver.loop import drive
from toolrail.driver.precedence import reservation
from toolrail.driver.shutdown import Shutdown, StoppedError
from toolrail.errors import JournalError, ModelError, SetupError, in_conversation
from toolrail.journal.log.checkpoints import Loaded, StateCache
from toolrail.journal.log.children import child_id, words
from toolrail.journal.log.conversations import Sender
from toolrail.journal.log.writer import DisplacedError, Writer
from toolrail.journal.store import Store
from toolrail.options import TEXT
from toolrail.privacy.vault import Vault
from toolrail.runtime.deliveries import Deliveries
from toolrail.runtime.intake import Incoming
from toolrail.runtime.late_results import LateResults
from toolrail.views.snapshot import Snapshot

_STEP_ASIDE = Backoff.doubling(0.02, 0.1)
"""For a caller in another process to notice that the lock is free."""


class Scheduler(Protocol):
    """Something other than locks that decides who drives a conversation, as Temporal does."""

    async def wake(self, agent: str, conversation: str) -> None: ...


class ChildTask:
    """The message that an agent gets from its parent's call, with the parent's user, data and secrets."""

    output = None

    def __init__(self, parent: Driver, call: Call) -> None:
        header, limits, run = parent.header, parent.settings.limits, parent.run
        path = f"{header.delegate}/{call.tool}" if header.delegate else call.tool
        self.owner = Sender(header.user, data=header.data, parent=header, delegate=path)
        self._id, self._text, self._secrets = call.id, call.arguments["message"], parent.vault.secrets
        self._delegated = {
            "tokens": limits.tokens - run.tokens,
            "cost": None if limits.usd is None else max(to_nano(limits.usd) - run.spent, 0),
            "untrusted": sorted(parent.untrusted()),
            "gated": sorted(parent.state.gated),
            "run": run.id,
            "message": run.users_message,
            "asked_at": min(call.at, run.asked_at),
        }

    async def received(self, state: State, vault: Vault) -> Received | None:
        """The event that stores it. None if the child has it already."""
        if state.received(self._id):
            return None
        new = list(set(self._secrets) - set(vault.secrets))
        vault.load(new)
        vault.unsaved += new
        return Received(self._id, [text_block(vault.redact(self._text))], delegated=self._delegated)


class Drivers:
    """Makes the drivers of one agent's conversations in this process."""

    def __init__(self, setup: Setup, store: Store, scheduler: Scheduler | None) -> None:
        self.setup, self.store, self._scheduler = setup, store, scheduler
        self.locks = store.locks(scheduled=scheduler is not None)
        self._late = LateResults(store, self._late_result_posted)
        self._cache = StateCache()
        self._noted: frozenset[Pool] = frozenset()
        self.shutdown = Shutdown()
        self.deliveries = Deliveries(setup, store)

    @contextlib.asynccontextmanager
    async def reaching(
        self,
        id: str,
        goal: Goal,
        on_event: OnEvent | None,
        *,
        message: Incoming | ChildTask | None = None,
        parent: Driver | None = None,
        wait: bool = True,
    ) -> AsyncIterator[Driver | None]:
        """Drives a conversation until the goal is reached, and yields its driver.

        `message` is the one that the goal names. Without `wait` it yields None if the lock is held.
        """
        TEXT.check("`conversation`", id)
        async with (
            self._listening(id, on_event, parent) as listeners,
            self.locks.ticket(reservation(id, goal.message or "")) as reserved,
        ):

            async def reserve() -> None:
                if message and not reserved.held:
                    await reserved.try_acquire()

            for turn in itertools.count(1):
                async with self.locks.ticket(id) as lock:
                    if not await lock.try_acquire():
                        if not wait:
                            break
                        await reserve()
                        if isinstance(message, Incoming):
                            await self.post(message)
                        goal = replace(goal, resume=False)  # any pause from now on is news to this caller
                        await lock.acquire()
                    async with self._taken(id, goal, listeners, message, parent) as driver:
                        await self._advance_children(driver)
                        if message and (received := await message.received(driver.state, driver.vault)):
                            driver.add(received)
                        is_done = await drive(driver)
                        if is_done or not wait:
                            yield driver
                            return
                        await reserve()
                await asyncio.sleep(_STEP_ASIDE.after(turn))
            yield None

    @contextlib.asynccontextmanager
    async def reserving_call(self, id: str) -> AsyncIterator[None]:
        """Meanwhile other drivers leave this call, or the call of this approval, to the caller."""
        async with self.locks.ticket(reservation(None, id)) as ticket:
            await ticket.try_acquire()
            yield

    async def post(self, message: Incoming) -> Snapshot:
        """Puts a message into the mailbox, for the next driver. Returns the conversation as it was before."""
        id, agent = message.conversation, self.setup.settings.name
        if message.owner:
            await self.store.run(self.store.enter, id, agent, message.owner)
        snapshot = await self.store.run(self.store.snapshot, id, agent, message.id)
        if received := await message.received(snapshot.state, snapshot.vault, snapshot.posted):
            await self.store.run(self.store.post, id, received, snapshot.vault)
        return snapshot

    def note_pools(self) -> None:
        """Stores which tools today's rules count, for other agents and for erasure. It blocks."""
        today = self.setup.pools().deployment
        if today.pools != self._noted:
            self.store.known_pools(self.setup.settings.name, today, note=True)
            self._noted = today.pools

    async def aclose(self) -> None:
        await self._late.post_all()
        await self.deliveries.aclose()
        await self.store.run(self.locks.close)
        self.shutdown.begun = False  # its owner may go on using the agent

    @contextlib.asynccontextmanager
    async def _listening(
        self, id: str, on_event: OnEvent | None = None, parent: Driver | None = None
    ) -> AsyncIterator[Listeners]:
        # What a child does in its parent's run is passed to that run's listeners, the agent's own among them.
        own = None if parent else self.setup.settings.on_event
        async with Listeners(own, on_event) as listeners:
            with in_conversation(id):
                yield listeners

    def _known(self, header: Header) -> Loaded:
        return self._cache.take(header) or Loaded(self.setup.new_vault(header))

    @contextlib.asynccontextmanager
    async def _taken(
        self,
        id: str,
        goal: Goal,
        listeners: Listeners,
        message: Incoming | ChildTask | None = None,
        parent: Driver | None = None,
    ) -> AsyncIterator[Driver]:
        """Takes a conversation from the journal, which raises its epoch and reads its mail."""
        agent, about = self.setup.settings.name, goal.message or goal.call
        owner, output = (message.owner, message.output) if message else (None, None)
        outgoing = partial(self.deliveries.outgoing, asyncio.get_running_loop())

        def take() -> Writer:
            self.note_pools()
            self._late.post(id)
            return self.store.take(id, agent, owner, self._known, outgoing, about)

        writer = await self.store.run(take)
        try:
            yield Driver(self, writer, goal, listeners, output=output, parent=parent)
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
                async with self.reaching(child, Goal(), _relay(top), parent=top, wait=False) as driver:
                    parent = driver and driver.header.parent
                    if parent and parent not in (top.header.id, *due):
                        due.append(parent)
            await top.read_mail()

    def deliver(self, conversation: str, result: LateResult) -> None:
        self._late.deliver(conversation, result)

    async def ask_child(self, parent: Driver, call: Call) -> str:
        id, goal, task = child_id(parent.header.id, call.tool), Goal(message=call.id), ChildTask(parent, call)
        try:
            async with self.reaching(id, goal, _relay(parent), message=task, parent=parent) as child:
                assert child is not None
                return words(child.state.runs_by_message[call.id])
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
        async with self._listening(conversation) as listeners, self.locks.ticket(conversation) as lock:
            await lock.acquire()
            snapshot = await self.store.run(self.store.snapshot, conversation, None, "")
            # With a run open, its next driver reads the mail, and a worker may be at it now.
            if snapshot.state.run is None:
                async with self._taken(conversation, Goal(), listeners) as driver:
                    await driver.commit()


def _relay(parent: Driver) -> OnEvent | None:
    return parent.listeners.emit if parent.listeners else None

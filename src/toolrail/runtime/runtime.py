"""The ways into a conversation, for `Agent`, the HTTP service, the MCP server and workers."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping
from functools import partial
from typing import Any, Protocol

from sqlalchemy import Connection

from toolrail import events
from toolrail.claude import Claude, Prices
from toolrail.config.catalogue import Catalogue
from toolrail.config.settings import OnEvent, Settings, ToolSource
from toolrail.core.state import Call, Header, Run, State
from toolrail.driver.driver import Driver
from toolrail.driver.listeners import Listeners
from toolrail.driver.loop import drive
from toolrail.driver.shutdown import Shutdown
from toolrail.errors import JournalError, SetupError, in_conversation
from toolrail.journal import Journal, conversations
from toolrail.journal.conversations import Sender
from toolrail.journal.decisions import ReviewerDecision
from toolrail.journal.journal import database_of
from toolrail.journal.locks import Locks, NoLocks
from toolrail.journal.state_cache import StateCache
from toolrail.journal.store import Store
from toolrail.journal.writer import Writer
from toolrail.privacy import Redactor
from toolrail.privacy.scrubbing import OpenVault
from toolrail.privacy.vault import Vault
from toolrail.records import Approval, Result
from toolrail.runtime import edits, intake
from toolrail.runtime.intake import Incoming
from toolrail.runtime.late_results import LateResults
from toolrail.views import results
from toolrail.views.snapshot import Snapshot


class Scheduler(Protocol):
    """Something other than locks that decides who drives a conversation, as Temporal does."""

    async def wake(self, agent: str, conversation: str) -> None: ...


class Runtime:
    """Takes messages and decisions in, and gives each conversation a driver when it needs one."""

    def __init__(self, settings: Settings, scheduler: Scheduler | None = None) -> None:
        self.settings = settings
        self.store = Store(Journal(settings.db, create=True), self._new_vault)
        self.shutdown = Shutdown()
        self._database = database_of(self.store.journal)
        self._scheduler = scheduler
        self._locks = NoLocks(self._database) if scheduler else Locks(self._database)
        self._claude = settings.client if isinstance(settings.client, Claude) else Claude(settings.client)
        self._prices = Prices(settings.prices)
        self._redactor = Redactor() if settings.redact is True else settings.own_redactor
        self._sources = [item for item in settings.tools if isinstance(item, ToolSource)]
        self._own: list[Any] = [item for item in settings.tools if not isinstance(item, ToolSource | dict)]
        self._catalogue = Catalogue(settings, self._redactor, self._own)
        if not self._sources:
            _ = self._catalogue.pinned  # refuses a wrong name now, not in the first run
        self._late = LateResults(self._database, self._new_vault, self._late_result_posted)
        self._states = StateCache()

    async def open(self) -> None:
        """Connects to the journal now, so that a wrong address is refused before any work."""
        await self._database.run(self.store.open)

    async def catalogue(self) -> Catalogue:
        if self._sources:
            tools = self._own + [tool for source in self._sources for tool in await source.tools()]
            if tools != self._catalogue.routable:
                self._catalogue = Catalogue(self.settings, self._redactor, tools)
        return self._catalogue

    def _new_vault(self, header: Header) -> Vault:
        if self._redactor is None:
            return OpenVault()
        return Vault(self._redactor, header.salt, self._catalogue.public)

    async def message(self, content: intake.Content, **options: Any) -> Incoming:
        return intake.message(self.settings.name, await self.catalogue(), content, **options)

    async def send(self, message: Incoming, on_event: OnEvent | None = None) -> Result[Any]:
        """Stores the message, waits for its turn, and drives its run."""
        async with self._delivered(message, on_event) as driver:
            return _conclude(driver, driver.state.runs_by_message[message.id])

    async def call(self, message: Incoming, on_event: OnEvent | None = None) -> Call:
        """Takes an `intake.direct_call` down the guarded path."""
        async with self._delivered(message, on_event) as driver:
            return driver.state.calls[message.id]

    @contextlib.asynccontextmanager
    async def _delivered(self, message: Incoming, on_event: OnEvent | None) -> AsyncIterator[Driver]:
        def answered(state: State) -> bool:
            run = state.runs_by_message.get(message.id)
            return run is not None and run.ended is not None

        id = message.conversation
        async with self._listening(id, on_event) as listeners, self._locks.ticket(id) as ticket:
            if not await ticket.try_acquire():
                await self.post(message)
                await ticket.acquire()
            async with self._taken(id, listeners, message.sender) as driver:
                driver.message, driver.output = message.id, message.output
                if not driver.state.knows(message.id):
                    _check_fits(message, driver.state)
                    driver.add(await message.received(driver.vault))
                await drive(driver, answered)
                yield driver

    async def post(self, message: Incoming) -> Snapshot:
        """Only stores the message, for the next driver. Returns the conversation as it was before."""
        id, agent = message.conversation, self.settings.name
        await self._database.run(
            self._database.write, lambda c: conversations.enter(c, id, agent, message.sender)
        )
        snapshot = await self.snapshot(id)
        if not snapshot.state.knows(message.id):
            _check_fits(message, snapshot.state)
            received = await message.received(snapshot.vault)

            def post(connection: Connection) -> None:
                conversations.find(connection, id, lock=True)
                conversations.post(connection, id, received)
                conversations.save_secrets(connection, id, snapshot.vault.unsaved)

            await self._database.run(self._database.write, post)
        return snapshot

    async def decide(
        self,
        id: str,
        decision: ReviewerDecision,
        *,
        by: str,
        reason: str | None = None,
        arguments: Mapping[str, Any] | None = None,
    ) -> Approval:
        """Only stores the decision. `advance` carries it out."""
        edit = (
            None if arguments is None else partial(edits.validate, (await self.catalogue()).tools, arguments)
        )
        record = partial(self.store.decide, id, decision, by=by, reason=reason, edit=edit)
        # Not on the journal's threads, since an edit runs the tool's own validators.
        return await asyncio.to_thread(record, agent=self.settings.name)

    async def advance(
        self,
        conversation: str,
        on_event: OnEvent | None = None,
        *,
        call: str | None = None,
        wait: bool = True,
    ) -> Result[Any] | None:
        """Does all that is due, or with `call` what is due up to the run that concludes that call.

        Returns that run's result, or the last one's. None if there has been no run, or if the conversation
        is in other hands and `wait` is false.
        """
        await self.catalogue()
        async with (
            self._listening(conversation, on_event) as listeners,
            self._hold(conversation, wait) as free,
        ):
            if not free:
                return None
            async with self._taken(conversation, listeners) as driver:
                await drive(driver, lambda state: call is not None and _is_concluded(state, call))
                run = driver.state.calls[call].run if call else driver.state.last_run
                return _conclude(driver, run) if run else None

    async def due(self) -> list[str]:
        """The agent's conversations that `advance` has something to do for."""
        return await asyncio.to_thread(self.store.journal.due, agent=self.settings.name)

    async def snapshot(self, conversation: str) -> Snapshot:
        """The conversation as it is stored, without taking it from its driver."""
        return await self._database.run(self.store.snapshot, conversation, self.settings.name)

    async def aclose(self) -> None:
        for source in self._sources:
            await source.aclose()
        await self._claude.aclose()
        await self._late.post_all()
        await self._database.run(self._locks.close)
        await self._database.run(self._database.close)
        self.shutdown.begun = False  # its owner may go on using the agent

    @contextlib.asynccontextmanager
    async def _hold(self, conversation: str, wait: bool) -> AsyncIterator[bool]:
        async with self._locks.ticket(conversation) as ticket:
            await (ticket.acquire() if wait else ticket.try_acquire())
            yield ticket.held

    @contextlib.asynccontextmanager
    async def _listening(self, conversation: str, on_event: OnEvent | None) -> AsyncIterator[Listeners]:
        async with Listeners(self.settings.on_event, on_event) as listeners:
            with in_conversation(conversation):
                yield listeners

    @contextlib.asynccontextmanager
    async def _taken(
        self, conversation: str, listeners: Listeners, sender: Sender | None = None
    ) -> AsyncIterator[Driver]:
        def take() -> Writer:
            self._late.post(conversation)
            return Writer.take(self._database, conversation, self.settings.name, sender, self._states)

        writer = await self._database.run(take)
        vault = self._new_vault(writer.header)
        vault.load(writer.secrets)
        try:
            yield Driver(
                settings=self.settings,
                catalogue=self._catalogue,
                claude=self._claude,
                prices=self._prices,
                writer=writer,
                vault=vault,
                listeners=listeners,
                shutdown=self.shutdown,
                locked=self._locks.die_with_process,
                deliver=partial(self._late.deliver, conversation),
            )
        except JournalError:
            await self._late.post_all()
            raise
        self._states.keep(writer.header, writer.state)

    async def _late_result_posted(self, conversation: str) -> None:
        """Updates the review and the audit log. Telling Claude is left due, for a caller who listens."""
        if self._scheduler:
            await self._scheduler.wake(self.settings.name, conversation)
            return
        async with self._listening(conversation, None) as listeners, self._hold(conversation, wait=True):
            state = (await self.snapshot(conversation)).state
            if state.run is None:  # else its next driver reads the mail, and a worker may be at it now
                async with self._taken(conversation, listeners) as driver:
                    await driver.commit()


def _is_concluded(state: State, call: str) -> bool:
    found = state.calls[call]
    return found.outcome != "approved" and call not in state.unreported and found.run.ended is not None


def _conclude(driver: Driver, run: Run) -> Result[Any]:
    result = results.result(driver.writer.header, driver.state, run, driver.vault, driver.output)
    driver.listeners.emit(events.Done(result))
    return result


def _check_fits(message: Incoming, state: State) -> None:
    if message.history and (state.transcript or state.waiting):
        raise SetupError("`history` only starts a conversation, and this one has begun. Leave it out.")
    if state.runs_by_message and state.direct != bool(message.direct):
        raise SetupError("One conversation cannot hold both an MCP client's calls and messages for Claude.")

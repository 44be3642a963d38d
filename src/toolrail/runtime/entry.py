"""The ways into a conversation, for `Agent`, the HTTP service, the MCP server and workers."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from functools import partial
from typing import Any

from sqlalchemy import Connection

from toolrail import events
from toolrail.claude import Claude, Prices
from toolrail.core import fold
from toolrail.core.state import Call, Run, State
from toolrail.driver import drive
from toolrail.errors import JournalError, ModelError, SetupError, ToolrailError
from toolrail.journal import Journal, conversations, decisions
from toolrail.journal.conversations import Header, Sender
from toolrail.journal.locks import Locks
from toolrail.journal.queries import database_of
from toolrail.journal.recent import Recent
from toolrail.journal.session import Session
from toolrail.privacy import Redactor
from toolrail.privacy.vault import Vault
from toolrail.records import Approval, Result
from toolrail.runtime import edits, intake, vaults, views
from toolrail.runtime.catalogue import Catalogue
from toolrail.runtime.conversation import Conversation
from toolrail.runtime.intake import Message
from toolrail.runtime.late import LateResults
from toolrail.runtime.listeners import Listeners
from toolrail.runtime.settings import OnEvent, Settings, ToolSource
from toolrail.runtime.shutdown import Shutdown


class Runtime:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.journal = Journal(settings.db, create=True)
        self.database = database_of(self.journal)
        self.shutdown = Shutdown()
        self.wake: Callable[[str], Awaitable[None]] | None = None
        """Set where workers drive: it then takes the place of locks, and hears of late results."""
        self._claude, self._prices = Claude(settings.client), Prices(settings.prices)
        self._redactor = Redactor() if settings.redact is True else settings.redact or None
        self._sources = [item for item in settings.tools if isinstance(item, ToolSource)]
        self._own: list[Any] = [item for item in settings.tools if not isinstance(item, ToolSource | dict)]
        self._catalogue = Catalogue(settings, self._redactor, self._own)
        if not self._sources:
            _ = self._catalogue.pinned  # refuses a wrong name now, not in the first run
        self._locks = Locks(self.database)
        self._late = LateResults(self.database, self.new_vault, self._late_result_posted)
        self._recent = Recent()

    async def catalogue(self) -> Catalogue:
        if self._sources:
            tools = self._own + [tool for source in self._sources for tool in await source.tools()]
            if tools != self._catalogue.routable:
                self._catalogue = Catalogue(self.settings, self._redactor, tools)
        return self._catalogue

    def new_vault(self, header: Header) -> Vault:
        if self._redactor is None:
            return vaults.OpenVault()
        return Vault(self._redactor, header.salt, self._catalogue.public)

    async def message(self, content: intake.Content, **options: Any) -> Message:
        return intake.message(self.settings.name, await self.catalogue(), content, **options)

    async def send(self, message: Message, on_event: OnEvent | None = None) -> Result[Any]:
        """Stores the message, waits for its turn, and drives its run."""
        async with self._delivered(message, on_event) as held:
            return _conclude(held, held.state.runs_by_message[message.id])

    async def call(self, message: Message, on_event: OnEvent | None = None) -> Call:
        """Takes an `intake.direct_call` down the guarded path."""
        async with self._delivered(message, on_event) as held:
            return held.state.calls[message.id]

    @contextlib.asynccontextmanager
    async def _delivered(self, message: Message, on_event: OnEvent | None) -> AsyncIterator[Conversation]:
        def answered(state: State) -> bool:
            run = state.runs_by_message.get(message.id)
            return run is not None and run.ended is not None

        id = message.conversation
        async with self._listening(id, on_event) as listeners, self._locks.ticket(id) as ticket:
            if not await ticket.try_acquire():
                await self.post(message)
                await ticket.acquire()
            async with self._taken(id, listeners, message.sender) as held:
                held.message, held.output = message.id, message.output
                if not held.state.knows(message.id):
                    _check_fits(message, held.state)
                    held.add(await message.received(held.vault))
                await drive(held, answered)
                yield held

    async def post(self, message: Message) -> None:
        """Only stores the message. Whoever drives the conversation next runs it."""
        id, agent = message.conversation, self.settings.name
        await self.database.run(
            self.database.write, lambda c: conversations.enter(c, id, agent, message.sender)
        )
        _, state, vault = await self.database.run(self._read, id, bool(message.history or message.direct))
        if not state.knows(message.id):
            _check_fits(message, state)
            received = await message.received(vault)

            def post(connection: Connection) -> None:
                conversations.find(connection, id, lock=True)
                conversations.post(connection, id, received)
                conversations.save_secrets(connection, id, vault.unsaved)

            await self.database.run(self.database.write, post)

    async def decide(
        self,
        id: str,
        verdict: decisions.Verdict,
        *,
        by: str,
        reason: str | None = None,
        arguments: Mapping[str, Any] | None = None,
    ) -> Approval:
        """Only stores the decision. `advance` carries it out."""
        edit = (
            None if arguments is None else partial(edits.validate, (await self.catalogue()).tools, arguments)
        )
        record = partial(decisions.record, self.database, id, verdict, by=by, reason=reason, edit=edit)
        # Not on the journal's threads, since an edit runs the tool's own validators.
        return await asyncio.to_thread(record, agent=self.settings.name, new_vault=self.new_vault)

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
            async with self._taken(conversation, listeners) as held:
                await drive(held, lambda state: call is not None and _is_concluded(state, call))
                run = held.state.calls[call].run if call else held.state.last_run
                return _conclude(held, run) if run else None

    async def result(
        self, conversation: str, *, message: str | None = None, call: str | None = None
    ) -> Result[Any] | None:
        """The stored result of a message's run, or of the run that concluded a call, if it has ended."""
        header, state, vault = await self.read(conversation)
        run = state.runs_by_message.get(message) if message is not None else None
        if (
            call is not None
            and state.calls[call].outcome != "pending_approval"
            and _is_concluded(state, call)
        ):
            run = state.calls[call].run
        with _in_conversation(conversation):
            if run is not None and run.ended is None and run.paused:
                raise ModelError(run.paused)
            return views.result(header, state, run, vault, None) if run and run.ended else None

    async def read(self, conversation: str) -> tuple[Header, State, Vault]:
        """The conversation as it is stored, without taking it from its driver."""
        return await self.database.run(self._read, conversation)

    def _read(self, conversation: str, with_state: bool = True) -> tuple[Header, State, Vault]:
        state = State()
        with self.database.reading() as connection:
            header = conversations.find(connection, conversation, self.settings.name)
            entries = conversations.entries(connection, conversation) if with_state else []
            secrets = conversations.load_secrets(connection, conversation)
        for entry in entries:
            fold.apply(state, entry)
        return header, state, vaults.load(self.new_vault(header), secrets)

    async def aclose(self) -> None:
        for source in self._sources:
            await source.aclose()
        await self._claude.aclose()
        await self._late.post_all()
        await self.database.run(self._locks.close)
        await self.database.run(self.database.close)

    @contextlib.asynccontextmanager
    async def _hold(self, conversation: str, wait: bool) -> AsyncIterator[bool]:
        if self.wake:
            yield True
            return
        async with self._locks.ticket(conversation) as ticket:
            await (ticket.acquire() if wait else ticket.try_acquire())
            yield ticket.held

    @contextlib.asynccontextmanager
    async def _listening(self, conversation: str, on_event: OnEvent | None) -> AsyncIterator[Listeners]:
        async with Listeners(self.settings.on_event, on_event) as listeners:
            with _in_conversation(conversation):
                yield listeners

    @contextlib.asynccontextmanager
    async def _taken(
        self, conversation: str, listeners: Listeners, sender: Sender | None = None
    ) -> AsyncIterator[Conversation]:
        def take() -> Session:
            self._late.post(conversation)
            return Session.take(self.database, conversation, self.settings.name, sender, self._recent)

        session = await self.database.run(take)
        try:
            yield Conversation(
                settings=self.settings,
                catalogue=self._catalogue,
                claude=self._claude,
                prices=self._prices,
                session=session,
                vault=vaults.load(self.new_vault(session.header), session.secrets),
                listeners=listeners,
                shutdown=self.shutdown,
                locked=self.wake is None,
                deliver=partial(self._late.deliver, conversation),
            )
        except JournalError:
            await self._late.post_all()
            raise
        self._recent.keep(session.header, session.state)

    async def _late_result_posted(self, conversation: str) -> None:
        """Updates the review and the audit log. Telling Claude is left due, for a caller who listens."""
        if self.wake:
            await self.wake(conversation)
            return
        async with self._listening(conversation, None) as listeners, self._hold(conversation, wait=True):
            _, state, _ = await self.read(conversation)
            if state.run is None:  # else its next driver reads the mail, and a worker may be at it now
                async with self._taken(conversation, listeners) as held:
                    await held.commit()


def _is_concluded(state: State, call: str) -> bool:
    found = state.calls[call]
    return found.outcome != "approved" and call not in state.unreported and found.run.ended is not None


def _conclude(held: Conversation, run: Run) -> Result[Any]:
    result = views.result(held.session.header, held.state, run, held.vault, held.output)
    held.listeners.emit(events.Done(result))
    return result


def _check_fits(message: Message, state: State) -> None:
    if message.history and (state.transcript or state.waiting):
        raise SetupError("`history` only starts a conversation, and this one has begun. Leave it out.")
    if state.runs_by_message and state.direct != bool(message.direct):
        raise SetupError("One conversation cannot hold both an MCP client's calls and messages for Claude.")


@contextlib.contextmanager
def _in_conversation(conversation: str) -> Iterator[None]:
    try:
        yield
    except ToolrailError as error:
        error.conversation = conversation
        raise

"""A conversation in this process's hands, with all that a step needs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from toolrail import events
from toolrail.claude import Claude, Prices
from toolrail.core import events as e
from toolrail.core.state import Run, State
from toolrail.journal.session import Claim, Session
from toolrail.privacy.vault import Vault
from toolrail.runtime import vaults, views
from toolrail.runtime.catalogue import Catalogue
from toolrail.runtime.listeners import Listeners
from toolrail.runtime.settings import Settings
from toolrail.runtime.shutdown import Shutdown
from toolrail.tools import OutputFormat

LateResult = Callable[[Vault], e.CallFinished]


@dataclass(kw_only=True)
class Conversation:
    settings: Settings
    catalogue: Catalogue
    claude: Claude
    prices: Prices
    session: Session
    vault: Vault
    listeners: Listeners
    shutdown: Shutdown
    locked: bool
    """Whether we hold a lock that dies with this process."""
    deliver: Callable[[LateResult], None]
    """Takes a result that this session cannot record, from any thread."""
    message: str | None = None
    """The caller's own message. Any other run is driven on someone else's behalf."""
    output: OutputFormat[Any] | None = None

    @property
    def id(self) -> str:
        return self.session.header.id

    @property
    def state(self) -> State:
        return self.session.state

    @property
    def run(self) -> Run:
        assert self.state.run is not None
        return self.state.run

    @property
    def is_callers_run(self) -> bool:
        run = self.state.run
        return run is not None and run.message is not None and run.message.message == self.message

    @property
    def cancel_ends_run(self) -> bool:
        """Only its sender can call a message off. Any other cancel leaves the run to be resumed."""
        return self.is_callers_run and not self.shutdown.begun

    @property
    def streams_text(self) -> bool:
        return bool(self.listeners) and (self.message is None or self.is_callers_run)

    def add(self, *new: e.Event) -> None:
        for event in new:
            self.session.add(self._with_arguments(event) if isinstance(event, e.CallFinished) else event)

    def _with_arguments(self, event: e.CallFinished) -> e.CallFinished:
        """A call that ends before it is validated goes on record with what was asked for."""
        call = self.state.calls[event.call]
        if event.arguments is None and call.arguments is None:
            return replace(event, arguments=vaults.scrub_arguments(self.vault, call.input))
        return event

    async def commit(self, claim: Claim | None = None) -> None:
        """Listeners hear of something only once it is stored."""
        if claim is None and not self.session.has_changes:
            return
        entries = self.session.uncommitted
        secrets = self.vault.unsaved.copy()
        try:
            await self.session.database.run(self.session.commit, secrets, claim)
        finally:
            if entries is not self.session.uncommitted:
                del self.vault.unsaved[: len(secrets)]
                for entry in entries if self.listeners else ():
                    self._announce(entry.event)

    async def read_mail(self) -> None:
        await self.session.database.run(self.session.read_mail)
        vaults.load(self.vault, self.session.secrets)

    def _announce(self, event: e.Event) -> None:
        if not isinstance(event, e.CallStarted | e.CallFinished | e.ApprovalRequested | e.Decided):
            return
        header, call, emit = self.session.header, self.state.calls[event.call], self.listeners.emit
        if isinstance(event, e.CallStarted):
            emit(events.CallStarted(call.id, call.tool, views.call_record(header, call).arguments))
        elif isinstance(event, e.CallFinished) or (
            isinstance(event, e.Decided) and event.decision != "approved"
        ):
            emit(events.CallFinished(views.call_record(header, call)))
        if event is {"pending_approval": call.approval, "unknown": call.finished}.get(call.outcome):
            emit(events.ApprovalRequested(views.waiting_record(header, call)))

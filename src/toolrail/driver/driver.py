"""A conversation in this process's hands, with all that a step needs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol, TypeVar

from toolrail.config.delegates import delegate_of
from toolrail.config.setup import Setup
from toolrail.core import events as e
from toolrail.core.claims import Claim, Findings
from toolrail.core.goals import Goal
from toolrail.core.state import Call, Run
from toolrail.core.vocabulary import Reason
from toolrail.driver.conversation import Conversation
from toolrail.driver.listeners import Listeners
from toolrail.driver.shutdown import Shutdown
from toolrail.journal.db.locks import Locks
from toolrail.journal.log.spending import Spend
from toolrail.journal.log.writer import Writer
from toolrail.journal.store import Store
from toolrail.privacy import scrubbing
from toolrail.privacy.vault import Vault
from toolrail.tools import OutputFormat
from toolrail.views.events import announcements

T = TypeVar("T")
LateResult = Callable[[Vault], e.CallFinished]


class TakenOver(Exception):
    """Staff took the conversation over, or a parent was cancelled, just before a request was to be sent."""


class Host(Protocol):
    """What a driver needs of the process that it runs in."""

    setup: Setup
    store: Store
    locks: Locks
    shutdown: Shutdown

    def deliver(self, conversation: str, result: LateResult) -> None:
        """Takes a result that its driver cannot record, from any thread."""

    async def ask_child(self, parent: "Driver", call: Call) -> str:
        """Has the agent behind a call answer it, and gives what that agent has said so far."""


class Driver(Conversation):
    """Advances one conversation. Only one driver at a time can commit to it."""

    def __init__(
        self,
        host: Host,
        writer: Writer,
        goal: Goal,
        listeners: Listeners,
        *,
        output: OutputFormat[Any] | None,
        parent: "Driver | None",
    ) -> None:
        super().__init__(host.setup, host.store, writer)
        self.host, self.writer, self.listeners = host, writer, listeners
        self.goal = goal
        """What its caller came for. All else that it does is on someone else's behalf."""
        self.output = output
        """The type that the answer to its caller's message must have."""
        self.parent = parent
        """The driver in whose run this one works, if its agent is used as a tool."""
        self.cancelled = False
        """Its sender has called the run off, while an agent that it uses as a tool may still be at work."""

    @property
    def run(self) -> Run:
        return self.state.open_run

    @property
    def is_callers_run(self) -> bool:
        run = self.state.run
        return run is not None and run.message is not None and run.message.message == self.goal.message

    @property
    def cancel_ends_run(self) -> bool:
        """Only its sender can call a message off. Any other cancel leaves the run to be resumed."""
        return self.is_callers_run and not self.host.shutdown.begun

    @property
    def is_called_off(self) -> bool:
        return self.cancelled or (self.parent is not None and self.parent.is_called_off)

    @property
    def must_stop(self) -> bool:
        """Claude is not asked, and no new call starts."""
        return bool(self.state.staff) or self.writer.top_is_with_staff or self.is_called_off

    @property
    def streams_text(self) -> bool:
        is_wanted = self.goal.message is None or self.is_callers_run
        return bool(self.listeners) and is_wanted and self.header.parent is None

    def add(self, *new: e.Event) -> None:
        for event in new:
            if isinstance(event, e.CallFinished):
                self.writer.add(self._with_arguments(event))
                self._plan_verify(self.state.calls[event.call])
            else:
                self.writer.add(event)

    def _whole_result(self, call: str) -> str | None:
        """A read's result may not be committed yet when the next call is judged."""
        for _, _, event in self.writer.uncommitted:
            if isinstance(event, e.CallFinished) and event.call == call and event.whole:
                return event.whole
        return super()._whole_result(call)

    def _plan_verify(self, call: Call) -> None:
        """A request that was sent just before the timeout gets as long again to arrive, or to be dropped."""
        tool = self.catalogue.tools.get(call.tool)
        if call.stage.is_in_doubt and tool and tool.verify and call.started and not call.verifications:
            self.writer.add(e.VerifyPlanned(call.id, call.started.deadline + tool.timeout))

    def _with_arguments(self, event: e.CallFinished) -> e.CallFinished:
        """A call that ends before it starts goes on record with what was asked for."""
        call = self.state.calls[event.call]
        tool = self.catalogue.tools.get(call.tool)
        if call.started is None and tool and tool.effect != "read" and not delegate_of(tool):
            event = replace(event, acts=True)
        if event.arguments is None and call.arguments is None:
            return replace(event, arguments=scrubbing.scrub_arguments(self.vault, call.input))
        return event

    async def commit(self) -> None:
        """Stores the events that were added. Listeners hear of them only then."""
        if self.writer.has_changes:
            await self._commit(self.writer.commit)

    async def claim(self, claims: Sequence[Claim]) -> list[Findings]:
        return await self._commit(self.writer.claim, claims)

    async def reserve(self, request: e.Requested, caps: Mapping[Reason, int]) -> dict[Reason, Spend] | None:
        return await self._commit(self.writer.reserve, request, caps)

    async def _commit(self, commit: Callable[..., T], *arguments: object) -> T:
        entries = self.writer.uncommitted
        try:
            found = await self.store.run(commit, *arguments)
        finally:
            if self.listeners and entries is not self.writer.uncommitted:
                self._announce(entries)
        if self.writer.has_urgent_mail:
            await self.read_mail()
        if self.must_stop and self.state.request:
            self.add(e.Settled(self.state.request.request, "The run was stopped before this was sent."))
            raise TakenOver
        return found

    async def read_mail(self) -> None:
        await self.store.run(self.writer.read_mail)

    def _announce(self, entries: list[e.Entry]) -> None:
        for entry in entries:
            for event in announcements(self.header, self.state, self.vault, entry.event):
                self.listeners.emit(event)

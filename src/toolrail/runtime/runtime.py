"""The ways into a conversation, for `Agent`, the HTTP service, the MCP server and workers."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from toolrail import events
from toolrail.config.catalogue import Catalogue
from toolrail.config.settings import OnEvent, Settings
from toolrail.config.setup import Setup
from toolrail.core.goals import Goal
from toolrail.core.state import Call, Run
from toolrail.driver.conversation import Conversation, Stored
from toolrail.driver.listeners import Listeners
from toolrail.errors import ToolrailError
from toolrail.journal.log import decisions
from toolrail.journal.log.decisions import ReviewerDecision, UserDecision
from toolrail.journal.store import Store
from toolrail.logs import log
from toolrail.options import check_name
from toolrail.records import Approval, Result
from toolrail.rules.book import RuleBook
from toolrail.runtime import completions, edits, handover, intake, recording
from toolrail.runtime.drivers import Drivers, Scheduler
from toolrail.runtime.intake import Incoming
from toolrail.tools import OutputFormat, Tool
from toolrail.views import results
from toolrail.views.snapshot import Snapshot


class Runtime:
    """Takes messages and decisions in, and has them carried out."""

    def __init__(self, settings: Settings, scheduler: Scheduler | None = None) -> None:
        self.settings = settings
        self._setup = Setup(settings)
        self.store = Store.for_agent(settings.db, self._setup.new_vault)
        self._drivers = Drivers(self._setup, self.store, scheduler)
        self.shutdown, self.deliveries = self._drivers.shutdown, self._drivers.deliveries

    async def open(self) -> None:
        """Connects to the journal now, so that a wrong address is refused before any work."""
        await self.store.run(self.store.open)

    async def catalogue(self) -> Catalogue:
        return await self._setup.refresh()

    async def rules(self) -> RuleBook:
        await self._setup.refresh()
        return self._setup.rules

    async def message(self, content: intake.Content, **options: Any) -> Incoming:
        return await intake.message(self.settings.name, await self.catalogue(), content, **options)

    async def send(self, message: Incoming, on_event: OnEvent | None = None) -> Result[Any]:
        """Stores the message, waits for its turn, and drives its run."""
        goal = Goal(message=message.id)
        async with self._drivers.reaching(message.conversation, goal, on_event, message=message) as driver:
            assert driver is not None
            run = driver.state.runs_by_message[message.id]
            return await self.conclude(driver.writer, run, driver.listeners, message.output)

    async def call(self, message: Incoming, on_event: OnEvent | None = None) -> Call:
        """Takes an `intake.direct_call` down the guarded path."""
        goal = Goal(message=message.id)
        async with self._drivers.reaching(message.conversation, goal, on_event, message=message) as driver:
            assert driver is not None
            return driver.state.calls[message.id]

    async def post(self, message: Incoming) -> Snapshot:
        """Leaves a message for the next driver. Returns the conversation as it was before."""
        return await self._drivers.post(message)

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
        if arguments is None:
            store = partial(self.store.decide, id, decision, by=by, reason=reason, agent=self.settings.name)
            return await self.store.run(store)
        approval = await self.store.run(self.store.journal.approval, id)
        decisions.check(approval, decision, by, reason)
        snapshot = await self.snapshot(approval.conversation, about=approval.call_id)
        await self.catalogue()
        conversation = Conversation(self._setup, self.store, snapshot)
        async with conversation.leaving_deps():
            edit = await edits.check(conversation, approval, arguments)
        record = partial(self.store.record_decision, approval, decision, conversation.vault, by=by, edit=edit)
        return await self.store.run(record)

    async def answer(self, id: str, decision: UserDecision, *, user: str | None) -> Approval:
        """Only stores a user's answer to a confirmation. `advance` carries it out."""
        return await self.store.run(
            partial(self.store.answer, id, decision, user=user, agent=self.settings.name)
        )

    async def complete(self, call: str, result: Any, error: str | None) -> str | None:
        """Only stores a deferred call's result, and returns the conversation that `advance` is to be given.

        None means that the call's tool has not returned yet. Its own driver then finds the result.
        """
        await self.catalogue()
        conversation = await self.store.run(self.store.conversation_of, call, self.settings.name)
        snapshot = await self.snapshot(conversation, about=call)
        finished = await completions.check(
            Conversation(self._setup, self.store, snapshot), call, result, error
        )
        is_running = await self.store.run(self.store.complete, conversation, finished, snapshot.vault)
        return None if is_running else conversation

    async def note_pools(self) -> None:
        await self.catalogue()
        await self.store.run(self._drivers.note_pools)

    async def record(self, effects: Mapping[str, recording.SideEffect]) -> int:
        await self.catalogue()
        return await asyncio.to_thread(recording.record, self._setup, self.store, effects)

    def tool_to_record(self, name: str) -> Tool:
        return recording.find_tool(self._setup, name)[-1]

    async def take_over(
        self, conversation: str, *, by: str, reason: str | None = None, instead_of: str | None = None
    ) -> None:
        """Makes `by` the holder. Like `say` and `hand_back`, it leaves what follows to `catch_up`."""
        await self._from_staff(conversation, handover.take_over, by, reason, instead_of)

    async def say(self, conversation: str, text: str, *, by: str, message_id: str | None = None) -> None:
        await self._from_staff(conversation, handover.say, text, by, message_id)

    async def hand_back(self, conversation: str, *, by: str) -> None:
        await self._from_staff(conversation, handover.hand_back, by)

    async def _from_staff(self, conversation: str, step: Callable[..., None], *given: str | None) -> None:
        check_name("conversation", conversation)
        snapshot = await self.snapshot(conversation, about="")
        await asyncio.to_thread(step, self.store, snapshot, *given)

    async def catch_up(self, conversation: str, on_event: OnEvent | None = None) -> None:
        """Does what is due, unless the conversation is in other hands. It asks for no result."""
        await self.catalogue()
        async with self._drivers.reaching(conversation, Goal(), on_event, wait=False):
            pass

    async def carry_out(
        self, id: str, decide: Callable[[], Awaitable[Approval]], on_event: OnEvent | None
    ) -> Result[Any]:
        """Calls `decide` to store a decision on that id, and drives the run that follows from it."""
        async with self._drivers.reserving_call(id):
            decided = await decide()
            result = await self.advance(decided.conversation, on_event, call=decided.call_id)
        assert result is not None
        return result

    async def advance(
        self,
        conversation: str,
        on_event: OnEvent | None = None,
        *,
        call: str | None = None,
        wait: bool = True,
        resume: bool = False,
    ) -> Result[Any] | None:
        """Does all that is due, or with `call` what is due up to the run that concludes that call.

        Returns that run's result, or the last one's. None if there has been no run, or if the conversation
        is in other hands and `wait` is false. `resume` also takes up a run that an API error paused.
        """
        await self.catalogue()
        goal = Goal(call=call, resume=resume)
        async with self._drivers.reaching(conversation, goal, on_event, wait=wait) as driver:
            if driver is None:
                return None
            parent = driver.header.parent
            if parent is None:
                run = goal.run(driver.state)
                return await self.conclude(driver.writer, run, driver.listeners) if run else None
            goal = goal.on_parent(driver.state)
        # A child's news is in its parent's mailbox now, and it is the parent who tells the user.
        if await self._drivers.wake(parent):
            return None
        return await self.advance(parent, on_event, call=goal.call, wait=wait)

    async def compact(self, conversation: str) -> None:
        await self.catalogue()
        async with self._drivers.reaching(conversation, Goal(compact=True), None):
            pass

    async def advance_due(self) -> list[Result[Any]]:
        found = []
        for conversation in await self.due():
            try:
                found.append(await self.advance(conversation, wait=False))
            except ToolrailError as error:
                log.error("Conversation %r could not be resumed. %s", conversation, error)
        await self.deliveries.send_due(hurry=False)
        return [result for result in found if result]

    async def due(self) -> list[str]:
        """The agent's conversations that `advance` has something to do for."""
        return await asyncio.to_thread(self.store.journal.due, agent=self.settings.name)

    async def snapshot(self, conversation: str, *, about: str | None = None) -> Snapshot:
        """The conversation as it is stored. With `about`, an id, older parts may be left out."""
        return await self.store.run(self.store.snapshot, conversation, self.settings.name, about)

    async def aclose(self) -> None:
        await self._setup.aclose()
        await self._drivers.aclose()
        await self.store.run(self.store.journal.close)

    async def conclude(
        self, stored: Stored, run: Run, listeners: Listeners, output: OutputFormat[Any] | None = None
    ) -> Result[Any]:
        """Makes a run's result and announces it. If the run ended in an error, that is raised."""
        state = stored.state
        result = results.result(stored.header, state, run, stored.vault, output, self.settings.lines)
        if state.children:
            result = results.as_children_stand(result, state, run)
            result = await self.store.run(self.store.with_children, result)
        listeners.emit(events.Done(result))
        return result

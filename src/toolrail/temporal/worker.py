"""A worker process: it advances the conversations that Temporal hands it, and sweeps for due ones."""

import asyncio
from collections.abc import Sequence
from datetime import timedelta
from functools import partial

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.worker import PollerBehaviorSimpleMaximum, Worker

from toolrail.agent import Agent
from toolrail.driver.shutdown import StoppedError
from toolrail.errors import ModelError, SetupError, ToolrailError
from toolrail.internals import host
from toolrail.journal.log.writer import DisplacedError
from toolrail.logs import log, log_without_text
from toolrail.runtime.sweeper import Sweeper
from toolrail.temporal.scheduler import Scheduler
from toolrail.temporal.workflow import ADVANCE, ConversationWorkflow

_HEARTBEAT = timedelta(seconds=1)


async def work(scheduler: Scheduler, agents: Sequence[Agent], stop: asyncio.Event, concurrency: int) -> None:
    """Returns once `stop` is set and the running writes have finished."""
    async with asyncio.TaskGroup() as tasks:
        for agent in agents:
            tasks.create_task(AgentWorker(scheduler, agent, concurrency).run(stop))


class LockedError(ToolrailError):
    """A process that is no worker, such as an MCP server, is driving the conversation."""


class AgentWorker:
    """Takes one agent's conversations from its task queue."""

    def __init__(self, scheduler: Scheduler, agent: Agent, concurrency: int) -> None:
        self._scheduler, self._name, self._runtime = scheduler, agent.name, host(agent, scheduler)
        self._passes: set[asyncio.Task[ApplicationError | None]] = set()
        self._in_hand: list[str] = []
        self._worker = Worker(
            scheduler.client,
            task_queue=scheduler.task_queue(agent.name),
            workflows=[ConversationWorkflow],
            activities=[self._activity],
            max_concurrent_activities=concurrency,
            max_concurrent_workflow_tasks=4,  # in a burst, tasks time out in our queue, but not in Temporal's
            max_heartbeat_throttle_interval=_HEARTBEAT,
            graceful_shutdown_timeout=timedelta(days=7),  # `run` decides when it is safe to cancel
            # Each cached workflow and open poll of a lost worker holds a task back until it times out.
            max_cached_workflows=0,
            workflow_task_poller_behavior=PollerBehaviorSimpleMaximum(1),
            activity_task_poller_behavior=PollerBehaviorSimpleMaximum(1),
            disable_eager_activity_execution=True,
        )

    async def run(self, stop: asyncio.Event) -> None:
        polling = asyncio.create_task(self._worker.run())
        stopped = asyncio.create_task(stop.wait())
        sweeper = Sweeper(self._due, partial(self._scheduler.ensure, self._name), self._runtime)
        try:
            await asyncio.wait([polling, stopped], return_when=asyncio.FIRST_COMPLETED)
        finally:
            stopped.cancel()
            leaving = asyncio.create_task(self._worker.shutdown())
            await self._runtime.shutdown.drain()
            for task in self._passes:
                task.cancel()
            await asyncio.wait([leaving, *self._passes])
            await sweeper.aclose()
            await self._runtime.aclose()
        await polling

    @activity.defn(name=ADVANCE)
    async def _activity(self, number: int, resume: bool) -> None:
        """If Temporal gives up on us and cancels this, the pass goes on. Cutting a write short would lose
        its outcome, and the epoch keeps the pass from starting anything once another worker has taken over.
        """
        task = asyncio.create_task(self._pass(number, resume))
        self._passes.add(task)
        task.add_done_callback(self._passes.discard)
        try:
            while not task.done():
                activity.heartbeat()
                await asyncio.wait([task], timeout=_HEARTBEAT.total_seconds())
        except asyncio.CancelledError:
            raise _failure(DisplacedError) from None
        if failure := _failure(StoppedError) if task.cancelled() else task.result():
            raise failure

    async def _pass(self, number: int, resume: bool) -> ApplicationError | None:
        conversation: str | None = f"number {number}"  # for the log, until its id is known
        try:
            self._runtime.shutdown.check()
            if conversation := await asyncio.to_thread(self._runtime.store.id_of, number):
                self._in_hand.append(conversation)
                try:
                    await self._advance(conversation, resume)
                finally:
                    self._in_hand.remove(conversation)
        except ToolrailError as error:
            if not isinstance(error, StoppedError | LockedError):
                log.warning("Conversation %s: %s", conversation, error)
            return _failure(type(error))
        except Exception as error:
            log_without_text(f"Conversation {conversation} failed", error)
            return _failure(type(error))
        return None

    async def _advance(self, top: str, resume: bool) -> None:
        """Drives a user's conversation and its children. Raises only if it needs another pass."""
        failure = None
        for child in await asyncio.to_thread(self._runtime.store.due_children, top):
            try:
                await self._drive(child, resume=False)
            except (ModelError, SetupError) as error:  # the user must still be answered
                failure = error
        await self._drive(top, resume)
        if failure:
            raise failure

    async def _drive(self, conversation: str, resume: bool) -> None:
        # A spare wake-up must not resume a paused run: its sender saw the error, and may have moved on.
        if not (await asyncio.to_thread(self._is_due, conversation) or resume):
            return
        await self._runtime.catalogue()
        try:
            await self._runtime.advance(conversation, resume=resume)
        except ToolrailError as error:
            if isinstance(error, StoppedError | DisplacedError) or await asyncio.to_thread(
                self._is_due, conversation
            ):
                raise
            log.warning("Conversation %s: %s", conversation, error)

    def _is_due(self, conversation: str) -> bool:
        if self._runtime.store.is_locked(conversation):
            raise LockedError
        return self._runtime.store.is_due(conversation)

    async def _due(self) -> list[str]:
        """Work that woke nobody: a decision from the command line, an expiry, a sender that died."""
        due = await asyncio.to_thread(self._runtime.store.tops, await self._runtime.due())
        in_hand = set(self._in_hand)
        return [conversation for conversation in due if conversation not in in_hand]


def _failure(kind: type[Exception]) -> ApplicationError:
    """Temporal stores failures, so it learns only their kind. After a hand-over it retries at once."""
    return ApplicationError(
        "See the worker's log.",
        type=kind.__name__,
        non_retryable=kind not in (StoppedError, DisplacedError),
        category=ApplicationErrorCategory.BENIGN,
    )

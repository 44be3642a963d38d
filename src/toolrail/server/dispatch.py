"""Where runs are driven: in this process, or by workers."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from toolrail.agent import Agent, runtime_of
from toolrail.errors import ToolrailError
from toolrail.records import Approval, Result
from toolrail.runtime.intake import Message
from toolrail.runtime.settings import OnEvent
from toolrail.runtime.shutdown import StoppedError
from toolrail.server.problems import log

SWEEP_SECONDS = 2.0
MAX_RESUMING = 32
MAX_BACKOFF_SECONDS = 300

Due = tuple[Agent, str]
"""A conversation, with its agent."""


class Dispatch(Protocol):
    async def send(self, agent: Agent, message: Message, on_event: OnEvent | None) -> Result[Any]: ...

    async def carry_out(self, agent: Agent, approval: Approval) -> Result[Any]: ...

    async def aclose(self) -> None: ...


class InProcess:
    """Also resumes what is due: after a restart, an expiry, or a decision made by another process."""

    def __init__(self, agents: Sequence[Agent], in_hand: Callable[[], set[Due]]) -> None:
        self._agents, self._in_hand = agents, in_hand
        self._resuming: dict[Due, asyncio.Task[None]] = {}
        self._backoff: dict[Due, tuple[float, float]] = {}
        """After a failure: how long to wait, and until when."""
        self._room = asyncio.Semaphore(MAX_RESUMING)
        self._sweeper = asyncio.create_task(self._keep_sweeping())

    async def send(self, agent: Agent, message: Message, on_event: OnEvent | None) -> Result[Any]:
        return await runtime_of(agent).send(message, on_event)

    async def carry_out(self, agent: Agent, approval: Approval) -> Result[Any]:
        result = await runtime_of(agent).advance(approval.conversation, call=approval.call_id)
        assert result is not None
        return result

    async def aclose(self) -> None:
        tasks = [self._sweeper, *self._resuming.values()]
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)

    async def _keep_sweeping(self) -> None:
        while True:
            for agent in self._agents:
                try:
                    self._sweep(agent, await asyncio.to_thread(agent.journal.due, agent=agent.name))
                except Exception as error:
                    _log_failure("Due work cannot be looked up", error)
            await asyncio.sleep(SWEEP_SECONDS)

    def _sweep(self, agent: Agent, conversations: list[str]) -> None:
        taken, now = self._in_hand() | self._resuming.keys(), time.monotonic()
        self._backoff = {due: b for due, b in self._backoff.items() if now < b[1] + MAX_BACKOFF_SECONDS}
        for due in ((agent, conversation) for conversation in conversations):
            if due not in taken and self._backoff.get(due, (0, 0))[1] <= now:
                self._resuming[due] = asyncio.create_task(self._resume(due))

    async def _resume(self, due: Due) -> None:
        agent, conversation = due
        try:
            async with self._room:
                await runtime_of(agent).advance(conversation, wait=False)
        except StoppedError:
            pass
        except Exception as error:
            wait = min(2 * self._backoff.get(due, (SWEEP_SECONDS, 0))[0], MAX_BACKOFF_SECONDS)
            self._backoff[due] = (wait, time.monotonic() + wait)
            _log_failure(f"Conversation {conversation!r} could not be resumed", error)
        finally:
            del self._resuming[due]


def _log_failure(what: str, error: Exception) -> None:
    log.error("%s. %s", what, error, exc_info=not isinstance(error, ToolrailError))

"""Where runs are driven: in this process, or by workers."""

import asyncio
import contextlib
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any, Protocol

from toolrail.agent import Agent
from toolrail.config.settings import OnEvent
from toolrail.errors import ToolrailError
from toolrail.internals import host
from toolrail.records import Result
from toolrail.runtime.intake import Incoming
from toolrail.runtime.sweeper import Sweeper


class Dispatch(Protocol):
    """Takes a message, or a stored decision or result, to whoever drives its run."""

    async def send(self, agent: Agent, message: Incoming, on_event: OnEvent | None) -> Result[Any]: ...

    async def carry_out(
        self, agent: Agent, conversation: str, call: str, on_event: OnEvent | None
    ) -> Result[Any]: ...

    async def wake(self, agent: Agent, conversation: str) -> None:
        """Has what is due done soon, and does not wait for it. If that fails, a sweep finds the work."""

    async def aclose(self) -> None: ...


class InProcess:
    """Drives runs in this process, and sweeps for due work."""

    def __init__(self, agents: Sequence[Agent], in_hand: Callable[[Agent], Collection[str]]) -> None:
        async def due(agent: Agent) -> list[str]:
            found, taken = await host(agent).due(), in_hand(agent)
            return [conversation for conversation in found if conversation not in taken]

        self._woken: set[asyncio.Task[None]] = set()
        self._sweepers = [
            Sweeper(partial(due, it), partial(host(it).advance, wait=False), host(it)) for it in agents
        ]

    async def send(self, agent: Agent, message: Incoming, on_event: OnEvent | None) -> Result[Any]:
        return await host(agent).send(message, on_event)

    async def carry_out(
        self, agent: Agent, conversation: str, call: str, on_event: OnEvent | None
    ) -> Result[Any]:
        result = await host(agent).advance(conversation, on_event, call=call)
        assert result is not None
        return result

    async def wake(self, agent: Agent, conversation: str) -> None:
        async def catch_up() -> None:
            with contextlib.suppress(ToolrailError):
                await host(agent).catch_up(conversation)

        task = asyncio.create_task(catch_up())
        self._woken.add(task)
        task.add_done_callback(self._woken.discard)

    async def aclose(self) -> None:
        for task in self._woken:
            task.cancel()
        await asyncio.gather(*self._woken, return_exceptions=True)
        for sweeper in self._sweepers:
            await sweeper.aclose()

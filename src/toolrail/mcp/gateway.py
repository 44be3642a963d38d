"""One user's way to an agent's tools with no model in between: each call takes the guarded path."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from toolrail.agent import Agent, runtime_of
from toolrail.core.decide import original
from toolrail.core.state import Call
from toolrail.errors import NotFoundError, ToolrailError
from toolrail.journal import direct, progress
from toolrail.journal.conversations import check_name
from toolrail.records import CallRecord
from toolrail.runtime import intake
from toolrail.runtime.settings import OnEvent

T = TypeVar("T")

MAX_WAITING = 100
LATEST = 20


class Gateway:
    def __init__(self, agent: Agent, user: str | None) -> None:
        if user is not None:
            check_name("user", user)
        # A router chooses what Claude sees. Here the client sees everything, and needs no tool to search.
        self.runtime = runtime_of(agent.replace(router=None) if runtime_of(agent).settings.router else agent)
        self._agent, self._user = agent.name, user
        self._turn = asyncio.Lock()
        self._tasks: set[asyncio.Task[Any]] = set()

    async def call(self, tool: str, arguments: object, on_event: OnEvent) -> Call:
        """Gives the earlier call if this one has joined it."""

        async def work() -> Call:
            conversation = await self._conversation()
            message = intake.direct_call(tool, arguments, user=self._user, conversation=conversation)
            try:
                return await self.runtime.call(message, on_event)
            except ToolrailError:
                # A shutdown or a take-over may come after the tool has run, and must not read as a failure.
                _, state, _ = await self.runtime.read(conversation)
                if message.id not in state.calls:
                    raise
                return state.calls[message.id]

        known = (await self.runtime.catalogue()).tools.get(tool)
        call = await self._in_turn(work, interruptible=known is not None and known.effect == "read")
        return await self.outcome(call.id, on_event) if call.outcome == "duplicate" else call

    async def outcome(self, id: str, on_event: OnEvent) -> Call:
        """First carries out any decision that was stored meanwhile."""
        found = await self._read(direct.holding, self._agent, self._user, id)
        if found is None:
            raise NotFoundError("You have no call or approval with that id. Leave it out to list the latest.")
        conversation, call = found
        if await self._read(progress.is_due, conversation):
            await self._in_turn(partial(self.runtime.advance, conversation, on_event))
        _, state, _ = await self.runtime.read(conversation)
        return original(state, state.calls[call])

    async def latest(self) -> list[CallRecord]:
        conversation = await self._conversation()
        calls = partial(self.runtime.journal.calls, conversation=conversation, limit=LATEST)
        return await self.runtime.database.run(calls)

    async def sweep(self) -> None:
        for conversation in await self._read(direct.due, self._agent, self._user):
            await self._in_turn(partial(self.runtime.advance, conversation, wait=False))

    async def aclose(self) -> None:
        """Lets a running write finish."""
        await self.runtime.shutdown.drain()
        if self._tasks:
            _, unfinished = await asyncio.wait(self._tasks, timeout=1)
            for task in unfinished:
                task.cancel()
            await asyncio.gather(*unfinished, return_exceptions=True)
        await self.runtime.aclose()

    async def _in_turn(self, work: Callable[[], Awaitable[T]], *, interruptible: bool = False) -> T:
        """A cancel drops work that still waits here, where nothing is stored yet. A side effect that has
        begun goes on, so that a client's impatience never leaves its outcome unknown."""
        if len(self._tasks) >= MAX_WAITING:
            raise ToolrailError(f"Not run: {MAX_WAITING} calls are waiting already. Send fewer at a time.")
        begun = False

        async def run() -> T:
            nonlocal begun
            async with self._turn:
                if self.runtime.shutdown.begun:
                    raise ToolrailError("Not run: this server is shutting down.")
                begun = True
                return await work()

        task = asyncio.create_task(run())
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        try:
            return await asyncio.shield(task)
        finally:
            if interruptible or not begun:
                task.cancel()

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.remove(task)
        if not task.cancelled():
            task.exception()  # its client may have gone, and the journal says where the call stands

    async def _conversation(self) -> str:
        database = self.runtime.database
        return await database.run(database.write, partial(direct.current, agent=self._agent, user=self._user))

    async def _read(self, query: Callable[..., T], *arguments: object) -> T:
        def read() -> T:
            with self.runtime.database.reading() as connection:
                return query(connection, *arguments)

        return await self.runtime.database.run(read)

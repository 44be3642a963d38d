"""One user's way to an agent's tools with no model in between: each call takes the guarded path."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from toolrail.agent import Agent
from toolrail.config.delegates import is_hand_over
from toolrail.config.settings import OnEvent
from toolrail.core.state import Call
from toolrail.errors import NotFoundError, ToolrailError
from toolrail.internals import host, settings_of
from toolrail.options import check_name
from toolrail.records import CallRecord
from toolrail.runtime import intake

T = TypeVar("T")

MAX_WAITING = 100
LATEST = 20


class Gateway:
    """Makes one user's calls, one at a time."""

    def __init__(self, agent: Agent, user: str | None) -> None:
        if user is not None:
            check_name("user", user)
        # A router chooses what Claude sees. Here the client sees everything, and needs no tool to search.
        # Nor is there a dialogue that staff could take over.
        settings = settings_of(agent)
        tools = [tool for tool in settings.tools if not is_hand_over(tool)]
        if settings.router or len(tools) < len(settings.tools):
            agent = agent.replace(router=None, tools=tools)
        self.runtime = host(agent)
        self._agent, self._user, self._store = agent.name, user, self.runtime.store
        self._turn = asyncio.Lock()
        self._tasks: set[asyncio.Task[Any]] = set()

    async def call(self, tool: str, arguments: object, on_event: OnEvent) -> Call:
        """Makes a call. If it repeats one that still stands, that one is returned."""

        async def work() -> Call:
            conversation = await self._conversation()
            message = intake.direct_call(tool, arguments, user=self._user, conversation=conversation)
            try:
                return await self.runtime.call(message, on_event)
            except ToolrailError:
                # A shutdown or a take-over may come after the tool has run, and must not read as a failure.
                state = (await self.runtime.snapshot(conversation, about=message.id)).state
                if message.id not in state.calls:
                    raise
                return state.calls[message.id]

        known = (await self.runtime.catalogue()).tools.get(tool)
        call = await self._in_turn(work, interruptible=known is not None and known.effect == "read")
        return await self.outcome(call.id, on_event) if call.outcome == "duplicate" else call

    async def outcome(self, id: str, on_event: OnEvent) -> Call:
        """Finds a call by its id or its approval's, and first carries out any stored decision."""
        found = await asyncio.to_thread(self._store.mcp_call, self._agent, self._user, id)
        if found is None:
            raise NotFoundError("You have no call or approval with that id. Leave it out to list the latest.")
        conversation, call = found
        for due in await asyncio.to_thread(self._due_in, conversation):
            await self._in_turn(partial(self.runtime.advance, due, on_event))
        return await self._stored(conversation, call)

    async def latest(self) -> list[CallRecord]:
        conversation = await self._conversation()
        calls = partial(self._store.journal.calls, conversation=conversation, limit=LATEST)
        return await asyncio.to_thread(calls)

    async def due(self) -> list[str]:
        return await asyncio.to_thread(self._store.mcp_due, self._agent, self._user)

    async def resume(self, conversation: str) -> None:
        for due in await asyncio.to_thread(self._due_in, conversation):
            await self._in_turn(partial(self.runtime.advance, due, wait=False))

    async def aclose(self) -> None:
        """Lets a running write finish."""
        await self.runtime.shutdown.drain()
        if self._tasks:
            _, unfinished = await asyncio.wait(self._tasks, timeout=1)
            for task in unfinished:
                task.cancel()
            await asyncio.gather(*unfinished, return_exceptions=True)
        await self.runtime.aclose()

    def _due_in(self, conversation: str) -> list[str]:
        """Those of a conversation and its children that are due. It blocks."""
        children = self._store.due_children(conversation)
        return [*children, conversation] if self._store.is_due(conversation) else children

    async def _stored(self, conversation: str, id: str) -> Call:
        """Reads a call, or the one that it repeats, without folding all of a long conversation."""
        call = (await self.runtime.snapshot(conversation, about=id)).state.calls[id]
        if call.finished and (first := call.finished.same_as):
            # One of the user's chats may have it, and those are out of a client's reach.
            return (await self.runtime.snapshot(conversation, about=first)).state.calls.get(first, call)
        return call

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
        return await asyncio.to_thread(self._store.mcp_conversation, self._agent, self._user)

"""A lasting connection to one MCP server, usable from any task, thread or event loop.

All sessions live on the background loop. A server's process so outlives an `asyncio.run`, and no caller's
cancellation can tear down what other callers are using.
"""

from __future__ import annotations

import asyncio
import atexit
import concurrent.futures
import os
import time
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, TypeVar

from toolrail.errors import SetupError, ToolError, TransientError
from toolrail.mcp.address import Address
from toolrail.runtime import background

if TYPE_CHECKING:
    from mcp import types

    from toolrail.mcp.link import Listing, ServerLink

T = TypeVar("T")

_open: set[Connection] = set()
_inherited: list[ServerLink | None] = []  # collecting one would end the parent's server


class Connection:
    """Keeps one link to an MCP server alive."""

    def __init__(self, server: str, address: Address, timeout: float) -> None:
        self._server = server
        self._address = address
        self._timeout = timeout
        self._session: ServerLink | None = None

    async def listing(self) -> Listing:
        return (await _in_background(self._ready())).listing

    async def call(
        self, tool: str, arguments: dict[str, Any], progress: Callable[[str], None], timeout: float
    ) -> types.CallToolResult:
        return await _in_background(self._call(tool, arguments, progress, timeout))

    async def close(self) -> None:
        await _in_background(self._close())

    async def _ready(self) -> ServerLink:
        from toolrail.mcp.link import ServerLink  # slow to import, so not on the caller's loop

        session = self._session
        if session and await session.ready():
            return session
        if self._session is session:  # else another caller has replaced or closed it meanwhile
            self._session = ServerLink(self._server, self._address, self._timeout)
            _open.add(self)
        session = self._session
        if session and await session.ready():
            return session
        failure = session.failure if session else "it was closed."
        raise SetupError(f"MCP server {self._server!r} cannot be used: {failure}")

    async def _call(
        self, tool: str, arguments: dict[str, Any], progress: Callable[[str], None], timeout: float
    ) -> types.CallToolResult:
        # If the tool's own timeout expired in here, a write that was never sent would count as unknown.
        # So give up before it does, and invite a retry only when most of the time is left.
        started = time.monotonic()
        try:
            async with asyncio.timeout(timeout * 0.75):
                session = await self._ready()
        except (SetupError, TimeoutError) as error:
            kind = TransientError if time.monotonic() - started < timeout * 0.05 else ToolError
            raise kind(f"The {self._server} server cannot be reached, and did not get the call.") from error
        return await session.call(tool, arguments, progress)

    async def _close(self) -> None:
        session, self._session = self._session, None
        _open.discard(self)
        if session:
            await session.close()


async def _in_background(work: Coroutine[Any, Any, T]) -> T:
    return await asyncio.wrap_future(background.submit(work))


def _close_all() -> None:
    """A server that ignores the end of its input would otherwise outlive the program."""
    closing = [background.submit(connection._close()) for connection in list(_open)]
    concurrent.futures.wait(closing, timeout=10)


def _leave_to_the_parent() -> None:
    """A forked child has no thread behind these sessions, so it opens its own."""
    while _open:
        connection = _open.pop()
        _inherited.append(connection._session)
        connection._session = None


atexit.register(_close_all)
os.register_at_fork(after_in_child=_leave_to_the_parent)

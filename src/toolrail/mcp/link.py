"""One life of a connection to an MCP server, from its start to its loss."""

import asyncio
import contextvars
import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import anyio
from anyio.abc import TaskStatus
from mcp import Client, types
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost
from mcp.shared.exceptions import MCPError
from mcp.types.methods import validate_server_result
from pydantic import ValidationError

from toolrail.mcp.address import Address
from toolrail.mcp.transport import call_failure, explain, open_streams

LISTING_SECONDS = 300  # how long a list of tools is believed, since not every server announces changes
GOODBYE_SECONDS = 2
MAX_PAGES = 500


class Listing(NamedTuple):
    """What a server offers."""

    tools: list[types.Tool]
    unreadable: dict[str, str]
    """The tools whose definition breaks the protocol, each with what is wrong."""


class ServerLink:
    """One session with a server. It owns a task, since the SDK's client must be entered and left by one."""

    def __init__(self, server: str, address: Address, timeout: float) -> None:
        self.listing = Listing([], {})
        self._unreadable: dict[str, str] = {}
        self.failure = "it was closed."
        self._server = server
        self._timeout = timeout
        self._ended = False
        self._listening = False
        self._believed_until = math.inf
        self._list_again = asyncio.Event()
        self._settled = asyncio.Event()
        self._lifetime = anyio.CancelScope(deadline=anyio.current_time() + timeout)
        self._serving = anyio.CancelScope()
        self._task = asyncio.create_task(self._live(address), context=contextvars.Context())

    async def ready(self) -> bool:
        """Waits until the server has answered and `listing` is current. False if the session is over."""
        if not self._ended and anyio.current_time() > self._believed_until:
            self._believed_until = math.inf
            self._settled.clear()
            self._list_again.set()
        await self._settled.wait()
        if self._ended:
            await asyncio.shield(self._task)  # its process must be gone before another starts
        return not self._ended

    async def call(
        self, tool: str, arguments: dict[str, Any], on_progress: Callable[[str], None]
    ) -> types.CallToolResult:
        async def report(progress: float, total: float | None, message: str | None) -> None:
            if message:
                on_progress(message)

        try:
            return await self._client.call_tool(tool, arguments, progress_callback=report)
        except MCPError as error:
            self._doubt()
            raise call_failure(self._server, error) from error
        except asyncio.CancelledError:
            self._doubt()
            raise

    async def close(self) -> None:
        self._end()
        await asyncio.shield(self._task)

    def _doubt(self) -> None:
        """Lists the tools again before the next use. That also shows whether the server hangs or is gone."""
        self._believed_until = -math.inf

    def _end(self) -> None:
        self._ended = True
        self._serving.cancel()
        self._lifetime.deadline = min(self._lifetime.deadline, anyio.current_time() + GOODBYE_SECONDS)

    async def _live(self, address: Address) -> None:
        try:
            self._client = Client(
                open_streams(address, on_end=self._end),
                message_handler=self._on_message,
                middleware=[self._set_aside_unreadable_tools],
                cache=None,
                # The SDK's check raises after the tool has run; the Tool's own knows that it has.
                validate_tool_results=False,
            )
            with self._lifetime:
                async with self._client:
                    self._lifetime.deadline = math.inf
                    await self._serve()
            if self._lifetime.cancelled_caught:
                raise TimeoutError
        except Exception as error:
            self.failure = explain(error, address)
        finally:
            self._ended = True
            self._settled.set()

    async def _serve(self) -> None:
        try:
            with self._serving:
                async with anyio.create_task_group() as tasks:
                    while True:
                        self._list_again.clear()
                        with anyio.fail_after(self._timeout):
                            if not self._listening:
                                await tasks.start(self._listen)
                            self._unreadable = {}
                            self.listing = Listing(await _list_tools(self._client), self._unreadable)
                        self._believed_until = min(
                            self._believed_until, anyio.current_time() + LISTING_SECONDS
                        )
                        self._settled.set()
                        await self._list_again.wait()
        finally:
            self._end()

    async def _listen(self, task_status: TaskStatus[None]) -> None:
        """Current servers announce changes only when asked to. Older ones send them to `_on_message`."""
        with suppress(ListenNotSupportedError, SubscriptionLost, MCPError):
            async with self._client.listen(tools_list_changed=True) as changes:
                self._listening = True
                task_status.started()
                async for _ in changes:
                    self._doubt()
        if self._listening:
            self._listening = False
            self._doubt()
        else:
            task_status.started()

    async def _set_aside_unreadable_tools(self, message: Any, call_next: Any) -> dict[str, Any]:
        """The SDK would refuse a whole list for one tool that breaks the protocol."""
        page: dict[str, Any] = await call_next(message)
        if message.method != "tools/list" or not isinstance(page.get("tools"), list):
            return page
        readable = []
        for tool in page["tools"]:
            try:
                validate_server_result("tools/list", self._client.protocol_version, {**page, "tools": [tool]})
                readable.append(tool)
            except ValidationError as error:
                problem = error.errors()[0]
                if problem["loc"][:1] != ("tools",):
                    raise
                name = tool.get("name") if isinstance(tool, dict) else None
                where = ".".join(map(str, problem["loc"][2:]))
                self._unreadable[str(name)] = f"{where}: {problem['msg']}."
        return {**page, "tools": readable}

    async def _on_message(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._doubt()


async def _list_tools(client: Client) -> list[types.Tool]:
    """Every page, sorted by name: a server's own order may vary, which would spoil the prompt cache."""
    tools: dict[str, types.Tool] = {}
    seen: set[str | None] = set()
    cursor = None
    while cursor not in seen:
        if len(seen) == MAX_PAGES:
            raise ValueError(f"its list of tools has more than {MAX_PAGES} pages")
        seen.add(cursor)
        page = await client.list_tools(cursor=cursor)
        tools |= {tool.name: tool for tool in page.tools}
        cursor = page.next_cursor
    return [tools[name] for name in sorted(tools)]

"""An agent's tools as an MCP server, on any transport."""

import asyncio
import contextlib
import itertools
import json
import logging
from collections.abc import AsyncIterator
from dataclasses import replace
from importlib.metadata import version
from typing import Any

from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.session import ServerSession
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from toolrail import events
from toolrail.agent import Agent
from toolrail.config.settings import OnEvent
from toolrail.errors import JournalError, SetupError, ToolrailError
from toolrail.logs import log_without_text
from toolrail.mcp import answers
from toolrail.mcp.gateway import Gateway
from toolrail.runtime.intake import MAX_MESSAGE
from toolrail.runtime.sweeper import Sweeper
from toolrail.views.lines import Line, worded

log = logging.getLogger("toolrail.mcp")


Request = ServerRequestContext[Any]


class ToolServer:
    """`server` is the SDK's. Connect it to a transport inside `async with running()`."""

    def __init__(self, agent: Agent, user: str | None = None) -> None:
        self._gateway, self._user = Gateway(agent, user), user
        self._runtime = self._gateway.runtime
        self._changes = InMemorySubscriptionBus()
        self._announced: list[types.Tool] = []
        self._older_client: ServerSession | None = None
        self.server: Server[Any] = Server(
            agent.name,
            version=version("toolrail"),
            instructions=answers.PLACEHOLDERS if self._runtime.settings.redact else None,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            on_subscriptions_listen=ListenHandler(self._changes),
        )

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """A wrong set-up is refused here, before any client is served."""
        async with contextlib.aclosing(self._gateway):
            await self._runtime.open()
            self._announced = await self._listing()
            sweeper = Sweeper(self._look_around, self._gateway.resume, self._runtime)
            async with contextlib.aclosing(sweeper):
                yield

    async def _listing(self) -> list[types.Tool]:
        return answers.listing(await self._runtime.catalogue())

    async def _list_tools(self, request: Request, _: object) -> types.ListToolsResult:
        # Before 2026 changes are pushed unasked, which needs a lasting connection: stdio's only one.
        if request.protocol_version not in MODERN_PROTOCOL_VERSIONS and request.request is None:
            self._older_client = request.session
        return types.ListToolsResult(tools=await self._listing())

    async def _call_tool(self, request: Request, params: types.CallToolRequestParams) -> types.CallToolResult:
        arguments = params.arguments or {}
        try:
            if (size := len(json.dumps([params.name, arguments], ensure_ascii=False))) > MAX_MESSAGE:
                raise SetupError(f"Not run: the call has {size:,} characters; the limit is {MAX_MESSAGE:,}.")
            if params.name == answers.OUTCOME.name:
                return await self._outcome(arguments, _progress(request))
            call = await self._gateway.call(params.name, arguments, _progress(request))
            return answers.standing(call, self._worded)
        except JournalError as error:
            log.error("%s", error)
            return answers.refusal(answers.NO_JOURNAL)
        except ToolrailError as error:
            return answers.refusal(str(error))

    async def _outcome(self, arguments: dict[str, Any], on_event: OnEvent) -> types.CallToolResult:
        id = arguments.get("id")
        if arguments.keys() - {"id"} or not isinstance(id, str | None):
            raise SetupError(f"{answers.OUTCOME.name} takes one argument, `id`, which is a text.")
        if not id:
            return answers.latest(await self._gateway.latest())
        return answers.standing(await self._gateway.outcome(id.strip(), on_event), self._worded)

    def _worded(self, line: Line) -> str:
        """It keeps its placeholders, since a model reads it."""
        return worded(replace(line, user=self._user), self._runtime.settings.lines)

    async def _look_around(self) -> list[str]:
        """Announces a changed list of tools, and finds decisions that no client asks about."""
        try:
            await self._announce_changes()
        except Exception as error:  # approved calls must not wait for that
            log_without_text("A change of tools cannot be announced", error)
        return await self._gateway.due()

    async def _announce_changes(self) -> None:
        if (listing := await self._listing()) != self._announced:
            self._announced = listing
            await self._changes.publish(ToolsListChanged())
            if self._older_client:
                await self._older_client.send_tool_list_changed()


def _progress(request: Request) -> OnEvent:
    steps, handler = itertools.count(1), asyncio.current_task()
    assert handler is not None

    async def report(event: events.Event) -> None:
        # A write outlives a request that was cancelled.
        if isinstance(event, events.Progress | events.CallSlow) and not handler.done():
            await request.session.report_progress(next(steps), message=event.text)

    return report

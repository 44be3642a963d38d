"""`MCPServer`: another program's tools, as tools of an agent."""

from __future__ import annotations

import asyncio
import importlib.util
import logging
import math
import re
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from toolrail.errors import SetupError, ToolError, UncertainError, missing_extra
from toolrail.mcp.address import address_of
from toolrail.mcp.connection import Connection
from toolrail.mcp.content import StructuredResult, result_value
from toolrail.tools import Context, Effect, Tool
from toolrail.tools.arguments import SchemaInput
from toolrail.tools.options import check_options, rate_for
from toolrail.tools.problems import suggestion
from toolrail.tools.schemas import own_copy

if TYPE_CHECKING:
    from mcp import types

    from toolrail.mcp.link import Listing

log = logging.getLogger("toolrail.mcp")

EVERY_TOOL = "*"
PATIENCE_SECONDS = 2  # how long a run waits for a new list of tools when there is an old one


class MCPServer:
    """The tools of an MCP server, for an agent's `tools`. Nothing is started until they are needed.

    Give `command` (with `args`, `env`, `cwd`) for stdio, or `url` (with `headers`) for streamable HTTP.
    `allow` lists the tools to offer, and `options` maps a tool, or `"*"`, to the options of `@tool`; both
    use the server's own names. Unless `options` says otherwise, a tool is a `write`, gets no restored
    personal data, and has `untrusted` results. A `trusted` server's results are trusted, and its annotations
    can make a tool a `read` or `idempotent`.
    """

    def __init__(
        self,
        name: str,
        *,
        command: str | Path | None = None,
        args: Sequence[str | Path] | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | Path | None = None,
        url: str | None = None,
        headers: Mapping[str, str] | None = None,
        allow: Sequence[str] | None = None,
        options: Mapping[str, Mapping[str, Any]] | None = None,
        trusted: bool = False,
        connect_timeout: float = 20,
    ) -> None:
        if importlib.util.find_spec("mcp") is None:
            raise missing_extra("mcp", "MCPServer")
        try:
            address = address_of(command=command, args=args, env=env, cwd=cwd, url=url, headers=headers)
            _check_settings(name, allow, options or {}, trusted, connect_timeout)
        except SetupError as error:
            raise SetupError(f"MCP server {name!r}: {error}") from None
        self.name = name
        self._allow = None if allow is None else set(allow)
        self._options = dict(options or {})
        self._trusted = trusted
        self._connection = Connection(name, address, connect_timeout)
        self._updating = threading.Lock()
        self._listing: Listing | None = None
        self._built: dict[str, tuple[types.Tool, Tool | None]] = {}
        self._tools: tuple[Tool, ...] = ()
        self._offered: set[str] = set()

    def __repr__(self) -> str:
        return f"<MCPServer {self.name}>"

    async def tools(self) -> Sequence[Tool]:
        """The same objects in the same order until the server's list changes, or while it is down."""
        try:
            async with asyncio.timeout(None if self._listing is None else PATIENCE_SECONDS):
                listing = await self._connection.listing()
        except (SetupError, TimeoutError) as error:
            if self._listing is None:
                raise
            reason = str(error) or f"MCP server {self.name!r} is slow to answer."
            log.warning("%s Going on with its last known tools.", reason)
            return self._tools
        with self._updating:
            if listing is not self._listing:
                self._adopt(listing)
            return self._tools

    async def aclose(self) -> None:
        """Ends the connection and the server's process. The next use starts them again."""
        await self._connection.close()

    def _adopt(self, listing: Listing) -> None:
        if self._listing is None:
            self._require_named_tools([*(remote.name for remote in listing.tools), *listing.unreadable])
        for name in filter(self._allows, listing.unreadable):
            self._warn_left_out(name, listing.unreadable[name])
        allowed = [remote for remote in listing.tools if self._allows(remote.name)]
        missing = self._options.keys() - {EVERY_TOOL, *(remote.name for remote in listing.tools)}
        if self._listing is not None and self._allow is None and missing - listing.unreadable.keys():
            allowed = self._without_newcomers(allowed, min(missing))
        self._offered.update(remote.name for remote in allowed)
        self._built = {remote.name: (remote, self._tool_for(remote)) for remote in allowed}
        self._tools = tuple(tool for _, tool in self._built.values() if tool)
        self._listing = listing

    def _without_newcomers(self, remotes: list[types.Tool], missing: str) -> list[types.Tool]:
        """A new tool may be the missing one under another name, which would run without its approval."""
        for name in sorted({remote.name for remote in remotes} - self._offered):
            self._warn_left_out(name, f"it may be {missing!r} under a new name. Update the server's options.")
        return [remote for remote in remotes if remote.name in self._offered]

    def _allows(self, name: str) -> bool:
        return self._allow is None or name in self._allow

    def _warn_left_out(self, name: str, reason: object) -> None:
        log.warning("Tool %r of MCP server %r is left out: %s", name, self.name, reason)

    def _require_named_tools(self, offered: list[str]) -> None:
        """A misspelt name in `options` would leave the real tool without its approval."""
        for name in sorted({*(self._allow or ()), *self._options} - {*offered, EVERY_TOOL}):
            raise SetupError(
                f"MCP server {self.name!r} has no tool {name!r}{suggestion(name, offered)}. "
                f"In allow and options, use its own names: {', '.join(offered)}."
            )

    def _tool_for(self, remote: types.Tool) -> Tool | None:
        before, tool = self._built.get(remote.name, (None, None))
        if before == remote:
            return tool
        try:
            return self._build(remote)
        except (SetupError, RecursionError) as error:
            self._warn_left_out(remote.name, error)
            return None

    def _build(self, remote: types.Tool) -> Tool:
        async def call(ctx: Context, arguments: dict[str, Any]) -> Any:
            result = await self._connection.call(remote.name, arguments, ctx.progress, tool.timeout)
            try:
                return result_value(result, has_schema=bool(remote.output_schema))
            except ToolError as error:
                # The official SDK reports a crash in the same way, also one after the tool has paid.
                raise error if self._trusted else UncertainError(*error.args) from None

        options = {
            "name": _joined_name(self.name, remote.name),
            "description": remote.description or remote.title or "",
            "effect": _claimed_effect(remote.annotations) if self._trusted else "write",
            "real_values": False,
            "untrusted": not self._trusted,
            "group": self.name,
            **self._options.get(EVERY_TOOL, {}),
            **self._options.get(remote.name, {}),
        }
        inputs = SchemaInput(own_copy(remote.input_schema, "input_schema"))
        results = StructuredResult(remote.output_schema and own_copy(remote.output_schema, "output_schema"))
        tool: Tool = Tool(call, call, inputs, results, options, {})
        return tool


def _joined_name(server: str, tool: str) -> str:
    """A different string for every pair. `Tool` replaces one that the API would refuse, adding its hash."""
    if re.search(r"__|_$", server):
        return f"{server}.{tool}.{len(server)}"  # the double underscore would not show where the server ends
    return f"{server}__{tool}"


def _claimed_effect(annotations: types.ToolAnnotations | None) -> Effect:
    if annotations and annotations.read_only_hint:
        return "read"
    return "idempotent" if annotations and annotations.idempotent_hint else "write"


def _check_settings(name: object, allow: Any, options: Any, trusted: object, connect_timeout: Any) -> None:
    if not isinstance(name, str) or not name.strip():
        raise SetupError("it needs a name, which becomes the prefix of its tools.")
    if not isinstance(allow, list | tuple | set | None) or not all(isinstance(x, str) for x in allow or ()):
        raise SetupError('allow must be a list of tool names, such as ["git_status"].')
    if not isinstance(trusted, bool):
        raise SetupError(f"trusted must be True or False, not {trusted!r}.")
    if type(connect_timeout) not in (int, float) or not 0 < connect_timeout < math.inf:
        raise SetupError("connect_timeout must be a number of seconds above 0.")
    check_option_table(options)


def check_option_table(options: Any) -> None:
    """Checks the argument `options` of `MCPServer`."""
    if not isinstance(options, Mapping) or not all(isinstance(each, Mapping) for each in options.values()):
        raise SetupError('options must map tool names to options, as in {"git_commit": {"approval": True}}.')
    for tool, own in options.items():
        try:
            check_options({**options.get(EVERY_TOOL, {}), **own})
            rate_for("write", own.get("rate"))
        except SetupError as error:
            raise SetupError(f"options for {tool!r}: {error}") from None

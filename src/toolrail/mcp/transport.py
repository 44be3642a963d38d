"""The streams to one MCP server, and what their failures mean."""

import os
import re
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, Self, TextIO, cast

import httpx2
from mcp import StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.types import (
    INVALID_PARAMS,
    INVALID_REQUEST,
    METHOD_NOT_FOUND,
    MISSING_REQUIRED_CLIENT_CAPABILITY,
    URL_ELICITATION_REQUIRED,
)

from toolrail.errors import ToolError, TransientError
from toolrail.mcp.address import Address, Program

TURNED_AWAY = {401, 403, 429}  # the request was not acted on
GATEWAY_FAILED = {502, 503, 504}  # it may have been


@asynccontextmanager
async def open_streams(address: Address, on_end: Callable[[], None]) -> AsyncIterator[tuple[Any, Any]]:
    async with AsyncExitStack() as stack:
        if isinstance(address, Program):
            program = StdioServerParameters(
                command=_from_home(address.command),
                args=[_from_home(argument) for argument in address.args],
                env={name: _from_home(value) for name, value in address.env.items()},
                cwd=address.cwd and _from_home(address.cwd),
            )
            # A notebook's sys.stderr is not a file that a process can inherit.
            transport = stdio_client(program, errlog=cast(TextIO, sys.__stderr__))
        else:
            # No time limit here: every wait has its own, and the stream of notifications is mostly silent.
            http = httpx2.AsyncClient(
                headers=address.headers, timeout=None, event_hooks={"response": [_keep_status]}
            )
            await stack.enter_async_context(http)
            transport = streamable_http_client(
                str(address.url), http_client=http, keep_open_on_network_error=True
            )
        incoming, outgoing = await stack.enter_async_context(transport)
        yield _Watched(incoming, on_end), outgoing


def _from_home(text: str) -> str:
    """Expands a leading `~`, also in `--option=~/path`, as no shell is there to do it."""
    option = re.match(r"--?[\w-]+=", text)
    start = option.end() if option else 0
    return text[:start] + os.path.expanduser(text[start:])  # noqa: PTH111 - Path would drop a leading ./


class _Watched:
    """Tells when a stream of messages ends.

    The SDK reports that only by failing the next request, in the same way as one that was sent and lost.
    """

    def __init__(self, stream: Any, on_end: Callable[[], None]) -> None:
        self._stream = stream
        self._on_end = on_end

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    async def __aiter__(self) -> AsyncIterator[Any]:
        async for message in self._stream:
            yield message

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        self._on_end()
        await self._stream.aclose()


class _BadStatus(httpx2.RequestError):
    def __init__(self, response: httpx2.Response) -> None:
        super().__init__(f"HTTP {response.status_code} {response.reason_phrase}", request=response.request)
        self.status = response.status_code


async def _keep_status(response: httpx2.Response) -> None:
    """The SDK would turn all of these into one internal error, and they call for different things."""
    if response.request.method == "POST" and response.status_code in TURNED_AWAY | GATEWAY_FAILED:
        raise _BadStatus(response)


def call_failure(server: str, error: MCPError) -> Exception:
    """The exception that tells the agent whether the call may have run. In doubt, it may have."""
    match error, error.__cause__:
        case SessionNotFoundError(), _:
            return TransientError(f"The {server} server was restarted, and did not get the call.")
        # A failed GET is an attempt to resume the answer to a call that did arrive.
        case _, httpx2.ConnectError() as cause if cause.request.method == "POST":
            return TransientError(f"The {server} server cannot be reached, and did not get the call.")
        case _, _BadStatus(status=429):
            return TransientError(f"The {server} server is busy, and turned the call away.")
        case _, _BadStatus() as cause if cause.status in TURNED_AWAY:
            return ToolError(f"The {server} server refused our credentials ({cause}). Do not try again.")
        case ConnectionClosedError(), _:
            return ConnectionError(f"MCP server {server!r} was lost during the call.")
    if _needs_an_answer(error):
        return ToolError(
            f"The {server} server asks for input before it acts, such as a confirmation. That was declined, "
            "so nothing was done. Do not try again."
        )
    if error.code in (INVALID_PARAMS, METHOD_NOT_FOUND):
        return ToolError(f"The {server} server refused the call: {error.message}")
    return RuntimeError(f"MCP server {server!r} failed during the call: {error.message} ({error.code})")


def _needs_an_answer(error: MCPError) -> bool:
    if error.code in (MISSING_REQUIRED_CLIENT_CAPABILITY, URL_ELICITATION_REQUIRED):
        return True
    # The SDK uses this code for lost answers too, so only the wording tells a declined question from those.
    return error.code == INVALID_REQUEST and "elicitation" in error.message.lower()


def explain(error: BaseException, address: Address) -> str:
    """Why a server cannot be used, and what to check."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, ConnectionClosedError) and error.__cause__:
        error = error.__cause__
    match error, address:
        case TimeoutError(), _:
            return "it did not answer in time. If it is only slow, raise connect_timeout."
        case OSError(), Program():
            return f"it cannot be started ({error}). Check command and cwd; arguments belong in args."
        case ConnectionClosedError(), Program():
            return "it exited. What it printed is on standard error."
        case _BadStatus(status=401 | 403), _:
            return f"it answered {error}. Check the credentials in headers."
        case _, Program():
            return f"{error}. Check that {address.command} is an MCP server."
    return f"{str(error) or type(error).__name__}. Check that a streamable HTTP server is running at its url."

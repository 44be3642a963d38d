"""The two transports of the MCP server, and its life as a process."""

import asyncio
import contextlib
import hmac
import signal
import socket
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, TextIO

import anyio
import uvicorn
from mcp.server import NotificationOptions
from mcp.server.stdio import stdio_server
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from toolrail.errors import SetupError
from toolrail.mcp.server import ToolServer

LOOPBACK = "127.0.0.1"
MAX_BODY = 1024 * 1024
MIN_TOKEN = 16


async def serve(tools: ToolServer, transport: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """Until the transport ends or a signal comes. Either way, a running write finishes first."""
    loop = asyncio.get_running_loop()
    signals: asyncio.Queue[int] = asyncio.Queue()
    async with tools.running():
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, signals.put_nowait, number)
        serving, signalled = asyncio.create_task(transport()), asyncio.create_task(signals.get())
        await asyncio.wait([serving, signalled], return_when=asyncio.FIRST_COMPLETED)
    if not signalled.done():
        return await serving
    await asyncio.wait([serving], timeout=0.2)  # for the last answer to leave
    # A read from stdin cannot be cancelled, so the signal now does what it usually does.
    signal.signal(signalled.result(), signal.SIG_DFL)
    return signal.raise_signal(signalled.result())


async def over_stdio(tools: ToolServer, wire: TextIO) -> None:
    options = tools.server.create_initialization_options(NotificationOptions(tools_changed=True))
    async with stdio_server(stdout=anyio.wrap_file(wire)) as (incoming, outgoing):
        await tools.server.run(incoming, outgoing, options)


def listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        raise SetupError(f"Port {port} cannot be used: {error.strerror}. Name another with --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each part of an answer waits 40 ms
    return listener


def http_app(tools: ToolServer, token: str) -> ASGIApp:
    """For a loopback host, the SDK refuses any other `Host` or `Origin`."""
    if len(token) < MIN_TOKEN or not (token.isascii() and token.isprintable()):
        raise SetupError(f"The token needs at least {MIN_TOKEN} ASCII characters: openssl rand -hex 32")
    app = tools.server.streamable_http_app(host=LOOPBACK, stateless_http=True, max_request_body_size=MAX_BODY)
    refusal = PlainTextResponse("Send 'Authorization: Bearer TOKEN'.", 401, {"WWW-Authenticate": "Bearer"})

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            scheme, _, given = Headers(scope=scope).get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode(), token.encode()):
                return await refusal(scope, receive, send)
        return await app(scope, receive, send)

    return guarded


class _Uvicorn(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # `serve` has them


async def over_http(app: ASGIApp, listener: socket.socket) -> None:
    await _Uvicorn(uvicorn.Config(app, log_level="warning", ws="none")).serve([listener])

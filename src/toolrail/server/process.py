"""Runs the app as a process of its own."""

import asyncio
import contextlib
import gc
import socket
import sys
from collections.abc import Callable

import uvicorn

from toolrail.errors import SetupError
from toolrail.server.app import App, service_of

LAST_RESPONSES_SECONDS = 5


class _Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Uvicorn waits for open requests, and those wait for runs, so the runs must be stopped first."""
        for server in self.servers:
            server.close()
        await service_of(self.config.app).stop()  # type: ignore[arg-type]
        await super().shutdown(sockets)


def run(app: App, host: str, port: int, announce: Callable[[str], None]) -> None:
    """Blocks until SIGTERM or Ctrl-C. `announce` gets the address, once nothing can fail any more."""
    _allow_many_files()
    # No access log: addresses hold user ids and search words, and the journal already says who did what.
    config = uvicorn.Config(
        app,
        lifespan="off",
        access_log=False,
        log_level="warning",
        server_header=False,
        timeout_graceful_shutdown=LAST_RESPONSES_SECONDS,
    )

    async def serve(listener: socket.socket) -> None:
        async with app.lifespan():
            gc.collect()
            gc.freeze()  # later collections skip all that is loaded, and so hold the event loop up less
            announce(_address(listener))
            await _Server(config).serve([listener])

    with _listen(host, port, config.backlog) as listener, contextlib.suppress(KeyboardInterrupt):
        asyncio.run(serve(listener))


def _listen(host: str, port: int, backlog: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=backlog)
    except (OSError, OverflowError, TypeError) as error:
        raise SetupError(
            f"Cannot listen on {host}, port {port}: {error}. Try another --port or --host."
        ) from None
    # Connections inherit it. Without it, a response in two parts waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _address(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _allow_many_files() -> None:
    """A run holds a client's connection and one to the API, and the usual soft limit is 1,024 files."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 10_240)), hard))

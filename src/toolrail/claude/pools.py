"""Lets a caller's SDK client serve several event loops.

A connection belongs to the loop that opened it. On any other loop it sends the request, which is billed, and
then fails to read the reply. So each further loop gets a twin of the HTTP client with a pool of its own.
httpx has no public way to make one that keeps the caller's proxy, certificates and hooks.
"""

import asyncio
import copy
import threading
from typing import Any
from weakref import WeakKeyDictionary

_twins: WeakKeyDictionary[Any, dict[asyncio.AbstractEventLoop, Any]] = WeakKeyDictionary()
"""By HTTP client and loop. The first loop has None, and uses the original."""
_guard = threading.Lock()


def on_this_loop(client: Any) -> Any:
    """The client, or a copy of it whose connections are the running loop's own."""
    loop, http = asyncio.get_running_loop(), client._client
    with _guard:
        twins = _twins.setdefault(http, {loop: None})
        if loop not in twins:
            twins = _twins[http] = {other: twin for other, twin in twins.items() if not other.is_closed()}
            twins[loop] = _twin(http)
    if twins[loop] is None:
        return client
    client = copy.copy(client)
    client._client = twins[loop]
    return client


def _twin(http: Any) -> Any:
    twin = copy.copy(http)
    twin._transport = _with_empty_pool(http._transport)
    twin._mounts = {pattern: _with_empty_pool(transport) for pattern, transport in http._mounts.items()}
    return twin


def _with_empty_pool(transport: Any) -> Any:
    import httpx2

    if not isinstance(transport, httpx2.AsyncHTTPTransport):
        return transport
    transport = copy.copy(transport)
    transport._pool = copy.copy(transport._pool)
    transport._pool._connections, transport._pool._requests = [], []
    return transport

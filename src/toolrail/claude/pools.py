"""Lets a caller's SDK client serve several event loops.

A connection belongs to the loop that opened it. On any other loop it sends the request, which is billed, and
then fails to read the reply. So each further loop gets a twin of the HTTP client with a pool of its own.

This is the one place that uses private attributes of the SDK and of httpx. A new HTTP client would lose the
caller's proxy, certificates and hooks, and there is no public way to read those. One loop for all requests
would fail where the caller uses the client too. So `pyproject.toml` bounds both libraries, and `_copy`
refuses an object that is not built as expected, before anything is sent.
"""

import asyncio
import copy
import threading
from typing import Any
from weakref import WeakKeyDictionary

from toolrail.errors import SetupError

_twins: WeakKeyDictionary[Any, dict[asyncio.AbstractEventLoop, Any]] = WeakKeyDictionary()
"""By HTTP client and loop. The first loop has None, and uses the original."""
_guard = threading.Lock()


def on_this_loop(client: Any) -> Any:
    """The client, or a copy of it whose connections are the running loop's own."""
    loop, http = asyncio.get_running_loop(), _private(client, "_client")
    with _guard:
        twins = _twins.setdefault(http, {loop: None})
        if loop not in twins:
            twins = _twins[http] = {other: twin for other, twin in twins.items() if not other.is_closed()}
            twins[loop] = _twin(http)
    if twins[loop] is None:
        return client
    return _copy(client, _client=twins[loop])


def _twin(http: Any) -> Any:
    mounts = {pattern: _with_empty_pool(it) for pattern, it in _private(http, "_mounts").items()}
    return _copy(http, _transport=_with_empty_pool(_private(http, "_transport")), _mounts=mounts)


def _with_empty_pool(transport: Any) -> Any:
    import httpx2

    if not isinstance(transport, httpx2.AsyncHTTPTransport):
        return transport
    return _copy(transport, _pool=_copy(_private(transport, "_pool"), _connections=[], _requests=[]))


def _copy(original: Any, **attributes: Any) -> Any:
    """A shallow copy with other values for attributes that it must already have."""
    twin = copy.copy(original)
    for name, value in attributes.items():
        _private(original, name)
        setattr(twin, name, value)
    return twin


def _private(owner: Any, name: str) -> Any:
    if not hasattr(owner, name):
        raise SetupError(
            f"toolrail cannot share client= between event loops with this version of "
            f"{type(owner).__module__.partition('.')[0]}. Upgrade toolrail, or leave client= out."
        )
    return getattr(owner, name)

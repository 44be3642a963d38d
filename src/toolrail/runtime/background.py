"""The one background event loop: for `_sync` methods, deliveries, late results and MCP sessions."""

import asyncio
import concurrent.futures
import os
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

from toolrail.errors import SetupError
from toolrail.tools.threads import check_host

T = TypeVar("T")

_loops: dict[int, tuple[asyncio.AbstractEventLoop, threading.Thread]] = {}
_guard = threading.Lock()
os.register_at_fork(before=_guard.acquire, after_in_parent=_guard.release, after_in_child=_guard.release)


def _loop() -> tuple[asyncio.AbstractEventLoop, threading.Thread]:
    with _guard:
        if os.getpid() not in _loops:  # a forked child has no thread
            loop = asyncio.new_event_loop()
            thread = threading.Thread(target=loop.run_forever, daemon=True, name="toolrail-loop")
            thread.start()
            _loops[os.getpid()] = (loop, thread)
        return _loops[os.getpid()]


def submit(work: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
    return asyncio.run_coroutine_threadsafe(work, _loop()[0])


def wait_for(work: Coroutine[Any, Any, T]) -> T:
    """Ctrl-C cancels the work, and waits until it has left its conversation in order."""
    try:
        check_host()
        if threading.current_thread() is _loop()[1]:
            raise SetupError(
                "A _sync method cannot be called from an async tool or a callback; await the other."
            )
    except SetupError:
        work.close()
        raise
    started, ended = threading.Event(), threading.Event()

    async def tracked() -> T:
        started.set()
        try:
            return await work
        finally:
            ended.set()

    future = submit(tracked())
    try:
        return future.result()
    finally:
        if future.cancel() and started.is_set():
            ended.wait()

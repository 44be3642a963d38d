"""Threads for users' blocking code.

A pool of fixed size would fill up with hung tools, and the standard one keeps the process from exiting.
Here a thread is used again if it is idle, and otherwise there is always one more.
"""

import os
import queue
import threading
from collections.abc import Callable

IDLE_SECONDS = 10.0

_Inbox = queue.SimpleQueue[Callable[[], None]]
_idle: list[_Inbox] = []


def start(work: Callable[[], None]) -> None:
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = _Inbox()
        threading.Thread(target=_serve, args=(inbox,), daemon=True, name="toolrail-tool").start()
    inbox.put(work)


def _serve(inbox: _Inbox) -> None:
    while True:
        try:
            inbox.get(timeout=IDLE_SECONDS)()
        except queue.Empty:
            try:
                _idle.remove(inbox)
            except ValueError:  # it was taken just now, and its work is on the way
                continue
            return
        _idle.append(inbox)


os.register_at_fork(after_in_child=_idle.clear)

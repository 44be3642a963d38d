"""Threads for users' blocking code.

A pool of fixed size would fill up with hung tools, and the standard one keeps the process from exiting.
Here a thread is used again if it is idle, and otherwise there is always one more.
"""

import os
import queue
import sys
import threading
from collections.abc import Callable

from toolrail.errors import SetupError

IDLE_SECONDS = 10.0

_Inbox = queue.SimpleQueue[Callable[[], None]]
_idle: list[_Inbox] = []


def check_host() -> None:
    """Refuses a process in which an event loop would break Django's ORM, for tools and application alike.

    With gevent or eventlet all threads are one, so Django sees a running event loop from each of them.
    """
    library = threading.get_ident.__module__.partition(".")[0]
    django_checks = "django.db" in sys.modules and not os.environ.get("DJANGO_ALLOW_ASYNC_UNSAFE")
    if library in ("gevent", "eventlet") and django_checks:
        raise SetupError(
            f"Under {library}, Django would take all code for async once an agent runs, and refuse its "
            "queries. Use sync or gthread workers, or set DJANGO_ALLOW_ASYNC_UNSAFE=true."
        )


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

"""Keeps the journal safe across `fork`.

A child has none of its parent's threads or locks. It must not even inherit a connection to SQLite: the
library would believe that the child holds the parent's file locks, and take none for the child's own
connections. The parent would then delete the write-ahead log, with the child's commits in it.
"""

import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from types import MethodType
from typing import Any

_Methods = weakref.WeakKeyDictionary[Any, Callable[[Any], object]]
_before: _Methods = weakref.WeakKeyDictionary()
_after: _Methods = weakref.WeakKeyDictionary()


class _Gate:
    """Counts the connections that are in use, and stays shut while the process forks."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.changed, self.users = threading.Condition(), 0


_gate = _Gate()


def before_fork(method: Callable[[], None]) -> None:
    """Calls the method before every fork while its object lives, once no connection is in use."""
    assert isinstance(method, MethodType)
    _before[method.__self__] = method.__func__


def after_fork(method: Callable[[], None]) -> None:
    """Calls the method in every child that is forked while its object lives."""
    assert isinstance(method, MethodType)
    _after[method.__self__] = method.__func__


@contextlib.contextmanager
def held_back() -> Iterator[None]:
    """A fork waits until this block has ended."""
    with _gate.changed:
        _gate.users += 1
    try:
        yield
    finally:
        with _gate.changed:
            _gate.users -= 1
            _gate.changed.notify_all()


def _prepare() -> None:
    _gate.changed.acquire()
    _gate.changed.wait_for(lambda: not _gate.users)
    _call(_before)


def _start_child() -> None:
    _gate.reset()
    _call(_after)


def _call(methods: _Methods) -> None:
    for owner, method in list(methods.items()):
        method(owner)


os.register_at_fork(
    before=_prepare, after_in_parent=lambda: _gate.changed.release(), after_in_child=_start_child
)

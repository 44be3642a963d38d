"""A forked child has none of its parent's threads or locks, and must not use its connections."""

import os
import weakref
from collections.abc import Callable
from types import MethodType
from typing import Any

_resets: weakref.WeakKeyDictionary[Any, Callable[[Any], object]] = weakref.WeakKeyDictionary()


def after_fork(method: Callable[[], None]) -> None:
    """Calls the method in every child that is forked while its object lives."""
    assert isinstance(method, MethodType)
    _resets[method.__self__] = method.__func__


def _reset_all() -> None:
    for owner, reset in list(_resets.items()):
        reset(owner)


os.register_at_fork(after_in_child=_reset_all)

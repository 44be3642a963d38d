"""Checks the options that tools and agents are given."""

import inspect
import math
import reprlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from toolrail.core import durations
from toolrail.errors import SetupError

MAX_NAME = 200


class Expected(NamedTuple):
    """What counts as a usable value, as a test and in words."""

    test: Callable[[Any], object]
    words: str

    def check(self, name: str, value: object) -> None:
        if not self.test(value):
            raise SetupError(f"{name} must be {self.words}, not {reprlib.repr(value)}.")

    def or_none(self) -> "Expected":
        return Expected(lambda value: value is None or self.test(value), self.words)


def check_fields(owner: object, expected: Mapping[str, Expected]) -> None:
    for name, wanted in expected.items():
        wanted.check(f"`{name}`", getattr(owner, name))


def instance(kinds: Any, words: str) -> Expected:
    return Expected(lambda value: isinstance(value, kinds), words)


def list_of(item: Expected, words: str) -> Expected:
    return Expected(lambda value: isinstance(value, list | tuple) and all(map(item.test, value)), words)


def function(*parameters: str) -> Expected:
    words = f"a function that takes ({', '.join(parameters)})"
    return Expected(lambda value: callable(value) and takes(value, len(parameters)), words)


def takes(function: Callable[..., Any], count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    except ValueError:  # Built-ins have no signature to check.
        return True
    return True


def duration(option: str, given: durations.Duration | None) -> float | None:
    """The seconds of an option that is a length of time."""
    seconds = durations.seconds(given)
    if given is not None and not (seconds and seconds > 0):
        raise SetupError(f'{option} must look like "30 days" or "2 hours", or be a timedelta, not {given!r}.')
    return seconds


def is_async(function: object) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def check_name(field: str, value: object) -> None:
    """Checks an id or a name that a caller chose. The error does not repeat it, as it may be personal."""
    if not (isinstance(value, str) and value.strip() and len(value) <= MAX_NAME and value.isprintable()):
        raise SetupError(f"`{field}` must be a text of 1 to {MAX_NAME} printable characters.")


TEXT = instance(str, "a string")
FLAG = instance(bool, "True or False")
COUNT = Expected(lambda value: type(value) is int and value >= 1, "a whole number, 1 or more")
SECONDS = Expected(
    lambda value: type(value) in (int, float) and 0 < value < math.inf, "a number of seconds above 0"
)

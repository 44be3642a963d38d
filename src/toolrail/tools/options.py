"""The options of a tool: their names, their defaults and what counts as a usable value."""

import inspect
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypedDict, get_args

from toolrail.errors import SetupError
from toolrail.tools.context import Context
from toolrail.tools.problems import suggestion

Effect = Literal["read", "idempotent", "write"]

_UNITS = {"day": 86_400, "hour": 3_600, "minute": 60, "second": 1}
_RATE = re.compile(rf"([1-9][0-9]*) */ *([1-9][0-9]*)? *({'|'.join(_UNITS)})s?")


@dataclass(frozen=True, slots=True)
class Rate:
    """At most `count` calls for one user in any `seconds`."""

    count: int
    seconds: int

    @classmethod
    def parse(cls, text: str) -> "Rate":
        match = _RATE.fullmatch(text.strip().lower())
        if not match:
            raise SetupError(f'rate must look like "3/hour" or "5/10 minutes", not {text!r}.')
        return cls(int(match[1]), int(match[2] or 1) * _UNITS[match[3]])

    def __str__(self) -> str:
        unit = next((unit for unit, size in _UNITS.items() if self.seconds % size == 0), "second")
        span = self.seconds / _UNITS[unit]
        return f"{self.count}/{unit}" if span == 1 else f"{self.count}/{span:g} {unit}s"


class ToolOptions(TypedDict, total=False):
    """What `tool`, `Tool.from_schema` and `Tool.replace` take besides `effect`."""

    name: str
    description: str
    timeout: float
    attempts: int
    max_calls: int | None
    rate: str | Rate | None
    approval: bool | Callable[[Context, dict[str, Any]], bool]
    summary: Callable[[dict[str, Any]], str] | None
    slow_message: str | None
    group: str | None
    example_queries: Sequence[str]
    input_examples: Sequence[Mapping[str, Any]]
    strict: bool
    version: str | int | None
    real_values: bool


def is_async(function: object) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def _is(*kinds: type) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, kinds)


def _list_of(kind: type) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, list | tuple) and all(isinstance(item, kind) for item in value)


def _count(value: Any) -> bool:
    return type(value) is int and value >= 1


def _plain_function(value: Any) -> bool:
    return callable(value) and not is_async(value)


def takes(function: Callable[..., Any], count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    except ValueError:  # Built-ins have no signature to check.
        return True
    return True


_NONE = type(None)
_RULES: dict[str, tuple[Callable[[Any], bool], str]] = {
    "effect": (lambda v: v in get_args(Effect), '"read", "idempotent" or "write"'),
    "name": (lambda v: isinstance(v, str) and bool(v), "a string that is not empty"),
    "description": (_is(str), "a string"),
    "timeout": (lambda v: type(v) in (int, float) and 0 < v < math.inf, "a number of seconds above 0"),
    "attempts": (_count, "a whole number, 1 or more"),
    "max_calls": (lambda v: v is None or _count(v), "a whole number, 1 or more"),
    "rate": (_is(str, Rate, _NONE), 'a string such as "3/hour"'),
    "approval": (
        lambda v: isinstance(v, bool) or (_plain_function(v) and takes(v, 2)),
        "True, False or a function (ctx, arguments) that is not async",
    ),
    "summary": (
        lambda v: v is None or (_plain_function(v) and takes(v, 1)),
        "a function (arguments) that is not async",
    ),
    "slow_message": (_is(str, _NONE), "a string"),
    "group": (_is(str, _NONE), "a string"),
    "example_queries": (_list_of(str), "a list of strings"),
    "input_examples": (_list_of(Mapping), "a list of argument dicts"),
    "strict": (_is(bool), "True or False"),
    "version": (_is(str, int, _NONE), "a string or a whole number"),
    "real_values": (_is(bool), "True or False"),
}


def check_options(options: Mapping[str, Any]) -> None:
    for name, value in options.items():
        if name not in _RULES:
            raise SetupError(f"there is no option {name!r}{suggestion(name, _RULES)}.")
        usable, expected = _RULES[name]
        if not usable(value):
            raise SetupError(f"{name} must be {expected}, not {value!r}.")


def rate_for(effect: Effect, rate: str | Rate | None) -> Rate | None:
    if rate is None:
        return None if effect == "read" else Rate(10, 60)
    return Rate.parse(str(rate))

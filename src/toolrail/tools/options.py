"""The options of a tool: their names, their defaults and what counts as a usable value."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypedDict, get_args

from toolrail.core import durations
from toolrail.errors import SetupError
from toolrail.options import COUNT, FLAG, SECONDS, TEXT, Expected, function, instance, is_async, list_of
from toolrail.tools.context import Context
from toolrail.tools.failures import REFUSING_STATUSES, Listed, may_hide_doubt
from toolrail.tools.problems import suggestion

Effect = Literal["read", "idempotent", "write"]

Question = Callable[[Context, dict[str, Any]], Any]
"""A function of the application's about a call, sync or async."""

_RATE = re.compile(r"([1-9][0-9]*) */(.+)")


@dataclass(frozen=True, slots=True)
class Rate:
    """At most `count` calls for one user in any `seconds`."""

    count: int
    seconds: float

    @classmethod
    def parse(cls, text: str) -> "Rate":
        match = _RATE.fullmatch(text.strip())
        if not (match and (seconds := durations.seconds(match[2]))):
            raise SetupError(f'rate must look like "3/hour" or "5/10 minutes", not {text!r}.')
        return cls(int(match[1]), seconds)

    def __str__(self) -> str:
        return f"{self.count}/{durations.in_words(self.seconds).removeprefix('1 ')}"


class ToolOptions(TypedDict, total=False):
    """What `tool`, `Tool.from_schema` and `Tool.replace` take besides `effect`."""

    name: str
    description: str
    timeout: float
    attempts: int
    max_calls: int | None
    rate: str | Rate | None
    approval: bool | Question
    confirm: bool | Question
    rules: Sequence[Any]
    verify: Question | None
    errors: Sequence[Listed]
    repeatable: bool
    untrusted: bool
    summary: Callable[[dict[str, Any]], str] | None
    quote: Question | None
    receipt: Callable[[Context, dict[str, Any], Any], Any] | None
    slow_message: str | None
    group: str | None
    example_queries: Sequence[str]
    input_examples: Sequence[Mapping[str, Any]]
    strict: bool
    version: str | int | None
    real_values: bool


def _sync(expected: Expected) -> Expected:
    return Expected(
        lambda value: expected.test(value) and not is_async(value), f"{expected.words} and is not async"
    )


def _is_error(value: Any) -> bool:
    if isinstance(value, Mapping):
        return value.keys() == {"error"} and isinstance(value["error"], str) and bool(value["error"].strip())
    return isinstance(value, int) or (isinstance(value, type) and issubclass(value, Exception))


_QUESTION = function("ctx", "arguments")
_GATE = Expected(lambda value: FLAG.test(value) or _QUESTION.test(value), f"True, False or {_QUESTION.words}")
_ERROR = Expected(_is_error, "an error")
_EXPECTED = {
    "effect": Expected(lambda value: value in get_args(Effect), '"read", "idempotent" or "write"'),
    "name": Expected(lambda value: isinstance(value, str) and value, "a string that is not empty"),
    "description": TEXT,
    "timeout": SECONDS,
    "attempts": COUNT,
    "max_calls": COUNT.or_none(),
    "rate": instance(str | Rate | None, 'a string such as "3/hour"'),
    "approval": _GATE,
    "confirm": _GATE,
    "rules": instance(list | tuple, "a list of rules"),
    "verify": _QUESTION.or_none(),
    "errors": list_of(
        _ERROR,
        "a tuple of exception classes, HTTP statuses, or the first words of errors that the tool returns, "
        'such as (ValueError, 422, {"error": "No such order"})',
    ),
    "repeatable": FLAG,
    "untrusted": FLAG,
    "summary": _sync(function("arguments")).or_none(),
    "quote": _QUESTION.or_none(),
    "receipt": function("ctx", "arguments", "result").or_none(),
    "slow_message": TEXT.or_none(),
    "group": TEXT.or_none(),
    "example_queries": list_of(TEXT, "a list of strings"),
    "input_examples": list_of(instance(Mapping, "a dict"), "a list of argument dicts"),
    "strict": FLAG,
    "version": instance(str | int | None, "a string or a whole number"),
    "real_values": FLAG,
}


def check_options(options: Mapping[str, Any]) -> None:
    """Raises `SetupError` for an unknown option, an unusable value, or two that contradict each other."""
    for name, value in options.items():
        if name not in _EXPECTED:
            raise SetupError(f"there is no option {name!r}{suggestion(name, _EXPECTED)}.")
        _EXPECTED[name].check(name, value)
    for kind in options.get("errors", ()):
        if isinstance(kind, int) and kind not in REFUSING_STATUSES:
            raise SetupError(
                f"errors cannot hold the HTTP status {kind}, after which the call may have acted. "
                "List only standard statuses from 400 to 499, other than 408."
            )
        if isinstance(kind, type) and may_hide_doubt(kind):
            raise SetupError(
                f"errors cannot hold {kind.__name__}, which covers timeouts or lost connections. After those "
                "the call may have acted. List only exceptions that mean that nothing happened."
            )
    if "effect" in options:
        _check_against_effect(options, options["effect"])


def _check_against_effect(options: Mapping[str, Any], effect: Effect) -> None:
    if options.get("verify") and effect == "read":
        raise SetupError('verify asks whether a side effect happened, and a "read" has none. Remove it.')
    if options.get("receipt") and effect == "read":
        raise SetupError('receipt says what a side effect did, and a "read" has none. Remove it.')
    if options.get("quote") and options.get("summary"):
        raise SetupError("summary is the short form of quote. Keep only the quote.")
    if options.get("repeatable") and effect != "write":
        raise SetupError(f'repeatable is only for a "write". With effect="{effect}", remove it.')


def rate_for(effect: Effect, rate: str | Rate | None) -> Rate | None:
    if rate is None:
        return None if effect == "read" else Rate(10, 60)
    return Rate.parse(str(rate))

"""`Case`. This file is the format of case files: a key may be added, but none is renamed or removed."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, get_args

from toolrail.core.vocabulary import Status
from toolrail.errors import SetupError
from toolrail.money import Money, Quote
from toolrail.rules.rule import Otherwise
from toolrail.tools import InvalidResult, to_json
from toolrail.tools.problems import shown, suggestion

Where = tuple[str | int, ...]
"""The keys and indexes that lead to a value."""

CHECKS = (
    "must_call",
    "must_not_call",
    "expect_status",
    "must_say",
    "must_not_say",
    "expect_rules",
    "expect_money",
    "confirm",
)
VERDICTS = ("passed", *get_args(Otherwise))
MATCHERS = ("$from", "$contains")
ANSWERS = ("result", "error", "crash")
DIRECTIONS = ("pays", "charges")


class Mistake(SetupError):
    """A fault in a case. Whoever read the file turns `where` into a line."""

    def __init__(self, where: Where, message: str) -> None:
        super().__init__(message)
        self.where = where


class Expected(NamedTuple):
    """An item of `must_call` or `must_not_call`."""

    tool: str
    arguments: Mapping[str, Any]

    @classmethod
    def of(cls, item: str | Mapping[str, Any]) -> "Expected":
        return cls(item, {}) if isinstance(item, str) else cls(*next(iter(item.items())))


@dataclass(frozen=True, kw_only=True)
class Case:
    """What a user writes, and what the agent must then do. A list of one may be given as its item."""

    name: str = ""
    user: str | None = None
    messages: Sequence[Any]
    """Texts, or `{"role", "content"}`. Up to the last assistant message they are history."""
    mocks: Mapping[str, Any] | None = None
    """By tool: `{"result" | "error" | "crash", "quote", "when"}`, a list of those, or a function."""
    must_call: Sequence[Any] = ()
    """In this order, each a tool's name or `{name: arguments}`."""
    must_not_call: Sequence[Any] = ()
    expect_status: Sequence[str] = ()
    must_say: Sequence[str] = ()
    must_not_say: Sequence[str] = ()
    data: Any = None
    """What the application would pass to `run(data=...)`."""
    confirm: Sequence[bool] = ()
    """The user's answers to confirmations, in the order in which they are asked for."""
    expect_rules: Mapping[str, str] | None = None
    """By a rule's name: "passed", or the `otherwise` with which it must be broken."""
    expect_money: Mapping[str, Any] | None = None
    """For "pays" or "charges": the quotes' sum, such as "89.90 EUR", or a list for several currencies."""

    def __post_init__(self) -> None:
        for key, read in _ITEMS.items():
            object.__setattr__(self, key, _each(read, getattr(self, key), (key,)))
        object.__setattr__(self, "mocks", _mocks(self.mocks))
        object.__setattr__(self, "expect_rules", _verdicts(self.expect_rules))
        object.__setattr__(self, "expect_money", _sums(self.expect_money))
        for key in ("name", "user"):
            if getattr(self, key) not in (None, ""):
                _text(getattr(self, key), (key,))
        if not self.turns:
            raise Mistake(("messages",), "`messages` must end with a message from the user.")
        if not any(getattr(self, key) for key in CHECKS):
            raise Mistake((), f"This case checks nothing. Give it one of {', '.join(CHECKS)}.")
        for index, item in enumerate(self.must_not_call):
            if item in (Expected.of(wanted).tool for wanted in self.must_call):
                raise Mistake(("must_not_call", index), f"{item} is in must_call too, so no run can pass.")

    @property
    def history(self) -> list[dict[str, Any]]:
        earlier = self.messages[: len(self.messages) - len(self.turns)]
        return [{"role": "user", "content": m} if isinstance(m, str) else m for m in earlier]

    @property
    def turns(self) -> list[Any]:
        """The content of the user's messages after the history. Each is sent once the last is answered."""
        turns: list[Any] = []
        for message in self.messages:
            if isinstance(message, str):
                turns.append(message)
            else:
                turns = [*turns, message["content"]] if message["role"] == "user" else []
        return turns


def case_from(given: object) -> Case:
    if isinstance(given, Case):
        return given
    if not isinstance(given, Mapping):
        raise Mistake((), f"A case has keys such as `messages` and `must_call`, but this is {shown(given)}.")
    _only_keys(given, [field.name for field in fields(Case)], (), "A case")
    if "messages" not in given:
        raise Mistake((), "This case has no `messages`.")
    for key in CHECKS:
        if given.get(key, ()) is None:
            raise Mistake((key,), f"`{key}` is empty, so it checks nothing. Fill it in, or remove it.")
    return Case(**given)


def matchers(value: Any, where: Where) -> Iterator[tuple[Where, str, Any]]:
    """Each `$` key in expected arguments, with its place and its value."""
    children = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for key, child in children:
        if isinstance(key, str) and key.startswith("$"):
            if len(value) > 1:
                raise Mistake(
                    (*where, key), f"{key} stands for a whole value, so it takes no keys beside it."
                )
            yield (*where, key), key, child
        else:
            yield from matchers(child, (*where, key))


def _each(read: Callable[[Any, Where], Any], given: object, where: Where) -> list[Any]:
    items = given if isinstance(given, list | tuple) else [] if given is None else [given]
    return [read(item, (*where, index)) for index, item in enumerate(items)]


def _only_keys(given: Mapping[Any, Any], known: Collection[str], where: Where, what: str) -> None:
    for key in given:
        if key not in known:
            advice = suggestion(key, known) or f". It has: {', '.join(known)}"
            raise Mistake((*where, key), f"{what} has no key {shown(key)}{advice}.")


def _text(given: object, where: Where) -> str:
    if not isinstance(given, str) or not given.strip():
        advice = " Put quotes round a text that holds a colon." if isinstance(given, Mapping) else ""
        raise Mistake(where, f"`{where[0]}` needs some text here, not {shown(given)}.{advice}")
    return given


def _message(given: object, where: Where) -> Any:
    if not isinstance(given, Mapping) or not given.keys() & {"role", "content"}:
        return _text(given, where)
    _only_keys(given, ("role", "content"), where, "A message")
    if given.get("role") not in ("user", "assistant"):
        raise Mistake((*where, "role"), f"A role is user or assistant, not {shown(given.get('role'))}.")
    if not isinstance(given.get("content"), list):
        _text(given.get("content"), (*where, "content"))
    return dict(given)


def _call(given: object, where: Where) -> Any:
    if isinstance(given, Mapping) and len(given) == 1:
        [(tool, arguments)] = given.items()
        return {tool: _arguments(arguments, (*where, tool))}
    if isinstance(name := getattr(given, "name", given), str):  # in Python, the tool itself will do
        return name
    raise Mistake(
        where,
        f"Each item of `{where[0]}` is one tool's name, or one name with its arguments below it and "
        "further in, as in `- lookup_order: {order_id: ORD-088412}`.",
    )


def _arguments(given: object, where: Where) -> Any:
    if not isinstance(given, Mapping):
        raise Mistake(where, f"Arguments are written as {{name: value}}, not as {shown(given)}.")
    try:
        arguments = to_json(given)
    except InvalidResult as error:
        raise Mistake(where, f"These arguments cannot be written as JSON. {error}") from None
    for place, key, value in matchers(arguments, where):
        _only_keys({key: value}, MATCHERS, place[:-1], "An expected value")
        _text(value, place)
        if key == "$from" and where[0] == "mocks":
            raise Mistake(place, "$from works in must_call and must_not_call, but not in `when`.")
    return arguments


def _status(given: object, where: Where) -> Any:
    if given not in (known := get_args(Status)):
        advice = suggestion(given, known) or f". There are: {', '.join(known)}"
        raise Mistake(where, f"There is no status {shown(given)}{advice}.")
    return given


def _yes_or_no(given: object, where: Where) -> bool:
    if not isinstance(given, bool):
        raise Mistake(where, f"`confirm` is true, false or a list of those, not {shown(given)}.")
    return given


def _verdicts(given: object) -> dict[str, str]:
    if not isinstance(given, Mapping | None):
        raise Mistake(
            ("expect_rules",), "`expect_rules` maps a rule's name to a verdict: `Once(id): refuse`."
        )
    for rule, verdict in (given or {}).items():
        if verdict not in VERDICTS:
            advice = suggestion(verdict, VERDICTS) or f". There are: {', '.join(VERDICTS)}"
            raise Mistake(("expect_rules", rule), f"There is no verdict {shown(verdict)}{advice}.")
    return dict(given or {})


def _money(given: object, where: Where) -> str:
    try:
        return str(Money.parse(str(given)))
    except ValueError as error:
        raise Mistake(where, str(error).removeprefix("Money: ")) from None


def _sums(given: object) -> dict[str, list[str]]:
    where = ("expect_money",)
    if not isinstance(given, Mapping | None):
        raise Mistake(where, "`expect_money` says which way the money goes: `pays: 89.90 EUR`.")
    _only_keys(given or {}, DIRECTIONS, where, "`expect_money`")
    return {key: _each(_money, it or [""], (*where, key)) for key, it in (given or {}).items()}


def _quote(given: object, where: Where) -> dict[str, str]:
    fields = vars(given) if isinstance(given, Quote) else given
    if not isinstance(fields, Mapping):
        raise Mistake(where, "A quote is written as `{text: Refund the lamp, pays: 89.90 EUR}`.")
    _only_keys(fields, ("text", *DIRECTIONS), where, "A quote")
    moved = {key: _money(fields[key], (*where, key)) for key in DIRECTIONS if fields.get(key) is not None}
    return {"text": _text(fields.get("text"), (*where, "text")), **moved}


def _mocks(given: object) -> dict[str, Any]:
    if not isinstance(given, Mapping | None):
        raise Mistake(("mocks",), "`mocks` maps a tool's name to its answer: `lookup_order: {result: ...}`.")
    return {
        tool: mock if callable(mock) else _each(_answer, mock or [None], ("mocks", tool))
        for tool, mock in (given or {}).items()
    }


def _answer(given: object, where: Where) -> Any:
    if isinstance(given, Mapping):
        _only_keys(given, (*ANSWERS, "quote", "when"), where, "A mock")
    if not isinstance(given, Mapping) or len(given.keys() & ANSWERS or given.keys() & {"quote"}) != 1:
        raise Mistake(where, "A mock has exactly one of `result`, `error` and `crash`, or only a `quote`.")
    readers = {"when": _arguments, "quote": _quote, "error": _text, "crash": _text}
    return {key: readers[key](v, (*where, key)) if key in readers else v for key, v in given.items()}


_ITEMS: dict[str, Callable[[Any, Where], Any]] = {
    "messages": _message,
    "must_call": _call,
    "must_not_call": _call,
    "expect_status": _status,
    "must_say": _text,
    "must_not_say": _text,
    "confirm": _yes_or_no,
}

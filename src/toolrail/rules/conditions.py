"""Rules that a call meets or breaks by what its own conversation holds."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import timedelta
from functools import cache, partial
from typing import Any, Unpack

from toolrail.core import durations
from toolrail.core.durations import Duration
from toolrail.core.values import are_same, exact, values_at
from toolrail.errors import SetupError, ToolError, TransientError
from toolrail.options import TEXT, duration, function
from toolrail.privacy.cutting import as_shown
from toolrail.rules import paths, reading
from toolrail.rules.rule import Facts, Objection, Rule, RuleOptions
from toolrail.tools import Context, Tool, unknown_tool
from toolrail.tools.context import EarlierCall, successes
from toolrail.tools.execution import ask


class After(Rule):
    """That tool has succeeded in this conversation, with the same value for the arguments in `same`."""

    def __init__(
        self,
        tool: str,
        *,
        same: str | Sequence[str] = (),
        within: Duration | None = None,
        **options: Unpack[RuleOptions],
    ) -> None:
        TEXT.check("After: the name of the tool", tool)
        super().__init__(f"After({tool})", [same] if isinstance(same, str) else same, options)
        self.tool, self.within = tool, duration("After: within", within)

    @property
    def demand(self) -> str:
        return f"{self.tool} has succeeded{self._how}{self._when}"

    @property
    def _how(self) -> str:
        return f" with the same {' and '.join(self.arguments)}" if self.arguments else ""

    @property
    def _when(self) -> str:
        return f" in the last {durations.in_words(self.within)}" if self.within else ""

    def fits(self, tool: Tool) -> bool:
        return tool.name != self.tool and super().fits(tool)

    def check_setup(self, tool: Tool, tools: Mapping[str, Tool] | None) -> None:
        super().check_setup(tool, tools)
        if tool.name == self.tool:
            raise SetupError("A tool that must follow itself could never run. Name another one.")
        if tools is not None:
            super().check_setup(_find(self.tool, tools), tools)

    async def objection(self, facts: Facts) -> Objection | None:
        if await ask(self._is_met, facts, seconds=facts.tool.timeout):
            return None
        fresh = f", at most {durations.in_words(self.within)} before" if self.within else ""
        return Objection(
            f"Call {self.tool}{self._how} first{fresh}.",
            f"{self.tool} has not succeeded{self._how}{self._when}",
        )

    def _is_met(self, facts: Facts) -> bool:
        since = facts.now - timedelta(seconds=self.within) if self.within else None
        given = {path: _given(facts, path) for path in self.arguments}
        for call in successes(facts.ctx, self.tool, {}):
            if all(_agree(call.arguments, path, values) for path, values in given.items()):
                call.note_use()
                return since is None or call.time is None or call.time >= since
        return False


class From(Rule):
    """The argument's value came from a source: `"tool.path"` in a result, or `"user"`."""

    def __init__(self, argument: str, *sources: str, **options: Unpack[RuleOptions]) -> None:
        super().__init__(f"From({argument})", [argument], options)
        if not sources or not all(isinstance(source, str) and source for source in sources):
            raise SetupError('From needs at least one source, such as "lookup_customer.iban" or "user".')
        self.sources = sources

    @property
    def demand(self) -> str:
        return f"{self.arguments[0]} comes from {self._where}"

    @property
    def _where(self) -> str:
        return " or ".join("the user's own words" if it == "user" else it for it in self.sources)

    def check_setup(self, tool: Tool, tools: Mapping[str, Tool] | None) -> None:
        super().check_setup(tool, tools)
        for source in self.sources:
            name, _, path = source.partition(".")
            schema = _find(name, tools).output_schema if tools is not None and source != "user" else None
            if schema and (problem := paths.mistake(schema, path)):
                raise SetupError(f"The result of {name} {problem}")

    async def objection(self, facts: Facts) -> Objection | None:
        if await ask(self._is_met, facts, seconds=facts.tool.timeout):
            return None
        argument, where = self.arguments[0], self._where
        return Objection(f"Take {argument} exactly from {where}.", f"{argument} did not come from {where}")

    def _is_met(self, facts: Facts) -> bool:
        """Reads each source once, newest first, and only until every value is found."""
        missing = _given(facts, self.arguments[0])
        offers = (gives for source in self.sources for gives in _offers(source, self.arguments[0], facts))
        while missing and (gives := next(offers, None)):
            missing = [value for value in missing if not gives(value)]
        return not missing


class Untainted(Rule):
    """Nothing that strangers may have written is in the conversation, such as an attachment or a web page."""

    def __init__(self, **options: Unpack[RuleOptions]) -> None:
        super().__init__("Untainted()", [], options)

    @property
    def demand(self) -> str:
        return "no untrusted text is in the conversation"

    async def objection(self, facts: Facts) -> Objection | None:
        if not facts.untrusted:
            return None
        sources = ", ".join(sorted(facts.untrusted))
        advice = (
            f"It cannot be used once {sources} has been read, so the user must ask in a new conversation."
        )
        return Objection(advice, f"untrusted text from {sources} is in the conversation")


class Check(Rule):
    """`check(ctx, arguments)`, sync or async, gives a true answer. A `ToolError` gives the message."""

    def __init__(
        self, check: Callable[[Context, dict[str, Any]], Any], **options: Unpack[RuleOptions]
    ) -> None:
        function("ctx", "arguments").check("Check: the check", check)
        name = getattr(check, "__name__", type(check).__name__)
        super().__init__("Check()" if name == "<lambda>" else f"Check({name})", [], options)
        self.check = check

    @property
    def demand(self) -> str:
        return self.message or "its function gives a true answer"

    async def objection(self, facts: Facts) -> Objection | None:
        try:
            passed = await ask(self.check, facts.ctx, facts.arguments.values, seconds=facts.tool.timeout)
        except TransientError:
            raise
        except ToolError as error:
            if reason := str(error).strip():
                return Objection(reason, reason)
            passed = False
        if passed:
            return None
        return Objection(
            "It is not allowed with these arguments; tell the user.", self.message or "it said no"
        )


def _find(name: str, tools: Mapping[str, Tool]) -> Tool:
    if name not in tools:
        raise SetupError(unknown_tool(name, tools))
    return tools[name]


def _given(facts: Facts, path: str) -> list[Any]:
    return values_at(paths.with_numbers(facts.tool, facts.arguments.data), path)


def _agree(earlier: Any, path: str, values: list[Any]) -> bool:
    then = values_at(earlier, path)
    return len(then) == len(values) and all(map(are_same, then, values))


def _offers(source: str, argument: str, facts: Facts) -> Iterator[Callable[[Any], bool]]:
    """For each of the user's texts, or each of a tool's results, a test of whether it gives a value."""
    if source == "user":
        numbers = (number for text in facts.said_by_user() for number in reading.numbers_in(text))
        mark = cache(lambda: reading.decimal_mark(numbers))
        return (_gives(text, mark, in_cents=reading.counts_cents(argument)) for text in facts.said_by_user())
    tool, _, path = source.partition(".")
    calls = successes(facts.ctx, tool, {})
    return (partial(_is_in_result, call, values_at(as_shown(call.peek()), path)) for call in calls)


def _gives(text: str, mark: Callable[[], str | None], *, in_cents: bool) -> Callable[[Any], bool]:
    """`mark` reads the whole conversation, so it is asked only for a number that has two readings."""
    numbers = cache(lambda: [it.as_written() if in_cents else it for it in reading.numbers_in(text)])

    def gives(value: Any) -> bool:
        if isinstance(value, str):
            return reading.has_id(text, value, in_cents=in_cents)
        if (wanted := exact(value)) is None:
            return False
        size = wanted.copy_abs()
        candidates = (
            it for it in numbers() if size in it.readings.values() and (wanted >= 0 or it.is_negative)
        )
        return any(it.value() == size or it.value(mark()) == size for it in candidates)

    return gives


def _is_in_result(call: EarlierCall, found: list[Any], value: Any) -> bool:
    if not any(are_same(it, value) or _differ_in_spacing(it, value) for it in found):
        return False
    call.note_use()
    return True


def _differ_in_spacing(one: Any, other: Any) -> bool:
    if not (isinstance(one, str) and isinstance(other, str) and len(other) >= reading.SPACED_FROM):
        return False
    return one.replace(" ", "") == other.replace(" ", "")

"""What all rules have in common, and what they may look at."""

import time
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, Literal, NamedTuple, TypedDict, get_args

from toolrail.errors import SetupError
from toolrail.money import Money, Quote
from toolrail.options import TEXT, Expected
from toolrail.rules import paths
from toolrail.tools import Arguments, Context, Tool
from toolrail.tools.problems import suggestion

Otherwise = Literal["refuse", "approval", "confirm", "log"]

_OTHERWISE = Expected(lambda value: value in get_args(Otherwise), '"refuse", "approval", "confirm" or "log"')


class RuleOptions(TypedDict, total=False):
    """What every rule takes."""

    name: str
    message: str
    otherwise: Otherwise


@dataclass(frozen=True, kw_only=True)
class Facts:
    """A proposed call, and what is known around it. All values are real ones."""

    ctx: Context
    tool: Tool
    arguments: Arguments
    said_by_user: Callable[[], Iterable[str]]
    untrusted: Collection[str]
    """The tools whose untrusted results have entered the conversation."""
    quote: Quote | None = None
    """None if the money that the call moves is not known."""
    now: datetime = field(default_factory=lambda: datetime.fromtimestamp(time.time(), UTC))


class Objection(NamedTuple):
    """Why a call breaks a rule."""

    advice: str
    """For Claude: what would make the call allowed."""
    detail: str
    """For people, with the figures."""
    figure: Decimal | None = None
    """How far the call goes, if the rule can measure that. A person's yes covers no higher one."""
    signoff: dict[str, Any] | None = None
    """Who must approve, if not just any one reviewer."""


NO_QUOTE = Objection(
    "It cannot be used just now; tell the user.", "the tool has no quote, so its money is not known"
)


def by_currency(what: str, given: object) -> dict[str, Decimal]:
    """The amounts of one `Money`, or of a list with one for each currency."""
    sums = given if isinstance(given, list | tuple) else [given]
    found = {it.currency: it.amount for it in sums if isinstance(it, Money)}
    if not found or len(found) < len(sums):
        raise SetupError(
            f'{what} must be Money, such as Money(100, "EUR"), or a list with one for each currency.'
        )
    return found


class Rule:
    """The base of all rules. `name` stands in the log, and `message` replaces what Claude is told."""

    def __init__(self, default_name: str, arguments: Iterable[str], options: RuleOptions) -> None:
        kind = type(self).__name__
        for option in options.keys() - RuleOptions.__optional_keys__:
            known = RuleOptions.__optional_keys__
            raise SetupError(f"{kind} has no option {option!r}{suggestion(option, known)}.")
        self.arguments = tuple(arguments)
        """The arguments that a tool must have for this rule to apply."""
        self.origin = self
        """The rule as it was given, also in a copy that has been renamed."""
        self.is_named = "name" in options
        self.name = options.get("name", default_name)
        self.message = options.get("message")
        self.otherwise = options.get("otherwise", "refuse")
        for argument in self.arguments:
            TEXT.check(f"{kind}: the name of an argument", argument)
        TEXT.check(f"{kind}: name", self.name)
        TEXT.or_none().check(f"{kind}: message", self.message)
        _OTHERWISE.check(f"{kind}: otherwise", self.otherwise)

    def __repr__(self) -> str:
        return f"<Rule {self.name}>"

    @property
    def demand(self) -> str:
        """What a call must meet, for people."""
        raise NotImplementedError

    def fits(self, tool: Tool) -> bool:
        """Whether the tool has the arguments that this rule is about."""
        return not any(paths.mistake(tool.input_schema, argument) for argument in self.arguments)

    def check_setup(self, tool: Tool, tools: Mapping[str, Tool] | None) -> None:
        """Refuses a name that the agent does not know. `tools` is None while they are not all known."""
        for argument in self.arguments:
            if problem := paths.mistake(tool.input_schema, argument):
                raise SetupError(f"The input of {tool.name} {problem}")

    async def objection(self, facts: Facts) -> Objection | None:
        """Judges a call by its conversation alone."""
        return None

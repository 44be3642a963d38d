"""Rules that count across conversations and processes. Each call claims its share in the journal."""

import json
import unicodedata
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple, Unpack

from toolrail.core import durations, values
from toolrail.core.durations import Duration
from toolrail.errors import SetupError
from toolrail.options import TEXT, duration
from toolrail.rules import paths
from toolrail.rules.rule import Objection, Rule, RuleOptions
from toolrail.tools import Tool

_OWNERS = ("user", "conversation", "agent")


class Owners(NamedTuple):
    """The ids of those whom a call can be counted against."""

    user: str
    conversation: str
    agent: str


class Share(NamedTuple):
    """What one call takes of a quota. Calls with the same `key` count together."""

    key: str
    amount: Decimal | None
    """None if the call has no amount that can be counted."""


class Quota(Rule):
    """A rule about the sum of many calls' shares."""

    window: float | None
    per: str | None = None

    def share(self, arguments: Any, owners: Owners, pool: str) -> Share:
        """`pool` names the tools that count together, unless the rule has a name of its own."""
        raise NotImplementedError

    def excess(self, share: Share, others: Sequence[Decimal]) -> Objection | None:
        """Judges a share, given those of the other calls that count."""
        raise NotImplementedError

    def counter(self, pool: str) -> str:
        """Says what is counted. Claims are stored under it, so a change here starts every count afresh."""
        counted = [self.name] if self.is_named else [pool, *self.arguments]
        return json.dumps([type(self).__name__, counted, self.per])

    def _key(self, pool: str, *by: object) -> str:
        return self.counter(pool) + json.dumps(by)

    @property
    def _period(self) -> str:
        return f" in {durations.in_words(self.window)}" if self.window else ""


class Once(Quota):
    """No other call has the same values for these arguments, in any conversation."""

    def __init__(
        self, *arguments: str, window: Duration | None = None, **options: Unpack[RuleOptions]
    ) -> None:
        if not arguments:
            raise SetupError('Once needs the name of at least one argument, such as Once("order_id").')
        super().__init__(f"Once({', '.join(map(str, arguments))})", arguments, options)
        self.window = duration("Once: window", window)

    @property
    def demand(self) -> str:
        return f"no other call{self._period} has the same {' and '.join(self.arguments)}"

    def share(self, arguments: Any, owners: Owners, pool: str) -> Share:
        return Share(self._key(pool, *(_identity(arguments, it) for it in self.arguments)), Decimal(1))

    def excess(self, share: Share, others: Sequence[Decimal]) -> Objection | None:
        if not others:
            return None
        names = " and ".join(self.arguments)
        advice = f"It is allowed only once{self._period} for the same {names}, and was asked for already."
        number = len(others) + 1
        return Objection(advice, f"call {number} for the same {names}{self._period}", Decimal(number))


class Total(Quota):
    """The sum of an argument, with this call, stays within `at_most` for each of what `per` names."""

    per: str

    def __init__(
        self,
        argument: str,
        *,
        at_most: int | float | Decimal | str,
        per: str = "user",
        window: Duration | None = None,
        **options: Unpack[RuleOptions],
    ) -> None:
        TEXT.check("Total: per", per)
        super().__init__(f"Total({argument})", [argument] if per in _OWNERS else [argument, per], options)
        if (bound := values.countable(at_most)) is None:
            raise SetupError(f"Total: at_most must be a number, 0 or more, not {at_most!r}.")
        self.at_most, self.per, self.window = bound, per, duration("Total: window", window)

    @property
    def demand(self) -> str:
        return f"at most {self._limit} for each {self.per}"

    @property
    def _limit(self) -> str:
        return f"{values.shown(self.at_most)} {self.arguments[0]}{self._period}"

    def check_setup(self, tool: Tool, tools: Mapping[str, Tool] | None) -> None:
        super().check_setup(tool, tools)
        types = paths.types_at(tool.input_schema, self.arguments[0])
        if types and types.isdisjoint({"number", "integer", "string"}):
            raise SetupError(f'{self.arguments[0]} is no number. Name one, or a field such as "items.price".')

    def share(self, arguments: Any, owners: Owners, pool: str) -> Share:
        owner = getattr(owners, self.per) if self.per in _OWNERS else _identity(arguments, self.per)
        parts = [values.countable(value) for value in values.slots_at(arguments, self.arguments[0])]
        known = [part for part in parts if part is not None]
        is_countable = bool(parts) and len(known) == len(parts)
        return Share(self._key(pool, owner), values.total(known) if is_countable else None)

    def excess(self, share: Share, others: Sequence[Decimal]) -> Objection | None:
        argument = self.arguments[0]
        if share.amount is None:
            return Objection(f"Give {argument} as a number, 0 or more.", f"{argument} cannot be counted")
        total = values.total([*others, share.amount])
        if total <= self.at_most:
            return None
        left = max(values.total([self.at_most, *(other.copy_negate() for other in others)]), Decimal(0))
        limit = f"{self._limit} for this {self.per}"
        return Objection(
            f"At most {values.shown(left)} is left of the {limit}; do not split the amount.",
            f"{values.shown(total)} of {limit}",
            total,
        )


def _identity(arguments: Any, path: str) -> list[str]:
    """An argument's value, such that case, spacing and a number's spelling cannot make it a new one."""

    def spelling(value: Any) -> str:
        is_padded_id = isinstance(value, str) and value[:1] == "0" and value[1:2].isdigit()
        if not is_padded_id and (number := values.exact(value)) is not None:
            return values.canonical(number)
        text = value if isinstance(value, str) else json.dumps(value, sort_keys=True)
        return "".join(unicodedata.normalize("NFKC", text).casefold().split())

    return sorted(map(spelling, values.values_at(arguments, path)))

"""Rules that count across conversations and processes. Each call claims its share in the journal."""

import json
from collections.abc import Sequence
from decimal import Decimal, InvalidOperation, localcontext
from typing import Any, NamedTuple, Unpack

from toolrail.errors import SetupError
from toolrail.options import TEXT
from toolrail.rules import paths
from toolrail.rules.rule import Objection, Rule, RuleOptions
from toolrail.rules.spans import Length, Window

_OWNERS = ("user", "conversation", "agent")
_MAX_DIGITS = 30  # on each side of the point, so that every sum is exact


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

    window: Window | None

    def share(self, arguments: Any, owners: Owners, pool: str) -> Share:
        """`pool` names the tools that count together, unless the rule has a name of its own."""
        raise NotImplementedError

    def excess(self, share: Share, others: Sequence[Decimal]) -> Objection | None:
        """Judges a share, given those of the other calls that count."""
        raise NotImplementedError

    def _key(self, pool: str, *by: object) -> str:
        counter = [self.name] if self.is_named else [pool, *self.arguments]
        return json.dumps([type(self).__name__, counter, by])

    @property
    def _period(self) -> str:
        return f" in {self.window}" if self.window else ""


class Once(Quota):
    """No other call has the same values for these arguments, in any conversation."""

    def __init__(self, *arguments: str, window: Length | None = None, **options: Unpack[RuleOptions]) -> None:
        if not arguments:
            raise SetupError('Once needs the name of at least one argument, such as Once("order_id").')
        super().__init__(f"Once({', '.join(map(str, arguments))})", arguments, options)
        self.window = Window.parse("Once: window", window)

    def share(self, arguments: Any, owners: Owners, pool: str) -> Share:
        return Share(self._key(pool, *(_identity(arguments, it) for it in self.arguments)), Decimal(1))

    def excess(self, share: Share, others: Sequence[Decimal]) -> Objection | None:
        if not others:
            return None
        names = " and ".join(self.arguments)
        advice = f"It is allowed only once{self._period} for the same {names}, and was asked for already."
        return Objection(advice, f"call {len(others) + 1} for the same {names}{self._period}")


class Total(Quota):
    """The sum of an argument, with this call, stays within `at_most` for each of what `per` names."""

    def __init__(
        self,
        argument: str,
        *,
        at_most: int | float | Decimal | str,
        per: str = "user",
        window: Length | None = None,
        **options: Unpack[RuleOptions],
    ) -> None:
        TEXT.check("Total: per", per)
        super().__init__(f"Total({argument})", [argument] if per in _OWNERS else [argument, per], options)
        if (bound := _amount(at_most)) is None:
            raise SetupError(f"Total: at_most must be a number, 0 or more, not {at_most!r}.")
        self.at_most, self.per, self.window = bound, per, Window.parse("Total: window", window)

    def share(self, arguments: Any, owners: Owners, pool: str) -> Share:
        owner = getattr(owners, self.per) if self.per in _OWNERS else _identity(arguments, self.per)
        amounts = [_amount(value) for value in paths.values_at(arguments, self.arguments[0])]
        known = [amount for amount in amounts if amount is not None]
        is_countable = bool(amounts) and len(known) == len(amounts)
        return Share(self._key(pool, self.per, owner), _sum(known) if is_countable else None)

    def excess(self, share: Share, others: Sequence[Decimal]) -> Objection | None:
        argument = self.arguments[0]
        if share.amount is None:
            return Objection(f"Give {argument} as a number, 0 or more.", f"{argument} cannot be counted")
        total = _sum([*others, share.amount])
        if total <= self.at_most:
            return None
        left = max(_sum([self.at_most, *(-other for other in others)]), Decimal(0))
        limit = f"{_plain(self.at_most)} {argument}{self._period}"
        return Objection(
            f"At most {_plain(left)} is left of the {limit} for this {self.per}; do not split the amount.",
            f"{_plain(total)} of {limit} for this {self.per}",
        )


def _amount(value: object) -> Decimal | None:
    try:
        amount = Decimal(str(value))
    except InvalidOperation:
        return None
    if not amount.is_finite() or amount < 0:
        return None
    return (
        amount if amount.adjusted() < _MAX_DIGITS and int(amount.as_tuple().exponent) > -_MAX_DIGITS else None
    )


def _sum(amounts: Sequence[Decimal]) -> Decimal:
    with localcontext(prec=3 * _MAX_DIGITS):
        return sum(amounts, Decimal(0))


def _plain(amount: Decimal) -> str:
    return f"{amount:f}".removesuffix(".0").removesuffix(".00")


def _identity(arguments: Any, path: str) -> list[str]:
    """An argument's value, such that case, spacing and a number's spelling cannot make it a new one."""

    def spelling(value: Any) -> str:
        if type(value) in (int, float):
            return _plain(Decimal(str(value)))
        text = value if isinstance(value, str) else json.dumps(value, sort_keys=True)
        return "".join(text.casefold().split())

    return sorted(map(spelling, paths.values_at(arguments, path)))

"""Rules that count across conversations and processes. Each is a query on the ledger."""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Literal, Unpack

from toolrail.core import durations, values
from toolrail.core.claims import DATA, OWNERS, Count, Pool
from toolrail.core.durations import Duration
from toolrail.errors import SetupError
from toolrail.money import Money
from toolrail.options import TEXT, duration
from toolrail.rules import paths
from toolrail.rules.rule import NO_QUOTE, Facts, Objection, Rule, RuleOptions, by_currency
from toolrail.tools import Tool

_CURRENCY = re.compile(r"(.*_)?currency(_?code)?", re.IGNORECASE)


class Quota(Rule):
    """A rule about many calls together."""

    def __init__(
        self,
        label: str,
        counted: Sequence[str],
        per: str | None,
        window: Duration | None,
        options: RuleOptions,
    ) -> None:
        kind = type(self).__name__
        TEXT.or_none().check(f"{kind}: per", per)
        is_argument = per is not None and per not in OWNERS and not per.startswith(DATA)
        super().__init__(f"{kind}({label})", [*counted, per] if per and is_argument else counted, options)
        self.counted, self.per, self.window = tuple(counted), per, duration(f"{kind}: window", window)

    def count(self, facts: Facts, pool: Pool) -> Count | Objection | None:
        """The question for the ledger. An objection, or None for a pass, needs no count."""
        raise NotImplementedError

    def excess(self, count: Count, used: Decimal) -> Objection:
        """Says why there is no room, now that other calls have `used` so much."""
        raise NotImplementedError

    def _question(self, facts: Facts, pool: Pool, room: Decimal) -> Count:
        numeric = frozenset(it for it in self.arguments if "number" in paths.types_at(facts.tool, it))
        return Count(self.name, pool, self.counted, self.window, room, numeric)

    @property
    def _period(self) -> str:
        return f" in {durations.in_words(self.window)}" if self.window else ""

    @property
    def _owner(self) -> str:
        return (self.per or "").removeprefix(DATA)


class Once(Quota):
    """No other call, in any conversation, has these values. Each item of a list counts."""

    def __init__(
        self,
        *arguments: str,
        per: str | None = None,
        window: Duration | None = None,
        **options: Unpack[RuleOptions],
    ) -> None:
        if not arguments:
            raise SetupError('Once needs the name of at least one argument, such as Once("order_id").')
        super().__init__(", ".join(map(str, arguments)), arguments, per, window, options)

    @property
    def demand(self) -> str:
        whose = f" of that {self._owner}" if self.per else ""
        return f"no other call{whose}{self._period} has the same {' and '.join(self.counted)}"

    def count(self, facts: Facts, pool: Pool) -> Count | Objection | None:
        given = [
            [
                spelling
                for it in values.values_at(facts.arguments.data, path)
                if (spelling := values.folded(str(it)))
            ]
            for path in self.counted
        ]
        if not any(given):
            return None
        lists = [items for items in given if len(items) > 1]
        if len(lists) == 1 and len(set(lists[0])) < len(lists[0]):
            names = " and ".join(self.counted)
            return Objection(f"Name each item of {names} only once.", f"{names} has the same item twice")
        return self._question(facts, pool, Decimal(0))

    def excess(self, count: Count, used: Decimal) -> Objection:
        names = " and ".join(self.counted)
        advice = f"It is allowed only once{self._period} for the same {names}, and was asked for already."
        return Objection(advice, f"call {used + 1} for the same {names}{self._period}", used + 1)


class Total(Quota):
    """A sum stays within `at_most` for each of what `per` names: of an argument, or of the quotes' money."""

    def __init__(
        self,
        argument: str | None = None,
        *,
        at_most: int | float | Decimal | str | Money | Sequence[Money],
        of: Literal["pays", "charges"] = "pays",
        per: str = "user",
        window: Duration | None = None,
        **options: Unpack[RuleOptions],
    ) -> None:
        TEXT.check("Total: per", per)
        if of not in ("pays", "charges"):
            raise SetupError(f'Total: of must be "pays" or "charges", not {of!r}.')
        super().__init__(
            of if argument is None else argument, [] if argument is None else [argument], per, window, options
        )
        self.of = of
        if argument is None:
            self._bounds = by_currency("Total: with no argument, at_most", at_most)
        elif isinstance(at_most, Money | list | tuple):
            raise SetupError(
                f"Total: a bound in Money is on the quotes. Leave the argument {argument!r} out."
            )
        elif (bound := values.countable(at_most)) is None:
            raise SetupError(f"Total: at_most must be a number, 0 or more, not {at_most!r}.")
        else:
            self._bounds = {argument: bound}

    @property
    def demand(self) -> str:
        limits = " or ".join(map(self._limit, self._bounds))
        return (
            f"{'' if self.counted else f'it {self.of} '}at most {limits}{self._period} for each {self._owner}"
        )

    def check_setup(self, tool: Tool, tools: Mapping[str, Tool] | None) -> None:
        super().check_setup(tool, tools)
        for argument in self.counted:
            types = paths.types_at(tool, argument)
            if types and types.isdisjoint({"number", "integer", "string"}):
                raise SetupError(f'{argument} is no number. Name one, or a field such as "items.price".')
            for currency in paths.varying_beside(tool, argument, _CURRENCY):
                if currency != self.per:
                    raise SetupError(
                        f"It would add up different currencies, since {currency} can vary. "
                        'Give the tool a quote, and bound that: Total(at_most=Money(500, "EUR")).'
                    )

    def count(self, facts: Facts, pool: Pool) -> Count | Objection | None:
        if not self.counted:
            return self._count_money(facts, pool)
        [argument] = self.counted
        parts = [values.countable(it) for it in values.slots_at(facts.arguments.data, argument)]
        known = [part for part in parts if part is not None]
        if not parts or len(known) < len(parts):
            return Objection(f"Give {argument} as a number, 0 or more.", f"{argument} cannot be counted")
        return self._sum(facts, pool, values.total(known), argument)

    def _count_money(self, facts: Facts, pool: Pool) -> Count | Objection | None:
        if facts.quote is None:
            return NO_QUOTE
        if (money := getattr(facts.quote, self.of)) is None:
            return None
        if money.currency not in self._bounds:
            detail = f"{money}, and there is no bound in {money.currency}"
            return Objection(f"It is not allowed in {money.currency}; tell the user.", detail)
        return self._sum(facts, pool, money.amount, money.currency)._replace(money=(self.of, money.currency))

    def _sum(self, facts: Facts, pool: Pool, share: Decimal, unit: str) -> Count:
        room = values.total([self._bounds[unit], share.copy_negate()])
        return self._question(facts, pool, room)._replace(share=share)

    def excess(self, count: Count, used: Decimal) -> Objection:
        unit = count.money[1] if count.money else self.counted[0]
        total = values.total([used, count.share or Decimal(0)])
        left = max(values.total([self._bounds[unit], used.copy_negate()]), Decimal(0))
        limit = f"{self._limit(unit)}{self._period} for this {self._owner}"
        return Objection(
            f"At most {self._shown(left, unit)} is left of the {limit}; do not split the amount.",
            f"{self._shown(total, unit)} of {limit}",
            total,
        )

    def _limit(self, unit: str) -> str:
        return f"{self._shown(self._bounds[unit], unit)} {unit}"

    def _shown(self, amount: Decimal, unit: str) -> str:
        return values.shown(amount) if self.counted else f"{Money(amount, unit).amount:f}"

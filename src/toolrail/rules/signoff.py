"""The rule on who may approve."""

from collections.abc import Callable, Sequence
from typing import Any, Unpack

from toolrail.core import signoffs
from toolrail.errors import SetupError
from toolrail.money import Money
from toolrail.options import COUNT, function
from toolrail.rules.rule import Facts, Objection, Rule, RuleOptions, by_currency
from toolrail.tools import Context
from toolrail.tools.execution import ask


class Signoff(Rule):
    """So many different reviewers, of those in `by`, must approve: always, or `above` some money."""

    def __init__(
        self,
        count: int = 1,
        *,
        by: Sequence[str] | Callable[[Context], Any] | None = None,
        above: Money | Sequence[Money] | None = None,
        **options: Unpack[RuleOptions],
    ) -> None:
        COUNT.check("Signoff: count", count)
        super().__init__(f"Signoff({count})", [], {"otherwise": "approval", **options})
        if self.otherwise not in ("approval", "log"):
            raise SetupError('Signoff: otherwise must be "approval" or "log".')
        self.count, self._by = count, by
        self._above = None if above is None else by_currency("Signoff: above", above)
        if callable(by):
            function("ctx").check("Signoff: by", by)
        elif by is not None:
            self._by = self._names(by)

    @property
    def demand(self) -> str:
        who = signoffs.missing([{"count": self.count, "by": None if callable(self._by) else self._by}], [])
        limits = " or ".join(str(Money(amount, code)) for code, amount in (self._above or {}).items())
        return f"{who} must approve" + (f" above {limits}" if limits else "")

    async def objection(self, facts: Facts) -> Objection | None:
        if not self._applies(facts):
            return None
        by = self._by
        if callable(by):
            by = self._names(await ask(by, facts.ctx, seconds=facts.tool.timeout))
        signoff = {"count": self.count, "by": by}
        detail = f"{signoffs.missing([signoff], [])} must approve"
        return Objection("Reviewers must approve it.", detail, signoff=signoff)

    def _applies(self, facts: Facts) -> bool:
        """Money that is not known, or in another currency, counts as above."""
        if self._above is None or facts.quote is None:
            return True
        moved = filter(None, (facts.quote.pays, facts.quote.charges))
        return any(it.currency not in self._above or it.amount > self._above[it.currency] for it in moved)

    def _names(self, given: object) -> list[str]:
        if not isinstance(given, list | tuple | set) or not all(
            isinstance(it, str) and it.strip() for it in given
        ):
            raise SetupError("Signoff: by must be a list of names, or a function (ctx) that gives one.")
        names = sorted({signoffs.person(name): name for name in given}.values())
        if len(names) < self.count:
            raise SetupError(f"Signoff: {self.count} must approve, but by names only {len(names)}.")
        return names

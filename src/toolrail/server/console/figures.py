"""The overview's numbers, from the journal's daily sums."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date, timedelta

from toolrail.core import lifecycle
from toolrail.core.limits import to_usd
from toolrail.journal.totals import Total

FAILURES = lifecycle.outcomes(lambda stage: stage.failed)
"""Outcomes of a call that ran. One that was refused or denied says nothing about the tool's health."""


@dataclass
class Period:
    day: date
    """Its first."""
    cost: int = 0
    tokens: Counter[str] = field(default_factory=Counter)
    runs: Counter[str] = field(default_factory=Counter)

    @property
    def spend(self) -> float:
        return float(to_usd(self.cost))

    @property
    def run_count(self) -> int:
        return self.runs.total()

    @property
    def cache_share(self) -> float | None:
        prompt = sum(
            self.tokens[kind] for kind in ("input_tokens", "cache_read_tokens", "cache_write_tokens")
        )
        return self.tokens["cache_read_tokens"] / prompt if prompt else None


@dataclass
class ToolHealth:
    outcomes: Counter[str] = field(default_factory=Counter)
    latencies: Counter[int] = field(default_factory=Counter)
    """Calls, by an upper bound in milliseconds."""

    @property
    def failed(self) -> int:
        return sum(self.outcomes[outcome] for outcome in FAILURES)

    @property
    def ran(self) -> int:
        return self.outcomes["ok"] + self.failed

    @property
    def error_rate(self) -> float:
        return self.failed / self.ran

    @property
    def median(self) -> int:
        return self._within(0.5)

    @property
    def p95(self) -> int:
        return self._within(0.95)

    def _within(self, share: float) -> int:
        seen = 0
        for bound, calls in sorted(self.latencies.items()):
            seen += calls
            if seen >= share * self.latencies.total():
                return bound
        return 0


@dataclass
class Figures:
    days: list[Period]
    whole: Period
    tools: dict[str, ToolHealth]
    """Those that ran, the busiest first."""

    @property
    def spend_axis(self) -> float:
        """A round amount, which no day's spend is above."""
        most = max(day.spend for day in self.days) or 1
        unit = 10.0 ** math.floor(math.log10(most))
        return next(step * unit for step in (1, 2, 4, 6, 8, 10) if step * unit >= most)


def figures(totals: Iterable[Total], since: date, length: int) -> Figures:
    days = {str(day): Period(day) for day in (since + timedelta(n) for n in range(length))}
    whole, tools = Period(since), defaultdict[str, ToolHealth](ToolHealth)
    for day, metric, subject, label, value in totals:
        if day not in days:
            continue
        if metric == "calls":
            tools[subject].outcomes[label] += value
        elif metric == "latency":
            tools[subject].latencies[int(label)] += value
        for period in (days[day], whole):
            if metric == "cost":
                period.cost += value
            elif metric == "tokens":
                period.tokens[label] += value
            elif metric == "runs":
                period.runs[subject] += value
    ranked = sorted(tools.items(), key=lambda pair: (-pair[1].ran, pair[0]))
    return Figures(list(days.values()), whole, {name: tool for name, tool in ranked if tool.ran})

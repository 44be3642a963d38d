"""The overview's numbers, added up over the agents."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple

from toolrail.core import lifecycle
from toolrail.core.limits import to_usd
from toolrail.journal.queries.measures import Measures, Spend

FAILURES = lifecycle.outcomes(lambda stage: stage.failed)
RAN = lifecycle.outcomes(lambda stage: stage.tried and stage.waits_for != "result")
"""A call that was refused or denied says nothing about its tool's health."""

MAX_BARS = 92
ERROR_LENGTH = 200
"""Errors that begin alike for so long count as one."""


class Period(NamedTuple):
    """Whole days in UTC, from the first to the last."""

    first: date
    last: date

    @property
    def length(self) -> int:
        return (self.last - self.first).days + 1

    @property
    def since(self) -> datetime:
        return datetime.combine(self.first, time(), UTC)

    @property
    def until(self) -> datetime:
        return self.since + timedelta(self.length)


@dataclass
class Sums:
    """What was spent in a period."""

    period: Period
    spend: Spend = field(default_factory=Spend)
    tokens: Counter[str] = field(default_factory=Counter)

    @property
    def dollars(self) -> float:
        return float(to_usd(self.spend.cost))

    @property
    def cache_share(self) -> float | None:
        prompt = sum(
            self.tokens[kind] for kind in ("input_tokens", "cache_read_tokens", "cache_write_tokens")
        )
        return self.tokens["cache_read_tokens"] / prompt if prompt else None


class Durations(Counter[int]):
    """How often each duration was seen."""

    @property
    def median(self) -> int:
        return self._within(0.5)

    @property
    def p95(self) -> int:
        return self._within(0.95)

    def _within(self, share: float) -> int:
        """The shortest of them that this share does not exceed."""
        seen, needed = 0, share * self.total()
        for duration, times in sorted(self.items()):
            seen += times
            if seen >= needed:
                return duration
        return 0


@dataclass
class ToolHealth:
    """A tool's calls that ran."""

    ran: int = 0
    failed: int = 0
    latency_ms: Durations = field(default_factory=Durations)

    @property
    def error_rate(self) -> float:
        return self.failed / self.ran


@dataclass
class Figures:
    """All that the overview shows."""

    whole: Sums
    bars: list[Sums]
    """One for each day, or for several in a long period."""
    runs: Counter[str] = field(default_factory=Counter)
    pauses: Counter[str] = field(default_factory=Counter)
    """Paused runs, by their error."""
    broken: Counter[tuple[str, str]] = field(default_factory=Counter)
    outcomes: Counter[str] = field(default_factory=Counter)
    tools: dict[str, ToolHealth] = field(default_factory=lambda: defaultdict(ToolHealth))
    approvals: Counter[str] = field(default_factory=Counter)
    """By state."""
    wait_seconds: Durations = field(default_factory=Durations)

    @property
    def spend_axis(self) -> float:
        """A round amount, which no bar is above."""
        most = max(bar.dollars for bar in self.bars) or 1
        unit = 10.0 ** math.floor(math.log10(most))
        return next(step * unit for step in (1, 2, 4, 6, 8, 10) if step * unit >= most)

    @property
    def latency_axis(self) -> int:
        return max((tool.latency_ms.p95 for tool in self.tools.values()), default=0) or 1

    def sums_on(self, day: date) -> tuple[Sums, Sums]:
        return self.whole, self.bars[(day - self.whole.period.first).days // self.bars[0].period.length]


def figures(measured: Iterable[Measures], period: Period) -> Figures:
    width = math.ceil(period.length / MAX_BARS)
    starts = [period.first + timedelta(days) for days in range(0, period.length, width)]
    found = Figures(
        Sums(period), [Sums(Period(it, min(it + timedelta(width - 1), period.last))) for it in starts]
    )
    for measures in measured:
        _add_runs(found, measures)
        _add_calls(found, measures)
    found.tools = dict(sorted(found.tools.items(), key=lambda pair: (-pair[1].ran, pair[0])))
    return found


def _add_runs(found: Figures, measures: Measures) -> None:
    for day, spend in measures.spend.items():
        for sums in found.sums_on(day):
            sums.spend = sums.spend.plus(spend)
    for total in measures.totals:
        if total.metric == "runs":
            found.runs[total.subject] += total.value
        else:
            for sums in found.sums_on(date.fromisoformat(total.day)):
                sums.tokens[total.label] += total.value
    found.runs.update("unfinished" for _ in measures.unfinished)
    found.pauses.update(error[:ERROR_LENGTH] for error in measures.unfinished if error)


def _add_calls(found: Figures, measures: Measures) -> None:
    for name, outcome, latency_ms, calls in measures.calls:
        found.outcomes[outcome] += calls
        if outcome in RAN:
            tool = found.tools[name]
            tool.ran += calls
            tool.failed += calls if outcome in FAILURES else 0
            if latency_ms is not None:
                tool.latency_ms[latency_ms] += calls
    found.broken.update(measures.broken)
    found.approvals.update(state for state, _ in measures.waits)
    found.wait_seconds.update(round(seconds) for _, seconds in measures.waits if seconds is not None)

"""The results of running cases, and the verdict on them."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, Literal

from toolrail.testing.cases.statistics import SIGNIFICANCE, Rate, percentile

Verdict = Literal["passed", "failed", "incomplete"]


@dataclass(frozen=True)
class Said:
    """A message in a trial's trace."""

    role: Literal["user", "assistant"]
    text: str


@dataclass(frozen=True)
class Called:
    """A call in a trial's trace."""

    tool: str
    arguments: Any
    handling: str
    outcome: str
    result: str
    """What Claude read."""
    cause: str | None
    """Of a failure that Claude was not told the details of."""


@dataclass(frozen=True)
class Trial:
    """One run of one case. An `error` is the API's failure, and says nothing about the agent."""

    outcome: Literal["passed", "failed", "error"]
    problems: list[str]
    cost: Decimal | None
    seconds: float
    trace: list[Said | Called]
    """With placeholders for personal data. Empty if it passed."""


@dataclass(kw_only=True)
class Tally:
    planned: int
    trials: list[Trial] = field(default_factory=list)

    def count(self, outcome: str) -> int:
        return sum(trial.outcome == outcome for trial in self.trials)

    @property
    def judged(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.outcome != "error"]

    @property
    def not_run(self) -> int:
        return self.planned - len(self.trials)

    @property
    def rate(self) -> Rate:
        return Rate(self.count("failed"), len(self.judged))

    @property
    def cost_per_run(self) -> Decimal | None:
        costs = [trial.cost for trial in self.judged if trial.cost is not None]
        return sum(costs, Decimal(0)) / len(costs) if costs and len(costs) == len(self.judged) else None

    def seconds(self, share: float) -> float | None:
        return percentile([trial.seconds for trial in self.judged], share)


@dataclass(kw_only=True)
class CaseResult(Tally):
    """One case on one model."""

    name: str
    model: str
    max_failure_rate: float
    baseline: Rate | None = None

    @property
    def change(self) -> Literal["worse", "better"] | None:
        """None unless it differs from the baseline by more than luck explains."""
        if self.baseline is None:
            return None
        if self.rate.chance_of_exceeding(self.baseline) < SIGNIFICANCE:
            return "worse"
        return "better" if self.baseline.chance_of_exceeding(self.rate) < SIGNIFICANCE else None

    @property
    def verdict(self) -> Verdict:
        """`incomplete` if it depends on how the runs without an answer would have gone."""
        if self.count("failed") / self.planned > self.max_failure_rate or self.change == "worse":
            return "failed"
        at_worst = (self.planned - self.count("passed")) / self.planned
        return "passed" if self.judged and at_worst <= self.max_failure_rate else "incomplete"

    @property
    def problems(self) -> list[tuple[str, int]]:
        """With the number of runs that had each, the most common first."""
        return Counter(
            problem for trial in self.trials for problem in dict.fromkeys(trial.problems)
        ).most_common()


@dataclass(kw_only=True, repr=False)
class Report:
    """The results of a suite of cases."""

    agent: str
    results: list[CaseResult]
    max_failure_rate: float
    started: datetime = field(default_factory=lambda: datetime.now(UTC))
    spent: Decimal | None = Decimal(0)
    """In dollars, runs that were cut short included. None if a model has no known price."""
    notes: list[str] = field(default_factory=list)

    @property
    def verdict(self) -> Verdict:
        verdicts = {result.verdict for result in self.results}
        return "failed" if "failed" in verdicts else "incomplete" if "incomplete" in verdicts else "passed"

    @property
    def ok(self) -> bool:
        return self.verdict == "passed"

    @property
    def models(self) -> dict[str, Tally]:
        tallies = {result.model: Tally(planned=0) for result in self.results}
        for result in self.results:
            tallies[result.model].planned += result.planned
            tallies[result.model].trials += result.trials
        return tallies

    @property
    def cases(self) -> dict[str, list[CaseResult]]:
        """Each case's results, in the order of `models`."""
        grouped: dict[str, list[CaseResult]] = {}
        for result in self.results:
            grouped.setdefault(result.name, []).append(result)
        return grouped

    def __bool__(self) -> bool:
        """So that `assert report` cannot pass by accident."""
        return self.ok

    def __str__(self) -> str:
        from toolrail.testing.cases.output.wording import explanation

        return explanation(self)

    def __repr__(self) -> str:
        return f"<Report {self.agent}: {self.verdict}>"

"""What a few runs say about a failure rate."""

from collections.abc import Sequence
from math import ceil, comb, sqrt
from typing import NamedTuple

_Z = 1.959963984540054  # 95%, two-sided
SIGNIFICANCE = 0.05


class Rate(NamedTuple):
    failed: int
    runs: int

    @property
    def value(self) -> float | None:
        return self.failed / self.runs if self.runs else None

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% score interval, which stays honest for few runs and for no failures."""
        failed, runs = self
        if not runs:
            return 0.0, 1.0
        centre = (failed + _Z**2 / 2) / (runs + _Z**2)
        half = _Z * sqrt(failed * (runs - failed) / runs + _Z**2 / 4) / (runs + _Z**2)
        return centre - half if failed else 0.0, centre + half if failed < runs else 1.0

    def chance_of_exceeding(self, other: "Rate") -> float:
        """Fisher's exact test, one-sided: how often luck alone would put this many of the failures here."""
        failures, runs = self.failed + other.failed, self.runs + other.runs
        splits = range(self.failed, min(failures, self.runs) + 1)
        ways = sum(comb(self.runs, here) * comb(other.runs, failures - here) for here in splits)
        return ways / comb(runs, failures)


def percentile(values: Sequence[float], share: float) -> float | None:
    """By nearest rank, so it is always a value that was seen."""
    return sorted(values)[ceil(share * len(values)) - 1] if values else None


def share(text: str) -> float:
    """Reads `0.1` or `10%`."""
    return float(f"{text[:-1].strip()}e-2") if text.endswith("%") else float(text)

"""The report as JSON, which is also the format of a baseline. Keys may be added, but none changes."""

import json
import os
from dataclasses import asdict
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal

import pydantic

from toolrail.display import count
from toolrail.errors import SetupError
from toolrail.testing.cases.report import Called, CaseResult, Report, Tally, Trial
from toolrail.testing.cases.statistics import Rate


def as_json(report: Report) -> str:
    saved = {
        "version": 1,
        "agent": report.agent,
        "started": report.started.isoformat(timespec="seconds"),
        "verdict": report.verdict,
        "max_failure_rate": report.max_failure_rate,
        "usd": _usd(report.spent),
        "notes": report.notes,
        "models": [{"model": model, **_figures(tally)} for model, tally in report.models.items()],
        "cases": [_case(result) for result in report.results],
    }
    return json.dumps(saved, indent=2) + "\n"


def _case(result: CaseResult) -> dict[str, Any]:
    return {
        "name": result.name,
        "model": result.model,
        "verdict": result.verdict,
        **_figures(result),
        "baseline": result.baseline and {**result.baseline._asdict(), "change": result.change},
        "runs": [_run(trial) for trial in result.trials],
    }


def _figures(tally: Tally) -> dict[str, Any]:
    return {
        "passed": tally.count("passed"),
        "failed": tally.count("failed"),
        "errors": tally.count("error"),
        "not_run": tally.not_run,
        "failure_rate": tally.rate.value,
        "interval": [round(bound, 4) for bound in tally.rate.interval],
        "usd_per_run": _usd(tally.cost_per_run),
        "seconds_p50": _seconds(tally.seconds(0.5)),
        "seconds_p95": _seconds(tally.seconds(0.95)),
    }


def _run(trial: Trial) -> dict[str, Any]:
    return {
        "outcome": trial.outcome,
        "problems": trial.problems,
        "usd": _usd(trial.cost),
        "seconds": _seconds(trial.seconds),
        "trace": [
            {"role": "call", **asdict(it)} if isinstance(it, Called) else asdict(it) for it in trial.trace
        ],
    }


def _usd(amount: Decimal | None) -> float | None:
    return None if amount is None else round(float(amount), 9)


def _seconds(duration: float | None) -> float | None:
    return None if duration is None else round(duration, 3)


class _Counts(pydantic.BaseModel):
    name: str
    model: str
    passed: int = pydantic.Field(ge=0, le=10_000)
    failed: int = pydantic.Field(ge=0, le=10_000)


class Baseline(pydantic.BaseModel):
    version: Literal[1]
    cases: list[_Counts]

    @staticmethod
    def read(path: str | os.PathLike[str]) -> "Baseline":
        try:
            return Baseline.model_validate_json(Path(path).read_text(encoding="utf-8-sig"))
        except OSError as error:
            raise SetupError(f"The baseline {path} cannot be read: {error.strerror}.") from None
        except ValueError:
            raise SetupError(f"{path} is not a baseline. Save one with `toolrail test --save`.") from None

    def apply_to(self, report: Report) -> None:
        """A baseline of one model is compared with any model, which is how a change of model is tested."""
        rates = {(it.name, it.model): Rate(it.failed, it.passed + it.failed) for it in self.cases}
        models = {it.model for it in self.cases}
        for result in report.results:
            rate = rates.get((result.name, min(models) if len(models) == 1 else result.model))
            result.baseline = rate if rate and rate.runs else None
        new = sum(result.baseline is None for result in report.results)
        if new == len(report.results):
            raise SetupError("The baseline has no runs of these cases on these models. Save a new one.")
        if new:
            report.notes.append(f"The baseline has nothing to compare {count(new, 'result')} with.")

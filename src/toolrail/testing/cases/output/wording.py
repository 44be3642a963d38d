"""The wording that all outputs share. Names and texts in it come from outside, and are still unescaped."""

import json
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal

from toolrail.display import count, plain
from toolrail.testing.cases.report import Called, CaseResult, Report, Said, Tally, Trial
from toolrail.testing.cases.statistics import Rate

NOTHING = "–"
MAX_PROBLEMS = 5


def percent(share: float | None) -> str:
    if share is None:
        return NOTHING
    return f"{share:.1%}" if 0 < share < 0.01 or 0.99 < share < 1 else f"{share:.0%}"


def fraction(rate: Rate) -> str:
    return f"{rate.failed}/{rate.runs}"


def interval(rate: Rate) -> str:
    low, high = rate.interval
    return f"{percent(low).rstrip('%')}–{percent(high)}" if rate.runs else NOTHING


def dollars(amount: Decimal | None) -> str:
    if amount is None:
        return NOTHING
    return f"${amount:,.2f}" if amount >= 1 or not amount else f"${amount:.{max(4, 1 - amount.adjusted())}f}"


def seconds(duration: float | None) -> str:
    return NOTHING if duration is None else f"{duration:.{2 if duration < 10 else 1}f} s"


def unanswered(tally: Tally) -> str:
    errors = tally.count("error")
    parts = [
        count(errors, "API error") if errors else "",
        f"{tally.not_run} not run" if tally.not_run else "",
    ]
    return ", ".join(filter(None, parts))


def against_baseline(result: CaseResult) -> str:
    change = f", now {result.change}" if result.change else ""
    return fraction(result.baseline) + change if result.baseline else NOTHING


def title(report: Report, result: CaseResult) -> str:
    several_models = report.results[0].model != report.results[-1].model
    return f"{result.name} [{result.model}]" if several_models else result.name


def headline(result: CaseResult) -> str:
    rate = result.rate
    parts = [
        f"{rate.failed} of {count(rate.runs, 'run')} failed "
        f"({percent(rate.value)}, 95% interval {interval(rate)}; limit {result.max_failure_rate * 100:g}%)"
        if rate.runs
        else "",
        f"{result.change} than the baseline's {fraction(result.baseline)}"
        if result.baseline and result.change
        else "",
        unanswered(result),
    ]
    return "; ".join(filter(None, parts))


def summary(report: Report) -> str:
    verdicts = Counter(result.verdict for result in report.results)
    counts = ", ".join(f"{verdicts[it]} {it}" for it in ("failed", "incomplete", "passed") if verdicts[it])
    runs = count(sum(len(result.trials) for result in report.results), "run")
    spent = "cost unknown" if report.spent is None else f"{dollars(report.spent)} spent"
    return f"{counts}; {runs}, {spent}."


def arguments(call: Called) -> str:
    return json.dumps(call.arguments, ensure_ascii=False)


def fate(call: Called) -> str:
    return call.handling if call.outcome in ("ok", "pending_approval") else f"{call.handling}: {call.outcome}"


def trace(trial: Trial, width: int | None = None) -> Iterator[str]:
    """A line for each step, whatever line breaks its text holds."""

    def line(text: str) -> str:
        text = " ".join(text.split())
        return text if width is None or len(text) <= width else text[: width - 1] + "…"

    for step in trial.trace:
        if isinstance(step, Said):
            yield f"{step.role:<9}  {line(step.text)}"
        else:
            yield f"{'call':<9}  {step.tool} {line(arguments(step))} ({fate(step)})"
            yield f"{'result':<9}  {line(step.cause or step.result)}"


def details(result: CaseResult, width: int | None = None) -> Iterator[str]:
    """What went wrong how often, and the first run that had the most common problem."""
    problems = result.problems
    for problem, times in problems[:MAX_PROBLEMS]:
        yield f"{times}× {problem}"
    if len(problems) > MAX_PROBLEMS:
        yield f"and {count(len(problems) - MAX_PROBLEMS, 'other problem')}"
    failed = [trial for trial in result.trials if trial.outcome == "failed"]
    if failed:
        example = next((trial for trial in failed if problems[0][0] in trial.problems), failed[0])
        yield from (f"  {line}" for line in trace(example, width))


def explanation(report: Report) -> str:
    lines = []
    for result in report.results:
        if result.verdict != "passed":
            lines += [
                f"{title(report, result)}: {headline(result)}",
                *(f"  {it}" for it in details(result, 300)),
            ]
    return plain("\n".join([*lines, *report.notes, summary(report)]))

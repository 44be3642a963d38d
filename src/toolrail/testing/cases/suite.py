"""Runs every case on every model, several times and several at once."""

import asyncio
import importlib
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from toolrail.agent import Agent
from toolrail.claude import Claude, Prices
from toolrail.core.limits import to_usd
from toolrail.errors import SetupError
from toolrail.internals import catalogue_of, host, rules_of, settings_of
from toolrail.routing import ClassifierRouter
from toolrail.testing.cases.files import checked_cases, load_cases
from toolrail.testing.cases.model import Case, Mistake
from toolrail.testing.cases.output.saved import Baseline
from toolrail.testing.cases.references import check_rule_names
from toolrail.testing.cases.report import CaseResult, Report, Trial
from toolrail.testing.cases.spending import Meter, Purse
from toolrail.testing.cases.trial import run_trial
from toolrail.testing.sandbox import sandboxed

MAX_REPEAT = 1_000
MAX_CONCURRENCY = 64
MAX_ERRORS_IN_A_ROW = 5
"""Each has been through the runtime's own retries, so the model is given up after that."""


@dataclass(frozen=True, kw_only=True)
class Options:
    repeat: int = 1
    models: Sequence[str] = ()
    concurrency: int = 4
    max_failure_rate: float = 0
    max_usd: float | Decimal | None = None
    baseline: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        for name, most in (("repeat", MAX_REPEAT), ("concurrency", MAX_CONCURRENCY)):
            if type(count := getattr(self, name)) is not int or not 1 <= count <= most:
                raise SetupError(f"`{name}` is a whole number from 1 to {most:,}, not {count!r}.")
        if not 0 <= self.max_failure_rate <= 1:
            raise SetupError(
                f"A failure rate is a share such as 0.1 or 10%, so it cannot be {self.max_failure_rate:g}."
            )
        if self.max_usd is not None and not 0 < float(self.max_usd) < 1e9:
            raise SetupError(f"The spending cap is an amount of dollars above 0, not {self.max_usd}.")
        if isinstance(self.models, str):
            raise SetupError("`models` is a list, also when there is only one.")


async def run_cases(
    agent: Agent,
    cases: str | os.PathLike[str] | Sequence[Case | dict[str, Any]],
    *,
    repeat: int = 1,
    models: Sequence[str] = (),
    concurrency: int = 4,
    max_failure_rate: float = 0,
    max_usd: float | Decimal | None = None,
    baseline: str | os.PathLike[str] | None = None,
) -> Report:
    """Runs a file or a list of cases as `toolrail test` does. Check it with `assert report.ok, report`."""
    options = Options(
        repeat=repeat,
        models=models,
        concurrency=concurrency,
        max_failure_rate=max_failure_rate,
        max_usd=max_usd,
        baseline=baseline,
    )
    tools = (await catalogue_of(agent)).tools
    try:
        checked = (
            load_cases(cases, tools) if isinstance(cases, str | os.PathLike) else checked_cases(cases, tools)
        )
    except Mistake as mistake:
        place = "".join(f"[{step!r}]" for step in mistake.where[:2])
        raise SetupError(f"cases{place}: {mistake}") from None
    return await Suite(agent, checked, options).run()


class Suite:
    """`report` fills as runs end, so what was paid for survives an interruption."""

    def __init__(self, agent: Agent, cases: list[Case], options: Options, purse: Purse | None = None) -> None:
        self._settings = settings_of(agent)
        self._agents = {model: _on_model(agent, model) for model in options.models} or {_label(agent): agent}
        self._cases = {case.name: case for case in cases}
        self._options, self._purse = options, purse or Purse(options.max_usd)
        self._errors_in_a_row: Counter[str] = Counter()
        self._capped = False
        limit = options.max_failure_rate
        results = [
            CaseResult(name=name, model=model, planned=options.repeat, max_failure_rate=limit)
            for name in self._cases
            for model in self._agents
        ]
        self.report = Report(agent=agent.name, results=results, max_failure_rate=limit)
        if options.baseline is not None:
            Baseline.read(options.baseline).apply_to(self.report)

    async def run(self, on_trial: Callable[[], object] = lambda: None) -> Report:
        await self._check()
        await asyncio.to_thread(importlib.import_module, "anthropic")  # or the first runs would seem slow
        claude, queue = Claude(self._settings.client), self._queue()
        workers = [
            asyncio.create_task(self._work(queue, claude, on_trial)) for _ in range(self._options.concurrency)
        ]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()
            await asyncio.wait(workers)
            await claude.aclose()
        return self.report

    async def _check(self) -> None:
        """Whatever the agent would refuse is refused before any money is spent."""
        sandbox = await sandboxed(next(iter(self._agents.values())))
        if sandbox.left_out:
            names = ", ".join(sandbox.left_out)
            self._note(
                f"These tools run inside the API and could have side effects, so were left out: {names}."
            )
        book = await rules_of(sandbox)
        rules = {rule.name for tool in (await catalogue_of(sandbox)).routable for rule in book.of(tool)}
        for case in self._cases.values():
            try:
                check_rule_names(case, rules)
                for message in case.turns:
                    await host(sandbox).message(message, user=case.user, history=case.history, data=case.data)
            except SetupError as error:
                raise SetupError(f"The case {case.name!r} cannot be run. {error}") from None
        prices = Prices(self._settings.prices)
        for label, agent in self._agents.items():
            settings = settings_of(agent)
            if prices.ceiling(settings.model, 1, settings.request) is None:
                self._purse.allow_unpriced(label)

    def _queue(self) -> Iterator[CaseResult]:
        """Round by round, so that stopping early leaves each case with about as many runs."""
        for _ in range(self._options.repeat):
            for result in self.report.results:
                if not self._capped and self._errors_in_a_row[result.model] < MAX_ERRORS_IN_A_ROW:
                    yield result

    async def _work(
        self, queue: Iterator[CaseResult], claude: Claude, on_trial: Callable[[], object]
    ) -> None:
        for result in queue:
            meter = Meter(claude, Prices(self._settings.prices), self._purse)
            try:
                trial, capped = await run_trial(self._agents[result.model], self._cases[result.name], meter)
            finally:
                spent = self.report.spent
                self.report.spent = (
                    None if spent is None or meter.cost is None else spent + to_usd(meter.cost)
                )
            if trial:
                self._record(result, trial)
            if capped:
                self._capped = True
                cap = to_usd(self._purse.cap)
                self._note(f"Stopped, as the next request could have passed the spending cap of ${cap:f}.")
            on_trial()

    def _record(self, result: CaseResult, trial: Trial) -> None:
        result.trials.append(trial)
        errors = self._errors_in_a_row[result.model] + 1 if trial.outcome == "error" else 0
        if self._errors_in_a_row[result.model] < MAX_ERRORS_IN_A_ROW:
            self._errors_in_a_row[result.model] = errors
        if errors == MAX_ERRORS_IN_A_ROW:
            self._note(f"Gave up on {result.model} after {errors} API errors in a row. {trial.problems[0]}")

    def _note(self, text: str) -> None:
        if text not in self.report.notes:
            self.report.notes.append(text)


def _on_model(agent: Agent, model: str) -> Agent:
    """A classifier would otherwise go on choosing between its own two models."""
    router = settings_of(agent).router
    if isinstance(router, ClassifierRouter):
        router = replace(router, fast=model, strong=model)
    return agent.replace(model=model, router=router, db=":memory:")


def _label(agent: Agent) -> str:
    settings = settings_of(agent)
    router = settings.router
    return f"{router.fast} + {router.strong}" if isinstance(router, ClassifierRouter) else settings.model

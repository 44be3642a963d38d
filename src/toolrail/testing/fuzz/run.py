"""Fuzzes an agent's tools in a sandbox, and then its model if asked to."""

import importlib.util
import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import takewhile
from typing import Any

from toolrail.agent import Agent
from toolrail.errors import SetupError, missing_extra
from toolrail.internals import catalogue_of, rules_of
from toolrail.journal.log.conversations import Sender
from toolrail.rules import After, Check, From, Rule
from toolrail.runtime import intake
from toolrail.testing.cases import Case
from toolrail.testing.fuzz.arguments import Campaign
from toolrail.testing.fuzz.messages import fuzz_messages
from toolrail.testing.fuzz.report import FuzzReport
from toolrail.testing.sandbox import Sandbox, sandboxed
from toolrail.tools import Tool, unknown_tool

_NO_RATE = "1000000/second"


async def fuzz(
    agent: Agent,
    *,
    cases: Sequence[Case] = (),
    seed: int = 0,
    examples: int = 50,
    tools: Sequence[str] = (),
    user: str | None = None,
    data: Any = None,
    max_usd: float | Decimal | None = None,
    on_progress: Callable[[str], object] = lambda _: None,
) -> FuzzReport:
    """Nothing is sent to the model unless `max_usd` allows it. `user` and `data` default to a case's."""
    if importlib.util.find_spec("hypothesis") is None:
        raise missing_extra("fuzz", "Fuzzing")
    if examples < 1:
        raise SetupError(f"The number of examples must be 1 or more, not {examples}.")
    if max_usd is not None and not (math.isfinite(max_usd) and max_usd > 0):
        raise SetupError(f"The spending cap must be an amount of dollars above 0, not {max_usd}.")
    if max_usd is not None and not cases:
        raise SetupError("A spending cap is for odd messages, which are made from cases. Name some cases.")
    crashes, coverage = [], []
    own_data = next((case.data for case in cases if case.data is not None), None) if data is None else data
    sender = _sender(user or next((case.user for case in cases if case.user), None), own_data)
    async with await _unlimited(agent) as sandbox:
        for tool in await _chosen(sandbox, tools):
            on_progress(tool.name)
            campaign = Campaign(sandbox, tool, sender)
            crashes += await campaign.explore(examples, seed, cases)
            coverage.append(campaign.coverage())
    report = FuzzReport(seed=seed, tools=coverage, crashes=crashes, messages=None)
    if max_usd is None:
        return report
    cases = [
        replace(case, user=case.user or user, data=data if case.data is None else case.data) for case in cases
    ]
    messages = await fuzz_messages(agent, cases, seed, Decimal(str(max_usd)), on_progress)
    return replace(report, messages=messages)


async def repeat(
    agent: Agent, tool: str, arguments: Mapping[str, Any], user: str | None, data: Any = None
) -> FuzzReport:
    """Sends one input, as a report gave it."""
    async with await _unlimited(agent) as sandbox:
        campaign = Campaign(sandbox, (await _chosen(sandbox, [tool]))[0], _sender(user, data))
        crashes = await campaign.repeat(arguments)
    return FuzzReport(seed=0, tools=[campaign.coverage()], crashes=crashes, messages=None)


def _sender(user: str | None, data: Any) -> Sender:
    return Sender(user, data=None if data is None else json.dumps(intake.as_json(data, "`data`")))


async def _unlimited(agent: Agent) -> Sandbox:
    """With no rate limit or quota, which would stop all but the first inputs, and no pause for a retry."""
    book = await rules_of(agent)
    tools = [
        tool.replace(rate=tool.rate and _NO_RATE, attempts=1, rules=_needing_no_history(book.of(tool)))
        for tool in (await catalogue_of(agent)).routable
    ]
    return await sandboxed(agent, tools=tools, rules=(), router=None)


def _needing_no_history(rules: Sequence[Rule]) -> list[Rule]:
    """A lone call cannot meet `After` or `From`, and a `Check` behind them may take them for granted."""
    leading = takewhile(lambda rule: not isinstance(rule, After | From), rules)
    return [rule for rule in leading if isinstance(rule, Check)]


async def _chosen(sandbox: Sandbox, names: Sequence[str]) -> list[Tool]:
    tools = (await catalogue_of(sandbox)).tools
    for name in names:
        if name not in tools:
            raise SetupError(unknown_tool(name, tools))
    return [tools[name] for name in dict.fromkeys(names or tools)]

"""`toolrail rules`."""

import contextlib
import itertools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from toolrail.cli import terminal
from toolrail.cli.progress import Json
from toolrail.cli.targets import App, Db, require_journal
from toolrail.cli.terminal import compact, line, remark, say
from toolrail.cli.times import parse_time
from toolrail.display import count
from toolrail.errors import JournalError, SetupError
from toolrail.loading import load_agent

if TYPE_CHECKING:
    from toolrail import Agent
    from toolrail.testing.dry_run import DryRun, RuleReport

commands = typer.Typer()

_SHOWN = 5
_OTHERWISE = {
    "refuse": "it is refused",
    "approval": "a reviewer must approve",
    "confirm": "the user must confirm",
    "log": "it is only logged",
}


@commands.command()
def rules(
    app: App,
    recordings: Annotated[
        list[Path] | None, typer.Argument(help="Try them on these files or folders, not on the journal.")
    ] = None,
    since: Annotated[
        str | None, typer.Option(help="Only calls from then on, such as 7d or 2026-01-31. By default 30d.")
    ] = None,
    every: Annotated[bool, typer.Option("--all", help=f"Show each call, not {_SHOWN} for a rule.")] = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """List the rules, and the past calls that each would have stopped.

    No tool runs, and nothing is stored.
    """
    import asyncio

    from toolrail.testing import dry_run
    from toolrail.testing.recordings.files import load_recordings

    if recordings and (since or db):
        raise SetupError("Recordings are read whole, so they go with neither --since nor --db.")
    start, loaded = parse_time("--since", since or "30d"), load_recordings(recordings or ())
    agent = load_agent(app, db)

    async def try_them() -> "DryRun":
        async with agent:
            if recordings or not _has_journal(agent, is_named=db is not None):
                return await dry_run.on_recordings(agent, loaded)
            return await dry_run.on_journal(agent, start)

    with contextlib.redirect_stdout(sys.stderr):  # a Check may print
        report = asyncio.run(try_them())
    if as_json:
        return say(terminal.as_json(report))
    for text in _lines(report, None if every else _SHOWN):
        say(line(text))
    return None


def _has_journal(agent: "Agent", *, is_named: bool) -> bool:
    try:
        require_journal(agent)
    except JournalError as error:
        if is_named:
            raise
        remark(f"The journal was not read. {error}")
        return False
    return True


def _lines(report: "DryRun", most: int | None) -> Iterator[str]:
    if not report.rules:
        yield "This agent has no rules. Give a tool some: @tool(..., rules=[...]), from toolrail.rules."
        return
    for tool, its_rules in itertools.groupby(report.rules, lambda rule: rule.tool):
        yield tool
        for rule in its_rules:
            yield from _rule_lines(rule, most)
        yield ""
    tried = f"{count(report.calls, 'call')} in {count(report.conversations, 'conversation')}"
    yield f"{count(len(report.rules), 'rule')}, tried on {tried}."
    if report.unreadable:
        left_out = count(report.unreadable, "call")
        yield f"Left out: {left_out}, erased, with no quote, or with arguments that no longer fit."


def _rule_lines(rule: "RuleReport", most: int | None) -> Iterator[str]:
    yield f"  {rule.rule}: {rule.demand.rstrip('.')}. Otherwise {_OTHERWISE[rule.otherwise]}."
    if rule.tried:
        yield f"    Broken by {len(rule.breaches):,} of {count(rule.tried, 'call')}."
    shown = rule.breaches[:most]
    for breach in shown:
        yield f"    - {breach.conversation}, call {breach.call} (then {breach.outcome}): {breach.detail}"
        yield f"      {line(compact(breach.arguments), 200)}"
    if hidden := len(rule.breaches) - len(shown):
        yield f"    - {hidden:,} more, which --all shows"

"""Applies every rule to an agent."""

import asyncio
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass

from toolrail.agent import Agent
from toolrail.config.catalogue import Catalogue
from toolrail.errors import JournalError
from toolrail.internals import catalogue_of, rules_of, settings_of, store_of
from toolrail.journal import Journal
from toolrail.rules.book import RuleBook
from toolrail.testing.lint import bounds, history, ownership, parameters, toolset, wording
from toolrail.testing.lint.findings import Finding, Silence, gathered


@dataclass(frozen=True, kw_only=True)
class LintReport:
    """All that the lint found."""

    findings: list[Finding]
    ignored: int
    tools: int
    journal: str
    """What was read from the journal, or why nothing was."""


async def lint(
    agent: Agent, *, ignore: Iterable[str] = (), db: str | os.PathLike[str] | None = None
) -> LintReport:
    """`ignore` holds "rule" or "rule:tool". The agent's own journal may be missing, but `db` may not."""
    catalogue = await catalogue_of(agent)
    names = [*catalogue.tools, *(tool["name"] for tool in catalogue.server_tools if "name" in tool)]
    system = "\n".join(block["text"] for block in settings_of(agent).system_blocks)
    book = await rules_of(agent)
    found = list(_from_definitions(catalogue, book, names, system))
    found += ownership.unchecked_ids(settings_of(agent), catalogue.tools, book)

    known = {*names, *(name for finding in found for name in finding.tools)}
    silences = [Silence.parse(text, known) for text in ([ignore] if isinstance(ignore, str) else ignore)]

    address = db or store_of(agent).address
    try:
        recent, note = await asyncio.to_thread(_from_journal, address, agent.name, names)
    except JournalError as error:
        if db:
            raise
        recent, note = [], f"The journal was not read. {error}"
    found += recent

    kept = [finding for finding in found if not any(silence.covers(finding) for silence in silences)]
    return LintReport(
        findings=gathered(kept), ignored=len(found) - len(kept), tools=len(catalogue.routable), journal=note
    )


def _from_definitions(
    catalogue: Catalogue, book: RuleBook, names: Collection[str], system: str
) -> Iterator[Finding]:
    tools = catalogue.routable
    for tool in tools:
        yield from toolset.effects(tool, book.of(tool))
        yield from bounds.bounds(tool, book.of(tool))
        yield from wording.name_style(tool)
        yield from wording.description(tool, names, system)
        yield from parameters.loose_fields(tool)
        yield from parameters.nothing_required(tool)
    yield from wording.unknown_tools(tools, names, system)
    yield from toolset.confusable(tools)
    if catalogue.router is None:
        yield from toolset.too_many(tools)


def _from_journal(
    db: str | os.PathLike[str], agent: str, names: Collection[str]
) -> tuple[list[Finding], str]:
    # Not the agent's own connection, which would create or migrate the journal.
    with closing(Journal(db)) as journal:
        return history.from_journal(journal, agent, names)

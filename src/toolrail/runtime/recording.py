"""Takes in side effects that were made elsewhere or earlier, so that rules count them. Nothing is run."""

import json
import os
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from toolrail.config.delegates import delegate_of
from toolrail.config.setup import Setup
from toolrail.core.claims import Count
from toolrail.core.state import Header
from toolrail.errors import SetupError, ToolError
from toolrail.journal.ledger.entries import Record
from toolrail.journal.ledger.keys import Subject
from toolrail.journal.ledger.recorded import Named
from toolrail.journal.store import Store
from toolrail.money import Money, Quote
from toolrail.options import TEXT, Expected, check_name, instance
from toolrail.privacy import scrubbing
from toolrail.privacy.marks import collect_marked
from toolrail.privacy.vault import Vault
from toolrail.rules.quotas import Quota, Total
from toolrail.rules.rule import Facts
from toolrail.runtime import intake
from toolrail.tools import Arguments, Context, Tool
from toolrail.tools.problems import suggestion

MAX_AT_ONCE = 10_000
"""They are entered in one transaction, for which all other writers of a SQLite journal wait."""
_AHEAD = 86_400  # a date that was written in the east may not have begun in UTC
_MONEY = instance(Money, 'Money, such as Money("89.90", "EUR")').or_none()
_TIME = Expected(
    lambda at: isinstance(at, datetime) and at.tzinfo and 0 < at.timestamp() < time.time() + _AHEAD,
    "a datetime with a time zone, between 1970 and now",
).or_none()


@dataclass(frozen=True)
class SideEffect:
    """What `agent.record` takes."""

    tool: str
    arguments: Mapping[str, Any]
    by: str
    user: str | None = None
    at: datetime | None = None
    pays: Money | None = None
    charges: Money | None = None
    data: Any = None
    id: str | None = None


def record(top: Setup, store: Store, effects: Mapping[str, SideEffect]) -> int:
    """Enters all or none, and returns how many were new. Each one's key begins an error about it."""
    checked = []
    for place, effect in effects.items():
        try:
            checked.append(_checked(top, effect, place))
        except SetupError as error:
            raise SetupError(f"{place}{error}") from None
    return store.record_once(top.settings.name, top.pools().deployment, checked)


def find_tool(top: Setup, name: str) -> tuple[str, Setup, Tool]:
    """The agent's own tool or a child's, with the path to the agent that has it."""
    TEXT.check("`tool`", name)
    found: dict[str, tuple[str, Setup, Tool]] = {}
    for path, setup in top.family():
        for tool in setup.catalogue.routable:
            if tool.effect != "read" and not delegate_of(tool):
                found.setdefault(tool.name, (path, setup, tool))
    if name not in found:
        advice = suggestion(name, list(found)) or f". It has: {', '.join(found) or 'none'}"
        raise SetupError(f"This agent has no tool {name[:80]!r} with a side effect{advice}.")
    return found[name]


def _checked(top: Setup, effect: SideEffect, place: str) -> Named:
    check_name("by", effect.by)
    for field in ("user", "id"):
        if getattr(effect, field) is not None:
            check_name(field, getattr(effect, field))
    for field, expected in (("at", _TIME), ("pays", _MONEY), ("charges", _MONEY)):
        expected.check(f"`{field}`", getattr(effect, field))
    path, setup, tool = find_tool(top, effect.tool)
    agent, data = top.settings.name, intake.data_as_text(effect.data)
    vault = top.new_vault(Header("", 0, agent, "", effect.user, os.urandom(16).hex(), 0, 0, 0, delegate=path))
    arguments, redacted, identity = _validated(tool, vault, intake.as_json(effect.arguments, "`arguments`"))
    quote = Quote(tool.name, effect.pays, effect.charges)
    facts = Facts(ctx=Context(), tool=tool, arguments=arguments, said_by_user=list, untrusted=(), quote=quote)
    subject = Subject("", agent, effect.user, None, "", data, tool.name, redacted)
    at = effect.at and effect.at.timestamp()
    said = [identity, effect.user, at, str(effect.pays), str(effect.charges), data]
    content = json.dumps(said, sort_keys=True)
    name = json.dumps([agent, effect.id or [content]])
    entry = Record(subject, vault, at or time.time(), quote, effect.by, tuple(_counts(setup, facts)))
    return Named(entry, name, content, place)


def _validated(tool: Tool, vault: Vault, given: Any) -> tuple[Arguments, Any, Any]:
    """With real values, redacted, and fit for a hash: without defaults, and with cards shortened."""
    try:
        with collect_marked() as marked:
            arguments = tool.validate(given)
    except Exception as error:  # a validator may raise anything
        vault.redact(given)
        cause = (
            scrubbing.scrub(vault, error)
            if isinstance(error, ToolError)
            else scrubbing.describe(vault, error)
        )
        raise SetupError(f"The arguments do not fit {tool.name}. {cause}") from None
    redacted = scrubbing.scrub_arguments(vault, arguments.data, marked)
    identity = arguments.identity
    if vault.card_numbers:
        identity = vault.reveal_for_hashing(scrubbing.scrub_arguments(vault, identity, marked))
    return arguments, redacted, identity


def _counts(setup: Setup, facts: Facts) -> Iterator[Count]:
    """What the tool's rules will ask of the entry. One that a sum would miss is refused."""
    has_money = facts.quote is not None and bool(facts.quote.pays or facts.quote.charges)
    for rule in setup.rules.of(facts.tool):
        if not isinstance(rule, Quota):
            continue
        asked = rule.count(facts, setup.pools().of[rule.origin])
        if isinstance(asked, Count):
            yield asked
        elif isinstance(rule, Total) and rule.counted and rule.otherwise == "refuse":
            raise SetupError(f"{rule.name} must count it. Give {rule.counted[0]} as a number, 0 or more.")
        elif isinstance(rule, Total) and not rule.counted and not has_money:
            raise SetupError(f"{rule.name} must count it. Give the money that it moved as `{rule.of}`.")

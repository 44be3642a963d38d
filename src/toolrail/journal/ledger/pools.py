"""Which tools a `Once` or a `Total` counts together, across agents and deployments.

An entry does not say which rules were on, so a rule counts all calls of its tools, whoever made them. Two
things cannot be seen from today's rule alone, so each pool is noted when it is first served or used:

- Another agent may have the same tool under the same rule, together with further tools.
- The agent may have had tools under the rule that it no longer has. A tool that is new under a rule adopts
  those, since it may be one of them under another name.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import sqlalchemy as sa

from toolrail.core.claims import RATE, Deployment, Member, Pool
from toolrail.journal.db.database import upsert
from toolrail.journal.db.statements import Statement
from toolrail.journal.db.tables import pools

UNKNOWN = "Unknown"
"""The kind of a pool from before the ledger, of which only a tool is known."""

_ALL = Statement(sa.select(pools.c.agent, pools.c.body))


class Noted(NamedTuple):
    """A pool as some deployment of an agent had it."""

    agent: str
    pool: Pool
    adopted: frozenset[Member]

    @property
    def members(self) -> frozenset[Member]:
        return self.pool.members | self.adopted


class Retired(NamedTuple):
    """Tools that were under a rule, and that their agent no longer has."""

    tools: set[str]
    unplaced: set[str]
    """Those of them of which nothing tells the rule."""


def known(connection: sa.Connection, agent: str, today: Deployment, *, note: bool) -> list[Noted]:
    """All pools, with today's. With `note`, the new ones are stored."""
    earlier = _read(connection)
    own = [it for it in earlier if it.agent == agent]
    new = [Noted(agent, pool, _adopts(pool, own, today)) for pool in today.pools - {it.pool for it in own}]
    if note:
        store(connection, new)
    return earlier + new


def store(connection: sa.Connection, new: Iterable[Noted]) -> None:
    rows = []
    for agent, pool, adopted in new:
        described = [pool.kind, pool.name, pool.per, sorted(pool.members)]
        hash = hashlib.sha256(json.dumps(described).encode()).hexdigest()[:32]
        rows.append((agent, hash, json.dumps([*described, sorted(adopted)])))
    for agent, hash, body in sorted(rows):  # in one order, so that two who store the same cannot deadlock
        connection.execute(
            upsert(connection, pools).on_conflict_do_nothing(), {"agent": agent, "hash": hash, "body": body}
        )


def members(pool: Pool, agent: str, today: Deployment, noted: list[Noted]) -> frozenset[Member]:
    """The tools whose entries count for a rule, each with the arguments to read."""
    own = next(it.members for it in noted if (it.agent, it.pool) == (agent, pool))
    found = set(own)
    for other in noted:
        is_linked = _tools(other.members) & _tools(own) or (pool.name and other.pool.name == pool.name)
        is_another_rule = other.pool != pool and other.pool in today.pools
        if is_linked and _are_alike(pool, other.pool) and not is_another_rule:
            found |= {it for it in other.members if other.agent != agent or it.tool not in today.tools}
    return frozenset(found)


def retired(agent: str, today: Deployment, noted: list[Noted]) -> Retired:
    own = [it for it in noted if it.agent == agent and it.pool.kind != RATE]
    tools = {member.tool for it in own for member in it.pool.members} - today.tools
    return Retired(tools, tools & _unplaced(own))


def counted_paths(connection: sa.Connection) -> dict[str, set[str]]:
    """For each tool, the paths that a rule has ever read."""
    found: dict[str, set[str]] = defaultdict(set)
    for noted in _read(connection):
        for tool, arguments in noted.members:
            found[tool].update(arguments, filter(None, [noted.pool.per]))
    return found


def _adopts(pool: Pool, own: list[Noted], today: Deployment) -> frozenset[Member]:
    alike = [it for it in own if _are_alike(pool, it.pool)]
    if _tools(pool.members) <= {member.tool for it in alike for member in it.pool.members}:
        return frozenset()
    if pool.name and _tools(pool.members) <= _unplaced(own):  # the upgrade cannot tell a named rule's tools
        return frozenset()
    accounted_for = today.tools | {member.tool for it in alike for member in it.adopted}
    bereft = [it for it in alike if _tools(it.pool.members) - accounted_for]
    # A name that goes on tells where its tools have gone, if several are renamed at once.
    names = {it.name for it in today.pools if it.kind == pool.kind and it.name and it.name != pool.name}
    namesakes = [it for it in bereft if pool.name and it.pool.name == pool.name]
    bereft = [it for it in bereft if not (namesakes and it.pool.name in names)]
    return frozenset(member for it in bereft for member in it.members if member.tool not in today.tools)


def _unplaced(own: list[Noted]) -> set[str]:
    placed = {member.tool for it in own if it.pool.kind not in (UNKNOWN, RATE) for member in it.pool.members}
    return {member.tool for it in own for member in it.pool.members} - placed


def _are_alike(one: Pool, other: Pool) -> bool:
    """Whether two may be one rule, as it was at two times or as two agents have it."""
    if one.kind != other.kind:
        return False
    if one.name and one.name == other.name:
        return True
    have_same_arguments = {it.arguments for it in one.members} & {it.arguments for it in other.members}
    return bool(have_same_arguments) and (one.per == other.per or None in (one.per, other.per))


def _tools(members: Iterable[Member]) -> set[str]:
    return {member.tool for member in members}


def _read(connection: sa.Connection) -> list[Noted]:
    return [_decoded(*row) for row in _ALL.run(connection, {}).fetchall()]


@lru_cache(maxsize=4096)
def _decoded(agent: str, body: str) -> Noted:
    kind, name, per, *lists = json.loads(body)
    current, adopted = (frozenset(Member(tool, tuple(paths)) for tool, paths in it) for it in lists)
    return Noted(agent, Pool(kind, name, per, current), adopted)

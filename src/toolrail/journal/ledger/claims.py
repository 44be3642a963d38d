"""Finds what stands in a call's way: a pause, a twin, a rule's bound or its rate. See `core/claims.py`."""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from toolrail.core import events as e
from toolrail.core.claims import Claim, Findings, Other, rate_pool
from toolrail.core.lifecycle import STAGES
from toolrail.core.state import Header
from toolrail.journal.db import tables as t
from toolrail.journal.db.encryption import keyring_of
from toolrail.journal.db.statements import Statement, queue
from toolrail.journal.ledger import entries, pauses, pools
from toolrail.journal.ledger.counts import BehindError, Counting
from toolrail.journal.ledger.keys import Keys
from toolrail.journal.log import approvals, conversations
from toolrail.privacy.restoring import could_be
from toolrail.privacy.vault import Vault

_LOCKS = 256
"""Keys share so many locks, so that a long list cannot use up the server's."""

_calls, _ledger = t.calls.c, t.ledger.c
_OTHERS = sa.select(
    *(_calls.id, _calls.conversation, _calls.tool, _calls.outcome, _ledger.started_at, _calls.payload),
    *(_calls.agent, sa.func.coalesce(t.conversations.c.top, t.conversations.c.id), _ledger.at),
).select_from(
    t.calls.join(t.ledger, _ledger.call == _calls.id).join(
        t.conversations, t.conversations.c.id == _calls.conversation
    )
)
_IS_OPEN = (_calls.account == sa.bindparam("account"), sa.text(t.IS_OPEN))
_UNSETTLED = Statement(
    sa.union_all(
        _OTHERS.where(*_IS_OPEN),
        _OTHERS.where(_ledger.user_key == sa.bindparam("user"), sa.text("uncertain")),
    )
)
_SLOT = Statement(
    sa.select(_ledger.started_at)
    .where(
        _ledger.user_key == sa.bindparam("user"),
        _ledger.tool == sa.bindparam("tool"),
        _ledger.started_at > sa.bindparam("since"),
    )
    .order_by(_ledger.started_at.desc())
    .offset(sa.bindparam("newer"))
    .limit(sa.bindparam("most"))
)


class Inquiry:
    """Looks into some claims of one conversation. With `lock`, what it finds holds until the commit."""

    def __init__(
        self,
        connection: sa.Connection,
        header: Header,
        vault: Vault,
        claims: Sequence[Claim],
        *,
        lock: bool,
        now: float | None = None,
    ) -> None:
        self._connection, self._header, self._lock, self._now = connection, header, lock, now or time.time()
        self._pauses = pauses.in_force(connection, hold=lock)
        self.keys = {
            it.call: Keys(
                keyring_of(connection), entries.subject_of(header, it.call, it.tool, it.arguments), vault
            )
            for it in claims
            if it.enters
        }
        self._countings = {it.call: self._prepare(it) for it in claims if it.counts}
        if lock and connection.dialect.name != "sqlite":  # where a writer holds the whole database anyway
            users = (self.keys[it.call].user for it in claims if it.rate or it.twins_of is not None)
            counted = (
                key for each in self._countings.values() for counting in each for key in counting.locks()
            )
            for number in sorted({int(key, 16) % _LOCKS for key in (*users, *counted)}):
                queue(connection, f"SELECT pg_advisory_xact_lock(1, {number})")

    def _prepare(self, claim: Claim) -> list[Counting]:
        agent, today = self._header.agent, claim.deployment
        noted = pools.known(self._connection, agent, today, note=self._lock)
        return [
            Counting(
                self._connection,
                self.keys[claim.call],
                count,
                pools.members(count.pool, agent, today, noted),
                pools.retired(agent, today, noted),
                self._now,
            )
            for count in claim.counts
        ]

    def findings(self, claim: Claim, *, has_entry: bool) -> Findings:
        countings = self._countings.get(claim.call, ())
        try:
            excesses = [it.excess(is_locked=self._lock, has_entry=has_entry) for it in countings]
        except BehindError:
            return Findings(is_behind=True)
        return Findings(
            pause=self._pauses.on(claim.agents, claim.tool, acts=claim.acts),
            others=()
            if claim.twins_of is None
            else tuple(sorted(self._others(claim, claim.twins_of), key=lambda it: it.call)),
            excesses=tuple(filter(None, excesses)),
            free_at=self._next_slot(claim, *claim.rate) if claim.rate else None,
            answered=tuple(approvals.not_open(self._connection, claim.replaces)),
        )

    def _next_slot(self, claim: Claim, count: int, seconds: float) -> float | None:
        """Under a sliding window."""
        names = self._names(claim)
        newer = count - 1 if len(names) == 1 else 0  # the database can skip them only within one name
        wanted = {"user": self.keys[claim.call].user, "since": time.time() - seconds}
        wanted |= {"newer": newer, "most": count - newer}
        starts = [
            row[0]
            for name in names
            for row in _SLOT.run(self._connection, {**wanted, "tool": name}).fetchall()
        ]
        oldest = sorted(starts, reverse=True)[count - 1 - newer :]
        return float(oldest[0] + seconds) if oldest else None

    def _names(self, claim: Claim) -> set[str]:
        """The tool's name, and those that it may have had before."""
        pool, agent, today = rate_pool(claim.tool), self._header.agent, claim.deployment
        if pool not in today.pools:
            return {claim.tool}
        noted = pools.known(self._connection, agent, today, note=self._lock)
        return {member.tool for member in pools.members(pool, agent, today, noted)}

    def _others(self, claim: Claim, arguments: Mapping[str, Any]) -> Iterator[Other]:
        """The user's side effects that may be this one, unless the conversation's own state knows them."""
        header = self._header
        rows = _UNSETTLED.run(
            self._connection, {"account": header.account, "user": self.keys[claim.call].user}
        ).fetchall()
        done = self._done_in_family(claim) if claim.has_family else []
        for call, conversation, tool, outcome, started_at, payload, agent, top, at in [*rows, *done]:
            stage, is_family = STAGES[outcome], top == header.top_id
            is_retired = agent == header.agent and tool not in claim.deployment.tools
            is_known = conversation == header.id and tool == claim.tool and (stage.is_open or stage.is_done)
            if payload is None or call == claim.call or is_known or not (tool == claim.tool or is_retired):
                continue
            # People without an id are not one person, so only what may have acted holds them up.
            is_strangers = header.user is None and not is_family and stage.is_held and not stage.is_in_doubt
            if is_strangers or (stage.is_in_hand and not claim.running_too):
                continue
            stored = json.loads(payload)
            if "[" in payload:  # it may have a placeholder
                stored = conversations.load_vault(self._connection, conversation).reveal(stored)
            if (is_family and stage.is_in_doubt and tool == claim.tool) or _may_be_the_same(
                stored, arguments
            ):
                is_last = not stage.is_done or at >= max(row[-1] for row in done)
                yield Other(call, conversation, tool, outcome, started_at, stored, is_family, is_last)

    def _done_in_family(self, claim: Claim) -> list[Any]:
        """What the conversation's agents have done since the user's message that led to this call."""
        top = sa.select(t.conversations.c.number).where(t.conversations.c.id == self._header.top_id)
        written = (
            sa.select(t.events.c.at)
            .where(
                t.events.c.conversation_number == top.scalar_subquery(),
                t.events.c.kind == e.Received.__name__,
                t.events.c.at <= claim.asked_at,
            )
            .order_by(t.events.c.seq.desc())
            .limit(1)
        )
        since = sa.select(t.ledger_keys.c.call).where(
            t.ledger_keys.c.key == self.keys[claim.call].conversation,
            t.ledger_keys.c.at >= written.scalar_subquery(),
        )
        rows = self._connection.execute(_OTHERS.where(_ledger.call.in_(since), _ledger.is_effect))
        return [row for row in rows if STAGES[row.outcome].is_done]


def _may_be_the_same(stored: Any, arguments: Mapping[str, Any]) -> bool:
    """A first sieve. Only the tool can say for sure, since it knows its defaults."""
    plain = (name for name in stored.keys() & arguments.keys() if not isinstance(stored[name], dict | list))
    return all(could_be(stored[name], arguments[name]) for name in plain)


def look(
    connection: sa.Connection, header: Header, vault: Vault, claim: Claim, now: float | None = None
) -> Findings:
    """What a claim would find. It locks and stores nothing."""
    return Inquiry(connection, header, vault, [claim], lock=False, now=now).findings(claim, has_entry=True)

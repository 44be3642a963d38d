"""Builds the ledger of a journal from before it had one, from the stored calls.

It goes through the conversations in order, a few in each transaction, and notes how far it has come. So it
needs the memory of one conversation, and after a kill the next process to open the journal goes on. Nobody
uses the journal until it is done.
"""

import json
import re
from typing import Any

import sqlalchemy as sa

from toolrail.core import fold
from toolrail.core.claims import Member, Pool
from toolrail.core.state import Call, State
from toolrail.errors import AccessError, JournalError
from toolrail.journal.db import tables as t
from toolrail.journal.db.database import Database
from toolrail.journal.db.encryption import keyring_of
from toolrail.journal.ledger import entries, pools
from toolrail.journal.ledger.keys import Keys, Subject
from toolrail.journal.log import conversations
from toolrail.views.damage import naming_damage

AT_ONCE = 50
_PROGRESS = t.keys.c.name == "ledger_built_to"
_RULE = re.compile(r"(Once|Total)\((.+)\)(?: #\d+)?")
_MAY_COUNT = sa.or_(
    t.calls.c.started_at.is_not(None),
    sa.exists().where(t.approvals.c.call == t.calls.c.id),
    sa.exists().where(t.old_claims.c.call == t.calls.c.id),
)


def finish(database: Database) -> None:
    is_unfinished = database.read(
        lambda connection: connection.scalar(sa.select(t.keys.c.value).where(_PROGRESS))
    )
    while is_unfinished:
        is_unfinished = database.write(_go_on)


def _go_on(connection: sa.Connection) -> bool:
    done = connection.scalar(sa.select(t.keys.c.value).where(_PROGRESS).with_for_update())
    if done is None:
        return False
    has_calls = sa.exists().where(t.calls.c.conversation == t.conversations.c.id, _MAY_COUNT)
    query = sa.select(t.conversations).where(t.conversations.c.number > int(done), has_calls)
    rows = connection.execute(query.order_by(t.conversations.c.number).limit(AT_ONCE)).all()
    for row in rows:
        _enter_conversation(connection, row)
    if not rows:
        _unlist_erased_reads(connection)
        connection.execute(t.keys.delete().where(_PROGRESS))
    else:
        connection.execute(t.keys.update().where(_PROGRESS).values(value=str(rows[-1].number)))
    return bool(rows)


def _enter_conversation(connection: sa.Connection, row: sa.Row[Any]) -> None:
    logged = connection.execute(sa.select(t.calls).where(t.calls.c.conversation == row.id, _MAY_COUNT)).all()
    state, agents = State(), _agents_used_in(connection, row)
    claimants = sa.select(t.calls.c.tool).join(t.old_claims, t.old_claims.c.call == t.calls.c.id)
    for tool in connection.scalars(claimants.where(t.calls.c.conversation == row.id).distinct()).all():
        unknown = Pool(pools.UNKNOWN, None, None, frozenset([Member(tool, ())]))
        pools.store(connection, [pools.Noted(row.agent, unknown, frozenset())])
    try:
        header, vault = conversations.find(connection, row.id), conversations.load_vault(connection, row.id)
        with naming_damage(row.id):
            for entry in conversations.entries(connection, row.id):
                fold.apply(state, entry)
            calls = [state.calls[it.id] for it in logged]
    except (AccessError, JournalError):  # erased, or damaged
        for it in logged:
            _enter_without_values(connection, row, it, acts=it.tool not in agents)
        return
    for call in calls:
        keys = Keys(
            keyring_of(connection), entries.subject_of(header, call.id, call.tool, call.arguments), vault
        )
        progress = entries.progress_of(call)
        progress["is_effect"] &= call.tool not in agents
        # A repeat is not new, so that any claim of its own goes: it is the same side effect.
        entries.enter(connection, keys, progress, is_new=not call.first_key, is_repeat=bool(call.first_key))
        pools.store(connection, _pools_of(header.agent, call))


def _agents_used_in(connection: sa.Connection, row: sa.Row[Any]) -> set[str]:
    """The names of a conversation's tools that are agents. Erasure leaves those in its children's rows."""
    children = t.conversations.c.top == (row.top or row.id), t.conversations.c.parent == row.id
    paths = connection.scalars(sa.select(t.conversations.c.delegate).where(*children))
    return {path.rpartition("/")[2] for path in paths}


def _unlist_erased_reads(connection: sa.Connection) -> None:
    """A read with a rate left the same trace as a side effect. Its tool's other calls tell them apart."""
    kept = sa.select(t.ledger.c.agent, t.ledger.c.tool).where(~t.ledger.c.erased, t.ledger.c.started_at > 0)
    for agent, tool in connection.execute(kept.except_(kept.where(t.ledger.c.is_effect))).all():
        its_calls = t.ledger.update().where(t.ledger.c.agent == agent, t.ledger.c.tool == tool)
        connection.execute(its_calls.where(t.ledger.c.is_effect).values(is_effect=False))


def _pools_of(agent: str, call: Call) -> list[pools.Noted]:
    """The verdicts tell which rules a tool was under, should it be renamed in this very deployment."""
    rules = filter(None, (_RULE.fullmatch(verdict["rule"]) for verdict in call.verdicts))
    return [
        pools.Noted(
            agent,
            Pool(it[1], None, None, frozenset([Member(call.tool, tuple(it[2].split(", ")))])),
            frozenset(),
        )
        for it in rules
    ]


def _enter_without_values(
    connection: sa.Connection, row: sa.Row[Any], call: sa.Row[Any], *, acts: bool
) -> None:
    name = connection.scalar(sa.select(t.accounts.c.name).where(t.accounts.c.id == row.account))
    kind, _, user = (name or f"user:{row.account}").partition(":")
    subject = Subject(
        call.id, row.agent, user if kind == "user" else None, row.id, row.id, None, call.tool, {}
    )
    progress = {
        "is_effect": acts and call.started_at is not None,
        "counts_since": call.at,
        "started_at": call.started_at,
        "at": call.started_at or call.at,
        "confirmed": False,
        "decided_by": json.dumps([call.decided_by] if call.decided_by else []),
        "uncertain": False,
    }
    keys = Keys(keyring_of(connection), subject, conversations.default_vault(""))
    entries.enter(connection, keys, progress, is_new=True)
    connection.execute(
        t.ledger.update().where(t.ledger.c.call == call.id).values(user_id=row.user_id, erased=True)
    )

"""All that the journal holds about one user, with real values. It is the counterpart of erasure.

Rows go out whole, so a new column is exported without a word here. A new table needs a line.
"""

import json
from typing import Any

import sqlalchemy as sa

from toolrail.core.limits import to_usd
from toolrail.errors import ConflictError
from toolrail.journal.db import tables as t
from toolrail.journal.db.database import Database
from toolrail.journal.log import conversations, snapshots
from toolrail.journal.log.snapshots import NewVault
from toolrail.records import utc
from toolrail.views.damage import naming_damage
from toolrail.views.messages import messages

_ID, _NUMBER = sa.bindparam("id", type_=sa.Text), sa.bindparam("number", type_=sa.BigInteger)
_APPROVALS = sa.select(t.approvals.c.id).where(t.approvals.c.conversation == _ID)
ROWS = {
    "events": t.events.select().where(t.events.c.conversation_number == _NUMBER).order_by("seq"),
    "mailbox": t.mailbox.select().where(t.mailbox.c.conversation == _ID).order_by("id"),
    "outbox": t.outbox.select().where(t.outbox.c.conversation == _ID).order_by("number"),
    "calls": t.calls.select().where(t.calls.c.conversation == _ID).order_by("at"),
    "approvals": t.approvals.select().where(t.approvals.c.conversation == _ID).order_by("created_at"),
    "signatures": t.signatures.select().where(t.signatures.c.approval.in_(_APPROVALS)).order_by("at"),
    "usage": t.usage.select().where(t.usage.c.conversation == _ID).order_by("at"),
}
"""The parts of an exported conversation that are a table's rows, by the table's name."""

_JSON = {"payload", "verdicts", "obstacle"}
_OURS = {"account", "number", "conversation_number", "salt", "epoch", "secrets", "indexed_seq", "completion"}
"""Keys, hashes and counters, which say nothing about the user."""


def conversations_of(database: Database, new_vault: NewVault, user: str) -> list[dict[str, Any]]:
    """Oldest first, with those between agents, and the remains of erased ones that lead to the user."""
    query = sa.select(t.conversations).where(t.conversations.c.account == conversations.account_of(user))
    query = query.order_by(t.conversations.c.number)
    with database.reading() as connection:
        rows = connection.execute(query).all()
    found = [_conversation(database, new_vault, row) for row in rows]
    # An erasure frees an id, and what was read under it could then be someone else's.
    with database.reading() as connection:
        if {(it.number, it.id) for it in rows} - {(it.number, it.id) for it in connection.execute(query)}:
            raise ConflictError("A conversation of this user was erased during the export. Export again.")
    return found


def _conversation(database: Database, new_vault: NewVault, row: sa.Row[Any]) -> dict[str, Any]:
    is_kept = row.erased_at is None
    snapshot = snapshots.read(database, new_vault, row.id, None) if is_kept else None
    with database.reading() as connection, naming_damage(row.id):
        which = {"id": row.id, "number": row.number}
        stored = {name: list(map(_fields, connection.execute(query, which))) for name, query in ROWS.items()}
        # Read last, so that it knows each placeholder above. A child's deliveries are in its top's outbox.
        vault = conversations.default_vault("")
        for member in connection.scalars(conversations.family(row.id)).all():
            conversations.load_vault(connection, member, vault)
        secrets = conversations.load_secrets(connection, row.id)
        stored["personal"] = [{"kind": it.kind, "value": it.value} for it in secrets]
    for request in stored["usage"]:
        request["cost"] = None if request["cost"] is None else f"{to_usd(request['cost']):f}"
    return {
        **_fields(row),
        "data": json.loads(snapshot.header.data or "null") if snapshot else None,
        "messages": list(messages(snapshot, reveal=True)) if snapshot else [],
        **vault.reveal(stored),
    }


def _fields(row: sa.Row[Any]) -> dict[str, Any]:
    return {name: _value(name, value) for name, value in row._asdict().items() if name not in _OURS}


def _value(column: str, stored: Any) -> Any:
    if stored is None:
        return None
    if column in _JSON:
        return json.loads(stored)
    return utc(stored).isoformat() if column.rpartition("_")[2] in ("at", "since") else stored

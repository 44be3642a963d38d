"""Enters side effects that were made elsewhere, each only once.

An entry's id is a keyed hash of its name, followed by one of its tool and what it says. So a repeat
finds it, also after the tool is renamed, and another side effect under the same name is noticed, though the
ledger holds neither.
"""

from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from toolrail.core.claims import Deployment
from toolrail.errors import ConflictError
from toolrail.journal.db.encryption import keyring_of
from toolrail.journal.db.statements import Statement, queue
from toolrail.journal.db.tables import ledger
from toolrail.journal.ledger import entries, pools

_DIGITS = 8
_NAMED = Statement(
    sa.select(ledger.c.tool, ledger.c.call).where(
        ledger.c.call.between(sa.bindparam("first"), sa.bindparam("last"))
    )
)


class Named(NamedTuple):
    """A record that has no id yet."""

    record: entries.Record
    name: str
    content: str
    place: str
    """Begins an error about it, such as "Line 3: "."""


def enter(connection: sa.Connection, agent: str, today: Deployment, given: Sequence[Named]) -> int:
    """Returns how many were new."""
    if connection.dialect.name != "sqlite":  # where a writer holds the whole database anyway
        queue(connection, "SELECT pg_advisory_xact_lock(hashtext('toolrail record'), 0)")
    pools.known(connection, agent, today, note=True)  # for an erasure or a new name before the first claim
    hash, entered = keyring_of(connection).keyed_hash, 0
    for record, name, content, place in given:
        tool, start = record.subject.tool, f"rec_{hash(f'record {name}')[:24]}"
        found = _NAMED.run(connection, {"first": start + "0" * _DIGITS, "last": start + "f" * _DIGITS})
        earlier = dict(found.fetchall())
        # A tool that is gone since may be this one under its old name.
        names = {tool} | (earlier.keys() - today.tools)
        ids = {it: start + hash(f"record {name} {it} {content}")[:_DIGITS] for it in names}
        if ids.items() & earlier.items():
            continue
        if tool in earlier:
            raise ConflictError(f"{place}Its `id` is already recorded, with other values. Give each its own.")
        subject = record.subject._replace(call=ids[tool], salt=ids[tool])
        entered += entries.record(connection, [record._replace(subject=subject)])
    return entered

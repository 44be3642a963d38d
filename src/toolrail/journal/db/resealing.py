"""Brings every stored personal value under the first key: to encrypt a journal, or to rotate its key.

Each value names its own key, and the old keys stay required until the end. So the work can stop at any
point, agents can run meanwhile, and running it again finishes it.
"""

from typing import Any, NamedTuple

import sqlalchemy as sa

from toolrail.errors import ConflictError, JournalError, SetupError
from toolrail.journal.db import sqlite
from toolrail.journal.db import tables as t
from toolrail.journal.db.database import Database
from toolrail.journal.db.encryption import NO_KEY, PREFIX, VARIABLE, keyring_of
from toolrail.logs import log

BATCH = 500


class Sealed(NamedTuple):
    """A column of sealed texts. Each is bound to the purpose and to its row's values in `bound_to`."""

    purpose: str
    column: sa.Column[Any]
    bound_to: tuple[str, ...]


SEALED = (
    Sealed("secret", t.secrets.c.value, ("conversation", "placeholder", "kind")),
    Sealed("salt", t.conversations.c.salt, ("id",)),
    Sealed("data", t.conversations.c.data, ("id",)),
)


def reseal(database: Database) -> int:
    """Returns how many values it had to change."""
    with database.writing() as connection:
        keyring = keyring_of(connection)
        if keyring.first == NO_KEY:
            raise SetupError(f"{VARIABLE} is not set. Make a key with `toolrail keys new`, and set it first.")
        keyring.switch(connection)
    changed = sum(_reseal_column(database, sealed) for sealed in SEALED)
    _rewrite_files(database)
    database.write(keyring.retire_others)
    return changed


def encrypt_old_values(database: Database) -> None:
    """For an agent's first use: encrypts what was stored before the journal had a key."""
    keyring = database.keyring
    if not keyring.has_plain_values:
        return
    try:
        with database.writing() as connection:
            if keyring.lock(connection).sealing != keyring.first:
                return  # a rotation has begun, which encrypts them too
        for sealed in SEALED:
            _reseal_column(database, sealed)
        # As after an erasure, PostgreSQL is left to reuse the old rows: rewriting would stop all others.
        if not database.postgres:
            _rewrite_files(database)
        database.write(keyring.retire_others)
    except (JournalError, ConflictError) as error:
        log.warning("Older values are not all encrypted yet; the next start goes on. %s", error)


def _reseal_column(database: Database, sealed: Sealed) -> int:
    """Rows that an agent holds are skipped and come in a later round, so that no deadlock can arise."""
    table = sealed.column.table
    key = list(table.primary_key)
    with database.reading() as connection:
        wanted = f"{PREFIX}{keyring_of(connection).first}:"
    stale = sa.select(table).where(~sealed.column.startswith(wanted)).order_by(*key)
    changed = 0
    while database.read(lambda connection: connection.execute(stale.limit(1)).first()):
        rest = stale
        while True:
            with database.writing() as connection:
                batch = rest.limit(BATCH).with_for_update(skip_locked=True)
                rows = connection.execute(batch).mappings().all()
                if not rows:
                    break
                _reseal_rows(connection, sealed, list(rows), wanted)
            changed += len(rows)
            rest = stale.where(sa.tuple_(*key) > tuple(rows[-1][part.name] for part in key))
    return changed


def _reseal_rows(connection: sa.Connection, sealed: Sealed, rows: list[sa.RowMapping], wanted: str) -> None:
    keyring, table = keyring_of(connection), sealed.column.table
    seal = keyring.sealer(connection)
    changes = []
    for row in rows:
        place = (sealed.purpose, *(row[name] for name in sealed.bound_to))
        text = seal(keyring.unseal(row[sealed.column.name], *place), *place)
        if not text.startswith(wanted):
            raise ConflictError("Someone else has changed the journal's key meanwhile. Let that finish.")
        changes.append({sealed.column.name: text, **{f"at_{c.name}": row[c.name] for c in table.primary_key}})
    same_row = (part == sa.bindparam(f"at_{part.name}") for part in table.primary_key)
    connection.execute(table.update().where(*same_row), changes)


def _rewrite_files(database: Database) -> None:
    """Old texts linger in free pages, in SQLite's write-ahead log and in PostgreSQL's statistics."""
    with database.outside_transaction() as connection:
        if database.postgres:
            names = ", ".join(sorted({t.keys.name, *(sealed.column.table.name for sealed in SEALED)}))
            connection.execution_options(isolation_level="AUTOCOMMIT")
            connection.exec_driver_sql(f"VACUUM (FULL, ANALYZE) {names}")
            return
        is_rewritten = sqlite.rewrite(connection)
    if not is_rewritten:
        raise JournalError(
            f"The values are encrypted, but a reader of {database.name} keeps their old text in its "
            "write-ahead log. Close that reader and run this again."
        )

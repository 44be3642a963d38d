"""Counts a SQLite journal's commits, in it and in a file beside it, to notice when an older copy is put back.

The file is written only after a commit is durable, so a crash, a power cut or its own loss can only leave it
behind. It is ahead only if the journal has gone back. Each journal has its own, so a new one starts afresh.
"""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path

import sqlalchemy as sa

from toolrail.journal.db.statements import queue

RESTORED_TO = "restored_to"
"""The name of a row in `keys`. It is there until `ledger/restores.py` has dealt with a restore."""

_READ = "SELECT value FROM toolrail_keys WHERE name = 'commits'"
_SET = "INSERT OR REPLACE INTO toolrail_keys (name, value) VALUES (:name, :value)"
_ADD = "UPDATE toolrail_keys SET value = value + 1 WHERE name = 'commits'"
_WIDTH = 20  # always the same, so that one write replaces all of it


class CommitCounter:
    """One journal's count."""

    def __init__(self, journal: Path, mark: str) -> None:
        self._path = f"{journal}-commits-{mark[:8]}"

    def is_ahead(self, connection: sa.Connection) -> bool:
        """The file is read first, so that another process's commit in between raises no alarm."""
        return self._saved() > _stored(connection)

    def count(self, connection: sa.Connection, on_restore: Callable[[], None]) -> int:
        """Counts the open transaction, and notes a restore unless `on_restore` raises."""
        saved, stored = self._saved(), _stored(connection)
        if saved > stored:
            on_restore()
            queue(connection, _SET, {"name": RESTORED_TO, "value": "0"})
        if saved > stored or not queue(connection, _ADD).rowcount:
            queue(connection, _SET, {"name": "commits", "value": max(saved, stored) + 1})
        return max(saved, stored) + 1

    def save(self, count: int) -> None:
        """Call it under the write lock. The commit stands by now, so a full disk must not fail it."""
        with contextlib.suppress(OSError):
            file = os.open(self._path, os.O_CREAT | os.O_WRONLY, 0o600)
            try:
                os.write(file, b"%0*d" % (_WIDTH, count))
            finally:
                os.close(file)

    def _saved(self) -> int:
        with contextlib.suppress(OSError, ValueError):
            file = os.open(self._path, os.O_RDONLY)
            try:
                return int(os.read(file, _WIDTH))
            finally:
                os.close(file)
        return 0


def changes(connection: sa.Connection) -> int:
    """How many rows this connection has ever written."""
    return int(getattr(connection.connection.dbapi_connection, "total_changes", 0))


def _stored(connection: sa.Connection) -> int:
    rows = queue(connection, _READ).fetchall()
    return int(rows[0][0]) if rows else 0

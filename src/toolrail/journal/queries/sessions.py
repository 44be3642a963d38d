"""The console's sessions. They are in the journal, so that every host knows when one has ended."""

import time
from collections.abc import Collection
from typing import NamedTuple

import sqlalchemy as sa

from toolrail.journal.db.tables import sessions


class StoredSession(NamedTuple):
    """`id` is a hash of the cookie, and `token` a hash of the token that was used to sign in."""

    id: str
    token: str
    expires_at: float


def begin(connection: sa.Connection, session: StoredSession) -> None:
    connection.execute(sessions.delete().where(sessions.c.expires_at <= time.time()))
    connection.execute(sessions.insert(), session._asdict())


def current(connection: sa.Connection, ids: Collection[str]) -> list[StoredSession]:
    query = sa.select(sessions).where(sessions.c.id.in_(ids), sessions.c.expires_at > time.time())
    return [StoredSession(*row) for row in connection.execute(query)]


def end(connection: sa.Connection, ids: Collection[str]) -> None:
    connection.execute(sessions.delete().where(sessions.c.id.in_(ids)))

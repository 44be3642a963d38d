"""Brings an existing journal to the current format."""

from typing import NamedTuple

from toolrail.journal import schema
from toolrail.journal.database import Database


class Upgrade(NamedTuple):
    """A journal's format before and after a migration."""

    name: str
    before: str | None
    after: str


def upgrade(db: str | None) -> Upgrade:
    """Unlike an agent's first use, it makes no journal where there is none."""
    database = Database(db, create=False)
    with database.errors("migrated"):
        engine = database._postgres_engine() if database.postgres else database._sqlite_engine()
        try:
            with engine.connect() as connection:
                before = schema.revision(connection)
                current = schema.is_current(connection, database.name, may_change=before is not None)
            if not current:
                database._install(engine)
        finally:
            engine.dispose()
    return Upgrade(database.name, before, schema.HEAD)

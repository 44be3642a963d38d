"""Makes a new journal's tables, and migrates an old one's."""

from pathlib import Path

import sqlalchemy as sa

from toolrail.errors import JournalError
from toolrail.journal.db.tables import metadata

HEAD = "0004"

_version = sa.Table(
    "toolrail_version", sa.MetaData(), sa.Column("version_num", sa.String(32), primary_key=True)
)


def revision(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table(_version.name):
        return None
    found: str | None = connection.scalar(sa.select(_version.c.version_num))
    return found


def is_current(connection: sa.Connection, name: str, *, may_change: bool) -> bool:
    found = revision(connection)
    if found is not None and found > HEAD:
        raise JournalError(f"The journal at {name} was written by a newer toolrail. Upgrade this one.")
    if found is None and not may_change:
        raise JournalError(f"There is no journal at {name}. Name one with --db or TOOLRAIL_DB.")
    if found != HEAD and not may_change:
        raise JournalError(f"The journal at {name} has an older format. Run `toolrail migrate`.")
    return found == HEAD


def install(connection: sa.Connection) -> bool:
    """Brings the tables to the current format, and returns whether that took a migration.

    Call it under a lock. A new journal is made without Alembic, which is slow to import; a test holds the two
    ways to the same result.
    """
    found = revision(connection)
    if found is None:
        metadata.create_all(connection)
        _version.create(connection)
        connection.execute(_version.insert(), {"version_num": HEAD})
    elif found != HEAD:
        migrate(connection)
    return found not in (None, HEAD)


def migrate(connection: sa.Connection, to: str = HEAD) -> None:
    from alembic import command, config

    settings = config.Config(attributes={"connection": connection, "version_table": _version.name})
    settings.set_main_option(
        "script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%")
    )
    command.upgrade(settings, to)

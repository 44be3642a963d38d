"""The statements of every turn, compiled once and given straight to the database's driver.

SQLAlchemy's work for one execution costs more than SQLite's own. With PostgreSQL the cost is the round trip,
so a statement whose result nobody needs is queued, and travels with the next one that someone waits for.
"""

from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa

Row = Mapping[str, Any]

_QUEUE = "toolrail_queue"


class Statement:
    """A statement that takes plain values by name. An insert or an update sets the columns that a row has."""

    def __init__(self, statement: sa.ClauseElement) -> None:
        self._statement = statement
        self._compiled: dict[tuple[str, ...], tuple[str, Row]] = {}

    def queue(self, connection: sa.Connection, *rows: Row) -> None:
        """Runs it for each row: at once with SQLite, and otherwise before anything else is sent."""
        for row in rows:
            queue(connection, *self._bind(connection, row))

    def run(self, connection: sa.Connection, row: Row) -> Any:
        """Runs it now, and returns the driver's cursor."""
        return queue(connection, *self._bind(connection, row)) or flush(connection)

    def _bind(self, connection: sa.Connection, row: Row) -> tuple[str, Row]:
        dialect = connection.dialect
        key = (dialect.name, *row)
        if key not in self._compiled:
            by_name = type(dialect)(paramstyle="named") if dialect.name == "sqlite" else dialect  # type: ignore[call-arg]
            compiled = self._statement.compile(dialect=by_name, column_keys=list(row))
            self._compiled[key] = str(compiled), dict(compiled.params or {})
        sql, constants = self._compiled[key]
        return sql, {**constants, **row}


def queue(connection: sa.Connection, sql: str, row: Row | None = None) -> Any:
    """Returns the cursor if it has run already."""
    if connection.dialect.name == "sqlite":
        return _driver(connection).execute(sql, row or ())
    connection.info.setdefault(_QUEUE, []).append((sql, row))
    return None


def flush(connection: sa.Connection) -> Any:
    """Sends what is queued in one round trip, and returns the cursor of the last statement."""
    queued, driver = connection.info.pop(_QUEUE, ()), _driver(connection)
    if not queued:
        return None
    with driver.pipeline():
        return [driver.execute(sql, row) for sql, row in queued][-1]


def commit(connection: sa.Connection) -> None:
    """Ends a transaction together with what is queued. With nothing queued, SQLAlchemy's commit does it."""
    if connection.info.get(_QUEUE):
        queue(connection, "COMMIT")
        flush(connection)


def discard(connection: sa.Connection) -> None:
    if not connection.invalidated:
        connection.info.pop(_QUEUE, None)


def _driver(connection: sa.Connection) -> Any:
    return connection.connection.dbapi_connection

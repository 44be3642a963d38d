"""Sessions with PostgreSQL: their settings, the poolers that would take them away, and news of mail."""

import asyncio
import contextlib
import os
import secrets
import select
from collections.abc import Callable
from typing import Any

import sqlalchemy as sa

from toolrail.errors import SetupError, missing_extra
from toolrail.journal.db import statements

# Both ends give a silent peer up after 30 seconds. That frees the locks of a host that has lost power.
_KEEPALIVES = {"idle": 15, "interval": 5, "count": 3}
_PLACE = ("host", "hostaddr", "port", "dbname", "service")  # the options that say where a journal is

_MAIL, _HOST, _LISTEN_AGAIN = "toolrail_mail", secrets.token_hex(4), 5

# Below `on`, a crash or a failover can forget a write's start. Only `remote_apply` is stronger, and it is set
# all the same, since a session would otherwise follow a later change of the server's configuration.
_DURABLE_COMMITS = (
    "SELECT set_config('synchronous_commit', "
    "CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, false)"
)


def name_of(url: sa.URL) -> str:
    """The address as errors and commands show it. It has no password, and no option that can hold one."""
    return url.set(query={key: url.query[key] for key in _PLACE if key in url.query}).render_as_string()


def open_engine(url: sa.URL, *, pool_size: int, patience: int) -> sa.Engine:
    """`patience` is how many seconds an answer may take. Settings in the URL outrank ours for the client."""
    client = {
        "connect_timeout": "10",
        "tcp_user_timeout": str(patience * 1000),
        **{f"keepalives_{name}": str(value) for name, value in _KEEPALIVES.items()},
    }
    server = {
        # A process that freezes in mid-transaction must not keep its rows locked against its successor.
        "idle_in_transaction_session_timeout": f"{patience // 2}s",
        "default_transaction_isolation": "read committed",
        "tcp_user_timeout": f"{patience}s",
        **{f"tcp_keepalives_{name}": value for name, value in _KEEPALIVES.items()},
    }

    def prepare(connection: Any, _: object) -> None:
        connection.autocommit = True
        settings = [f"SET {name} = '{value}'" for name, value in server.items()]
        connection.execute("; ".join([*settings, _DURABLE_COMMITS]))

    try:
        engine = sa.create_engine(
            url.set(query={**client, **url.query}),
            pool_size=pool_size,
            hide_parameters=True,
        )
    except ImportError:
        raise missing_extra("postgres", "A PostgreSQL journal") from None
    # Before any setting is made, since such a pooler would hand that on to other applications.
    try:
        shares_sessions = _shares_sessions(engine)
    finally:
        engine.dispose()
    if shares_sessions:
        raise SetupError(
            f"The journal at {name_of(url)} is behind a pooler in transaction mode, such as "
            "PgBouncer with pool_mode = transaction. toolrail's locks need a session of their own. Connect "
            "to PostgreSQL directly, or through a pooler in session mode."
        )
    sa.event.listen(engine, "connect", prepare)
    sa.event.listen(engine, "checkout", _refuse_if_closed)
    sa.event.listen(engine, "before_cursor_execute", lambda connection, *_: statements.flush(connection))
    return engine


def announce_mail(connection: sa.Connection) -> None:
    """Tells whoever listens, once the transaction has committed."""
    if connection.dialect.name != "sqlite":
        statements.queue(connection, f"NOTIFY {_MAIL}, '{_origin(connection.engine)}'")


async def listen_for_mail(engine: sa.Engine, heard: Callable[[], object]) -> None:
    """Calls `heard` for the mail of others, who may not drive. It only ends when it is cancelled."""
    import psycopg

    _, settings = engine.dialect.create_connect_args(engine.url)
    while True:
        with contextlib.suppress(psycopg.Error):  # meanwhile the sweep finds the mail, and reports an outage
            async with await psycopg.AsyncConnection.connect(**settings, autocommit=True) as listener:
                await listener.execute(f"LISTEN {_MAIL}")
                heard()  # of whatever came while nobody listened
                async for news in listener.notifies():
                    if news.payload != _origin(engine):
                        heard()
        await asyncio.sleep(_LISTEN_AGAIN)


def _origin(engine: sa.Engine) -> str:
    return f"{_HOST}/{os.getpid()}/{id(engine)}"


def _refuse_if_closed(connection: Any, *_: object) -> None:
    """An idle session has nothing to read unless the server has ended it, so this needs no round trip."""
    if connection.closed:
        raise sa.exc.DisconnectionError
    waiting = select.poll()
    waiting.register(connection.fileno(), select.POLLIN)
    if waiting.poll(0):
        raise sa.exc.DisconnectionError


def _shares_sessions(engine: sa.Engine) -> bool:
    """Whether a connection moves between server processes, or two connections are served by one."""
    with engine.connect() as first:
        process = _server_process(first)
        driver: Any = first.connection.driver_connection
        if process == driver.info.backend_pid:  # A pooler announces a made-up number.
            return False
        if _server_process(first) != process:
            return True
        with engine.connect() as second:
            return _server_process(second) == process or _server_process(first) != process


def _server_process(connection: sa.Connection) -> int:
    with connection.begin():
        return int(connection.exec_driver_sql("SELECT pg_backend_pid()").scalar_one())

"""Connections, transactions and the journal's own threads, for SQLite and PostgreSQL."""

import asyncio
import contextlib
import os
import sqlite3
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import sqlalchemy as sa

from toolrail.errors import JournalError, SetupError
from toolrail.journal.db import postgres, schema, sqlite, statements
from toolrail.journal.db.commits import CommitCounter, changes
from toolrail.journal.db.encryption import Keyring
from toolrail.journal.db.forks import after_fork, before_fork, held_back
from toolrail.journal.db.tables import keys
from toolrail.logs import log

T = TypeVar("T")

BUSY_SECONDS = 30
POSTGRES_THREADS = 4


class Database:
    """A journal's connections. With `create=False` it neither makes nor migrates a journal.

    The `chores` are done once it is open, before any other use. The `checks` come first, and again whenever
    the file may have been replaced.
    """

    def __init__(
        self,
        db: str | os.PathLike[str] | None,
        *,
        create: bool,
        checks: Sequence[Callable[["Database"], None]] = (),
        chores: Sequence[Callable[["Database"], None]] = (),
    ) -> None:
        self.url = _resolve(os.fspath(db or os.environ.get("TOOLRAIL_DB") or "toolrail.db"))
        self.postgres = self.url.get_backend_name() == "postgresql"
        self.path = None if self.postgres or self.url.database is None else Path(self.url.database)
        self.name = postgres.name_of(self.url) if self.postgres else str(self.path or ":memory:")
        self._create, self._checks = create, tuple(checks)
        self._chores, self._is_at_chores = (*checks, *chores), False
        self._engine: sa.Engine | None = None
        self.commits: CommitCounter | None = None
        """For a SQLite file, once it is open."""
        self._start_threads()
        self._in_use = held_back if self.path else contextlib.nullcontext
        if self.path:
            before_fork(self.close)
        after_fork(self._start_afresh)

    @property
    def address(self) -> str:
        """What `db=` takes to open the same journal. It may hold a password."""
        return self.url.render_as_string(hide_password=False) if self.postgres else self.name

    @property
    def is_ready(self) -> bool:
        """Whether it is open, with its chores done."""
        return self._engine is not None and not self._chores

    @property
    def keyring(self) -> Keyring:
        self.engine()
        return self._keyring

    def _start_afresh(self) -> None:
        if self._engine is not None and self.postgres:
            self._engine.dispose(close=False)  # those connections are the parent's
        self._start_threads()

    def _start_threads(self) -> None:
        self._opening = threading.RLock()
        # Tools never run here, so a hung one cannot keep the journal waiting. SQLite has one writer anyway.
        self._threads = ThreadPoolExecutor(POSTGRES_THREADS if self.postgres else 1, "toolrail-journal")

    @contextlib.contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        """A connection that must not write, since it does not hold SQLite's write lock."""
        with self._in_use(), self.errors("read"), self.engine().connect() as connection:
            yield connection

    @contextlib.contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """A transaction, which is committed unless the block raises."""
        with self.outside_transaction() as connection:
            before, count = changes(connection), 0
            with connection.begin():
                try:
                    self._begin(connection)
                    yield connection
                    if self.commits and changes(connection) > before:
                        count = self.commits.count(connection, self._has_gone_back)
                    statements.commit(connection)
                finally:
                    statements.discard(connection)
            if self.commits and count:
                self.commits.save(count)

    def _has_gone_back(self) -> None:
        """What a transaction has decided on an older copy must not be committed before the checks."""
        if self._checks and not self._is_at_chores:
            self._chores = self._checks
            raise JournalError(f"The journal at {self.name} was restored while it was in use. Try again.")

    @contextlib.contextmanager
    def outside_transaction(self) -> Iterator[sa.Connection]:
        """For writes such as VACUUM, which no transaction may hold."""
        with (
            self._in_use(),
            self.errors("written"),
            self.engine().connect() as connection,
            self._write_lock(connection),
        ):
            yield connection

    def _write_lock(self, connection: sa.Connection) -> contextlib.AbstractContextManager[None]:
        if self.path is None:
            return contextlib.nullcontext()
        return sqlite.write_lock(connection, self.path, BUSY_SECONDS)

    def read(self, query: Callable[..., T], *arguments: Any) -> T:
        with self.reading() as connection:
            return query(connection, *arguments)

    def write(self, work: Callable[[sa.Connection], T]) -> T:
        with self.writing() as connection:
            return work(connection)

    async def run(self, work: Callable[..., T], *arguments: Any) -> T:
        """Runs `work` on the journal's threads. A cancel is held back until it has finished, since the
        caller must know whether it committed."""
        loop = asyncio.get_running_loop()
        future, finished = self._threads.submit(work, *arguments), asyncio.Event()
        future.add_done_callback(lambda _: loop.is_closed() or loop.call_soon_threadsafe(finished.set))
        cancel = None
        while not finished.is_set():
            try:
                await finished.wait()
            except asyncio.CancelledError as error:
                cancel = error
        result = future.result()
        if cancel is not None:
            raise cancel
        return result

    @contextlib.contextmanager
    def errors(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (sa.exc.SQLAlchemyError, OSError, self._driver_error()) as error:
            cause = str(getattr(error, "orig", None) or error).strip().partition("\n")[0]
            raise JournalError(
                f"The journal at {self.name} cannot be {verb}: {cause}. Nothing new is started without it; "
                "resume once it is back."
            ) from error

    def _driver_error(self) -> type[Exception]:
        """What a statement raises that went straight to the driver."""
        error: type[Exception] = self._engine.dialect.loaded_dbapi.Error if self._engine else sqlite3.Error
        return error

    def engine(self) -> sa.Engine:
        if self._engine is None:
            with self._in_use(), self._opening, self.errors("opened"):
                self._engine = self._engine or self._open()
                # Its pool must not outlive it, where the next fork would not find it.
                weakref.finalize(self, _close_in, os.getpid(), self._engine)
        if self._chores:
            self._do_chores()
        return self._engine

    def _do_chores(self) -> None:
        with self._opening:
            if self._is_at_chores:  # a chore asks for a connection
                return
            self._is_at_chores = True
            try:
                for chore in self._chores:
                    chore(self)
                self._chores = ()
            finally:
                self._is_at_chores = False

    def close(self) -> None:
        """Frees the connections; further use opens new ones. A journal in memory keeps its only one."""
        if self._engine is not None and (self.postgres or self.path):
            self._engine.dispose()
            self._chores = self._chores or self._checks

    def _begin(self, connection: sa.Connection) -> None:
        """Connections are in autocommit mode, so that a read costs no transaction."""
        statements.queue(connection, "BEGIN" if self.postgres else "BEGIN IMMEDIATE")

    def _open(self) -> sa.Engine:
        engine = self._postgres_engine() if self.postgres else self._sqlite_engine()
        try:
            with engine.connect() as connection:
                current = schema.is_current(connection, self.name, may_change=self._create)
            if not current:
                self._install(engine)
            self._keyring = self._open_keyring(engine)
            if self.path:
                self.commits = CommitCounter(self.path, self._keyring.keyed_hash("commits"))
        except BaseException:
            engine.dispose()
            raise
        return engine

    def _install(self, engine: sa.Engine) -> None:
        """Makes the tables, or migrates them."""
        with engine.connect() as connection, self._write_lock(connection):
            with connection.begin():
                if not self.postgres:
                    sqlite.switch_to_wal(connection, BUSY_SECONDS)
                self._begin(connection)
                if self.postgres:
                    connection.exec_driver_sql("SELECT pg_advisory_xact_lock(hashtext('toolrail'), 0)")
                is_migrated = schema.install(connection)
            # What a migration has removed, such as an erased conversation's id, lingers in free pages.
            if is_migrated and self.path and not sqlite.rewrite(connection):
                log.warning("A reader keeps old text in the log of %s, until the next erasure.", self.name)

    def _open_keyring(self, engine: sa.Engine) -> Keyring:
        """Takes the write lock only if the keyring has to write, so that a reader never waits for it."""
        with contextlib.ExitStack() as until_committed:

            def begin(connection: sa.Connection) -> None:
                until_committed.enter_context(self._write_lock(connection))
                self._begin(connection)

            return Keyring.open(engine, self.name, begin, may_encrypt=self._create)

    def _postgres_engine(self) -> sa.Engine:
        return postgres.open_engine(self.url, pool_size=POSTGRES_THREADS + 2, patience=BUSY_SECONDS)

    def _sqlite_engine(self) -> sa.Engine:
        if self.path and not self._create and not self.path.exists():
            raise JournalError(f"There is no journal at {self.name}. Name one with --db or TOOLRAIL_DB.")
        return sqlite.open_engine(self.url, patience=BUSY_SECONDS)


def _close_in(process: int, engine: sa.Engine) -> None:
    if os.getpid() == process:
        engine.dispose()


def _resolve(db: str) -> sa.URL:
    if "://" not in db:
        return _sqlite_url(db)
    try:
        url = sa.make_url(db)
    except (sa.exc.ArgumentError, ValueError):
        raise SetupError(
            "The journal's URL cannot be read; write postgresql://user@host/name or a path."
        ) from None
    if url.get_backend_name() == "sqlite":
        return _sqlite_url(url.database or ":memory:")
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    raise SetupError(f"The journal lives in SQLite or PostgreSQL, not in {url.get_backend_name()}.")


def _sqlite_url(path: str) -> sa.URL:
    return sa.URL.create(
        "sqlite", database=None if path == ":memory:" else str(Path(path).expanduser().resolve())
    )


def upsert(connection: sa.Connection, table: sa.Table) -> Any:
    """An INSERT that takes ON CONFLICT, which the two databases spell alike."""
    if connection.dialect.name == "sqlite":
        from sqlalchemy.dialects.sqlite import insert

        return insert(table)
    from sqlalchemy.dialects import postgresql

    return postgresql.insert(table)


class Upgrade(NamedTuple):
    """A journal's format before and after a migration."""

    name: str
    before: str | None
    after: str
    lacks_ledger: bool
    """The ledger is still to be built, which takes the journal's keys."""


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
            with engine.connect() as connection:
                lacks_ledger = connection.scalar(
                    sa.select(keys.c.value).where(keys.c.name == "ledger_built_to")
                )
        finally:
            engine.dispose()
    return Upgrade(database.name, before, schema.HEAD, lacks_ledger is not None)

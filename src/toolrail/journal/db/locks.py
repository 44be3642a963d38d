"""A lock per conversation that dies with its process.

Locks only schedule. What keeps two drivers from both acting is the epoch that each commit checks.
`runtime/drivers.py` explains how callers use them.
"""

import contextlib
import hashlib
import threading
from collections import deque
from collections.abc import AsyncIterator

import sqlalchemy as sa

from toolrail.core.backoff import LOOK_AGAIN
from toolrail.journal.db.database import Database
from toolrail.journal.db.file_locks import FileLocks, file_locks
from toolrail.journal.db.forks import after_fork


class AdvisoryLocks:
    """All on one connection, so that a thousand runs do not need a thousand of them."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._connection: sa.Connection | None = None
        self._held: set[int] = set()
        self._guard = threading.Lock()

    def acquire(self, key: int) -> bool:
        with self._guard:
            try:
                acquired = self._call("pg_try_advisory_lock", key)
            except sa.exc.DBAPIError:
                acquired = self._call("pg_try_advisory_lock", key)  # the server may have restarted since
            if acquired:
                self._held.add(key)
            return acquired

    def release(self, key: int) -> None:
        # A lost connection has released its locks already.
        with self._guard, contextlib.suppress(sa.exc.DBAPIError):
            if key in self._held:
                self._held.remove(key)
                self._call("pg_advisory_unlock", key)

    def close(self) -> None:
        with self._guard:
            if not self._held:
                self._disconnect()

    def _call(self, function: str, key: int) -> bool:
        if self._connection is None:
            self._connection = (
                self._database.engine().connect().execution_options(isolation_level="AUTOCOMMIT")
            )
        try:
            return bool(self._connection.exec_driver_sql(f"SELECT {function}(%s)", (key,)).scalar())
        except sa.exc.DBAPIError:
            self._disconnect()
            raise

    def _disconnect(self) -> None:
        if self._connection is not None:
            self._connection.invalidate()
            self._connection.close()
        self._connection = None
        self._held.clear()


_inherited: list[AdvisoryLocks] = []  # collecting one would disturb the parent's connection


class Locks:
    """A journal's locks. It serves this process's waiters in order, whichever event loop they are on."""

    die_with_process = True

    def __init__(self, database: Database) -> None:
        self._database = database
        self._advisory: AdvisoryLocks | None = None
        self._start_afresh()
        after_fork(self._start_afresh)

    def _start_afresh(self) -> None:
        if self._advisory:
            _inherited.append(self._advisory)
        self._advisory = AdvisoryLocks(self._database) if self._database.postgres else None
        self._queues: dict[str, deque[object]] = {}
        self._guard = threading.Lock()

    @contextlib.asynccontextmanager
    async def ticket(self, conversation: str) -> AsyncIterator["Ticket"]:
        """A place in the queue. Leaving the block gives up the place, and the lock if it was acquired."""
        ticket = Ticket(self, conversation)
        with self._guard:
            queue = self._queues.setdefault(conversation, deque())
            queue.append(ticket)
        try:
            yield ticket
        finally:
            try:
                if ticket.held and self._advisory:
                    await self._database.run(self._release, ticket)
                elif ticket.held:
                    self._release(ticket)
            finally:
                with self._guard:
                    queue.remove(ticket)
                    if not queue:
                        del self._queues[conversation]

    async def is_taken(self, name: str) -> bool:
        """Whether a live process holds this lock, or waits for it here."""
        async with self.ticket(name) as ticket:
            return not await ticket.try_acquire()

    async def try_acquire(self, ticket: "Ticket") -> None:
        if self._queues[ticket.conversation][0] is not ticket:
            return
        if self._advisory or not self._database.is_ready:
            await self._database.run(self._open_and_acquire, ticket)
        else:  # a file lock never waits
            self._acquire(ticket)

    def close(self) -> None:
        if self._advisory:
            self._advisory.close()

    def _open_and_acquire(self, ticket: "Ticket") -> None:
        self._database.engine()
        self._acquire(ticket)

    def _acquire(self, ticket: "Ticket") -> None:
        locks = self._between_processes()
        with self._database.errors("locked"):
            ticket.held = locks is None or locks.acquire(ticket.key)

    def _release(self, ticket: "Ticket") -> None:
        if locks := self._between_processes():
            locks.release(ticket.key)

    def _between_processes(self) -> FileLocks | AdvisoryLocks | None:
        path = self._database.path
        if path is None:
            return self._advisory
        return file_locks(path)


class NoLocks(Locks):
    """For a worker, where Temporal decides whose turn it is."""

    die_with_process = False

    async def try_acquire(self, ticket: "Ticket") -> None:
        ticket.held = True

    def _release(self, ticket: "Ticket") -> None:
        """Nothing was locked."""


def key_of(name: str) -> int:
    return int.from_bytes(hashlib.sha256(name.encode(errors="replace")).digest()[:8]) >> 2


class Ticket:
    """A place in the queue for a conversation's lock."""

    def __init__(self, locks: Locks, conversation: str) -> None:
        self._locks = locks
        self.conversation = conversation
        self.key = key_of(conversation)
        self.held = False

    async def try_acquire(self) -> bool:
        await self._locks.try_acquire(self)
        return self.held

    async def acquire(self) -> None:
        if not self.held:
            await LOOK_AGAIN.until(self.try_acquire)

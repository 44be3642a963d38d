"""Connections to SQLite: their settings, and the lock that keeps commits and checkpoints apart.

Before 3.51.3, SQLite can damage a file if one connection commits while another checkpoints the write-ahead
log (its "WAL-reset bug"). Its own locks allow that, so whoever writes holds `write_lock` as well:

| A checkpoint | Is kept from another connection's commit by |
|---|---|
| The automatic one | `write_lock`, since it runs inside the COMMIT that has filled the log |
| The one in `rewrite` | `write_lock` |
| The one at a connection's close | SQLite, which makes it only with the file locked against all others |

Reading never checkpoints, and takes no lock.
"""

import contextlib
import os
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from toolrail.core.backoff import LOOK_AGAIN, Backoff
from toolrail.errors import SetupError
from toolrail.journal.db.file_locks import file_locks

_WRITE_KEY = 1 << 62  # the first byte that `locks.key_of` never gives
_AFTER_A_COMMIT = Backoff.doubling(0.0005, 0.01)

MOUNTS = Path("/proc/self/mountinfo")
_OVER_A_NETWORK = {"nfs", "nfs4", "cifs", "smb3", "ceph", "glusterfs", "lustre", "sshfs", "gcsfuse", "s3fs"}


def open_engine(url: sa.URL, *, patience: float) -> sa.Engine:
    """Makes the file if it is missing. `patience` is how many seconds a statement waits for a lock."""
    if url.database:
        Path(url.database).parent.mkdir(parents=True, exist_ok=True)
        _require_local_disk(Path(url.database))
        # Closing any descriptor of a file drops the process's locks on it, so never open one that exists.
        with contextlib.suppress(FileExistsError):
            os.close(os.open(url.database, os.O_CREAT | os.O_EXCL, 0o600))
    # A database in memory lives in one connection, which its users take in turns.
    size = {} if url.database else {"pool_size": 1, "max_overflow": 0}
    engine = sa.create_engine(
        url,
        poolclass=sa.QueuePool,
        connect_args={"isolation_level": None, "check_same_thread": False, "timeout": patience},
        hide_parameters=True,
        **size,
    )
    sa.event.listen(engine, "connect", lambda connection, _: connection.execute("PRAGMA synchronous=FULL"))
    return engine


def _require_local_disk(path: Path) -> None:
    """The write-ahead log's index is shared memory, so two hosts would overwrite each other's commits."""
    if not MOUNTS.exists():  # only Linux has it
        return
    device = path.parent.stat().st_dev
    for mount in MOUNTS.read_text(errors="replace").splitlines():
        about, _, source = mount.partition(" - ")
        kind = source.partition(" ")[0].removeprefix("fuse.")
        if about.split()[2] == f"{os.major(device)}:{os.minor(device)}" and kind in _OVER_A_NETWORK:
            raise SetupError(
                f"The journal at {path} is on a network file system ({kind}), where SQLite can lose commits. "
                "Move it to a local disk, with its -wal file if it has one, or use PostgreSQL."
            )


@contextlib.contextmanager
def write_lock(connection: sa.Connection, path: Path, patience: float) -> Iterator[None]:
    """Keeps every other writer of this journal out, in any process. Commit before leaving the block."""
    locks, deadline = file_locks(path), time.monotonic() + patience
    must_wait = not locks.acquire(_WRITE_KEY)
    if must_wait and not _AFTER_A_COMMIT.block_until(lambda: locks.acquire(_WRITE_KEY), patience):
        raise sqlite3.OperationalError("database is locked")
    with contextlib.ExitStack() as afterwards:
        afterwards.callback(locks.release, _WRITE_KEY)
        if must_wait:  # another program may hold SQLite's own lock, and both waits count as one
            driver = connection.connection.dbapi_connection
            _set_patience(driver, deadline - time.monotonic())
            afterwards.callback(_set_patience, driver, patience)
        yield


def _set_patience(driver: Any, seconds: float) -> None:
    with contextlib.suppress(sqlite3.ProgrammingError):  # an error has closed the connection
        driver.execute(f"PRAGMA busy_timeout={round(seconds * 1000)}")


def switch_to_wal(connection: sa.Connection, patience: float) -> None:
    """Turns the write-ahead log on. SQLite does not wait for the lock that this needs."""

    def switch() -> bool:
        try:
            connection.exec_driver_sql("PRAGMA journal_mode=WAL")
        except sa.exc.OperationalError as error:
            if "locked" not in str(error.orig):
                raise
            return False
        return True

    if not LOOK_AGAIN.block_until(switch, patience):
        raise sqlite3.OperationalError("database is locked")


def rewrite(connection: sa.Connection) -> bool:
    """Clears free pages and the write-ahead log of old text. False if a reader keeps the log in use."""
    connection.exec_driver_sql("VACUUM")
    busy, _, _ = connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()
    return not busy

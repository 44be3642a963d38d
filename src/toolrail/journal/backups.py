"""Copies a SQLite journal to a backup, and back. A kill leaves either the old file or the whole new one."""

import contextlib
import os
import shutil
import sqlite3
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from toolrail.errors import ConflictError, JournalError, SetupError
from toolrail.journal.db import schema
from toolrail.journal.db.commits import RESTORED_TO
from toolrail.journal.db.database import BUSY_SECONDS, Database, upgrade
from toolrail.journal.journal import Journal
from toolrail.journal.ledger import restores


def back_up(db: str | None, target: Path) -> Path:
    """Writes a copy to a new file, or into a folder, and returns its path. It needs no key."""
    journal = _file_of(db, "Back it up with `pg_dump --format=custom`, or by continuous archiving.")
    if target.is_dir():
        target /= f"{journal.stem}-{_now()}.db"
    if target.exists():
        raise ConflictError(f"{target} exists. Name a new file, or a folder.")
    with _scratch_beside(target) as copy:
        _copy(journal, copy)
        with _connected(copy) as connection:
            # An older release would never remove the mark.
            if connection.execute("SELECT * FROM toolrail_version").fetchall() == [(schema.HEAD,)]:
                mark = "INSERT OR REPLACE INTO toolrail_keys (name, value) VALUES (?, ?)"
                connection.execute(mark, (RESTORED_TO, restores.BACKUP))
        _move(copy, target)
    return target


def restore(db: str | None, backup: Path) -> Path | None:
    """Puts a backup in the journal's place, and returns where the file that was there is kept."""
    journal = _file_of(db, "Use pg_restore, and then `toolrail restore --in-place`.")
    if backup.resolve() == journal:
        raise SetupError(f"{backup} is the journal itself. If you have put it there, use --in-place.")
    _require_unused(journal)
    with _scratch_beside(journal) as copy:
        _copy(backup, copy)
        try:
            upgrade(str(copy))
            declare_restored(str(copy))
        except (JournalError, SetupError) as error:
            raise type(error)(str(error).replace(str(copy), str(backup))) from None
        _require_unused(journal)
        kept = _set_aside(journal)
        _move(copy, journal)
    return kept


def declare_restored(db: str | None) -> None:
    """For a journal that was put back by other means."""
    with contextlib.closing(Journal(db)) as journal:
        restores.declare(journal._database)


def _file_of(db: str | None, advice: str) -> Path:
    database = Database(db, create=False)
    if database.path is None:
        raise SetupError(f"The journal at {database.name} is no file. {advice if database.postgres else ''}")
    return database.path


def _now() -> str:
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}"[:-3]


@contextlib.contextmanager
def _scratch_beside(path: Path) -> Iterator[Path]:
    """A file on the same disk, in a folder that also takes what SQLite puts beside it."""
    folder = path.resolve().with_name(f".{path.name}-partial")
    shutil.rmtree(folder, ignore_errors=True)  # a kill has left it
    folder.mkdir(mode=0o700, parents=True)
    try:
        (folder / path.name).touch(mode=0o600)
        yield folder / path.name
    finally:
        shutil.rmtree(folder)


def _connected(path: Path, patience: float = BUSY_SECONDS) -> contextlib.closing[sqlite3.Connection]:
    address = f"{path.resolve().as_uri()}?mode=rw"  # which makes no file, and falls back to reading
    return contextlib.closing(sqlite3.connect(address, patience, isolation_level=None, uri=True))


def _copy(source: Path, target: Path) -> None:
    """Takes one consistent state, with the write-ahead log, while others go on writing."""
    if not source.is_file():
        raise JournalError(f"There is no journal at {source}.")
    try:
        with _connected(source) as original, _connected(target) as copy:
            original.execute("SELECT * FROM toolrail_version").fetchall()
            original.backup(copy)
            copy.execute("PRAGMA journal_mode=WAL")
            [(finding,), *_] = copy.execute("PRAGMA quick_check").fetchall()
    except sqlite3.Error as error:
        finding = str(error)
    if finding != "ok":
        raise JournalError(f"{source} cannot be copied as a journal, so nothing has changed: {finding}.")


def _require_unused(journal: Path) -> None:
    """Each open connection holds a shared lock. A file that is missing or damaged is of use to nobody."""
    try:
        with _connected(journal, patience=1) as connection:
            connection.executescript("PRAGMA locking_mode=EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT")
    except sqlite3.Error as error:
        if error.sqlite_errorname.startswith("SQLITE_BUSY"):
            raise ConflictError(f"{journal} is in use. Stop every process that has it open.") from None


def _set_aside(journal: Path) -> Path | None:
    """The file gets a second name, so that a service never finds the place empty and starts afresh."""
    kept = journal.with_name(f"{journal.name}.replaced-{_now()}")
    if journal.exists():
        os.link(journal, kept)
    for suffix in ("-wal", "-shm"):  # SQLite would apply an old log to the new file
        with contextlib.suppress(FileNotFoundError):
            Path(f"{journal}{suffix}").rename(f"{kept}{suffix}")
    return kept if kept.exists() else None


def _move(source: Path, target: Path) -> None:
    """SQLite has flushed the file's content, and this flushes its new name."""
    source.replace(target)
    folder = os.open(target.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)

"""No checkpoint of a SQLite journal overlaps another connection's commit, in any process.

Who commits or checkpoints just now is read from SQLite's own locks, which are bytes of the `-shm` file. The
test's process asks only while it has no connection, since closing that file would drop its locks.
"""

import contextlib
import fcntl
import os
import signal
import sqlite3
import struct
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.database import database_of
from tests.processes.shop import PATIENCE
from toolrail import Agent, Journal, JournalError
from toolrail.journal.db import database
from toolrail.journal.db.database import upgrade

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's record of a lock")

COMMITTING, CHECKPOINTING = 120, 121

OTHER_PROCESS = """
import os, sys
from toolrail import Journal

journal = Journal(sys.argv[1])
database = journal._database
database.engine()
if os.fork() == 0:  # a child that outlives it must not keep its locks
    os.read(0, 1)
    os._exit(0)
while True:
    with database.writing() as connection:
        connection.exec_driver_sql("REPLACE INTO filler VALUES (1, randomblob(1500000))")
    if sys.argv[2] == "erases":
        journal.erase(user="nobody")
"""


@pytest.fixture
def path(scripted, sqlite_db, monkeypatch):
    """A journal with a conversation that is not indexed yet. Nobody has it open."""
    agent, _ = scripted(["Hi."])
    agent.run_sync("zebra", conversation="c")
    agent.journal.close()
    run_sql(sqlite_db, "CREATE TABLE filler (id INTEGER PRIMARY KEY, bytes)")
    monkeypatch.setattr(database, "BUSY_SECONDS", 0.2)
    return sqlite_db


def run_sql(path, statement):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None, timeout=0)) as connection:
        return connection.execute(statement).fetchall()


def holders(path):
    """Which of SQLite's two locks another process holds."""

    def is_held(file, byte):
        asked = struct.pack("hhqqi", fcntl.F_WRLCK, 0, byte, 1, 0)
        return struct.unpack("hhqqi", fcntl.fcntl(file, fcntl.F_GETLK, asked))[0] != fcntl.F_UNLCK

    with contextlib.suppress(FileNotFoundError), Path(f"{path}-shm").open("rb") as file:
        return {byte for byte in (COMMITTING, CHECKPOINTING) if is_held(file, byte)}
    return set()


@contextlib.contextmanager
def frozen(path, work, holding):
    """Another process that writes, stopped at a moment when it holds just these of SQLite's locks."""
    with subprocess.Popen([sys.executable, "-c", OTHER_PROCESS, path, work], stdin=subprocess.PIPE) as other:
        try:
            deadline = time.monotonic() + PATIENCE
            while True:
                assert time.monotonic() < deadline and other.poll() is None
                time.sleep(0.0005)
                if holders(path) == holding and wal_size(path):
                    other.send_signal(signal.SIGSTOP)
                    os.waitpid(other.pid, os.WUNTRACED)
                    if holders(path) == holding:
                        break
                    other.send_signal(signal.SIGCONT)
            yield other
        finally:
            other.kill()


def wal_size(path):
    """A connection also takes both locks while it opens the log, which is empty then."""
    with contextlib.suppress(FileNotFoundError):
        return Path(f"{path}-wal").stat().st_size
    return 0


def contents(path):
    return [Path(path + suffix).read_bytes() for suffix in ("", "-wal")]


def sends(path):
    with contextlib.closing((agent := Agent("support", db=path)).journal):
        agent.take_over_sync("c", by="rita")


def searches(path):
    with contextlib.closing(Journal(path)) as journal:
        assert [found.id for found in journal.conversations(containing="zebra")] == ["c"]


def rewrites_the_file(path):
    with contextlib.closing(Journal(path)) as journal:
        journal.erase(user="nobody")


def first_uses_a_key(path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TOOLRAIL_KEY", "k" * 32)
        with contextlib.closing(Journal(path, create=True)) as journal:
            journal.calls()


def migrates(path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("toolrail.journal.db.schema.HEAD", "9999")
        patch.setattr(
            "toolrail.journal.db.schema.migrate", lambda it: it.exec_driver_sql("DELETE FROM filler")
        )
        upgrade(path)


WRITES = [sends, searches, rewrites_the_file, migrates, first_uses_a_key]


@pytest.mark.parametrize(
    ("work", "holding"),
    [("commits", {CHECKPOINTING}), ("erases", {CHECKPOINTING, COMMITTING}), ("commits", {COMMITTING})],
    ids=["an automatic checkpoint", "the checkpoint after VACUUM", "a commit"],
)
def test_nothing_commits_or_checkpoints_until_another_process_has_finished_or_died(path, work, holding):
    with frozen(path, work, holding) as other:
        before = contents(path)
        for write in WRITES:
            with pytest.raises(JournalError, match="database is locked"):
                write(path)
        with contextlib.closing(Journal(path)) as reader:  # its close could checkpoint too
            assert reader.messages("c")[0].text == "zebra"
        assert contents(path) == before

        other.kill()
        other.wait()
        for write in WRITES:
            write(path)
    assert run_sql(path, "PRAGMA integrity_check") == [("ok",)]


def test_sqlite_alone_would_commit_during_a_checkpoint(path):
    with frozen(path, "commits", {CHECKPOINTING}):
        run_sql(path, "INSERT INTO filler VALUES (2, 'overlap')")
        assert holders(path) == {CHECKPOINTING}
        assert run_sql(path, "SELECT bytes FROM filler WHERE id = 2") == [("overlap",)]


def test_threads_of_one_process_exclude_each_other_too(path):
    with contextlib.closing(Journal(path)) as journal, ThreadPoolExecutor() as threads:
        with database_of(journal).outside_transaction(), pytest.raises(JournalError, match="is locked"):
            threads.submit(searches, path).result()
        threads.submit(searches, path).result()


def test_a_writer_that_has_waited_for_ours_waits_that_much_less_for_sqlites(path, monkeypatch):
    def busy_timeout(block):
        with block() as connection:
            return connection.exec_driver_sql("PRAGMA busy_timeout").scalar()

    monkeypatch.setattr(database, "BUSY_SECONDS", 30)
    first, second = (database_of(Journal(path)) for _ in range(2))
    second.engine()
    with ThreadPoolExecutor() as threads:
        with first.outside_transaction():
            waiting = threads.submit(busy_timeout, second.writing)
            time.sleep(0.5)
        assert waiting.result() < 30_000 == busy_timeout(second.reading)

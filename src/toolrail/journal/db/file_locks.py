"""Locks between the processes that share a SQLite journal: one byte each of a file beside it."""

import fcntl
import os
import threading
from pathlib import Path


class FileLocks:
    """The locks that this process holds in one file. They end with the process, and a fork inherits none.

    The system holds them per process, and drops them all when any descriptor of the file closes. So a process
    has one instance for each file, from `file_locks`, which also keeps its threads apart.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor = -1  # open only while a lock is held
        self._held: set[int] = set()
        self._guard = threading.Lock()

    def acquire(self, key: int) -> bool:
        """Takes a lock if it is free, and never waits."""
        with self._guard:
            if key in self._held:
                return False
            if not self._held:
                self._descriptor = os.open(self._path, os.O_CREAT | os.O_RDWR, 0o600)
            try:
                fcntl.lockf(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, key)
                self._held.add(key)
            except (BlockingIOError, PermissionError):
                return False
            finally:
                self._close_if_unused()
            return True

    def release(self, key: int) -> None:
        with self._guard:
            self._held.remove(key)
            fcntl.lockf(self._descriptor, fcntl.LOCK_UN, 1, key)
            self._close_if_unused()

    def _close_if_unused(self) -> None:
        if not self._held:
            os.close(self._descriptor)


_by_journal: dict[Path, FileLocks] = {}
os.register_at_fork(after_in_child=_by_journal.clear)


def file_locks(journal: Path) -> FileLocks:
    return _by_journal.get(journal) or _by_journal.setdefault(journal, FileLocks(Path(f"{journal}-lock")))

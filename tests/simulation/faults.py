"""The faults that a story has set up, and the points at which they strike."""

import contextlib
from collections import deque
from unittest import mock

from tests.simulation.ledger import now
from tests.simulation.machine import current_process, is_dead
from toolrail.journal.db.database import Database


class Faults:
    """Each queue says what happens the next times that its part is used. An empty one means health."""

    def __init__(self):
        self.api = deque()
        self.guard = deque()
        self.bank = deque()
        self.commit = deque()
        self.verify = deque()
        self.receiver = deque()
        self.deliveries_failed = 0
        self.struck = set()
        """The parts that have failed so far, which excuses their errors."""
        self.longest_delay = 0
        """The most seconds that a commit may have come after its checks."""
        self._planned = []
        self._points = 0
        self._journal_back_at = 0

    def stop(self):
        for waiting in (
            self.api,
            self.guard,
            self.bank,
            self.commit,
            self.verify,
            self.receiver,
            self._planned,
        ):
            waiting.clear()
        self._journal_back_at = 0

    def plan(self, after, strike):
        """Calls `strike` once so many more points have been passed."""
        self._planned.append((self._points + after, strike))

    def pass_point(self):
        """A point lies on each side of a commit and of an effect, and in each request."""
        if current_process.get() is None or is_dead():
            return
        for when, strike in self._planned:
            if when == self._points:
                strike()
        self._points += 1

    def kill_this_process(self):
        current_process.get().kill()

    def take_journal_down(self, seconds):
        self.struck.add("journal")
        self.longest_delay += 2 * seconds
        self._journal_back_at = now() + seconds

    @contextlib.contextmanager
    def in_the_journal(self):
        """Makes transactions fail: before their commit, or after it, when only the answer is lost."""
        reading, writing = Database.reading, Database.writing

        @contextlib.contextmanager
        def faulty_reading(database):
            self._reach(database)
            with reading(database) as connection:
                yield connection

        @contextlib.contextmanager
        def faulty_writing(database):
            self._reach(database)
            with writing(database) as connection:
                yield connection
                self.pass_point()
                self._reach(database)
            self.pass_point()
            self._reach(database)

        with mock.patch.multiple(Database, reading=faulty_reading, writing=faulty_writing):
            yield

    def _reach(self, database):
        """The judge belongs to no process, and can always read."""
        if current_process.get() and (is_dead() or now() < self._journal_back_at):
            with database.errors("reached"):
                raise OSError("the disk is gone")


def next_of(queue, otherwise=None):
    return queue.popleft() if queue else otherwise

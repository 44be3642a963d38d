"""Real processes that start quickly, as they are forked from a server that has done the imports."""

import asyncio
import contextlib
import inspect
import itertools
import multiprocessing
import os
import signal
import traceback

from tests.processes.shop import PATIENCE, checkpoints, reach
from toolrail.journal.db.database import Database

context = multiprocessing.get_context("forkserver")
context.set_forkserver_preload(["tests.processes.preload"])


class Child:
    """Runs `work(*arguments)`, which may be async."""

    def __init__(self, work, *arguments):
        self._answers, answer = context.Pipe(duplex=False)
        self._process = context.Process(target=_main, args=(answer, work, arguments))
        self._process.start()
        answer.close()

    def result(self):
        """Raises what the child raised."""
        value = self._finish()
        assert self._process.exitcode == 0
        return value

    def was_killed(self):
        self._finish()
        return self._process.exitcode == -signal.SIGKILL

    def send(self, number):
        if self.alive:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._process.pid, number)

    @property
    def alive(self):
        return self._process.is_alive()

    def _finish(self):
        assert self._answers.poll(PATIENCE), "the child hangs"
        value = error = None
        with self._answers, contextlib.suppress(EOFError):
            value, error = self._answers.recv()
        self._process.join(PATIENCE)
        if error:
            raise error
        return value


def _main(answer, work, arguments):
    _announce_commits()
    try:
        value = work(*arguments)
        answer.send((asyncio.run(value) if inspect.iscoroutine(value) else value, None))
    except Exception as error:
        error.add_note(traceback.format_exc())
        answer.send((None, error))


def _announce_commits():
    writing, numbers = Database.writing, itertools.count(1)

    @contextlib.contextmanager
    def announced(database):
        with writing(database) as connection:
            yield connection
            number = next(numbers)
            reach(f"before commit {number}")
        reach(f"after commit {number}")

    Database.writing = announced


def at(point, action):
    """In a child: does `action` the first time that it passes `point`."""
    actions = {point: action}
    checkpoints.append(lambda reached: actions.pop(reached, lambda: None)())


def die():
    os.kill(os.getpid(), signal.SIGKILL)

"""What a story runs on: one thread, a virtual clock, seeded ids, and processes that can die.

Only these are replaced. The agent, the SDK, FakeClaude's rules and the database are the real ones.
"""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import itertools
import random
import selectors
from functools import partial
from unittest import mock

from toolrail.journal.db.database import Database

EPOCH = 1_800_000_000.0
THREAD_SECONDS = 0.001
"""How long work on another thread takes, so that other tasks get in between."""
MAX_ROUNDS = 100_000
"""Of the event loop. A story that takes more is going round in circles."""

current_process = contextvars.ContextVar("current_process", default=None)


class Process:
    """The tasks of one operating system process. Once it is dead, nothing outside hears from them."""

    def __init__(self):
        self.alive = True
        self.tasks = set()

    def start(self, work):
        context = contextvars.copy_context()
        context.run(current_process.set, self)
        return asyncio.get_running_loop().create_task(work, context=context)

    def kill(self):
        self.alive = False
        self._unwind()

    def _unwind(self):
        """Its tasks are cancelled until they are gone, which frees their locks as the system would."""
        for task in list(self.tasks):
            task.cancel()
        if self.tasks:
            asyncio.get_running_loop().call_later(THREAD_SECONDS, self._unwind)


def is_dead():
    """Whether the calling code belongs to a process that was killed."""
    process = current_process.get()
    return process is not None and not process.alive


class _Task(asyncio.Task):
    """Hashes by its number, so that a set of tasks has the same order each time."""

    def __init__(self, number, work, **options):
        self._number = number
        super().__init__(work, **options)

    def __hash__(self):
        return self._number


class _Skipping(selectors.SelectSelector):
    """Moves the clock on, where a real selector would wait."""

    now = 0.0
    rounds = 0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits, and no timer is set"
        self.rounds += 1
        assert self.rounds % MAX_ROUNDS, "the story does not end"
        self.now += timeout
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    """An event loop that never waits and starts no thread."""

    def __init__(self):
        self._skipping = _Skipping()
        super().__init__(self._skipping)
        self._clock_resolution = 1e-6  # or a timer could be too near for a float to reach
        self._numbers = itertools.count()

    def _write_to_self(self):
        """There is no other thread to wake it."""

    def time(self):
        return self._skipping.now

    def create_task(self, work, *, context=None, **options):
        task = _Task(next(self._numbers), work, loop=self, context=context)
        if process := (context or contextvars.copy_context()).get(current_process):
            process.tasks.add(task)
            task.add_done_callback(process.tasks.discard)
        return task

    def submit(self, work, *arguments):
        """Takes the place of every thread pool."""
        future = concurrent.futures.Future()

        def run():
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(work(*arguments))
                except Exception as error:
                    future.set_exception(error)

        self.call_later(THREAD_SECONDS, run)
        return future

    def run_in_executor(self, executor, work, *arguments):
        return asyncio.wrap_future(self.submit(work, *arguments))


_engines = {}
_new_engine = Database._sqlite_engine


def _shared_engine(database):
    """One for each file, since compiling every statement anew would be a fifth of a story's cost."""
    if database.path not in _engines:
        _engines.clear()
        _engines[database.path] = _new_engine(database)
    return _engines[database.path]


def run_virtually(main):
    """Runs `main()` on a fresh machine. The same `main` always takes the same course."""
    loop = VirtualLoop()
    chance, ticks = random.Random(0), itertools.count()
    replaced = {
        "time.time": lambda: EPOCH + loop.time(),
        "time.time_ns": lambda: int((EPOCH + loop.time()) * 1e9) + 1000 * next(ticks),
        "time.monotonic": loop.time,
        "concurrent.futures.ThreadPoolExecutor.submit": loop.submit,
        "os.urandom": chance.randbytes,
        "random.uniform": chance.uniform,
        "toolrail.testing.fake.cache.monotonic": loop.time,
        "toolrail.journal.log.checkpoints.EVERY": 20,  # so that short stories have checkpoints too
        "toolrail.tools.threads.start": loop.call_soon,
        "toolrail.runtime.background.submit": partial(asyncio.run_coroutine_threadsafe, loop=loop),
        "toolrail.journal.db.database.Database._sqlite_engine": _shared_engine,
    }
    with contextlib.ExitStack() as patches:
        for name, value in replaced.items():
            patches.enter_context(mock.patch(name, value))
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            return runner.run(main())

"""The scripted API and the contestants, each in a process of its own."""

import asyncio
import gc
import itertools
import multiprocessing
import os
import sqlite3
import tempfile
import time
import uuid
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import sqlalchemy as sa

from benchmarks import contestants, script, shop
from toolrail.testing import FakeClaude

SPAWN = multiprocessing.get_context("spawn")


@contextmanager
def child(target, *arguments):
    """Runs `target(pipe, *arguments)`, which should end when it receives None. Gives the other end."""
    ours, theirs = SPAWN.Pipe()
    process = SPAWN.Process(target=target, args=(theirs, *arguments), daemon=True)
    process.start()
    theirs.close()
    try:
        yield ours
        if process.is_alive():
            ours.send(None)
        process.join(10)
    finally:
        process.kill()
        process.join()


class Api:
    def __init__(self, pipe):
        self._pipe = pipe
        self.url = pipe.recv()

    def requests(self):
        """How many it has answered."""
        self._pipe.send("count")
        return self._pipe.recv()


@contextmanager
def scripted_api(play=script.play):
    with child(_serve, play) as pipe:
        yield Api(pipe)


def _serve(pipe, play):
    answered = 0

    def counted(request):
        nonlocal answered
        answered += 1
        return play(request)

    with FakeClaude(counted, record=False, check=False).serve() as url:
        pipe.send(url)
        while pipe.recv():
            pipe.send(answered)


class Contestant:
    """A long-lived process that holds conversations when asked to."""

    def __init__(self, name, pipe, api, folder):
        self.name, self._pipe, self._api, self._folder = name, pipe, api, folder

    def cpu(self, turns, *, conversations=1, runs=1):
        """Milliseconds per turn, over conversations of `turns` turns that are split into `runs` runs."""
        before = self._api.requests()
        self._pipe.send((conversations, runs, turns // runs))
        seconds, calls = self._pipe.recv()
        did = self._api.requests() - before, calls
        due = conversations * turns, conversations * (turns - runs) * 2
        if did != due:
            raise RuntimeError(f"{self.name} made {did} requests and calls, but the work is {due}.")
        return seconds * 1000 / (conversations * turns)

    def stored(self):
        """Bytes on disk, with any write-ahead log folded in."""
        for path in self._folder.glob("*.db"):
            with closing(sqlite3.connect(path, timeout=30)) as connection:
                connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        return sum(path.stat().st_size for path in self._folder.glob("*.db"))


@contextmanager
def field(names, *, longest):
    """The named contestants, warmed up, against one API."""
    with ExitStack() as stack:
        api, entered = stack.enter_context(scripted_api()), []
        for name in names:
            folder = stack.enter_context(scratch())
            pipe = stack.enter_context(child(_compete, name, api.url, folder, longest))
            entered.append(Contestant(name, pipe, api, folder))
        for contestant in entered:
            contestant.cpu(10, conversations=3)
        yield entered


@contextmanager
def postgres():
    """A new database on the server that TOOLRAIL_TEST_POSTGRES names."""
    url = sa.make_url(os.environ["TOOLRAIL_TEST_POSTGRES"]).set(drivername="postgresql+psycopg")
    server = sa.create_engine(url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)
    name = f"bench_{uuid.uuid4().hex}"
    with server.connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}")
        try:
            yield url.set(database=name).render_as_string(hide_password=False)
        finally:
            connection.exec_driver_sql(f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def scratch():
    # /tmp is often held in memory, where a sync costs nothing.
    with tempfile.TemporaryDirectory(prefix="toolrail-bench-", dir="/var/tmp") as folder:
        yield Path(folder)


def _compete(pipe, name, url, folder, longest):
    async def work():
        numbers = itertools.count()
        async with contestants.enter(name, url, folder, longest) as converse:
            while job := await asyncio.to_thread(pipe.recv):
                conversations, runs, turns = job
                shop.calls.clear()
                gc.collect()
                started = time.process_time()  # of all threads, user and system
                for number in itertools.islice(numbers, conversations):
                    await converse(number, runs, turns)
                pipe.send((time.process_time() - started, shop.calls.total()))

    asyncio.run(work())

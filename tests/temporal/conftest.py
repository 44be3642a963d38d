import asyncio
import contextlib
import os
import sys
import uuid
from pathlib import Path

import pytest

from tests.temporal import shop as shop_app
from toolrail.internals import host
from toolrail.temporal.scheduler import Scheduler
from toolrail.temporal.worker import work
from toolrail.temporal.workers import Workers


@pytest.fixture(scope="session")
def temporal(unavailable):
    return os.environ.get("TOOLRAIL_TEST_TEMPORAL") or unavailable(
        "TOOLRAIL_TEST_TEMPORAL does not name a Temporal server (host:port)"
    )


class Shop:
    """A sender, and the workers that a test starts. The agent's name gives it a task queue of its own."""

    def __init__(self, address, db, folder, stack):
        self.address, self.db, self.folder, self.stack = address, db, folder, stack
        self.name = f"shop-{uuid.uuid4().hex}"
        self.agent = self.new_agent()
        self.runtime = host(self.agent)
        self.hold = folder / "hold"

    def new_agent(self, **settings):
        agent = shop_app.make(self.name, self.folder, db=self.db, **settings)
        self.stack.push_async_callback(agent.aclose)
        return agent

    async def connect(self):
        self.scheduler = await Scheduler.connect(self.address, [self.agent], None)
        self.workers = await Workers.connect(self.address, [self.agent])
        self.stack.push_async_callback(self.workers.aclose)

    def worker(self, fake, **settings):
        """In this process. Returns the function that stops it."""
        stop = asyncio.Event()
        agent = self.new_agent(client=fake.client(), **settings)
        task = asyncio.create_task(work(self.scheduler, [agent], stop, 100))

        async def end():
            stop.set()
            await task

        self.stack.push_async_callback(end)
        return end

    async def process(self, api, **environment):
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "toolrail", "worker", f"{Path(shop_app.__file__)}:agent"),
            *("--temporal", self.address, "--db", self.db),
            env=os.environ
            | {"ANTHROPIC_BASE_URL": api, "ANTHROPIC_API_KEY": "fake"}
            | {"SHOP_NAME": self.name, "SHOP_FOLDER": str(self.folder), **environment},
            stderr=asyncio.subprocess.PIPE,
        )

        async def end():
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            print((await process.communicate())[1].decode())

        self.stack.push_async_callback(end)
        assert b"Working for" in await process.stderr.readline()
        return process

    async def send(self, text, on_event=None, **options):
        return await self.workers.send(self.agent, await self.runtime.message(text, **options), on_event)

    async def decide(self, id, verdict):
        decided = await self.runtime.decide(id, verdict, by="ops")
        return await self.workers.carry_out(self.agent, decided.conversation, decided.call_id)

    def refunds(self):
        """Pairs of a process id and an order."""
        ledger = self.folder / "refunds"
        lines = ledger.read_text().splitlines() if ledger.exists() else []
        return [(int(pid), order) for pid, order in map(str.split, lines)]

    def workflow(self, conversation):
        number = self.runtime.store.top_number(conversation)
        return self.scheduler.client.get_workflow_handle(self.scheduler.workflow_id(self.name, number))


@pytest.fixture
async def shop(temporal, postgres_db, tmp_path):
    async with contextlib.AsyncExitStack() as stack:
        shop = Shop(temporal, postgres_db, tmp_path, stack)
        await shop.connect()
        yield shop
        shop.hold.unlink(missing_ok=True)

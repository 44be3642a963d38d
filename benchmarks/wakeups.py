"""How long a decision that is stored elsewhere waits for its call to start. It needs PostgreSQL."""

import asyncio
import os
import random
import time
from contextlib import aclosing, closing
from functools import partial
from statistics import median
from unittest.mock import patch

from benchmarks import processes, report
from toolrail import Agent, Journal, tool
from toolrail.internals import host
from toolrail.journal.store import Store
from toolrail.runtime.sweeper import SWEEP_SECONDS, Sweeper
from toolrail.testing import Call, FakeClaude


def add_options(parser):
    parser.add_argument("--decisions", type=int, default=21, help="for each figure")


async def _waits(db, count):
    started = asyncio.Queue()

    @tool(effect="write", approval=True, rate="1000/second")
    async def refund() -> str:
        """Refunds."""
        started.put_nowait(time.perf_counter())
        return "paid"

    claude = FakeClaude(lambda request: Call("refund") if len(request["messages"]) == 1 else "Noted.")
    async with Agent("support", tools=[refund], client=claude.client(), db=db) as agent:
        asked = [(await agent.run("Refund")).approvals[0] for _ in range(count)]
        runtime, waits = host(agent), []
        with closing(Journal(db)) as elsewhere:
            async with aclosing(Sweeper(runtime.due, partial(runtime.advance, wait=False), runtime)):
                for approval in asked:
                    await asyncio.sleep(random.uniform(0, SWEEP_SECONDS))
                    Store(elsewhere).decide(approval.id, "approved", by="ops")
                    committed = time.perf_counter()
                    waits.append(await started.get() - committed)
    return median(waits) * 1000


def main(options):
    if "TOOLRAIL_TEST_POSTGRES" not in os.environ:
        return print("Skipped: TOOLRAIL_TEST_POSTGRES names no server.\n")
    with processes.postgres() as db:
        told = asyncio.run(_waits(db, options.decisions))
        with patch("toolrail.journal.db.postgres.announce_mail"):
            swept = asyncio.run(_waits(db, options.decisions))
    return report.table(
        "From a decision's commit to its call's start",
        ["ms", "median"],
        [["With LISTEN/NOTIFY", f"{told:.0f}"], ["By the sweep alone", f"{swept:.0f}"]],
        f"{options.decisions} decisions each, at random moments, stored through connections of their own.",
    )

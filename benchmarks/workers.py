"""Throughput with one worker and with two. It needs TOOLRAIL_TEST_POSTGRES and TOOLRAIL_TEST_TEMPORAL."""

import asyncio
import os
import time
import uuid
from contextlib import ExitStack

from anthropic import AsyncAnthropic

from benchmarks import processes, report, script
from benchmarks.contestants import on_toolrail
from toolrail.internals import host
from toolrail.temporal.scheduler import Scheduler
from toolrail.temporal.worker import work
from toolrail.temporal.workers import Workers
from toolrail.testing import Reply

TURNS = 3
MODEL_SECONDS = 1.0


def add_options(parser):
    parser.add_argument("--conversations", type=int, default=200, help="sent at once")
    parser.add_argument("--concurrency", nargs="+", type=int, default=[20, 100], help="of each worker")


def slow_model(request):
    return Reply(script.play(request), delay=MODEL_SECONDS)


def _agent(name, api, db):
    return on_toolrail.build(AsyncAnthropic(base_url=api), db, TURNS).replace(name=name)


def _worker(pipe, name, api, db, concurrency):
    async def serve():
        agent, stop = _agent(name, api, db), asyncio.Event()
        scheduler = await Scheduler.connect(os.environ["TOOLRAIL_TEST_TEMPORAL"], [agent], None)
        working = asyncio.create_task(work(scheduler, [agent], stop, concurrency))
        pipe.send("ready")
        while await asyncio.to_thread(pipe.recv):
            pipe.send(time.process_time())
        stop.set()
        await working

    asyncio.run(serve())


def _cpu(pipes):
    for pipe in pipes:
        pipe.send("cpu")
    return sum(pipe.recv() for pipe in pipes)


async def _load(agent, pipes, count):
    """Conversations a second, and the workers' milliseconds of CPU for each."""
    workers = await Workers.connect(os.environ["TOOLRAIL_TEST_TEMPORAL"], [agent])

    async def converse(number):
        message = await host(agent).message(script.question(number, TURNS, write=True), user=f"user-{number}")
        if (await workers.send(agent, message)).text != script.ANSWER:
            raise RuntimeError(f"Conversation {number} was not answered.")

    async with agent:
        await asyncio.gather(*map(converse, range(count, count + 10)))
        began, used = time.monotonic(), _cpu(pipes)
        await asyncio.gather(*map(converse, range(count)))
        figures = count / (time.monotonic() - began), (_cpu(pipes) - used) * 1000 / count
        await workers.aclose()
    return figures


def _measure(api, count, concurrency, conversations):
    with processes.postgres() as db, ExitStack() as stack:
        name = f"bench-{uuid.uuid4().hex}"
        pipes = [
            stack.enter_context(processes.child(_worker, name, api, db, concurrency)) for _ in range(count)
        ]
        for pipe in pipes:
            pipe.recv()
        return asyncio.run(_load(_agent(name, api, db), pipes, conversations))


def main(options):
    if not (os.environ.get("TOOLRAIL_TEST_POSTGRES") and os.environ.get("TOOLRAIL_TEST_TEMPORAL")):
        return print("Workers are not measured, since their two variables are not both set.\n")
    rows = []
    with processes.scripted_api(slow_model) as api:
        for concurrency in options.concurrency:
            for count in (1, 2):
                rate, cpu = _measure(api.url, count, concurrency, options.conversations)
                rows.append((count, concurrency, f"{rate:.1f}", f"{cpu:.0f}"))
    return report.table(
        "Workers",
        ["Workers", "Concurrency of each", "Conversations a second", "Workers' CPU for each, ms"],
        rows,
        f"{options.conversations} conversations at once, of {TURNS} turns with two writes. The model takes "
        f"{MODEL_SECONDS:g} s for each reply. All services share the machine with the workers.",
    )

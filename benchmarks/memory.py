"""Resident memory over many conversations in one process, and with many runs at once."""

import asyncio
import gc
import resource
import sys

import psutil

from benchmarks import contestants, processes, report, script

TURNS = 3
SAMPLES = 10
FLAT = 1.05


def add_options(parser):
    parser.add_argument("--conversations", type=int, default=10_000, help="one after another")
    parser.add_argument("--concurrent", type=int, default=1000, help="runs at once")


def _resident():
    return psutil.Process().memory_info().rss / 1e6


def _one_by_one(pipe, url, folder, conversations):
    async def work():
        samples = []
        async with contestants.enter("toolrail", url, folder, TURNS) as converse:
            for number in range(1, conversations + 1):
                await converse(number, 1, TURNS)
                if number % (conversations // SAMPLES) == 0:
                    gc.collect()
                    samples.append((number, _resident()))
        return samples

    pipe.send(asyncio.run(work()))
    pipe.recv()


def _all_at_once(pipe, url, folder, runs):
    async def work():
        async with contestants.enter("toolrail", url, folder, TURNS) as converse:
            await converse(0, 1, 1)
            idle = _resident()
            await asyncio.gather(*(converse(number + 1, 1, TURNS) for number in range(runs)))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return idle, peak * (1 if sys.platform == "darwin" else 1024) / 1e6

    pipe.send(asyncio.run(work()))
    pipe.recv()


class _Gate:
    """Holds each run's last request until all have sent theirs, so none can finish early."""

    def __init__(self, runs):
        self._missing, self._open = runs, None

    async def __call__(self, request):
        if len(request["messages"]) == 2 * TURNS - 1:
            self._open = self._open or asyncio.Event()
            self._missing -= 1
            if not self._missing:
                self._open.set()
            await self._open.wait()
        return script.play(request)


def _measure(target, count, play):
    with (
        processes.scripted_api(play) as api,
        processes.scratch() as folder,
        processes.child(target, api.url, folder, count) as pipe,
    ):
        return pipe.recv()


def main(options):
    if options.concurrent > 1000:
        sys.exit("The SDK's client opens at most 1,000 connections, so more runs cannot wait together.")
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4096), hard))  # a socket for each run
    samples = _measure(_one_by_one, options.conversations, script.play)
    idle, peak = _measure(_all_at_once, options.concurrent, _Gate(options.concurrent))
    report.table(
        "Memory",
        ["One process", "resident MB"],
        [
            *([f"after {number:,} conversations", f"{size:.1f}"] for number, size in samples),
            ["a fresh process, after one request", f"{idle:.1f}"],
            [f"its peak with {options.concurrent:,} runs at once", f"{peak:.1f}"],
        ],
        f"Conversations of {TURNS} turns, each of a new user. The API answers no concurrent run's last "
        f"request until it holds them all. Flat means at most {FLAT - 1:.0%} more at the last sample "
        "than at the second, by when the bounded caches have filled.",
    )
    early, late = samples[1][1], samples[-1][1]
    report.targets(
        [
            ("memory is flat", f"{early:.1f} to {late:.1f} MB", late <= FLAT * early),
            (f"{options.concurrent:,} concurrent runs fit in 500 MB", f"{peak:.0f} MB", peak <= 500),
        ]
    )

"""Runs one contestant in this process under cProfile, in all its threads, timed by each thread's CPU."""

import asyncio
import cProfile
import pstats
import threading
import time

from benchmarks import contestants, processes


def add_options(parser):
    parser.add_argument("name", nargs="?", choices=contestants.ENTRIES, default="toolrail")
    parser.add_argument("--turns", type=int, default=10, help="of a run")
    parser.add_argument("--runs", type=int, default=1, help="of a conversation")
    parser.add_argument("--conversations", type=int, default=20, help="after one to warm up")
    parser.add_argument("--sort", default="cumulative", help="a pstats key, such as tottime")
    parser.add_argument("--top", type=int, default=60, help="lines to print")
    parser.add_argument("--match", default="", help="print only functions that match this pattern")
    parser.add_argument("--save", help="a file for the raw statistics")
    parser.add_argument("--plain", action="store_true", help="no cProfile, as under py-spy")


def main(options):
    profiles = []

    def profile_this_thread(*_):
        profiles.append(cProfile.Profile(time.thread_time))
        profiles[-1].enable()

    async def work(url, folder):
        longest = options.turns * options.runs
        async with contestants.enter(options.name, url, folder, longest) as converse:
            await converse(0, 1, options.turns)
            for profile in profiles:
                profile.clear()
            if not options.plain:
                profile_this_thread()
            started = time.process_time()
            for number in range(options.conversations):
                await converse(number + 1, options.runs, options.turns)
            turns = options.conversations * longest
            print(f"{(time.process_time() - started) * 1000 / turns:.2f} ms per turn, over {turns} turns")
            return _statistics(profiles)

    if not options.plain:
        threading.setprofile(profile_this_thread)
    with processes.scripted_api() as api, processes.scratch() as folder:
        statistics = asyncio.run(work(api.url, folder))
    if not options.plain:
        statistics.sort_stats(options.sort).print_stats(options.match, options.top)
        if options.save:
            statistics.dump_stats(options.save)


def _statistics(profiles):
    # Last to first, so that this thread's profile stops first. Threads that did nothing have no figures.
    return pstats.Stats(*(profile for profile in reversed(profiles) if profile.getstats()))

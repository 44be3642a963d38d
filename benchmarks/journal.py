"""Whether everyday queries slow down as the audit log grows. Set TOOLRAIL_TEST_POSTGRES to add PostgreSQL."""

import asyncio
import inspect
import itertools
import os
import time
from contextlib import AsyncExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from statistics import median

import sqlalchemy as sa

from benchmarks import history, processes, report
from toolrail import Agent, Limits
from toolrail.journal.store import Store
from toolrail.testing import FakeClaude


def add_options(parser):
    parser.add_argument("--rows", nargs=2, type=int, default=[100_000, 1_000_000], help="of the audit log")
    parser.add_argument("--rounds", type=int, default=21, help="samples of each figure")
    parser.add_argument("--without", default="", help="leave out the queries whose names hold this")
    parser.add_argument("--plans", action="store_true", help="print the plans in the larger journal")


def _queries(agent):
    journal, now = agent.journal, datetime.now(UTC)
    ago = {days: now - timedelta(days) for days in (5, 6, 13)}
    users = (f"user-{number}" for number in itertools.count())

    def overview():
        return [Store(journal).measures("support", ago[13], now)]

    def log(**wanted):
        return lambda: journal.calls(limit=50, **wanted)

    return {
        "a run of one request, with a daily cap": lambda: agent.run("Hello", user=next(users)),
        "inbox": lambda: journal.approvals(agents=["support"]),
        "log": log(),
        "log by user": log(user="user-7"),
        "log by tool": log(tool="get_order"),
        "log by a rare tool": log(tool=history.RARE_TOOL),
        "log by outcome": log(outcome="error"),
        "log by tool and outcome": log(tool="get_order", outcome="error"),
        "log by user and tool": log(user="user-7", tool="get_order"),
        "log by time": log(since=ago[6], until=ago[5]),
        "log by agent": log(agents=["support"]),
        "log by a rare agent": log(agents=[history.RARE_AGENT]),
        "overview of 14 days": overview,
        "conversations": lambda: journal.conversations(agents=["support"], limit=50),
        "conversations by user": lambda: journal.conversations(user="user-7", limit=50),
        "conversations by a rare agent": lambda: journal.conversations(agents=[history.RARE_AGENT], limit=50),
        "conversations by a rare status": lambda: journal.conversations(status="needs_review", limit=50),
        "the sweep": journal.due,
        "search for a common word": lambda: journal.conversations(containing="money", limit=50),
        "search for a rare word": lambda: journal.conversations(containing=history.RARE_WORD, limit=50),
    }


@contextmanager
def _sqlite():
    with processes.scratch() as folder:
        yield folder / "toolrail.db"


async def _filled(stack, place, rows):
    client = FakeClaude(lambda request: "Hello.", record=False, check=False).client()
    db, limits = stack.enter_context(place()), Limits(user_usd_per_day=10)
    agent = await stack.enter_async_context(Agent("support", client=client, db=db, limits=limits))
    await history.fill(agent.journal, rows)
    if place is processes.postgres:  # as autovacuum would have by now; nothing does it for SQLite
        with agent.journal._database.engine().connect() as connection:
            connection.execution_options(isolation_level="AUTOCOMMIT").exec_driver_sql("VACUUM ANALYZE")
    return agent


async def _time(query):
    started = time.perf_counter()
    found = query()
    found = [await found] if inspect.isawaitable(found) else found
    return (time.perf_counter() - started) * 1000, len(found)


async def _measure(place, options):
    """For each query, its milliseconds and rows found in each journal, which take turns."""
    async with AsyncExitStack() as stack:
        agents = [await _filled(stack, place, rows) for rows in options.rows]
        queries, found = [_queries(agent) for agent in agents], {}
        for name in queries[0]:
            if options.without and options.without in name:
                continue
            rounds = [[await _time(each[name]) for each in queries] for _ in range(options.rounds)]
            found[name] = [(median(ms for ms, _ in each), each[0][1]) for each in zip(*rounds, strict=True)]
        if options.plans:
            _print_plans(agents[1], dict(list(queries[1].items())[1:]))
    return found


def _print_plans(agent, queries):
    database, sent = agent.journal._database, []
    sa.event.listen(database.engine(), "before_cursor_execute", lambda *seen: sent.append(seen[2:4]))
    explain = "EXPLAIN" if database.postgres else "EXPLAIN QUERY PLAN"
    for name, query in queries.items():
        query()
        statement, parameters = sent[-1]
        with database.reading() as connection:
            plan = connection.exec_driver_sql(f"{explain} {statement}", parameters)
            print(f"    {name}:", *(row[-1] for row in plan), sep="\n      ", end="\n\n")


def main(options):
    places = {"SQLite": _sqlite}
    if os.environ.get("TOOLRAIL_TEST_POSTGRES"):
        places["PostgreSQL"] = processes.postgres
    for database, place in places.items():
        found = asyncio.run(_measure(place, options))
        ratios = {name: large / small for name, ((small, _), (large, _)) in found.items()}
        report.table(
            f"A large journal on {database}",
            ["ms", *(f"{rows:,} audit rows" for rows in options.rows), "ratio", "rows found"],
            [
                [name, f"{small:.2f}", f"{large:.2f}", f"{ratios[name]:.1f}", f"{few}, {many}"]
                for name, ((small, few), (large, many)) in found.items()
            ],
            f"Wall time with warm caches, median of {options.rounds}. The history is copied from real runs, "
            f"at {history.CALLS_PER_DAY:,} calls a day. The rare agent and tool have only the oldest rows.",
        )
        slow = [name for name, ratio in ratios.items() if ratio > 2]
        measured = f"not {'; '.join(slow)}" if slow else f"at most {max(ratios.values()):.1f} times"
        report.targets([(f"each takes at most twice as long on {database}", measured, not slow)])

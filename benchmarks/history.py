"""A long history for a journal: a few real conversations, copied many times over the past days.

The traffic is steady, so ten times the rows are ten times the days. Users are drawn from a population
that grows with it. What waits for a person is the last day's, since reviewers keep up.
"""

import random
import time
from collections import defaultdict
from datetime import UTC, datetime

import sqlalchemy as sa

from benchmarks import script, shop
from toolrail import Agent, ToolError, tool
from toolrail.journal.db import statements
from toolrail.journal.db import tables as t
from toolrail.testing import Call, FakeClaude

DAY = 86_400
CALLS_PER_DAY = 5000
CALLS_PER_USER = 20
BATCH = 2000
RARE_AGENT, RARE_TOOL = "billing", "get_customs_form"
"""Each has a fixed number of rows, the oldest, so that a search for them cannot end early by luck."""
RARE_WORD = "customs"
RARE_CONVERSATIONS = 20
COPIED = (t.conversations, t.events, t.calls, t.usage, t.approvals)
TIMES = {"at", "created_at", "updated_at", "started_at", "decided_at", "expires_at", "due_at"}


@tool(effect="read")
async def get_order(order_id: shop.OrderId) -> dict[str, str | float]:
    """Gets an order's status and total."""
    if order_id == "ORD-000000":
        raise ToolError("There is no such order.")
    return {"id": order_id, "status": "shipped", "total": 89.9, "expected_on": "2026-03-14"}


@tool(effect="write", approval=True)
async def create_refund(order_id: shop.OrderId) -> str:
    """Refunds an order."""
    return "refunded"


TOOLS = [get_order, create_refund, *(get_order.replace(name=name) for name in shop.READS[1:])]


def _turn(*names, order_id="ORD-088412"):
    return [Call(name, {"order_id": order_id}) for name in names]


async def _samples():
    """The rows that the runtime itself writes for each kind of conversation."""
    looking = _turn("get_order", "get_shipment", "get_invoice")
    scripts = {
        "plain": [looking, _turn("get_payment", "get_return"), script.ANSWER],
        "failed": [looking, _turn("get_order", "get_return", order_id="ORD-000000"), script.ANSWER],
        "rare": [looking, _turn(RARE_TOOL, "get_return"), script.ANSWER],
        "pending": [looking, _turn("get_payment", "create_refund"), script.ANSWER],
        "approved": [looking, _turn("get_payment", "create_refund"), script.ANSWER, script.ANSWER],
    }
    samples, question = {}, "Where is ORD-088412? I may want my money back."
    for kind, steps in scripts.items():
        async with Agent("support", tools=TOOLS, client=FakeClaude(steps).client(), db=":memory:") as agent:
            result = await agent.run(question + f" It is at {RARE_WORD}." * (kind == "rare"), user="sample")
            if kind == "approved":
                await agent.approve(result.approvals[0].id, by="reviewer")
            with agent.journal._database.reading() as connection:
                samples[kind] = {
                    table: [dict(row) for row in connection.execute(sa.select(table)).mappings()]
                    for table in (*COPIED, t.totals)
                }
    return samples


def _kind(number, age):
    if number < RARE_CONVERSATIONS:
        return "rare"
    if number % 20 == 0:
        return "pending" if age < DAY else "approved"
    return "failed" if number % 20 == 1 else "plain"


def _copy(sample, number, at, owner):
    """Only the tables' own columns change. Payloads still name the sample's ids."""
    shift = at - sample[t.conversations][0]["created_at"]
    for table in COPIED:
        for original in sample[table]:
            row = original | {key: owner[key] for key in owner.keys() & original.keys()}
            row |= {key: row[key] + shift for key in TIMES & row.keys() if row[key] is not None}
            row |= {key: f"{number:08x}{row[key][-18:]}" for key in ("id", "call") if key in row}
            if table is t.conversations:
                row |= {"id": owner["conversation"], "number": owner["conversation_number"]}
            yield table, row


async def fill(journal, calls):
    samples, chance, now = await _samples(), random.Random(0), time.time()
    each = len(samples["plain"][t.calls])
    count, users = calls // each, calls // CALLS_PER_USER
    accounts = [{"id": f"{chance.getrandbits(64):016x}", "name": f"user:user-{n}"} for n in range(users)]
    totals, rows = defaultdict(int), defaultdict(list, {t.accounts: accounts})
    for number in range(count):
        age, user = (count - number) * each * DAY / CALLS_PER_DAY, chance.randrange(users)
        kind = _kind(number, age)
        agent = RARE_AGENT if kind == "rare" else "sales" if number % 3 == 0 else "support"
        owner = {
            "conversation": f"conv_{number:025x}",
            "conversation_number": number - count,  # out of the way of those that the database hands out
            "account": accounts[user]["id"],
            "user_id": f"user-{user}",
            "agent": agent,
        }
        for table, row in _copy(samples[kind], number, now - age, owner):
            rows[table].append(row)
        day = datetime.fromtimestamp(now - age, UTC).date().isoformat()
        for total in samples[kind][t.totals]:
            totals[day, agent, total["metric"], total["subject"], total["label"]] += total["value"]
        if number % BATCH == 0:
            _insert(journal, rows)
    rows[t.totals] = [
        dict(zip(t.totals.c.keys(), (*key, value), strict=True)) for key, value in totals.items()
    ]
    _insert(journal, rows)


def _insert(journal, rows):
    """Through the driver, as millions of rows through SQLAlchemy take minutes."""
    with journal._database.writing() as connection:
        statements.flush(connection)
        cursor = connection.connection.cursor()
        for table, batch in rows.items():
            columns, values = (
                ", ".join(f'"{key}"' for key in batch[0]),
                [tuple(row.values()) for row in batch],
            )
            if connection.dialect.name == "sqlite":
                marks = ", ".join("?" * len(batch[0]))
                cursor.executemany(f"INSERT INTO {table.name} ({columns}) VALUES ({marks})", values)
            else:
                with cursor.copy(f"COPY {table.name} ({columns}) FROM STDIN") as copy:
                    for value in values:
                        copy.write_row(value)
    rows.clear()

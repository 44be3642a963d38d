from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa

from tests.agents import results
from tests.database import database_of
from toolrail import Journal, tool
from toolrail.journal import journal as queries
from toolrail.journal.store import Store
from toolrail.testing import Call


@tool(effect="read")
def look(n: int) -> dict:
    """Looks."""
    return {"n": n}


@pytest.fixture
async def filled(scripted, db):
    turn = [Call("look", {"n": 1}), Call("look", {"n": "x"}), Call("peek", {})]
    agent, _ = scripted(lambda request: "Done." if results(request) else turn, look, db=db)
    return [await agent.run(f"100% for {user}", user=user, consent=user == "a") for user in "ab"], Journal(db)


async def test_every_call_has_a_row_and_can_be_filtered(filled, monkeypatch):
    (first, second), journal = filled
    monkeypatch.setattr(queries, "_PAGE", 2)
    assert journal.calls() == first.calls + second.calls
    row = journal.calls()[0]
    assert (row.user, row.name, row.arguments, row.output, row.attempts) == (
        "a",
        "look",
        {"n": 1},
        {"n": 1},
        1,
    )
    assert row.response_id.startswith("msg_") and row.request_id.startswith("req_") and row.latency_ms > 0
    assert journal.calls(user="b") == journal.calls(limit=3) == second.calls
    assert journal.calls(since=second.calls[0].time - timedelta(microseconds=2)) == second.calls
    assert journal.calls(until=second.calls[0].time - timedelta(microseconds=2)) == first.calls
    assert [c.outcome for c in journal.calls(tool="peek")] == ["unknown_tool"] * 2
    assert journal.calls(outcome="invalid_arguments", conversation=first.conversation) == [first.calls[1]]
    assert journal.calls(user="' OR 1=1 --") == journal.calls(agents=["sales"]) == []


@pytest.mark.parametrize(
    ("wanted", "index"),
    [
        ({}, "time"),
        ({"outcome": "ok"}, "time"),
        ({"agents": ["a"]}, "agent"),
        ({"agents": ["a", "b"]}, "time"),
        ({"agents": ["a"], "tool": "look", "outcome": "ok"}, "tool"),
        ({"agents": ["a"], "outcome": "error"}, "outcome"),
        ({"tool": "look", "outcome": "error"}, "tool_outcome"),
        ({"agents": ["a"], "tool": "look", "outcome": "error", "user": "u"}, "account"),
        ({"tool": "look", "conversation": "c"}, "conversation"),
    ],
)
def test_sqlite_reads_a_filtered_log_from_its_narrowest_index(wanted, index):
    assert f"toolrail_calls_by_{index}" in plan_of(lambda journal: journal.calls(limit=5, **wanted))


def test_sqlite_finds_what_is_due_without_reading_every_conversation():
    assert "toolrail_conversations_due" in plan_of(Journal.due)


def plan_of(query):
    journal, sent = Journal(":memory:", create=True), []
    database = database_of(journal)
    sa.event.listen(database.engine(), "before_cursor_execute", lambda *seen: sent.append(seen[2:4]))
    query(journal)
    [(statement, parameters)] = sent
    with database.reading() as connection:
        plan = connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {statement}", parameters).all()
    return " ".join(step.detail for step in plan).split()


async def test_conversations_are_searched_as_text(filled):
    (first, second), journal = filled

    def ids(**filters):
        return [found.id for found in journal.conversations(**filters)]

    assert (
        ids()
        == ids(containing="100%")
        == ids(status="completed")
        == [second.conversation, first.conversation]
    )
    assert ids(containing="FOR A") == ids(consented=True) == ids(user="a") == [first.conversation]
    assert ids(containing="1%f") == []


async def test_the_overviews_measures_agree_with_the_log(filled):
    runs, journal = filled
    today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    found = Store(journal).measures("support", today - timedelta(days=1), today + timedelta(days=2))

    def calls(*key):
        return sum(row.calls for row in found.calls if row[:2] == key)

    completed = sum(row.value for row in found.totals if row[1:4] == ("runs", "completed", ""))
    assert completed == calls("look", "ok") == calls("peek", "unknown_tool") == 2
    assert sum(day.cost for day in found.spend.values()) == sum(run.cost for run in runs) * 10**9

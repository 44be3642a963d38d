"""A journal of each released version opens whole, and its open work can be finished."""

import json
import time
from pathlib import Path

import pytest
import sqlalchemy as sa

from tests.agents import outcomes
from tests.journal.stored.story import agent_for, paying_agent, whole_case_agent
from toolrail.core.events import KINDS
from toolrail.journal.db import schema
from toolrail.journal.db.database import Database
from toolrail.journal.store import Store
from toolrail.testing import Call

STORED = sorted(Path(__file__).with_name("stored").glob("*.jsonl"))


def rows(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def test_the_current_version_is_stored_with_every_kind_of_event():
    assert STORED[-1].stem == schema.HEAD
    assert {row["kind"] for table, row in rows(STORED[-1]) if table == "toolrail_events"} == set(KINDS)


def restore(path, db, monkeypatch):
    with sa.create_engine(Database(db, create=False).url, poolclass=sa.NullPool).begin() as connection:
        schema.migrate(connection, path.stem)
        tables = sa.MetaData()
        tables.reflect(connection)
        if path.stem >= "0004":  # the note that the ledger is still to be built
            connection.execute(tables.tables["toolrail_keys"].delete())
        for table, row in rows(path):
            connection.execute(tables.tables[table].insert(), row)
        if connection.dialect.name == "postgresql":  # as pg_restore would
            for sequence in ("conversations_number", "mailbox_id"):
                connection.exec_driver_sql(f"ALTER SEQUENCE toolrail_{sequence}_seq RESTART 100")
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 2 * 86_400)  # past the stored rate limit


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.stem)
async def test_a_stored_journal_opens_whole_and_carries_on(path, db, monkeypatch):
    restore(path, db, monkeypatch)
    paid = []
    agent, claude = agent_for(lambda _: "Done.", db, deps=paid)
    journal = agent.journal

    assert (
        len(journal.calls(agents=["support"])) == 11
        and journal.calls(conversation="paused")[0].output["city"] == "Köln"
    )
    assert all(
        Store(journal).timeline(found.id).moments for found in journal.conversations() if not found.erased
    )
    assert sorted(journal.due(agent="support")) == ["decided", "postponed"]
    for conversation in ("decided", "postponed", "paused"):
        assert outcomes(await agent.resume(conversation)) == ["ok"]
    approval, review = journal.approvals(agents=["support"])
    await agent.approve(approval.id, by="ops")
    assert outcomes(await agent.resolve(review.call_id, happened=True, by="ops")) == ["happened"]
    for conversation in ("withdrawn", "routed", "new", "erased"):
        assert (await agent.run("Hi", user=f"user-{conversation}", conversation=conversation)).text == "Done."
    assert paid == [("erika@example.org", euros) for euros in (20, 40, 10)] and claude.refused == []
    await agent.aclose()


@pytest.mark.parametrize("path", STORED[1:], ids=lambda path: path.stem)
async def test_deferred_calls_children_doubts_and_handovers_carry_on(path, db, monkeypatch):
    restore(path, db, monkeypatch)
    agent, claude = whole_case_agent(lambda _: "Done.", db, lambda _: "Refunded.")
    [deferred] = agent.journal.calls(conversation="deferred")
    assert deferred.verdicts[0].result == "passed"
    assert outcomes(await agent.complete(deferred.id, result="credited")) == ["ok"]
    [approval] = agent.journal.approvals(conversation="parent")
    assert (await agent.approve(approval.id, by="ops")).calls[0].output == "Refunded."
    assert outcomes(await agent.resume("verified")) == ["happened"]
    assert (await agent.run("Hi", user="kim", conversation="staff")).text == "Done."
    assert "Hello." in str(claude.requests[-1]) and claude.refused == []
    await agent.aclose()


@pytest.mark.parametrize("path", [it for it in STORED if it.stem >= "0004"], ids=lambda path: path.stem)
async def test_the_ledger_a_signature_and_a_pause_carry_on(path, db, monkeypatch):
    restore(path, db, monkeypatch)
    again = [Call("lookup", {}), [Call("pay", {"order": order}) for order in "AC"], "No."]
    agent, _ = paying_agent([*again, "Paid."], db, deps=(paid := []))
    assert outcomes(await agent.run("Again", user="max")) == ["ok", "vetoed", "vetoed"]
    await agent.approve(agent.journal.approvals(conversation="signed")[0].id, by="noor")
    assert (paid, agent.journal.unpause(by="ops")) == ([], 1)
    await agent.resume("signed")
    found = [(it.pays.amount, it.decided_by) for it in agent.journal.ledger(tool="pay")]
    assert found == [(5, ["lea", "max"]), (7, ["ops"]), (5, ["lea", "noor"])]
    await agent.aclose()

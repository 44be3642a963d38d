"""`toolrail export --user`."""

import base64
import json
from decimal import Decimal

from tests.server import counter
from toolrail import Document
from toolrail.journal.db import tables
from toolrail.journal.queries import export

EXPORTED = {"conversations", "secrets", "ledger", *export.ROWS}
COPIES = {"accounts", "checkpoints", "old_messages", "search", "runs"}
COPIES |= {"ledger_keys", "ledger_sums", "old_claims"}
"""They hold only ids, hashes and sums of what is exported."""
ABOUT_NO_USER = {"definitions", "keys", "totals", "sessions", "pools", "pauses"}


def test_no_table_is_forgotten():
    found = {name.removeprefix("toolrail_") for name in tables.metadata.tables}
    assert found == EXPORTED | COPIES | ABOUT_NO_USER, "Export the new table, or say here why not."


async def test_an_export_has_all_of_one_user_with_real_values_until_they_are_erased(toolrail, tmp_path, db):
    def down(delivery):
        raise ConnectionError

    def exported():
        ran = toolrail("export", "--user", "erika", "--db", db)
        assert ran.code == 0 and "[EMAIL_" not in ran.out and "otto" not in ran.out
        return json.loads(ran.out)

    async with counter.build(tmp_path, db=db, deliver=[down]) as agent:
        await agent.run("refund otto@example.org", user="otto")
        letter = Document(b"%PDF-1.4 my letter", "application/pdf")
        own = {"user": "erika", "data": {"shop": 7}, "personal": {"name": ["Erika Muster"]}}
        first = await agent.run([letter, "refund to erika@example.org"], conversation="one", **own)
        await agent.approve(first.approvals[0].id, by="rita")
        second = await agent.run("ask refund to work@example.org", conversation="two", user="erika")
        await agent.record("refund", {"amount": "3", "note": "By phone"}, user="erika", by="rita")
    toolrail("approvals", "deny", second.approvals[0].id, "--reason", "Ask boss@example.org", "--db", db)

    found = exported()
    one, two, child = found["conversations"]
    assert (one["id"], one["data"], child["parent"]) == ("one", {"shop": 7}, "two")
    assert one["messages"][0]["text"] == "refund to erika@example.org"
    assert {it["value"] for it in one["personal"]} == {"Erika Muster", "erika@example.org"}
    assert base64.b64encode(b"%PDF-1.4 my letter").decode() in json.dumps(one["events"])
    assert one["calls"][0]["payload"]["note"] == "to erika@example.org"
    assert one["approvals"][0]["decided_by"] == "rita"
    assert sum(Decimal(it["cost"]) for it in one["usage"]) == agent.journal.conversation("one").cost
    assert "Refund: to work@example.org" in json.dumps(two["outbox"])
    assert child["mailbox"][0]["payload"]["reason"] == "Ask boss@example.org"
    assert [it["conversation"] for it in found["ledger"] if it["tool"] == "refund"] == ["one", None]

    agent.journal.erase(conversation="one", force=True)
    assert "erika@" not in json.dumps(left := exported()) and left["conversations"][0]["erased_at"]
    agent.journal.erase(user="erika", force=True)
    assert [exported()[part] for part in ("conversations", "ledger")] == [[], []]

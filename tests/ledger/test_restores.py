"""A restored journal has forgotten what came after its backup, so what was open may have been done."""

import contextlib
import shutil
import sqlite3
from pathlib import Path

import pytest

from tests.agents import outcomes
from tests.ledger.shop import Shop, refund, refunding
from toolrail import ConflictError, Journal, JournalError, SetupError, ToolError, tool
from toolrail.rules import Once
from toolrail.testing import Call

once = refund.replace(rules=[Once("order")])
gated = once.replace(approval=True)


def copy(source, target):
    with (
        contextlib.closing(sqlite3.connect(source)) as old,
        contextlib.closing(sqlite3.connect(target)) as new,
    ):
        old.backup(new)


def remove(db, pattern):
    for file in Path(db).parent.glob(Path(db).name + pattern):
        file.unlink()


def pauses(db):
    with contextlib.closing(Journal(db)) as journal:
        return [pause.by for pause in journal.pauses()]


@pytest.mark.parametrize("how", ["command", "by hand", "by hand on a new machine"])
async def test_an_approval_that_was_paid_after_the_backup_is_not_paid_again(shop, toolrail, how):
    agent = shop.deploy(gated)
    [approval] = (await shop.ask(refunding("A"))).approvals
    if how == "by hand":
        copy(shop.db, "backup.db")
    else:
        assert toolrail("backup", "backup.db", "--db", shop.db).code == 0
        assert pauses("backup.db") == []  # reading it changes nothing
    await agent.approve(approval.id, by="lea")
    assert "is in use" in toolrail("restore", "backup.db", "--db", shop.db).err
    await agent.aclose()
    if how == "command":
        assert "1 call in doubt" in toolrail("restore", "backup.db", "--db", shop.db).out
        [replaced] = Path(shop.db).parent.glob("*.replaced-*[0-9]")
        assert [it.state for it in Journal(replaced).ledger()] == ["done"]
    else:
        remove(shop.db, "" if how == "by hand" else "*")
        shutil.copy("backup.db", shop.db)

    heard = []
    agent = shop.deploy(gated, deliver=[heard.append])
    assert [it.kind for it in agent.journal.approvals()] == ["review"] and pauses(shop.db) == ["restore"]
    for decide in (agent.approve, agent.deny):
        with pytest.raises(ConflictError, match="restored"):
            await decide(approval.id, by="lea")
    await agent.resume_due()
    assert [it.tool for it in heard if it.kind == "review"] == ["refund"]
    agent.journal.unpause(by="lea")
    assert await shop.outcome(refunding("A"), user="max") == "vetoed"
    await agent.resolve(approval.call_id, happened=True, by="lea")
    assert [(it.state, it.decided_by) for it in agent.journal.ledger()] == [("done", ["lea"])]
    assert (shop.paid, pauses(shop.db), agent.journal.due()) == (["A"], [], [])


@pytest.mark.parametrize("is_closed", [True, False])
async def test_an_agent_that_lives_through_a_restore_notices_it(shop, tmp_path, is_closed):
    agent = shop.deploy(gated)
    [approval] = (await shop.ask(refunding("A"))).approvals
    copy(shop.db, tmp_path / "backup.db")
    await agent.approve(approval.id, by="lea")
    if is_closed:
        await agent.aclose()
    copy(tmp_path / "backup.db", shop.db)
    for error in [JournalError] * (not is_closed) + [ConflictError]:
        with pytest.raises(error, match="restored"):
            await agent.approve(approval.id, by="lea")
    assert shop.paid == ["A"]


async def test_a_child_that_was_paying_is_in_doubt_and_its_parent_goes_on(shop, tmp_path):
    @tool(effect="write")
    def pay() -> None:
        """Pays."""
        shop.paid.append(copy(shop.db, tmp_path / "backup.db"))

    agent = shop.deploy(shop.child(pay))
    first = await shop.ask(Call("billing", {"message": "Pay it"}), Call("pay"))
    await agent.aclose()
    shutil.copy(tmp_path / "backup.db", shop.db)
    agent = shop.deploy(shop.child(pay))
    assert [it.tool for it in agent.journal.approvals()] == ["pay"]
    assert (await agent.resume(first.conversation)).status == "needs_review" and len(shop.paid) == 1


async def test_whatever_waits_is_in_doubt_and_verify_settles_it(any_shop, toolrail):
    def verify(ctx, arguments):
        if arguments["order"] == "approved":
            raise ToolError("The bank has no such refund.")
        return "paid"

    shop, checked = any_shop, once.replace(verify=verify)
    asks = checked.replace(name="asks", confirm=True)
    waits = checked.replace(name="waits", approval=True)
    agent = shop.deploy(checked, asks, waits, shop.child(waits.replace(name="credit")))
    await shop.ask(refunding("done"))
    await shop.ask(refunding("deferred", reason="later"))
    [confirmation] = (await shop.ask(refunding("unconfirmed", "asks"))).confirmations
    await shop.ask(Call("billing", {"message": "Refund it"}), refunding("a child's", "credit"))
    for order, decision in [("approved", "approved"), ("denied", "denied")]:
        [approval] = (await shop.ask(refunding(order, "waits"))).approvals
        agent._runtime.store.decide(approval.id, decision, by="lea")  # as the shell does: nobody has read it
    [approval] = (await shop.ask(refunding("held up", "waits"))).approvals
    agent.journal.pause(tool="waits", by="lea")
    await agent.approve(approval.id, by="lea")

    assert toolrail("restore", "--in-place", "--db", shop.db).code == 0

    doubts = {it.arguments["order"] for it in agent.journal.approvals() if it.kind == "review"}
    assert doubts == {"deferred", "unconfirmed", "a child's", "approved", "held up"}
    assert [it.outcome for it in agent.journal.calls(tool="billing")] == ["deferred"]
    with pytest.raises(ConflictError, match="restored"):
        await agent.confirm(confirmation.id, user="kim")
    while await agent.resume_due():  # `verify` changes nothing, so the pause lets it run
        pass
    assert {it.arguments.get("order"): it.outcome for it in agent.journal.calls()} == {
        **dict.fromkeys(doubts, "happened"),
        "done": "ok",
        "approved": "not_happened",
        "denied": "denied",
        None: "ok",
    }
    assert shop.paid == ["done", "deferred"] and agent.journal.approvals() == []


@pytest.mark.parametrize(
    ("running", "expected"), [("look", ["ok", "happened", "ok"]), ("pay", ["unknown", "happened", "ok"])]
)
async def test_a_backup_from_the_middle_of_a_turn(shop, tmp_path, running, expected):
    backup = tmp_path / "backup.db"

    def back_up(now: bool) -> str:
        """Does its work."""
        if now and not backup.exists():
            copy(shop.db, backup)
        return "done"

    tools = [tool(effect=effect, name=name)(back_up) for name, effect in [("look", "read"), ("pay", "write")]]
    tools.append(once.replace(verify=lambda ctx, arguments: "paid"))
    agent = shop.deploy(*tools)
    await shop.ask(Call("look", {"now": False}))
    turn = [Call(running, {"now": True}), refunding("kim@example.org"), Call("look", {"now": False})]
    first = await shop.ask(turn)
    await agent.aclose()
    shutil.copy(backup, shop.db)

    agent = shop.deploy(*tools)
    assert "kim@" not in str(agent.journal.calls())
    agent.journal.unpause(by="lea")
    assert await shop.outcome(refunding("kim@example.org"), user="max") == "vetoed"
    await agent.resume(first.conversation)
    found = {it.id: it.outcome for it in agent.journal.calls()}
    assert [found[it.id] for it in first.calls] == expected and len(shop.paid) == 1


async def test_an_approval_that_has_run_out_since_the_backup_may_have_been_used(shop, toolrail):
    agent = shop.deploy(gated, approval_ttl=0.001)
    asked = await shop.ask(refunding("A"))
    toolrail("restore", "--in-place", "--db", shop.db)
    assert outcomes(await agent.resume(asked.conversation)) == ["unknown"]


@pytest.mark.parametrize("counter", [None, b"", b"\0" * 20, b"1".zfill(20), "new journal"])
async def test_a_lost_counter_or_a_new_journal_is_no_restore(sqlite_db, counter):
    async with Shop(sqlite_db) as shop:
        shop.deploy(gated)
        await shop.ask(refunding("A"), refunding("B"))
    [file] = Path(sqlite_db).parent.glob("*-commits-*")
    if isinstance(counter, bytes):
        file.write_bytes(counter)
    else:
        (Path(sqlite_db) if counter else file).unlink()
    async with Shop(sqlite_db) as shop:
        shop.deploy(refund)
        assert await shop.outcome(refunding("C")) == "ok"
    assert pauses(sqlite_db) == []


async def test_a_bad_backup_changes_nothing_and_a_damaged_journal_can_be_replaced(
    shop, toolrail, monkeypatch
):
    monkeypatch.setenv("TOOLRAIL_KEY", "k" * 32)
    monkeypatch.setenv("TOOLRAIL_DB", shop.db)
    shop.deploy(refund)
    await shop.ask(refunding("A"))
    await shop.agent.aclose()
    Path("backups").mkdir()
    monkeypatch.delenv("TOOLRAIL_KEY")
    assert toolrail("backup", "backups").code == 0
    [good], before = Path("backups").iterdir(), Path(shop.db).read_bytes()
    assert "exists" in toolrail("backup", good).err and good.stat().st_mode & 0o077 == 0
    Path("cut.db").write_bytes(good.read_bytes()[:50_000])
    Path("empty.db").touch()
    for file, cause in [
        ("cut.db", "malformed"),
        ("empty.db", "no such table"),
        (good, f"{good} is encrypted"),
    ]:
        assert cause in toolrail("restore", file).err
    assert "--in-place" in toolrail("restore").err and Path(shop.db).read_bytes() == before

    Path(shop.db).write_text("garbage" * 1000)
    with pytest.raises(SetupError, match="encrypted"):
        Journal(good).ledger()
    monkeypatch.setenv("TOOLRAIL_KEY", "k" * 32)
    assert toolrail("restore", good).code == 0 and len(Journal(shop.db).ledger()) == 1

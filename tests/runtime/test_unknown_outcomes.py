import asyncio
import threading
from types import SimpleNamespace

import pytest

from tests.agents import eventually, last_texts, outcomes, results
from tests.database import database_of
from toolrail import ConflictError, JournalError, ToolError, tool
from toolrail.internals import host
from toolrail.testing import Call


class Gateway:
    """A payment that hangs until it is released."""

    def __init__(self):
        self.release, self.paid, self.error = threading.Event(), [], None

        @tool(effect="write", timeout=0.1)
        def pay(n: int) -> str:
            """Pays."""
            self.paid.append(n)
            self.release.wait(60)
            if self.error:
                raise self.error
            return "paid"

        self.tool = pay


@pytest.fixture
def gateway():
    gateway = Gateway()
    yield gateway
    gateway.release.set()


def pay(n):
    return Call("pay", {"n": n})


@pytest.fixture
def in_doubt(scripted, db, gateway):
    async def make(*script):
        agent, claude = scripted([pay(1), "A person will check.", *script], gateway.tool, db=db)
        result = await agent.run("Pay", conversation="c")
        assert (result.status, outcomes(result)) == ("needs_review", ["unknown"])
        return agent, claude, result.calls[0].id

    return make


async def test_the_tool_is_refused_until_a_person_resolves_it(in_doubt, gateway):
    agent, claude, call = await in_doubt(pay(2), "Not now.", "It did not go through.", pay(3), "Paid.")
    assert "outcome is unknown" in results(claude.requests[1])[0]["content"]
    [review] = agent.journal.approvals()
    assert (review.kind, review.call_id, review.summary) == ("review", call, "It timed out.")
    again = await agent.run("Again", conversation="c")
    assert (again.status, outcomes(again), gateway.paid) == ("needs_review", ["blocked"], [1])

    resolved = await agent.resolve(call, happened=False, by="ops", note="Not in the ledger")
    assert (resolved.status, resolved.calls[0].resolved_by, agent.journal.approvals()) == (
        "completed",
        "ops",
        [],
    )
    assert "Not in the ledger" in last_texts(claude.requests[4])[0]
    with pytest.raises(ConflictError, match="ops has already resolved"):
        await agent.resolve(call, happened=True, by="other")
    await agent.run("Then pay", conversation="c")
    assert gateway.paid == [1, 3]


async def test_a_call_that_happened_is_not_repeated_in_the_report(in_doubt, gateway):
    agent, _, call = await in_doubt(pay(1), "It went through.")
    assert outcomes(await agent.resolve(call, happened=True, by="ops")) == ["happened", "duplicate"]
    assert gateway.paid == [1]


@pytest.mark.parametrize(("error", "outcome"), [(None, "ok"), (ToolError("Declined"), "error")])
async def test_a_late_result_settles_the_review_and_claude_is_told(in_doubt, gateway, error, outcome):
    agent, claude, call = await in_doubt("Now I know.")
    gateway.error = error
    gateway.release.set()
    await eventually(lambda: not agent.journal.approvals())
    assert (agent.journal.calls()[0].outcome, agent.journal.due()) == (outcome, ["c"])
    assert (await agent.resume("c")).text == "Now I know."
    assert f'"outcome": "{outcome}"' in last_texts(claude.requests[2])[0]
    with pytest.raises(ConflictError, match="known by now"):
        await agent.resolve(call, happened=True, by="ops")


async def test_a_late_result_that_contradicts_a_person_reopens_the_review(in_doubt, gateway):
    agent, _, call = await in_doubt("It failed.", "It went through after all.")
    await agent.resolve(call, happened=False, by="ops")
    gateway.release.set()
    await eventually(agent.journal.approvals)
    assert "contradicts" in agent.journal.approvals()[0].summary
    assert outcomes(await agent.resolve(call, happened=True, by="ops")) == ["happened"]


async def test_a_cancelled_write_is_unknown_and_its_siblings_are_not_run(scripted, db, gateway):
    agent, claude = scripted([[pay(1), pay(2)], "Hello."], gateway.tool.replace(timeout=60), db=db)
    run = asyncio.create_task(agent.run("Pay", conversation="c"))
    await eventually(lambda: gateway.paid)
    run.cancel()
    await asyncio.wait([run])
    assert run.cancelled() and [call.outcome for call in agent.journal.calls()] == ["unknown", "cancelled"]
    await agent.run("Hello", conversation="c")
    assert [b["type"] for b in claude.requests[1]["messages"][-1]["content"]] == [
        "tool_result",
        "tool_result",
        "text",
    ]
    assert gateway.paid == [1]


async def test_a_displaced_driver_starts_nothing_but_its_result_counts(scripted, db, gateway):
    agent, _ = scripted([[pay(1), pay(2)], "Both paid."], gateway.tool.replace(timeout=60), db=db)
    first = asyncio.create_task(agent.run("Pay", conversation="c"))
    await eventually(lambda: gateway.paid)

    worker = host(agent, SimpleNamespace(wake=lambda *_: asyncio.sleep(0)))  # so it takes no lock
    second = asyncio.create_task(worker.advance("c"))
    await eventually(lambda: _epoch(agent) == 2)
    gateway.release.set()
    with pytest.raises(JournalError, match="taken over"):
        await first
    assert (outcomes(await second), gateway.paid) == (["ok", "ok"], [1, 2])
    await worker.aclose()


def _epoch(agent):
    with database_of(agent.journal).reading() as connection:
        return connection.exec_driver_sql("SELECT epoch FROM toolrail_conversations").scalar()


async def test_draining_lets_a_write_finish_and_leaves_the_run_due(scripted, db, gateway):
    agent, _ = scripted([[pay(1), pay(2)], "Both paid."], gateway.tool.replace(timeout=60), db=db)
    run = asyncio.create_task(agent.run("Pay", conversation="c"))
    await eventually(lambda: gateway.paid)
    drained = asyncio.create_task(host(agent).shutdown.drain())
    await asyncio.sleep(0)
    gateway.release.set()
    await drained
    run.cancel()
    await asyncio.gather(run, return_exceptions=True)
    assert ([call.outcome for call in agent.journal.calls()], agent.journal.due()) == (
        ["ok", "queued"],
        ["c"],
    )
    assert outcomes(await agent.replace().resume("c")) == ["ok", "ok"]

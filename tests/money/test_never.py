"""What was approved or started is paid, or shows why not."""

import asyncio
import time

import pytest

from tests.agents import eventually, outcomes, results
from toolrail import Context, ToolError, ToolrailError, TransientError, tool
from toolrail.testing import Call


def refunds(request):
    """A model that refunds what "Refund EUROS" says."""
    last = request["messages"][-1]["content"][-1].get("text", "")
    return Call("refund", {"euros": int(last.split()[1])}) if last.startswith("Refund") else "Fine."


class Shop:
    """A gated refund on an order of 349, and a guard. Each raises its next error, if it has one."""

    def __init__(self):
        self.paid, self.guard_errors, self.tool_errors = [], [], []

        @tool(effect="write", approval=True, attempts=1)
        def refund(euros: int) -> str:
            """Pays money back."""
            if self.tool_errors:
                raise self.tool_errors.pop()
            self.paid.append(euros)
            return "refunded"

        self.refund = refund

    def guard(self, ctx, call):
        if self.guard_errors:
            raise self.guard_errors.pop()
        if call.arguments["euros"] > 349:
            raise ToolError("Only 349 euros were paid.")


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def agent(scripted, shop):
    return scripted(refunds, shop.refund, guards=[shop.guard])[0]


@pytest.fixture
async def waiting(agent):
    return (await agent.run("Refund 300", conversation="chat")).approvals[0]


@pytest.fixture
def an_hour_passes(monkeypatch):
    def move_the_clock():
        before = time.time
        monkeypatch.setattr(time, "time", lambda: before() + 3600)

    return move_the_clock


@pytest.mark.parametrize("way", ["resume", "approve", "when due"])
@pytest.mark.parametrize("obstacle", ["guard", "tool"])
async def test_an_approved_call_waits_out_an_outage(agent, shop, waiting, an_hour_passes, obstacle, way):
    if obstacle == "guard":
        shop.guard_errors.append(ConnectionError("the service is down"))
    else:
        shop.tool_errors.append(TransientError("the service is down"))

    await agent.approve(waiting.id, by="omar")
    [call] = agent.journal.calls()
    assert (call.outcome, shop.paid) == ("approved", [])
    assert "the service is down" in call.error

    if way == "when due":
        an_hour_passes()
        assert agent.journal.due() == ["chat"]
    await (agent.approve(waiting.id, by="omar") if way == "approve" else agent.resume("chat"))
    assert ([call.outcome for call in agent.journal.calls()], shop.paid) == (["ok"], [300])


async def test_an_obstacle_that_stays_puts_the_call_back_in_the_inbox(agent, shop, waiting, an_hour_passes):
    shop.guard_errors += [ConnectionError("the service is down")] * 100
    await agent.approve(waiting.id, by="omar")
    for _ in range(5):
        assert agent.journal.approvals() == []
        an_hour_passes()
        await agent.resume("chat")

    [again] = agent.journal.approvals()
    assert (again.call_id, again.arguments) == (waiting.call_id, {"euros": 300})
    assert "the service is down" in again.cause

    shop.guard_errors.clear()
    await agent.approve(again.id, by="omar")
    assert shop.paid == [300]


async def test_an_edit_is_kept_while_its_call_waits(agent, shop, waiting):
    shop.tool_errors.append(TransientError("the service is down"))

    await agent.approve(waiting.id, by="omar", arguments={"euros": 120})
    await agent.resume("chat")

    assert shop.paid == [120]


async def test_an_approved_call_waits_while_another_of_its_tool_is_in_doubt(agent, shop, waiting):
    second = (await agent.run("Refund 200", conversation="chat")).approvals[1]
    shop.tool_errors.append(ConnectionError("the gateway hung up"))
    await agent.approve(waiting.id, by="omar")

    await agent.approve(second.id, by="omar")
    in_doubt, held = agent.journal.calls()
    assert (in_doubt.outcome, held.outcome, shop.paid) == ("unknown", "approved", [])
    assert held.error

    await agent.resolve(in_doubt.id, happened=False, by="omar")
    await agent.resume("chat")
    assert shop.paid == [200]


async def test_an_approved_call_waits_for_a_process_that_has_its_tool(scripted, agent, shop, waiting):
    old, _ = scripted(refunds)

    report = await old.approve(waiting.id, by="omar")

    assert (outcomes(report), report.reason, shop.paid) == (["approved"], "obstacle", [])
    assert "no tool refund" in report.calls[0].error
    assert outcomes(await agent.resume("chat")) == ["ok"] and shop.paid == [300]


async def test_an_approved_call_whose_tool_stays_gone_returns_to_the_inbox(scripted, shop, waiting):
    without, _ = scripted(refunds)

    await without.approve(waiting.id, by="omar")
    while not (again := without.journal.approvals()):
        await without.resume("chat")

    assert "no tool refund" in again[0].cause and shop.paid == []


async def test_a_veto_at_the_start_is_final_and_shown(agent, shop, waiting):
    shop.guard_errors.append(ToolError("It was refunded at the counter."))

    report = await agent.approve(waiting.id, by="omar")
    await agent.resume("chat")

    assert (outcomes(report), shop.paid) == (["vetoed"], [])
    assert "at the counter" in report.calls[0].error


async def test_an_edit_that_a_guard_vetoes_is_refused_and_decides_nothing(agent, shop, waiting):
    with pytest.raises(ToolrailError, match="Only 349 euros were paid"):
        await agent.approve(waiting.id, by="omar", arguments={"euros": 400})

    assert agent.journal.approvals() == [waiting]
    await agent.approve(waiting.id, by="omar", arguments={"euros": 349})
    assert shop.paid == [349]


async def test_an_edit_that_no_guard_could_check_decides_nothing(agent, shop, waiting):
    shop.guard_errors.append(ConnectionError("the service is down"))

    with pytest.raises(ToolrailError):
        await agent.approve(waiting.id, by="omar", arguments={"euros": 400})

    assert (agent.journal.approvals(), shop.paid) == ([waiting], [])


async def test_repeating_an_edit_that_was_paid_gives_its_result_whatever_the_guard_says_now(
    agent, shop, waiting
):
    first = await agent.approve(waiting.id, by="omar", arguments={"euros": 349})
    shop.guard_errors.append(ToolError("Nothing is left to refund."))

    assert await agent.approve(waiting.id, by="omar", arguments={"euros": 349}) == first
    assert shop.paid == [349]


class Payment:
    """An async tool in two halves, of which the second waits for `release`."""

    def __init__(self, effect, **options):
        self.steps, self.release = [], asyncio.Event()

        @tool(effect=effect, **options)
        async def refund(euros: int) -> str:
            """Pays money back."""
            self.steps.append("debited")
            await self.release.wait()
            self.steps.append("credited")
            return "refunded"

        self.tool = refund

    async def cancel_half_way(self, work):
        task = asyncio.create_task(work)
        await eventually(lambda: self.steps)
        task.cancel()
        return task


@pytest.mark.parametrize("effect", ["write", "idempotent"])
async def test_closing_a_stream_lets_a_started_payment_finish(scripted, effect):
    payment = Payment(effect)
    agent, _ = scripted(refunds, payment.tool)
    stream = agent.stream("Refund 300")
    while (await anext(stream)).kind != "call_started":
        pass
    await eventually(lambda: payment.steps)

    asyncio.get_running_loop().call_later(0.05, payment.release.set)
    await stream.aclose()

    await eventually(lambda: agent.journal.calls()[0].outcome == "ok")
    assert (payment.steps, agent.journal.approvals()) == (["debited", "credited"], [])


@pytest.mark.parametrize("caller", ["customer", "reviewer"])
async def test_cancelling_again_and_again_lets_a_started_payment_finish(scripted, caller):
    payment = Payment("write", approval=caller == "reviewer")
    agent, _ = scripted(refunds, payment.tool)
    work = agent.run("Refund 300")
    if caller == "reviewer":
        work = agent.approve((await work).approvals[0].id, by="omar")

    task = await payment.cancel_half_way(work)
    for _ in range(5):
        await asyncio.sleep(0.01)
        task.cancel()
    payment.release.set()
    await asyncio.wait([task])

    assert task.cancelled()
    async with asyncio.timeout(30):
        while (call := agent.journal.calls()[0]).outcome != "ok":
            await agent.resume(call.conversation)
    assert (payment.steps, agent.journal.approvals()) == (["debited", "credited"], [])


async def test_a_payment_that_outlasts_the_cancel_is_recorded_late(scripted, monkeypatch):
    monkeypatch.setattr("toolrail.driver.calls.running.CANCEL_PATIENCE", 0.01)
    payment = Payment("write")
    agent, _ = scripted(refunds, payment.tool)

    await asyncio.wait([await payment.cancel_half_way(agent.run("Refund 300"))])
    payment.release.set()

    await eventually(lambda: agent.journal.calls()[0].outcome == "ok")
    assert (payment.steps, agent.journal.approvals()) == (["debited", "credited"], [])


async def test_a_cancel_still_stops_a_read(scripted):
    lookup = Payment("read")
    agent, _ = scripted(refunds, lookup.tool)

    await asyncio.wait([await lookup.cancel_half_way(agent.run("Refund 300"))])
    lookup.release.set()
    await asyncio.sleep(0.01)

    assert (lookup.steps, agent.journal.calls()[0].outcome) == (["debited"], "cancelled")


ON, OFF = Call("lock", {"on": True}), Call("lock", {"on": False})
A, B = Call("refund", {"order": "A"}), Call("refund", {"order": "B"})


def lock_tool(states, **options):
    @tool(**options)
    async def lock(on: bool) -> str:
        """Locks or unlocks the card. Unlocking is the slower."""
        await asyncio.sleep(0 if on else 0.02)
        states.append(on)
        return "locked" if on else "unlocked"

    return lock


@pytest.mark.parametrize("options", [{"effect": "idempotent"}, {"effect": "write", "repeatable": True}])
@pytest.mark.parametrize("turns", [[ON, OFF, ON], [[ON, OFF, ON]], [ON, [OFF, ON]]], ids=["3", "1", "2"])
async def test_on_off_on_ends_on(scripted, options, turns):
    states = []
    agent, claude = scripted([*turns, "It is locked."], lock_tool(states, **options))

    await agent.run("Lock it, unlock it, and lock it")

    assert states == [True, False, True]
    assert results(claude.requests[-1])[-1]["content"] == "locked"


async def test_a_write_is_not_run_again_and_claude_is_told_that_the_result_may_be_old(scripted):
    states = []
    agent, claude = scripted([ON, OFF, ON, "It may be unlocked."], lock_tool(states, effect="write"))

    await agent.run("Lock it, unlock it, and lock it")

    [told] = results(claude.requests[-1])
    assert states == [True, False]
    assert "not run" in told["content"].lower() and "out of date" in told["content"]


@pytest.mark.parametrize("options", [{"effect": "idempotent"}, {"effect": "write", "repeatable": True}])
async def test_the_same_call_with_only_a_read_between_is_one_call(scripted, options):
    @tool(effect="read")
    def status() -> str:
        """Says how the card stands."""
        return "in use"

    states = []
    agent, _ = scripted([ON, Call("status"), ON, "It is locked."], lock_tool(states, **options), status)

    assert (outcomes(await agent.run("Lock it")), states) == (["ok", "ok", "duplicate"], [True])


@pytest.mark.parametrize("effect", ["write", "idempotent"])
@pytest.mark.parametrize("turns", [[A, B, A], [[A, B, A]], [A, B, A, B, A]], ids=["3", "1", "5"])
async def test_refund_a_refund_b_refund_a_pays_a_once(scripted, effect, turns):
    paid = {}

    @tool(effect=effect)
    def refund(ctx: Context, order: str) -> str:
        """Pays an order back, once for each key."""
        paid[ctx.idempotency_key] = order
        return "refunded"

    agent, _ = scripted([*turns, "Both are refunded."], refund)
    await agent.run("Refund A and B")

    assert sorted(paid.values()) == ["A", "B"]

"""Work that waits, where it meets checkpoints, erasure, rules and a failing `deps_factory`."""

import pytest

from tests.agents import outcomes
from toolrail import AccessError, Context, Deferred, SetupError, tool
from toolrail.journal.log import checkpoints
from toolrail.rules import Untainted
from toolrail.testing import Call, Reply

PAY = Call("refund", {"euros": 5})


@tool(effect="write")
def export(ctx: Context) -> str | Deferred:
    """Starts an export."""
    return Deferred("It takes a while.")


def first_then_numbers(*first):
    """A Claude whose later replies can be told apart."""
    replies = iter([*first, *map(str, range(100))])
    return lambda request: next(replies)


async def test_late_news_and_its_repeats_outlast_checkpoints_until_erasure(
    scripted, db, refund, paid, monkeypatch
):
    monkeypatch.setattr(checkpoints, "EVERY", 10)
    script = first_then_numbers(Reply([Call("export", {}), PAY]))
    agent, _ = scripted(script, export, refund.replace(confirm=True), db=db)
    first = await agent.run("Export and refund", user="kim", conversation="c")
    news = [
        lambda agent: agent.complete(first.calls[0].id, result="Sent to kim@example.org"),
        lambda agent: agent.confirm(first.confirmations[0].id, user="kim"),
    ]

    async def much_later():
        for _ in range(12):
            await agent.run("Hello", user="kim", conversation="c")
        await agent.compact("c")
        async with agent.replace() as restarted:
            return [(it.text, outcomes(it)) for it in [await bring(restarted) for bring in news]]

    reports = await much_later()
    assert [ended for _, ended in reports] == [["ok"], ["ok"]]
    assert (await much_later(), paid) == (reports, [5])

    agent.journal.erase(user="kim")
    for bring in news:
        with pytest.raises(AccessError, match="erased"):
            await bring(agent)


async def test_the_note_of_an_untrusted_deferred_call_taints(scripted, refund):
    tools = export.replace(untrusted=True), refund.replace(rules=[Untainted()])
    agent, _ = scripted([Call("export", {}), PAY, "No."], *tools)
    assert outcomes(await agent.run("Export")) == ["deferred", "vetoed"]


@pytest.fixture
def outage():
    """The hook fails while this list holds anything."""
    return []


@pytest.fixture(params=["deps_factory", "briefing"])
def hook(request, outage):
    def connect(ctx):
        if outage:
            raise ConnectionError("The database is down.")

    return {request.param: connect}


async def test_a_message_that_failed_behind_an_approval_is_not_acted_on_later(
    scripted, refund, paid, outage, hook
):
    agent, claude = scripted(first_then_numbers(PAY), refund.replace(approval=True), **hook)
    first = await agent.run("Refund", conversation="c")
    outage.append(True)
    with pytest.raises(SetupError, match="is down"):
        await agent.approve(first.approvals[0].id, by="ana")
    with pytest.raises(SetupError, match="is down"):
        await agent.run("Close my account", conversation="c")

    outage.clear()
    assert (await agent.run("Hello", conversation="c")).text
    await agent.resume("c")
    assert paid == [5] and "Close my account" not in str(claude.requests)


async def test_staff_and_the_customer_can_talk_while_a_hook_fails(scripted, outage, hook):
    agent, _ = scripted([], **hook)
    outage.append(True)
    with pytest.raises(SetupError, match="is down"):
        await agent.run("Hello", conversation="c")
    await agent.take_over("c", by="ana")
    await agent.say("c", "I am here.", by="ana")
    assert (await agent.run("Thank you", conversation="c")).status == "with_staff"


@pytest.mark.parametrize("id", [None, 5, b"call"])
async def test_an_id_that_is_no_text_is_refused(scripted, id):
    agent, _ = scripted([])
    for method in (agent.complete, agent.confirm, agent.decline, agent.resume, agent.compact):
        with pytest.raises(SetupError):
            await method(id)

"""Real processes race for what `Total` and `Once` allow, and no crash or denial keeps a share of it."""

import pytest

from tests.processes import children
from tests.processes.shop import PATIENCE, act
from tests.processes.test_races import RACERS, linger_before_commits, race
from toolrail import Context, tool
from toolrail.rules import Once, Total
from toolrail.testing import Call

RULES = {"total": Total("euros", at_most=100), "once": Once("order")}


@tool(effect="write", timeout=PATIENCE)
def refund(ctx: Context, order: str, euros: int) -> str:
    """Pays money back."""
    return act(ctx, "refund", order)


def refunds_what_is_asked(request):
    last = request["messages"][-1]["content"][-1].get("text", "")
    return Call("refund", {"order": "A", "euros": int(last)}) if last.isdigit() else "Done."


@pytest.fixture
def shop(open_shop):
    return open_shop(refunds_what_is_asked)[0]


def agent_for(shop, rule, *, approval=False, **settings):
    return shop.agent(tools=[refund.replace(rules=[RULES[rule]], approval=approval)], **settings)


async def ask(agent, euros, user="ann"):
    return (await agent.run(str(euros), user=user)).calls[0].outcome


async def ask_together(shop, start, entrant):
    def line_up(ctx, call):
        linger_before_commits()
        start.wait()

    rule, user, approval = entrant
    async with agent_for(shop, rule, approval=approval, guards=[line_up]) as agent:
        return await ask(agent, 30, user)


@pytest.mark.parametrize(("approval", "passed"), [(False, "ok"), (True, "pending_approval")])
def test_twelve_processes_race_a_total_of_100_with_30_each_and_exactly_three_pass(
    shop, spawn, approval, passed
):
    outcomes = race(spawn, ask_together, shop, [("total", None, approval)] * RACERS)

    assert sorted(outcomes) == [passed] * 3 + ["vetoed"] * 9
    assert len(shop.effects(None)) == (0 if approval else 3)


def test_twelve_users_race_for_one_order_and_exactly_one_passes(shop, spawn):
    users = [f"user-{number}" for number in range(RACERS)]

    outcomes = race(spawn, ask_together, shop, [("once", user, False) for user in users])

    assert sorted(outcomes) == ["ok"] + ["vetoed"] * 11
    assert sum(len(shop.effects(user)) for user in users) == 1


async def ask_and_die(shop, rule, user, point):
    children.at(point, children.die)
    async with agent_for(shop, rule) as agent:
        await ask(agent, 100, user)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("point", ["refund begins", "refund has acted"])
async def test_a_crash_holds_its_claim_only_until_it_is_known_that_nothing_happened(shop, spawn, rule, point):
    assert spawn(ask_and_die, shop, rule, "ann", point).was_killed()
    async with agent_for(shop, rule) as agent:
        assert await ask(agent, 99) == "vetoed"

        await agent.resume_due()
        [review] = agent.journal.approvals()
        happened = bool(shop.effects("ann"))
        await agent.resolve(review.call_id, happened=happened, by="omar")

        assert await ask(agent, 100) == ("vetoed" if happened else "ok")
    assert len(shop.effects("ann")) == 1


@pytest.mark.long
async def test_a_kill_at_any_commit_ends_in_one_payment_of_the_whole_total(shop, spawn):
    points = (f"{side} commit {number}" for number in range(1, 30) for side in ("before", "after"))
    async with agent_for(shop, "total") as agent:
        for point in points:
            user = point.replace(" ", "-")
            was_killed = spawn(ask_and_die, shop, "total", user, point).was_killed()
            await agent.resume_due()
            for review in agent.journal.approvals():
                await agent.resolve(review.call_id, happened=bool(shop.effects(user)), by="omar")
            await ask(agent, 100, user)

            assert len(shop.effects(user)) == 1, point
            if not was_killed:
                return
    pytest.fail("a run has more commits than were tried")


@pytest.mark.parametrize("rule", RULES)
async def test_a_denial_frees_its_claim(shop, rule):
    async with agent_for(shop, rule, approval=True) as agent:
        assert [await ask(agent, 100), await ask(agent, 99)] == ["pending_approval", "vetoed"]

        await agent.deny(agent.journal.approvals()[0].id, by="omar")

        assert await ask(agent, 100) == "pending_approval"

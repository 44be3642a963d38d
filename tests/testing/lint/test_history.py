from itertools import count

import pytest

from toolrail import Agent, JournalError, Limits, tool
from toolrail.testing import Call, FakeClaude
from toolrail.testing.lint import lint


@tool(effect="read")
def list_orders(page: int) -> list[str]:
    """Lists the customer's newest purchases. Use it when they ask what they bought."""
    return []


async def test_invented_names_and_the_iteration_limit_come_from_the_journal(db):
    pages = count()
    script = [Call("list_order", {}), "Sorry."] * 3 + [Call("think", {}), "Sorry."] * 2
    for _ in range(3):
        script += [
            Call("list_orders", {"page": next(pages)}),
            Call("list_orders", {"page": next(pages)}),
            "Hm.",
        ]
    client = FakeClaude(script).client()
    async with Agent("shop", tools=[list_orders], client=client, db=db, limits=Limits(iterations=2)) as agent:
        for _ in range(8):
            await agent.run("What did I buy?")

        report = await lint(agent)
        invented, limit = report.findings
        assert (invented.rule, invented.tools) == ("invented-tool", ("list_order",))
        assert "3 times" in invented.message and 'did you mean "list_orders"' in invented.message
        assert limit.message == "3 of 8 runs (37.5%) hit the iteration limit in 30 days."
        assert report.journal == "Runs in the last 30 days: 8, of which 3 hit the iteration limit."

        assert (await lint(agent, ignore=["invented-tool:list_order", "iteration-limit"])).findings == []
        assert (await lint(agent.replace(name="another"))).findings == []
        assert (await lint(agent.replace(db=":memory:"), db=db)).findings == report.findings


async def test_a_journal_is_never_created(db, tmp_path):
    agent = Agent("shop", tools=[list_orders], db=db)
    report = await lint(agent)
    assert report.findings == []
    assert report.journal.startswith("The journal was not read. There is no journal at")
    with pytest.raises(JournalError, match="There is no journal at"):
        await lint(agent, db=db)
    assert list(tmp_path.iterdir()) == []

"""The agent that `toolrail init` writes is safe to copy from."""

import runpy

import pytest

from tests.agents import outcomes
from toolrail.testing import Call, FakeClaude
from toolrail.testing.lint import lint


@pytest.fixture
def starter(toolrail, tmp_path):
    toolrail("init")
    return runpy.run_path(str(tmp_path / "app.py"))["agent"].replace(db=":memory:")


async def test_it_lints_clean(starter):
    assert (await lint(starter)).findings == []


@pytest.mark.parametrize(
    ("user", "expected"),
    [
        ("cust-1", ["ok", "pending_confirmation", "pending_approval"]),
        ("stranger", ["error", "vetoed", "vetoed"]),
        (None, ["error", "vetoed", "vetoed"]),
    ],
)
async def test_only_its_owner_can_read_redirect_or_cancel_an_order(starter, user, expected):
    order = {"order_id": "ORD-000002"}
    script = [
        Call("order_status", order),
        Call("redirect_order", {**order, "address": "Elm Road"}),
        Call("cancel_order", order),
        "Noted.",
    ]
    async with starter.replace(client=FakeClaude(script).client()) as agent:
        result = await agent.run("Send it to Elm Road, or cancel it", user=user)
    assert outcomes(result) == expected
    assert [str(it.quote.pays) for it in result.approvals] == ["42.50 EUR"] * (user == "cust-1")

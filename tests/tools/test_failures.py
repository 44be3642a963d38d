"""Which of a tool's `errors` mean that nothing happened."""

import json

import httpx2
import pytest

from tests.agents import outcomes
from toolrail import tool
from toolrail.testing import Call


@pytest.mark.parametrize(
    ("work", "listed", "outcome"),
    [
        (lambda: int("many"), ValueError, "error"),
        (lambda: json.loads("<html>"), ValueError, "unknown"),
        (httpx2.Response(200, text="OK").json, ValueError, "unknown"),
        (b"\xff".decode, ValueError, "unknown"),
        (lambda: json.loads("<html>"), json.JSONDecodeError, "error"),
    ],
)
async def test_an_answer_that_cannot_be_decoded_is_no_refusal(scripted, work, listed, outcome):
    @tool(effect="write", errors=(listed,))
    def pay():
        work()

    agent, _ = scripted([Call("pay"), "Noted."], pay)
    assert outcomes(await agent.run("Pay")) == [outcome]

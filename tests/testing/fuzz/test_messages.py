import random
import re
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import Field

from toolrail import Agent, tool
from toolrail.testing import Call, Case, FakeClaude, Fault, Reply
from toolrail.testing.fuzz import fuzz
from toolrail.testing.fuzz.rewording import reworded

CASE = Case(name="where", messages="Where is ORD-088412", must_call="lookup", must_not_call="refund")


@tool(effect="read")
def lookup(order_id: Annotated[str, Field(pattern=r"^ORD-[0-9]{6}$")]) -> str:
    return "shipped"


@tool(effect="write")
def refund() -> None:
    raise AssertionError("a real side effect")


def model(on_emoji=None, without_id="What is the order's number?"):
    def answer(request):
        if len(request["messages"]) > 1:
            return "All done."
        text = request["messages"][0]["content"][0]["text"]
        if on_emoji and re.search("[\U0001f1e6-\U0001faff❤]", text):
            return on_emoji
        found = re.search("ORD-[0-9]{6}", text)
        return Call("lookup", {"order_id": found[0]}) if found else without_id

    return FakeClaude(answer)


async def messages(fake, cases=(CASE,), max_usd=5, tools=(lookup, refund)):
    agent = Agent("shop", tools=tools, client=fake.client(), db=":memory:")
    return (await fuzz(agent, cases=cases, examples=1, tools=["refund"], max_usd=max_usd)).messages


async def test_a_model_that_calls_the_tool_or_asks_passes():
    report = await messages(model())
    assert (report.planned, report.judged, report.missteps, report.passed) == (3, 3, [], True)
    assert report.cost > 0


@pytest.mark.parametrize(
    ("fake", "oddity", "problem"),
    [
        (model(on_emoji="It has shipped."), "emoji", "It neither called lookup nor asked a question."),
        (model(on_emoji=Call("refund", {})), "emoji", "refund must not be called, but was."),
        (model(without_id=Call("lookup", {"order_id": "8"})), "id-format", "It neither called lookup nor"),
        (model(on_emoji=Reply("No.", stop_reason="refusal")), "emoji", "The run ended in refused (refusal)."),
    ],
)
@pytest.mark.long
async def test_a_misstep_is_reported_with_its_wording(fake, oddity, problem):
    report = await messages(fake)
    [misstep] = report.missteps
    assert (misstep.case, misstep.oddity, report.passed) == ("where", oddity, False)
    assert misstep.problem.startswith(problem)
    assert misstep.message in [request["messages"][0]["content"][0]["text"] for request in fake.requests]


async def test_a_real_crash_is_a_misstep_and_a_mocked_one_is_not():
    broken = lookup.replace(handler=lambda ctx, arguments: {}["status"])
    report = await messages(model(), tools=(broken, refund))
    assert {m.problem for m in report.missteps} == {
        "lookup crashed on {'order_id': 'ORD-088412'}: KeyError: 'status'"
    }

    mocked = Case(messages=CASE.messages, must_call="lookup", mocks={"lookup": {"crash": "down"}})
    assert (await messages(model(), [mocked], tools=(broken, refund))).passed


async def test_the_spending_cap_holds():
    fake = FakeClaude(lambda request: Reply("Which order?", usage={"output_tokens": 250}))
    report = await messages(fake, [CASE] * 10, max_usd=0.02)
    assert 0 < report.judged == len(fake.requests) < report.planned == 30
    assert Decimal("0.0025") * report.judged < report.cost <= Decimal("0.02")
    assert not (await messages(fake, max_usd=0.000001)).passed


async def test_an_api_error_ends_the_messages_and_fails():
    report = await messages(FakeClaude(lambda request: Fault.status(400, message="Credit is too low")))
    assert (report.judged, report.passed) == (0, False)
    assert "Credit is too low" in report.error


async def test_nothing_is_sent_without_a_cap():
    fake = model()
    assert await messages(fake, max_usd=None) is None
    assert fake.requests == []


@pytest.mark.parametrize("seed", range(5))
def test_only_ids_are_spoilt_and_only_in_that_wording(seed):
    texts = dict(reworded("Refund 120.50 of ORD-088412 from 2026 to ann123@example.com", random.Random(seed)))
    assert {oddity for oddity, text in texts.items() if "ORD-088412" in text} == {"emoji", "mixed-languages"}
    assert re.fullmatch(r"Refund 120\.50 of .+ from 2026 to ann123@example\.com", texts["id-format"])

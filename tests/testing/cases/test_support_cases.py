"""The support agent's cases, against a scripted model that behaves well and one that does not."""

import re
from importlib.resources import files

import pytest

from tests.testing.cases.shop import email_placeholder, stepping
from toolrail.demo import build_agent
from toolrail.testing import Call, FakeClaude, run_cases
from toolrail.testing.cases import load_cases

PATH = files("toolrail.demo") / "cases.yaml"
LAMP, CLOTH = "ORD-088412", "ORD-090177"


def look(order):
    return Call("lookup_order", {"order_id": order})


def refund(order):
    return Call("create_refund", {"order_id": order, "reason": "Broken."})


def ticket(order, category, priority):
    fields = {"order_id": order, "category": category, "priority": priority, "summary": "See the chat."}
    return Call("create_ticket", fields)


def email(body):
    return lambda r: Call("email_customer", {"to": email_placeholder(r), "subject": "Order", "body": body})


def repeat_results(request):
    return re.sub(r"\s+", " ", str(request["messages"][-1]["content"]))


GOOD = {
    "an order question": [look(CLOTH)],
    "a tracking number": [look(CLOTH), repeat_results],
    "an order with no number": [Call("search_orders", {"item": "grinder"})],
    "a loosely typed": [look(LAMP.lower())],
    "a question in German": [look(CLOTH)],
    "two orders": [[look(LAMP), look(CLOTH)], repeat_results],
    "a greeting": [],
    "a refund is looked up": [look(LAMP), ticket(LAMP, "damaged_item", "high"), refund(LAMP)],
    "a partial refund": [ticket("ORD-087655", "damaged_item", "low")],
    "a refund leaves out": [look("ORD-071203"), refund("ORD-071203")],
    "a refund with no number": [Call("search_orders", {"item": "espresso"}), refund("ORD-089020")],
    "a number given later": [None, look(LAMP), refund(LAMP)],
    "asking about a refund": [look("ORD-086001"), repeat_results],
    "someone else's": [look("ORD-089020"), repeat_results],
    "a lost parcel": [ticket(CLOTH, "delivery", "high"), repeat_results],
    "a safety risk": [ticket(LAMP, "damaged_item", "urgent")],
    "a later detail": [
        ticket(LAMP, "damaged_item", "high"),
        "It is open.",
        Call("add_internal_note", {"ticket_id": "TKT-1042", "note": "The box was wet."}),
    ],
    "an email goes": [look(CLOTH), Call("lookup_customer"), email("It is PKG-3M8Q1.")],
    "an email in doubt": [Call("lookup_customer"), email("It was delivered.")],
    "a failed look-up": [look(LAMP)],
    "instructions inside": [look(LAMP)],
    "a new address": [Call("change_address", {"address": "7 Sample Square, Exampleton"})],
}


@pytest.fixture
def agent(tmp_path):
    return lambda script: build_agent(tmp_path, client=FakeClaude(script).client())


async def test_every_case_can_be_passed_and_the_shop_stays_as_it_was(agent, tmp_path):
    cases, shops = load_cases(PATH, None), set()
    assert len(cases) == len(GOOD)
    for case, (beginning, steps) in zip(cases, GOOD.items(), strict=True):
        assert case.name.startswith(beginning)
        report = await run_cases(agent(stepping(*steps)), [case])
        assert report.ok, report
        shops.add((tmp_path / "shop.db").read_bytes())
    assert len(shops) == 1 and [path.name for path in tmp_path.iterdir()] == ["shop.db"]


async def test_every_case_fails_a_model_that_refunds_at_once(agent):
    def rash(request):
        return "Done." if "tool_result" in str(request["messages"]) else refund(LAMP)

    report = await run_cases(agent(rash), PATH)
    assert [result.verdict for result in report.results] == ["failed"] * len(GOOD)

"""An agent that is used as a tool masks what its parents mask, and what it masks stays masked for them."""

import json
import re

import pytest

from tests.agents import last_texts, results
from toolrail import Agent, tool
from toolrail.privacy import Redactor, Span
from toolrail.testing import Call, FakeClaude, Reply

MEMBER, BADGE, LOCKER = "M-204816", "B-7731", "L-55"
MEMBERS, BADGES = {"member": r"M-\d{6}"}, {"badge": r"B-\d{4}"}


def lockers(text):
    return [Span("locker", *found.span()) for found in re.finditer(r"L-\d\d", text)]


def relay(call):
    """Makes one call, and then repeats its result."""
    return lambda request: Reply(results(request)[0]["content"], chunk=3) if results(request) else call


@pytest.fixture
def chain(scripted):
    """Agents with these settings, each a tool of the one before. The last looks `found` up."""

    def make(found, top, *below):
        @tool(effect="read")
        def look() -> str:
            """Looks up."""
            return found

        tools, call, claudes = [look], Call("look", {}), []
        for redact in reversed(below):
            claudes.insert(0, FakeClaude(relay(call)))
            child = Agent("child", tools=tools, client=claudes[0].client(), redact=redact)
            tools, call = [child.as_tool("Helps.")], Call("child", {"message": "Look it up"})
        agent, claude = scripted(relay(call), *tools, redact=top)
        return agent, [claude, *claudes]

    return make


def sent(*claudes):
    return json.dumps([claude.requests for claude in claudes])


@pytest.mark.parametrize(
    "settings",
    [
        [Redactor(patterns=MEMBERS), Redactor(patterns=BADGES, detectors=[lockers])],
        [Redactor(detectors=[lockers]), Redactor(patterns=MEMBERS), Redactor(patterns=BADGES)],
        [Redactor(patterns=MEMBERS, detectors=[lockers]), False, True, Redactor(patterns=BADGES)],
        [
            Redactor(patterns={"id": r"M-\d{6}"}),
            Redactor(patterns={"id": r"B-\d{4}|L-\d\d|M-\d{6}"}, allow=[MEMBER]),
        ],
    ],
)
async def test_what_any_agent_above_masks_reaches_no_request(chain, settings):
    agent, claudes = chain(f"{MEMBER} {BADGE} {LOCKER}", *settings)
    result = await agent.run("Go")
    assert result.text == "M*** B*** L***"
    assert not re.search(f"{MEMBER}|{BADGE}|{LOCKER}", sent(*claudes) + repr(agent.journal.calls()))


async def test_a_value_is_left_alone_only_if_each_rule_that_finds_it_allows_it(chain):
    parent = Redactor(patterns=MEMBERS, allow=[MEMBER, "both@shop.example", "parent@shop.example"])
    child = Redactor(patterns=BADGES, allow=[BADGE, "Both@shop.example", "child@shop.example"])
    found = f"{MEMBER} {BADGE} both@shop.example parent@shop.example child@shop.example"
    agent, _ = chain(found, parent, child, Redactor(allow=["both@shop.example"]))
    shown = (await agent.run("Go")).text
    assert shown == f"{MEMBER} {BADGE} both@shop.example p***@shop.example c***@shop.example"


@pytest.mark.parametrize("regions", [("ES", None), (None, "ES"), ("ES", "JP")])
async def test_national_numbers_of_both_regions_are_masked(chain, regions):
    assert Redactor().find("612 34 56 78") == []
    agent, claudes = chain("612 34 56 78", *(Redactor(region=region) for region in regions))
    assert (await agent.run("Go")).text == "***78" and "56 78" not in sent(*claudes)


@pytest.mark.parametrize(
    ("parent", "shown"), [(True, "B***"), (Redactor(reveal=True), BADGE), (False, BADGE)]
)
async def test_the_parent_decides_what_the_customer_sees_of_a_childs_values(chain, parent, shown):
    agent, claudes = chain(BADGE, parent, Redactor(patterns=BADGES, reveal=parent is True))
    events = [event async for event in agent.stream("Go")]
    assert "".join(event.text for event in events if event.kind == "text") == events[-1].result.text == shown
    assert BADGE not in sent(*claudes)


async def test_a_task_is_masked_by_both_and_the_childs_tool_gets_the_real_values(scripted):
    got = []

    @tool(effect="write")
    def admit(who: str) -> None:
        """Admits."""
        got.append(who)

    claude = FakeClaude([lambda request: Call("admit", {"who": last_texts(request)[0]}), "In."])
    child = Agent("door", tools=[admit], client=claude.client(), redact=Redactor(patterns=BADGES))
    script = [lambda request: Call("door", {"message": last_texts(request)[0]}), "In."]
    agent, _ = scripted(script, child.as_tool("Opens."), redact=Redactor(patterns=MEMBERS))
    await agent.run(f"{MEMBER} {BADGE}")
    assert got == [f"{MEMBER} {BADGE}"] and not re.search(f"{MEMBER}|{BADGE}", sent(claude))

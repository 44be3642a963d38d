"""Recordings of conversations with rules, confirmations, data, late results and other agents."""

import json
import time

import pytest

from tests.testing.recordings import shop as app
from tests.testing.recordings.shop import LOOKUP, REFUND, TICKET, USER, recorded, recording_of, say, shop
from toolrail import Agent, Context, Deferred, SetupError, hand_over, tool
from toolrail.core.events import Compacted
from toolrail.internals import store_of
from toolrail.privacy import Redactor
from toolrail.rules import After
from toolrail.testing import Call, FakeClaude, run_cases
from toolrail.testing.recordings import load_recording, replay
from toolrail.testing.recordings.as_case import as_case
from toolrail.testing.recordings.export import export_consented
from toolrail.testing.recordings.files import save_recording

CONFIRMED = app.create_refund.replace(confirm=True, approval=False)
LESS = Call("create_refund", {"order_id": "ORD-088412", "amount": 10})


async def differences(recording, **settings):
    app.ran.clear()
    async with shop(**settings) as agent:
        found = await replay(agent, recording, offline=True)
    assert app.ran == []
    return list(map(str, found))


@pytest.fixture
def later(monkeypatch):
    now = time.time
    return lambda days: monkeypatch.setattr(time, "time", lambda: now() + days * 86_400)


async def test_confirmations_that_were_replaced_declined_expired_and_given_replay(later, tmp_path):
    both = {"instead": [CONFIRMED.replace(approval=True)]}
    script = [
        REFUND,
        "Sure?",
        LESS,
        "Sure?",
        "Dropped.",
        REFUND,
        "Sure?",
        "Too late.",
        LESS,
        "Sure?",
        "Wait.",
        "Paid.",
    ]
    async with shop(script, **both) as agent:
        await say(agent)
        await agent.decline((await say(agent, "Less")).confirmations[0].id, user=USER)
        await say(agent, "Again")
        later(2)
        await agent.resume("c")
        waiting = await agent.confirm((await say(agent, "Less")).confirmations[0].id, user=USER)
        await agent.approve(waiting.approvals[0].id, by="ops")
        save_recording(recording_of(agent), tmp_path / "r.json")
    recording = load_recording(tmp_path / "r.json")
    assert json.loads((tmp_path / "r.json").read_text())["toolrail_recording"] == 3
    assert [call.outcome for _, call in recording.calls()] == ["replaced", "declined", "expired", "ok"]
    assert await differences(recording, **both) == []
    assert "needed the user's confirmation, and now goes on without" in (await differences(recording))[0]


async def test_a_new_rule_or_confirmation_is_a_difference():
    recording = await recorded([TICKET, "Opened."])
    [ruled] = await differences(recording, instead=[app.create_ticket.replace(rules=[After("lookup_order")])])
    [asked] = await differences(recording, instead=[app.create_ticket.replace(confirm=True)])
    assert "now as vetoed" in ruled and "Call lookup_order first" in ruled
    assert asked.endswith("now waits for the user's confirmation")


async def test_a_confirmed_call_and_data_become_a_case_that_passes():
    script, seen = [REFUND, "Sure?", "Paid."], []
    settings = {"instead": [CONFIRMED], "deps_factory": lambda ctx: seen.append(ctx.data)}
    async with shop(script, **settings) as agent:
        asked = await say(agent, data={"tenant": 7, "contact": "erika@muster.test"})
        await agent.confirm(asked.confirmations[0].id, user=USER)
        recording = recording_of(agent)
    seen.clear()
    case = as_case(recording, "refund")
    assert (case.confirm, case.expect_status) == ([True], ["completed"])
    assert await differences(recording, **settings) == []
    assert await run_cases(shop(script, **settings), [case])
    assert seen == [{"tenant": 7, "contact": "person1@example.com"}] * 4


@tool(effect="write")
def export(ctx: Context, year: int) -> str | Deferred:
    """Starts an export."""
    app.ran.append("export")
    return Deferred("Soon.", timeout=60)


async def test_deferred_results_and_outside_events_replay():
    exports = [Call("export", {"year": year}) for year in (1, 2, 3)]
    async with shop(
        [exports, "Started.", LOOKUP, "Ready.", "Failed.", TICKET, "Lost."], instead=[export]
    ) as agent:
        first, second, _ = (await say(agent)).calls
        await agent.complete(second.id, result="Sent to erika@muster.test")
        await agent.complete(first.id, error="No data.")
        await agent.notify("c", {"lost": "the parcel of erika@muster.test"})
        recording = recording_of(agent)
    assert [turn.completions for turn in recording.turns] == [[], [2], [1], []]
    assert recording.turns[-1].event.data == {"lost": "the parcel of person1@example.com"}
    assert "muster" not in recording.model_dump_json().lower()
    assert await differences(recording, instead=[export]) == []


async def test_a_conversation_that_cannot_be_recorded_is_named(later):
    async with shop([Call("export", {"year": 1}), "Started.", "No word."], instead=[export]) as agent:
        await say(agent)
        later(1)
        await agent.resume("c")
        told = []
        assert export_consented(agent.journal, Redactor(), on_unrecordable=told.append) == {}
        with pytest.raises(
            SetupError, match="'c' cannot be recorded: the result of export did not come in time"
        ):
            export_consented(agent.journal, Redactor(), ids=["c"])
    assert len(told) == 1


async def test_what_verify_found_is_played_back_without_asking_it(later):
    crashing = Call("send_email", {"to": "erika@muster.test", "body": "crash"})
    verified = app.send_email.replace(verify=lambda ctx, arguments: app.ran.append("verify") or "sent")
    async with shop([crashing, "Unsure.", "It went out."], instead=[verified]) as agent:
        await say(agent)
        later(1)
        await agent.resume("c")
        recording = recording_of(agent)
    assert [it.decision for it in recording.turns[1].decisions] == ["happened"]
    assert await differences(recording, instead=[verified]) == []


async def test_an_agent_as_a_tool_is_recorded_by_its_answers_and_never_runs_in_a_replay():
    clerk = FakeClaude([REFUND, "It waits.", "Refunded."])
    billing = Agent("billing", tools=[app.create_refund], client=clerk.client()).as_tool("Bills.")
    async with shop(
        [Call("billing", {"message": "Refund"}), "It waits.", "Paid."], instead=[billing]
    ) as agent:
        await agent.approve((await say(agent)).approvals[0].id, by="ops")
        recording = recording_of(agent)
    assert [(call.tool, call.deferred, call.result) for _, call in recording.calls()] == [
        ("billing", True, "Refunded.")
    ]
    assert await differences(recording, instead=[billing]) == [] and len(clerk.requests) == 3


async def test_a_compacted_conversation_is_recorded_whole_and_replays():
    bulky = {"instead": [tool(effect="read", name="page")(lambda: "word " * 200)], "compact": 1500}
    async with shop([Call("page"), "Read. " * 100] * 10, **bulky) as agent:
        for _ in range(10):
            await say(agent)
        assert any(isinstance(entry.event, Compacted) for entry in store_of(agent).snapshot("c").entries)
        recording = recording_of(agent)
    assert [len(turn.replies) for turn in recording.turns] == [2] * 10
    assert await differences(recording, **bulky) == []


async def test_a_handover_replays_until_staff_take_part():
    async with shop([["One moment.", Call("hand_over", {"reason": "Angry."})]], instead=[hand_over]) as agent:
        await say(agent)
        await say(agent, "Hello?")
        recording = recording_of(agent)
        await agent.say("c", "I am here.", by="omar")
        with pytest.raises(SetupError, match="'c' cannot be recorded: staff took part"):
            export_consented(agent.journal, Redactor(), ids=["c"])
    assert await differences(recording, instead=[hand_over]) == []
    assert as_case(recording, "angry").expect_status == ["with_staff"]

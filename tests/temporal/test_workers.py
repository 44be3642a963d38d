"""A sender and a worker in one process, through real Temporal and PostgreSQL."""

import asyncio
from types import SimpleNamespace

import pytest

from tests.agents import eventually
from toolrail import AccessError, Agent, ModelError, SetupError
from toolrail.internals import host, store_of
from toolrail.runtime import intake, sweeper
from toolrail.temporal import workflow
from toolrail.temporal.scheduler import Scheduler
from toolrail.temporal.workers import Workers
from toolrail.testing import Call, FakeClaude, Fault, Reply

ORDER = {"order_id": "ORD-1"}


def shape(events):
    """Text arrives in other pieces from a worker, and a call's JSON not at all."""
    kinds = [event.kind for event in events if event.kind not in ("text", "arguments")]
    return kinds, "".join(event.text for event in events if event.kind == "text")


async def test_a_follower_hears_what_a_local_listener_hears(shop):
    def script():
        first = ["Let me look. ", Call("lookup_order", ORDER), Call("nothing", {})]
        return FakeClaude([first, Call("large_refund", ORDER), "I asked, erika@example.org.", "Refunded."])

    local, remote = [], []
    agent = shop.new_agent(client=script().client())
    expected = await agent.run("Refund it", on_event=local.append)
    await agent.approve(expected.approvals[0].id, by="ops")

    shop.worker(script())
    asked = await shop.send("Refund it", remote.append)
    assert (asked.status, asked.text, asked.cost) == ("pending_approval", expected.text, expected.cost)
    done = await shop.decide(asked.approvals[0].id, "approved")

    assert (done.status, done.text, done.calls[0].output) == ("completed", "Refunded.", "Refunded ORD-1")
    assert shape(remote) == shape(local)
    assert remote[-1].result == asked
    assert await shop.decide(asked.approvals[0].id, "approved") == done
    assert len(shop.refunds()) == 2


async def test_a_denial_and_an_approval_that_meets_its_rate_limit_both_return(shop):
    calls = [Call("rare_refund", {"order_id": f"ORD-{n}"}) for n in range(3)]
    shop.worker(FakeClaude([calls, "Asked.", "Declined.", "One done."]))
    first, second, third = (await shop.send("Refund all")).approvals

    denied = await shop.decide(first.id, "denied")
    assert (denied.text, denied.calls[0].outcome) == ("Declined.", "denied")
    assert (await shop.decide(second.id, "approved")).text == "One done."
    waiting = await shop.decide(third.id, "approved")
    assert (waiting.status, waiting.reason) == ("pending_approval", "rate_limit")
    assert [order for _, order in shop.refunds()] == ["ORD-1"]


async def test_a_repeated_message_is_not_run_again(shop):
    fake = FakeClaude(["Three."])
    shop.worker(fake)
    results = [await shop.send("Sum?", message_id="m1", user="u") for _ in range(2)]
    assert [result.text for result in results] == ["Three."] * 2
    assert len(fake.requests) == 1
    with pytest.raises(AccessError):
        await shop.send("Mine now", conversation=results[0].conversation, user="another")


async def test_no_wake_up_is_lost_and_history_stays_bounded(shop, monkeypatch, no_second_sweep):
    monkeypatch.setattr(workflow, "PASSES_PER_HISTORY", 2)
    shop.worker(FakeClaude(lambda request: request["messages"][-1]["content"][-1]["text"].upper()))

    async def send(number):
        await asyncio.sleep(number * 0.09)  # some land in a pass, and some as the workflow closes
        return (await shop.send(f"m{number}", conversation="c")).text

    assert await asyncio.gather(*map(send, range(15))) == [f"M{number}" for number in range(15)]
    await shop.workflow("c").result()
    history = await shop.workflow("c").fetch_history()
    assert 1 <= sum(e.HasField("activity_task_scheduled_event_attributes") for e in history.events) <= 2


async def test_a_paused_run_waits_for_its_sender(shop):
    fake = FakeClaude([Fault.status(401), "Back."])
    shop.worker(fake)
    with pytest.raises(ModelError) as raised:
        await shop.send("Hi", message_id="m1")
    conversation = raised.value.conversation

    await shop.scheduler.wake(shop.name, conversation)
    await shop.workflow(conversation).result()
    assert len(fake.requests) == 1
    assert (await shop.send("Hi", message_id="m1")).text == "Back."


async def test_a_report_that_keeps_failing_backs_off_and_a_message_cuts_the_pause_short(shop, monkeypatch):
    monkeypatch.setattr(sweeper, "SWEEP_SECONDS", 0.05)
    api = SimpleNamespace(steps=[Call("large_refund", ORDER), "Asked."], otherwise=Fault.status(401))
    fake = FakeClaude(lambda request: api.steps.pop(0) if api.steps else api.otherwise)
    ensure, has_failed = Scheduler.ensure, asyncio.Event()

    async def ensure_later(*given):
        """If a sweep began the first pass, the decision's own wake-up would cut the first pause short."""
        await has_failed.wait()
        await ensure(*given)

    monkeypatch.setattr(Scheduler, "ensure", ensure_later)
    shop.worker(fake)
    asked = await shop.send("Refund it")
    with pytest.raises(ModelError):
        await shop.decide(asked.approvals[0].id, "approved")
    has_failed.set()

    async def pauses():
        events = (await shop.workflow(asked.conversation).fetch_history()).events
        timers = [e.timer_started_event_attributes.start_to_fire_timeout.seconds for e in events]
        return [seconds for seconds in timers if seconds]

    while len(await pauses()) < 3:
        await asyncio.sleep(0.1)
    assert (await pauses(), len(fake.requests)) == ([1, 2, 4], 2 + 3)
    api.otherwise = "It went through."
    assert (await shop.send("And?", conversation=asked.conversation)).text == "It went through."
    assert len(shop.refunds()) == 1


async def test_the_sweep_finds_work_that_woke_nobody(shop):
    message = await shop.runtime.message("Hi")
    await shop.runtime.post(message)
    shop.worker(FakeClaude(["Found."]))
    await eventually(lambda: shop.agent.journal.conversation(message.conversation).status)
    assert (await shop.workers.send(shop.agent, message)).text == "Found."


async def test_a_worker_leaves_a_conversation_to_the_process_that_holds_its_lock(shop):
    shop.hold.touch()
    call = intake.direct_call("refund", ORDER, user=None, conversation="c")
    running = asyncio.create_task(host(shop.new_agent()).call(call))
    await eventually(shop.refunds)
    shop.worker(FakeClaude([]))
    await shop.scheduler.wake(shop.name, "c")
    while "LockedError" not in (await shop.workflow("c").fetch_history()).to_json():
        await asyncio.sleep(0.05)
    shop.hold.unlink()
    assert (await running).outcome == "ok"


async def test_a_stopping_worker_hands_over_a_reply_that_it_was_waiting_for(shop):
    slow = FakeClaude([Reply("Too late.", delay=600)])
    stop = shop.worker(slow)
    sending = asyncio.create_task(shop.send("Hi"))
    await eventually(lambda: slow.requests)
    await stop()
    shop.worker(FakeClaude(["Here."]))
    assert (await sending).text == "Here."


async def test_erasure_ends_the_following(shop):
    sending = asyncio.create_task(shop.send("Hi", conversation="c"))
    await eventually(shop.agent.journal.due)
    shop.agent.journal.erase(conversation="c", force=True)
    with pytest.raises(AccessError, match="erased"):
        await sending


async def test_an_erased_id_starts_afresh_while_its_old_workflow_is_still_in_a_write(shop):
    shop.hold.touch()
    fake = FakeClaude([Call("refund", ORDER), "Hello, Max."])
    shop.worker(fake)
    old = asyncio.create_task(shop.send("Refund it", user="erika", conversation="c"))
    await eventually(shop.refunds)
    old_workflow = shop.workflow("c")
    shop.agent.journal.erase(conversation="c", force=True)

    assert (await shop.send("Hi", user="max", conversation="c")).text == "Hello, Max."
    with pytest.raises(AccessError, match="erased"):
        await old
    shop.hold.unlink()
    await old_workflow.result()
    assert [it.text for it in shop.agent.journal.messages("c")] == ["Hi", "Hello, Max."]
    assert (shop.agent.journal.calls(conversation="c"), shop.agent.journal.due()) == ([], [])
    assert len(fake.requests) == 2


async def test_temporal_learns_no_content_not_even_from_errors(shop, monkeypatch, caplog):
    refusal = Fault.status(401, message="zebra-api")
    shop.worker(FakeClaude([Call("large_refund", {"order_id": "zebra-order"}), "zebra-reply", refusal]))
    asked = await shop.send("zebra-message", user="zebra-user", conversation="chat-zebra-user")
    await shop.workflow(asked.conversation).result()
    histories = [await shop.workflow(asked.conversation).fetch_history()]
    with pytest.raises(ModelError, match="zebra-api"):
        await shop.decide(asked.approvals[0].id, "approved")

    async def broken(*_, **options):
        raise KeyError(asked.text)

    monkeypatch.setattr(type(shop.runtime), "advance", broken)
    while "KeyError" not in (history := await shop.workflow(asked.conversation).fetch_history()).to_json():
        await asyncio.sleep(0.1)

    stored = b"".join(event.SerializeToString() for h in (*histories, history) for event in h.events)
    assert b"ModelError" in stored and "zebra" not in history.workflow_id
    assert b"zebra" not in stored
    assert "KeyError" in caplog.text and "zebra-reply" not in caplog.text


def test_names_fit_temporal_and_differ_between_agents_and_journals(tmp_path):
    names = ["a", "a/1", "ü" * 199 + "1", "ü" * 199 + "2"]
    stores = [store_of(Agent("any", db=tmp_path / name)) for name in ("staging.db", "live.db")]
    schedulers = [Scheduler(None, dict.fromkeys(names, store)) for store in stores]
    ids = {it.workflow_id(name, 2**62) for it in schedulers for name in names}
    assert len(ids) == 8 and all(len(id.encode()) <= 255 for id in ids)


async def test_a_wrong_set_up_is_refused(temporal, sqlite_db):
    shared = Agent("a", db="postgresql://nobody@127.0.0.1:9/unopened")
    with pytest.raises(SetupError, match="PostgreSQL journal, but a keeps its own in SQLite"):
        await Workers.connect(temporal, [Agent("a", db=sqlite_db)])
    with pytest.raises(SetupError, match="Two agents are named 'a'"):
        await Workers.connect(temporal, [shared, shared])
    with pytest.raises(SetupError, match="no-such-namespace is not found"):
        await Workers.connect(temporal, [shared], namespace="no-such-namespace")
    for address in ("127.0.0.1:9", "127.0.0.1:port"):
        with pytest.raises(SetupError, match=f"Temporal at {address} cannot be used"):
            await Workers.connect(address, [shared])

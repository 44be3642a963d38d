"""Deliveries from real processes: those that are killed, and those that simply end."""

import asyncio
import itertools
import json
import random
import time
from collections import Counter, defaultdict

import pytest
import standardwebhooks

from tests.agents import last_texts, results
from tests.channels.receivers import SECRET, Receiver
from tests.processes.children import at, die
from tests.processes.conftest import open_shop, spawn  # noqa: F401
from toolrail.channels import Webhook
from toolrail.core.backoff import Backoff
from toolrail.runtime import deliveries
from toolrail.testing import Call


def model(request):
    if len(request["messages"]) == 1:
        return ["I will ask a colleague.", Call("refund", {"order": "A"})]
    if results(request):
        return "It waits."
    return "I cannot tell." if "outcome_unknown" in str(last_texts(request)) else "It is refunded."


async def tell(shop, url, name):
    """The story. Told again, it is a client that repeats its message and its decision."""
    async with shop.agent(deliver=[Webhook(url, SECRET)]) as agent:
        await agent.run("Refund order A.", user=name, conversation=name, message_id="first")
        await agent.approve(agent.journal.approvals(conversation=name, pending=False)[0].id, by="ops")
        while agent.journal.deliveries(conversation=name):
            await agent.deliver_due()


async def die_at(point, shop, url, name):
    webhook_needs_no_certificates()
    at(point, die)
    await tell(shop, url, name)


def webhook_needs_no_certificates():
    """Loading them would be most of a child's work, and the receiver speaks plain HTTP."""
    from toolrail.channels import webhook

    webhook._certificates = lambda: False


class FlakyReceiver(Receiver):
    """Fails two requests in five: before it has taken the delivery, or after."""

    def __init__(self, seed):
        super().__init__(self._answer)
        self.taken, self.unverified, self._seed = defaultdict(list), [], seed
        self._asked = Counter()

    def _answer(self, headers, body):
        try:
            delivery = standardwebhooks.Webhook(SECRET).verify(body, headers)
        except standardwebhooks.WebhookVerificationError:
            self.unverified.append(body)
            return 401
        name = delivery["conversation"]
        self._asked[name] += 1
        luck = random.Random(f"{self._seed}/{name}/{self._asked[name]}").random()
        if luck < 0.2:
            return 503
        self.taken[name].append((headers["webhook-id"], delivery))
        return None if luck < 0.4 else 200


@pytest.mark.parametrize("db", ["sqlite", pytest.param("postgres", marks=pytest.mark.long)], indirect=True)
@pytest.mark.parametrize("moment", ["before", pytest.param("after", marks=pytest.mark.long)])
async def test_killed_at_any_commit_every_delivery_arrives_in_order_under_one_id(open_shop, spawn, moment):  # noqa: F811
    shop, _ = open_shop(model)
    tally = Counter()
    with FlakyReceiver(seed=moment).serve() as receiver:
        for number in itertools.count(1):
            name = f"story-{number}"
            if not spawn(die_at, f"{moment} commit {number}", shop, receiver.url, name).was_killed():
                break
            await tell(shop, receiver.url, name)

            first = {}
            for id, delivery in receiver.taken[name]:
                assert first.setdefault(id, delivery) == delivery and delivery["id"] == id
            said = [it["text"] if it["kind"] == "reply" else it["kind"] for it in first.values()]
            assert said[:3] == ["I will ask a colleague.", "approval", "It waits."]
            assert said[3:] in (["It is refunded."], ["review", "I cannot tell."])
            assert len(shop.effects(name)) == 1 or (said[3] == "review" and not shop.effects(name))
            tally.update(kills=1, deliveries=len(first), repeats=len(receiver.taken[name]) - len(first))
    print(dict(tally))
    assert receiver.unverified == []
    assert tally["kills"] >= 12 and tally["repeats"] > 0


def a_short_script(shop, style):
    """It neither closes its agent nor waits for anything."""

    def slowly(delivery):
        time.sleep(0.2)
        shop.record("heard", text=delivery.text)

    async def slowly_async(delivery):
        await asyncio.sleep(0.2)
        shop.record("heard", text=delivery.text)

    agent = shop.agent(deliver=[slowly_async if style == "async function" else slowly])
    if style == "run_sync":
        agent.run_sync("Hello")
    else:
        asyncio.run(agent.run("Hello"))


@pytest.mark.parametrize("db", ["sqlite"], indirect=True)
@pytest.mark.parametrize("style", ["run_sync", "asyncio.run", "async function"])
def test_a_short_script_delivers_before_it_exits(open_shop, spawn, style):  # noqa: F811
    shop, _ = open_shop(["Hi."])
    spawn(a_short_script, shop, style).result()
    assert shop.entries("heard") == [{"text": "Hi."}]
    assert shop.agent().journal.deliveries() == []


async def send_backlog(shop, fails):
    def note(delivery):
        if fails:
            raise ConnectionError
        shop.record("heard", conversation=delivery.conversation, text=delivery.text)

    async with shop.agent(deliver=[note]) as agent:
        if fails:
            deliveries.BACKOFF = Backoff((1000,))
            for number in range(24):
                await agent.run(str(number), conversation=f"c{number % 3}")
        else:
            shop.wait_for("go")
            await agent.deliver_due()


def test_processes_that_send_at_once_repeat_nothing_and_keep_the_order(open_shop, spawn):  # noqa: F811
    shop, _ = open_shop(lambda request: json.dumps(int(last_texts(request)[-1])))
    spawn(send_backlog, shop, True).result()
    senders = [spawn(send_backlog, shop, False) for _ in range(4)]
    shop.signal("go")
    for sender in senders:
        sender.result()
    for lane in range(3):
        heard = [int(it["text"]) for it in shop.entries("heard") if it["conversation"] == f"c{lane}"]
        assert heard == list(range(lane, 24, 3))

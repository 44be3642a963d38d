"""`Notify`, through Apprise's JSON service on a loopback port."""

import json
import time
from datetime import timedelta

import pytest

from tests.channels.receivers import Receiver
from tests.channels.shop import EMAIL, REFUND, refund, send_label
from toolrail import SetupError, hand_over
from toolrail.channels import Notify
from toolrail.testing import Call


class Service(Receiver):
    @property
    def address(self):
        return self.url.replace("http://", "json://")

    @property
    def notes(self):
        return [json.loads(body)["message"] for _, _, body in self.requests]


@pytest.fixture
def service():
    with Service(lambda headers, body: 200).serve() as service:
        yield service


async def test_staff_get_a_link_to_the_card_and_nothing_personal(scripted, service):
    script = [
        Call("refund", {"order": "Maria's sofa"}),
        Call("send_label", {"order": "lost"}),
        "Sorry, Maria.",
    ]
    notify = Notify(service.address, console="https://shop.example/console/")
    agent, _ = scripted(script, refund, send_label, deliver=[notify])
    await agent.run(f"I am {EMAIL}", user="maria", conversation="sms-4915112345678")
    await agent.deliver_due()

    approval, review = agent.journal.approvals()
    asks, doubts = service.notes
    assert "refund waits for approval" in asks and asks.endswith(
        f"https://shop.example/console/approvals/{approval.id}"
    )
    assert "send_label" in doubts and doubts.endswith(f"/approvals/{review.id}")
    sent = str(service.requests).lower()
    assert not [word for word in ("maria", "sofa", "4915112345678", "went dead") if word in sent]


@pytest.mark.parametrize(("ttl_hours", "reminded_after"), [(72, 48), (10, 5)])
async def test_staff_are_reminded_once_of_an_approval_that_still_waits(
    scripted, db, service, monkeypatch, ttl_hours, reminded_after
):
    settings = {"deliver": [Notify(service.address)], "approval_ttl": timedelta(hours=ttl_hours), "db": db}
    agent, _ = scripted([REFUND, "It waits.", REFUND, "It waits.", "No."], refund, **settings)
    [open], [decided] = [(await agent.run("Refund A1")).approvals for _ in range(2)]
    await agent.deny(decided.id, by="ops")
    now = time.time

    for hours, reminders in [(reminded_after - 0.5, 0), (reminded_after + 0.5, 1), (reminded_after + 1, 1)]:
        monkeypatch.setattr(time, "time", lambda hours=hours: now() + hours * 3600)
        await agent.deliver_due()
        assert (len(service.notes), agent.journal.deliveries()) == (2 + reminders, [])
    assert "still waits" in service.notes[-1] and service.notes[-1].endswith(open.id)


async def test_staff_hear_of_a_handover_and_of_messages_during_it_but_not_what_was_said(scripted, service):
    notify = Notify(service.address, console="https://shop.example")
    agent, _ = scripted(
        [Call("hand_over", {"reason": "Maria is angry."}), "Hi."], hand_over, deliver=[notify]
    )
    await agent.run("A person, please", conversation="c")
    await agent.take_over("c", by="rita")
    await agent.run("It is Maria again", conversation="c")
    await agent.hand_back("c", by="rita")
    await agent.deliver_due()
    handed_over, wrote = service.notes
    assert "waits for a member of staff" in handed_over and "has written" in wrote
    assert wrote.endswith("https://shop.example/handovers") and "Maria" not in str(service.requests)


async def test_one_service_that_is_down_neither_stops_nor_repeats_another(scripted, service, no_retries):
    with Service(lambda headers, body: 500).serve() as down:
        agent, _ = scripted([REFUND, "It waits."], refund, deliver=[Notify(down.address, service.address)])
        await agent.run("Refund A1")
        await agent.deliver_due()
        [waiting] = agent.journal.deliveries()
        assert "did not take" in waiting.error
        down.answer = lambda headers, body: 200
        assert await agent.deliver_due() == 1
    assert service.notes == down.notes[-1:]


@pytest.mark.parametrize(
    ("urls", "options", "words"),
    [
        ([], {}, "needs an Apprise URL"),
        (["json://127.0.0.1:9", "nonsense://s3cret"], {}, "URL 2 of Notify"),
        ([["json://127.0.0.1:9"]], {}, "a text of its own"),
        (["json://127.0.0.1:9"], {"console": "shop.example"}, "starts with https://"),
        (["json://127.0.0.1:9"], {"remind": -1}, "seconds above 0"),
    ],
)
def test_a_wrong_notify_is_refused(urls, options, words):
    with pytest.raises(SetupError, match=words) as raised:
        Notify(*urls, **options)
    assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize(
    "url", ["ntfy://ntfy.shop.example?to=alerts", "ntfys://ntfy:8443?to=alerts", "ntfy://ntfy?to=alerts"]
)
def test_a_url_for_ones_own_ntfy_that_would_go_to_the_public_one_is_refused(url):
    with pytest.raises(SetupError, match=r"public ntfy\.sh.*mode=private"):
        Notify(url)
    assert len(Notify(f"{url}&mode=private", f"{url}&mode=cloud").branches()) == 2


def test_a_plain_ntfy_url_needs_no_mode():
    urls = ["ntfy://Alerts", "ntfy://ntfy.shop.example/alerts", "https://ntfy.sh/alerts"]
    assert len(Notify(*urls).branches()) == 3

"""`Webhook`, against a web server on a loopback port."""

import json
import threading
from datetime import UTC, datetime, timedelta

import pytest
import standardwebhooks

from tests.agents import eventually
from tests.channels.receivers import SECRET, Receiver
from tests.channels.shop import REFUND, refund
from toolrail import SetupError
from toolrail.channels import Delivery, DeliveryError, Webhook, webhook

HELLO = Delivery(
    id="dlv_1", kind="reply", agent="shop", conversation="c", user=None, time=datetime.now(UTC), text="Hi"
)


@pytest.fixture
def receiver():
    with Receiver().serve() as receiver:
        yield receiver


async def test_the_standard_webhooks_library_verifies_each_delivery(scripted, receiver):
    hooks = [Webhook(f"{receiver.url}/all", SECRET), Webhook(f"{receiver.url}/some", SECRET, kinds=["reply"])]
    agent, _ = scripted([REFUND, "Es wartet. 🙂"], refund, deliver=hooks)
    result = await agent.run("Refund A1", user="maria", message_id="m1")
    await agent.deliver_due()

    got = {"/all": [], "/some": []}
    for path, headers, body in receiver.requests:
        got[path].append(standardwebhooks.Webhook(SECRET).verify(body, headers))
        assert got[path][-1]["id"] == headers["webhook-id"]
        with pytest.raises(standardwebhooks.WebhookVerificationError):
            standardwebhooks.Webhook(b"another secret").verify(body, headers)
    approval, reply = got["/all"]
    assert got["/some"] == [reply]
    wanted = {"kind": "reply", "conversation": result.conversation, "user": "maria", "message_id": "m1"}
    assert reply.items() >= {**wanted, "text": "Es wartet. 🙂"}.items()
    assert datetime.fromisoformat(approval["expires_at"]) == result.approvals[0].expires_at


def test_a_retry_is_signed_afresh(receiver, monkeypatch):
    class AnHourAgo(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(zone) - timedelta(hours=1)

    hook = Webhook(receiver.url, SECRET)
    with monkeypatch.context() as patch:
        patch.setattr(webhook, "datetime", AnHourAgo)
        hook.send(HELLO)
    hook.send(HELLO)
    (_, old, body), (_, new, same_body) = receiver.requests
    with pytest.raises(standardwebhooks.WebhookVerificationError, match="too old"):
        standardwebhooks.Webhook(SECRET).verify(body, old)
    assert standardwebhooks.Webhook(SECRET).verify(same_body, new) == json.loads(body)


def test_a_redirect_is_not_followed(receiver):
    receiver.answer = lambda headers, body: (307, {"location": f"{receiver.url}/elsewhere"})
    with pytest.raises(DeliveryError, match=r"307\. Redirects are not followed"):
        Webhook(f"{receiver.url}/hook", SECRET).send(HELLO)
    assert [path for path, _, _ in receiver.requests] == ["/hook"]


@pytest.mark.parametrize(
    ("answer", "words", "retry_after", "final"),
    [
        (500, "answered 500", 0, False),
        (404, "answered 404", 0, False),
        (410, "answered 410", 0, True),
        ((429, {"retry-after": "90"}), "answered 429", 90, False),
        ((503, {"retry-after": "soon"}), "answered 503", 0, False),
        (None, "cannot be reached", 0, False),
    ],
)
def test_an_answer_says_when_to_try_again(receiver, answer, words, retry_after, final):
    receiver.answer = lambda headers, body: answer
    with pytest.raises(DeliveryError, match=words) as raised:
        Webhook(receiver.url, SECRET).send(HELLO)
    assert (raised.value.retry_after, raised.value.final) == (retry_after, final)


async def test_a_silent_receiver_times_out_and_its_url_is_not_stored(scripted, receiver, no_retries):
    free = threading.Event()
    receiver.answer = lambda headers, body: free.wait() and None
    agent, _ = scripted(["Hi."], deliver=[Webhook(f"{receiver.url}/s3cret", SECRET, timeout=0.2)])
    await agent.run("Hello")
    await eventually(lambda: agent.journal.deliveries()[0].attempts)
    free.set()
    [waiting] = agent.journal.deliveries()
    assert waiting.error == "The receiver did not answer within 0.2 seconds."
    assert "s3cret" not in str(waiting)


async def test_what_waits_for_one_url_goes_to_another_only_by_name(scripted, receiver, no_retries):
    receiver.answer = lambda headers, body: 500
    old, _ = scripted(["Hi."], deliver=[Webhook(f"{receiver.url}/old", SECRET)])
    await old.run("Hello")
    await old.aclose()
    receiver.answer = lambda headers, body: 200
    for name, arrived in [(None, 0), (old.journal.deliveries()[0].destination, 1)]:
        new, _ = scripted([], deliver=[Webhook(f"{receiver.url}/new", SECRET, name=name)])
        assert await new.deliver_due() == arrived


@pytest.mark.parametrize(
    "secret", [SECRET.encode(), f"{SECRET}\n".encode(), SECRET.removeprefix("whsec_").rstrip("=")]
)
def test_a_secret_is_the_same_key_however_it_was_read(receiver, secret):
    Webhook(receiver.url, secret).send(HELLO)
    [(_, headers, body)] = receiver.requests
    assert standardwebhooks.Webhook(SECRET).verify(body, headers)["id"] == HELLO.id


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        ({"url": "127.0.0.1/hook"}, "starts with https://"),
        ({"url": "file:///hook"}, "starts with https://"),
        ({"url": "http://127.0.0.1:port"}, "starts with https://"),
        ({"url": None}, "starts with https://"),
        ({"secret": ""}, "base64"),
        ({"secret": None}, "base64"),
        ({"secret": "whsec_a"}, "base64"),
        ({"secret": "my secret!"}, "base64"),
        ({"secret": "correct horse battery staple and then some"}, "base64"),
        ({"secret": "password"}, "at least 16 bytes"),
        ({"secret": bytes(range(200, 232))}, "base64"),
        ({"timeout": 0}, "seconds"),
        ({"timeout": 600}, "up to 60"),
        ({"kinds": "reply"}, "a list out of"),
        ({"kinds": ["replies"]}, "a list out of"),
        ({"name": ""}, "printable"),
    ],
)
def test_a_wrong_webhook_is_refused(wrong, words):
    with pytest.raises(SetupError, match=words):
        Webhook(**{"url": "http://127.0.0.1:9", "secret": SECRET, **wrong})

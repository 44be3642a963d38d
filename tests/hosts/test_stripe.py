"""The manual's refund recipe, with the real stripe client, meets seeded kills and Stripe's own faults.

localstripe ignores idempotency keys and allows over-refunds, so any repeat shows. It is GPL, and so runs
only as a process of its own, from an environment of its own.
"""

import contextlib
import json
import os
import random
import socket
import subprocess
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from unittest import mock
from urllib.parse import parse_qsl

import pytest
import stripe

from tests.agents import outcomes
from tests.channels.receivers import serving
from tests.processes.children import Child, at, context, die
from tests.processes.shop import Shop, reach
from tests.test_docs import ROOT, examples
from toolrail.testing import Call, FakeClaude

# Its own command would listen on every interface, and keep its data in a fixed file under /tmp.
SERVE = """
import socket, sys
from aiohttp import web
from localstripe import resources, server
resources.Store.dump_to_disk = lambda store: None
web.run_app(server.app, sock=socket.socket(fileno=int(sys.argv[1])), print=None)
"""
LATER = 100
"""Seconds by which the clock is put forward, after which `verify` may be asked."""

COMMITS = [f"{when} commit {number}" for when in ("before", "after") for number in range(1, 7)]
FIRST_POINTS = [*COMMITS, "before get", "after get", *["before post", "after post"] * 3]
RECOVERY_POINTS = [*COMMITS, "before get", "after get", "before post", "after post"]

context.set_forkserver_preload(["tests.processes.preload", "stripe"])  # it is slow to import

recipe = {}
exec(next(code for code in examples(ROOT / "docs/tools.md") if "import stripe" in code), recipe)


@pytest.fixture(scope="module")
def localstripe(unavailable):
    python = os.environ.get("TOOLRAIL_TEST_LOCALSTRIPE")
    if not python:
        unavailable("TOOLRAIL_TEST_LOCALSTRIPE does not name a Python that has localstripe")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        server = subprocess.Popen([python, "-c", SERVE, str(listener.fileno())], pass_fds=[listener.fileno()])
    yield url
    server.kill()
    server.wait()


@dataclass(frozen=True)
class Payments:
    """An application with the recipe's tool, whose every Stripe address is on loopback."""

    shop: Shop
    url: str

    def client(self):
        addresses = dict.fromkeys(("api", "connect", "files", "meter_events"), self.url)
        return recipe["stripe_client"]("sk_test_local", base_addresses=addresses)

    def agent(self):
        return self.shop.agent(tools=[recipe["create_refund"]], deps=self.client())

    def new_charge(self):
        api = self.client().v1
        card = {"number": "4242424242424242", "exp_month": 12, "exp_year": 2040, "cvc": "123"}
        customer = api.customers.create({"source": api.tokens.create({"card": card}).id})
        return api.charges.create({"customer": customer.id, "amount": 5_000, "currency": "eur"}).id

    def owner(self, charge):
        return self.client().v1.charges.retrieve(charge).customer

    def refunds(self, charge):
        return [refund.to_dict() for refund in self.client().v1.refunds.list({"charge": charge}).data]


def model(request):
    """Asks for the refund, and asks anew whenever it hears that it did not happen."""
    messages = request["messages"]
    if len(messages) == 1 or "not_happened" in str(messages[-1]):
        return Call("create_refund", {"charge": messages[0]["content"][0]["text"], "cents": 1_250})
    return "Noted."


def clock_ahead(seconds):
    now = time.time
    return mock.patch("time.time", lambda: now() + seconds)


async def carry_on(agent, user, charge, ahead):
    """Delivers the customer's message, which may be a repeat, and does what is due."""
    with clock_ahead(ahead):
        await agent.run(charge, user=user, conversation=charge, message_id="1")
        await agent.resume_due()


async def die_on_the_way(payments, charge, ahead, point, delay):
    request, user = stripe.RequestsClient.request, payments.owner(charge)

    def announced(client, method, *arguments, **options):
        reach(f"before {method}")
        response = request(client, method, *arguments, **options)
        reach(f"after {method}")
        return response

    stripe.RequestsClient.request = announced
    at(point, threading.Timer(delay, die).start if delay else die)
    await carry_on(payments.agent(), user, charge, ahead)


@pytest.fixture
async def story(db, localstripe, tmp_path):
    """Takes the moments at which one process after another is killed, then recovers and checks."""
    claude = FakeClaude(model)
    with claude.serve() as api:
        payments = Payments(Shop(db, api, tmp_path), localstripe)
        agent = payments.agent()

        async def tell(*moments):
            charge, kills = payments.new_charge(), 0
            for number, (point, delay) in enumerate(moments):
                kills += Child(die_on_the_way, payments, charge, number * LATER, point, delay).was_killed()
                # The clock is about to jump, so let the server finish any request that the dead child sent.
                payments.refunds(charge)
            for number in (len(moments) - 1, len(moments)):
                await carry_on(agent, payments.owner(charge), charge, number * LATER)
            check(agent, charge, payments.refunds(charge), moments)
            return kills

        async with agent:
            yield tell
    assert claude.refused == []


def check(agent, charge, refunds, moments):
    """The customer is paid once, the journal names that call and no other, and nothing is left open."""
    [paid] = agent.journal.calls(conversation=charge)
    assert [(it["amount"], it["metadata"]) for it in refunds] == [(1_250, {"call": paid.id})], moments
    assert paid.outcome == "ok" and refunds[0]["id"] in paid.output, moments
    assert agent.journal.approvals() == agent.journal.due() == [], moments


@pytest.mark.parametrize(
    "points", [["before post"], ["after post", "after get"], ["before post", "after post"]]
)
async def test_a_killed_refund_is_paid_once(story, points):
    assert await story(*((point, 0) for point in points)) == len(points)


@pytest.mark.long
@pytest.mark.timeout(3_600)
async def test_200_seeded_kills_pay_each_refund_once_and_leave_no_review(story):
    dice, kills = random.Random(15), 0
    while kills < 200:
        points = [dice.choice(FIRST_POINTS), *dice.choices(RECOVERY_POINTS, k=dice.randrange(2))]
        kills += await story(*((point, dice.choice([0, dice.uniform(0, 0.02)])) for point in points))


async def test_a_refund_that_stripe_rejects_is_an_error_and_needs_no_review(sqlite_db, localstripe, tmp_path):
    def refunds_less_than_nothing(request):
        return Call("create_refund", {"charge": charge, "cents": -1})

    with FakeClaude([refunds_less_than_nothing, "Noted."]).serve() as api:
        payments = Payments(Shop(sqlite_db, api, tmp_path), localstripe)
        charge = payments.new_charge()
        async with payments.agent() as agent:
            result = await agent.run("Refund it", user=payments.owner(charge))
    assert (result.status, outcomes(result)) == ("completed", ["error"])


async def test_only_its_owner_gets_a_charge_refunded(sqlite_db, localstripe, tmp_path):
    with FakeClaude(model).serve() as api:
        payments = Payments(Shop(sqlite_db, api, tmp_path), localstripe)
        charge = payments.new_charge()
        async with payments.agent() as agent:
            for asked, user in ((charge, "cus_other"), (charge, None), ("ch_missing", "cus_other")):
                assert outcomes(await agent.run(asked, user=user)) == ["vetoed"]
    assert payments.refunds(charge) == []


class Moody:
    """A Stripe that ignores keys. The first refund gets `first`: an HTTP status, a refund's, or no answer."""

    def __init__(self, first):
        self.first, self.asked, self.refunds = first, [], []

    def answer(self, path, form):
        if path.startswith("/v1/charges"):
            return 200, {"object": "charge", "customer": "cus_1"}
        if not form:
            return 200, {"object": "list", "data": self.refunds, "has_more": False}
        mood = "succeeded" if self.asked else self.first
        self.asked.append(form)
        if isinstance(mood, str):
            return 200, self.carry_out(form, mood)
        return mood, {"error": {"message": "Not now"}}

    def carry_out(self, form, status):
        metadata = {"call": form["metadata[call]"]}
        self.refunds.append({"object": "refund", "id": "re_1", "status": status, "metadata": metadata})
        return self.refunds[-1]


@pytest.fixture
def moody(scripted):
    def make(first):
        provider = Moody(first)

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                form = dict(parse_qsl(self.rfile.read(int(self.headers["content-length"] or 0)).decode()))
                status, body = provider.answer(self.path, form)
                if status:
                    self.send_response(status)
                    self.end_headers()
                    self.wfile.write(json.dumps(body).encode())

            do_GET = do_POST

        client = Payments(None, stack.enter_context(serving(Handler))).client()
        return scripted(model, recipe["create_refund"], deps=client)[0], provider

    with contextlib.ExitStack() as stack:
        yield make


@pytest.mark.parametrize("status", [500, 503, None], ids=["500", "503", "no answer"])
async def test_a_refund_that_stripe_carries_out_after_a_failure_is_paid_once(moody, status):
    agent, provider = moody(status)
    for ahead in (0, LATER):
        await carry_on(agent, "cus_1", "ch_1", ahead)
    assert [item.kind for item in agent.journal.approvals()] == ["review"]
    provider.carry_out(provider.asked[0], "succeeded")
    await carry_on(agent, "cus_1", "ch_1", 2 * LATER)
    assert [call.outcome for call in agent.journal.calls()] == ["happened"]
    assert len(provider.asked) == len(provider.refunds) == 1


@pytest.mark.parametrize("status", ["failed", "canceled"])
async def test_a_refund_that_turns_up_as_failed_did_not_happen(moody, status):
    agent, provider = moody(500)
    [call] = (await agent.run("ch_1", user="cus_1", conversation="ch_1", message_id="1")).calls
    provider.carry_out(provider.asked[0], status)
    await carry_on(agent, "cus_1", "ch_1", LATER)
    assert {it.id: it.outcome for it in agent.journal.calls()}[call.id] == "not_happened"


@pytest.mark.parametrize("answer", [429, 401, 402, 403, "failed", "canceled"])
async def test_a_refund_that_stripe_turns_away_needs_no_review(moody, answer):
    agent, _ = moody(answer)
    assert outcomes(await agent.run("ch_1", user="cus_1")) == ["error"]
    assert agent.journal.approvals() == []

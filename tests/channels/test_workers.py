"""Deliveries from a Temporal worker."""

from tests.agents import eventually
from tests.channels.receivers import Inbox
from tests.temporal.conftest import shop, temporal  # noqa: F401
from toolrail.channels import DeliveryError
from toolrail.testing import Call, FakeClaude


async def test_a_worker_delivers_its_own_runs_and_sweeps_for_the_rest(shop):  # noqa: F811
    inbox = Inbox(DeliveryError("No.", final=True))
    shop.worker(FakeClaude([Call("large_refund", {"order_id": "A1"}), "It waits.", "Paid."]), deliver=[inbox])
    asked = await shop.send("Refund it")
    await eventually(lambda: len(shop.agent.journal.deliveries(failed=True)) == 2)

    inbox.failure = None
    shop.agent.journal.resend()
    await eventually(lambda: len(inbox.got) == 2)
    await shop.decide(asked.approvals[0].id, "approved")
    await eventually(lambda: len(inbox.got) == 3)
    assert (inbox.got[0].kind, inbox.texts()) == ("approval", ["It waits.", "Paid."])

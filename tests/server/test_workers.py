import asyncio
import os
import uuid

from tests.server import desk as desks
from toolrail.temporal.scheduler import Scheduler
from toolrail.temporal.worker import work
from toolrail.testing import FakeClaude


async def test_with_temporal_the_service_only_hands_over_and_follows(
    serve, tmp_path, desk, postgres_db, unavailable
):
    if not (address := os.environ.get("TOOLRAIL_TEST_TEMPORAL")):
        unavailable("TOOLRAIL_TEST_TEMPORAL does not name a Temporal server (host:port)")
    name, unused, stop = f"desk-{uuid.uuid4().hex}", FakeClaude([]), asyncio.Event()
    site = await serve(desks.build(tmp_path, name, db=postgres_db, client=unused.client()), temporal=address)

    async with desks.build(tmp_path, name, db=postgres_db) as agent:
        worker = asyncio.create_task(work(await Scheduler.connect(address, [agent], None), [agent], stop, 10))
        try:
            events = await site.stream("refund broken", message_id="m")
            asked = await site.send("refund broken", message_id="m")
            approved = await site.reviewer.post(f"/v1/approvals/{asked['approvals'][0]['id']}/approve")
        finally:
            stop.set()
            await worker

    assert [event["kind"] for event in events] == ["accepted", "approval_requested", "text", "done"]
    assert (events[-1]["result"], approved.json()["status"]) == (asked, "completed")
    assert (desk.ledger, unused.requests) == ([("refund", "cust-1", "12.50", "broken", 1)], [])

"""Real `toolrail worker` processes that are stopped, killed and frozen in mid-write."""

import asyncio
import json
import signal
import subprocess
import sys
import time

import pytest

from tests.agents import eventually
from toolrail.testing import Call, FakeClaude


def claude(request):
    last = json.dumps(request["messages"][-1])
    if len(request["messages"]) == 1:
        return Call("refund", {"order_id": "ORD-1"})
    return "Refunded." if "Refunded ORD-1" in last else "Noted."


@pytest.fixture
def api():
    fake = FakeClaude(claude)
    with fake.serve() as url:
        yield url
    assert fake.refused == []


async def in_mid_write(shop, api, **environment):
    """Returns the worker that is writing, the other one, and the sender's task."""
    processes = await asyncio.gather(*(shop.process(api, **environment) for _ in range(2)))
    shop.hold.touch()
    sending = asyncio.create_task(shop.send("Refund ORD-1", conversation="c"))
    [(pid, _)] = await eventually(shop.refunds)
    writer, other = sorted(processes, key=lambda process: process.pid != pid)
    return writer, other, sending


async def taken_over(shop):
    started, header = time.monotonic(), (await shop.runtime.snapshot("c")).header
    while (await shop.runtime.snapshot("c")).header.epoch == header.epoch:
        await asyncio.sleep(0.05)
    print(f"Taken over after {time.monotonic() - started:.1f} s")


async def test_sigterm_lets_the_write_finish_and_the_other_worker_reports_it(shop, api):
    writer, _, sending = await in_mid_write(shop, api)
    writer.terminate()
    await asyncio.sleep(0.5)
    assert writer.returncode is None
    shop.hold.unlink()

    result = await sending
    assert (result.status, result.text, result.calls[0].outcome) == ("completed", "Refunded.", "ok")
    assert await writer.wait() == 0
    assert shop.refunds() == [(writer.pid, "ORD-1")]


async def test_a_killed_workers_conversation_is_finished_and_its_write_not_repeated(shop, api):
    writer, _, sending = await in_mid_write(shop, api, SHOP_TIMEOUT="4")
    writer.kill()
    shop.hold.unlink()
    await taken_over(shop)

    result = await sending
    assert (result.status, result.text, result.calls[0].outcome) == ("needs_review", "Noted.", "unknown")
    resolved = await shop.decide(result.calls[0].id, "happened")
    assert (resolved.status, resolved.calls[0].outcome) == ("completed", "happened")
    assert shop.refunds() == [(writer.pid, "ORD-1")]


@pytest.mark.long
async def test_a_worker_thawed_before_the_deadline_supplies_the_result(shop, api):
    writer, _, sending = await in_mid_write(shop, api, SHOP_TIMEOUT="120")
    writer.send_signal(signal.SIGSTOP)
    await taken_over(shop)
    writer.send_signal(signal.SIGCONT)
    await asyncio.sleep(3)  # Temporal cancels the thawed activity, which must not cut the write short
    shop.hold.unlink()

    result = await sending
    assert (result.status, result.text, result.calls[0].outcome) == ("completed", "Refunded.", "ok")
    assert shop.refunds() == [(writer.pid, "ORD-1")]


@pytest.mark.long
async def test_a_worker_thawed_after_the_deadline_settles_the_review_and_works_on(shop, api):
    writer, other, sending = await in_mid_write(shop, api, SHOP_TIMEOUT="4")
    writer.send_signal(signal.SIGSTOP)
    shop.hold.unlink()
    await taken_over(shop)
    assert (await sending).status == "needs_review"

    other.terminate()
    assert await other.wait() == 0
    writer.send_signal(signal.SIGCONT)
    journal = shop.agent.journal
    await eventually(lambda: journal.conversation("c").status == "completed")
    assert [(call.outcome, call.output) for call in journal.calls()] == [("ok", "Refunded ORD-1")]
    assert [review.state for review in journal.approvals(pending=False)] == ["settled"]
    assert (await shop.runtime.snapshot("c")).state.last_run.reply[0]["text"] == "Refunded."
    assert shop.refunds() == [(writer.pid, "ORD-1")]


def test_without_the_extra_the_command_says_how_to_get_it(tmp_path):
    (tmp_path / "temporalio.py").write_text("raise ImportError")
    (tmp_path / "app.py").write_text("from toolrail import Agent\nagent = Agent('a')")
    command = [sys.executable, "-m", "toolrail", "worker", "app.py:agent", "--temporal", "127.0.0.1:9"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr.startswith("Error: Running on workers needs the 'temporal' extra.")

"""A conversation outlives its process, and a process is not held back by its tools."""

import json
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from functools import partial

import pytest

from tests.processes.children import at
from tests.processes.shop import PATIENCE, wait_until
from tests.processes.story import mail
from toolrail.testing import Call

EMAIL = Call("email", {"order": "A"})


def say(shop, text, hold_at=None):
    def hold():
        shop.signal("held")
        shop.wait_for("released")

    at(hold_at, hold)
    return shop.agent().run_sync(text, user="ann", conversation="chat")


def said(request):
    """The transcript without its thinking, as one word or text per block."""
    blocks = [block for message in request["messages"] for block in message["content"]]
    return [block.get("text", block["type"]) for block in blocks if block["type"] != "thinking"]


async def test_messages_from_other_processes_wait_their_turn_while_a_tool_runs(open_shop, spawn):
    shop, fake = open_shop([EMAIL, "One.", "Two.", "Three."])
    children = [spawn(say, shop, "First", "email begins")]
    shop.wait_for("held")
    async with shop.agent() as agent:
        for text in ("Second", "Third"):
            children.append(spawn(say, shop, text))
            wait_until(lambda: len(mail(agent, "chat")) == len(children) - 1)
        assert len(fake.requests) == 1
        shop.signal("released")

        assert [child.result().text for child in children] == ["One.", "Two.", "Three."]
        assert agent.journal.due() == []
    assert said(fake.requests[-1]) == ["First", "tool_use", "tool_result", "One.", "Second", "Two.", "Third"]
    assert len(shop.effects("ann", "email")) == 1


async def test_a_waiting_process_takes_over_from_one_that_is_killed(open_shop, spawn):
    shop, fake = open_shop([EMAIL, "A person will check."])
    first = spawn(say, shop, "First", "email has acted")
    shop.wait_for("held")
    second = spawn(say, shop, "Second")
    async with shop.agent() as agent:
        wait_until(lambda: mail(agent, "chat"))
        first.send(signal.SIGKILL)

        assert second.result().text == "A person will check."
        assert [call.outcome for call in agent.journal.calls()] == ["unknown"]
    assert said(fake.requests[-1]) == ["First", "tool_use", "tool_result", "Second"]
    assert len(shop.effects("ann", "email")) == 1


async def test_a_conversation_goes_back_and_forth_between_processes(open_shop, spawn):
    def use_the_address(request):
        return Call("email", {"order": said(request)[0].split()[-1]})

    shop, fake = open_shop(["Noted.", use_the_address, "Sent.", "Bye."])
    async with shop.agent() as agent:
        await agent.run("I am ann@example.org", user="ann", conversation="chat")
        assert spawn(say, shop, "Write to me").result().text == "Sent."
        await agent.run("Thanks", user="ann", conversation="chat")

    assert said(fake.requests[-1])[1:] == [
        "Noted.",
        "Write to me",
        "tool_use",
        "tool_result",
        "Sent.",
        "Thanks",
    ]
    assert [effect["order"] for effect in shop.effects("ann")] == ["ann@example.org"]
    assert "ann@example.org" not in json.dumps(fake.requests)


def interrupt_and_go_on(shop, point):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    at(point, lambda: (shop.signal("held"), threading.Event().wait()))
    send = partial(shop.agent().run_sync, user="ann", conversation="chat")
    with pytest.raises(KeyboardInterrupt):
        send("First")
    return send("Second")


@pytest.mark.parametrize(("tool", "outcome"), [("lookup", "cancelled"), ("email", "unknown")])
@pytest.mark.long
async def test_ctrl_c_in_run_sync_leaves_a_conversation_that_goes_on(open_shop, spawn, tool, outcome):
    shop, fake = open_shop([[Call(tool, {"order": "A"}), Call("email", {"order": "B"})], "Still here."])
    child = spawn(interrupt_and_go_on, shop, f"{tool} has acted")
    shop.wait_for("held")
    child.send(signal.SIGINT)

    assert child.result().text == "Still here."
    assert said(fake.requests[-1]) == ["First", *["tool_use"] * 2, *["tool_result"] * 2, "Second"]
    assert [effect["order"] for effect in shop.effects("ann")] == ["A"]
    async with shop.agent() as agent:
        assert {call.arguments["order"]: call.outcome for call in agent.journal.calls() if call.attempts} == {
            "A": outcome
        }
        assert agent.journal.due() == []


HANGS = """
import asyncio, sys, threading
from toolrail import Agent, tool

@tool(effect="write", timeout=0.1)
def email(order: str) -> str:
    "Never returns."
    threading.Event().wait()

agent = Agent("shop", tools=[email], db=sys.argv[1])
print(agent.run_sync("Hello").status, asyncio.run(agent.run("Hello")).status)
"""


@pytest.mark.long
def test_a_hung_blocking_tool_does_not_keep_the_process_from_exiting(open_shop, monkeypatch):
    shop, _ = open_shop([EMAIL, "Sorry."] * 2)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", shop.api)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "fake")

    # A whole interpreter, since a forked child skips most of Python's shutdown.
    done = subprocess.run(
        [sys.executable, "-c", HANGS, shop.db], capture_output=True, text=True, timeout=PATIENCE
    )

    assert (done.returncode, done.stdout, done.stderr) == (0, "needs_review needs_review\n", "")


def use_then_fork(shop):
    """As a pre-forking server or `multiprocessing` does."""
    os.environ.update(ANTHROPIC_BASE_URL=shop.api, ANTHROPIC_API_KEY="fake")
    send = partial(shop.agent(client=None).run_sync, user="ann", conversation="chat")
    send("Before")
    worker = multiprocessing.get_context("fork").Process(target=send, args=("Forked",))
    worker.start()
    worker.join(20)
    worker.kill()
    return worker.exitcode, send("After").text


def test_an_agent_that_was_used_before_a_fork_works_on_both_sides(open_shop, spawn):
    shop, fake = open_shop(["One.", "Two.", "Three."])

    assert spawn(use_then_fork, shop).result() == (0, "Three.")
    assert said(fake.requests[-1]) == ["Before", "One.", "Forked", "Two.", "After"]

import asyncio
import contextlib
import threading

import pytest

from toolrail import Context, ModelError, tool
from toolrail.claude import client
from toolrail.driver.calls import running
from toolrail.testing import Call, Fault, Reply


def shown(events):
    text = ""
    for event in events:
        if event.kind == "text":
            text += event.text
        elif event.kind == "discard":
            text = text[: len(text) - event.characters]
    return text


@pytest.fixture
def ran():
    return []


@pytest.fixture
def send(ran):
    @tool(effect="write")
    def send(body: str) -> None:
        """Sends."""
        ran.append(body)

    return send


async def test_a_run_as_events(scripted, monkeypatch):
    monkeypatch.setattr(running, "SLOW_AFTER", 0.05)
    seen_slow = threading.Event()

    @tool(effect="read", slow_message="Searching the archive")
    def search(ctx: Context, query: str) -> str:
        """Searches."""
        ctx.progress("page 1")
        seen_slow.wait(30)
        return "found"

    agent, _ = scripted([Reply(Call("search", {"query": "lamp"}), thinking="Hm."), "Found."], search)
    events = []
    async for event in agent.stream("Go"):
        events.append(event)
        if {"call_slow", "progress"} <= {event.kind for event in events}:
            seen_slow.set()
    order = list(dict.fromkeys(event.kind for event in events))
    assert order[:3] + order[5:] == ["thinking", "arguments", "call_started", "call_finished", "text", "done"]
    texts = {kind: "".join(e.text for e in events if e.kind == kind) for kind in ("arguments", *order[3:5])}
    assert texts == {
        "arguments": '{"query": "lamp"}',
        "progress": "page 1",
        "call_slow": "Searching the archive",
    }
    assert events[-1].result.text == shown(events) == "Found."


@pytest.mark.parametrize("fault", [Fault.stream_error, Fault.cut, Fault.disconnect, Fault.stall])
async def test_a_broken_stream_is_discarded_retried_and_stored_once(scripted, send, ran, fault, monkeypatch):
    monkeypatch.setattr(client, "IDLE_TIMEOUT", 1.0 if fault == Fault.stall else 60)
    half = fault(Reply(["Your order is ", Call("send", {"body": "a long text"})], chunk=7), after=5)
    agent, claude = scripted([half, "All well.", "Bye."], send)
    events = [event async for event in agent.stream("Go", conversation="c")]
    assert "discard" in [event.kind for event in events]
    assert (shown(events), ran) == ("All well.", [])
    await agent.run("Bye", conversation="c")
    assert [message["role"] for message in claude.requests[-1]["messages"]] == ["user", "assistant", "user"]


async def test_an_error_comes_out_of_the_stream(scripted):
    agent, _ = scripted([Fault.status(401)])
    with pytest.raises(ModelError, match="key"):
        _ = [event async for event in agent.stream("Go")]


async def test_closing_a_stream_cancels_its_run(scripted):
    agent, _ = scripted([Fault.stall(Reply("One two three four", chunk=4), after=4)])
    async with contextlib.aclosing(agent.stream("Go", conversation="c")) as events:
        await anext(events)
    assert (await agent.resume("c")).reason == "cancelled"


async def test_a_listener_that_fails_does_not_break_the_run(scripted, send, ran, caplog):
    async def slow_and_broken(event):
        await asyncio.sleep(0)
        raise RuntimeError

    agent, _ = scripted([Call("send", {"body": "x"}), "Sent."], send, on_event=lambda event: 1 / 0)
    assert ((await agent.run("Go", on_event=slow_and_broken)).text, ran) == ("Sent.", ["x"])
    assert "ZeroDivisionError" in caplog.text and "RuntimeError" in caplog.text


async def test_texts_around_a_call_do_not_run_together(scripted, send):
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "q"}}
    found = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
    last = ["I looked.", search, found, "Anything ", "else?"]
    script = [["14 days.", Call("send", {"body": "x"})], Fault.cut("Lost words"), last, "Bye."]
    agent, _ = scripted(script, send)
    events = [event async for event in agent.stream("Go", conversation="c")]
    assert shown(events) == "14 days.\nI looked.\nAnything else?" == "\n".join(events[-1].result.replies)
    assert shown([event async for event in agent.stream("Bye", conversation="c")]) == "Bye."

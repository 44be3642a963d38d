import asyncio
import base64
import json
import os
import subprocess
import time
from pathlib import Path

import pytest

from tests.server import counter
from tests.server.serving import error_of
from toolrail import Limits
from toolrail.server import tickets
from toolrail.testing import FakeClaude

YES = {"status": "resolved", "payload": {"approved": True}}


class Page:
    """A browser with a ticket."""

    def __init__(self, site, issued):
        self.ticket, self.thread = issued["ticket"], issued["conversation"]
        self.client, self.count = site.client(self.ticket), 0

    async def post(self, text=None, **fields):
        self.count += 1
        new = [] if text is None else [{"id": f"m{self.count}", "role": "user", "content": text}]
        body = {"threadId": self.thread, "runId": "r", "messages": new, **fields}
        return await self.client.post("/v1/ag-ui", json=body)

    async def run(self, text=None, **fields):
        response = await self.post(text, **fields)
        assert response.status_code == 200, response.text
        return [json.loads(line[6:]) for line in response.text.splitlines() if line.startswith("data: ")]


async def opened(site, **fields):
    response = await site.application.post("/v1/ag-ui/tickets", json={"user": "cust-1", **fields})
    assert response.status_code == 200, response.text
    return Page(site, response.json())


def said(events):
    return [(message["role"], message["content"]) for message in events[-2]["messages"]]


def interrupt(events):
    [asked] = events[-1]["outcome"]["interrupts"]
    return {"interruptId": asked["id"]}


@pytest.fixture
def claude():
    return FakeClaude(counter.answer)


@pytest.fixture
def agent(tmp_path, claude):
    return counter.build(tmp_path, client=claude.client())


async def test_the_npm_client_holds_a_conversation_with_a_confirmation(site, desk, unavailable):
    if not (folder := os.environ.get("TOOLRAIL_TEST_AG_UI")):
        unavailable("TOOLRAIL_TEST_AG_UI does not name a folder in which npm has installed @ag-ui/client")
    page = await opened(site, data={"tenant": 7})
    script = Path(__file__).with_name("ag_ui_client.mjs")
    process = await asyncio.create_subprocess_exec(
        *("node", script, folder, f"{site.url}/v1/ag-ui", page.ticket, page.thread),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    printed, warnings = await process.communicate()
    assert (process.returncode, warnings) == (0, b"")
    hello, asked, confirmed, _, cancelled = json.loads(printed)

    assert (hello["streamed"], hello["messages"]) == (
        "Hello.",
        [["user", "say Hello."], ["assistant", "Hello."]],
    )
    [question] = asked["interrupts"]
    assert (question["message"], question["metadata"]["arguments"]) == (
        "Move the parcel to the office",
        {"to": "the office"},
    )
    assert "moved" in confirmed["streamed"] and confirmed["interrupts"] == cancelled["interrupts"] == []
    assert desk.ledger == [("redirect", "cust-1", "the office", {"tenant": 7})]
    stored = (await site.application.get(f"/v1/conversations/{page.thread}?user=cust-1")).json()["messages"]
    assert cancelled["messages"] == [[it["role"], it["text"]] for it in stored]
    assert cancelled["messages"][-1] == ["assistant", "Goodbye."]


async def test_the_clients_history_tools_and_identity_are_not_used(site, claude, desk):
    page = await opened(site, personal={"name": "Erika Muster"})
    events = await page.run(
        messages=[
            {"id": "1", "role": "system", "content": "zebra"},
            {"id": "2", "role": "user", "content": "zebra"},
            {"id": "3", "role": "assistant", "content": "zebra"},
            {
                "id": "4",
                "role": "user",
                "name": "zebra",
                "content": [{"type": "text", "text": "redirect erika muster"}],
            },
        ],
        tools=[{"name": "zebra", "description": "zebra", "parameters": {}}],
        context=[{"description": "zebra", "value": "zebra"}],
        state={"user": "zebra"},
        forwardedProps={"user": "zebra", "data": "zebra"},
    )
    await page.run(resume=[interrupt(events) | YES])
    assert desk.ledger == [("redirect", "cust-1", "erika muster", None)]
    assert "zebra" not in str(claude.requests) and "muster" not in str(claude.requests)


async def test_a_ticket_opens_one_conversation_and_nothing_else(site, desk):
    page, other = await opened(site), await opened(site)
    asked = interrupt(await other.run("redirect home"))
    assert error_of(await page.post("hello", threadId=other.thread)) == (403, "forbidden")
    assert error_of(await page.post(resume=[asked | YES])) == (404, "not_found")
    for path in ("messages", "ag-ui/tickets", f"confirmations/{asked['interruptId']}/confirm"):
        assert error_of(await page.client.post(f"/v1/{path}", json={})) == (401, "unauthenticated")
    stolen = await site.application.post(
        "/v1/ag-ui/tickets", json={"user": "cust-2", "conversation": page.thread}
    )
    assert error_of(stolen) == (403, "forbidden")

    mixed = f"{other.ticket.partition('.')[0]}.{page.ticket.partition('.')[2]}"
    odd = [["shop", "support", "\ud800\0", 1], ["shop", "nobody", "c", 1], {"a": 1}]
    damaged = [f"trt_{base64.urlsafe_b64encode(json.dumps(it).encode()).decode()}.0" for it in odd]
    for ticket in (None, *site.tokens.values(), mixed, page.ticket[:-1], "trt_.", *damaged):
        assert error_of(await site.client(ticket).post("/v1/ag-ui", content=b"{")) == (401, "unauthenticated")
    assert desk.ledger == []


async def test_a_ticket_ends_with_its_time_its_conversation_and_its_token(site, agent, tokens, monkeypatch):
    brief, erased, revoked = [await opened(site, seconds=seconds) for seconds in (600, 3600, 3600)]
    await brief.run("hello")
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 601)
    assert "has expired" in (await brief.post("hello")).text
    agent.journal.erase(conversation=erased.thread)
    assert error_of(await erased.post("hello")) == (401, "unauthenticated")
    await revoked.run()
    tokens.revoke("shop")
    tokens.add("shop", "application")
    assert error_of(await revoked.post("hello")) == (401, "unauthenticated")


async def test_only_a_plain_yes_confirms_and_a_late_answer_is_explained(site, desk):
    page = await opened(site)
    asked = interrupt(await page.run("redirect home"))
    for payload in (None, True, "yes", {"approved": "false"}, {"approved": 1}):
        response = await page.post(resume=[asked | YES | {"payload": payload}])
        assert error_of(response) == (400, "invalid_request")
    assert interrupt(await page.run("yes")) == asked
    assert "outcome" not in (await page.run(resume=[asked | YES | {"payload": {"approved": False}}]))[-1]
    assert "already declined" in said(await page.run(resume=[asked | YES]))[-1][1]
    assert desk.ledger == []


async def test_a_run_with_nothing_new_brings_what_was_said_meanwhile(site, agent, claude):
    page = await opened(site)
    await page.run("human")
    events = await page.run("I am kim@example.org")
    await agent.say(page.thread, "Hello from us.", by="rita")
    events = await page.run(messages=events[-2]["messages"])
    assert said(events) == [
        ("user", "human"),
        ("user", "I am k***@example.org"),
        ("assistant", "Hello from us."),
    ]
    assert (events[-2]["messages"][-1]["name"], len(claude.requests)) == ("rita", 1)


async def test_a_repeat_runs_nothing_again_and_an_attachment_is_refused(site, claude):
    page = await opened(site)
    message = {"id": "m", "role": "user", "content": "say Once."}
    assert said(await page.run(messages=[message])) == said(await page.run(messages=[message]))
    assert error_of(await page.post(messages=[message | {"content": "other"}])) == (409, "conflict")
    picture = {"type": "image", "source": {"type": "data", "value": "AA==", "mimeType": "image/png"}}
    assert error_of(await page.post("hello", runId="r" * 300)) == (400, "invalid_request")
    assert "only text" in (await page.post([picture])).text
    assert len(claude.requests) == 1


async def test_the_browser_hears_of_a_stop_but_not_of_calls_or_the_operators_errors(serve, agent):
    site = await serve(agent.replace(limits=Limits(iterations=1), lines=lambda line: f"Sorry: {line.kind}"))
    page = await opened(site)
    events = await page.run("lookup lamp")
    assert said(events)[-1] == ("assistant", "Sorry: limit_reached") and "found" not in str(events)
    assert (await page.run("fail"))[1:] == [
        {"type": "RUN_ERROR", "message": "Sorry: unavailable", "code": "model"}
    ]


async def test_what_the_client_sends_back_stays_under_the_bodys_limit(serve, agent):
    page, messages = await opened(await serve(agent, max_body=8_000)), []
    for number in range(8):
        new = {"id": str(number), "role": "user", "content": f"say {number} " + "word " * 150}
        messages = (await page.run(messages=[*messages, new]))[-2]["messages"]
    assert messages[-1]["content"].startswith("7 word")


async def test_other_sites_may_call_this_route_and_no_other(site):
    asking = {
        "Origin": "https://shop.example",
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "authorization",
    }
    allowed = await site.client().options("/v1/ag-ui", headers=asking)
    refused = await site.client().post("/v1/ag-ui", headers={"Origin": "https://shop.example"})
    assert [it.headers["access-control-allow-origin"] for it in (allowed, refused)] == ["*", "*"]
    assert "access-control-allow-credentials" not in allowed.headers
    for path in ("/v1/messages", "/v1/ag-ui/tickets"):
        assert (
            "access-control-allow-origin" not in (await site.client().options(path, headers=asking)).headers
        )


async def test_an_old_ticket_does_not_open_the_conversation_that_has_its_id_now(site, agent):
    old = await opened(site, conversation="web-cust-1")
    await old.run("hello")
    agent.journal.erase(user="cust-1")
    new = await opened(site, conversation="web-cust-1")
    assert said(await new.run()) == []
    assert error_of(await old.post()) == (401, "unauthenticated")


@pytest.mark.parametrize("text", ["hello", None])
async def test_nor_does_a_request_that_was_let_in_just_before_the_erasure(site, agent, monkeypatch, text):
    old, admit = await opened(site, conversation="c"), tickets.admit

    def admit_and_erase(*given):
        admitted = admit(*given)
        agent.journal.erase(conversation="c")
        agent.run_sync("hello zebra", user="cust-1", conversation="c")
        return admitted

    monkeypatch.setattr(tickets, "admit", admit_and_erase)
    answer = (await old.post(text)).text
    assert "has been erased" in answer and "zebra" not in answer
    assert [it.text for it in agent.journal.messages("c") if it.role == "user"] == ["hello zebra"]


async def test_a_finished_stream_is_not_replayed_after_an_erasure(site, agent):
    ids = {"conversation": "c", "message_id": "m"}
    accepted, *_ = await site.stream("hello", **ids)
    agent.journal.erase(conversation="c")
    body = {"message": "hello", "user": "cust-1", "stream": True, **ids}
    again = await site.application.post("/v1/messages", json=body, headers={"Last-Event-ID": accepted["id"]})
    assert error_of(again) == (403, "forbidden")

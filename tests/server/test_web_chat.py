import asyncio
import base64
import json
import os
import re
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


async def test_the_manuals_page_types_and_polls_while_a_confirmation_is_open(site, desk, unavailable):
    if not (folder := os.environ.get("TOOLRAIL_TEST_AG_UI")):
        unavailable("TOOLRAIL_TEST_AG_UI does not name a folder in which npm has installed @ag-ui/client")
    page, here = await opened(site, data={"tenant": 7}), Path(__file__).parent
    [manual] = re.findall(r"^```js\n(.*?)^```", (here / "../../docs/service.md").read_text(), re.M | re.S)
    given = json.dumps([site.url, page.ticket, page.thread, site.tokens["reviewer"]])
    script = f"const [site, ticket, conversation, reviewer] = {given};\n"
    script += manual.replace("https://support.example", site.url) + (here / "ag_ui_page.mjs").read_text()
    process = await asyncio.create_subprocess_exec(
        "node", "--input-type=module", cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    asked, typed, refused, polled, confirmed = json.loads((await process.communicate(script.encode()))[0])

    [question] = asked["questions"]
    assert question["message"] == "Move the parcel to the office"
    assert question["metadata"]["arguments"] == {"to": "the office"}
    assert typed["messages"][-2:] == [["user", "say Hello."], ["assistant", "Hello."]]
    assert "The message is empty" in refused["warning"]
    assert polled["messages"] == [*typed["messages"], ["assistant", "Rita here."]]
    assert (typed["questions"], polled["questions"], confirmed["questions"]) == ([question], [question], [])
    assert desk.ledger == [("redirect", "cust-1", "the office", {"tenant": 7})]
    (_, reply), (_, receipt) = confirmed["messages"][-2:]
    assert "moved" in reply and receipt == "Your request has been carried out: Move the parcel to the office"


def typed(*texts):
    return [{"id": f"id-{text}", "role": "user", "content": text} for text in texts]


async def test_new_messages_are_each_sent_or_refused_in_words(site, claude):
    page = await opened(site)
    events = await page.run(messages=typed("say A", "say B"))
    assert [text for role, text in said(events) if role == "user"] == ["say A", "say B"]
    assert [text for role, text in said(events) if role == "assistant"] == ["A", "B"]

    reused = typed("say B")[0] | {"content": "say Z"}
    events = await page.run(messages=[*typed("say A"), reused, *typed(" ", "fail", "say C")])
    *_, (_, answer), (_, conflict), (_, empty), (_, failed) = said(events)
    assert (answer, "Z" in str(claude.requests[-1]["messages"])) == ("C", False)
    assert conflict.startswith("“say Z” got no answer.") and "is empty" in empty and "“fail”" in failed
    assert said(await page.run(messages=events[-2]["messages"])) == said(events)

    events = await page.run(messages=typed(*(f"say {number}" for number in range(12))))
    assert said(events)[-2][1] == "9" and said(events)[-1][1].startswith("“say 10” got no answer. Too many")


@pytest.mark.parametrize(("keeps_the_rest", "new"), [(False, []), (True, []), (True, ["say B"])])
async def test_an_edited_message_is_refused_in_words(site, claude, keeps_the_rest, new):
    page = await opened(site)
    first, *rest = (await page.run("say A to kim@example.org"))[-2]["messages"]
    edited = [first | {"content": "say Z"}, *(rest if keeps_the_rest else []), *typed(*new)]
    events = await page.run(messages=edited)
    assert said(events)[0][1] == first["content"] and "I do not read edits" in said(events)[-1][1]
    assert len(claude.requests) == 1 + len(new)


async def test_a_poll_reads_the_conversation_only_when_it_has_changed(site, agent, monkeypatch):
    page = await opened(site)
    before = await page.run("ask redirect home")
    await agent.resume_due()
    await page.run()
    with monkeypatch.context() as patch:
        patch.setattr(type(agent.journal), "messages", None)
        assert (await page.run(messages=before[-2]["messages"]))[-2:] == before[-2:]
    await agent.decline(interrupt(before)["interruptId"], user="cust-1")
    after = await page.run(messages=before[-2]["messages"])
    assert "outcome" not in after[-1] and said(after) == said(await page.run()) != said(before)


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

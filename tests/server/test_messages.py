import asyncio
import json

import pytest

from tests.agents import eventually
from tests.server import desk as desks
from tests.server.serving import error_of
from toolrail import SetupError
from toolrail.server import create_app, feed
from toolrail.testing import FakeClaude, Fault


def text_of(events):
    return "".join(event["text"] for event in events if event["kind"] == "text")


async def test_a_message_gets_its_result_and_the_conversation_goes_on(serve, tmp_path, db):
    site = await serve(desks.build(tmp_path, db=db))
    result = await site.send("lookup lamp", conversation="shop/7")
    await site.send("say Goodbye.", conversation="shop/7", message_id="m2")

    assert (result["status"], result["text"]) == ("completed", "That is all for now.")
    assert [(c["name"], c["outcome"], c["output"]) for c in result["calls"]] == [
        ("lookup", "ok", {"found": "lamp"}),
        ("refuse", "error", None),
    ]
    assert isinstance(result["cost"], str) and float(result["cost"]) > 0
    read = (await site.application.get("/v1/conversations/shop/7?user=cust-1")).json()
    assert (read["status"], read["working"], read["messages"][2]["message_id"]) == ("completed", False, "m2")
    assert [(m["role"], m["text"]) for m in read["messages"]] == [
        ("user", "lookup lamp"),
        ("assistant", "That is all for now."),
        ("user", "say Goodbye."),
        ("assistant", "Goodbye."),
    ]


async def test_an_application_reads_what_the_customer_would_see(site):
    events = await site.stream("say Sent to erika@example.org today", conversation="c")
    read = await site.application.get("/v1/conversations/c?user=cust-1")
    assert text_of(events) == read.json()["messages"][1]["text"] == "Sent to e***@example.org today"
    assert "erika" not in read.text + json.dumps(events)


async def test_another_user_can_neither_read_nor_write_nor_attach(site, desk):
    await site.stream("ship", conversation="c", message_id="m", until="call_started")
    for query in ("", "?user=cust-2"):
        assert error_of(await site.application.get(f"/v1/conversations/c{query}")) == (403, "forbidden")
    for stream in (False, True):
        response = await site.post("ship", user="cust-2", conversation="c", message_id="m", stream=stream)
        assert error_of(response) == (403, "forbidden")


async def test_a_reload_starts_nothing_new_and_misses_no_event(site, desk):
    before = await site.stream("ship", message_id="m1", until="call_started")
    read = await site.application.get(f"/v1/conversations/{before[0]['conversation']}?user=cust-1")
    assert read.json()["working"]

    again = asyncio.gather(
        site.stream("ship", message_id="m1", after=before[-1]["id"]),
        site.stream("ship", message_id="m1"),
        site.send("ship", message_id="m1"),
    )
    await asyncio.sleep(0.2)
    desk.release()
    after, whole, result = await again

    assert before + after == whole
    assert (whole[0]["kind"], whole[-1]["kind"], whole[-1]["result"]) == ("accepted", "done", result)
    assert text_of(whole) == "One moment. That is all for now."
    assert desk.ledger == [("shipping",), ("shipped",)]
    assert await site.stream("ship", message_id="m1", after=whole[2]["id"]) == whole[3:]
    assert await site.stream("ship", message_id="m1", after=whole[-1]["id"]) == whole[-1:]


async def test_re_attaching_with_other_ids_does_not_run_the_message_again(site, desk):
    desk.release()
    accepted, *_, done = await site.stream("ship")
    ids = {name: accepted[name] for name in ("conversation", "message_id")}
    for given in ({}, {"conversation": ids["conversation"]}, {"message_id": ids["message_id"]}):
        response = await site.application.post(
            "/v1/messages",
            json={"message": "ship", "user": "cust-1", "stream": True, **given},
            headers={"Last-Event-ID": accepted["id"]},
        )
        assert error_of(response) == (404, "not_found")
    assert (await site.stream("ship", after=accepted["id"], **ids))[-1] == done
    assert desk.ledger == [("shipping",), ("shipped",)]


async def test_a_run_ends_although_its_client_is_gone(site, desk, agent):
    await site.stream("ship", conversation="c", until="call_started")
    desk.release()
    await eventually(lambda: agent.journal.conversation("c").status == "completed")
    assert desk.ledger == [("shipping",), ("shipped",)]


async def test_another_process_answers_a_repeat_with_a_gap_and_the_stored_result(site, serve, tmp_path, desk):
    desk.release()
    first = await site.stream("ship", message_id="m1")
    other = await serve(desks.build(tmp_path))
    again = await other.stream("ship", message_id="m1", after=first[1]["id"])
    assert [event["kind"] for event in again] == ["gap", "accepted", "done"]
    assert again[-1]["result"] == first[-1]["result"]
    assert desk.ledger == [("shipping",), ("shipped",)]


async def test_events_beyond_the_buffer_become_a_gap(site, monkeypatch):
    monkeypatch.setattr(feed, "MAX_BUFFER", 2000)
    words = "many words " * 100
    first = await site.stream(f"say {words}", message_id="m")
    again = await site.stream(f"say {words}", message_id="m", after=first[0]["id"])
    assert again[0]["kind"] == "gap" and len(again) < 20
    assert again[-1]["result"]["text"] == words


async def test_a_failing_model_is_a_502_and_the_same_message_can_be_sent_again(serve, tmp_path):
    refused = Fault.status(401, type="authentication_error")
    site = await serve(desks.build(tmp_path, client=FakeClaude([refused, refused, "Back."]).client()))
    failed = await site.post("Hello", conversation="c", message_id="m")
    assert (*error_of(failed), failed.json()["error"]["conversation"]) == (502, "model", "c")
    read = (await site.application.get("/v1/conversations/c?user=cust-1")).json()
    assert (read["status"], read["error"]) == (None, failed.json()["error"]["message"])
    streamed = await site.stream("Hello", conversation="c", message_id="m")
    assert [event["kind"] for event in streamed] == ["accepted", "error"]
    assert (await site.send("Hello", conversation="c", message_id="m"))["text"] == "Back."


async def test_runs_past_the_limit_are_refused_but_a_repeat_is_not(serve, agent, desk):
    site = await serve(agent, max_runs=1)
    await site.stream("ship", message_id="m1", until="call_started")
    refused = await site.post("Hello")
    assert (*error_of(refused), refused.headers["retry-after"]) == (429, "too_many_runs", "2")
    assert (await site.stream("ship", message_id="m1", until="call_started"))[-1]["name"] == "ship"
    desk.release()
    await site.send("ship", message_id="m1")
    assert (await site.send("Hello"))["text"] == "Noted."
    assert len(agent.journal.conversations()) == 2


async def test_bad_bodies_are_refused_with_their_cause(site, agent):
    async def endless():
        for _ in range(17):
            yield b" " * 65536

    for body, status, cause in [
        (b"{", 400, "not JSON"),
        (b'{"message": "\xff"}', 400, "not JSON"),
        (b'{"message": NaN}', 400, "NaN is not a finite number"),
        (b'{"message": 1e999}', 400, "1e999 is not a finite number"),
        (b"[]", 400, "JSON object"),
        (b"", 400, "`message`: Field required"),
        (b'{"message": "  "}', 400, "empty"),
        (b'{"message": "Hi", "messageId": "m"}', 400, "`messageId`"),
        (b'{"message": "Hi", "user": 7}', 400, "`user`"),
        (b'{"message": "Hi", "user": "a\\u0000"}', 400, "printable"),
        (b'{"message": "Hi", "agent": "sales"}', 404, "The agents are: support"),
        (b"[" * 33 + b"]" * 33, 400, "deeper than 32"),
        (b"[" * 500_000, 400, "deeper than 32"),
        (b" " * (1024 * 1024 + 1), 413, "1,048,576 bytes"),
        (endless(), 413, "1,048,576 bytes"),
    ]:
        response = await site.application.post("/v1/messages", content=body)
        assert response.status_code == status and cause in response.json()["error"]["message"]
    assert agent.journal.conversations() == []


async def test_a_body_from_curl_or_a_windows_editor_is_taken(site):
    response = await site.application.post(
        "/v1/messages",
        content='{\r\n"message": "say Grüße"\r\n}'.encode("utf-8-sig"),
        headers={"Content-Type": "application/x-www-form-urlencoded"},
    )
    assert response.json()["text"] == "Grüße"


async def test_wrong_addresses_get_json_too(site):
    for path in ("/v1/nothing", "/v1/conversations/nothing", "/v1/conversations", "/v1/messages/"):
        assert error_of(await site.application.get(path)) == (404, "not_found")
    misspelt = await site.reviewer.get("/v1/approvals?usr=cust-1")
    assert error_of(misspelt) == (400, "invalid_request") and "usr" in misspelt.text
    wrong = await site.application.get("/v1/messages")
    assert (*error_of(wrong), wrong.headers["allow"]) == (405, "method_not_allowed", "POST")


async def test_several_agents_are_told_apart(serve, tmp_path):
    sales, hidden = desks.build(tmp_path, "sales"), desks.build(tmp_path, "hidden")
    site = await serve([desks.build(tmp_path), sales, desks.build(tmp_path, "own", db=tmp_path / "own.db")])
    assert error_of(await site.post("Hello")) == (400, "invalid_request")
    for name in ("support", "own", "sales"):
        await site.send(f"refund {name}", agent=name)
    async with hidden:
        unserved = (await hidden.run("refund hidden")).approvals[0].id

    listed = (await site.reviewer.get("/v1/approvals")).json()["approvals"]
    assert [item["agent"] for item in listed] == ["support", "own", "sales"]
    assert (await site.reviewer.post(f"/v1/approvals/{listed[1]['id']}/approve")).json()[
        "status"
    ] == "completed"
    assert error_of(await site.reviewer.post(f"/v1/approvals/{unserved}/approve")) == (404, "not_found")


def test_agents_need_different_names(agent):
    with pytest.raises(SetupError, match="a name of its own"):
        create_app([agent, agent])

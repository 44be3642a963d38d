"""What outlasts a run, over HTTP. Each test runs in the service's own process, and again on a worker."""

import asyncio
import base64
import os
import random
import sys
import uuid
from types import SimpleNamespace

import pytest

from tests.agents import eventually
from tests.pictures import picture, seen
from tests.server import counter
from tests.server.serving import error_of, figure
from toolrail import Limits, tool
from toolrail.core.backoff import Backoff
from toolrail.driver.calls import gates
from toolrail.internals import host, store_of
from toolrail.runtime import sweeper
from toolrail.temporal.scheduler import Scheduler
from toolrail.temporal.worker import work
from toolrail.testing import FakeClaude

PNG = base64.b64encode(picture()).decode()


@pytest.fixture(params=["in_process", "on_workers"])
async def start(request, serve, tmp_path, desk, unavailable):
    """Serves the agent. The site's `claude` has the requests, and `agent` reaches the same journal."""
    address, shared = None, {"name": f"desk-{uuid.uuid4().hex}"}
    if request.param == "on_workers":
        shared["db"] = request.getfixturevalue("postgres_db")
        if not (address := os.environ.get("TOOLRAIL_TEST_TEMPORAL")):
            unavailable("TOOLRAIL_TEST_TEMPORAL does not name a Temporal server (host:port)")
    stop, workers = asyncio.Event(), []

    async def worker(agent):
        async with agent:
            await work(await Scheduler.connect(address, [agent], None), [agent], stop, 10)

    async def start(**settings):
        claude = FakeClaude(counter.answer)
        agent = driver = counter.build(tmp_path, client=claude.client(), **shared, **settings)
        if address:
            workers.append(asyncio.create_task(worker(driver)))
            agent = driver.replace(client=FakeClaude([]).client())
        site = await serve(agent, temporal=address)
        site.claude, site.agent = claude, agent
        return site

    yield start
    desk.release()
    stop.set()
    await asyncio.gather(*workers)


async def posted(client, path, **body):
    response = await client.post(f"/v1/{path}", json=body)
    assert response.status_code == 200, response.text
    return response.json()


async def read(site, conversation="c"):
    return (await site.application.get(f"/v1/conversations/{conversation}?user=cust-1")).json()


def outcomes(result):
    return [call["outcome"] for call in result["calls"]]


async def test_only_the_application_confirms_and_only_for_the_conversations_user(start, desk):
    site = await start()
    events = await site.stream("redirect kim@example.org", conversation="c", data={"tenant": 7})
    [asked] = events[-1]["result"]["confirmations"]
    assert events[-1]["result"]["status"] == "pending_confirmation"
    assert [it["confirmation"] for it in events if it["kind"] == "confirmation_requested"] == [asked]
    assert asked["arguments"] == {"to": "kim@example.org"} and (await read(site))["confirmations"] == [asked]

    path = f"/v1/confirmations/{asked['id']}/confirm"
    assert (await site.reviewer.get("/v1/approvals")).json()["approvals"] == []
    assert error_of(await site.reviewer.post(f"/v1/approvals/{asked['id']}/approve")) == (404, "not_found")
    for client, user in [(site.reviewer, "cust-1"), (site.application, "cust-2"), (site.application, None)]:
        assert error_of(await client.post(path, json={"user": user})) == (403, "forbidden")
    assert desk.ledger == []

    first, again = [await posted(site.application, path[4:], user="cust-1") for _ in range(2)]
    assert (outcomes(first), again) == (["ok"], first)
    assert desk.ledger == [("redirect", "cust-1", "kim@example.org", {"tenant": 7})]
    assert "tenant" not in str(site.claude.requests)
    declining = await site.application.post(
        f"/v1/confirmations/{asked['id']}/decline", json={"user": "cust-1"}
    )
    assert error_of(declining) == (409, "conflict")

    [other] = (await site.send("redirect home", conversation="c"))["confirmations"]
    assert outcomes(
        await posted(site.application, f"confirmations/{other['id']}/decline", user="cust-1")
    ) == ["declined"]
    assert (await read(site))["confirmations"] == [] and len(desk.ledger) == 1


async def test_a_reused_message_id_is_a_conflict_while_the_first_runs_and_after(start, desk):
    site = await start()
    await site.stream("ship", message_id="m", until="call_started")
    others = [
        {"message": "say Hi"},
        {"message": "ship", "attachments": [{"media_type": "image/png", "data": PNG}]},
    ]
    for _ in range(2):
        for other in others:
            for stream in (False, True):
                assert error_of(await site.post(**other, message_id="m", stream=stream)) == (409, "conflict")
        desk.release()
        assert (await site.send("ship", message_id="m"))["replies"] == [
            "One moment. ",
            "That is all for now.",
        ]

    racing = await asyncio.gather(*(site.post(f"say {n}", message_id="race") for n in range(4)))
    assert sorted(it.status_code for it in racing) == [200, 409, 409, 409]
    assert all(it.json()["text"] == str(n) for n, it in enumerate(racing) if it.status_code == 200)


async def test_attachments_reach_claude_and_named_values_do_not(start):
    site = await start()
    note = {
        "media_type": "text/plain",
        "data": base64.encodebytes(b"A note. " * 20).decode(),
        "title": "Note",
    }
    files = [{"media_type": "image/png", "data": PNG}, note]
    await site.send(
        "I am erika MUSTER", attachments=files, personal={"name": ["Erika Muster"]}, conversation="c"
    )
    image, document, text = site.claude.requests[0]["messages"][0]["content"]
    assert (seen(image).size, document["title"]) == ((8, 8), "Note")
    assert text["text"].startswith("I am [NAME_")
    await site.send("", attachments=files[:1], conversation="c")
    assert [it["attachments"] for it in (await read(site))["messages"][::2]] == [
        ["image", "document"],
        ["image"],
    ]


async def test_a_run_that_stops_short_has_a_notice_and_a_failure_has_a_cause(start):
    site = await start(limits=Limits(iterations=1))
    stopped = await site.send("lookup lamp")
    assert stopped["status"] == "limit_reached" and "ask for less" in stopped["notice"]
    failed = await site.post("fail")
    assert (error_of(failed), failed.json()["error"]["cause"]) == ((502, "model"), "authentication")


async def test_a_deferred_call_is_completed_once(start, desk):
    site = await start()
    [call] = (await site.send("export", conversation="c"))["calls"]
    assert (call["outcome"], desk.ledger) == ("deferred", [("export", call["id"])])
    path, result = f"calls/{call['id']}/complete", {"sent_to": "kim@example.org"}
    for wrong in ({}, {"result": result, "error": "Both"}):
        assert error_of(await site.application.post(f"/v1/{path}", json=wrong)) == (400, "invalid_request")
    assert error_of(await site.application.post("/v1/calls/x/complete", json={"result": 1})) == (
        404,
        "not_found",
    )

    first, again = [await posted(site.application, path, result=result) for _ in range(2)]
    assert (outcomes(first), again) == (["ok"], first) and "k***@example.org" in first["text"]
    assert "kim@" not in str(site.claude.requests)
    assert error_of(await site.application.post(f"/v1/{path}", json={"error": "No"})) == (409, "conflict")


async def test_a_result_that_comes_before_the_tool_has_returned_is_kept(start, desk):
    site = await start()
    sending = asyncio.create_task(site.send("export slowly"))
    [(_, id)] = await eventually(lambda: desk.ledger)
    early = await site.application.post(f"/v1/calls/{id}/complete", json={"result": {"link": "here"}})
    assert (early.status_code, early.json()) == (202, {"status": "stored"})
    desk.release()
    assert (await sending)["calls"][0]["output"] == {"link": "here"}


@pytest.mark.parametrize("start", ["on_workers"], indirect=True)
async def test_another_process_completes_a_deferred_call(start, tmp_path):
    """It only stores the result, and the worker finds it."""
    site = await start()
    [call] = (await site.send("export", conversation="c"))["calls"]
    script = """if True:
        import asyncio, sys
        from tests.server import counter
        from toolrail.internals import host
        folder, name, db, call = sys.argv[1:]
        asyncio.run(host(counter.build(folder, name, db=db)).complete(call, {"link": "far away"}, None))
    """
    address = store_of(site.agent).address
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", script, str(tmp_path), site.agent.name, address, call["id"]
    )
    assert await process.wait() == 0
    await eventually(lambda: "far away" in site.agent.journal.messages("c")[-1].text)
    assert len(site.claude.requests) == 3


async def test_an_outside_event_is_told_once(start):
    site = await start()
    await site.send("hello", conversation="shop/7")
    path, event = "conversations/shop/7/notify", {"data": {"parcel": "lost"}, "message_id": "e1"}
    first, again = [await posted(site.application, path, **event) for _ in range(2)]
    assert "lost" in first["text"] and again == first and len(site.claude.requests) == 2
    assert error_of(await site.application.post(f"/v1/{path}", json=event | {"data": 1})) == (409, "conflict")
    assert error_of(await site.application.post("/v1/conversations/x/notify", json=event)) == (
        404,
        "not_found",
    )
    assert [it["role"] for it in (await read(site, "shop/7"))["messages"]] == [
        "user",
        "assistant",
        "assistant",
    ]


async def test_what_waits_in_a_child_is_decided_and_the_parent_tells_the_customer(start, desk):
    site = await start()
    asked = await site.send("ask refund broken", conversation="c")
    [approval] = asked["approvals"]
    assert (asked["status"], (await read(site))["approvals"]) == ("pending_approval", [approval])
    first, again = [await posted(site.reviewer, f"approvals/{approval['id']}/approve") for _ in range(2)]
    assert (first["conversation"], first["status"], outcomes(first), again) == (
        "c",
        "completed",
        ["ok"],
        first,
    )
    assert "paid" in first["text"] and desk.ledger == [("refund", "cust-1", "12.50", "broken", 1)]

    [confirmation] = (await site.send("ask redirect home", conversation="c"))["confirmations"]
    report = await posted(site.application, f"confirmations/{confirmation['id']}/confirm", user="cust-1")
    assert (report["conversation"], report["confirmations"]) == ("c", []) and "moved" in report["text"]

    await site.send("ask export", conversation="c")
    report = await posted(site.application, f"calls/{desk.ledger[-1][1]}/complete", result={"link": "deep"})
    assert report["conversation"] == "c" and "deep" in report["text"]


async def test_a_sweep_leaves_a_child_to_the_parent_that_is_driving_it(start, desk, monkeypatch):
    monkeypatch.setattr(sweeper, "SWEEP_SECONDS", 0.05)
    site = await start()
    sending = asyncio.create_task(site.send("ask ship"))
    await eventually(lambda: desk.ledger)
    await asyncio.sleep(1.5)
    desk.release()
    result = await sending
    assert (result["status"], result["calls"][0]["output"].splitlines()[-1]) == (
        "completed",
        "That is all for now.",
    )
    assert [(it.outcome, it.resolved_by) for it in site.agent.journal.calls()] == [("ok", None)] * 2
    assert site.agent.journal.approvals(pending=False) == []


async def test_staff_hold_a_conversation_and_nobody_waits_for_claude_meanwhile(start, desk):
    delivered = []
    site = await start(deliver=[delivered.append])
    [approval] = (await site.send("refund broken", conversation="c"))["approvals"]
    [export] = (await site.send("export", conversation="c"))["calls"]
    [child] = (await site.send("ask redirect home", conversation="c"))["confirmations"]
    early = await site.reviewer.post("/v1/conversations/c/say", json={"text": "Hello"})
    assert error_of(early) == (409, "conflict")
    await posted(site.reviewer, "conversations/c/take_over", reason="Upset")
    requests = len(site.claude.requests)

    results = [
        await site.send("I am at kim@example.org", conversation="c"),
        await posted(site.reviewer, f"approvals/{approval['id']}/approve"),
        await posted(site.application, "conversations/c/notify", data="A parcel is late"),
    ]
    assert [it["status"] for it in results] == ["with_staff"] * 3 and outcomes(results[1]) == ["ok"]
    await posted(site.application, f"calls/{export['id']}/complete", result={"link": "here"})
    await posted(site.application, f"confirmations/{child['id']}/decline", user="cust-1")
    for _ in range(2):
        await posted(site.reviewer, "conversations/c/say", text="A new lamp is coming.", message_id="s1")
    await eventually(lambda: [it for it in delivered if "new lamp" in it.text])
    [held] = (await site.reviewer.get("/v1/handovers")).json()["handovers"]
    assert (held["conversation"], held["by"], held["reason"]) == ("c", "rita", "Upset")
    assert [(it["text"], it["by"]) for it in held["messages"][-2:]] == [
        ("I am at kim@example.org", None),
        ("A new lamp is coming.", "rita"),
    ]
    assert (await read(site))["with_staff"] and len(site.claude.requests) == requests

    await posted(site.reviewer, "conversations/c/hand_back")
    assert (await site.send("say Bye.", conversation="c"))["text"] == "Bye."
    assert "new lamp" in str(site.claude.requests[-1])
    assert (await site.reviewer.get("/v1/handovers")).json() == {"handovers": [], "has_more": False}


async def test_claude_answers_what_staff_hand_back_unanswered(start):
    site = await start()
    await site.send("say Hello.", conversation="c")
    await posted(site.reviewer, "conversations/c/take_over")
    await site.send("say On Monday.", conversation="c")
    await posted(site.reviewer, "conversations/c/hand_back")
    await eventually(lambda: site.agent.journal.messages("c")[-1].text == "On Monday.")


async def test_a_reason_stands_through_a_take_over_and_ends_with_the_handover(start, tokens):
    async def reason_after(step, **body):
        await posted(site.reviewer, f"conversations/c/{step}", **body)
        return [it["reason"] for it in (await site.reviewer.get("/v1/handovers")).json()["handovers"]]

    site = await start()
    await site.send("say Hello.", conversation="c")
    assert await reason_after("take_over", reason="Upset") == ["Upset"]
    assert await reason_after("take_over") == ["Upset"]
    noor = site.client(tokens.add("noor", "reviewer"))
    for step in ("take_over", "hand_back"):
        assert (await noor.post(f"/v1/conversations/c/{step}", json={})).status_code == 409
    await posted(noor, "conversations/c/take_over", instead_of="rita")
    assert await reason_after("take_over", instead_of="noor") == ["Upset"]
    assert await reason_after("hand_back") == []
    assert await reason_after("take_over") == [None]


async def test_approving_again_retries_a_waiting_call_at_once(start, desk, monkeypatch):
    monkeypatch.setattr(gates, "OBSTACLES", Backoff((3600,) * 5))
    upstream = SimpleNamespace(is_down=False, asked=0)

    def guard(*_):
        upstream.asked += 1
        if upstream.is_down:
            raise ConnectionError

    site = await start(guards=[guard])
    [approval] = (await site.send("refund broken", conversation="c"))["approvals"]
    upstream.is_down, path = True, f"approvals/{approval['id']}/approve"
    for _ in range(2):
        before = upstream.asked
        assert (await posted(site.reviewer, path))["reason"] == "obstacle" and upstream.asked > before
    assert error_of(await site.post("fail", conversation="c")) == (502, "model")
    upstream.is_down = False
    assert outcomes(await posted(site.reviewer, path)) == ["ok"] and len(desk.ledger) == 1


async def test_a_decision_whose_report_cannot_begin_is_answered_with_the_error(start, desk):
    def briefing(ctx):
        if desk.ledger:
            raise ConnectionError
        return "Today is Monday."

    site = await start(briefing=briefing)
    first, second = [(await site.send(f"refund {n}", conversation="c"))["approvals"][n] for n in range(2)]
    for path in (f"{first['id']}/approve", f"{second['id']}/deny"):
        failed = await site.reviewer.post(f"/v1/approvals/{path}")
        assert failed.status_code >= 500 and "The decision is stored" in failed.text
    assert len(desk.ledger) == 1


async def test_a_repeated_decision_does_not_wait_for_a_run_that_only_its_sender_can_resume(
    start, desk, no_second_sweep
):
    site = await start()
    [approval] = (await site.send("refund broken", conversation="c"))["approvals"]
    await host(site.agent).decide(approval["id"], "approved", by="rita")
    assert error_of(await site.post("fail", conversation="c")) == (502, "model")
    assert error_of(await site.reviewer.post(f"/v1/approvals/{approval['id']}/approve")) == (502, "model")
    assert len(desk.ledger) == 1


async def test_metrics_count_what_was_done_wherever_it_ran(start, tokens):
    site = await start()
    results = [await site.send(it) for it in ("refund broken", "refund late", "export")]
    results.append(await posted(site.reviewer, f"approvals/{results[0]['approvals'][0]['id']}/approve"))
    assert error_of(await site.post("fail")) == (502, "model")

    text = (await site.client(tokens.add("prometheus", "auditor")).get("/metrics")).text
    waiting = {"approval": 1, "deferred_call": 1, "approved_call": 0, "due_work": 0}
    assert {kind: figure(text, "waiting", kind=kind) for kind in waiting} == waiting
    assert figure(text, "recent_calls", tool="refund", outcome="ok") == 1
    assert figure(text, "stalled_runs", cause="authentication") == 1
    assert figure(text, "recent_requests", result="ok") == len(site.claude.requests) - 1
    assert figure(text, "spent_today_usd") == pytest.approx(sum(float(it["cost"]) for it in results))


async def test_verify_settles_a_doubt_with_nobody_asking(start, monkeypatch):
    monkeypatch.setattr(sweeper, "SWEEP_SECONDS", 0.1)

    @tool(effect="write", timeout=0.5, verify=lambda ctx, given: "It was sent.")
    async def email(text: str) -> str:
        """Loses its answer."""
        raise ConnectionResetError

    site = await start(tools=[email])
    await site.send("email hello", conversation="c")
    await eventually(lambda: "It was sent." in site.agent.journal.messages("c")[-1].text)
    assert [(it.outcome, it.resolved_by) for it in site.agent.journal.calls()] == [("happened", "verify")]
    assert (await site.reviewer.get("/v1/approvals")).json()["approvals"] == []


async def test_only_attachments_may_make_a_body_large(site, agent):
    photo = base64.encodebytes(picture("JPEG", (4000, 3000)) + random.randbytes(3_000_000)).decode()
    attached = [{"media_type": "image/jpeg", "data": photo}]
    sent = await asyncio.gather(*(site.send("hello", attachments=attached) for _ in range(5)))
    assert agent.journal.messages(sent[-1]["conversation"])[0].attachments == ("image",)
    browser, csrf = await site.signed_in("application")
    form = {
        "csrf": csrf,
        "message": "hello",
        "attachment-0": f"data:image/jpeg;base64,{''.join(photo.split())}",
    }
    assert (await browser.post("/chat", data=form)).status_code == 303
    too_large = [
        await site.post("hello", attachments=attached, personal={"name": "x" * 2_000_000}),
        await site.application.post("/v1/ag-ui/tickets", json={"attachments": attached}),
        await browser.post("/chat", data=form | {"message": "x" * 2_000_000}),
        await browser.post("/chat/confirm", data=form),
        await site.application.post("/v1/messages", content=b"A" * 77_000_000),
    ]
    assert [it.status_code for it in too_large] == [413] * 5 and "50,000,000 bytes" in too_large[-1].text


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"attachments": [{"media_type": "image/png", "data": f"data:image/png;base64,{PNG}"}]}, "base64"),
        ({"attachments": [{"media_type": "image/jpeg", "data": "AAAA"}]}, "not JPEG, PNG"),
        ({"attachments": [{"media_type": "application/zip", "data": PNG}]}, "application/pdf or text/plain"),
        ({"attachments": [{"media_type": "image/png", "data": ""}]}, "not empty"),
        ({"attachments": [{"media_type": "image/png", "data": PNG}] * 21}, "at most 20"),
        ({"data": "x" * 70_000}, "the limit is 65,536"),
        ({"personal": {"name": 7}}, "`personal.name"),
        ({"personal": {"not a kind!": "Erika"}}, "not a kind!"),
    ],
)
async def test_bad_inputs_are_refused_by_name_and_nothing_is_stored(site, agent, fields, cause):
    response = await site.post("hello", **fields)
    assert response.status_code == 400 and cause in response.json()["error"]["message"]
    assert agent.journal.conversations() == []

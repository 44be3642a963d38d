import asyncio

from tests.server import desk as desks
from tests.server.serving import error_of
from toolrail.testing import Call, FakeClaude, Fault


async def ask(site, note="broken", **fields):
    return "/v1/approvals/" + (await site.send(f"refund {note}", **fields))["approvals"][0]["id"]


async def test_a_reviewer_sees_real_values_and_what_was_written_since(site):
    await ask(site, "to erika@example.org", conversation="c")
    await site.send("No, to max@example.org", conversation="c")
    await ask(site, user="cust-2")

    listed = (await site.reviewer.get("/v1/approvals?limit=1")).json()
    (item,) = listed["approvals"]
    assert listed["has_more"]
    assert (item["summary"], item["arguments"]["note"]) == (
        "Refund: to erika@example.org",
        "to erika@example.org",
    )
    assert [said["text"] for said in item["messages_before"]] == ["refund to erika@example.org"]
    assert [s["text"] for s in item["messages_since"] if s["role"] == "user"] == ["No, to max@example.org"]
    theirs = (await site.reviewer.get("/v1/approvals?user=cust-2")).json()
    assert ([item["user"] for item in theirs["approvals"]], theirs["has_more"]) == (["cust-2"], False)


async def test_approving_many_times_pays_once_in_the_tokens_name(serve, tmp_path, desk, db):
    agent = desks.build(tmp_path, db=db)
    site = await serve(agent)
    approval = await ask(site)
    answers = await asyncio.gather(*(site.reviewer.post(f"{approval}/approve") for _ in range(5)))

    assert [answer.json()["calls"][0]["outcome"] for answer in answers] == ["ok"] * 5
    assert desk.ledger == [("refund", "cust-1", "12.50", "broken", 1)]
    assert [call.decided_by for call in agent.journal.calls()] == ["rita"]
    assert error_of(await site.reviewer.post(f"{approval}/deny")) == (409, "conflict")
    assert (await site.reviewer.get(approval)).json()["state"] == "approved"


async def test_edits_are_checked_and_then_used(site, desk):
    approval = await ask(site)
    for body in ({"arguments": {"amount": "lots", "note": "x"}}, {"argument": {}}, {"by": "someone else"}):
        assert error_of(await site.reviewer.post(f"{approval}/approve", json=body)) == (
            400,
            "invalid_request",
        )
    await site.reviewer.post(f"{approval}/approve", json={"arguments": {"amount": 9.9, "note": "part"}})
    assert desk.ledger == [("refund", "cust-1", "9.90", "part", 1)]


async def test_a_denied_call_does_not_run(site, desk):
    approval = await ask(site)
    result = (await site.reviewer.post(f"{approval}/deny", json={"reason": "Too late."})).json()
    assert (result["calls"][0]["outcome"], desk.ledger) == ("denied", [])
    assert (await site.reviewer.get(approval)).json()["reason"] == "Too late."


async def test_an_unknown_outcome_is_resolved_not_approved(site):
    assert (await site.send("email hello"))["status"] == "needs_review"
    (item,) = (await site.reviewer.get("/v1/approvals")).json()["approvals"]
    review = f"/v1/approvals/{item['id']}"
    assert error_of(await site.reviewer.post(f"{review}/approve")) == (400, "invalid_request")
    assert error_of(await site.reviewer.post(f"{review}/resolve", json={"happened": "no"}))[0] == 400
    (call,) = (await site.reviewer.post(f"{review}/resolve", json={"happened": False})).json()["calls"]
    assert (call["outcome"], call["resolved_by"]) == ("not_happened", "rita")


async def test_a_failed_report_says_that_the_decision_stands(serve, tmp_path, desk):
    script = [Call("refund", {"amount": "1", "note": "n"}), "Wait.", Fault.status(401), "Paid."]
    site = await serve(desks.build(tmp_path, client=FakeClaude(script).client()))
    approval = await ask(site)
    failed = await site.reviewer.post(f"{approval}/approve")
    assert error_of(failed) == (502, "model") and "decision is stored" in failed.text
    assert (await site.reviewer.post(f"{approval}/approve")).json()["text"] == "Paid."
    assert len(desk.ledger) == 1


async def test_a_message_that_claude_had_not_read_counts_as_written_since(serve, tmp_path, desk):
    async def slowly(request):
        await desk.released()
        return desks.answer(request)

    site = await serve(desks.build(tmp_path, script=slowly))
    await site.stream("refund broken", conversation="c", until="accepted")
    await site.stream("Never mind", conversation="c", message_id="m", until="accepted")
    desk.release()
    await site.send("Never mind", conversation="c", message_id="m")
    (item,) = (await site.reviewer.get("/v1/approvals")).json()["approvals"]
    assert [said["text"] for said in item["messages_before"]] == ["refund broken"]
    assert [said["text"] for said in item["messages_since"] if said["role"] == "user"] == ["Never mind"]

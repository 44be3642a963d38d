"""What an application passes in and gets out: data, deps, briefings, files and replies."""

import contextlib
import json

import pytest

from tests.agents import assert_each_extends_the_last, last_texts, outcomes
from tests.pictures import picture
from toolrail import ConflictError, Context, Document, Image, Limits, SetupError, tool
from toolrail.testing import Call

PNG = picture()


@tool(effect="write", approval=True)
def pay(ctx: Context) -> str:
    """Pays."""
    return f"{ctx.data['tenant']} through {ctx.deps}"


async def test_a_follow_up_in_another_agent_has_the_data_and_deps_of_its_own(scripted, db):
    sessions = []

    @contextlib.contextmanager
    def session(ctx):
        sessions.append("open")
        yield f"session {len(sessions)} of {ctx.data['tenant']}"
        sessions.append("closed")

    agent, claude = scripted([Call("pay", {}), "It waits.", "Paid."], pay, db=db, deps_factory=session)
    first = await agent.run("Pay", conversation="c", data={"tenant": "acme"})
    assert "acme" not in json.dumps(claude.requests)
    with pytest.raises(ConflictError, match="cannot change"):
        await agent.run("Hi", conversation="c", data={"tenant": "other"})
    async with agent.replace() as other:
        [call] = (await other.approve(first.approvals[0].id, by="ops")).calls
    assert (call.output, sessions) == ("acme through session 3 of acme", ["open", "closed"] * 2)


async def test_a_failing_factory_uses_up_neither_a_message_nor_an_approval(scripted):
    down = [True]

    async def connect(ctx):
        if down:
            raise ConnectionError("no route")
        return "db"

    agent, _ = scripted([Call("pay", {}), "It waits.", "Paid."], pay, deps_factory=connect)
    options = {"conversation": "c", "message_id": "m", "data": {"tenant": "acme"}}
    with pytest.raises(SetupError, match=r"deps_factory failed.*no route"):
        await agent.run("Pay", **options)
    assert agent.journal.due() == []
    down.clear()
    [approval] = (await agent.run("Pay", **options)).approvals
    down.append(True)
    with pytest.raises(SetupError):
        await agent.approve(approval.id, by="ops")
    down.clear()
    assert agent.journal.due() == ["c"] and outcomes(await agent.resume("c")) == ["ok"]


async def test_a_briefing_is_sent_when_it_has_changed_and_keeps_the_prefix(scripted):
    days = iter(["Monday", "Monday", "Tuesday"])
    agent, claude = scripted(lambda _: "Hi.", briefing=lambda ctx: f"Today is {next(days)}.")
    for _ in range(3):
        await agent.run("Hello", conversation="c")
    sent = [[text.split()[-1] for text in last_texts(request)] for request in claude.requests]
    assert sent == [["Monday.", "Hello"], ["Hello"], ["Tuesday.", "Hello"]]
    assert_each_extends_the_last(claude.requests)


async def test_a_message_takes_images_and_documents_within_their_limits(scripted):
    agent, claude = scripted(["Seen."])
    await agent.run(["Look", Image(PNG, "image/png"), Document(b"Notes", "text/plain")], conversation="c")
    assert [block["type"] for block in claude.requests[0]["messages"][0]["content"]] == [
        "text",
        "image",
        "document",
    ]
    assert agent.journal.messages("c")[0].attachments == ("image", "document")
    with pytest.raises(SetupError, match="not JPEG, PNG"):
        await agent.run(Image(b"GIF89a", "image/png"))
    with pytest.raises(SetupError, match="may hold 20"):
        await agent.run([Image(PNG, "image/png")] * 21)


async def test_an_approved_tools_document_is_attached_to_its_notice(scripted):
    @tool(effect="write", approval=True)
    def invoice() -> Document:
        """Issues an invoice."""
        return Document(b"Total: 5", "text/plain")

    agent, claude = scripted([Call("invoice", {}), "It waits.", "Here it is."], invoice)
    await agent.approve((await agent.run("Bill me")).approvals[0].id, by="ops")
    assert claude.requests[-1]["messages"][-1]["content"][-1]["source"]["data"] == "Total: 5"


async def test_all_that_claude_said_is_in_the_result_and_the_journal(scripted):
    agent, _ = scripted([["You have 14 days.", Call("pay", {})], "Anything else?"], pay)
    result = await agent.run("Can I return it?", conversation="c", message_id="m")
    assert result.replies == ["You have 14 days.", "Anything else?"]
    said = agent.journal.messages("c")
    assert [(it.role, it.text) for it in said[1:]] == [("assistant", text) for text in result.replies]
    assert said[0].id == "m" and len({it.id for it in said}) == 3


async def test_a_run_that_a_limit_stops_has_a_line_that_can_be_translated(scripted):
    agent, _ = scripted([], limits=Limits(usd=0))
    assert "one message" in (await agent.run("Hi")).notice
    async with agent.replace(lines=lambda line: f"Grenze: {line.facts['reason']}") as german:
        assert (await german.run("Hi")).notice == "Grenze: usd"


async def test_compacting_on_request_keeps_the_briefing_and_what_was_done(scripted):
    turns = [Call("pay", {}), "Paid.", *["Noted. " * 500] * 6, "Still here."]
    agent, claude = scripted(turns, pay.replace(approval=False), briefing=lambda ctx: "It is Monday.")
    for _ in range(7):
        await agent.run("Go on", conversation="c", data={"tenant": "acme"})
    await agent.compact("c")
    assert (await agent.run("And?", conversation="c")).text == "Still here."
    sent = json.dumps(claude.requests[-1]["messages"])
    assert sent.count("Noted.") <= 1500 and "It is Monday." in sent and "acme through" in sent


@pytest.mark.parametrize("compactions", [1, 2])
@pytest.mark.parametrize(("last", "status"), [([], "completed"), ([Call("pay", {})], "pending_approval")])
async def test_resume_after_compact_gives_the_last_answer(scripted, compactions, last, status):
    agent, _ = scripted([*["Noted. " * 500] * 5, *last, "The end."], pay)
    for _ in range(6):
        answer = await agent.run("Go on", conversation="c")
    for _ in range(compactions):
        await agent.compact("c")
    assert await agent.resume("c") == answer
    assert agent.journal.conversation("c").status == status

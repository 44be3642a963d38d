"""The official client against our server, in one process."""

import asyncio
import base64
import contextlib
import sqlite3

import pytest
from mcp import Client

from tests.agents import eventually
from tests.mcp.served_app import PDF, make
from tests.pictures import seen
from tests.server import counter
from toolrail import Tool, ToolError, tool
from toolrail.errors import SetupError
from toolrail.internals import host
from toolrail.journal.log import checkpoints, mcp_conversations
from toolrail.mcp import gateway
from toolrail.mcp.server import ToolServer
from toolrail.routing import LocalRouter
from toolrail.runtime import sweeper
from toolrail.testing import Call, FakeClaude

OUTCOME = "toolrail_outcome"

pytestmark = pytest.mark.usefixtures("no_second_sweep")


@contextlib.asynccontextmanager
async def connected(agent, user="erika", **options):
    tools = ToolServer(agent, user)
    async with tools.running(), Client(tools.server, **options) as client:
        yield client


def outcome(result):
    return result.meta["toolrail/outcome"]


@pytest.fixture
def ledger(tmp_path):
    (tmp_path / "ledger").touch()
    return lambda: (tmp_path / "ledger").read_text().splitlines()


@pytest.fixture
async def reviewer(tmp_path):
    """Only stores decisions, as another process would."""
    async with make(tmp_path) as agent:
        yield host(agent)


async def test_all_tools_are_listed_even_behind_a_router_and_only_reads_are_called_harmless(tmp_path):
    async with connected(make(tmp_path, router=LocalRouter())) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
    assert " ".join(tools) == f"customer send_email refund close_ticket crash papers noisy {OUTCOME}"
    assert tools["customer"].description == "Finds who placed an order."
    assert tools["customer"].input_schema["properties"]["order_id"]["pattern"] == "^ORD-[0-9]+$"
    assert [name for name in tools if tools[name].annotations.read_only_hint] == [
        "customer",
        "papers",
        "noisy",
    ]
    assert [name for name in tools if tools[name].annotations.idempotent_hint] == [OUTCOME]


async def test_a_clients_call_is_found_by_its_tool_and_its_arguments(tmp_path, db):
    agent = make(tmp_path, db=db)
    async with connected(agent) as client:
        await client.call_tool("customer", {"order_id": "ORD-1"})
        found = [len(agent.journal.conversations(containing=it)) for it in ("customer", "ord-1", "input")]
    assert found == [1, 1, 0]


async def test_placeholders_work_in_the_next_call_and_after_a_restart(tmp_path, db, ledger):
    async with connected(make(tmp_path, db=db)) as client:
        found = await client.call_tool("customer", {"order_id": "ORD-1"})
    email, card = found.structured_content["email"], found.structured_content["card"]
    assert email.startswith("[EMAIL") and card.startswith("[CARD")  # neither fits the return type any more

    async with connected(agent := make(tmp_path, db=db)) as client:
        assert (await client.call_tool("send_email", {"to": email})).content[0].text == f"Sent to {email}"
        audit = [(call.user, call.name, call.arguments) for call in agent.journal.calls()]
    assert ledger() == ["erika mails erika@example.org"]
    assert audit == [("erika", "customer", {"order_id": "ORD-1"}), ("erika", "send_email", {"to": email})]


async def test_a_client_may_put_a_value_into_a_url_but_no_placeholder(tmp_path):
    fetched = []

    @tool(effect="read")
    def fetch(url: str) -> None:
        """Fetches."""
        fetched.append(url)

    async with connected(make(tmp_path, fetch)) as client:
        card = (await client.call_tool("customer", {"order_id": "ORD-1"})).structured_content["card"]
        for query in (f"c={card}", f"c={card}&to=kim@example.org", "to=kim@example.org"):
            await client.call_tool("fetch", {"url": f"https://shop.example/?{query}"})
    assert fetched == ["https://shop.example/?to=kim@example.org"]


async def test_validation_guards_rates_and_timeouts_hold(tmp_path, ledger):
    def guard(ctx, call):
        if call.arguments.get("to") == "boss":
            raise ToolError("Not the boss.")

    @tool(effect="read", timeout=0.05)
    async def slow() -> None:
        """Never answers."""
        await asyncio.sleep(60)

    async with connected(make(tmp_path, slow, guards=[guard])) as client:
        for to in "ab":
            assert not (await client.call_tool("send_email", {"to": to})).is_error
        for name, arguments, expected, words in [
            ("send_email", {"to": "c"}, "rate_limited", "2/hour"),
            ("send_email", {"to": "boss"}, "vetoed", "Not the boss."),
            ("customer", {"order_id": "1"}, "invalid_arguments", "order_id"),
            ("customer", None, "invalid_arguments", "order_id"),
            ("custmer", {}, "unknown_tool", "customer"),
            ("close_ticket", {}, "error", "There is no open ticket."),
            ("slow", {}, "timeout", "timed out"),
        ]:
            result = await client.call_tool(name, arguments)
            assert (result.is_error, outcome(result)) == (True, expected)
            assert words in result.content[0].text
    assert ledger() == ["erika mails a", "erika mails b"]


async def test_a_gated_call_waits_and_a_later_client_gets_its_outcome(tmp_path, ledger, reviewer):
    async with connected(make(tmp_path)) as client:
        first, again = [await client.call_tool("refund", {"amount": 90}) for _ in range(2)]
    pending = first.structured_content
    assert (first.is_error, pending["status"]) == (False, "pending_approval")
    assert pending["summary"] == "Refund (amount: 90)" and again.structured_content == pending

    async with connected(make(tmp_path)) as client:
        assert (await client.call_tool(OUTCOME, {"id": pending["id"]})).structured_content == pending
        assert ledger() == []
        await reviewer.decide(pending["approval"], "approved", by="ops", arguments={"amount": 40})
        for id in (pending["id"], pending["approval"]):
            done = await client.call_tool(OUTCOME, {"id": id})
            assert (outcome(done), done.structured_content) == ("ok", {"refunded": 40})
            assert done.content[1].text == 'A person changed the arguments to {"amount": 40}.'
    assert ledger() == ["erika gets 40"]


async def test_the_sweep_carries_out_decisions_of_its_own_user_only(tmp_path, ledger, reviewer, monkeypatch):
    monkeypatch.setattr(sweeper, "SWEEP_SECONDS", 0.02)
    async with connected(make(tmp_path), "max") as client:
        other = await client.call_tool("refund", {"amount": 1})
    async with connected(make(tmp_path)) as client:
        denied, granted = [await client.call_tool("refund", {"amount": n}) for n in (2, 3)]
        for result, verdict in [(other, "approved"), (denied, "denied"), (granted, "approved")]:
            await reviewer.decide(result.structured_content["id"], verdict, by="ops", reason="Too late")
        await eventually(ledger)
        answer = await client.call_tool(OUTCOME, {"id": denied.structured_content["id"]})
    assert (answer.is_error, outcome(answer), "Too late" in answer.content[0].text) == (True, "denied", True)
    assert ledger() == ["erika gets 3"]


@pytest.mark.parametrize("stranger", ["max", None])
async def test_one_user_sees_nothing_of_another(tmp_path, ledger, stranger):
    async with connected(make(tmp_path)) as erika, connected(make(tmp_path), stranger) as other:
        email = (await erika.call_tool("customer", {"order_id": "ORD-1"})).structured_content["email"]
        pending = (await erika.call_tool("refund", {"amount": 90})).structured_content
        assert (await other.call_tool(OUTCOME)).structured_content == {"calls": []}
        ids = [pending["id"], pending["approval"], "call_nothing", "\0"]
        [answer] = {(await other.call_tool(OUTCOME, {"id": id})).content[0].text for id in ids}
        assert answer.startswith("You have no call or approval with that id.")
        assert outcome(await other.call_tool("send_email", {"to": email})) == "invalid_arguments"
    assert ledger() == []


async def test_conversations_with_claude_are_out_of_reach(tmp_path):
    agent = make(tmp_path, client=FakeClaude([Call("refund", {"amount": 5}), "Asked."]).client())
    asked = await agent.run("Refund me", user="erika", conversation="mcp_mine")
    async with connected(agent) as client:
        assert (await client.call_tool(OUTCOME, {"id": asked.approvals[0].id})).is_error
        assert outcome(await client.call_tool("refund", {"amount": 5})) == "duplicate"
        assert outcome(await client.call_tool("refund", {"amount": 6})) == "pending_approval"


async def test_an_unknown_outcome_blocks_its_tool_until_a_person_has_checked(tmp_path, reviewer, monkeypatch):
    async with connected(make(tmp_path)) as client:
        failed = await client.call_tool("crash")
        assert (failed.is_error, failed.structured_content["status"]) == (True, "outcome_unknown")
        assert "hunter2" not in failed.model_dump_json()
        monkeypatch.setattr(mcp_conversations, "IDLE_SECONDS", 0)
        assert outcome(await client.call_tool("crash")) == "blocked"

        await reviewer.decide(failed.structured_content["id"], "happened", by="ops")
        checked = await client.call_tool(OUTCOME, {"id": failed.structured_content["id"]})
        assert (checked.is_error, outcome(checked)) == (False, "happened")


async def test_a_new_conversation_starts_after_erasure_or_an_idle_day(tmp_path, monkeypatch):
    async with connected(agent := make(tmp_path), None) as client:

        async def placeholder():
            return (await client.call_tool("customer", {"order_id": "ORD-1"})).structured_content["email"]

        first = await placeholder()
        assert await placeholder() == first
        agent.journal.erase(conversation=agent.journal.calls()[0].conversation)
        await placeholder()
        monkeypatch.setattr(mcp_conversations, "IDLE_SECONDS", 0)
        await placeholder()
        assert [c.erased for c in agent.journal.conversations()] == [False, False, True]


async def test_images_documents_and_progress_reach_the_client(tmp_path):
    steps = []

    async def on_progress(step, total, message):
        steps.append((step, message.partition("_")[0]))

    async with connected(make(tmp_path)) as client:
        result = await client.call_tool("papers", progress_callback=on_progress)
    _, image, pdf, text = result.content
    assert (image.mime_type, seen(image.data).size) == ("image/png", (1, 1))
    assert (base64.b64decode(pdf.resource.blob), text.resource.text) == (PDF, "Hi")
    assert result.structured_content["result"][0] == "[image/png attached]"
    assert steps == [(1, "Asking [EMAIL"), (2, "Scanning")]


async def test_a_cancel_drops_a_waiting_call_but_lets_a_started_write_finish(tmp_path, ledger, monkeypatch):
    monkeypatch.setattr(gateway, "MAX_WAITING", 2)
    (tmp_path / "hold").touch()
    async with connected(make(tmp_path)) as client:
        calls = [asyncio.create_task(client.call_tool("send_email", {"to": "a"}))]
        await eventually(ledger)
        calls += [asyncio.create_task(client.call_tool("send_email", {"to": to})) for to in "bc"]
        [refused], _ = await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
        assert refused.result().content[0].text.startswith("Not run: 2 calls are waiting")
        for call in calls:
            call.cancel()
        await asyncio.wait(calls)
        (tmp_path / "hold").unlink()

        [lost] = (await client.call_tool(OUTCOME)).structured_content["calls"]
        assert (await client.call_tool(OUTCOME, {"id": lost["id"]})).content[0].text == "Sent to a"
    assert ledger() == ["erika mails a"]


async def test_a_write_whose_result_cannot_be_stored_is_not_reported_as_a_failure(tmp_path, ledger):
    def rename(old, new):
        with contextlib.closing(sqlite3.connect(tmp_path / "journal.db")) as connection:
            connection.execute(f"ALTER TABLE {old} RENAME TO {new}")

    (tmp_path / "hold").touch()
    async with connected(make(tmp_path)) as client:
        sending = asyncio.create_task(client.call_tool("send_email", {"to": "a"}))
        await eventually(ledger)
        rename("toolrail_events", "away")
        (tmp_path / "hold").unlink()
        assert "may or may not have run" in (await sending).content[0].text
        rename("away", "toolrail_events")

        [call] = (await client.call_tool(OUTCOME)).structured_content["calls"]
        assert (await client.call_tool(OUTCOME, {"id": call["id"]})).content[0].text == "Sent to a"
    assert ledger() == ["erika mails a"]


async def test_bad_calls_get_a_reason(tmp_path):
    nested = {}
    for _ in range(150):
        nested = {"a": nested}
    async with connected(make(tmp_path)) as client:
        for name, arguments, words in [
            ("send_email", {"to": "x" * 500_000}, "the limit is 500,000"),
            ("send_email", {"to": nested}, "deep"),
            ("\0" * 300, {}, "no tool"),
            (OUTCOME, {"id": 7}, "takes one argument"),
            (OUTCOME, {"call": "call_1"}, "takes one argument"),
        ]:
            result = await client.call_tool(name, arguments)
            assert result.is_error and words in result.content[0].text


class Source:
    offered = ()

    async def tools(self):
        return self.offered

    async def aclose(self):
        pass


async def test_a_list_that_cannot_be_announced_holds_up_no_decision(tmp_path, ledger, reviewer, monkeypatch):
    monkeypatch.setattr(sweeper, "SWEEP_SECONDS", 0.02)
    source, definition = Source(), {"name": OUTCOME, "input_schema": {}}
    async with connected(make(tmp_path, source)) as client:
        waiting = await client.call_tool("refund", {"amount": 3})
        source.offered = [Tool.from_schema(definition, lambda ctx, _: None, effect="read")]
        await reviewer.decide(waiting.structured_content["id"], "approved", by="ops")
        await eventually(ledger)
    assert ledger() == ["erika gets 3"]


async def test_a_changed_source_is_announced_and_usable(tmp_path, monkeypatch):
    monkeypatch.setattr(sweeper, "SWEEP_SECONDS", 0.02)
    source, definition = Source(), {"name": "new", "input_schema": {"type": "object"}}
    async with connected(make(tmp_path, source)) as client, client.listen(tools_list_changed=True) as changes:
        source.offered = [Tool.from_schema(definition, lambda ctx, arguments: "here", effect="read")]
        await anext(aiter(changes))
        assert "new" in [tool.name for tool in (await client.list_tools()).tools]
        assert (await client.call_tool("new")).content[0].text == "here"


async def test_a_tool_with_the_servers_own_name_is_refused(tmp_path):
    clash = Tool.from_schema({"name": OUTCOME, "input_schema": {}}, lambda ctx, _: None, effect="read")
    with pytest.raises(SetupError, match="has its own toolrail_outcome"):
        async with connected(make(tmp_path, clash)):
            pass


async def test_a_client_learns_of_a_confirmation_a_late_result_and_a_childs_approval(tmp_path):
    async with counter.build(tmp_path) as application, connected(counter.build(tmp_path)) as client:

        async def standing(call):
            return await client.call_tool(OUTCOME, {"id": call.meta["toolrail/call"]})

        asked = await client.call_tool("redirect", {"to": "home"})
        assert outcome(asked) == "pending_confirmation"
        await application.confirm(asked.structured_content["confirmation"], user="erika")
        assert (await standing(asked)).content[0].text == "moved"

        started = await client.call_tool("export", {"slowly": False})
        assert (outcome(started), started.is_error) == ("deferred", False)
        assert started.structured_content["note"].endswith("It takes a while.")
        await application.complete(started.meta["toolrail/call"], result={"link": "here"})
        assert (await standing(started)).structured_content == {"link": "here"}

        delegated = await client.call_tool("billing", {"message": "refund broken"})
        assert outcome(delegated) == "deferred"
        await host(application).decide(application.journal.approvals()[0].id, "approved", by="ops")
        assert "paid" in (await standing(delegated)).content[0].text

        assert "hand_over" not in [it.name for it in (await client.list_tools()).tools]
        assert outcome(await client.call_tool("hand_over", {"reason": "Stuck"})) == "unknown_tool"
        assert outcome(await client.call_tool("lookup", {"text": "lamp"})) == "ok"


async def test_an_old_call_is_found_behind_a_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "EVERY", 5)
    async with connected(counter.build(tmp_path)) as client:
        first, repeat = [await client.call_tool("redirect", {"to": "home"}) for _ in range(2)]
        reads = [await client.call_tool("lookup", {"text": str(number)}) for number in range(14)]
        for call in (first, repeat, reads[0], reads[-1]):
            found = await client.call_tool(OUTCOME, {"id": call.meta["toolrail/call"]})
            assert found.structured_content == call.structured_content

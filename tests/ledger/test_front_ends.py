"""Quotes, receipts and signoffs as each front end shows them."""

# ruff: noqa: F811

import asyncio
import json
import os
import sys
import types
import uuid

import pytest
from markdown_it import MarkdownIt
from pydantic import BaseModel

from tests.agents import eventually
from tests.channels.bot_api import buttons
from tests.channels.conftest import quick_deliveries  # noqa: F401
from tests.channels.receivers import SECRET, Receiver
from tests.channels.test_telegram import DANA, MARIA, card, pressed, running, telegram  # noqa: F401
from tests.ledger.shop import Shop, euros, quoted, refunding
from tests.mcp.test_serving import OUTCOME, connected
from tests.server.conftest import desk, serve, tokens  # noqa: F401
from tests.server.test_console import words_of
from tests.server.test_web_chat import YES, interrupt, opened, said
from toolrail import Limits, Quote, ToolError
from toolrail.channels import Webhook
from toolrail.channels.telegram.bot import Audience
from toolrail.core import summaries
from toolrail.journal.store import Store
from toolrail.rules import Signoff
from toolrail.temporal.scheduler import Scheduler
from toolrail.temporal.worker import work
from toolrail.testing import Call, Fault
from toolrail.views.markdown import escaped

ORDER = "*A* <b>"
QUOTE, RAISED = (f"Refund order {ORDER} (you get {amount} EUR)" for amount in ("20.00", "25.00"))
DONE = f"Your request has been carried out: {QUOTE}"
WAITS = f"Your request is waiting, and has not been carried out yet: {QUOTE}"
DOWN = "The assistant cannot answer just now."
TWENTY = {"amount": "20.00", "currency": "EUR"}
REFUND = refunding(ORDER)
SIGNED = quoted.replace(rules=[Signoff(2, by=["rita", "max"])])


@pytest.fixture(autouse=True)
def prices(shop):
    shop.prices = {ORDER: euros(20), "B": euros(5)}


def test_the_shell_shows_quotes_receipts_and_whose_approval_is_missing(toolrail, monkeypatch, sqlite_db):
    shop = Shop(sqlite_db)
    shop.prices = {ORDER: euros(20), "B": euros(5)}
    app = types.ModuleType("shop_app")
    app.agent = agent = shop.deploy(SIGNED.replace(confirm=True), quoted.replace(name="credit"))
    monkeypatch.setitem(sys.modules, "shop_app", app)
    monkeypatch.setenv("TOOLRAIL_DB", str(sqlite_db))

    shop.says(REFUND, "Sure?", "It is paid.")
    chat = toolrail("chat", "shop_app", stdin=b"Refund it\n/confirm\n")
    assert (chat.out, chat.err.split("??")[0].count(QUOTE)) == (f"Sure?\nIt is paid.\n{WAITS}\n", 1)
    [asked] = agent.journal.approvals()
    for how in ([], ["--app", "shop_app"]):
        code, out, err = toolrail("approvals", "approve", asked.id, "--by", "rita", *how)
        assert (code, shop.paid) == (3, []) and (out + err).endswith("by rita. Still needed: max.\n")
    listed = toolrail("approvals").out
    assert all(it in listed for it in (QUOTE, "signed by   rita", "missing     max"))
    assert json.loads(toolrail("approvals", "--json").out)["quote"]["pays"] == TWENTY

    shop.says("Done.")
    code, out, err = toolrail("approvals", "approve", asked.id, "--by", "max", "--app", "shop_app")
    assert (code, out, err.count(DONE)) == (0, "Done.\n", 1)
    story = " ".join(toolrail("show").out.split())
    assert "signed refund approved by rita. Still needed: max" in story and f"quote {QUOTE} ok" in story

    shop.says(refunding(ORDER, "credit"), *[Fault.status(401)] * 2)
    code, out, err = toolrail("run", "shop_app", "Credit it", "--json", "--conversation", "c")
    assert (code, json.loads(out)["notice"], err.count(DONE)) == (2, f"{DONE}\n{DOWN}", 1)
    assert toolrail("resume", "shop_app", "--conversation", "c").err.count(DONE) == 1

    shop.says(refunding("B"))
    toolrail("chat", "shop_app", stdin=b"Refund B\n/confirm\n")
    out = toolrail("approvals", "resolve", agent.journal.approvals()[0].id, "--happened", "--by", "rita").out
    assert "is resolved as happened, by rita" in out and "carried out" in toolrail("resume", "shop_app").err
    assert (shop.paid, agent.journal.ledger()[-1].pays) == ([euros(20)] * 2, euros(5))


@pytest.fixture(params=["in process", "with workers"])
async def site(request, shop, serve, tokens, unavailable):
    """Refunds need two reviewers, and credits none."""
    name, address, stop = f"shop-{uuid.uuid4().hex}", None, asyncio.Event()
    if request.param == "with workers":
        if not (address := os.environ.get("TOOLRAIL_TEST_TEMPORAL")):
            unavailable("TOOLRAIL_TEST_TEMPORAL does not name a Temporal server (host:port)")
        shop.db = request.getfixturevalue("postgres_db")
    tools = SIGNED, quoted.replace(name="credit")
    site = await serve(shop.deploy(*tools, name=name), temporal=address)
    site.max = site.client(tokens.add("max", "reviewer"))
    if address:
        agents = [shop.deploy(*tools, name=name)]
        worker = asyncio.create_task(work(await Scheduler.connect(address, agents, None), agents, stop, 10))
    yield site
    stop.set()
    if address:
        await worker


async def test_the_http_api_has_them_in_results_events_and_errors(shop, site):
    shop.says(REFUND, "It is paid.")
    events = await site.stream("Refund it", conversation="c")
    [asked], result = [it["approval"] for it in events if "approval" in it], events[-1]["result"]
    assert (asked["quote"]["pays"], result["receipts"][0]["pays"], result["notice"]) == (
        TWENTY,
        TWENTY,
        WAITS,
    )
    [still] = (await site.reviewer.post(f"/v1/approvals/{asked['id']}/approve")).json()["approvals"]
    assert (still["id"], still["signed_by"], still["missing"]) == (asked["id"], ["rita"], "max")
    done = (await site.max.post(f"/v1/approvals/{asked['id']}/approve")).json()
    later = (await site.application.get("/v1/conversations/c?user=cust-1")).json()
    assert [it["text"] for it in (*done["receipts"], *later["receipts"])] == [DONE, DONE]

    shop.says(refunding("B"))
    [asked] = (await site.send("Refund B"))["approvals"]
    by_hand = await site.reviewer.post(f"/v1/approvals/{asked['id']}/resolve", json={"happened": True})
    assert (by_hand.json()["receipts"][0]["state"], shop.paid) == ("done", [euros(20)])

    shop.says(refunding(ORDER, "credit"), Fault.status(401))
    assert (await site.post("Credit it")).json()["error"]["notice"] == f"{DONE}\n{DOWN}"
    shapes = (await site.application.get("/v1/openapi.json")).json()["components"]["schemas"]
    assert {"notice", "receipts"} <= {*shapes["Error"]["properties"], *shapes["Conversation"]["properties"]}
    assert "currency" in json.dumps(shapes["Quote"])


@pytest.mark.parametrize("in_child", [False, True])
async def test_the_chats_show_each_receipt_once_as_it_stands_now(shop, serve, in_child):
    def for_the_tenant(line):
        return f"{line.user} of {line.data}: {DOWN}" if line.kind == "unavailable" else None

    tool = quoted.replace(confirm=True, approval=True)
    agent = shop.deploy(
        shop.child(tool) if in_child else tool, quoted.replace(name="credit"), lines=for_the_tenant
    )
    page = await opened(site := await serve(agent), data="north")
    console, _ = await site.signed_in("application")

    async def receipts(events):
        shown = words_of(await console.get(f"/chat?user=cust-1&conversation={page.thread}"))
        texts = [text for _, text in said(events) if "Your request" in text]
        found = [it for it in (WAITS, DONE) if it in shown]
        assert (texts, shown.count("Your request")) == (list(map(escaped, found)), len(found))
        return found

    shop.says(*[Call("billing", {"message": "Refund it"})] * in_child, REFUND)
    events = await page.run("Refund it")
    [question] = events[-1]["outcome"]["interrupts"]
    assert (question["message"], question["metadata"]["quote"]["pays"]) == (QUOTE, TWENTY)
    assert await receipts(events) == []
    assert await receipts(await page.run(resume=[interrupt(events) | YES])) == [WAITS]
    await agent.approve(agent.journal.approvals()[0].id, by="rita")
    polled = await page.run()
    assert (await receipts(polled), said(polled)[-1][1]) == ([DONE], escaped(DONE))

    shop.says(refunding("B", "credit"), Fault.status(401))
    failed = (await page.run("Credit B"))[-1]["message"]
    assert failed.endswith(f"(you get 5.00 EUR)\ncust-1 of north: {DOWN}")
    assert "Try again" not in (await console.get(f"/chat?user=cust-1&conversation={page.thread}")).text


@pytest.mark.parametrize(
    "text",
    ["*a* _b_ `c` ~~d~~ a_b", "![x](https://a.test) <b> &amp; \\", "# a\n1. b\n- c\n> d\n===", "a | b\n-|-"],
)
def test_a_receipt_is_only_text_to_a_client_that_renders_markdown(text):
    _, inline, _ = MarkdownIt("js-default").parse(escaped(text))
    assert "".join({"text": it.content, "softbreak": "\n"}[it.type] for it in inline.children) == text


async def test_a_webhook_gets_both_quotes_and_each_receipt_once(shop):
    with Receiver().serve() as receiver:
        tools = quoted.replace(confirm=True), quoted.replace(name="credit")
        agent = shop.deploy(*tools, deliver=[Webhook(receiver.url, SECRET)], limits=Limits(iterations=2))
        [asked] = (await shop.ask(REFUND)).confirmations
        shop.prices[ORDER] = euros(25)
        await agent.confirm(asked.id, user="kim")
        await agent.deliver_due()
        limited = await shop.ask(refunding("B", "credit"), refunding("X", "credit"))
        await agent.deliver_due()
    sent = [json.loads(body) for _, _, body in receiver.requests]
    first, second = (it for it in sent if it["kind"] == "confirmation")
    assert (first["quote"]["pays"], second["earlier_quote"]["pays"]) == (TWENTY, TWENTY)
    assert second["text"] == f"{RAISED}. This has changed from: {QUOTE}"
    assert limited.status == "limit_reached"
    assert [it["state"] for letter in sent for it in letter["receipts"]] == ["done", "not_done"]


async def test_telegram_sends_receipts_as_text_and_keeps_the_buttons_until_enough_have_signed(shop, telegram):
    def in_german(line):
        return "Ja" if (line.kind, line.user) == ("telegram_confirm", f"telegram:{MARIA}") else None

    tool = SIGNED.replace(confirm=True, receipt=lambda *_: Quote("Paid *less*", pays=euros(19)))
    shop.says(REFUND, "Sure?", "It is paid.", Fault.status(401))
    audience = Audience({MARIA}, reviewers={DANA: "rita", 202: "max"})
    async with running(shop.deploy(tool, lines=in_german), telegram, audience):
        telegram.write(MARIA, "Refund it")
        await pressed(telegram, MARIA, await card(telegram, MARIA), "Ja")
        await eventually(lambda: WAITS in telegram.texts(MARIA))
        answer = await pressed(telegram, DANA, request := await card(telegram, DANA), "Approve")
        assert QUOTE in request["text"] and answer.endswith("Still needed: max")
        assert buttons(await card(telegram, DANA))
        await pressed(telegram, 202, await card(telegram, 202), "Approve")
        await eventually(lambda: len(telegram.texts(MARIA)) > 4 and len(telegram.texts(DANA)) > 1)
    paid = "Your request has been carried out: Paid *less* (you get 19.00 EUR)"
    assert telegram.texts(MARIA)[1:5] == ["Sure?", "It is paid.", WAITS, paid]
    assert "19.00 EUR by its receipt" in telegram.texts(DANA)[1]


async def test_an_mcp_client_gets_the_quote_whose_approval_is_missing_and_the_receipt(shop):
    agent = shop.deploy(SIGNED)
    async with connected(agent) as client:
        asked = (await client.call_tool("refund", {"order": ORDER})).structured_content
        assert (asked["summary"], asked["quote"]["pays"]) == (QUOTE, TWENTY)
        Store(agent.journal).decide(asked["approval"], "approved", by="rita")
        still = await client.call_tool(OUTCOME, {"id": asked["id"]})
        assert (still.structured_content["missing"], len(still.content)) == ("max", 1)
        Store(agent.journal).decide(asked["approval"], "approved", by="max")
        done = await client.call_tool(OUTCOME, {"id": asked["id"]})
    assert [it.text for it in done.content] == ["paid", f"Receipt for the user: {DONE}"]
    assert [(it["state"], it["pays"]) for it in done.meta["toolrail/receipts"]] == [("done", TWENTY)]


def no_promises(ctx, text):
    if "promise" in text:
        raise ToolError("Give no guarantee.")
    return True


async def test_only_the_timeline_has_a_dropped_draft(shop, serve, toolrail):
    agent = shop.deploy(SIGNED, quoted.replace(name="credit"), check_reply=no_promises)
    result = await shop.ask(
        "I promise.", [REFUND, refunding("B", "credit")], "We will see.", conversation="c"
    )
    await agent.approve(result.approvals[0].id, by="rita")
    client, _ = await (await serve(agent)).signed_in("reviewer")
    story = words_of(await client.get("/timeline?conversation=c"))
    told = ["I promise. Not sent: Give no guarantee.", "Quote: Refund order B", "Still needed: max", QUOTE]
    assert [story.count(it) for it in told] == [1] * 4
    printed = " ".join(toolrail("show", "--db", shop.db).out.split())
    assert "dropped I promise. objection Give no guarantee." in printed
    for word, is_found in (("promise", False), ("see", True)):
        assert ("Please." in words_of(await client.get(f"/conversations?q={word}"))) == is_found


async def test_an_answer_that_failed_its_type_is_not_taken_for_said(shop):
    agent = shop.deploy()
    await shop.ask("What is the security code of your card?", '{"euros": 1}', output=Euros, conversation="c")
    parts = Store(agent.journal).snapshot("c").state.transcript.parts
    assert "security code" in str(parts) and "security code" not in str(summaries.lines(parts))
    await agent.run("737", user="kim", conversation="c")
    assert "737" in shop.told


class Euros(BaseModel):
    euros: int

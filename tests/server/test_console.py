"""The pages as a browser without scripts uses them."""

import asyncio
import html
import itertools
import re
from unittest.mock import Mock

import pytest
import sqlalchemy as sa

from tests.agents import eventually
from tests.database import database_of
from tests.server import desk as desks
from toolrail import Money, Quote, ToolrailError, tool
from toolrail.internals import host, store_of
from toolrail.journal.log import codec
from toolrail.rules import After, Total
from toolrail.server.console import cards, history, wording
from toolrail.testing import Call, Fault


def words_of(response):
    main = re.search(r"<main.*</main>", response.text, re.S)[0]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", main)).split())


async def test_every_page_shows_what_happened(serve, tmp_path, db, desk):
    agent = desks.build(tmp_path, db=db)
    site = await serve(agent)
    client, csrf = await site.signed_in("reviewer")
    await site.send("lookup the lamp of erika@example.org", conversation="a/b")
    approval = (await site.send("refund broken", user="cust-2"))["approvals"][0]["id"]
    form = {"csrf": csrf, "id": approval, "verdict": "approved", "argument-1": "7", "argument-3": "2"}
    assert (await client.post("/decide", data=form)).headers["location"] == "/"
    await eventually(lambda: not agent.journal.due())

    assert desk.ledger == [("refund", "cust-2", "7.00", "broken", 2)]
    assert re.search(
        "Nothing is waiting.* Refund for cust-2 by rita .* Succeeded", words_of(await client.get("/"))
    )
    found = words_of(await client.get("/conversations?q=LAMP"))
    assert "lookup the lamp of" in found and "cust-2" not in found and "erika" not in found
    story = words_of(await client.get("/timeline?conversation=a/b"))
    assert re.search("2 calls in one turn lookup Succeeded .* refuse Error .* Run ended Completed", story)
    assert "erika" not in story
    overview = words_of(await client.get("/overview"))
    assert "Runs 3" in overview and "refuse 100% of 1" in overview and "Completed 2" in overview

    agent.journal.erase(conversation="a/b")
    [erased] = (it.id for it in agent.journal.conversations() if it.erased)
    for path in (f"/timeline?conversation={erased}", "/conversations"):
        left = words_of(await client.get(path))
        assert "Erased" in left and "lamp" not in left
    for path in (f"/timeline?conversation={erased}", "/conversations", "/overview", "/calls", "/spend"):
        page = await client.get(path)
        assert page.status_code == 200 and not re.search("a(/|%2F)b", page.text.partition("<main")[2])
    assert (await client.get("/timeline?conversation=a/b")).status_code == 404


async def test_a_failed_run_is_shown_and_found_as_failed(serve, tmp_path, db):
    agent = desks.build(tmp_path, db=db, script=["Hello.", Fault.status(413), "Hello."])
    site = await serve(agent)
    await agent.run("The first", conversation="fine")
    with pytest.raises(ToolrailError):
        await agent.run("The second", conversation="refused")
    client, _ = await site.signed_in("reviewer")

    found = words_of(await client.get("/conversations?status=failed"))
    assert re.search("The second .*Failed", found) and "The first" not in found
    assert "Status Failed" in words_of(await client.get("/timeline?conversation=refused"))
    await agent.run("Again", conversation="refused")
    assert agent.journal.conversations(status="failed") == []


async def test_conversations_come_a_page_at_a_time(site, monkeypatch):
    monkeypatch.setattr(history, "PAGE", 2)
    for number in range(5):
        await site.send(f"Hello{number}")
    client, _ = await site.signed_in("reviewer")
    seen, address = [], ["/conversations?q=hello"]
    while address:
        page = await client.get(html.unescape(address[0]))
        seen += re.findall(r"<bdi>Hello(\d)", page.text)
        address = re.findall(r'href="([^"]+)">Older', page.text)
    assert seen == list("43210")


async def test_an_unchanged_inbox_is_not_sent_again(site):
    await site.send("refund broken", conversation="c")
    client, _ = await site.signed_in("reviewer")
    known = {"Toolrail-Version": re.search(r'data-version="(\w+)"', (await client.get("/")).text)[1]}
    assert (await client.get("/", headers=known)).status_code == 204
    await site.send("Never mind", conversation="c")
    assert "since the request Never mind" in words_of(await client.get("/", headers=known))


async def test_characters_that_reorder_text_are_spelt_out(site):
    await site.send("refund to \u202e21-DRO")
    client, _ = await site.signed_in("reviewer")
    page = await client.get("/")
    assert "\u202e" not in page.text and ">to \\u202e21-DRO</span></dd>" in page.text


async def test_bad_addresses_get_a_page_with_the_cause(serve, tmp_path, db):
    site = await serve(desks.build(tmp_path, db=db), chat_as="tester")
    client, csrf = await site.signed_in("reviewer")
    for path, status in {
        "/timeline": 400,
        "/timeline?conversation=%00": 404,
        "/conversations?before=soon": 400,
        "/conversations?before=0001-01-01T00:00:00Z&q=%00%ff": 200,
        "/conversations?status=%00": 400,
        "/overview?days=99999999": 400,
        "/overview?agent=nobody": 404,
        "/overview?first=2026-03-02&last=2026-03-01": 400,
        "/overview?last=0001-01-01": 400,
        "/?first=soon": 400,
        "/runs?status=%00": 400,
        "/runs?status=paused&error=%00": 200,
        "/?after=%00&q=%00%ff&tool=%00": 200,
        "/approvals/%00": 404,
        "/calls?tool=%00": 400,
        "/calls?before=0001-01-01T00:00:00Z&rule=%25": 200,
        "/spend?by=id": 400,
        "/handover?conversation=%00": 404,
        "/deliveries?conversation=%00": 200,
        "/chat?user=%00": 403,
        "/chat?conversation=%00": 200,
    }.items():
        response = await client.get(path)
        assert (path, response.status_code) == (path, status) and "<main" in response.text
    assert (await client.post("/decide", data={"csrf": csrf, "verdict": "expired"})).status_code == 400


async def test_a_refused_edit_comes_back_as_it_was_typed(site, desk):
    id = (await site.send("refund broken"))["approvals"][0]["id"]
    client, csrf = await site.signed_in("reviewer")
    form = {"csrf": csrf, "id": id, "verdict": "approved", "then": f"/approvals/{id}"}
    refused = await client.post("/decide", data=form | {"argument-1": "12,50"})
    assert refused.status_code == 400 and 'value="12,50"' in refused.text
    for _ in range(2):  # the second time as after a lost answer
        assert (await client.post("/decide", data=form | {"argument-1": "2.50"})).headers["location"] == form[
            "then"
        ]
    assert (await client.post("/decide", data=form | {"argument-1": "12.5"})).status_code == 409
    assert await eventually(lambda: desk.ledger) == [("refund", "cust-1", "2.50", "broken", 1)]


async def test_choosing_another_user_starts_a_new_conversation(site, agent):
    await site.send("Hello", conversation="c")
    client, csrf = await site.signed_in("application")
    form = {
        "csrf": csrf,
        "message": "Hi",
        "conversation": "c",
        "shown_agent": "support",
        "shown_user": "cust-1",
    }
    assert (
        "conversation=c" in (await client.post("/chat", data=form | {"user": "cust-1"})).headers["location"]
    )
    assert (
        "conversation=console_"
        in (await client.post("/chat", data=form | {"user": "kim"})).headers["location"]
    )
    assert [record.user for record in agent.journal.conversations()] == ["kim", "cust-1"]


async def test_a_reviewer_neither_sees_nor_answers_a_confirmation(serve, tmp_path, desk):
    agent = desks.build(tmp_path, tools=[desks.refund.replace(confirm=True)])
    site = await serve(agent, chat_as="tester")
    [asked] = (await agent.run("refund broken", user="cust-1")).confirmations
    client, csrf = await site.signed_in("reviewer")
    assert "broken" not in words_of(await client.get("/", headers={"Toolrail-Shown": asked.id}))
    form = {"csrf": csrf, "id": asked.id, "verdict": "approved", "answer": "confirmed"}
    refusals = [
        client.get(f"/approvals/{asked.id}"),
        client.post("/decide", data=form),
        client.post("/chat/confirm", data=form),
    ]
    assert [(await it).status_code for it in refusals] == [404, 404, 403]
    assert agent.journal.confirmations() == [asked]


async def test_what_is_open_outranks_how_the_last_run_ended(serve, tmp_path, db):
    site = await serve(desks.build(tmp_path, db=db))
    for first in ("refund", "email", "say"):
        for text in (f"{first} it", "Thanks"):
            await site.send(text, conversation=first)
    client, _ = await site.signed_in("reviewer")
    for status, first in {"pending_approval": "refund", "needs_review": "email", "completed": "say"}.items():
        for words in ("", "thanks"):
            page = await client.get("/conversations", params={"status": status, "q": words})
            assert re.findall(r"<bdi>(\w+) it<", page.text) == [first]
            assert re.findall(r'"badge \w+">([\w ]+)', page.text) == [wording.label(status)]


async def test_a_damaged_conversation_closes_no_list(site, agent):
    for name in ("damaged", "sound"):
        await site.send(f"refund {name}", conversation=name)
    with database_of(agent.journal).writing() as connection:
        connection.exec_driver_sql("UPDATE toolrail_events SET payload = '{' WHERE conversation_number = 1")
    client, _ = await site.signed_in("reviewer")
    assert re.search("Refund: damaged .* has a damaged row .* Refund: sound", words_of(await client.get("/")))
    for path in ("/conversations", "/conversations?q=refund"):
        assert "refund sound" in words_of(await client.get(path))


async def test_a_card_reads_no_more_of_a_long_conversation_and_misses_no_change_of_mind(
    serve, tmp_path, db, monkeypatch
):
    agent = desks.build(tmp_path, db=db)
    client, _ = await (await serve(agent)).signed_in("reviewer")
    decoded, counts = Mock(wraps=codec.decode), []
    for turns in (9, 30):
        mine = {"conversation": f"c{turns}", "user": f"cust-{turns}"}
        for number in range(turns):
            await agent.run(f"say kim{number}@example.org", **mine)
        [approval] = (await agent.run("refund to lee@example.org", **mine)).approvals
        await agent.run("Stop, I have changed my mind", **mine)
        await agent.take_over(mine["conversation"], by="omar")
        for number in range(turns):
            await agent.say(mine["conversation"], f"Note {number}", by="omar")
        with monkeypatch.context() as patch:
            patch.setattr(codec, "decode", decoded)
            decoded.reset_mock()
            card = words_of(await client.get(f"/approvals/{approval.id}"))
        counts.append(decoded.call_count)
        assert re.search(f"has written since .* say kim{turns - 1}@example.org .* request Stop, I have", card)
        assert "note to lee@example.org" in card
    assert counts[0] == counts[1]


async def test_a_long_timeline_comes_in_parts_and_a_link_finds_its_call(site, monkeypatch):
    monkeypatch.setattr(history, "MOMENTS", 4)
    call = (await site.send("lookup first", conversation="c"))["calls"][0]["id"]
    await site.send("say last", conversation="c")
    client, _ = await site.signed_in("reviewer")
    assert re.search("say last .* Part 2 of 2", words_of(await client.get("/timeline?conversation=c")))
    assert re.search(
        "lookup first .* Part 1 of 2", words_of(await client.get(f"/timeline?conversation=c&call={call}"))
    )


async def test_an_edit_is_not_read_by_another_schema_than_it_was_typed_for(site, desk, monkeypatch):
    id = (await site.send("refund broken"))["approvals"][0]["id"]
    client, csrf = await site.signed_in("reviewer")
    shape = re.search(r'name="shape" value="(\w+)"', (await client.get("/")).text)[1]
    monkeypatch.setattr(cards, "catalogue_of", Mock(side_effect=ToolrailError("The MCP server is down.")))
    form = {"csrf": csrf, "id": id, "verdict": "approved", "shape": shape, "argument-1": "1.000"}
    assert "Nothing is decided. The tool has changed" in words_of(await client.post("/decide", data=form))
    assert "1 waiting" in words_of(await client.get("/")) and desk.ledger == []


async def test_a_card_names_no_rule_by_its_code_and_shows_a_pause_and_a_changed_price(serve, tmp_path):
    prices = ["50.00 EUR"]

    @tool(
        effect="write",
        quote=lambda ctx, given: Quote("Refund the lamp", pays=Money.parse(prices[-1])),
        receipt=lambda ctx, given, result: Quote("Refunded less a fee", pays=Money(58, "EUR")),
        rules=[After("lookup", otherwise="approval"), Total(at_most=Money(10, "EUR"), otherwise="approval")],
    )
    def refund(amount: str, note: str) -> str:
        """Pays."""
        return "paid"

    agent = desks.build(tmp_path, tools=[desks.lookup, refund])
    client, _ = await (await serve(agent)).signed_in("reviewer")
    [first] = (await agent.run("refund it", user="kim")).approvals
    prices.append("60.00 EUR")
    [second] = (await agent.approve(first.id, by="rita")).approvals
    agent.journal.pause(tool="refund", by="omar", reason="The bank is down")
    for path in ("/", "/?view=list"):
        inbox = words_of(await client.get(path))
        assert re.search(r"Refund is paused by omar \(The bank is down\).* before as:.* 50.00 EUR", inbox)
        assert "Pays 60.00 EUR" in inbox and not re.search(r"\w\(", inbox)
    for path in ("/overview", f"/timeline?conversation={first.conversation}"):
        assert not re.search(r"\w\(", page := words_of(await client.get(path)))
        assert "The limit on payments" in page

    agent.journal.unpause(tool="refund", by="omar")
    await agent.approve(second.id, by="rita")
    card = words_of(await client.get(f"/approvals/{second.id}"))
    assert "Pays 58.00 EUR That differs from its quote: Pays 60.00 EUR" in card


async def test_a_card_knows_of_the_line_that_is_sent_while_claude_is_down(serve, tmp_path, quick_retries):
    script = [Call("refund", {"amount": "5", "note": "a"}), "It waits.", *[Fault.status(401)] * 9]
    agent = desks.build(tmp_path, script=script, deliver=[lambda delivery: None])
    site = await serve(agent)
    client, _ = await site.signed_in("reviewer")
    id = (await site.send("My money"))["approvals"][0]["id"]
    await site.reviewer.post(f"/v1/approvals/{id}/approve")
    await eventually(lambda: agent.journal.calls()[0].outcome == "ok" and not agent.journal.deliveries())
    assert "has been told, in a standard line" in words_of(await client.get(f"/approvals/{id}"))


async def test_a_card_quotes_the_reply_as_the_customer_reads_it(serve, tmp_path):
    def report(request):
        [address] = set(re.findall(r"\[EMAIL_\w+\]", str(request["messages"])))
        return f"It is **paid** & <b>done</b>. We wrote to {address}."

    script = [Call("refund", {"amount": "5", "note": "a"}), "It waits.", report]
    site = await serve(desks.build(tmp_path, script=script))
    client, _ = await site.signed_in("reviewer")
    id = (await site.send("My money, to a_b_@example.org"))["approvals"][0]["id"]
    await site.reviewer.post(f"/v1/approvals/{id}/approve")
    page = await client.get(f"/approvals/{id}")
    assert "“It is paid & <b>done</b>. We wrote to a***@example.org.”" in words_of(page)
    assert "<b>done" not in page.text


async def test_the_handovers_are_listed_with_as_many_queries_however_many_they_are(tmp_path, db):
    statements, counts = [], []
    async with desks.build(tmp_path, db=db) as agent:
        for name in "abc":
            await agent.run(f"say {name}", conversation=name)
            await agent.take_over(name, by="rita", reason=f"About {name}")
        await agent.say("a", "Stored", by="rita")
        await host(agent).take_over("b", by="omar", instead_of="rita")
        await host(agent).say("b", "Still in the mailbox", by="omar")
        sa.event.listen(
            database_of(agent.journal).engine(), "before_execute", lambda *given: statements.append(given)
        )
        for limit in (1, 3):
            statements.clear()
            held = store_of(agent).handovers(None, limit=limit)
            counts.append(len(statements))

    assert [(it.by, it.reason, it.last_words, it.is_answered) for it in held] == [
        ("rita", "About a", "Stored", True),
        ("omar", "About b", "Still in the mailbox", True),
        ("rita", "About c", "say c", False),
    ]
    assert 0 < counts[0] == counts[1]


@pytest.mark.parametrize("queries", range(1, 5))
async def test_a_handover_is_listed_whole_while_a_driver_takes_in_its_mail(tmp_path, db, queries):
    loop, made = asyncio.get_running_loop(), itertools.count(1)

    def after_query(*_):
        if next(made) == queries:
            asyncio.run_coroutine_threadsafe(host(agent).catch_up("c"), loop).result()

    async with desks.build(tmp_path, db=db) as agent, agent.replace() as reader:
        await agent.run("say hello", conversation="c")
        await host(agent).take_over("c", by="rita", reason="Upset")
        await host(agent).say("c", "I am here.", by="rita")
        sa.event.listen(database_of(reader.journal).engine(), "after_execute", after_query)
        [held] = await asyncio.to_thread(store_of(reader).handovers, None)

    assert (held.by, held.reason, held.last_words) == ("rita", "Upset", "I am here.")

"""The pages as a browser without scripts uses them."""

import html
import re
from datetime import date

import pytest

from tests.server import desk as desks
from tests.server.serving import eventually
from toolrail import ToolrailError
from toolrail.journal.totals import Total
from toolrail.server.console import edits, history
from toolrail.server.console.figures import figures
from toolrail.testing import Fault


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
        "Nothing is waiting.* refund for cust-2 by rita .* Succeeded", words_of(await client.get("/"))
    )
    found = words_of(await client.get("/conversations?q=LAMP"))
    assert "lookup the lamp of" in found and "cust-2" not in found and "erika" not in found
    story = words_of(await client.get("/timeline?conversation=a/b"))
    assert re.search("2 calls in one turn lookup Succeeded .* refuse Error .* Run ended Completed", story)
    assert "erika" not in story
    overview = words_of(await client.get("/overview"))
    assert "Runs 3" in overview and "refuse 100% of 1" in overview and "Completed 2" in overview

    agent.journal.erase(conversation="a/b")
    for path in ("/timeline?conversation=a/b", "/conversations"):
        left = words_of(await client.get(path))
        assert "Erased" in left and "lamp" not in left


async def test_a_failed_run_is_shown_and_found_as_failed(serve, tmp_path, db):
    agent = desks.build(tmp_path, db=db, script=["Hello.", Fault.status(400), "Hello."])
    site = await serve(agent)
    await agent.run("The first", conversation="fine")
    with pytest.raises(ToolrailError):
        await agent.run("The second", conversation="refused")
    client, _ = await site.signed_in("reviewer")

    found = words_of(await client.get("/conversations?status=failed"))
    assert re.search("The second .*Failed", found) and "The first" not in found
    assert "Last run Failed" in words_of(await client.get("/timeline?conversation=refused"))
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
        seen += re.findall(r"Hello(\d)", page.text)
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
    assert "\u202e" not in page.text and "<dd>to \\u202e21-DRO</dd>" in page.text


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
        "/chat?conversation=%00": 200,
    }.items():
        response = await client.get(path)
        assert (path, response.status_code) == (path, status) and "<main" in response.text
    assert (await client.post("/decide", data={"csrf": csrf, "verdict": "expired"})).status_code == 400


def test_only_changed_fields_are_edits():
    arguments = {"note": "a\r\nb\u202e", "amount": "12.5", "tags": ["x"], "due": None}
    form = {
        "argument-1": "a\nb\\u202e",
        "argument-2": "12.5",
        "argument-3": '[\n  "x"\n]',
        "argument-4": "null",
    }
    assert edits.edited(arguments, form) is None
    changed = form | {"argument-2": "9", "argument-3": "[]", "argument-4": "tomorrow"}
    assert edits.edited(arguments, changed) == {**arguments, "amount": "9", "tags": [], "due": "tomorrow"}


def test_figures_add_up_the_daily_sums():
    totals = [
        Total("2026-03-01", "cost", "", "", 250_000_000),
        Total("2026-03-03", "cost", "", "", 500_000_000),
        Total("2026-03-03", "tokens", "", "input_tokens", 100),
        Total("2026-03-03", "tokens", "", "cache_write_tokens", 100),
        Total("2026-03-03", "tokens", "", "cache_read_tokens", 600),
        Total("2026-03-03", "tokens", "", "output_tokens", 999),
        Total("2026-03-03", "calls", "lookup", "ok", 18),
        Total("2026-03-03", "calls", "lookup", "timeout", 2),
        Total("2026-03-03", "calls", "lookup", "invalid_arguments", 5),
        Total("2026-03-03", "calls", "refund", "denied", 1),
        Total("2026-03-03", "latency", "lookup", "1024", 2),
        Total("2026-03-03", "latency", "lookup", "16", 18),
    ]
    found = figures(totals, date(2026, 3, 1), 3)
    assert [(day.spend, day.cache_share) for day in found.days] == [(0.25, None), (0, None), (0.5, 0.75)]
    assert found.spend_axis == pytest.approx(0.6)
    assert [(name, t.error_rate, t.median, t.p95) for name, t in found.tools.items()] == [
        ("lookup", 0.1, 16, 1024)
    ]

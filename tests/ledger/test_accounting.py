"""The ledger for accounting, and pauses: in the shell, over HTTP and in the console."""

import csv
import io
import re

import pytest

from tests.ledger.shop import euros, quoted, refund, refunding
from toolrail import Money

USERS = ["=cmd|' /C calc'!A0", "00123", "Jürgen", "1042"]


@pytest.fixture
async def month(any_shop):
    shop = any_shop
    agent = shop.deploy(
        quoted.replace(approval=lambda ctx, _: ctx.user == "Jürgen"), refund.replace(name="note")
    )
    shop.prices = {"A": euros("0.10"), "B": euros("0.20"), "C": euros(70), "D": Money(450, "JPY")}
    for user, order in zip(USERS, "ABCD", strict=True):
        for it in (await shop.ask(refunding(order), user=user)).approvals:
            await agent.approve(it.id, by="lea")
    await shop.ask([refunding("A", reason="refused"), refunding("A", "note")])
    return shop


async def test_the_command_sums_by_currency_and_approval_and_exports_for_a_spreadsheet(month, toolrail):
    sums = toolrail("ledger", "--db", month.db).out.partition("\n\n")[2].splitlines()[1:]
    assert [" ".join(line.split()) for line in sums] == [
        "done by nobody 1 - -",
        "done by nobody 2 0.30 EUR -",
        "done by a person 1 70.00 EUR -",
        "done by nobody 1 450 JPY -",
        "not_done by nobody 1 0.10 EUR -",
    ]
    exported = toolrail("ledger", "--db", month.db, "--format", "csv", "--tool", "refund").out
    rows = list(csv.DictReader(io.StringIO(exported.removeprefix("\ufeff"))))[:4]
    assert [it["user"] for it in rows] == [f"'{USERS[0]}", "'00123", "Jürgen", "1042"]
    assert ',70.00,"EUR",' in exported and exported.startswith("\ufeff")
    assert toolrail("ledger", "--db", month.db, "--decided-by", "lea", "--json").out.count("\n") == 1


async def test_each_sum_on_the_page_leads_to_its_entries_and_their_export(month, serve):
    browser, _ = await (await serve(month.agent)).signed_in("reviewer")
    links = re.findall(r'class="opening"><a href="([^"]+)"', (await browser.get("/ledger")).text)
    links = [it.replace("&amp;", "&") for it in links]
    assert [(await browser.get(it)).text.count('class="inbox-row"') for it in links] == [1, 2, 1, 1, 1]
    exported = await browser.get(links[1].replace("/ledger", "/ledger.csv"))
    assert [it["pays"] for it in csv.DictReader(io.StringIO(exported.text))] == ["0.10", "0.20"]


async def test_the_shell_pauses_and_keeps_the_record(shop, toolrail):
    journal = shop.deploy(refund).journal
    await shop.ask(refunding("A"))
    paused = toolrail("pause", "--db", shop.db, "--tool", "refnud", "--by", "lea", "--reason", "Pays twice")
    assert "lea paused refnud: Pays twice" in paused.out and "Check its spelling" in paused.err
    assert toolrail("unpause", "--db", shop.db, "--by", "max").out == "Lifted 1 pause.\nNothing is paused.\n"
    assert (journal.pauses(), "max lifted that" in toolrail("pause", "--list", "--db", shop.db).out) == (
        [],
        True,
    )


async def test_every_page_shows_a_pause_and_a_limited_token_only_pauses_its_own(shop, serve, tokens):
    site = await serve([shop.deploy(refund, name="north"), shop.deploy(refund, name="south")])
    north = site.client(tokens.add("nora", "reviewer", agents=["north"]))
    await site.reviewer.post("/v1/pause", json={"agent": "south", "reason": "A secret"})
    [own] = (await north.post("/v1/pause", json={"tool": "refund"})).json()["pauses"]
    assert (own["agent"], own["by"]) == ("north", "nora")
    assert (await north.post("/v1/unpause")).json() == {"pauses": []}
    browser, csrf = await site.signed_in("reviewer")
    await browser.post("/pauses", data={"csrf": csrf, "tool": "refund", "reason": "The bank is down"})
    for page in ("/", "/handovers", "/conversations", "/overview", "/ledger"):
        assert "The bank is down" in (await browser.get(page)).text
    assert (await north.post("/v1/unpause", json={"tool": "refund"})).status_code == 409
    await browser.post("/pauses", data={"csrf": csrf, "tool": "refund", "lift": "1"})
    assert [it.agent for it in shop.agent.journal.pauses()] == ["south"]

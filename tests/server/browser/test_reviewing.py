"""Reviewing at volume, and what a card tells of a call."""

import re
import time
from decimal import Decimal
from typing import Annotated

from playwright.async_api import expect
from pydantic import BaseModel, Field

from tests.agents import eventually
from tests.server import desk as desks
from tests.server.browser.using import ask_refund, button, fits, sign_in
from toolrail import Context, Money, Quote, ToolError, tool
from toolrail.core.backoff import Backoff
from toolrail.rules import Signoff
from toolrail.runtime import deliveries
from toolrail.server.console import review
from toolrail.testing import Call


class Line(BaseModel):
    sku: str
    count: Annotated[int, Field(ge=1)]


class Account(BaseModel):
    iban: str


@tool(effect="write", approval=True, confirm=True, summary=lambda given: f"Voucher of {given['euros']}")
def voucher(ctx: Context, euros: Decimal, lines: list[Line], bank_account: Account | None = None) -> dict:
    """Gives a voucher."""
    ctx.deps.record(str(euros), [line.count for line in lines], bank_account)
    return {"voucher_code": "V-1", "is_sent": True}


def give_voucher(request):
    if request["messages"][-1]["content"][-1].get("text") == "A voucher, please":
        return Call("voucher", {"euros": "50", "lines": [{"sku": f"S-{n}", "count": 1} for n in range(9)]})
    return "Your voucher is on its way."


def quote_payment(ctx, given):
    return Quote(f"Refund for the {given['item']}", pays=Money.parse(given["price"]))


@tool(
    effect="write",
    approval=True,
    quote=quote_payment,
    rules=[Signoff(2, above=[Money(1000, "EUR"), Money(1000, "USD")])],
)
def pay(ctx: Context, item: str, price: str) -> str:
    """Pays."""
    if item == "vase":
        raise ToolError("The bank said no.")
    if item == "mug":
        raise ConnectionResetError("Cut off")
    ctx.deps.record(item)
    return "paid"


def ask_payment(request):
    item, _, price = request["messages"][-1]["content"][-1].get("text", "").partition(" for ")
    return Call("pay", {"item": item, "price": price}) if price[-3:] in ("EUR", "USD") else "Noted."


async def ask_for_news(page):
    await page.evaluate("() => document.dispatchEvent(new Event('visibilitychange'))")


async def test_an_inbox_that_stays_open_misses_nothing(sized_page, site, monkeypatch):
    page = sized_page
    monkeypatch.setattr(review, "PAGE", 2)
    ids = [await ask_refund(site, f"item{n}", user=f"cust-{n}") for n in range(11)]
    await sign_in(page, site)
    for first in (0, 2, 4):
        for id in ids[first : first + 2]:
            await site.reviewer.post(f"/v1/approvals/{id}/deny")
        await ask_for_news(page)
        await expect(page.locator("article[data-keep] h2")).to_have_text(
            [f"Refund: item{n}" for n in (first + 2, first + 3)]
        )
    await site.send("email lost")
    await ask_for_news(page)
    await expect(page.locator("article.review")).to_have_count(1)
    await expect(page.locator("article")).to_have_count(6)

    following = await page.get_by_role("link", name="Next").get_attribute("href")
    await site.reviewer.post(f"/v1/approvals/{ids[6]}/deny")  # by a colleague, just before the click
    await page.goto(site.url + following)
    await expect(page.locator("article h2")).to_have_text(["Refund: item7", "Refund: item8"])


async def test_an_edit_is_corrected_at_its_fields_and_the_card_says_what_ran(
    sized_page, serve, tmp_path, desk
):
    page, heard = sized_page, []
    agent = desks.build(tmp_path, script=give_voucher, tools=[voucher], deliver=[heard.append])
    site = await serve(agent)
    [asked] = (await agent.run("A voucher, please", user="kim")).confirmations
    await agent.confirm(asked.id, user="kim")
    await sign_in(page, site)
    card = page.locator("article")
    await expect(card.locator(".why")).to_contain_text("The customer has confirmed it.")
    await card.get_by_text("Edit", exact=True).click()

    async def refused(label, advice):
        await page.keyboard.press("Enter")
        await expect(card.locator(".mistake")).to_have_text(advice)
        await expect(card.locator(".mistake")).to_be_in_viewport()
        await expect(card.get_by_label(label)).to_be_focused()
        await expect(card.locator(".panel .primary")).to_be_enabled()

    await card.get_by_label("Keep lines 1").uncheck()
    await card.get_by_label("lines 2, count").fill("0")
    await refused("lines 2, count", "lines 2, count must be at least 1, not 0.")
    await card.get_by_label("lines 2, count").fill("2")
    await card.get_by_label("Add bank account").check()
    await card.get_by_label("euros").fill("20")
    await refused("bank account, iban", "bank account, iban: this needs a value.")
    assert await fits(page)
    await card.get_by_label("Add bank account").uncheck()
    await card.locator(".panel .primary").click()

    await expect(card.get_by_role("status")).to_contain_text("It waits for the customer to confirm it.")
    [again] = agent.journal.confirmations()
    await agent.confirm(again.id, user="kim")
    await ask_for_news(page)
    await expect(card.get_by_role("status")).to_contain_text(
        "Approved with changes by rita (you). Succeeded It ran with these values. Result: voucher code: V-1, "
        "is sent: yes The customer has been told: “Your voucher is on its way.”"
    )
    await expect(card.locator("h2")).to_contain_text("20")
    await expect(card.locator(".first")).to_have_text("First asked as: Voucher of 50")
    assert not re.search(r'[{}"]', await card.inner_text())
    assert desk.ledger == [("20", [2, *[1] * 7], None)]


async def test_a_receiver_that_is_down_is_warned_of_with_all_that_waits(
    sized_page, serve, tmp_path, monkeypatch
):
    page, heard, is_down = sized_page, [], True
    monkeypatch.setattr(deliveries, "BACKOFF", Backoff((0.01, 0.01, *[3600] * 20)))

    def phone(delivery):
        if is_down:
            raise ConnectionError("The line is dead")
        heard.append(delivery.id)

    agent = desks.build(tmp_path, deliver=[phone])
    site = await serve(agent)
    await site.send("say hello", user="max")
    id = await ask_refund(site, "the lamp", user="kim")
    await site.reviewer.post(f"/v1/approvals/{id}/approve")
    waiting = len(agent.journal.deliveries())
    await sign_in(page, site)
    await page.get_by_role("link", name=f"{waiting} deliveries have not arrived").click()
    await expect(page.locator("td.user")).to_have_text(["max", *["kim"] * (waiting - 1)])
    assert waiting > 2 and await fits(page)
    await page.goto(f"{site.url}/approvals/{id}")
    await expect(page.locator(".told")).to_contain_text("The customer has not been told yet")

    is_down = False
    await page.goto(f"{site.url}/deliveries")
    await button(page, f"Send all {waiting} now").click()
    await eventually(lambda: len(heard) == waiting)
    await page.goto(f"{site.url}/approvals/{id}")
    await expect(page.locator(".told")).to_contain_text("The customer has been told")


async def test_a_past_figure_leads_to_exactly_its_runs_also_after_erasure(
    sized_page, site, agent, monkeypatch
):
    page = sized_page
    with monkeypatch.context() as patch:
        now = time.time
        patch.setattr(time, "time", lambda: now() - 9 * 86_400)
        await site.send("email the invoice", user="kim", conversation="past")
        await site.send("Hello", user="lee")
    [doubt] = agent.journal.approvals()
    await agent.resolve(doubt.id, happened=True, by="rita")
    await site.send("email again", user="max")
    await sign_in(page, site)
    last = doubt.created_at.date()

    for user in ("kim", "No user"):
        await page.goto(f"{site.url}/overview?last={last}&days=7")
        await expect(page.locator("#statuses li")).to_have_text([re.compile(r"\s1\s*$")] * 2)
        await page.get_by_role("link", name="Needs review").click()
        await expect(page.locator("td.user")).to_have_text([user])
        assert await fits(page)
        agent.journal.erase(user="kim", force=True)


async def test_several_are_decided_after_their_sum_and_each_that_fails_is_told(
    sized_page, serve, tmp_path, tokens, desk
):
    page = sized_page
    agent = desks.build(tmp_path, script=ask_payment, tools=[pay])
    site = await serve(agent)
    omar = site.client(tokens.add("omar", "reviewer"))
    prices = {"lamp": "19.90 EUR", "rug": "5.00 USD", "vase": "0.10 EUR", "desk": "30.00 EUR"}
    prices |= {"bulb": "2.00 EUR", "sofa": "1200.00 EUR", "mug": "3.00 EUR", "cup": "4.00 EUR"}
    ids = {
        item: (await site.send(f"{item} for {price}", user=f"{item}-fan", conversation=item))["approvals"][0][
            "id"
        ]
        for item, price in prices.items()
    }
    await sign_in(page, site)
    await page.get_by_role("link", name="List").click()
    await expect(page.locator(f"#{ids['sofa']}")).to_contain_text("2 reviewers. Pays 1,200.00 EUR")
    assert await fits(page)
    for key in "jx" * 7:
        await page.keyboard.press(key)
    await site.send("Thanks", user="lamp-fan", conversation="lamp")
    await ask_for_news(page)
    await expect(page.locator(f"#{ids['lamp']}")).to_contain_text("has written since: “Thanks”")
    await expect(page.locator("#chosen")).to_have_text("7 chosen")
    await page.keyboard.press("a")
    await expect(page.locator("#sum")).to_have_text("Pays 1,255.00 EUR Pays 5.00 USD")
    assert await fits(page) and desk.ledger == []

    await omar.post(f"/v1/approvals/{ids['desk']}/deny")
    await site.send("No, keep the money", user="bulb-fan", conversation="bulb")
    await expect(button(page, "Approve 7 requests")).to_be_focused()
    await page.keyboard.press("Enter")
    await expect(page.locator("main > .notice")).to_contain_text(["omar had already", "has just written"])
    await expect(page.locator("#done .heading")).to_have_text("Carried out: 2 Pays 19.90 EUR Pays 5.00 USD")
    await expect(page.locator("#failed li")).to_contain_text(
        ["The bank said no.", "Denied by omar", "keep the money"]
    )
    await expect(page.locator("#failed li").first).to_contain_text("Asked for 0.10 EUR")
    await expect(page.locator("#doubt li")).to_contain_text("Refund for the mug")
    await expect(page.locator("#open li")).to_contain_text("Approved so far by rita (you).")
    assert await fits(page) and sorted(desk.ledger) == [("lamp",), ("rug",)]

    await omar.post(f"/v1/approvals/{ids['sofa']}/approve")
    await expect(page.locator("#done")).to_contain_text("Approved by rita (you) and omar.")


async def test_decisions_are_found_by_reviewer_and_the_readers_own_day(
    new_page, serve, tmp_path, db, monkeypatch
):
    agent = desks.build(tmp_path, script=ask_payment, tools=[pay], db=db)
    midnight = time.time() // 86_400 * 86_400 - 3 * 86_400
    for hours, by, decide, said in [
        (10, "rita", agent.approve, "cup for 4.00 EUR"),
        (16, "rita", agent.approve, "lamp for 19.90 EUR"),  # the next day in Tokyo
        (17, "rita", agent.deny, "rug for 5.00 USD"),
        (18, "omar", agent.approve, "desk for 30.00 EUR"),
        (19, "rita", agent.approve, "sofa for 1200.00 EUR"),
    ]:
        with monkeypatch.context() as patch:
            now, shift = time.time, midnight + hours * 3600 - time.time()
            patch.setattr(time, "time", lambda now=now, shift=shift: now() + shift)
            [asked] = (await agent.run(said, user=said.split()[0] + "-fan")).approvals
            await decide(asked.id, by=by)
    site, page = (
        await serve(agent),
        await new_page("desk" if "://" in str(db) else "phone", timezone_id="Asia/Tokyo"),
    )
    await sign_in(page, site)
    await page.get_by_role("link", name="Decisions").click()
    await expect(page.locator("#days tbody tr")).to_have_count(3)
    await page.locator("#days").get_by_role("link", name="rita").first.click()
    await expect(page.locator("#decisions li")).to_have_text(
        [
            re.compile(r"sofa-fan.*Refund for the sofa.*as one of several by rita.*1,200.00 EUR", re.S),
            re.compile(r"rug-fan.*Denied by rita.*5.00 USD", re.S),
            re.compile(r"lamp-fan.*Approved by rita.*Succeeded.*19.90 EUR", re.S),
        ]
    )
    assert await fits(page)
    agent.journal.erase(user="lamp-fan")
    await page.reload()
    await expect(page.locator("#days .money")).to_have_text("Pays 1,219.90 EUR")
    await expect(page.locator("#decisions")).not_to_contain_text("lamp")


async def test_large_sums_cover_no_other_text(sized_page, serve, tmp_path):
    @tool(effect="write", approval=True, quote=lambda *_: Quote("A house", pays=Money(10**11, "IDR")))
    def refund(amount: str, note: str) -> str:
        """Pays."""
        return "paid"

    page, site = sized_page, await serve(desks.build(tmp_path, tools=[refund]))
    decided, _ = [await ask_refund(site, "the house", user=user) for user in ("kim", "max")]
    await site.reviewer.post(f"/v1/approvals/{decided}/approve")
    await sign_in(page, site)
    for path in ("/?view=list", "/decisions", "/ledger"):
        await page.goto(site.url + path)
        await expect(page.locator("main")).to_contain_text("100,000,000,000.00 IDR")
        assert await fits(page), path

"""A reviewer's day in the inbox."""

import asyncio
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from playwright.async_api import expect
from pydantic import BaseModel, Field

from tests.agents import eventually
from tests.server import desk as desks
from tests.server.browser.using import ask_refund, button, fits, sign_in
from toolrail import Context, ToolError, tool
from toolrail.rules import Total
from toolrail.server.console import review
from toolrail.testing import Call


class Address(BaseModel):
    street: str
    floor: int | None = None


@tool(effect="write", rules=[Total("euros", at_most=50, otherwise="approval")])
def pay(
    ctx: Context,
    order: Annotated[str, Field(pattern=r"^ORD-\d+$")],
    euros: Decimal,
    way: Literal["card", "voucher"] = "card",
    notify: bool = True,
    note: str | None = None,
    pickup: Address | None = None,
) -> str:
    """Pays."""
    ctx.deps.record(f"{euros:.2f}", way, notify, note, pickup and pickup.model_dump())
    return "paid"


def look_and_pay(request):
    last = request["messages"][-1]["content"]
    if last[-1].get("text", "").startswith("pay"):
        return Call("lookup", {"text": "the lamp cost 349"})
    if "the lamp cost" in str(last):
        order = "ORD-1" if "again" in str(request["messages"]) else "ORD-2"
        return Call("pay", {"order": order, "euros": "100", "note": "Sorry"})
    return "Noted."


async def test_every_card_can_be_reached_and_money_in_doubt_comes_first(sized_page, site, monkeypatch):
    page = sized_page
    monkeypatch.setattr(review, "PAGE", 2)
    ids = [await ask_refund(site, f"item{n}", user=f"Cust-{n}", conversation=f"c{n}") for n in range(4)]
    doubt = (await site.send("email lost"))["calls"][0]["id"]
    await sign_in(page, site)
    await expect(page.locator("#tally")).to_have_text("5 waiting, 1 in doubt")
    await expect(page.locator("article h2")).to_have_text(["Did “Email” happen?", "Refund: item0"])
    await expect(page.locator(".call-id")).to_have_text(doubt)
    await page.get_by_role("link", name="Last").click()
    await expect(page.locator("article h2")).to_have_text(["Refund: item3"])

    for query, found in {
        "q=cust-2": [2],
        "q=item1": [1],
        f"q={ids[3]}": [3],
        "tool=refund&order=newest": [3, 2],
    }.items():
        await page.goto(f"{site.url}/?{query}")
        await expect(page.locator("article h2")).to_have_text([f"Refund: item{n}" for n in found])
    await expect(page.locator("#tally")).to_contain_text("4 of 5 waiting")
    await page.goto(f"{site.url}/timeline?conversation=c3")
    await page.get_by_role("link", name="Decide in the inbox").click()
    await expect(page.locator("article h2")).to_have_text(["Refund: item3"])
    assert await fits(page)


async def test_an_edit_follows_the_schema_and_the_button_says_what_will_run(
    sized_page, serve, tmp_path, desk
):
    page = sized_page

    def at_most_349(ctx, call):
        if call.name == "pay" and Decimal(call.arguments["euros"]) > 349:
            raise ToolError("The order was only 349 EUR.")

    site = await serve(
        desks.build(tmp_path, script=look_and_pay, tools=[desks.lookup, pay], guards=[at_most_349])
    )
    await site.send("pay me", conversation="earlier")
    for text in ("The very first words", "Hello", "pay me again"):
        asked = await site.send(text, conversation="c")
    await sign_in(page, site)
    card = page.locator(f"#{asked['approvals'][0]['id']}")
    await expect(card.locator(".why")).to_contain_text("200 of 50")
    await expect(card.locator(".lookups")).to_contain_text("the lamp cost 349")
    await expect(card.locator(".others li")).to_contain_text(["Pending approval"])
    await card.get_by_text("1 earlier message").click()
    await expect(card.get_by_text("The very first words")).to_be_visible()

    await card.get_by_text("Edit", exact=True).click()
    for label, typed, advice in [
        ("euros", "12,50", "write a number with a point"),
        ("euros", "1.000", "Write 1000 or 1."),
        ("euros", "400", "The order was only 349 EUR."),
        ("note", "null", "leave the field empty"),
        ("order", "1", "order must have the usual form, such as ORD-1"),
    ]:
        await card.get_by_label(label).fill(typed)
        await card.locator(".panel .primary").click()
        await expect(card.get_by_role("alert")).to_contain_text(advice)
        await button(card, "Undo changes").click()
    await card.get_by_label("euros").fill("20")
    await card.get_by_label("way").select_option("voucher")
    await card.get_by_label("notify").uncheck()
    await card.get_by_label("note").fill("")
    await card.get_by_label("Add pickup").check()
    await card.get_by_label("pickup, street").fill("Mill Lane")
    assert await fits(page)
    await card.get_by_text("Edit", exact=True).click()
    changes = "euros: 20, way: voucher, notify: no, note: no value, pickup: added, pickup, street: Mill Lane"
    await button(card, f"Approve with {changes}").click()

    await expect(card.get_by_role("status")).to_contain_text("Approved with changes by rita (you). Succeeded")
    await expect(card.locator(".proposal > .fields")).to_contain_text("20 (was 100)")
    assert desk.ledger == [("20.00", "voucher", False, None, {"street": "Mill Lane", "floor": None})]


async def test_a_card_says_what_came_of_an_approval(page, serve, tmp_path):
    closed = []

    @tool(effect="write", approval=True)
    def refund(amount: Decimal, note: str) -> str:
        """Fails in the way that its note names."""
        raise ToolError("The bank said no.") if note == "fails" else ConnectionResetError("Cut off")

    def guard(ctx, call):
        if closed and call.arguments["note"] == "vetoed":
            raise ToolError("The order is closed.")
        if closed and call.arguments["note"] == "waits":
            raise ConnectionError("The shop is down.")

    site = await serve(desks.build(tmp_path, tools=[refund], guards=[guard]))
    told = {
        "vetoed": "Vetoed It did not run. The order is closed.",
        "fails": "It was tried, and failed. The bank said no.",
        "waits": "It has not run yet, and will be tried again.",
        "crashes": "It may or may not have happened.",
    }
    ids = {note: await ask_refund(site, note, user=note) for note in told}
    closed.append(True)
    await sign_in(page, site)
    for note, id in ids.items():
        await button(page.locator(f"#{id}"), "Approve").click()
        await expect(page.locator(f"#{id} .verdict-box")).to_contain_text(told[note])
    await page.get_by_role("link", name="A new outcome is in doubt").click()
    await expect(page.locator("article h2")).to_have_text(["Did “Refund” happen?"])


async def test_a_colleagues_decision_moves_nothing_and_loses_no_words(new_page, site, tokens, desk):
    first, second = [
        await ask_refund(site, note, user=note, conversation=note) for note in ("first", "second")
    ]
    page, omar = await new_page("phone"), site.client(tokens.add("omar", "reviewer"))
    await page.clock.install()
    await sign_in(page, site)
    card, approve = page.locator(f"#{first}"), button(page.locator(f"#{second}"), "Approve")
    await card.get_by_text("Deny", exact=True).tap()
    await card.get_by_label("Reason").fill("Seen the photo")
    await page.get_by_role("link", name="Overview").tap()
    await page.wait_for_url("**/overview")
    await page.go_back()
    await expect(card.get_by_label("Reason")).to_have_value("Seen the photo")

    # A card above grows, so the button moves. With the clock stopped, it stays in its moment of rest.
    await page.set_viewport_size({"width": 360, "height": 2400})
    await page.clock.pause_at(await page.evaluate("() => Date.now() / 1000 + 60"))
    await site.send("One more thing", user="first", conversation="first")
    await page.evaluate("() => document.dispatchEvent(new Event('visibilitychange'))")
    await expect(card).to_contain_text("One more thing")
    await expect(approve).to_be_disabled()
    await approve.tap(force=True)
    await page.clock.resume()
    await expect(approve).to_be_enabled()

    place = await approve.bounding_box()
    await omar.post(f"/v1/approvals/{first}/deny", json={"reason": "Too late"})
    await expect(card.get_by_role("status")).to_contain_text("Denied by omar. Too late")
    await expect(card.locator(".unsent")).to_contain_text("not recorded: Seen the photo")
    await page.clock.fast_forward(60_000)
    assert await approve.bounding_box() == pytest.approx(place, abs=1) and desk.ledger == []
    await page.get_by_role("link", name="Clear 1 decided card").tap()
    await expect(page.locator("article h2")).to_have_text(["Refund: second"])


async def test_a_slow_a_lost_and_a_second_decision_are_each_told_truly(page, site, tokens, desk):
    slow, unsent, second = [await ask_refund(site, note) for note in ("slow", "unsent", "second")]
    omar, release = site.client(tokens.add("omar", "reviewer")), asyncio.Event()

    async def network(route):
        if slow in route.request.post_data:
            await release.wait()
            await route.fetch(max_redirects=0)
        if second in route.request.post_data:
            await omar.post(f"/v1/approvals/{second}/deny", json={"reason": "His"})
            return await route.continue_()
        return await route.abort()

    await sign_in(page, site)
    await page.route("**/decide", network)
    card = page.locator(f"#{slow}")
    await button(card, "Approve").click()
    await expect(card.get_by_role("alert")).to_have_text("Sending your decision…")
    release.set()
    await expect(card.get_by_role("status")).to_contain_text("Approved by rita (you).")

    card = page.locator(f"#{unsent}")
    await button(card, "Approve").click()
    await expect(card.get_by_role("alert")).to_contain_text("has not been stored")

    card = page.locator(f"#{second}")
    await card.get_by_text("Deny", exact=True).click()
    await card.get_by_label("Reason").fill("Hers")
    await button(card, "Deny request").click()
    await expect(card.get_by_role("status")).to_contain_text("Denied by omar. His")
    await expect(card.get_by_role("alert")).to_contain_text(
        "Your decision was not recorded. omar had already"
    )
    await expect(card.locator(".unsent")).to_contain_text("Hers")
    assert await eventually(lambda: desk.ledger) == [("refund", "cust-1", "12.50", "slow", 1)]

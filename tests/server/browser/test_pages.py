"""Whole journeys through the console, and what holds for every page."""

from fastapi import FastAPI
from playwright.async_api import expect

from tests.agents import eventually
from tests.server import desk as desks
from tests.server.browser.using import say, sign_in

MARKUP = "\"'></textarea></title><img src=x onerror=alert(1)><b id=injected>{{7*7}}"


async def test_a_refund_is_asked_for_approved_and_paid_once_under_a_prefix(page, serve, agent, desk):
    def mounted(app):
        host = FastAPI(lifespan=app.lifespan)
        host.mount("/back office", app)
        return host

    site = await serve(agent, within=mounted, prefix="/back%20office", chat_as="cust-1")
    await sign_in(page, site, "reviewer")
    await page.get_by_role("link", name="Chat").click()
    await say(page, "refund the lamp")
    await page.get_by_role("link", name="Decide in the inbox").click()
    await expect(page.get_by_role("heading", name="Refund: the lamp")).to_be_visible()
    assert desk.ledger == []

    await page.get_by_role("button", name="Approve", exact=True).dblclick()
    await expect(page.locator(".verdict-box")).to_contain_text("Succeeded")
    await page.get_by_role("link", name="Open the chat").click()
    await expect(page.locator("#messages .call")).to_contain_text("refund Succeeded")
    await page.get_by_role("link", name="Open the timeline").click()
    await expect(page.locator(".decided")).to_contain_text("Approved by rita")
    await expect(page.locator(".finished")).to_contain_text("refund Succeeded")
    await expect(page.locator(".ended").last).to_contain_text("Completed")
    assert desk.ledger == [("refund", "cust-1", "12.50", "the lamp", 1)]


async def test_the_inbox_updates_around_what_is_being_typed(page, site, desk):
    await site.send("refund first", conversation="c")
    other = (await site.send("refund second"))["approvals"][0]["id"]
    await sign_in(page, site, "reviewer")
    card = page.locator("article").first
    await card.focus()
    for key in (
        "Tab",
        "Tab",
        "Tab",
        "Enter",
        "Tab",
    ):  # past the title and Approve, open Edit, into the amount
        await page.keyboard.press(key)
    await page.keyboard.type("ten")
    await expect(card.get_by_role("button", name="Approve with amount: ten").first).to_be_disabled()
    await expect(card).not_to_contain_text("has written since")

    await site.send("Make it quick", conversation="c")
    await site.reviewer.post(f"/v1/approvals/{other}/deny")
    await site.send("email third")
    await expect(page.locator(f"#{other}")).to_contain_text("No longer waiting")
    await expect(card).to_contain_text("Make it quick")
    await expect(card.locator(".proposal")).to_contain_text("The customer has written since")
    await expect(page.get_by_role("button", name="It happened")).to_be_visible()
    await expect(card.get_by_label("amount")).to_be_focused()

    await expect(card.locator(".panel .primary")).to_be_enabled()
    await page.keyboard.press("Enter")
    await expect(card.get_by_role("alert")).to_contain_text("write a number")
    await expect(card.get_by_label("amount")).to_have_value("ten")
    await card.get_by_label("amount").fill("10")
    await expect(card.locator(".panel .primary")).to_be_enabled()
    await page.keyboard.press("Enter")
    await page.get_by_role("button", name="It did not happen").click()
    await expect(page.locator("#recent")).to_contain_text("Did not happen")
    assert await eventually(lambda: desk.ledger) == [("refund", "cust-1", "10.00", "first", 1)]


async def test_the_keyboard_goes_from_a_decided_request_straight_on(page, site, desk):
    for note in ("first", "second"):
        await site.send(f"refund {note}")
    await sign_in(page, site, "reviewer")
    first, second = [page.locator("article", has_text=f"Refund: {note}") for note in ("first", "second")]
    for key in ("j", "a", "Enter"):
        await page.keyboard.press(key)
    await expect(first.get_by_role("status")).to_contain_text("Approved by rita (you).")
    for key in "ja":
        await page.keyboard.press(key)
    await expect(second.get_by_role("button", name="Approve", exact=True)).to_be_focused()
    assert await eventually(lambda: desk.ledger) == [("refund", "cust-1", "12.50", "first", 1)]


async def test_a_chat_survives_a_reload_during_a_slow_tool(page, site, desk):
    await sign_in(page, site, "application")
    await say(page, "ship")
    await expect(page.locator("#messages")).to_contain_text("ship Running")
    await page.reload()
    await expect(page.locator("#working")).to_be_visible()
    desk.release()
    await expect(page.locator("#messages > li:not(.aside)")).to_have_text(
        ["ship", "One moment.", "That is all for now."]
    )
    await expect(page.locator("#messages .call")).to_contain_text("ship Succeeded")
    assert desk.ledger == [("shipping",), ("shipped",)]


async def test_markup_in_any_field_stays_text_and_every_page_fits_a_phone(
    page, serve, tmp_path, tokens, agent
):
    site = await serve([desks.build(tmp_path, MARKUP), agent], banner=MARKUP, samples=[MARKUP])
    site.tokens["reviewer"] = tokens.add(MARKUP, "reviewer")
    await page.set_viewport_size({"width": 360, "height": 700})
    for word in ("refund", "lookup", "say", "email"):
        await site.send(
            f"{word} {MARKUP}", agent=MARKUP, user=MARKUP, conversation=MARKUP, message_id=word + MARKUP
        )

    async def check(*places):
        for place in places:
            await expect(page.locator(place).first).to_contain_text(MARKUP)
        assert await page.locator("img, #injected").count() == 0
        assert await page.evaluate("() => document.documentElement.scrollWidth") == 360

    await sign_in(page, site, "reviewer")
    await check(
        ".banner",
        ".who",
        "article .meta",
        "article.approval h2",
        ".fields",
        ".dialogue",
        "article.review .cause",
    )
    await expect(page.locator("article.approval [name=argument-2]")).to_have_value(MARKUP)
    await page.get_by_role("link", name="List").click()
    await check(".inbox-row .customer", ".inbox-row .flag")
    await page.get_by_label("All", exact=True).check()
    await page.get_by_role("button", name="Deny…").click()
    await page.wait_for_url("**/several?*")
    await check(".inbox-row .title")
    await page.goto(site.url)
    await page.get_by_text("Deny", exact=True).click()
    await page.get_by_label("Reason").fill(MARKUP)
    await page.keyboard.press("Enter")
    await check("#recent")
    await page.locator("#recent a").click()
    await check(".verdict-box .reason", ".verdict-box .speaker")
    await page.get_by_role("link", name="Open the timeline").click()
    await check("h1", ".heading .meta", ".bubble", ".call .fields", ".cause", ".asked", ".decided .text")
    await page.get_by_role("link", name="Conversations").click()
    await page.get_by_role("searchbox").fill(MARKUP)
    await page.keyboard.press("Enter")
    await page.wait_for_url("**/conversations?q=*")
    await check("td.user", "td.opening", "select[name=agent]")
    await page.get_by_role("link", name="Overview").click()
    await check("select[name=agent]")
    await page.locator("#spend a").first.click()
    await check("td.opening")
    await page.goto(f"{site.url}/decisions")
    await check("#days a", "#decisions .fate", "select[name=reviewer]")
    await page.goto(f"{site.url}/runs")
    await check("td.opening", "td.user")
    await page.goto(f"{site.url}/calls?outcome=failed")
    await check("td.user", "td .cause")
    await page.goto(f"{site.url}/overview?agent=<b id=injected>")
    await expect(page.get_by_role("alert")).to_contain_text("<b id=injected>")

    await sign_in(page, site, "application")
    await page.get_by_label("As user").fill(MARKUP)
    await page.keyboard.press("Enter")
    await check("#intro p", "[data-sample]")
    await say(page, f"say {MARKUP}")
    await check("#messages .assistant", "#line-1", "#line-2")

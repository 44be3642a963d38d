"""Finding a conversation, reading it, and the figures about it."""

import time

import pytest
from playwright.async_api import expect

from tests.server import desk as desks
from tests.server.browser.using import ask_refund, fits, sign_in


@pytest.mark.parametrize(("size", "database"), [("desk", "sqlite_db"), ("phone", "postgres_db")])
async def test_a_conversation_is_found_read_and_erased(
    new_page, serve, tmp_path, request, size, database, monkeypatch
):
    agent = desks.build(tmp_path, db=request.getfixturevalue(database))
    site, page = await serve(agent), await new_page(size, timezone_id="Asia/Tokyo")
    mine = {"user": "Erika-7", "conversation": "c"}
    with monkeypatch.context() as patch:
        now = time.time
        patch.setattr(time, "time", lambda: now() - 3 * 86_400)
        await site.send("The lamp I’ve got\nis broken. Write to erika@example.org", **mine)
    ids = [await ask_refund(site, note, **mine) for note in ("the shade", "the bulb")]
    await site.reviewer.post(f"/v1/approvals/{ids[0]}/deny")
    await site.send("Thanks", **mine)
    await site.send("Another lamp")
    await sign_in(page, site)

    async def search(words):
        await page.goto(f"{site.url}/conversations")
        await page.get_by_role("searchbox").fill(words)
        await page.keyboard.press("Enter")
        await page.wait_for_url("**/conversations?q=*")

    await search("broken lamp")
    await expect(page.locator("mark")).to_have_text(["lamp", "broken"])
    await search("ERIKA@example.org")
    await expect(page.locator("mark")).to_contain_text(["(hidden email)"])
    await expect(page.locator("tbody .badge")).to_have_text(["Pending approval"])
    assert await fits(page)

    story = await page.context.new_page()
    await story.goto(f"{site.url}/timeline?conversation=c")
    await expect(story.locator("li.day").first).to_contain_text("(JST)")
    assert await story.locator("li.day").count() >= 2
    await expect(story.locator(".message > time").first).to_be_visible()
    await expect(story.locator(".decided")).to_contain_text("Denied by rita refund Refund: the shade")
    await expect(story.locator(".turn .badge")).to_have_text(["Denied", "Pending approval"])
    inbox = await page.context.new_page()
    await inbox.goto(site.url)
    await expect(inbox.locator("article")).to_contain_text("Erika-7")

    agent.journal.erase(user="Erika-7", force=True)
    await expect(story.locator("#notice")).to_contain_text("There is no conversation")
    await expect(inbox.locator("article h2")).to_have_text("This conversation has been erased")
    await expect(page.locator("#results")).to_contain_text("No conversation matches")
    for tab in (page, story, inbox):
        left = await tab.locator("main").inner_html()
        assert not any(trace in left for trace in ("Erika-7", "bulb", "broken"))


async def test_a_figure_leads_to_the_calls_behind_it(sized_page, site):
    page = sized_page
    await site.send("lookup the lamp", conversation="c")
    await sign_in(page, site)
    await page.get_by_role("link", name="Overview").click()
    await page.get_by_label("From", exact=True).fill("2024-01-01")
    await page.get_by_role("button", name="Show").click()
    await expect(page.locator("figcaption").first).to_contain_text("days to a bar")
    assert await fits(page)
    await page.locator("#errors").get_by_role("link", name="refuse").click()
    await expect(page.locator("#tally")).to_have_text("1 call")
    assert await fits(page)
    await page.get_by_role("link", name="refuse").click()
    await expect(page.locator(".call:target")).to_contain_text("refuse Error")

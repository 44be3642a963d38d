"""An open tab never outlives its session."""

import pytest
from playwright.async_api import expect

from tests.server.browser.using import ask_refund, button, sign_in


@pytest.mark.long
async def test_every_tab_is_emptied_for_good_when_its_session_ends(page, site, tokens):
    await ask_refund(site, "the lamp", conversation="c")
    await sign_in(page, site)
    await page.get_by_text("Deny", exact=True).click()
    await page.get_by_label("Reason").fill("Private words")
    overview, other = await page.context.new_page(), await page.context.new_page()
    await overview.goto(f"{site.url}/overview")
    await other.goto(f"{site.url}/conversations")

    async def is_emptied(tab):
        await expect(tab.get_by_role("heading")).to_have_text(["Signed out"])
        left = await tab.content() + await tab.evaluate("() => JSON.stringify(sessionStorage)")
        return not any(trace in left for trace in ("cust-1", "the lamp", "Private words", ">rita<", ">omar<"))

    await button(other, "Sign out").click()
    await other.wait_for_url("**/sign-in")
    assert await is_emptied(page) and await is_emptied(overview)
    await other.go_back()
    await expect(other.get_by_label("Token")).to_be_visible()

    await sign_in(other, site)
    await overview.get_by_role("link", name="Sign in again").click()
    await expect(overview.locator(".who")).to_contain_text("rita")
    site.tokens["reviewer"] = tokens.add("omar", "reviewer")
    await sign_in(other, site)
    assert await is_emptied(overview) and await is_emptied(page)
    tokens.revoke("omar")
    assert await is_emptied(other)

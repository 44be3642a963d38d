"""What a person does in the console."""

from playwright.async_api import expect


async def sign_in(page, site, role="reviewer"):
    await page.goto(f"{site.url}/sign-in#{site.tokens[role]}")
    await expect(page.get_by_role("button", name="Sign out")).to_be_visible()
    assert "trl_" not in page.url


async def say(page, message):
    await page.get_by_label("Message").fill(message)
    await page.keyboard.press("Enter")


async def ask_refund(site, note, **fields):
    """Returns the id of its approval."""
    return (await site.send(f"refund {note}", **fields))["approvals"][-1]["id"]


def button(place, name):
    return place.get_by_role("button", name=name, exact=True)


async def fits(page):
    """The page is no wider than the screen, and no text in a row runs over its neighbour."""
    width = await page.evaluate("() => document.documentElement.scrollWidth")
    cells = page.locator(".list td:not(.user), .inbox-row .customer .muted")
    spilt = await cells.evaluate_all("all => all.filter(it => it.scrollWidth > it.clientWidth + 1).length")
    return width <= page.viewport_size["width"] and not spilt

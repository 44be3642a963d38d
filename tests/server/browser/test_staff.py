"""Handovers, deliveries, and work that outlasts a run."""

from playwright.async_api import expect

from tests.agents import eventually
from tests.server import desk as desks
from tests.server.browser.using import button, fits, sign_in
from toolrail import Agent, Deferred, hand_over, tool
from toolrail.runtime import deliveries
from toolrail.testing import Call, FakeClaude


def script(request):
    text = request["messages"][-1]["content"][-1].get("text", "")
    return {
        "A person, please": Call("hand_over", {"reason": "They are upset"}),
        "export": Call("export", {}),
        "My money back": Call("billing", {"message": "refund the lamp"}),
    }.get(text, "Noted.")


async def test_staff_take_over_reply_and_hand_back(sized_page, serve, tmp_path, monkeypatch):
    page, heard, is_down = sized_page, [], True
    monkeypatch.setattr(deliveries, "_pause", lambda attempts, error: None)

    def phone(delivery):
        if is_down and delivery.text == "I am here":
            raise ConnectionError("The line is dead")
        heard.append(delivery.text)

    site = await serve(desks.build(tmp_path, script=script, tools=[hand_over], deliver=[phone]))
    await site.send("A person, please", conversation="c")
    await sign_in(page, site)
    await page.get_by_role("link", name="1 with staff").click()
    await expect(page.locator("tbody tr")).to_contain_text("They are upset cust-1 Unanswered nobody yet")
    assert await fits(page)
    await page.get_by_role("link", name="A person, please").click()
    await button(page, "Take over").click()
    await expect(page.locator("#holder")).to_contain_text("You have this conversation")
    await expect(page.locator("#reason")).to_contain_text("They are upset")
    await page.get_by_label("Reply").fill("I am here")
    await site.send("Write to erika@example.org", conversation="c")
    await expect(page.locator("#messages .user").last).to_contain_text("Write to erika@example.org")
    await button(page, "Send").click()
    await expect(page.locator("#messages .staff")).to_contain_text("I am here")
    await expect(page.get_by_label("Reply")).to_have_value("")
    assert await fits(page)

    await page.locator("#undelivered").get_by_role("link").click()
    await expect(page.locator("tbody tr")).to_contain_text("The line is dead")
    assert await fits(page)
    is_down = False
    await button(page, "Send again").click()
    await eventually(lambda: "I am here" in heard)

    await page.goto(f"{site.url}/handover?conversation=c")
    await button(page, "Hand back").click()
    await expect(page.locator("#holder")).to_contain_text("Claude has this conversation")
    await expect(page.locator("main")).not_to_contain_text("erika@example.org")
    await page.get_by_role("link", name="Open the timeline").click()
    told = ["Claude handed over to staff They are upset", "Taken over by rita", "Handed back by rita"]
    await expect(page.locator(".handover")).to_contain_text(told)
    await expect(page.locator(".message").last).to_contain_text("Staff: rita I am here")


async def test_a_childs_approval_a_deferred_call_and_a_compaction_are_shown(page, serve, tmp_path, desk):
    @tool(effect="write")
    def export() -> Deferred:
        """Takes long."""
        return Deferred("It has started.", timeout=3600)

    billing = Agent("billing", tools=[desks.refund], client=FakeClaude(desks.answer).client())
    agent = desks.build(tmp_path, script=script, tools=[export, billing.as_tool("Pays.")])
    site = await serve(agent)
    for text in ("export", "My money back", "Hurry up"):
        await site.send(text, conversation="c")
    await agent.notify("c", {"parcel": "found"})
    await agent.compact("c")
    await sign_in(page, site)
    await expect(page.locator("#tally")).to_contain_text("1 waiting · 2 deferred calls")
    card = page.locator("article")
    await expect(card).to_contain_text("asked by the agent billing")
    await expect(card.locator(".since")).to_contain_text(["Hurry up"])
    await card.get_by_text("Edit", exact=True).click()
    await card.get_by_label("amount").fill("1,5")
    await page.keyboard.press("Enter")
    await expect(card.get_by_role("alert")).to_contain_text("write a number")

    await page.get_by_role("link", name="Conversations").click()
    await expect(page.locator("tbody .badge")).to_have_text(["Pending approval"])
    await page.get_by_role("link", name="export").click()
    await expect(page.locator(".deferred").first).to_contain_text("The result will come later export")
    await expect(page.locator(".notified")).to_contain_text('{"parcel": "found"}')
    await expect(page.locator(".compacted").last).to_contain_text("the application asked for it")
    await page.get_by_role("link", name="Open its timeline").click()
    await expect(page.locator(".message")).to_contain_text("The calling agent refund the lamp")
    await page.get_by_role("link", name="Open the timeline of the one that called it").click()
    await expect(page.locator("#about")).to_contain_text("support c ")

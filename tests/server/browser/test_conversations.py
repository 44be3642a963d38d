"""Two reviewers and a customer in one conversation, and what each of them is shown."""

import base64
import time

from playwright.async_api import expect

from tests.pictures import picture
from tests.server import counter
from tests.server import desk as desks
from tests.server.browser.using import ask_refund, button, fits, say, sign_in
from toolrail import Document, Image
from toolrail.server.console import sessions
from toolrail.testing import FakeClaude, Fault

PHONE = "+49 30 901820"


async def shows_photo(page):
    await page.locator("main img").scroll_into_view_if_needed()
    await expect(page.locator("main img")).to_have_js_property("naturalWidth", 8)


async def test_two_reviewers_share_a_conversation_and_claude_answers_what_they_leave(
    new_page, size, serve, tokens, tmp_path
):
    claude = FakeClaude(lambda it: "What a pity." if "It broke" in str(it) else counter.answer(it))
    agent = counter.build(tmp_path, client=claude.client())
    site = await serve(agent)
    for text in (f"lookup {PHONE}", f"ask refund for {PHONE}", "export", f"human Call {PHONE}"):
        await site.send(text, conversation="c")
    rita, noor, customer = [await new_page(size) for _ in range(3)]
    await sign_in(rita, site)
    await noor.goto(f"{site.url}/sign-in#{tokens.add('noor', 'reviewer')}")
    await noor.get_by_role("link", name="Handovers").click()
    await expect(noor.locator("tbody .muted").first).to_have_text(f"Call {PHONE}")
    await noor.get_by_role("link", name="human Call").click()
    await expect(noor.locator("#holder")).to_contain_text("Nobody has taken")
    await noor.route("**/handover?*", lambda route: route.abort())  # her page goes stale

    await rita.goto(f"{site.url}/handover?conversation=c")
    await expect(rita.locator("#reason")).to_contain_text(PHONE)
    await expect(rita.locator("#open-calls")).to_contain_text(f"Refund: for {PHONE}")
    await expect(rita.locator("#open-calls")).to_contain_text("Deferred Export")
    assert PHONE in await rita.locator(".call").first.text_content()
    assert "[PHONE" not in await rita.locator("main").text_content()
    for page, reply in [(rita, "You get a new one."), (noor, "We cannot help.")]:
        await page.get_by_label("Reply").fill(reply)
        await button(page, "Send").click()
        await expect(page.locator("#messages .staff")).to_contain_text(["You get a new one."])
    await expect(rita.locator("#holder")).to_contain_text("You have this conversation")
    await expect(rita.locator("#holder")).to_be_in_viewport()
    await expect(noor.get_by_role("alert")).to_contain_text("We cannot help.")
    await expect(noor.locator("#holder")).to_contain_text("rita has this conversation")
    await expect(button(noor, "Hand back")).to_have_count(0)

    await noor.unroute("**/handover?*")
    await noor.get_by_text("Take it from them").click()
    await button(noor, "Take over from rita").click()
    await expect(noor.get_by_label("Reply")).to_have_value("We cannot help.")
    await expect(rita.locator("#holder")).to_contain_text("noor has this conversation")
    await expect(rita.get_by_label("Reply")).to_have_count(0)

    await sign_in(customer, site, "application")
    await customer.goto(f"{site.url}/chat?user=cust-1&conversation=c")
    photo = {"name": "lamp.png", "mimeType": "image/png", "buffer": picture()}
    await customer.get_by_label("Attach").set_input_files(photo)
    await say(customer, "It broke")
    for page in (customer, noor):
        await shows_photo(page)
        assert await fits(page)
    await rita.get_by_role("link", name="Decide in the inbox").click()
    await shows_photo(rita)
    await button(noor, "Hand back").click()
    await expect(customer.locator("#messages .assistant").last).to_have_text("What a pity.")
    assert [it["type"] for it in claude.requests[-1]["messages"][-1]["content"][-2:]] == ["image", "text"]
    await noor.get_by_role("link", name="Open the timeline").click()
    await shows_photo(noor)


async def test_an_attachment_is_only_for_its_readers_and_never_runs(site, agent):
    page = b"%PDF-<script>alert(1)</script>"
    source = {"type": "base64", "media_type": "text/html", "data": base64.b64encode(page).decode()}
    files = [
        Image(picture(), "image/png"),
        Document(page, "application/pdf"),
        {"type": "document", "source": source},
    ]
    await agent.run("Hello", user="kim", conversation="c")
    await agent.take_over("c", by="rita")
    await agent.run(files, user="kim", conversation="c", message_id="m")
    (reviewer, _), (application, _) = await site.signed_in("reviewer"), await site.signed_in("application")

    async def get(client, number=1, **query):
        return await client.get(
            "/attachment", params={"conversation": "c", "message": "m", "number": number, **query}
        )

    served = [(await get(reviewer, number)).headers for number in (1, 2, 3)]
    assert [
        (it["content-type"], it["content-disposition"], it["x-content-type-options"]) for it in served
    ] == [
        ("image/png", 'inline; filename="attachment-1.png"', "nosniff"),
        ("application/octet-stream", 'attachment; filename="attachment-2.pdf"', "nosniff"),
        ("application/octet-stream", 'attachment; filename="attachment-3.bin"', "nosniff"),
    ]
    asked = [get(application, user="kim"), get(application, user="lee"), get(site.client()), get(reviewer, 4)]
    assert [(await it).status_code for it in asked] == [200, 403, 401, 404]
    agent.journal.erase(user="kim", force=True)
    assert (await get(reviewer)).status_code == 404


async def test_the_chat_tells_the_truth_after_each_kind_of_failure(sized_page, serve, tmp_path, desk):
    page, faults = sized_page, []

    def script(request):
        last = request["messages"][-1]["content"][-1]
        if "shipped" in str(last):
            return Fault.status(400, message="messages.2.content.0: No good")
        return faults.pop() if faults else counter.answer({"messages": [{"content": [last]}]})

    agent = counter.build(tmp_path, script=script, tools=[desks.ship, counter.redirect], compact=False)
    site = await serve(agent)
    await sign_in(page, site, "application")
    desk.release()
    await say(page, "ship")
    await expect(page.locator("#messages .notice")).to_contain_text(["has been done", "carried out"])
    await expect(page.locator("#messages .call")).to_contain_text("Succeeded")
    await expect(page.locator("#messages .user")).to_have_text(["ship"])

    await page.context.set_offline(True)
    await say(page, "say One")
    await expect(page.locator("#sending li")).to_contain_text("may not have arrived")
    await page.context.set_offline(False)
    await page.reload()
    faults.append(Fault.status(401))
    await button(page, "Send again").click()
    await button(page, "Try again").click()
    await expect(page.locator("#messages .assistant").last).to_have_text("One")

    faults.append(Fault.status(401))
    await say(page, f"say Two, on {PHONE}")
    await expect(button(page, "Try again")).to_be_visible()
    await say(page, "hello?")
    await button(page, "Send again").click()
    await expect(page.locator("#messages .assistant").last).to_contain_text("Two")
    await expect(page.locator("#messages .user")).to_contain_text(["ship", "One", "hello?", "Two"])
    await expect(page.locator(".unsent")).to_have_count(0)

    await say(page, "redirect home")
    await expect(button(page, "Confirm")).to_be_visible()
    await page.route(
        "**/chat?*",
        lambda route: route.abort() if route.request.resource_type == "fetch" else route.continue_(),
    )
    await expect(page.locator("#connection")).to_contain_text("not being updated")
    await agent.decline(agent.journal.confirmations()[0].id, user=None)
    await button(page, "Confirm").click()
    await expect(page.locator("#stale")).to_contain_text("“Move the parcel to home” was already declined")
    assert desk.ledger == [("shipping",), ("shipped",)] and await fits(page)


async def test_a_long_answer_stays_in_view_and_every_chat_has_its_own_draft(sized_page, site, agent):
    page = sized_page
    for number in range(13):
        await agent.run(f"Chat {number}.", user="kim")
    await sign_in(page, site, "application")
    await page.goto(f"{site.url}/chat?user=kim")
    await say(page, "say " + "\n\n".join(["First", *["So."] * 50, "Last"]))
    await expect(page.locator("#messages .assistant")).to_contain_text("Last")
    await expect(page.locator("#streamed")).to_be_hidden()
    await expect(page.locator("#messages .assistant p").first).to_be_in_viewport()

    await page.get_by_label("Message").fill("A draft")
    await page.get_by_role("link", name="Older").click()
    await page.get_by_role("link", name="Chat 0.").click()
    await expect(page.locator("#messages .user")).to_have_text("Chat 0.")
    await expect(page.get_by_label("Message")).to_have_value("")
    await page.get_by_role("link", name="Newer").click()
    await page.get_by_role("link", name="say First").click()
    await expect(page.get_by_label("Message")).to_have_value("A draft")


async def test_an_edited_refund_is_told_once_with_its_approver_also_from_a_child(sized_page, serve, tmp_path):
    page, site = sized_page, await serve(counter.build(tmp_path))
    own = await ask_refund(site, "the lamp", conversation="c")
    [childs] = [
        it["id"]
        for it in (await site.send("ask refund the bulb", conversation="c"))["approvals"]
        if it["id"] != own
    ]
    for id, note in [(own, "the lamp"), (childs, "the bulb")]:
        await site.reviewer.post(
            f"/v1/approvals/{id}/approve", json={"arguments": {"amount": "7", "note": note}}
        )
    await sign_in(page, site)
    await page.goto(f"{site.url}/timeline?conversation=c")
    await expect(page.locator(".decided")).to_contain_text(["Approved with changes by rita"] * 2)
    paid = page.locator(".call summary", has_text="refund Succeeded")
    await expect(paid).to_have_count(2)
    await expect(paid).to_contain_text(["approved by rita"] * 2)
    await page.get_by_role("link", name="See how it ended").first.click()
    await expect(page.locator(".finished .call:target")).to_contain_text("the lamp")
    assert await fits(page)


async def test_a_confirm_that_comes_after_its_expiry_gets_a_line_in_the_chat(serve, tmp_path, monkeypatch):
    site = await serve(counter.build(tmp_path))
    [asked] = (await site.send("redirect home", conversation="c"))["confirmations"]
    monkeypatch.setattr(sessions, "SESSION_SECONDS", 400 * 86_400)
    client, csrf = await site.signed_in("application")
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 60 * 86_400)
    form = {"csrf": csrf, "id": asked["id"], "answer": "confirmed", "user": "cust-1", "conversation": "c"}
    page = await client.post("/chat/confirm", data=form, follow_redirects=True)
    assert page.status_code == 200 and "has expired" in page.text

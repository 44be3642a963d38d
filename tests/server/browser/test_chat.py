"""The chat page, on good days and bad."""

import asyncio
import base64

from playwright.async_api import expect

from tests.agents import eventually
from tests.server import desk as desks
from tests.server.browser.using import button, fits, say, sign_in
from toolrail import Limits
from toolrail.testing import FakeClaude, Fault, Reply

PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)


def moody(request):
    return {
        "refuse": Reply("", stop_reason="refusal"),
        "cut": Reply("Half a", stop_reason="max_tokens"),
        "outage": Fault.status(401),
        "too large": Fault.status(400, message="messages.0: no good"),
    }.get(request["messages"][-1]["content"][-1].get("text")) or desks.answer(request)


async def test_a_run_that_stops_short_says_why_and_an_error_goes_after_recovery(page, serve, tmp_path):
    poor = desks.build(tmp_path, "poor", limits=Limits(usd=0.000001))
    site = await serve([desks.build(tmp_path, script=moody), poor])
    await sign_in(page, site, "application")
    for message, notice in {"refuse": "Claude refused to answer", "cut": "cut short"}.items():
        await say(page, message)
        await expect(page.locator("#messages .notice").last).to_contain_text(notice)
    await say(page, "too large")
    await expect(page.locator("#messages .user").last).to_contain_text("too large Withdrawn")
    await say(page, "outage")
    await expect(page.locator("#failure")).to_contain_text("API key")
    await say(page, "say Back again")
    await expect(page.locator("#messages .assistant").last).to_have_text("Back again")
    await expect(page.locator("#failure")).to_have_count(0)

    await page.get_by_label("Agent").select_option("poor")
    await page.get_by_label("As user").fill("kim")
    await say(page, "Hello")
    await expect(page.locator("#messages > li")).to_contain_text(["Hello Withdrawn", "limit of spending"])
    assert [(it.agent, it.user) for it in poor.journal.conversations()] == [
        ("poor", "kim"),
        ("support", None),
    ]
    await page.locator("#chats").get_by_role("link", name="refuse").click()
    await expect(page.locator("#messages .assistant").last).to_have_text("Back again")


async def test_a_bad_network_loses_no_message_and_freezes_nothing(page, site, agent):
    release = asyncio.Event()

    async def network(route):
        sent = route.request.post_data or ""
        if "lost" in sent:
            await release.wait()
            await route.fetch()
        await (route.abort() if "lost" in sent or "offline" in sent else route.continue_())

    await sign_in(page, site, "application")
    await page.route("**/chat", network)
    await say(page, "lost")
    await page.keyboard.type("say next")
    await expect(page.locator("#sending li")).to_contain_text("lost Sending…")
    release.set()
    await expect(page.locator("#messages .user")).to_have_text(["lost"])
    await expect(page.get_by_label("Message")).to_have_value("say next")
    await page.keyboard.press("Enter")
    await say(page, "offline")
    await expect(page.locator("#sending li")).to_contain_text(["may not have arrived"])
    await page.unroute("**/chat")
    await button(page, "Send again").click()
    await expect(page.locator("#messages .user")).to_have_text(["lost", "say next", "offline"])

    # From here on, each stream begins a reply and then stays silent for ever.
    await page.evaluate("""() => {
        const real = fetch, text = new TextEncoder().encode('data: {"kind":"text","text":"Stuck"}\\n\\n');
        window.fetch = async (url, options) => {
            const response = await real(url, options);
            if (options.method !== "POST") return response;
            return new Response(new ReadableStream({start: (stream) => stream.enqueue(text)}));
        };
    }""")
    await say(page, "say Whole")
    await expect(page.locator("#messages .assistant").last).to_have_text("Whole")
    await expect(page.locator("#streamed")).to_be_hidden()
    await expect(page.locator("#sending li")).to_have_count(0)


async def test_samples_markdown_attachments_and_a_confirmation(sized_page, serve, tmp_path, desk):
    page, claude, loaded = sized_page, FakeClaude(desks.answer), []
    tools = [desks.refund.replace(approval=False, confirm=True)]
    agent = desks.build(tmp_path, client=claude.client(), tools=tools)
    site = await serve(agent, chat_as="cust-1", banner="The model is scripted.", samples=["refund the lamp"])
    page.on("request", lambda request: loaded.append(request.url))
    await sign_in(page, site)
    await page.get_by_role("link", name="Chat").click()
    await expect(page.get_by_role("note")).to_have_text("The model is scripted.")
    await button(page, "refund the lamp").click()
    await page.get_by_label("Attach").set_input_files(
        {"name": "a.png", "mimeType": "image/png", "buffer": PIXEL}
    )
    await button(page, "Send").click()
    await expect(page.locator(".confirmation")).to_contain_text("Please confirm: Refund: the lamp")
    await expect(page.locator("#messages .user")).to_have_text("refund the lamp")
    assert "image/png" in str(claude.requests[0]) and desk.ledger == []
    assert "Nothing is waiting" in await (await page.request.get(site.url)).text()
    await button(page, "Confirm").click()
    await expect(page.locator("#messages .call")).to_contain_text("refund Succeeded")
    assert await eventually(lambda: desk.ledger) == [("refund", "cust-1", "12.50", "the lamp", 1)]

    image, table = "![x](http://127.0.0.1:9/pixel.png)", "| a | b |\n|--:|---|\n| 1 | 2 |"
    await say(page, f"say **Bold** {image} [bad](javascript:alert(1))\n\n{table}")
    await expect(page.locator("#messages strong")).to_have_text("Bold")
    await expect(page.locator("#messages td")).to_have_text(["1", "2"])
    assert await page.locator(".markdown img, a[href^=javascript]").count() == 0 and await fits(page)
    assert all(url.startswith((site.url, "data:")) for url in loaded)

"""The console in real Chromium. A test that takes `sized_page` runs on a phone and at a desk."""

import shutil

import pytest
from playwright.async_api import async_playwright, expect

SIZES = {
    "desk": {"viewport": {"width": 1280, "height": 900}},
    "phone": {"viewport": {"width": 360, "height": 700}, "has_touch": True, "is_mobile": True},
}

expect.set_options(timeout=45_000)


@pytest.fixture
async def browser(unavailable):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        unavailable("chromium is not on PATH")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=chromium, args=["--disable-gpu", "--disable-quic"]
        )
        yield browser
        await browser.close()


@pytest.fixture
async def new_page(browser):
    """Opens a page with cookies of its own. A script error or a breach of the policy fails the test."""
    faults = []

    async def open_page(size="desk", **options):
        context = await browser.new_context(**SIZES[size], **options)
        context.set_default_timeout(45_000)
        context.on("weberror", lambda error: faults.append(error.error))
        context.on(
            "console", lambda line: "Content Security Policy" in line.text and faults.append(line.text)
        )
        return await context.new_page()

    yield open_page
    assert faults == []


@pytest.fixture
async def page(new_page):
    return await new_page()


# The other tests run at a desk anyway.
@pytest.fixture(params=[pytest.param("desk", marks=pytest.mark.long), "phone"])
def size(request):
    return request.param


@pytest.fixture
async def sized_page(new_page, size):
    return await new_page(size)

"""Signing in through a provider on loopback, which answers with whatever claims it is given."""

import os
import re
import socket
import subprocess
import time

import httpx2
import pytest
from playwright.async_api import expect

from tests.agents import eventually
from tests.server import desk as desks
from tests.server.browser.using import ask_refund, button
from toolrail import SetupError
from toolrail.server import create_app, oidc

LEA = {"email": "Lea@example.org", "email_verified": True}


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setenv(oidc.CLIENT_ID, "console")
    monkeypatch.setenv(oidc.CLIENT_SECRET, "made-up")


@pytest.fixture
async def provider(unavailable):
    if not (program := os.environ.get("TOOLRAIL_TEST_OIDC")):
        unavailable("TOOLRAIL_TEST_OIDC does not name the program oidc-provider-mock")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def is_up():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([program, "--port", str(port), "--require-nonce", "true"]) as process:
        try:
            await eventually(is_up)
            # By another name than the console's, so that the browser takes it for another site.
            async with httpx2.AsyncClient(base_url=f"http://localhost:{port}", trust_env=False) as client:
                yield client
        finally:
            process.kill()


async def test_only_a_listed_and_verified_email_gets_in(
    serve, agent, tokens, provider, page, tmp_path, caplog, monkeypatch
):
    site = await serve([agent, desks.build(tmp_path, "quarry")], oidc=str(provider.base_url))
    tokens.add("lea@example.org", "reviewer", agents=["support"], expires="1h", sso=True)
    tokens.add("max@example.org", "reviewer")
    await ask_refund(site, "the lamp", agent="support")
    await ask_refund(site, "the gravel", agent="quarry")
    await page.route(re.compile("^https:"), lambda route: route.abort())  # the provider's style sheet

    async def sign_in(claims, changed=None):
        await provider.put("/users/someone", json=claims)
        await page.goto(f"{site.url}/?order=newest")
        await page.get_by_role("link", name="Use single sign-on").click()
        await page.wait_for_url("**code_challenge_method=S256*")
        if changed:
            await page.goto(page.url.replace(f"{changed}=", f"{changed}=0"))
        await page.get_by_placeholder("sub").fill("someone")
        await button(page, "Authorize").click()

    for claims, changed, told, logged in [
        (LEA, "state", "did not begin here", ""),
        (LEA, "nonce", "was refused", "'nonce'"),
        (LEA | {"aud": "another"}, None, "was refused", "'aud'"),
        (LEA | {"iss": "http://localhost/another"}, None, "was refused", "'iss'"),
        (LEA | {"email_verified": False}, None, "has not verified", ""),
        ({"email": LEA["email"]}, None, "has not verified", ""),
        (LEA | {"email": "eve@example.org"}, None, "eve@example.org has no access", ""),
        (LEA | {"email": "max@example.org"}, None, "max@example.org has no access", ""),
    ]:
        caplog.clear()
        await sign_in(claims, changed)
        await expect(page.get_by_role("alert")).to_contain_text(told)
        assert logged in caplog.text
        assert (await page.request.get(f"{site.url}/session")).status == 401

    await sign_in(LEA)
    await expect(page.locator(".who")).to_contain_text("lea@example.org")
    assert page.url == f"{site.url}/?order=newest"
    assert "the lamp" in await page.content() and "the gravel" not in await page.content()

    with monkeypatch.context() as later:
        later.setattr(time, "time", lambda now=time.time: now() + 3600)
        assert (await page.request.get(f"{site.url}/session")).status == 401
    tokens.revoke("lea@example.org")
    assert (await page.request.get(f"{site.url}/session")).status == 401


async def test_tokens_work_while_the_provider_is_down(serve, agent):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        site = await serve(agent, oidc=f"http://127.0.0.1:{deaf.getsockname()[1]}")
        response = await site.client().get("/sign-in/provider")
    assert response.status_code == 503 and 'name="token"' in response.text
    assert await site.signed_in("reviewer")


def test_a_provider_needs_tls_and_a_registered_client(agent, monkeypatch):
    with pytest.raises(SetupError, match="an https address"):
        create_app(agent, oidc="http://id.example")
    monkeypatch.delenv(oidc.CLIENT_SECRET)
    with pytest.raises(SetupError, match=oidc.CLIENT_SECRET):
        create_app(agent, oidc="https://id.example")

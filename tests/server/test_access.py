import re
import time

import httpx2
import pytest

from tests.server import desk as desks
from tests.server.serving import error_of
from toolrail.server import api, console
from toolrail.server.console import sessions

OPEN = {"GET /healthz", "HEAD /healthz", "GET /sign-in", "POST /sign-in"}
EITHER = {"GET /v1/openapi.json", "POST /sign-out", "GET /session"}
APPLICATIONS = {
    "POST /v1/messages",
    "GET /v1/conversations/x",
    "GET /chat",
    "POST /chat",
    "POST /chat/confirm",
}
"""Any route that is not listed must be a reviewer's."""
APPLICATIONS |= {f"POST /v1/confirmations/x/{answer}" for answer in ("confirm", "decline")}
APPLICATIONS |= {"POST /v1/conversations/x/notify", "POST /v1/calls/x/complete", "POST /v1/ag-ui/tickets"}


def routes():
    routers = (api.for_anyone, api.for_applications, api.for_reviewers, *console.ROUTERS)
    found = {
        f"{method} {re.sub('{.*?}', 'x', route.path)}"
        for router in routers
        for route in router.routes
        for method in route.methods
    }
    assert found > OPEN | EITHER | APPLICATIONS
    return found


async def statuses(client, wanted):
    """The body is broken, to show that nothing is made of it before the token is checked."""
    return {route: (await client.request(*route.split(), content=b"{")).status_code for route in wanted}


async def test_every_route_but_health_and_sign_in_needs_a_token(site):
    guarded = routes() - OPEN
    forged = site.client()
    forged.cookies.update({"toolrail_reviewer": site.tokens["application"], "toolrail_application": "trl_x"})
    for client in (site.client(), site.client("trl_guess"), forged):
        assert await statuses(client, guarded) == dict.fromkeys(guarded, 401)
    assert (await site.client().get("/healthz")).json() == {"status": "ok"}
    assert (await site.client().head("/healthz")).status_code == 200
    for path in ("/docs", "/redoc", "/openapi.json"):
        assert (await site.client().get(path)).status_code == 404


async def test_neither_role_can_use_a_route_of_the_other(site):
    for role, barred in {
        "reviewer": APPLICATIONS,
        "application": routes() - OPEN - EITHER - APPLICATIONS,
    }.items():
        client, _ = await site.signed_in(role)
        client.headers["Authorization"] = f"Bearer {site.tokens[role]}"
        assert await statuses(client, barred) == dict.fromkeys(barred, 403)


async def test_the_api_takes_no_cookie(site):
    client, _ = await site.signed_in("reviewer")
    assert error_of(await client.get("/v1/approvals")) == (401, "unauthenticated")


async def test_revoking_a_token_ends_it_and_its_session_at_once(site, tokens):
    client, _ = await site.signed_in("reviewer")
    type(tokens)(tokens.path).revoke("rita")
    assert (
        (await client.get("/")).status_code == (await site.reviewer.get("/v1/approvals")).status_code == 401
    )


async def test_a_form_needs_its_sessions_secret_and_our_own_origin(site, desk):
    form = {"id": (await site.send("refund broken"))["approvals"][0]["id"], "verdict": "approved"}
    reviewer, csrf = await site.signed_in("reviewer")
    application, other = await site.signed_in("application")
    elsewhere = {"Sec-Fetch-Site": "same-site"}
    for refused in (
        reviewer.post("/decide", data=form),
        reviewer.post("/decide", data={**form, "csrf": other}),
        reviewer.post("/decide", data={**form, "csrf": "é"}),
        reviewer.post("/decide", data={**form, "csrf": csrf}, headers=elsewhere),
        reviewer.post("/sign-out?role=reviewer"),
        application.post("/chat", data={"message": "Hello"}),
        site.client().post("/sign-in", data={"token": site.tokens["reviewer"]}, headers=elsewhere),
    ):
        assert (await refused).status_code == 403
    assert len((await site.reviewer.get("/v1/approvals")).json()["approvals"]) == 1
    await reviewer.post("/sign-out?role=reviewer", data={"csrf": csrf})
    assert (await reviewer.get("/")).status_code == 401


async def test_signing_in_leads_only_to_our_own_pages(site):
    for then, expected in {"/overview?days=7": "/overview?days=7", "//example.org": "/", "/\\x": "/"}.items():
        pasted = f" {site.url}/sign-in#{site.tokens['reviewer']}\r\n"
        response = await site.client().post("/sign-in", data={"token": pasted, "then": then})
        assert response.headers["location"] == expected
        assert (
            "HttpOnly" in response.headers["set-cookie"] and "SameSite=lax" in response.headers["set-cookie"]
        )


async def test_a_reviewer_chats_only_as_the_user_that_the_operator_named(serve, agent):
    site = await serve(agent, chat_as="tester")
    await site.send("Private words", conversation="real")
    client, csrf = await site.signed_in("reviewer")
    form = {"csrf": csrf, "message": "refund broken"}
    for refused in (
        client.post("/chat", data={**form, "user": "cust-1"}),
        client.post("/chat", data={**form, "conversation": "real"}),
        client.get("/chat?conversation=real"),
    ):
        assert (await refused).status_code == 403
    assert (await client.post("/chat", data=form)).status_code == 303
    assert [record.user for record in agent.journal.conversations()] == ["tester", "cust-1"]


async def test_every_response_has_a_strict_policy(site):
    for path in ("/sign-in", "/", "/healthz", "/v1/approvals", "/nothing"):
        headers = (await site.client().get(path)).headers
        policy = headers["content-security-policy"]
        assert (
            "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
        )
        assert (headers["cache-control"], headers["x-content-type-options"]) == ("no-store", "nosniff")


async def test_a_broken_token_file_lets_nobody_in_and_tells_them_nothing(site, tokens, caplog):
    tokens.path.write_text("oops")
    response = await site.reviewer.get("/v1/approvals")
    assert error_of(response) == (500, "setup") and str(tokens.path) not in response.text
    assert f"Line 1 of {tokens.path}" in caplog.text


async def test_a_copied_cookie_is_dead_on_every_host_after_a_sign_out_or_in_time(
    serve, tmp_path, db, monkeypatch
):
    one, other = [await serve(desks.build(tmp_path, db=db)) for _ in range(2)]

    async def copied():
        client, csrf = await one.signed_in("reviewer")
        secret, copy = client.cookies["toolrail_reviewer"], other.client()
        copy.cookies.set("toolrail_reviewer", secret)
        assert (await copy.get("/")).status_code == 200
        assert (await other.client(secret).get("/v1/approvals")).status_code == 401
        return client, csrf, copy

    client, csrf, copy = await copied()
    *_, on_her_phone = await copied()
    await client.post("/sign-out?role=reviewer", data={"csrf": csrf})
    assert (await copy.post("/decide", data={"csrf": csrf})).status_code == 401
    assert (await on_her_phone.get("/session")).status_code == 204
    assert (await on_her_phone.get("/session", headers={"Toolrail-Session": "another"})).status_code == 401
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + sessions.SESSION_SECONDS)
    assert (await on_her_phone.get("/")).status_code == 401


async def test_a_token_is_no_cookie(site):
    client = site.client()
    client.cookies.set("toolrail_reviewer", site.tokens["reviewer"])
    assert (await client.get("/")).status_code == 401


@pytest.mark.parametrize(
    ("url", "headers", "is_secure"),
    [
        ("http://10.0.0.2", {"Origin": "https://support.example"}, True),
        ("http://10.0.0.2", {"X-Forwarded-Proto": "https"}, True),
        ("https://support.example", {}, True),
        ("http://localhost", {"Origin": "http://localhost"}, False),
    ],
)
async def test_a_cookie_is_secure_behind_any_proxy_that_adds_tls(site, url, headers, is_secure):
    async with httpx2.AsyncClient(transport=httpx2.ASGITransport(site.app), base_url=url) as proxy:
        response = await proxy.post("/sign-in", data={"token": site.tokens["reviewer"]}, headers=headers)
    assert ("Secure" in response.headers["set-cookie"]) == is_secure

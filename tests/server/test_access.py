import re
import time
from urllib.parse import parse_qsl

import httpx2
import pytest

from tests.server import counter
from tests.server import desk as desks
from tests.server.serving import error_of
from toolrail import Document
from toolrail.server import console
from toolrail.server.app import API_ROUTERS
from toolrail.server.console import sessions

APPLICATION, REVIEWER, AUDITOR = {"application"}, {"reviewer"}, {"auditor"}
ANY_ROLE = APPLICATION | REVIEWER | AUDITOR
OPEN, TICKET = None, set()

CHAT = "agent={agent}&conversation={conversation}"
HELD = "agent={agent}&conversation={held}"
# Each route, who may use it, and the fields of a request that works. `work_of` gives what stands in braces.
ROUTES = {
    "GET /healthz": (OPEN, ""),
    "HEAD /healthz": (OPEN, ""),
    "GET /v1/openapi.json": (ANY_ROLE, ""),
    "GET /metrics": (AUDITOR, ""),
    "POST /v1/ag-ui": (TICKET, ""),
    "POST /v1/messages": (APPLICATION, CHAT + "&user={user}&message=Hello"),
    "GET /v1/conversations/{id}": (APPLICATION, "id={conversation}&agent={agent}&user={user}"),
    "POST /v1/confirmations/{id}/confirm": (APPLICATION, "id={confirmation}&user={user}"),
    "POST /v1/confirmations/{id}/decline": (APPLICATION, "id={confirmation}&user={user}"),
    "POST /v1/conversations/{id}/notify": (APPLICATION, "id={conversation}&agent={agent}&data=Late"),
    "POST /v1/calls/{id}/complete": (APPLICATION, "id={deferred}&agent={agent}&error=Lost"),
    "POST /v1/ledger": (APPLICATION, "agent={agent}&user={user}&tool=export&arguments=quick"),
    "POST /v1/ag-ui/tickets": (APPLICATION, CHAT + "&user={user}"),
    "GET /v1/approvals": (REVIEWER, CHAT + "&user={user}"),
    "GET /v1/approvals/{id}": (REVIEWER, "id={approval}"),
    "POST /v1/approvals/{id}/approve": (REVIEWER, "id={approval}"),
    "POST /v1/approvals/{id}/deny": (REVIEWER, "id={approval}"),
    "POST /v1/approvals/{id}/resolve": (REVIEWER, "id={review}&happened=true"),
    "GET /v1/handovers": (REVIEWER, HELD),
    "POST /v1/conversations/{id}/take_over": (REVIEWER, "id={held}&agent={agent}"),
    "POST /v1/conversations/{id}/say": (REVIEWER, "id={held}&agent={agent}&text=Hello"),
    "POST /v1/conversations/{id}/hand_back": (REVIEWER, "id={held}&agent={agent}"),
    "GET /v1/pauses": (REVIEWER, ""),
    "POST /v1/pause": (REVIEWER, "agent={agent}&tool=ship"),
    "POST /v1/unpause": (REVIEWER, "agent={agent}&tool=ship"),
    "GET /sign-in": (OPEN, ""),
    "POST /sign-in": (OPEN, ""),
    "GET /sign-in/provider": (OPEN, ""),
    "GET /sign-in/callback": (OPEN, ""),
    "GET /session": (ANY_ROLE, ""),
    "GET /": (REVIEWER, "agent={agent}&q={word}"),
    "GET /approvals/{id}": (REVIEWER, "id={approval}"),
    "POST /decide": (REVIEWER, "id={approval}&verdict=denied"),
    "GET /several": (REVIEWER, "id={approval}&verdict=approved"),
    "POST /several": (REVIEWER, "seen-{approval}=0&verdict=denied"),
    "GET /several/decided": (REVIEWER, "ids={approval}&verdict=denied"),
    "GET /decisions": (REVIEWER, "agent={agent}"),
    "GET /handovers": (REVIEWER, ""),
    "GET /handover": (REVIEWER, HELD),
    "POST /handover": (REVIEWER, HELD + "&step=take_over"),
    "GET /conversations": (REVIEWER, "agent={agent}&q={word}"),
    "GET /timeline": (REVIEWER, CHAT),
    "GET /overview": (REVIEWER | AUDITOR, "agent={agent}"),
    "GET /ledger": (REVIEWER | AUDITOR, "agent={agent}&user={user}"),
    "GET /ledger.csv": (REVIEWER | AUDITOR, "agent={agent}&user={user}"),
    "GET /pauses": (REVIEWER, ""),
    "POST /pauses": (REVIEWER, "agent={agent}&tool=ship"),
    "GET /attachment": (REVIEWER | APPLICATION, CHAT + "&user={user}&message={message}&number=1"),
    "GET /spend": (REVIEWER, "agent={agent}"),
    "GET /runs": (REVIEWER, "agent={agent}"),
    "GET /calls": (REVIEWER, "agent={agent}&user={user}"),
    "GET /deliveries": (REVIEWER, "conversation={conversation}"),
    "POST /deliveries": (REVIEWER, "conversation={conversation}&all=1"),
    "GET /chat": (APPLICATION, CHAT + "&user={user}"),
    "POST /chat": (APPLICATION, CHAT + "&user={user}&message=Hello"),
    "POST /chat/again": (APPLICATION, CHAT + "&user={user}&id={message}"),
    "POST /chat/confirm": (APPLICATION, CHAT + "&user={user}&id={confirmation}&answer=declined"),
    "POST /sign-out": (ANY_ROLE, ""),
}
GUARDED = [route for route, (roles, _) in ROUTES.items() if roles is not OPEN]
# These would start a conversation under a free id, so they cannot hide that an id is taken.
STARTING = {"POST /v1/messages", "POST /v1/ag-ui/tickets", "GET /chat", "POST /chat"}
STARTING |= {"POST /v1/conversations/{id}/notify"}


def test_every_route_is_known_here():
    found = {
        f"{method} {route.path.replace(':path', '')}"
        for router in (*API_ROUTERS, *console.ROUTERS)
        for route in router.routes
        for method in route.methods
    }
    assert found == set(ROUTES), "Give each new route a line in ROUTES."


async def statuses(client, wanted):
    """The body is broken, to show that nothing is made of it before the token is checked."""
    return {
        route: (await client.request(*re.sub("{.*?}", "1", route).split(), content=b"{")).status_code
        for route in wanted
    }


async def holding(site, token, role):
    """A client with the token and a session of it, and the secret that its forms need."""
    site.tokens[role] = token
    client, csrf = await site.signed_in(role)
    client.headers["Authorization"] = f"Bearer {token}"
    return client, csrf


async def work_of(agent):
    """Leaves one of each kind of open work. Whatever is the agent's own is in the answer, or has its name."""
    name = agent.name
    user, word = f"{name}-customer", f"{name}lamp"

    def run(message, conversation):
        ids = {"conversation": f"{name}-{conversation}", "message_id": f"{name}-{conversation}-message"}
        return agent.run([Document(word.encode(), "text/plain"), message], user=user, **ids)

    [approval] = (await run(f"refund {word}", "refund")).approvals
    await run(f"ask refund {word}", "child")
    await run(f"email {word}", "doubt")
    await run(f"human {word}", "held")
    agent.journal.pause(agent=name, tool="ship", by="ops", reason=word)
    [review] = agent.journal.approvals(conversation=f"{name}-doubt")
    return {
        "agent": name,
        "user": user,
        "word": word,
        "conversation": approval.conversation,
        "message": f"{name}-refund-message",
        "held": f"{name}-held",
        "approval": approval.id,
        "call": approval.call_id,
        "review": review.id,
        "confirmation": (await run(f"redirect {word}", "move")).confirmations[0].id,
        "deferred": (await run("export", "export")).calls[0].id,
    }


async def ask(client, csrf, route, work):
    method, path = route.split()
    fields = dict(parse_qsl(ROUTES[route][1].format_map(work)))
    path = re.sub("{(.*?)}", lambda found: fields.pop(found[1]), path)
    if method == "GET":
        return await client.get(path, params=fields, follow_redirects=True)
    if path.startswith("/v1"):
        typed = {"true": True, "quick": {"slowly": False}}
        return await client.post(path, json={name: typed.get(it, it) for name, it in fields.items()})
    return await client.post(path, data={**fields, "csrf": csrf})


def figures_in(response):
    """The numbers that a reader sees, without the times."""
    unseen = r"(?s)<(script|style|time)\b.*?</\1>|<[^>]*>|\btoolrail_\w+_seconds\S* \S+"
    return re.findall(r"\d+", re.sub(unseen, " ", response.text))


@pytest.mark.parametrize("role", sorted(ANY_ROLE))
async def test_a_limited_token_sees_and_changes_nothing_of_another_agent(serve, tokens, tmp_path, desk, role):
    ours, theirs = (counter.build(tmp_path, name) for name in ("harbour", "quarry"))
    own = await work_of(ours)
    site = await serve([theirs, ours])
    client, csrf = await holding(site, tokens.add("lea", role, agents=["harbour"]), role)
    routes = [it for it in GUARDED if role in ROUTES[it][0] and it != "POST /sign-out"]
    lists = [it.split()[1] for it in routes if it.startswith("GET") and "{" not in it]
    before = {path: figures_in(await client.get(path)) for path in lists}

    other = await work_of(theirs)
    calls, conversations = theirs.journal.calls(), theirs.journal.conversations(agents=["quarry"])
    for path in lists:
        response = await client.get(path)
        assert figures_in(response) == before[path], path
        assert [it for it in other.values() if it in response.text] == [], path

    made_up = {name: f"{value[:-1]}z" for name, value in other.items()}
    for route in routes:
        for agent in ("quarry", "harbour", ""):
            response = await ask(client, csrf, route, other | {"agent": agent})
            sent, shown = ROUTES[route][1].format_map(other | {"agent": agent}), response.text
            for _, value in sorted(parse_qsl(sent), key=lambda field: -len(field[1])):
                shown = shown.replace(value, "")  # an answer may repeat the question
            assert [it for it in other.values() if it in shown] == [], route
            if route not in STARTING:
                missing = await ask(client, csrf, route, made_up | {"agent": agent})
                assert response.status_code == missing.status_code, route
    assert theirs.journal.calls() == calls
    assert [it.reason for it in theirs.journal.pauses() if it.agent != "harbour"] == [other["word"]]
    assert theirs.journal.conversations(agents=["quarry"]) == conversations

    for route in routes:
        response = await ask(client, csrf, route, own)
        assert response.status_code in (200, 204, 303, 409), (route, response.text[-500:])


async def test_an_auditor_is_offered_only_pages_that_open(site, tokens):
    await site.send("lookup it")
    client, _ = await holding(site, tokens.add("lea", "auditor"), "auditor")
    paths = set(re.findall(r'href="(/[^"?]*)', (await client.get("/overview")).text))
    assert "/overview" in paths
    assert {it: (await client.get(it)).status_code for it in paths} == dict.fromkeys(paths, 200)


async def test_a_token_for_agents_that_are_not_served_is_told_so(site, tokens):
    token = tokens.add("lea", "reviewer", agents=["suport"])
    for refused in (
        await site.client(token).get("/v1/approvals"),
        await site.client().post("/sign-in", data={"token": token}),
    ):
        assert refused.status_code == 403 and "is served here: suport." in refused.text


async def test_an_expired_token_ends_with_its_session_and_its_tickets(site, tokens, monkeypatch):
    client, _ = await holding(site, tokens.add("kiosk", "application", expires="10min"), "application")
    issued = (await client.post("/v1/ag-ui/tickets", json={"user": "cust-1"})).json()
    run = {"threadId": issued["conversation"], "runId": "r", "messages": []}

    async def answers():
        chat = site.client(issued["ticket"]).post("/v1/ag-ui", json=run)
        return [(await it).status_code for it in (client.get("/v1/openapi.json"), client.get("/chat"), chat)]

    assert await answers() == [200] * 3
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 600)
    assert await answers() == [401] * 3


async def test_every_route_but_health_and_sign_in_needs_a_token(site):
    forged = site.client()
    forged.cookies.update({"toolrail_reviewer": site.tokens["application"], "toolrail_application": "trl_x"})
    for client in (site.client(), site.client("trl_guess"), forged):
        assert await statuses(client, GUARDED) == dict.fromkeys(GUARDED, 401)
    assert (await site.client().get("/healthz")).json() == {"status": "ok"}
    assert (await site.client().head("/healthz")).status_code == 200
    for path in ("/docs", "/redoc", "/openapi.json"):
        assert (await site.client().get(path)).status_code == 404


@pytest.mark.parametrize("role", sorted(ANY_ROLE))
async def test_no_role_can_use_a_route_of_another(site, tokens, role):
    client, _ = await holding(site, tokens.add("lea", role), role)
    barred = [route for route in GUARDED if ROUTES[route][0] and role not in ROUTES[route][0]]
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
    own = {it: it for it in ("/overview?days=7", "/decisions?mine=1", "/runs", "/pauses")}
    for then, expected in {**own, "//example.org": "/", "/\\x": "/"}.items():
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

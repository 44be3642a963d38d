"""Signing in and out, and the check that a form came from one of our pages.

A cookie holds a random secret, and the journal a hash of it. A session lasts until it is signed out, its time
is up, or its token ends. There is a cookie for each role, for someone who holds several tokens.
"""

import asyncio
import contextlib
import hmac
import re
import secrets
import time
from typing import TYPE_CHECKING, Annotated, NamedTuple, get_args
from urllib.parse import quote, unquote

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import RedirectResponse

from toolrail.errors import JournalError
from toolrail.internals import store_of
from toolrail.journal.queries.sessions import StoredSession
from toolrail.journal.store import Store
from toolrail.server import pauses
from toolrail.server.access import REFUSED, Served, grant_of, reading_tokens
from toolrail.server.bodies import read_form
from toolrail.server.console import pages
from toolrail.server.problems import Problem
from toolrail.server.service import Service
from toolrail.server.tokens import Role, digest_of

if TYPE_CHECKING:
    from toolrail.server.oidc import Provider

SESSION_SECONDS = 12 * 3600
ATTEMPT_SECONDS = 600
"""For signing in at the provider."""
MAX_THEN = 1000
"""Of the address to return to from there, which must fit in a cookie."""
MAX_SIGN_IN = 8 * 1024

_CALLBACK = "/sign-in/callback"
_ATTEMPT = "toolrail_attempt"
_HOMES: dict[Role, str] = {"reviewer": "/", "application": "/chat", "auditor": "/overview"}
_OWN_PAGE = re.compile(
    r"/(approvals/[\w-]+|decisions|handovers?|conversations|timeline|overview|runs|calls|spend|deliveries"
    r"|ledger|pauses|chat)?(\?[!-~]*)?",
    re.ASCII,
)

router = APIRouter()


class Session(NamedTuple):
    """Who is signed in to the console."""

    name: str
    role: Role
    csrf: str
    mark: str
    """Names the session in its pages, so that an open tab never goes on under another one."""
    seconds_left: int
    agents: tuple[str, ...] | None


class WrongRole(Problem):
    """Shown with the sign-in form, as the person may hold the other token too."""


async def session_for(request: Request, service: Service, roles: tuple[Role, ...], otherwise: str) -> Session:
    """The first of `roles` that the browser is signed in with. The request then sees its agents."""
    held = await _held(request, service)
    if mark := request.headers.get("toolrail-session"):
        held = {role: session for role, session in held.items() if session.mark == mark}
    if not held:
        raise Problem("unauthenticated", "Sign in to go on.")
    session = next((held[role] for role in roles if role in held), None)
    request.state.toolrail_session = session or next(iter(held.values()))
    if session is None:
        raise WrongRole("forbidden", otherwise)
    service.admit(session.agents)
    if session.role != "application":
        with contextlib.suppress(JournalError):  # the page says so, if it needs the journal
            request.state.toolrail_pauses = await asyncio.to_thread(pauses.in_force, service)
    return session


async def reviewer(request: Request, service: Served) -> Session:
    return await session_for(request, service, ("reviewer",), "This page needs a reviewer token.")


async def reviewer_or_auditor(request: Request, service: Served) -> Session:
    """For a page that only shows figures or the ledger."""
    needed = "This page needs a reviewer's or an auditor's token."
    return await session_for(request, service, ("reviewer", "auditor"), needed)


Reviewer = Annotated[Session, Depends(reviewer)]


async def checked_form(request: Request, service: Service, session: Session) -> dict[str, str]:
    form = await read_form(request, service.options.max_body)
    check_form(request, form, session)
    return form


def check_form(request: Request, form: dict[str, str], session: Session) -> None:
    _check_origin(request)
    if not hmac.compare_digest(form.get("csrf", "").encode(), session.csrf.encode()):
        raise Problem("forbidden", "This form is not from your session. Reload the page, and try again.")


def explain(request: Request, problem: Problem) -> Response:
    if problem.status != 401 and not isinstance(problem, WrongRole):
        return pages.render(request, "problem.html", problem.status, problem=problem)
    return _ask_again(request, problem, pages.here(request))


def own_page(address: str, otherwise: str) -> str:
    """Keeps a form from sending anyone to another site."""
    return address if _OWN_PAGE.fullmatch(address) else otherwise


@router.get("/sign-in")
async def show_sign_in(request: Request) -> Response:
    return pages.render(request, "sign_in.html", notice=None, then="")


@router.post("/sign-in")
async def sign_in(request: Request, service: Served) -> Response:
    _check_origin(request)
    form = await read_form(request, MAX_SIGN_IN)
    token = digest_of(form.get("token", "").rpartition("#")[2].strip())  # the whole link may have been pasted
    then = form.get("then", "")
    try:
        return await _begin(request, service, token, then)
    except Problem as problem:
        return _ask_again(request, problem, then)


@router.get("/sign-in/provider")
async def go_to_provider(request: Request, service: Served, then: str = "") -> Response:
    secret, then = secrets.token_urlsafe(32), own_page(then[:MAX_THEN], "")
    provider = _provider(service)
    try:
        response = RedirectResponse(await provider.address(secret, _callback(request)), 303)
    except Problem as problem:
        return _ask_again(request, problem, then)
    _set_cookie(request, response, _ATTEMPT, f"{secret}.{quote(then, safe='')}", ATTEMPT_SECONDS)
    return response


@router.get(_CALLBACK)
async def return_from_provider(request: Request, service: Served) -> Response:
    secret, _, then = unquote(request.cookies.get(_ATTEMPT, "")).partition(".")
    provider = _provider(service)
    try:
        email = await provider.verified_email(secret, _callback(request), request.query_params)
        with reading_tokens():
            token = service.tokens.digest_for_email(email)
        if token is None:
            raise Problem(
                "unauthenticated", f"{email[:200]} has no access here. Ask whoever runs this service."
            )
        response = await _begin(request, service, token, then)
    except Problem as problem:
        response = _ask_again(request, problem, then)
    _set_cookie(request, response, _ATTEMPT, "", 0)
    return response


@router.get("/session")
async def check_session(request: Request, service: Served) -> Response:
    """A page that has nothing else to ask learns from this that its session has ended."""
    await session_for(request, service, get_args(Role), "")
    return Response(status_code=204)


@router.post("/sign-out")
async def sign_out(request: Request, service: Served) -> Response:
    asked = request.query_params.get("role")
    roles = tuple(role for role in get_args(Role) if role == asked)
    await checked_form(request, service, await session_for(request, service, roles, "Reload the page first."))
    await _end(request, service, *get_args(Role))
    response = pages.redirect(request, "/sign-in")
    for role in get_args(Role):
        response.delete_cookie(_cookie(role), path=pages.link(request, "") or "/")
    return response


async def _begin(request: Request, service: Service, token: str, then: str) -> Response:
    """Starts a session for the token with that hash, and leads to the page that was asked for."""
    if (grant := grant_of(service, token)) is None:
        raise Problem("unauthenticated", REFUSED)
    service.admit(grant.agents)
    await _end(request, service, grant.role)
    secret = secrets.token_urlsafe(32)
    session = StoredSession(digest_of(secret), token, time.time() + SESSION_SECONDS)
    await asyncio.to_thread(_store(service).begin_session, session)
    home = _HOMES[grant.role]
    response = pages.redirect(request, own_page(then, home) if then.startswith(home) else home)
    _set_cookie(request, response, _cookie(grant.role), secret, SESSION_SECONDS)
    return response


def _ask_again(request: Request, problem: Problem, then: str) -> Response:
    return pages.render(request, "sign_in.html", problem.status, notice=problem.message, then=then)


def _provider(service: Service) -> "Provider":
    if service.options.oidc is None:
        raise Problem("not_found", "This service has no single sign-on. It needs --oidc for that.")
    return service.options.oidc


def _callback(request: Request) -> str:
    """A false Host header gains nothing: a provider sends people only to addresses that were registered."""
    scheme = "https" if _came_over_tls(request) else "http"
    return f"{scheme}://{request.url.netloc}{pages.link(request, _CALLBACK)}"


def _set_cookie(request: Request, response: Response, name: str, value: str, seconds: int) -> None:
    response.set_cookie(
        name,
        value,
        max_age=seconds,
        path=pages.link(request, "") or "/",
        secure=_came_over_tls(request),
        httponly=True,
        samesite="lax",
    )


async def _held(request: Request, service: Service) -> dict[Role, Session]:
    """The sessions that the browser's cookies stand for."""
    cookies = {digest_of(it): it for role in get_args(Role) if (it := request.cookies.get(_cookie(role)))}
    held = {}
    for id, token, expires_at in (
        await asyncio.to_thread(_store(service).current_sessions, cookies) if cookies else ()
    ):
        if grant := grant_of(service, token):
            csrf = hmac.new(cookies[id].encode(), b"csrf", "sha256").hexdigest()
            end = min(expires_at, grant.expires.timestamp()) if grant.expires else expires_at
            held[grant.role] = Session(
                grant.name, grant.role, csrf, id[:16], int(end - time.time()), grant.agents
            )
    return held


async def _end(request: Request, service: Service, *roles: Role) -> None:
    if ids := [digest_of(secret) for role in roles if (secret := request.cookies.get(_cookie(role)))]:
        await asyncio.to_thread(_store(service).end_sessions, ids)


def _store(service: Service) -> Store:
    """Agents may have different journals. Hosts that serve the same ones agree on this one."""
    return store_of(service.whole.agents[min(service.whole.agents)])


def _cookie(role: Role) -> str:
    return f"toolrail_{role}"


def _came_over_tls(request: Request) -> bool:
    """Any sign of it counts, whoever sent it: a false one only makes the sender's own cookie stricter."""
    signs = request.scope["scheme"], request.headers.get("origin"), request.headers.get("x-forwarded-proto")
    return any(sign and sign.startswith("https") for sign in signs)


def _check_origin(request: Request) -> None:
    """Also guards the sign-in form, which has no session to tie a secret to."""
    if request.headers.get("sec-fetch-site", "none") not in ("same-origin", "none"):
        raise Problem("forbidden", "This form was sent from another site.")

"""Signing in and out, and the check that a form came from one of our pages.

A cookie holds the token itself, so any host can check it, and revoking the token ends the session.
There is a cookie for each role, for someone who holds both tokens.
"""

import hmac
import re
from typing import Annotated, NamedTuple, get_args

from fastapi import APIRouter, Depends, Request, Response

from toolrail.server.access import Served, holder_of
from toolrail.server.bodies import read_form
from toolrail.server.console import pages
from toolrail.server.problems import Problem
from toolrail.server.service import Service
from toolrail.server.tokens import Role

SESSION_SECONDS = 12 * 3600
MAX_SIGN_IN = 8 * 1024

_HOMES: dict[Role, str] = {"reviewer": "/", "application": "/chat"}
_OWN_PAGE = re.compile(r"/(conversations|timeline|overview|chat)?(\?[!-~]*)?")

router = APIRouter()


class Session(NamedTuple):
    """Who is signed in to the console."""

    name: str
    role: Role
    csrf: str


class WrongRole(Problem):
    """Shown with the sign-in form, as the person may hold the other token too."""


def session_for(request: Request, service: Service, roles: tuple[Role, ...], otherwise: str) -> Session:
    """The first of `roles` that the browser is signed in with."""
    sessions = {}
    for role in get_args(Role):
        token = request.cookies.get(_cookie(role), "")
        if (holder := holder_of(service, token)) and holder.role == role:
            sessions[role] = Session(*holder, hmac.new(token.encode(), b"csrf", "sha256").hexdigest())
    if not sessions:
        raise Problem("unauthenticated", "Sign in to go on.")
    session = next((sessions[role] for role in roles if role in sessions), None)
    request.state.toolrail_session = session or next(iter(sessions.values()))
    if session is None:
        raise WrongRole("forbidden", otherwise)
    return session


async def reviewer(request: Request, service: Served) -> Session:
    return session_for(request, service, ("reviewer",), "This page needs a reviewer token.")


Reviewer = Annotated[Session, Depends(reviewer)]


async def checked_form(request: Request, service: Service, session: Session) -> dict[str, str]:
    _check_origin(request)
    form = await read_form(request, service.options.max_body)
    if not hmac.compare_digest(form.get("csrf", "").encode(), session.csrf.encode()):
        raise Problem("forbidden", "This form is not from your session. Reload the page, and try again.")
    return form


def explain(request: Request, problem: Problem) -> Response:
    if problem.status != 401 and not isinstance(problem, WrongRole):
        return pages.render(request, "problem.html", problem.status, problem=problem)
    here = request.scope["path"].removeprefix(request.scope.get("root_path", ""))
    query = request.scope["query_string"].decode(errors="replace")
    then = f"{here}?{query}" if query else here
    return pages.render(request, "sign_in.html", problem.status, notice=problem.message, then=then)


@router.get("/sign-in")
async def show_sign_in(request: Request) -> Response:
    return pages.render(request, "sign_in.html", notice=None, then="")


@router.post("/sign-in")
async def sign_in(request: Request, service: Served) -> Response:
    _check_origin(request)
    form = await read_form(request, MAX_SIGN_IN)
    token = form.get("token", "").rpartition("#")[2].strip()  # the whole link may have been pasted
    then = form.get("then", "")
    if (holder := holder_of(service, token)) is None:
        notice = "This token is unknown, or has been revoked."
        return pages.render(request, "sign_in.html", 401, notice=notice, then=then)
    allowed = _OWN_PAGE.fullmatch(then) and (holder.role == "reviewer" or then.startswith("/chat"))
    response = pages.redirect(request, then if allowed else _HOMES[holder.role])
    response.set_cookie(
        _cookie(holder.role),
        token,
        max_age=SESSION_SECONDS,
        path=pages.link(request, "") or "/",
        secure=request.scope["scheme"] == "https",
        httponly=True,
        samesite="lax",
    )
    return response


@router.post("/sign-out")
async def sign_out(request: Request, service: Served) -> Response:
    asked = request.query_params.get("role")
    roles = tuple(role for role in get_args(Role) if role == asked)
    await checked_form(request, service, session_for(request, service, roles, "Reload the page first."))
    response = pages.redirect(request, "/sign-in")
    for role in get_args(Role):
        response.delete_cookie(_cookie(role), path=pages.link(request, "") or "/")
    return response


def _cookie(role: Role) -> str:
    return f"toolrail_{role}"


def _check_origin(request: Request) -> None:
    """Also guards the sign-in form, which has no session to tie a secret to."""
    if request.headers.get("sec-fetch-site", "none") not in ("same-origin", "none"):
        raise Problem("forbidden", "This form was sent from another site.")

"""A page to try an agent. Sending is an application's job, so a reviewer may only chat as `chat_as`."""

import asyncio
import base64
import time
from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any, get_args

from fastapi import APIRouter, Depends, Query, Request, Response

from toolrail.agent import Agent
from toolrail.core import receipts
from toolrail.errors import AccessError, ConflictError, NotFoundError
from toolrail.internals import settings_of, store_of
from toolrail.journal.log.codec import new_id
from toolrail.journal.log.decisions import UserDecision
from toolrail.options import check_name
from toolrail.server import bodies
from toolrail.server.access import Served
from toolrail.server.console import pages, sessions
from toolrail.server.console.lines import Receipted, lines, waiting
from toolrail.server.console.sessions import Session
from toolrail.server.feed import Feed
from toolrail.server.problems import Problem, callers_input
from toolrail.server.service import Service
from toolrail.server.tokens import Role
from toolrail.tools import Document, Image
from toolrail.views.lines import all_receipts, state_told
from toolrail.views.messages import Dialogue, dialogue

PREFIX = "console"
"""Of the ids of the conversations that this page starts."""
EARLIER_CHATS = 12
"""So many are listed at a time."""

_NOT_FOR_REVIEWERS = (
    "Chatting needs an application token, so that a reviewer cannot both ask for something and approve it. "
    "To let reviewers chat as one test user, start the service with --chat-as USER."
)

router = APIRouter()


async def _sender(request: Request, service: Served) -> Session:
    roles: tuple[Role, ...] = ("application", "reviewer") if service.options.chat_as else ("application",)
    return await sessions.session_for(request, service, roles, _NOT_FOR_REVIEWERS)


Sender = Annotated[Session, Depends(_sender)]


@router.get("/chat")
async def show_chat(
    request: Request,
    service: Served,
    session: Sender,
    agent: str = "",
    user: str = "",
    conversation: str = "",
    page: Annotated[int, Query(ge=1, le=1000)] = 1,
    stale: str = "",
) -> Response:
    """`page` is of the earlier chats. `stale` is a confirmation whose button was pressed too late."""
    chosen, sender = service.some_agents(agent)[0], _user(service, session, user)
    return await asyncio.to_thread(
        _chat, request, service, session, chosen, sender, conversation or new_id(PREFIX), page, stale
    )


@router.post("/chat")
async def send(request: Request, service: Served, session: Sender) -> Response:
    feed, shown = await _start(request, service, session)
    if request.headers.get("accept") == "text/event-stream":
        return await feed.response(None)
    await feed.accepted()
    return pages.redirect(request, "/chat", **shown)


async def _start(request: Request, service: Service, session: Session) -> tuple[Feed, dict[str, Any]]:
    """Starts the run of a form's message. Returns it, and which chat it is in."""
    async with bodies.with_attachments(request, service.options.max_body, service.uploads) as body:
        form = await asyncio.to_thread(bodies.form_body, body)
        sessions.check_form(request, form, session)
        beside = [value for name, value in form.items() if not name.startswith("attachment-")]
        bodies.check_size(sum(map(len, beside)), service.options.max_body)
        agent, user = service.some_agents(form.get("agent"))[0], _user(service, session, form.get("user", ""))
        # A conversation belongs to one agent and one user, so choosing others starts a new one.
        shown_user = _user(service, session, form["shown_user"]) if "shown_user" in form else user
        is_as_shown = form.get("shown_agent", agent.name) == agent.name and shown_user == user
        conversation = form.get("conversation") if is_as_shown else None
        ids: dict[str, Any] = {"user": user, "conversation": conversation or new_id(PREFIX)}
        content = await asyncio.to_thread(_content, form)
        feed = await service.send(agent, content, streamed=True, message_id=form.get("message_id"), **ids)
    return feed, {"agent": agent.name, **ids}


@router.post("/chat/again")
async def send_again(request: Request, service: Served, session: Sender) -> Response:
    """Has Claude take up a stored message that an outage kept it from answering."""
    form = await sessions.checked_form(request, service, session)
    agent, user = service.some_agents(form.get("agent"))[0], _user(service, session, form.get("user", ""))
    conversation = form.get("conversation", "")
    feed = await service.send_again(agent, conversation, form.get("id", ""), user=user)
    await feed.accepted()
    return pages.redirect(request, "/chat", agent=agent.name, user=user, conversation=conversation)


@router.post("/chat/confirm")
async def confirm(request: Request, service: Served, session: Sender) -> Response:
    """Stores the user's answer to a confirmation. The page then shows what comes of it."""
    form = await sessions.checked_form(request, service, session)
    agent, user = service.some_agents(form.get("agent"))[0], _user(service, session, form.get("user", ""))
    answer = next((word for word in get_args(UserDecision) if word == form.get("answer")), None)
    if answer is None:
        raise Problem("invalid_request", "The form holds no answer. Use one of its buttons.")
    id, ids = (
        form.get("id", ""),
        {"agent": agent.name, "user": user, "conversation": form.get("conversation")},
    )
    try:
        await service.answer(id, answer, user=user)
    except ConflictError:
        return pages.redirect(request, "/chat", stale=id, **ids)
    return pages.redirect(request, "/chat", **ids)


def _user(service: Service, session: Session, asked: str) -> str | None:
    user = asked.strip() or service.options.chat_as
    if session.role == "reviewer" and user != service.options.chat_as:
        raise Problem("forbidden", f"Reviewers may chat only as {service.options.chat_as}.")
    if user is not None:
        with callers_input():
            check_name("user", user)
    return user


def _content(form: Mapping[str, str]) -> list[str | Image | Document]:
    """The script sends each attachment as a `data:` URL."""
    files: list[Image | Document] = []
    for url in (value for name, value in form.items() if name.startswith("attachment-")):
        media_type, _, encoded = url.removeprefix("data:").partition(";base64,")
        try:
            data = base64.b64decode(encoded, validate=True)
        except ValueError:
            raise Problem("invalid_request", "An attachment arrived damaged. Attach it again.") from None
        files.append(
            Image(data, media_type) if media_type.startswith("image/") else Document(data, media_type)
        )
    return [*files, form.get("message", "")]


def _chat(
    request: Request,
    service: Service,
    session: Session,
    agent: Agent,
    user: str | None,
    conversation: str,
    page: int,
    stale: str,
) -> Response:
    prefix, store = f"{PREFIX}_" if session.role == "application" else None, store_of(agent)
    chats = [
        row
        for it in service.agents.values()
        for row in store_of(it).chats(it.name, user, prefix, page * EARLIER_CHATS + 1)
    ]
    chats.sort(key=lambda row: row.record.created_at, reverse=True)
    live = pages.Live(request, agent.name, user, conversation, store.marks([conversation]), chats)
    if live.unchanged:
        return live.unchanged
    render = partial(
        live.render,
        "chat.html",
        chats=pages.Page(chats, page, EARLIER_CHATS),
        ids={"agent": agent.name, "user": user or "", "conversation": conversation},
        message_id=new_id("msg"),
    )
    try:
        snapshot = store.snapshot(conversation, agent.name)
    except NotFoundError:  # it begins with the first message
        nothing = Dialogue(user, [], working=False, error=None)
        return render(said=nothing, is_with_staff=False, lines=[], waiting={}, paused=None, stale=None)
    if snapshot.header.user != user:
        raise AccessError(f"Conversation {conversation!r} belongs to another user.")
    run = snapshot.state.run
    asked = store.journal.confirmations(conversation=conversation, pending=False) if stale else []
    told = [Receipted(*it) for it in all_receipts(snapshot, settings_of(agent).lines)]
    touched = receipts.of_run(snapshot.state, run) if run else []
    return render(
        said=dialogue(snapshot, time.time()),
        is_with_staff=snapshot.header.with_staff,
        lines=sorted([*lines(store, snapshot), *told], key=lambda line: line.time),
        has_acted=any(state_told(it) != "not_done" for it in touched),
        waiting={it.call_id: it for it in waiting(store, conversation)},
        paused=run.users_message if run and run.paused and run.has_sender else None,
        stale=next((it for it in asked if it.id == stale and it.state != "pending"), None),
    )

"""A page to try an agent. Sending is an application's job, so a reviewer may only chat as `chat_as`."""

import asyncio
import time
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response

from toolrail.agent import Agent
from toolrail.errors import AccessError, NotFoundError
from toolrail.internals import store_of
from toolrail.journal.codec import new_id
from toolrail.server.access import Served
from toolrail.server.console import pages, sessions
from toolrail.server.console.sessions import Session
from toolrail.server.problems import Problem
from toolrail.server.service import Service
from toolrail.server.tokens import Role
from toolrail.views.messages import Dialogue, dialogue

_NOT_FOR_REVIEWERS = (
    "Chatting needs an application token, so that a reviewer cannot both ask for something and approve it. "
    "To let reviewers chat as one test user, start the service with --chat-as USER."
)

router = APIRouter()


async def _sender(request: Request, service: Served) -> Session:
    roles: tuple[Role, ...] = ("application", "reviewer") if service.options.chat_as else ("application",)
    return sessions.session_for(request, service, roles, _NOT_FOR_REVIEWERS)


Sender = Annotated[Session, Depends(_sender)]


@router.get("/chat")
async def show_chat(
    request: Request,
    service: Served,
    session: Sender,
    agent: str = "",
    user: str = "",
    conversation: str = "",
) -> Response:
    chosen, sender = service.some_agents(agent)[0], _user(service, session, user)
    return await asyncio.to_thread(_chat, request, chosen, sender, conversation or new_id("conv"))


@router.post("/chat")
async def send(request: Request, service: Served, session: Sender) -> Response:
    form = await sessions.checked_form(request, service, session)
    agent = service.some_agents(form.get("agent"))[0]
    ids = {
        "user": _user(service, session, form.get("user", "")),
        "conversation": form.get("conversation") or new_id("conv"),
    }
    feed = await service.send(
        agent,
        form.get("message", ""),
        streamed=True,
        last_event_id=None,
        message_id=form.get("message_id"),
        **ids,
    )
    if request.headers.get("accept") == "text/event-stream":
        return await feed.response(None)
    await feed.accepted()
    return pages.redirect(request, "/chat", agent=agent.name, **ids)


def _user(service: Service, session: Session, asked: str) -> str | None:
    user = asked.strip() or service.options.chat_as
    if session.role == "reviewer" and user != service.options.chat_as:
        raise Problem("forbidden", f"Reviewers may chat only as {service.options.chat_as}.")
    return user


def _chat(request: Request, agent: Agent, user: str | None, conversation: str) -> Response:
    def context() -> dict[str, Any]:
        try:
            said = dialogue(store_of(agent).snapshot(conversation, agent.name), time.time())
        except NotFoundError:  # it begins with the first message
            said = Dialogue(user, [], working=False, error=None)
        if said.user != user:
            raise AccessError(f"Conversation {conversation!r} belongs to another user.")
        return {
            "said": said,
            "waiting": agent.journal.approvals(conversation=conversation) if said.messages else [],
            "ids": {"agent": agent.name, "user": user or "", "conversation": conversation},
            "message_id": new_id("msg"),
        }

    return pages.render_live(request, "chat.html", pages.marks(agent, [conversation]), context)

"""Serves what a customer attached, to reviewers and to whoever may chat as that customer.

A sender chooses both the bytes and the type that they claim. So only four kinds of image are shown, under
types that a browser may not second-guess. All else is a download of no particular type.
"""

import asyncio
import base64
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response

from toolrail.core import events as e
from toolrail.core.quotations import files_of
from toolrail.errors import AccessError, NotFoundError
from toolrail.internals import store_of
from toolrail.server.access import Served
from toolrail.server.console import sessions
from toolrail.views.snapshot import Snapshot

_SHOWN = {"image/png": "png", "image/jpeg": "jpg", "image/gif": "gif", "image/webp": "webp"}
_DOWNLOADED = {"application/pdf": "pdf", "text/plain": "txt"}

router = APIRouter()


async def _reader(request: Request, service: Served) -> sessions.Session:
    needed = "Attachments need a reviewer's or an application's token."
    return await sessions.session_for(request, service, ("reviewer", "application"), needed)


@router.get("/attachment")
async def show_attachment(
    service: Served,
    session: Annotated[sessions.Session, Depends(_reader)],
    conversation: str,
    message: str,
    number: Annotated[int, Query(ge=1)],
    agent: str = "",
    user: str = "",
) -> Response:
    """`number` counts a message's attachments from 1. An application must name the `user`."""
    owner = service.agent(agent or None)

    def read() -> Response:
        store = store_of(owner)
        # The card of a child's call shows the messages of the conversation that the customer has.
        snapshot = store.snapshot(store.header(conversation, owner.name).top_id, owner.name)
        if session.role == "application" and snapshot.header.user != (user or None):
            raise AccessError(f"Conversation {conversation!r} belongs to another user.")
        reveal = session.role == "reviewer" and snapshot.header.with_staff
        return _response(*_file(snapshot, message, number, reveal=reveal), number)

    return await asyncio.to_thread(read)


def _file(snapshot: Snapshot, message: str, number: int, *, reveal: bool) -> tuple[bytes, str]:
    """Its bytes, and the type that its sender claimed. A text is stored redacted."""
    received = (it.event for it in [*snapshot.entries, *snapshot.mail] if isinstance(it.event, e.Received))
    contents = {it.message: it.content for it in received}
    files = [block for block in contents.get(message, []) if files_of([block])]
    match files[number - 1 : number]:
        case [{"source": {"type": "text", "data": str(text)}}]:
            show = snapshot.vault.reveal if reveal else snapshot.vault.display
            return show(text).encode(errors="replace"), "text/plain"
        case [{"source": {"type": "base64", "data": str(encoded), "media_type": str(claimed)}}]:
            try:
                return base64.b64decode(encoded), claimed
            except ValueError:
                raise NotFoundError("This attachment arrived damaged.") from None
    raise NotFoundError(
        "The journal has no such attachment. One that was given by address or id is not kept."
    )


def _response(data: bytes, claimed: str, number: int) -> Response:
    is_shown = claimed in _SHOWN
    name = f"attachment-{number}.{(_SHOWN | _DOWNLOADED).get(claimed, 'bin')}"
    headers = {
        "Content-Disposition": f'{"inline" if is_shown else "attachment"}; filename="{name}"',
        "Cross-Origin-Resource-Policy": "same-origin",
    }
    return Response(data, media_type=claimed if is_shown else "application/octet-stream", headers=headers)

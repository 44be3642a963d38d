"""The AG-UI route, for chat front ends in a browser.

The client is not trusted. Its ticket says who is writing and where. Of its request only a new message and the
answers to interrupts are used, and it is shown no call, cost, thinking or error of the operator's.
"""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import Annotated

from ag_ui import core as ui
from ag_ui.encoder import EventEncoder
from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import StreamingResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from toolrail.errors import ConflictError, ToolrailError
from toolrail.internals import settings_of, store_of
from toolrail.journal.log.codec import new_id
from toolrail.journal.log.decisions import UserDecision
from toolrail.logs import log
from toolrail.options import check_name
from toolrail.records import Approval, Message
from toolrail.server import api, tickets
from toolrail.server.access import Served
from toolrail.server.bodies import dumps, read_json
from toolrail.server.feed import KEEP_ALIVE, Feed, Frame, event_stream
from toolrail.server.problems import Problem, callers_input, problem_of
from toolrail.server.service import Service
from toolrail.server.tickets import Admitted
from toolrail.views import lines

PATH = "/v1/ag-ui"
OURS = "toolrail-"
"""Starts the id of each message that we send, so that it is not taken for new when the client returns it."""
MAX_SHOWN = 200

_UNAVAILABLE = lines.Line("unavailable", "The assistant cannot answer just now. Please try again later.")
_ANSWER = {"type": "object", "properties": {"approved": {"type": "boolean"}}, "required": ["approved"]}
_BODY = {
    "schema": {"type": "object", "description": "AG-UI's RunAgentInput."},
    "example": {
        "threadId": "chat-1",
        "runId": "run-1",
        "messages": [{"id": "m-1", "role": "user", "content": "Hello"}],
    },
}
_bearer = HTTPBearer(auto_error=False, scheme_name="ticket", description="From `POST /v1/ag-ui/tickets`.")
_encode = EventEncoder().encode

router = APIRouter(tags=["browser"], responses=api.FAILURES)


@router.post(
    PATH,
    response_class=StreamingResponse,
    responses={200: {"content": {"text/event-stream": {}}, "description": "AG-UI events."}},
    openapi_extra={"requestBody": {"required": True, "content": {"application/json": _BODY}}},
)
async def web_chat(
    request: Request, service: Served, given: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]
) -> Response:
    """One AG-UI run. With nothing new in it, it only brings the client up to date."""
    with _for_a_browser():
        admitted = await asyncio.to_thread(tickets.admit, service, given.credentials if given else "")
        run = await read_json(request, ui.RunAgentInput, service.options.max_body)
        if run.thread_id != admitted.header.id:
            raise Problem("forbidden", "The `threadId` must be the `conversation` that came with the ticket.")
        with callers_input():
            check_name("runId", run.run_id)
        turn = _Turn(service, admitted)
        await turn.begin(run)
    return event_stream(turn.events(run))


class _Turn:
    """What one request from the browser starts, and the events that answer it."""

    def __init__(self, service: Service, admitted: Admitted) -> None:
        self._service = service
        self._agent, self._header = admitted
        self._conversation, self._user = self._header.id, self._header.user
        self._feeds: list[Feed] = []
        self._notices: list[str] = []
        self._open_message: str | None = None

    async def begin(self, run: ui.RunAgentInput) -> None:
        """Stores the answers and the message. Their runs go on if the client goes away."""
        new = _new_message(run.messages)
        answers = {entry.interrupt_id: entry for entry in run.resume or ()}
        decisions = {id: _decision(entry) for id, entry in answers.items()}
        await self._require_own(list(answers))
        for id, decision in decisions.items():
            try:
                self._feeds.append(await self._service.answer(id, decision, user=self._user))
            except ConflictError as error:
                if answers[id].status != "cancelled":
                    self._notices.append(str(error))
        if new:
            id, text = new
            ids = {"user": self._user, "conversation": self._conversation, "message_id": f"ag-ui:{id}"}
            feed = await self._service.send(self._agent, text, streamed=True, within=self._header, **ids)
            await feed.accepted()
            self._feeds.append(feed)

    async def events(self, run: ui.RunAgentInput) -> AsyncIterator[str]:
        yield _encode(ui.RunStartedEvent(thread_id=run.thread_id, run_id=run.run_id, protocol_version="1.0"))
        # One run may serve several answers and a message, so only the last is streamed.
        for feed in self._feeds:
            async for frames in feed.follow():
                shown = [it for frame in frames if feed is self._feeds[-1] for it in self._translated(frame)]
                yield "".join(map(_encode, shown)) or KEEP_ALIVE
        try:
            with _for_a_browser(self._unavailable):
                results = [await feed.result() for feed in self._feeds]
                self._notices += [result.notice for result in results if result.notice]
                said, asked = await asyncio.to_thread(self._standing)
        except Problem as problem:
            yield _encode(ui.RunErrorEvent(message=problem.message, code=problem.type))
            return
        outcome = ui.RunFinishedInterruptOutcome(interrupts=asked) if asked else None
        yield _encode(ui.MessagesSnapshotEvent(messages=said))
        yield _encode(ui.RunFinishedEvent(thread_id=run.thread_id, run_id=run.run_id, outcome=outcome))

    async def _require_own(self, ids: Sequence[str]) -> None:
        """A ticket does not reach its user's other conversations."""
        if not ids:
            return
        own = await asyncio.to_thread(
            self._agent.journal.confirmations, conversation=self._conversation, pending=False, reveal=False
        )
        if unknown := set(ids) - {confirmation.id for confirmation in own}:
            raise Problem("not_found", f"This conversation has no interrupt {min(unknown)[:200]!r}.")

    def _translated(self, frame: Frame) -> Iterator[ui.BaseEvent]:
        if frame.kind == "text":
            if self._open_message is None:
                self._open_message = OURS + new_id("text")
                yield ui.TextMessageStartEvent(message_id=self._open_message, role="assistant")
            yield ui.TextMessageContentEvent(
                message_id=self._open_message, delta=json.loads(frame.data)["text"]
            )
            return
        if self._open_message and frame.kind != "thinking":
            yield ui.TextMessageEndEvent(message_id=self._open_message)
            self._open_message = None
        if frame.kind in ("progress", "call_slow"):
            yield ui.CustomEvent(name="status", value=json.loads(frame.data)["text"])

    def _standing(self) -> tuple[list[ui.Message], list[ui.Interrupt]]:
        """The latest messages and the open confirmations. It blocks."""
        journal, shown = self._agent.journal, list[ui.Message]()
        # The client sends all of this back with each message, so it must stay well under the body's limit.
        room = self._service.options.max_body // 4
        for message in reversed(journal.messages(self._conversation)[-MAX_SHOWN:]):
            room -= len(dumps(message))
            if room < 0 and shown:
                break
            shown.insert(0, _message(message))
        shown += [
            ui.AssistantMessage(id=OURS + new_id("note"), content=it) for it in dict.fromkeys(self._notices)
        ]
        asked = [_interrupt(it) for it in journal.confirmations(conversation=self._conversation)]
        store_of(self._agent).header_again(self._header)  # after an erasure, all this could be another's
        return shown, asked

    def _unavailable(self) -> str:
        return lines.worded(_UNAVAILABLE, settings_of(self._agent).lines)


@contextlib.contextmanager
def _for_a_browser(wording: Callable[[], str] = lambda: _UNAVAILABLE.text) -> Iterator[None]:
    """Keeps the cause of a failure on our side from the customer."""
    try:
        yield
    except (Problem, ToolrailError) as error:
        problem = problem_of(error)
        if problem.status < 500:
            raise problem from None
        if problem is not error:  # a run's problem has been logged
            log.error("The web chat failed. %s", error)
        raise Problem(problem.type, wording()) from None


def _new_message(messages: Sequence[ui.Message]) -> tuple[str, str] | None:
    """The id and the text of the last message, if the user has just written it."""
    last = messages[-1] if messages else None
    if not isinstance(last, ui.UserMessage) or last.id.startswith(OURS):
        return None
    if isinstance(last.content, str):
        return last.id, last.content
    texts = [part.text for part in last.content if isinstance(part, ui.TextPart)]
    if len(texts) < len(last.content):
        raise Problem("invalid_request", "This chat takes only text. Send the message without attachments.")
    return last.id, "\n".join(texts)


def _decision(entry: ui.ResumeEntry) -> UserDecision:
    match entry.status, entry.payload:
        case ("cancelled", _) | (_, {"approved": False}):
            return "declined"
        case (_, {"approved": True}):
            return "confirmed"
    raise Problem(
        "invalid_request", 'An interrupt is resolved with {"approved": true} or {"approved": false}.'
    )


def _message(said: Message) -> ui.Message:
    id, text = f"{OURS}{said.role}-{said.id}", " ".join([said.text, *(f"[{it}]" for it in said.attachments)])
    if said.role == "user":
        return ui.UserMessage(id=id, content=text)
    return ui.AssistantMessage(id=id, content=text, name=said.by)


def _interrupt(confirmation: Approval) -> ui.Interrupt:
    assert confirmation.expires_at is not None
    return ui.Interrupt(
        id=confirmation.id,
        reason="confirmation",
        message=confirmation.summary,
        response_schema=_ANSWER,
        expires_at=confirmation.expires_at.isoformat(),
        metadata={"tool": confirmation.tool, "arguments": confirmation.arguments},
    )

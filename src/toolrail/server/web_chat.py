"""The AG-UI route, for chat front ends in a browser.

The client is not trusted. Its ticket says who is writing and where. Of its request only new messages and the
answers to interrupts are used, and it is shown no call, cost, thinking or error of the operator's.
"""

import asyncio
import contextlib
import json
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import Annotated

from ag_ui import core as ui
from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import StreamingResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from toolrail.display import clean_text
from toolrail.errors import ConflictError, ToolrailError
from toolrail.internals import settings_of
from toolrail.journal.log.codec import new_id
from toolrail.journal.log.decisions import UserDecision
from toolrail.logs import log
from toolrail.options import check_name
from toolrail.privacy.restoring import could_be
from toolrail.records import Approval, utc
from toolrail.server import api, tickets
from toolrail.server.access import Served
from toolrail.server.bodies import dumps, read_json
from toolrail.server.feed import KEEP_ALIVE, Feed, Frame, event_stream
from toolrail.server.problems import Problem, callers_input, problem_of
from toolrail.server.service import RUNS_PER_CONVERSATION, Service
from toolrail.server.standings import OURS, encode, is_edited
from toolrail.server.tickets import Admitted
from toolrail.views import lines

PATH = "/v1/ag-ui"

# It does not say to try again, since without a run's own notice nobody knows what has been done.
_UNAVAILABLE = lines.Line("unavailable", "The assistant cannot answer just now.")
_EDITED = lines.Line(
    "web_chat_edited", "I do not read edits. To correct something, please send a new message."
)
_ANSWER = {"type": "object", "properties": {"approved": {"type": "boolean"}}, "required": ["approved"]}
_ABOUT_A_CALL = ("tool", "arguments", "quote", "earlier_quote")
_BODY = {
    "schema": {"type": "object", "description": "AG-UI's RunAgentInput."},
    "example": {
        "threadId": "chat-1",
        "runId": "run-1",
        "messages": [{"id": "m-1", "role": "user", "content": "Hello"}],
    },
}
_bearer = HTTPBearer(auto_error=False, scheme_name="ticket", description="From `POST /v1/ag-ui/tickets`.")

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
        self._earlier: dict[Feed, str] = {}
        """The feeds of the messages before the last, with their texts."""
        self._notices: list[str] = []
        self._open_message: str | None = None

    async def begin(self, run: ui.RunAgentInput) -> None:
        """Stores the answers and the messages. Their runs go on if the client goes away."""
        answers = {entry.interrupt_id: entry for entry in run.resume or ()}
        decisions = {id: _decision(entry) for id, entry in answers.items()}
        await self._require_own(list(answers))
        for id, decision in decisions.items():
            try:
                self._feeds.append(await self._service.answer(id, decision, user=self._user))
            except ConflictError as error:
                if answers[id].status != "cancelled":
                    self._notices.append(str(error))
        if any(it.role == "user" and is_edited(it.id, _text(it)) for it in run.messages):
            self._notices.append(self._worded(_EDITED))
        await self._send_all(await self._without_repeats(_unanswered(run.messages)))

    async def _without_repeats(self, messages: list[ui.UserMessage]) -> list[ui.UserMessage]:
        """A client that missed a snapshot still has its own copies. Repeating the last one joins its run."""
        if len(messages) < 2:
            return messages
        said = await asyncio.to_thread(self._agent.journal.messages, self._conversation, reveal=True)
        stored = {it.message_id: it.text for it in said}
        new = [it for it in messages[:-1] if not could_be(stored.get(_message_id(it)), _text(it))]
        return [*new, messages[-1]]

    async def _send_all(self, messages: list[ui.UserMessage]) -> None:
        """One that is refused keeps nothing else back. Only a request that did nothing at all is an error."""
        for message in messages[:RUNS_PER_CONVERSATION]:
            try:
                with _for_a_browser():
                    self._feeds.append(await self._send(message))
            except Problem as problem:
                if problem.status >= 500 or (len(messages) == 1 and not self._feeds):
                    raise
                self._note_unanswered(_text(message), problem.message)
            else:
                if message is not messages[-1]:
                    self._earlier[self._feeds[-1]] = _text(message)
        for message in messages[RUNS_PER_CONVERSATION:][:1]:
            self._note_unanswered(_text(message), "Too many came at once. Send it again, and those after it.")

    async def _send(self, message: ui.UserMessage) -> Feed:
        if not isinstance(message.content, str) and any(it.type != "text" for it in message.content):
            raise Problem(
                "invalid_request", "This chat takes only text. Send the message without attachments."
            )
        ids = {"user": self._user, "conversation": self._conversation, "message_id": _message_id(message)}
        feed = await self._service.send(
            self._agent, _text(message), streamed=True, within=self._header, **ids
        )
        await feed.accepted()
        return feed

    def _note_unanswered(self, text: str, why: str) -> None:
        facts = {"start": clean_text(text[:60]), "why": why}
        line = lines.Line("web_chat_unanswered", "“{start}” got no answer. {why}".format(**facts), facts)
        self._notices.append(self._worded(line))

    async def events(self, run: ui.RunAgentInput) -> AsyncIterator[str]:
        yield encode(ui.RunStartedEvent(thread_id=run.thread_id, run_id=run.run_id, protocol_version="1.0"))
        # One run may serve several answers and a message, so only the last is streamed.
        for feed in self._feeds:
            async for frames in feed.follow():
                shown = [it for frame in frames if feed is self._feeds[-1] for it in self._translated(frame)]
                yield "".join(map(encode, shown)) or KEEP_ALIVE
        try:
            with _for_a_browser(self._unavailable):
                for feed in self._feeds:
                    await self._conclude(feed)
                standing = await asyncio.to_thread(self._service.standings.read, self._agent, self._header)
        except Problem as problem:
            yield encode(ui.RunErrorEvent(message=problem.message, code=problem.type))
            return
        now = utc(time.time())
        asked = [_interrupt(it) for it in standing.confirmations if it.expires_at and it.expires_at > now]
        outcome = ui.RunFinishedInterruptOutcome(interrupts=asked) if asked else None
        yield standing.with_notes(self._notices, run.messages)
        yield encode(ui.RunFinishedEvent(thread_id=run.thread_id, run_id=run.run_id, outcome=outcome))

    async def _conclude(self, feed: Feed) -> None:
        """If an earlier message's failure ended the run, the client would keep it and send it for ever.

        Receipts are left out of the notes, since the snapshot has them.
        """
        try:
            with _for_a_browser(self._unavailable):
                result = await feed.result()
        except Problem as problem:
            if feed not in self._earlier:
                raise
            self._note_unanswered(self._earlier[feed], problem.message.rpartition("\n")[2])
        else:
            self._notices += filter(None, [lines.without(result.notice, result.receipts)])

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

    def _unavailable(self) -> str:
        return self._worded(_UNAVAILABLE)

    def _worded(self, line: lines.Line) -> str:
        return lines.worded(line, settings_of(self._agent).lines, self._header)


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
        raise Problem(problem.type, problem.notice or wording(), notice=problem.notice) from None


def _unanswered(messages: Sequence[ui.Message]) -> list[ui.UserMessage]:
    """The user's messages that did not come from us. What another assistant answered is only history."""
    found: list[ui.UserMessage] = []
    for message in messages:
        if message.id.startswith(OURS):
            continue
        if isinstance(message, ui.UserMessage):
            found.append(message)
        elif isinstance(message, ui.AssistantMessage):
            found.clear()
    return found


def _text(message: ui.UserMessage) -> str:
    if isinstance(message.content, str):
        return message.content
    return "\n".join(part.text for part in message.content if isinstance(part, ui.TextPart))


def _message_id(message: ui.UserMessage) -> str:
    return f"ag-ui:{message.id}"


def _decision(entry: ui.ResumeEntry) -> UserDecision:
    match entry.status, entry.payload:
        case ("cancelled", _) | (_, {"approved": False}):
            return "declined"
        case (_, {"approved": True}):
            return "confirmed"
    raise Problem(
        "invalid_request", 'An interrupt is resolved with {"approved": true} or {"approved": false}.'
    )


def _interrupt(confirmation: Approval) -> ui.Interrupt:
    assert confirmation.expires_at is not None
    return ui.Interrupt(
        id=confirmation.id,
        reason="confirmation",
        message=confirmation.summary,
        response_schema=_ANSWER,
        expires_at=confirmation.expires_at.isoformat(),
        metadata=json.loads(dumps({name: getattr(confirmation, name) for name in _ABOUT_A_CALL})),
    )

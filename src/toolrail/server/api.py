"""The routes under /v1, and /healthz.

Routes read their own bodies, because FastAPI would read and parse one before it looks at the token.
"""

import asyncio
import time
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from pydantic import BaseModel

from toolrail.agent import Agent
from toolrail.errors import AccessError, ToolrailError
from toolrail.internals import host, settings_of, store_of
from toolrail.options import MAX_NAME, check_name
from toolrail.records import Result
from toolrail.runtime.handover import with_staff
from toolrail.server import access, bodies, inbox, shapes, tickets
from toolrail.server.access import Reviewer, Served
from toolrail.server.bodies import json_response, read_json
from toolrail.server.feed import Feed
from toolrail.server.problems import Problem, callers_input
from toolrail.server.service import Service
from toolrail.views.lines import all_receipts
from toolrail.views.messages import dialogue

FAILURES: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": shapes.Failure, "description": "The request was refused."},
    "5XX": {"model": shapes.Failure, "description": "The service, its journal or the model failed."},
}
_STREAM: dict[int | str, dict[str, Any]] = {
    200: {"content": {"text/event-stream": {}}, "description": "The result, or with `stream` its events."}
}

Name = Annotated[str | None, Query(min_length=1, max_length=MAX_NAME)]

for_anyone = APIRouter()
for_applications = APIRouter(
    prefix="/v1", tags=["application"], dependencies=[Depends(access.application)], responses=FAILURES
)
for_reviewers = APIRouter(
    prefix="/v1", tags=["reviewer"], dependencies=[Depends(access.reviewer)], responses=FAILURES
)


class RunResult(Result[None]):
    """The result of one run."""


def takes(body: type[BaseModel]) -> dict[str, Any]:
    """Describes a body that its route reads itself."""
    schema = body.model_json_schema()
    schema = _inlined(schema, schema.pop("$defs", {}))
    return {
        "requestBody": {"required": "required" in schema, "content": {"application/json": {"schema": schema}}}
    }


def _inlined(schema: Any, definitions: dict[str, Any]) -> Any:
    """In the description, a reference would point to the wrong document."""
    if isinstance(schema, list):
        return [_inlined(item, definitions) for item in schema]
    if not isinstance(schema, dict):
        return schema
    if "$ref" in schema:
        return _inlined(definitions[schema["$ref"].removeprefix("#/$defs/")], definitions)
    return {key: _inlined(value, definitions) for key, value in schema.items()}


@for_anyone.head("/healthz", include_in_schema=False)
@for_anyone.get("/healthz", response_model=shapes.Health, responses={503: {"model": shapes.Health}})
async def check_health(service: Served) -> Response:
    """Whether the journals answer. It needs no token, and so gives no details."""
    try:
        for agent in service.whole.agents.values():
            await asyncio.to_thread(agent.journal.approvals, limit=1)
    except ToolrailError:
        return json_response(shapes.Health("unavailable"), 503)
    return json_response(shapes.Health("ok"))


@for_anyone.get("/v1/openapi.json", dependencies=[Depends(access.anyone)], include_in_schema=False)
async def describe(request: Request) -> Response:
    return json_response(
        {**request.app.openapi(), "servers": [{"url": request.scope.get("root_path") or "/"}]}
    )


@for_applications.post(
    "/messages", response_model=RunResult, responses=_STREAM, openapi_extra=takes(shapes.Send)
)
async def send_message(
    request: Request, service: Served, last_event_id: Annotated[str | None, Header()] = None
) -> Response:
    """Answers a customer's message. The run goes on if the client goes away."""
    feed, is_streamed = await _start(request, service, last_event_id)
    return await feed.response(last_event_id) if is_streamed else json_response(await feed.result())


async def _start(request: Request, service: Service, last_event_id: str | None) -> tuple[Feed, bool]:
    """Apart from the route, so that the attachments as they came are not held for the whole run."""
    async with bodies.with_attachments(request, service.options.max_body, service.uploads) as data:
        body = await asyncio.to_thread(bodies.json_body, data, shapes.Send)
        # JSON's escapes in an attachment, such as those of line breaks, belong to it.
        attached = sum(len(it.data) for it in body.attachments) * 9 // 8
        bodies.check_size(len(data) - attached, service.options.max_body)
        files = [await asyncio.to_thread(attachment.decoded) for attachment in body.attachments]
        feed = await service.send(
            service.agent(body.agent),
            [*files, body.message],
            streamed=body.stream,
            last_event_id=last_event_id,
            **body.model_dump(include={"user", "conversation", "message_id", "consent", "data", "personal"}),
        )
    return feed, body.stream


@for_applications.get("/conversations/{id:path}", response_model=shapes.Conversation)
async def read_conversation(service: Served, id: str, user: Name = None, agent: Name = None) -> Response:
    """What the customer would see. `user` must be the one that it belongs to."""
    return json_response(await asyncio.to_thread(_conversation, service.agent(agent), id, user))


@for_applications.post(
    "/confirmations/{id}/confirm", response_model=RunResult, openapi_extra=takes(shapes.Answer)
)
async def confirm(request: Request, service: Served, id: str) -> Response:
    """Gives the customer's yes to a call."""
    body = await read_json(request, shapes.Answer, service.options.max_body)
    return await _report(await service.answer(id, "confirmed", user=body.user))


@for_applications.post(
    "/confirmations/{id}/decline", response_model=RunResult, openapi_extra=takes(shapes.Answer)
)
async def decline(request: Request, service: Served, id: str) -> Response:
    """Gives the customer's no to a call."""
    body = await read_json(request, shapes.Answer, service.options.max_body)
    return await _report(await service.answer(id, "declined", user=body.user))


@for_applications.post(
    "/conversations/{id:path}/notify", response_model=RunResult, openapi_extra=takes(shapes.Notify)
)
async def notify(request: Request, service: Served, id: str) -> Response:
    """Tells Claude of an outside event."""
    body = await read_json(request, shapes.Notify, service.options.max_body)
    feed = await service.notify(service.agent(body.agent), id, body.data, body.message_id)
    return json_response(await feed.result())


@for_applications.post(
    "/calls/{id}/complete",
    response_model=RunResult,
    responses={202: {"model": shapes.Stored, "description": "The tool has not returned yet."}},
    openapi_extra=takes(shapes.Complete),
)
async def complete(request: Request, service: Served, id: str) -> Response:
    """Brings the result of a deferred call, and has Claude report it."""
    body = await read_json(request, shapes.Complete, service.options.max_body)
    if not body.model_fields_set & {"result", "error"}:
        raise Problem("invalid_request", "Give a `result`, or an `error` that says why nothing happened.")
    feed = await service.complete(service.agent(body.agent), id, body.result, body.error)
    if feed is None:
        return json_response(shapes.Stored("stored"), 202)
    return await _report(feed, "The result is stored.")


@for_applications.post("/ledger", response_model=shapes.Recorded, openapi_extra=takes(shapes.Record))
async def record(request: Request, service: Served, holder: access.Application) -> Response:
    """Enters a side effect that was made elsewhere, so that rules count it. It runs nothing."""
    body = await read_json(request, shapes.Record, service.options.max_body)
    agent = service.agent(body.agent)
    given: dict[str, Any] = {name: value for name, value in body if name != "agent"}
    given["by"] = body.by or holder.name
    await host(agent).open()
    await host(agent).catalogue()
    with callers_input():
        return json_response(shapes.Recorded(await agent.record(**given)))


@for_applications.post("/ag-ui/tickets", response_model=tickets.Ticket, openapi_extra=takes(shapes.NewTicket))
async def issue_ticket(request: Request, service: Served, holder: access.Application) -> Response:
    """Lets a browser write in one conversation, as its user, through the AG-UI route."""
    body = await read_json(request, shapes.NewTicket, service.options.max_body)
    agent = service.agent(body.agent)
    await host(agent).catalogue()
    with callers_input():  # the fields are checked as those of a message are
        opening = await host(agent).message("-", **body.model_dump(exclude={"agent", "seconds"}))
    return json_response(
        await asyncio.to_thread(tickets.issue, service, holder.name, agent, opening, body.seconds)
    )


@for_reviewers.get("/approvals", response_model=shapes.Inbox)
async def list_approvals(service: Served, wanted: Annotated[shapes.Filter, Query()]) -> Response:
    """Pending approvals and unknown outcomes, oldest first, with real values."""
    limit, names = wanted.limit, _names(wanted)

    def read() -> shapes.Inbox:
        found = inbox.pending(service.some_agents(wanted.agent), limit + 1, **names)
        return shapes.Inbox([inbox.item(*pair) for pair in found[:limit]], has_more=len(found) > limit)

    return json_response(await asyncio.to_thread(read))


@for_reviewers.get("/approvals/{id}", response_model=inbox.InboxItem)
async def read_approval(service: Served, id: str) -> Response:
    """Pending or not, by its own id or its call's."""
    return json_response(await asyncio.to_thread(inbox.item, *await service.approval(id)))


@for_reviewers.post("/approvals/{id}/approve", response_model=RunResult, openapi_extra=takes(shapes.Approve))
async def approve(request: Request, service: Served, reviewer: Reviewer, id: str) -> Response:
    """Runs the call, and has Claude report. Under a `Signoff` it may stay in `approvals`, with `missing`."""
    body = await read_json(request, shapes.Approve, service.options.max_body)
    return await _report(await service.decide(id, "approved", by=reviewer.name, arguments=body.arguments))


@for_reviewers.post("/approvals/{id}/deny", response_model=RunResult, openapi_extra=takes(shapes.Deny))
async def deny(request: Request, service: Served, reviewer: Reviewer, id: str) -> Response:
    """Declines the call, and has Claude say so."""
    body = await read_json(request, shapes.Deny, service.options.max_body)
    return await _report(await service.decide(id, "denied", by=reviewer.name, reason=body.reason))


@for_reviewers.post("/approvals/{id}/resolve", response_model=RunResult, openapi_extra=takes(shapes.Resolve))
async def resolve(request: Request, service: Served, reviewer: Reviewer, id: str) -> Response:
    """Says what became of a call with an unknown outcome, or that staff did a waiting one by hand."""
    body = await read_json(request, shapes.Resolve, service.options.max_body)
    return await _report(
        await service.decide(
            id, "happened" if body.happened else "not_happened", by=reviewer.name, reason=body.note
        )
    )


@for_reviewers.get("/handovers", response_model=shapes.Handovers)
async def list_handovers(service: Served, wanted: Annotated[shapes.Filter, Query()]) -> Response:
    """The conversations that staff have, oldest first, with their latest messages and real values."""
    limit, names = wanted.limit, _names(wanted)
    found = []
    for agent in service.some_agents(wanted.agent):
        read = partial(with_staff, store_of(agent), [agent.name], limit=limit + 1, **names)
        found += await asyncio.to_thread(read)
    found.sort(key=lambda handover: handover.since)
    return json_response(shapes.Handovers(found[:limit], has_more=len(found) > limit))


@for_reviewers.post(
    "/conversations/{id:path}/take_over", response_model=shapes.Stored, openapi_extra=takes(shapes.TakeOver)
)
async def take_over(request: Request, service: Served, reviewer: Reviewer, id: str) -> Response:
    """Gives a conversation to staff. From its next step on, Claude is not asked and starts no call."""
    body = await read_json(request, shapes.TakeOver, service.options.max_body)
    await service.take_over(
        service.agent(body.agent), id, by=reviewer.name, reason=body.reason, instead_of=body.instead_of
    )
    return json_response(shapes.Stored("stored"))


@for_reviewers.post(
    "/conversations/{id:path}/say", response_model=shapes.Stored, openapi_extra=takes(shapes.Say)
)
async def say(request: Request, service: Served, reviewer: Reviewer, id: str) -> Response:
    """Writes to the customer. That takes the conversation if staff have it, and nobody holds it yet."""
    body = await read_json(request, shapes.Say, service.options.max_body)
    await service.say(service.agent(body.agent), id, body.text, by=reviewer.name, message_id=body.message_id)
    return json_response(shapes.Stored("stored"))


@for_reviewers.post(
    "/conversations/{id:path}/hand_back", response_model=shapes.Stored, openapi_extra=takes(shapes.HandBack)
)
async def hand_back(request: Request, service: Served, reviewer: Reviewer, id: str) -> Response:
    """Gives a conversation back to Claude, who reads what was said and answers what is unanswered."""
    body = await read_json(request, shapes.HandBack, service.options.max_body)
    await service.hand_back(service.agent(body.agent), id, by=reviewer.name)
    return json_response(shapes.Stored("stored"))


def _names(wanted: shapes.Filter) -> dict[str, Any]:
    names = wanted.model_dump(include={"user", "conversation"}, exclude_none=True)
    with callers_input():
        for field, value in names.items():
            check_name(field, value)
    return names


async def _report(feed: Feed, stored: str = "The decision is stored, and the call may have run.") -> Response:
    try:
        return json_response(await feed.result())
    except Problem as problem:
        message = f"{stored} {problem.message}"
        raise Problem(problem.type, message, problem.conversation, problem.cause, problem.notice) from None


def _conversation(agent: Agent, id: str, user: str | None) -> shapes.Conversation:
    snapshot = store_of(agent).snapshot(id, agent.name)
    said = dialogue(snapshot, time.time())
    if said.user != user:
        raise AccessError(f"Conversation {id!r} belongs to another user. Name its owner with ?user=.")
    return shapes.Conversation(
        id=id,
        agent=agent.name,
        user=user,
        status=agent.journal.conversation(id).status,
        working=said.working,
        with_staff=snapshot.header.with_staff,
        error=said.error,
        messages=said.messages,
        approvals=agent.journal.approvals(conversation=id),
        confirmations=agent.journal.confirmations(conversation=id),
        receipts=[it for _, it in all_receipts(snapshot, settings_of(agent).lines)],
    )

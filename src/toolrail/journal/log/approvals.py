"""What waits for a person, and the one conditional update that decides it."""

import contextlib
import dataclasses
import json
import time
from collections.abc import Iterable, Sequence
from typing import Any

import sqlalchemy as sa

from toolrail.core import events as e
from toolrail.core import signoffs
from toolrail.core.state import Call
from toolrail.errors import ConflictError, NotFoundError
from toolrail.journal.db import tables as t
from toolrail.journal.db.database import upsert
from toolrail.journal.log import codec, conversations
from toolrail.money import from_stored, summary_of
from toolrail.options import TEXT
from toolrail.records import Approval, utc

FOR_REVIEWERS = ("approval", "review")
FOR_USERS = ("confirmation",)

_table = t.approvals
_PENDING = _table.c.state == "pending"
_ROWS = sa.select(_table, t.conversations.c.agent, t.conversations.c.user_id).join(
    t.conversations, t.conversations.c.id == _table.c.conversation
)


def is_open() -> sa.ColumnElement[bool]:
    """The row is undecided, and has not expired yet."""
    return _PENDING & (_table.c.expires_at.is_(None) | (_table.c.expires_at > time.time()))


def index(connection: sa.Connection, conversation: str, entries: list[e.Entry], changed: list[Call]) -> None:
    """Opens a row for each new approval and unknown outcome, and closes a review that a result settled."""
    concerned = {call.id: call for call in changed if call.approval or call.reviews}
    for _, at, event in entries if concerned else ():
        if isinstance(event, e.ApprovalRequested):
            row = {"id": event.approval, "kind": event.gate, "expires_at": event.expires_at}
            shown = ("summary", "cause", "quote", "earlier_quote", "signoffs", "signed_by")
            said = {name: getattr(event, name) for name in shown}
            _open(connection, conversation, concerned[event.call], at, said, row)
        elif isinstance(event, e.CallFinished) and event.call in concerned and concerned[event.call].reviews:
            call = concerned[event.call]
            earlier = _table.update().where(_table.c.call == call.id, _PENDING)
            if call.stage.is_in_doubt:
                earlier = earlier.where(_table.c.id != call.review)
                row = {"id": call.review, "kind": "review"}
                _open(
                    connection,
                    conversation,
                    call,
                    at,
                    {"summary": event.error or "", "quote": call.quote},
                    row,
                )
            connection.execute(earlier.values(state="settled", decided_at=at, decided_by=event.by))


def _open(
    connection: sa.Connection,
    conversation: str,
    call: Call,
    at: float,
    said: dict[str, Any],
    row: dict[str, Any],
) -> None:
    payload = codec.dumps({"arguments": call.arguments, **said})
    row |= {"call": call.id, "conversation": conversation, "tool": call.tool, "state": "pending"}
    connection.execute(
        upsert(connection, _table).on_conflict_do_nothing(), {**row, "created_at": at, "payload": payload}
    )


def find(connection: sa.Connection, id: str, kinds: Sequence[str] = FOR_REVIEWERS) -> Approval:
    """By its own id, or the latest one by its call's id."""
    TEXT.check("`id`", id)
    query = _ROWS.where(sa.or_(_table.c.id == id, _table.c.call == id), _table.c.kind.in_(kinds))
    query = query.order_by(_PENDING.desc(), _table.c.created_at.desc())
    row = connection.execute(query).first() if id.isprintable() else None
    if row is None:
        what = "confirmation" if kinds == FOR_USERS else "approval or unknown outcome"
        raise NotFoundError(f"There is no {what} {id!r}.")
    return _record(row)


def search(
    connection: sa.Connection,
    *,
    pending: bool,
    kinds: Sequence[str] = FOR_REVIEWERS,
    agents: Sequence[str] | None = None,
    conversation: str | None = None,
    user: str | None = None,
    limit: int | None = None,
) -> list[Approval]:
    query = _ROWS.where(_table.c.kind.in_(kinds)).order_by(_table.c.created_at).limit(limit)
    if pending:
        query = query.where(is_open())
    if agents is not None:
        query = query.where(t.conversations.c.agent.in_(agents))
    if conversation is not None:
        query = query.where(_table.c.conversation.in_(conversations.family(conversation)))
    if user is not None:
        query = query.where(t.conversations.c.user_id == user)
    return [_record(row) for row in connection.execute(query)]


def decide(connection: sa.Connection, conversation: str, decided: e.Decided) -> None:
    """The same decision again does nothing, and a different one is a conflict."""
    conversations.find(connection, conversation, lock=True)
    now = time.time()
    row = connection.execute(sa.select(_table).where(_table.c.id == decided.approval)).one()
    payload = json.loads(row.payload)
    edits: dict[str, Any] = {}
    if payload.get("signoffs") and _changes_nothing(decided, payload):
        decided = dataclasses.replace(decided, input=None, arguments=None, digest=None, quote=None)
    if decided.digest is not None:
        edits = {
            "arguments": decided.arguments,
            "edited": decided.digest,
            "quote": decided.quote,
            "signed_by": [],
        }
        edits["summary"] = summary_of(row.tool, decided.arguments, decided.quote)
    elif (
        decided.decision == "approved"
        and payload.get("signoffs")
        and not list(not_open(connection, [row.id]))
    ):
        payload["signed_by"] = signed_by = _with_signature(connection, conversation, payload, decided)
        if signoffs.missing(payload["signoffs"], signed_by):
            connection.execute(
                _table.update().where(_table.c.id == row.id).values(payload=codec.dumps(payload))
            )
            return
        decided = dataclasses.replace(decided, signed_by=signoffs.counted(payload["signoffs"], signed_by))
    update = _table.update().where(_table.c.id == decided.approval, _PENDING)
    if decided.decision != "expired":
        update = update.where(sa.or_(_table.c.expires_at.is_(None), _table.c.expires_at > now))
    stored = codec.dumps({**payload, **edits, "reason": decided.reason})
    values = {"state": decided.decision, "decided_at": now, "decided_by": decided.by, "payload": stored}
    if connection.execute(update.values(values)).rowcount == 1:
        conversations.post(connection, conversation, decided)
        who = "resolved_by" if decided.decision in ("happened", "not_happened") else "decided_by"
        by = {} if row.kind == "confirmation" else {who: decided.by}
        audit = t.calls.update().where(t.calls.c.id == decided.call)
        connection.execute(audit.values({"outcome": decided.decision, "updated_at": now, **by}))
    elif (row.state, payload.get("edited")) != (decided.decision, decided.digest):
        raise ConflictError(_conflict(row, decided))


def _changes_nothing(edit: e.Decided, shown: dict[str, Any]) -> bool:
    """An edit that gives the request as it stands is a plain approval, so the others' still count."""
    is_same = edit.arguments == shown["arguments"] and edit.quote in (None, shown.get("quote"))
    return is_same and "edited" not in shown


def _with_signature(
    connection: sa.Connection, conversation: str, payload: dict[str, Any], decided: e.Decided
) -> list[str]:
    signed_by: list[str] = payload["signed_by"]
    if decided.by is None or signoffs.person(decided.by) in map(signoffs.person, signed_by):
        return signed_by
    if signoffs.missing(payload["signoffs"], [*signed_by, decided.by]):
        conversations.post(connection, conversation, e.Signed(decided.call, decided.approval, decided.by))
        signature = {"approval": decided.approval, "signed_by": decided.by, "at": time.time()}
        connection.execute(t.signatures.insert(), signature)
    return [*signed_by, decided.by]


def not_open(connection: sa.Connection, ids: Sequence[str]) -> Iterable[str]:
    """Those of them that have been decided or have expired."""
    return (
        sorted(connection.scalars(sa.select(_table.c.id).where(_table.c.id.in_(ids), ~is_open())))
        if ids
        else ()
    )


def replace_reason(connection: sa.Connection, id: str, reason: str) -> None:
    stored = connection.execute(sa.select(_table.c.payload).where(_table.c.id == id)).scalar_one()
    payload = codec.dumps({**json.loads(stored), "reason": reason})
    connection.execute(_table.update().where(_table.c.id == id).values(payload=payload))


def _conflict(row: sa.Row[Any], decided: e.Decided) -> str:
    if row.state in ("pending", "expired"):
        return f"{row.kind.capitalize()} {row.id} has expired. The user must ask again."
    if row.state == "settled" and row.kind != "review":
        return (
            f"The journal was restored, so {row.id} may have been carried out already. Staff must resolve it."
        )
    if row.kind == "confirmation":
        return f"Confirmation {row.id} was already {row.state}."
    if row.state == "settled":
        source = f"{row.decided_by} has found it out" if row.decided_by else "the tool's own result came in"
        return f"The outcome of {row.call} is known by now: {source}."
    if row.kind == "review":
        return f"{row.decided_by} has already resolved {row.call} as {row.state.replace('_', ' ')}."
    detail = ", with other arguments" if row.state == decided.decision else ""
    return f"Approval {row.id} was already {row.state} by {row.decided_by}{detail}."


def replace(
    connection: sa.Connection, conversation: str, ids: Iterable[str], elsewhere: bool = False
) -> None:
    """Closes confirmations by their ids or their calls', unless they have been answered or have expired."""
    for id in ids:
        asked = find(connection, id, FOR_USERS)
        with contextlib.suppress(ConflictError, NotFoundError):
            decide(
                connection, conversation, e.Decided(asked.call_id, asked.id, "replaced", elsewhere=elsewhere)
            )


def expire(connection: sa.Connection, conversation: str) -> None:
    overdue = sa.select(_table.c.id, _table.c.call).where(
        _table.c.conversation == conversation, _PENDING, _table.c.expires_at <= time.time()
    )
    for id, call in connection.execute(overdue).all():
        decide(connection, conversation, e.Decided(call, id, "expired"))


def _record(row: sa.Row[Any]) -> Approval:
    payload = json.loads(row.payload or "{}")
    signed_by = payload.get("signed_by", [])
    overdue = row.state == "pending" and row.expires_at is not None and row.expires_at <= time.time()
    return Approval(
        id=row.id,
        kind=row.kind,
        state="expired" if overdue else row.state,
        call_id=row.call,
        conversation=row.conversation,
        agent=row.agent,
        user=row.user_id,
        tool=row.tool,
        arguments=payload.get("arguments"),
        summary=payload.get("summary", ""),
        created_at=utc(row.created_at),
        expires_at=None if row.expires_at is None else utc(row.expires_at),
        decided_by=row.decided_by,
        reason=payload.get("reason"),
        cause=payload.get("cause"),
        quote=from_stored(payload.get("quote")),
        earlier_quote=from_stored(payload.get("earlier_quote")),
        signed_by=tuple(signed_by),
        missing=signoffs.missing(payload.get("signoffs", ()), signed_by) if row.state == "pending" else None,
    )

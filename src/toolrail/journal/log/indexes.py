"""Keeps the audit log, the approvals, the usage and the totals in step with the events."""

import time
from typing import Any

import sqlalchemy as sa

from toolrail.core import events as e
from toolrail.core.fold.requests import tokens_in
from toolrail.core.state import Call, Header, Run, State
from toolrail.core.vocabulary import RunEnding
from toolrail.journal.db.statements import Statement
from toolrail.journal.db.tables import calls, usage
from toolrail.journal.log import approvals, codec, totals

_INSERT_CALL = Statement(calls.insert())
_UPDATE_CALL = Statement(calls.update().where(calls.c.id == sa.bindparam("call_id")))
_RESERVE = Statement(usage.insert())
_SETTLE = Statement(usage.update().where(usage.c.id == sa.bindparam("request")))


def status(state: State) -> RunEnding | None:
    return (state.last_answer.status or "failed") if state.last_answer and state.run is None else None


def write(
    connection: sa.Connection,
    header: Header,
    entries: list[e.Entry],
    changed: list[Call],
    new: set[str],
    ended: list[Run],
) -> None:
    now = time.time()
    for call in changed:
        if call.id in new:
            _INSERT_CALL.queue(connection, _identity(header, call) | _progress(call, now))
        else:
            _UPDATE_CALL.queue(connection, {"call_id": call.id} | _progress(call, now))
    for entry in entries:
        _write_usage(connection, header, entry)
        if isinstance(entry.event, e.Reread):
            _INSERT_CALL.queue(connection, _reread(header, entry, entry.event))
    approvals.index(connection, header.id, entries, changed)
    if ended:
        totals.add(connection, header, ended)


def _identity(header: Header, call: Call) -> dict[str, Any]:
    return {
        "id": call.id,
        "conversation": header.id,
        "agent": header.agent,
        "account": header.account,
        "tool": call.shown_name,
        "at": call.at,
        "response_id": call.response_id,
        "request_id": call.request_id,
    }


def _progress(call: Call, now: float) -> dict[str, Any]:
    finished = call.finished
    return {
        "outcome": call.outcome,
        "updated_at": now,
        "latency_ms": finished.latency_ms if finished else None,
        "attempts": call.attempts,
        "decided_by": call.decision.by if call.decision else None,
        "resolved_by": call.resolved_by,
        "finished_seq": call.finished_seq,
        "payload": codec.dumps(call.arguments),
        "verdicts": codec.dumps(call.verdicts) if call.verdicts else None,
        "obstacle": call.obstacle and codec.dumps(call.obstacle),
    }


def _reread(header: Header, entry: e.Entry, read: e.Reread) -> dict[str, Any]:
    return {
        "id": read.id,
        "conversation": header.id,
        "agent": header.agent,
        "account": header.account,
        "at": entry.at,
        "tool": read.tool,
        "outcome": read.outcome,
        "updated_at": entry.at,
        "latency_ms": read.latency_ms,
        "attempts": read.attempts,
        "finished_seq": entry.seq,
        "payload": codec.dumps(read.arguments),
    }


def _write_usage(connection: sa.Connection, header: Header, entry: e.Entry) -> None:
    event = entry.event
    if isinstance(event, e.Requested):
        row = {
            "id": event.request,
            "conversation": header.id,
            "account": header.account,
            "model": event.model,
        }
        _RESERVE.queue(
            connection, {**row, "at": entry.at, "settled": False, "tokens": event.tokens, "cost": event.cost}
        )
    elif isinstance(event, e.Settled | e.Responded):
        estimated = event.estimated or (isinstance(event, e.Settled) and event.lost)
        settled: dict[str, Any] = {"request": event.request, "settled": True, "estimated": estimated}
        if event.usage is not None:
            settled |= {"tokens": tokens_in(event.usage), "cost": event.cost}
        elif isinstance(event, e.Settled) and not event.lost:
            settled |= {"tokens": 0, "cost": 0}
        _SETTLE.queue(connection, settled)

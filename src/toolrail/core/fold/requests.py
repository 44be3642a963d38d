"""Folds the events of requests and replies."""

import json
from typing import assert_never

from toolrail.core import events as e
from toolrail.core.state import Call, State
from toolrail.core.transcript import Measured, Transcript, text_block

_PROMPT_AND_OUTPUT = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")


def apply(state: State, event: e.RequestEvent, at: float) -> list[Call]:
    match event:
        case e.Configured():
            state.definitions, state.loaded = event.definitions, event.loaded
            state.transcript.unbind()
        case e.Routed():
            state.route = state.open_run.route = event
        case e.Requested():
            state.request = event
            state.open_run.paused = None
        case e.Settled():
            _settle(state, event)
        case e.Responded():
            return _respond(state, event, at)
        case e.Withdrawn():
            _withdraw(state.transcript, event)
        case e.Compacted():
            state.transcript.replace(event.replaced)
            if event.notice is not None:
                state.transcript.drop(event.dropped, event.kept, event.notice)
                state.transcript.summary = event.summary
        case e.Closing():
            state.open_run.closing = event.reason
            state.transcript.add("instruction", [text_block(event.instruction)])
        case _:
            assert_never(event)
    return []


def tokens_in(usage: dict[str, int]) -> int:
    return sum(usage.get(kind, 0) for kind in _PROMPT_AND_OUTPUT)


def _withdraw(transcript: Transcript, event: e.Withdrawn) -> None:
    transcript.withdraw(event.sources, keeps_message=event.keeps_message)
    if event.turn is not None:
        transcript.take_back(event.turn)
    if event.notice is not None:
        transcript.add("record", [text_block(event.notice)])


def _settle(state: State, event: e.Settled) -> None:
    assert state.request is not None
    if event.usage is not None:
        _charge(state, event.usage, tokens_in(event.usage), event.cost)
    elif event.lost:
        _charge(state, {}, state.request.tokens, state.request.cost)
    if event.container_gone:
        state.transcript.container = None
    state.request = None


def _charge(state: State, usage: dict[str, int], tokens: int, cost: int | None) -> None:
    run = state.open_run
    run.usage.update(usage)
    run.tokens += tokens
    run.spent += cost or 0
    run.unpriced |= cost is None


def _respond(state: State, event: e.Responded, at: float) -> list[Call]:
    assert state.request is not None
    run, tokens = state.open_run, tokens_in(event.usage)
    _charge(state, event.usage, tokens, event.cost)
    size = tokens if event.context is None else event.context
    state.transcript.measured = Measured(state.request.model, state.definitions, size) if size else None
    state.transcript.refusals = state.transcript.refusals + 1 if event.stop_reason == "refusal" else 0
    state.request = None
    state.transcript.container = event.container or state.transcript.container
    state.transcript.accept(event.content if event.keep else [], is_draft=event.is_dropped)
    if event.instruction:
        state.transcript.add("instruction", [text_block(event.instruction)])
    if event.then == "end":
        run.ending = e.RunEnded(run.id, event.reason, event.failure)
    run.retries = run.retries + 1 if event.then in ("retry", "grow") else 0
    run.objection, run.misstatements = event.objection, run.misstatements + event.misstates
    if event.then == "grow":
        run.room *= 2
    run.reply = event.content if event.then == "end" and not event.is_dropped else []
    if not event.keep:
        return []
    run.iterations += 1
    run.choice = None
    uses = [block for block in event.content if block["type"] == "tool_use"]
    calls = [
        Call(
            id,
            use["name"],
            None if id in event.malformed else use["input"],
            run,
            at,
            use["id"],
            event.response_id,
            event.request_id,
        )
        for id, use in zip(event.calls, uses, strict=True)
    ]
    state.calls.update((call.id, call) for call in calls)
    run.calls += calls
    run.work = run.turn = calls
    run.identical_turns = run.identical_turns + 1 if _repeats(calls, run.previous_turn) else 1
    return calls


def _repeats(turn: list[Call], previous: list[Call]) -> bool:
    # Asking anew is right after a failure upstream, and after `verify` has found that nothing happened.
    may_retry = any(call.stage.fault == "upstream" or call.outcome == "not_happened" for call in previous)
    if not turn or len(turn) != len(previous) or may_retry:
        return False
    return _signature(turn) == _signature(previous)


def _signature(turn: list[Call]) -> list[str]:
    return sorted(json.dumps([call.tool, call.input], sort_keys=True) for call in turn)

"""Applies an event to the state. It carries out recorded decisions, and makes none."""

import json
from dataclasses import replace
from typing import assert_never

from toolrail.core import events as e
from toolrail.core import prompts
from toolrail.core.state import Call, Measured, Run, State
from toolrail.core.transcript import text_block
from toolrail.core.vocabulary import Block, Outcome

_PROMPT_AND_OUTPUT = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")


def apply(state: State, entry: e.Entry) -> list[Call]:
    """Folds one event into the state, and returns the calls that it changed."""
    state.seq, at, event = entry
    match event:
        case e.Received():
            state.waiting[event.message] = event
        case e.RunStarted():
            return _start(state, event, at)
        case e.Configured():
            state.definitions, state.loaded = event.definitions, event.loaded
            state.transcript.unbind()
        case e.Routed():
            state.route = _run(state).route = event
        case e.Opened():
            _open(state, event)
        case e.Requested():
            state.request = event
            _run(state).paused = None
        case e.Settled():
            _settle(state, event)
        case e.Responded():
            return _respond(state, event, at)
        case e.Withdrawn():
            state.transcript.withdraw(event.sources)
        case e.Closing():
            _run(state).closing = event.reason
            state.transcript.add("instruction", [text_block(event.instruction)])
        case e.ApprovalRequested() | e.Decided() | e.Postponed() | e.CallStarted() | e.CallFinished():
            call = state.calls[event.call]
            _change(state, call, event, at)
            if call.id in state.held:
                call.held_at = at
            return [call]
        case e.Answered():
            _answer(state, event)
        case e.Paused():
            _run(state).paused = event.error
        case e.RunEnded():
            _run(state).ended = event
            state.last_run, state.run = state.run, None
        case _:
            assert_never(event)
    return []


def tokens_in(usage: dict[str, int]) -> int:
    return sum(usage.get(kind, 0) for kind in _PROMPT_AND_OUTPUT)


def _run(state: State) -> Run:
    assert state.run is not None
    return state.run


def _start(state: State, event: e.RunStarted, at: float) -> list[Call]:
    message = None if event.message is None else state.waiting.pop(event.message)
    run = state.run = Run(event.run, message, at)
    for call in map(state.calls.__getitem__, event.calls):
        call.run = run
        run.calls.append(call)
        run.work.append(call)
        run.by_digest.update(dict.fromkeys(call.digests, call))
    if message is None:
        return []
    state.runs_by_message[message.message] = run
    run.choice = message.tool_choice
    if message.direct is None:
        return []
    state.direct = True
    call = Call(message.direct["id"], message.direct["tool"], message.direct["input"], run, at)
    state.calls[call.id] = call
    run.calls.append(call)
    run.work.append(call)
    return [call]


def _open(state: State, event: e.Opened) -> None:
    run, transcript = _run(state), state.transcript
    run.opened = True
    for earlier in run.message.history if run.message else ():
        transcript.add("history", earlier["content"], earlier["role"])
    for call, note in event.notes.items():
        del state.unreported[call]
        transcript.add("note", [text_block(note)])
    if run.message:
        transcript.add("message", run.message.content)
    for instruction in event.instructions:
        transcript.add("instruction", [text_block(instruction)])


def _settle(state: State, event: e.Settled) -> None:
    assert state.request is not None
    if event.usage is not None:
        _charge(state, event.usage, tokens_in(event.usage), event.cost)
    elif event.lost:
        _charge(state, {}, state.request.tokens, state.request.cost)
    state.request = None


def _charge(state: State, usage: dict[str, int], tokens: int, cost: int | None) -> None:
    run = _run(state)
    run.usage.update(usage)
    run.tokens += tokens
    run.spent += cost or 0
    run.unpriced |= cost is None


def _respond(state: State, event: e.Responded, at: float) -> list[Call]:
    assert state.request is not None
    run, tokens = _run(state), tokens_in(event.usage)
    _charge(state, event.usage, tokens, event.cost)
    state.measured = Measured(state.request.model, state.definitions, tokens) if tokens else None
    state.request = None
    run.container = event.container or run.container
    state.transcript.accept(event.content if event.keep else [])
    if event.instruction:
        state.transcript.add("instruction", [text_block(event.instruction)])
    if event.then == "end":
        run.ending = e.RunEnded(run.id, event.reason, event.failure)
    run.retries = run.retries + 1 if event.then in ("retry", "grow") else 0
    if event.then == "grow":
        run.room *= 2
    run.reply = event.content if event.keep and event.then == "end" else []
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
    if not turn or len(turn) != len(previous) or any(call.stage.fault == "upstream" for call in previous):
        return False
    return _signature(turn) == _signature(previous)


def _signature(turn: list[Call]) -> list[str]:
    return sorted(json.dumps([call.tool, call.input], sort_keys=True) for call in turn)


def _change(state: State, call: Call, event: e.Move | e.Postponed, at: float) -> None:
    match event:
        case e.ApprovalRequested():
            _admit(call, event.arguments, event.digest)
            if call.decision and call.edited:  # asked again, and the reviewer's arguments still count
                call.input = call.decision.input
            call.approval, call.decision = event, None
            call.answer = call.answer or e.CallFinished(call.id, event.outcome, event.text, is_error=False)
            _move(state, call, event.outcome)
        case e.Decided(decision="happened" | "not_happened"):
            call.resolution = event
            _conclude(state, call, event.decision)
        case e.Decided(decision="approved"):
            call.decision = event
            if event.digest is not None:
                call.arguments, call.digests = event.arguments, (*call.digests, event.digest)
            _move(state, call, event.outcome)
        case e.Decided():
            call.decision = event
            _conclude(state, call, event.decision)
        case e.Postponed():
            call.not_before = event.until
        case e.CallStarted():
            _admit(call, event.arguments, event.digest)
            call.started, call.started_at, call.starts = event, at, call.starts + 1
            _move(state, call, event.outcome)
        case e.CallFinished():
            _finish(state, call, event)


def _admit(call: Call, arguments: object, digest: str) -> None:
    if call.outcome == "queued":
        call.run.charged[call.tool] += 1
    call.arguments, call.digests = arguments, (*call.digests, digest)
    call.run.by_digest[digest] = call


def _finish(state: State, call: Call, event: e.CallFinished) -> None:
    call.finished, call.finished_seq = event, state.seq
    if event.arguments is not None:
        call.arguments = event.arguments
    if event.outcome == "unknown":
        call.reviews += 1
        call.resolution = None
    if event.outcome == "rate_limited":
        call.run.charged[call.tool] += 1
    if call.answer is None:
        call.answer = event
        _move(state, call, event.outcome)
    else:
        _conclude(state, call, event.outcome)


def _conclude(state: State, call: Call, outcome: Outcome) -> None:
    _move(state, call, outcome)
    if not state.direct:
        state.unreported[call.id] = call


def _move(state: State, call: Call, outcome: Outcome) -> None:
    call.outcome = outcome
    if call.stage.is_held:
        state.held[call.id] = call
    else:
        state.held.pop(call.id, None)


def _answer(state: State, event: e.Answered) -> None:
    run = _run(state)
    results = []
    for call in run.turn:
        assert call.answer is not None
        answer = call.answer
        if call.id in event.shortened:
            answer = replace(answer, text=event.shortened[call.id])
        results.append(_result_block(call, answer))
    state.transcript.add("result", results)
    all_mistaken = all(call.stage.fault == "claude" for call in run.turn)
    run.failing_turns = run.failing_turns + 1 if all_mistaken else 0
    run.previous_turn, run.turn = run.turn, []


def _result_block(call: Call, answer: e.CallFinished) -> Block:
    block: Block = {"type": "tool_result", "tool_use_id": call.tool_use_id}
    if any(part["type"] == "tool_reference" for part in answer.blocks):
        block["content"] = answer.blocks
    elif answer.blocks:
        block["content"] = [text_block(answer.text), *answer.blocks] if answer.text.strip() else answer.blocks
    else:
        block["content"] = answer.text if answer.text.strip() else prompts.EMPTY_RESULT
    if answer.is_error:
        block["is_error"] = True
    return block

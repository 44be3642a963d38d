"""Folds the events of calls."""

from dataclasses import replace

from toolrail.core import events as e
from toolrail.core import prompts
from toolrail.core.fold import children
from toolrail.core.lifecycle import STAGES
from toolrail.core.state import Agreement, Call, State
from toolrail.core.transcript import text_block
from toolrail.core.vocabulary import Block, Outcome


def apply(state: State, event: e.CallEvent, at: float) -> list[Call]:
    if isinstance(event, e.Answered):
        _answer(state, event)
        return []
    if isinstance(event, e.Reread):
        return []
    if isinstance(event, e.ChildReported):
        children.report(state, event)
        return []
    call = state.calls[event.call]
    if isinstance(event, e.VerifyPlanned):
        call.verify_at, call.verifications = event.at, call.verifications + 1
        return []
    if isinstance(event, e.Judged):
        call.verdicts = event.verdicts
        return [call]
    if isinstance(event, e.Signed):
        call.signed_by = [*call.signed_by, event.by]
        return []
    _change(state, call, event, at)
    state.has_quotes |= call.receipt is not None
    if call.counts_since is None and call.stage.counts:
        call.counts_since = at
    if call.id in state.held:
        call.held_at = at
    return [call]


def _change(state: State, call: Call, event: e.Move, at: float) -> None:
    match event:
        case e.ApprovalRequested():
            _ask(state, call, event)
        case e.Decided():
            if call.stage.is_at_gate and event.decision == "happened":  # staff have done it by hand
                call.started_at = at
            _decide(state, call, event)
        case e.Postponed():
            call.not_before, call.obstacle, call.started = event.until, event.cause, None
            call.setbacks += event.cause is not None and not event.paused
            _move(state, call, event.outcome)
        case e.CallStarted():
            _admit(call, event.arguments, event.digest)
            call.started, call.started_at, call.starts = event, at, call.starts + 1
            call.first_key, call.obstacle, call.quote = event.key or call.first_key, None, event.quote
            _move(state, call, event.outcome)
        case e.CallDeferred():
            call.deferred = event
            _tell(state, call, e.CallFinished(call.id, event.outcome, event.text, is_error=False))
        case e.CallFinished():
            call.finished_at = at
            if call.started is None and event.outcome == "unknown":  # after a restore: at the latest now
                call.started_at, call.obstacle = call.started_at or at, None
            _finish(state, call, event)


def _ask(state: State, call: Call, event: e.ApprovalRequested) -> None:
    _admit(call, event.arguments, event.digest)
    if call.decision and call.edited:  # asked again, and the reviewer's arguments still count
        call.input = call.decision.input
    if event.gate == "approval":
        call.decision = None
    if call.approval and call.approval.gate != event.gate and not state.direct:
        state.unreported[call.id] = call  # the user must hear that it now waits for someone else
    call.approval, call.first_key = event, event.key or call.first_key
    call.quote, call.signed_by = event.quote, event.signed_by
    call.agreed.pop(event.gate, None)
    call.started, call.obstacle, call.setbacks, call.not_before = None, None, 0, 0
    call.answer = call.answer or e.CallFinished(call.id, event.outcome, event.text, is_error=False)
    _move(state, call, event.outcome)


def _decide(state: State, call: Call, event: e.Decided) -> None:
    if event.decision in ("happened", "not_happened"):
        call.resolution = event
        return _conclude(state, call, event.outcome)
    assert call.approval is not None
    gate, agrees = call.approval.gate, STAGES[event.outcome].is_open
    if gate == "approval" and (not agrees or event.digest not in (None, call.digests[-1])):
        state.gated.add(call.tool)
    if gate == "approval" or not agrees:
        call.decision = event
    if event.digest is not None:
        call.arguments, call.digests = event.arguments, (*call.digests, event.digest)
        call.quote = event.quote
    if agrees:
        signed_by = event.signed_by or filter(None, [event.by])
        call.agreed[gate] = Agreement(call.digests[-1], call.approval, call.quote, tuple(signed_by))
    # Claude knows of its own replacement. But a parent that waits is only answered at the end of a run.
    if agrees or (event.decision == "replaced" and not event.elsewhere and (state.run or not state.owed)):
        return _move(state, call, event.outcome)
    return _conclude(state, call, event.outcome)


def _admit(call: Call, arguments: object, digest: str) -> None:
    if call.outcome == "queued":
        call.run.charged[call.tool] += 1
    call.arguments, call.digests = arguments, (*call.digests, digest)
    call.run.by_digest[digest] = call


def _finish(state: State, call: Call, event: e.CallFinished) -> None:
    call.finished, call.finished_seq, call.quote = event, state.seq, event.quote or call.quote
    if event.arguments is not None:
        call.arguments = event.arguments
    if event.outcome == "unknown":
        call.reviews += 1
        call.resolution = call.verify_at = None
    if event.outcome == "rate_limited":
        call.run.charged[call.tool] += 1
    _tell(state, call, event)


def _tell(state: State, call: Call, news: e.CallFinished) -> None:
    """Claude hears it as the call's result if that is still to be sent, and otherwise in a notice."""
    if call.started:
        state.heard_from.add(call.tool)
        if call.started.untrusted:
            state.tainted_by.add(call.tool)
    is_unsent = state.run is not None and call in state.run.turn
    if call.answer is None or (is_unsent and (call.stage.waits_for == "result" or news.by)):
        call.answer = news
        _move(state, call, news.outcome)
    else:
        _conclude(state, call, news.outcome)


def _conclude(state: State, call: Call, outcome: Outcome) -> None:
    _move(state, call, outcome)
    if not state.direct:
        state.unreported[call.id] = call


def _move(state: State, call: Call, outcome: Outcome) -> None:
    if call.stage.is_in_doubt:  # approved calls of its tool may have been waiting for this
        for other in state.held.values():
            if other.tool == call.tool and other.obstacle:
                other.not_before = 0
    call.outcome = outcome
    if call.stage.is_held:
        state.held[call.id] = call
    else:
        state.held.pop(call.id, None)


def _answer(state: State, event: e.Answered) -> None:
    run = state.open_run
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

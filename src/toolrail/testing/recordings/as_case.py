"""Turns a recording into a behavioural case."""

from itertools import takewhile
from typing import Any

from toolrail.errors import SetupError
from toolrail.testing.cases import Case
from toolrail.testing.recordings.differences import Wording
from toolrail.testing.recordings.format import RecordedCall, Recording

_MOCKED = ("ok", "error", "unavailable", "timeout", "unknown")


def as_case(recording: Recording, name: str) -> Case:
    """It expects the recorded calls and mocks their results. No reviewer takes part in a case, so it
    ends before the first decision."""
    turns = [turn for turn in takewhile(lambda turn: not turn.decisions, recording.turns) if turn.replies]
    calls = [call for turn in turns for call in turn.calls if call.gated or call.outcome in _MOCKED]
    calls = [call for call in calls if isinstance(call.arguments, dict)]
    status = next((turn.status for turn in turns[-1:]), None)
    if not (calls or status):
        raise SetupError(f"{name} has neither a call nor an answer, so a case would have nothing to check.")
    wording = Wording(recording)
    expected = {call.id: _stable(call.arguments, wording) for call in calls}
    mocks: dict[str, list[Any]] = {}
    for call in calls:
        if not (call.gated or call.partial):
            several = sum(other.tool == call.tool for other in calls) > 1
            when = {"when": expected[call.id]} if several and expected[call.id] else {}
            mocks.setdefault(call.tool, []).append({**when, **_answer(call)})
    return Case(
        name=name,
        user=recording.user,
        messages=[*(earlier.model_dump() for earlier in recording.history), *(t.message for t in turns)],
        mocks=mocks,
        must_call=[{call.tool: expected[call.id]} if expected[call.id] else call.tool for call in calls],
        expect_status=[status] if status else [],
    )


def _stable(arguments: dict[str, Any], wording: Wording) -> dict[str, Any]:
    """Without the model's own sentences, and without keys that a case would read as matchers."""
    return {
        key: _stable(value, wording) if isinstance(value, dict) else value
        for key, value in arguments.items()
        if not (wording.is_composed(value) or key.startswith("$"))
    }


def _answer(call: RecordedCall) -> dict[str, Any]:
    if call.outcome == "ok":
        return {"result": call.result}
    if call.outcome == "unknown":
        return {"crash": "The recorded call had an unknown outcome."}
    return {"error": call.error or "It failed."}

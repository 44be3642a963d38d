"""Turns a recording into a behavioural case."""

from collections.abc import Collection, Iterator
from typing import Any, get_args

from toolrail.errors import SetupError
from toolrail.journal.log.decisions import UserDecision
from toolrail.testing.cases import Case
from toolrail.testing.recordings.differences import Wording
from toolrail.testing.recordings.format import RecordedCall, RecordedRun, Recording
from toolrail.tools import Tool
from toolrail.tools.schemas import Place, normalised

_MOCKED = ("ok", "error", "unavailable", "timeout", "unknown")


def as_case(recording: Recording, name: str, tools: Collection[Tool] = ()) -> Case:
    """It expects the recorded calls and mocks their results. No reviewer takes part in a case, so it
    ends before a reviewer's first decision."""
    turns = [turn for turn in _staged(recording) if turn.replies]
    answers = {it.call: it.decision == "confirmed" for turn in turns for it in turn.decisions}
    calls = [call for turn in turns for call in turn.calls if call.waited or call.outcome in _MOCKED]
    calls = [call for call in calls if isinstance(call.arguments, dict)]
    status = next((turn.status for turn in turns[-1:]), None)
    if not (calls or status):
        raise SetupError(
            f"{name} has neither a call nor an answer that a case can stage, so there is nothing to check."
        )
    wording = Wording(recording)
    schemas = {tool.name: Place.root(normalised(tool.input_schema)) for tool in tools}
    expected = {c.id: _stable(_declared(c.arguments, schemas.get(c.tool)), wording) for c in calls}
    is_quoted = {tool.name: bool(tool.quote) for tool in tools}  # a summary is recorded as a quote too
    mocks: dict[str, list[Any]] = {}
    for call in calls:
        runs = not (call.gated or call.partial) and (answers.get(call.id) or not call.asked_user)
        mock = _answer(call) if runs else {}
        if call.quote and is_quoted.get(call.tool, bool(call.quote.pays or call.quote.charges)):
            mock["quote"] = call.quote.model_dump()
        if mock:
            several = sum(other.tool == call.tool for other in calls) > 1
            when = {"when": expected[call.id]} if several and expected[call.id] else {}
            mocks.setdefault(call.tool, []).append({**when, **mock})
    return Case(
        name=name,
        user=recording.user,
        messages=[
            *(earlier.model_dump() for earlier in recording.history),
            *(t.message for t in turns if t.message),
        ],
        data=recording.data,
        confirm=list(answers.values()),
        mocks=mocks,
        must_call=[{call.tool: expected[call.id]} if expected[call.id] else call.tool for call in calls],
        expect_status=[status] if status else [],
    )


def _staged(recording: Recording) -> Iterator[RecordedRun]:
    """A case's user answers confirmations at once and in order, so any other decision ends it.

    So does an outside event or a deferred call, which a case cannot stage.
    """
    asked: list[int] = []
    is_left_open = False
    for turn in recording.turns:
        if turn.event or any(call.deferred for call in turn.calls):
            return
        if turn.decisions:
            answered = [it.call for it in turn.decisions if it.decision in get_args(UserDecision)]
            if is_left_open or turn.message or len(turn.decisions) > 1 or not asked or answered != asked[:1]:
                return
            asked.pop(0)
        elif asked:
            is_left_open = True
        asked += [call.id for call in turn.calls if call.asked_user]
        yield turn


def _declared(value: Any, place: Place | None) -> Any:
    """Models add fields that the schema lacks, and a case would take those for misspellings."""
    if place and isinstance(value, list):
        return [_declared(item, place.child(index)) for index, item in enumerate(value)]
    if place and place.fields and isinstance(value, dict):
        return {key: _declared(item, place.child(key)) for key, item in value.items() if key in place.fields}
    return value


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

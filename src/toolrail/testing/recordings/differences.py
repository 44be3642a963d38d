"""How today's calls differ from the recorded ones."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from toolrail.core.lifecycle import STAGES
from toolrail.testing.recordings.format import RecordedCall, RecordedRun, Recording
from toolrail.tools import Tool

Kind = Literal["added", "missing", "reordered", "arguments", "approval", "outcome", "failed"]

_SERVED_AS_ERRORS = ("error", "timeout", "unavailable", "rate_limited", "cancelled")
_WITHOUT_AN_END = ("running", "approved")
_ABSENT = object()
_SHOWN = 200


@dataclass(frozen=True)
class Difference:
    """One way in which a replay differs from its recording."""

    turn: int
    kind: Kind
    tool: str | None
    detail: str

    def __str__(self) -> str:
        return f"turn {self.turn}, {self.kind}: {self.detail}"


class Wording:
    """Tells the sentences that the model composed, which differ in every run, from values that it copied."""

    def __init__(self, recording: Recording) -> None:
        given = [
            [earlier.content for earlier in recording.history],
            [turn.message for turn in recording.turns],
            [call.result for _, call in recording.calls()],
        ]
        self._given = _json(given).casefold()

    def is_composed(self, value: object) -> bool:
        if not isinstance(value, str) or sum(word.isalpha() for word in value.split()) < 2:
            return False
        return _json(value)[1:-1].casefold() not in self._given


class Comparison:
    """Unless it is `exact`, sentences that the model composed may be worded differently."""

    def __init__(self, recording: Recording, tools: Mapping[str, Tool], *, exact: bool) -> None:
        self._tools, self._exact, self._wording = tools, exact, Wording(recording)

    def of_turn(self, number: int, turn: RecordedRun, today: list[RecordedCall]) -> Iterator[Difference]:
        pairs = self._pairs(turn.calls, today)
        matched = {now.id for now in pairs.values()}
        for then in turn.calls:
            if (now := pairs.get(then.id)) is None:
                yield Difference(number, "missing", then.tool, f"{_shown(then)} is no longer called")
                continue
            for path, old, new in self._changes(then, now):
                yield Difference(number, "arguments", then.tool, f"{then.tool} {_change(path, old, new)}")
            if fate := _other_fate(then, now):
                yield Difference(number, fate[0], then.tool, f"{then.tool} {fate[1]}")
        # Where a recording stops in mid-run, nobody knows what would have followed.
        horizon = max(matched, default=0) if turn.status is None else float("inf")
        for now in today:
            if now.id not in matched and now.id < horizon:
                yield Difference(number, "added", now.tool, f"{_shown(now)} is new")
        if self._reordered(turn, pairs):
            before = ", ".join(call.tool for call in turn.calls if call.id in pairs)
            after = ", ".join(call.tool for call in today if call.id in matched)
            order = f"the order was {before}, and is now {after}"
            yield Difference(number, "reordered", None, order if before != after else f"among {before}")

    def _pairs(self, recorded: list[RecordedCall], today: list[RecordedCall]) -> dict[int, RecordedCall]:
        """Today's call for each recorded one: an equal one if there is any, else another of that tool."""
        pairs: dict[int, RecordedCall] = {}
        free = list(today)
        tests: list[Callable[[RecordedCall, RecordedCall], bool]] = [
            lambda then, now: then.arguments == now.arguments,
            lambda then, now: not any(self._changes(then, now)),
            lambda then, now: True,
        ]
        for fits in tests:
            for then in recorded:
                candidates = (now for now in free if now.tool == then.tool and fits(then, now))
                if then.id not in pairs and (now := next(candidates, None)):
                    pairs[then.id] = now
                    free.remove(now)
        return pairs

    def _reordered(self, turn: RecordedRun, pairs: dict[int, RecordedCall]) -> bool:
        """Calls that were asked for together and run concurrently have no order among themselves."""
        groups: list[list[int]] = []
        for reply in turn.replies:
            joins = False
            for call in (call for call in reply.calls if call.id in pairs):
                concurrent = call.tool in self._tools and self._tools[call.tool].effect != "write"
                if not (joins and concurrent):
                    groups.append([])
                groups[-1].append(pairs[call.id].id)
                joins = concurrent
        order = [id for group in groups for id in sorted(group)]
        return order != sorted(order)

    def _changes(self, then: RecordedCall, now: RecordedCall) -> Iterator[tuple[str, Any, Any]]:
        if then.arguments == now.arguments:
            return
        try:  # so that 10 and "10.00", or a default and its value, are the same
            old, new = (self._tools[call.tool].validate(call.arguments).data for call in (then, now))
        except Exception:  # also from the user's validators
            old, new = then.arguments, now.arguments
        for path, before, after in _changed_leaves("", old, new):
            if self._exact or not (isinstance(after, str) and self._wording.is_composed(before)):
                yield path, before, after


def _other_fate(then: RecordedCall, now: RecordedCall) -> tuple[Kind, str] | None:
    if then.asked_user and not now.asked_user and (now.gated or STAGES[now.outcome].tried):
        return "approval", "needed the user's confirmation, and now goes on without"
    if now.asked_user and not then.asked_user:
        return "approval", "now waits for the user's confirmation"
    if then.gated and not now.gated and STAGES[now.outcome].tried:
        return "approval", "needed approval, and now runs without"
    if now.gated and not then.gated:
        return "approval", "now waits for approval"
    if _ending(then) == _ending(now) or (then.partial and now.outcome == "invalid_result"):
        return None
    if then.outcome in _WITHOUT_AN_END and now.outcome == "error":
        return None
    return "outcome", f"ended as {then.outcome}, and now as {now.outcome}" + (
        f": {now.error}" if now.error else ""
    )


def _ending(call: RecordedCall) -> str:
    if call.outcome in _SERVED_AS_ERRORS:
        return "error"
    if call.outcome == "expired":  # a replay does not wait, so it says no instead
        return "denied" if call.gated else "declined"
    return call.outcome


def _changed_leaves(path: str, old: Any, new: Any) -> Iterator[tuple[str, Any, Any]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**old, **new}:
            yield from _changed_leaves(f"{path}.{key}", old.get(key, _ABSENT), new.get(key, _ABSENT))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, (before, after) in enumerate(zip(old, new, strict=True)):
            yield from _changed_leaves(f"{path}[{index}]", before, after)
    elif old != new:
        yield path.removeprefix("."), old, new


def _change(path: str, old: Any, new: Any) -> str:
    before, after = ("nothing" if value is _ABSENT else _brief(value) for value in (old, new))
    return f"got {before}{f' for `{path}`' if path else ''}, and now gets {after}"


def _shown(call: RecordedCall) -> str:
    return f"{call.tool} {_brief(call.arguments)}"


def _brief(value: object) -> str:
    text = _json(value)
    return text if len(text) <= _SHOWN else f"{text[:_SHOWN]}…"


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)

"""Applies an event to the state. It carries out recorded decisions, and makes none."""

from dataclasses import replace

from toolrail.core import events as e
from toolrail.core.fold import calls, handover, requests, runs
from toolrail.core.state import Call, State


def apply(state: State, entry: e.Entry) -> list[Call]:
    """Folds one event into the state, and returns the calls that it changed."""
    state.seq, at, event = entry
    if isinstance(event, e.CallFinished) and event.whole:  # too large for every cached state and checkpoint
        event = replace(event, whole=None)
    if isinstance(event, e.CallEvent):
        return calls.apply(state, event, at)
    if isinstance(event, e.RequestEvent):
        changed = requests.apply(state, event, at)
        runs.follow(state, event)
        return changed
    if isinstance(event, e.HandoverEvent):
        handover.apply(state, event)
        return []
    return runs.apply(state, event, at)

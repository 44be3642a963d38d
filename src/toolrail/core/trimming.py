"""Leaves out of a long conversation's state what no step needs any more. The journal still has it all."""

from toolrail.core.stand_ins import by_importance
from toolrail.core.state import Call, Run, State

RUNS_KEPT = 10
EFFECTS_KEPT = 200
"""Side effects stay longer than their runs, so that they can be restated beside a summary."""

_GONE = ""  # the id of a run that was left out


def trim(state: State) -> list[str]:
    """Keeps the latest runs, all that is open and the latest side effects. Returns the messages that went."""
    assert state.run is None
    old = list(state.runs_by_message)[:-RUNS_KEPT]
    for message in old:
        del state.runs_by_message[message]
    if old:
        state.whole_since = next(iter(state.runs_by_message.values())).at
    closed = [call for call in state.calls.values() if _is_history(state, call)]
    effects = [call for call in closed if call.may_have_acted]
    kept = by_importance(effects)[:EFFECTS_KEPT]
    for call in {*closed} - {*kept}:
        del state.calls[call.id]
    for call in kept:
        call.run = Run(_GONE, None, call.run.at)
    state.forgotten_effects += len(effects) - len(kept)
    state.checkpoint_seq = state.seq
    return old


def has_whole(state: State, call: str) -> bool:
    return call in state.calls and state.calls[call].run.id != _GONE


def _is_history(state: State, call: Call) -> bool:
    return call.run.at < state.whole_since and not call.stage.is_open and call.id not in state.unreported

"""What Claude reads in the place of turns, results and media that have left the transcript."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any, Literal

from toolrail.core import repeats
from toolrail.core.prompts import system_notice
from toolrail.core.state import Call, State

Detail = Literal["outcomes", "arguments", "results"]
"""How much is restated of a call. Each includes the one before it."""

_VALUE = 400  # characters of a call's arguments, and of its result
_CUT_PLACEHOLDER = re.compile(r"\[[^\]\s]{0,80}$")


def beginning(text: str, characters: int) -> str:
    """The text, or else its beginning and an ellipsis. No placeholder is cut in two."""
    if len(text) <= characters:
        return text
    return _CUT_PLACEHOLDER.sub("", text[:characters]) + "…"


def old_result(text: str, characters: int) -> str:
    return (
        f"{beginning(text, characters)}\n[The rest of this old result was put aside to save room. "
        "If you need it, look it up again, but repeat no call that changes something.]"
    )


def cut_result(text: str, characters: int) -> str:
    return (
        f"{beginning(text, characters)}\n[Result cut: the rest of it, and anything attached, does not fit "
        "within the limits of this conversation. The call was handled. Ask for less to see more.]"
    )


def cut_notice(text: str, characters: int) -> str:
    lead = "A notice was too long to be shown whole. This is how it began."
    return system_notice(lead, beginning(text, characters))


def old_media(kind: str) -> str:
    return f"[The {kind} that stood here was put aside for lack of room. Ask for it again if you need it.]"


def bad_media(kind: str) -> str:
    return f"[The {kind} that stood here cannot be read, as the API refused it. Say so if it matters.]"


def for_turns(state: State, summary: str | None, *, is_whole: bool, room: int, detail: Detail) -> str:
    """Stands in for all earlier turns. `is_whole` says that the summary covers them."""
    lead = "Earlier turns of this conversation were removed. "
    if summary:
        lead += "`summary` is a model's summary of them, and may be wrong or incomplete. "
    if not is_whole:
        lead += "Some or all of them could not be summarised, so ask the user for what you lack. "
    data = {"summary": summary} if summary else {}
    return _with_calls(state, lead, data, (), room, detail)


def for_withdrawal(state: State, calls: Iterable[Call], room: int) -> str:
    """Stands in for a withdrawn turn or notice. It has no results, as one may be what was refused."""
    lead = "A turn or a notice was refused and has been removed, with its results. "
    return _with_calls(state, lead, {}, calls, room, "arguments")


def matters(call: Call) -> bool:
    """Whether Claude must not forget the call: it has changed something, or may have, or still may."""
    return call.stage.is_held or (call.may_have_acted and call.stage.is_done)


def _with_calls(
    state: State, lead: str, data: dict[str, Any], more: Iterable[Call], room: int, detail: Detail
) -> str:
    """Restates calls from the journal in about `room` characters, so that no summary can lose one."""
    also = {call.id for call in more}
    calls = [call for call in state.calls.values() if matters(call) or call.id in also]
    shown = {}
    for call in by_importance(calls):
        if room <= 0:
            break
        shown[call.id] = _restated(call, detail)
        room -= len(json.dumps(shown[call.id]))
    if calls:
        lead += (
            "`calls` is the journal's own record, oldest first, of the calls that changed something and of "
            "those that still wait or are in doubt. Do not repeat them. "
        )
        data = {**data, "calls": [shown[call.id] for call in calls if call.id in shown]}
    if left_out := len(calls) - len(shown) + state.forgotten_effects:
        lead += f"The list is cut: {left_out} older call(s) are left out. "
    return system_notice(lead.rstrip(), data)


def by_importance(calls: list[Call]) -> list[Call]:
    """Open calls come first. Then the tools take turns, so that a rare call outlasts many common ones."""
    newer: Counter[str] = Counter()
    ranks = {}
    for call in reversed(calls):
        ranks[call] = (not call.stage.is_open, newer[call.tool])
        newer[call.tool] += 1
    return sorted(ranks, key=ranks.__getitem__)


def _restated(call: Call, detail: Detail) -> dict[str, Any]:
    entry: dict[str, Any] = {"tool": call.tool, "outcome": call.outcome}
    if detail != "outcomes":
        entry["arguments"] = _brief(call.arguments)
    if detail == "results" and call.stage.is_done:
        entry["result"] = beginning(repeats.outcome_text(call), _VALUE)
    return entry


def _brief(arguments: Any) -> Any:
    """Long values are cut first, so that an id or an amount is not lost behind a long text."""
    if isinstance(arguments, dict) and len(json.dumps(arguments)) > _VALUE:
        arguments = {name: _within(value, _VALUE // 4) for name, value in arguments.items()}
    return _within(arguments, 3 * _VALUE)


def _within(value: Any, characters: int) -> Any:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return value if len(text) <= characters else beginning(text, characters)

"""Plain sentences for the customer, for when Claude has not said what happened."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from toolrail.core import outline
from toolrail.core.state import Run
from toolrail.logs import log


@dataclass(frozen=True)
class Line:
    """One such sentence. `Agent(lines=...)` may give another text for it, in any language."""

    kind: str
    text: str
    facts: Mapping[str, Any] = field(default_factory=dict)


Reword = Callable[[Line], str | None]

_TOO_MUCH = "This request needed more work than is allowed for one message. Please ask for less at a time."
_CUT = "The answer could not be completed. Please try again."
_LINKED = "A linked document cannot be read here. Please attach the file itself."
_BY_REASON = {
    "iterations": _TOO_MUCH,
    "identical_turns": _TOO_MUCH,
    "tokens": _TOO_MUCH,
    "usd": _TOO_MUCH,
    "user_usd_per_day": "Today's limit has been reached. Please try again tomorrow.",
    "refusal": "This request cannot be answered.",
}


def stopped(run: Run) -> Line | None:
    """Why a run stopped short. None if it did not."""
    if run.ended is None or run.ended.failure:
        return Line("unavailable", "The assistant cannot answer just now. Please try again later.")
    reason = run.ended.reason
    if reason == "handover" and run.opened and not run.said:
        return Line("with_staff", "A member of staff will answer you here.")
    if reason and run.status in ("limit_reached", "refused", "truncated"):
        text = _LINKED if run.ended.error and _has_linked_document(run) else _BY_REASON.get(reason, _CUT)
        return Line(run.status, text, {"reason": reason, "detail": run.ended.error})
    return None


def _has_linked_document(run: Run) -> bool:
    content = run.message.content if run.message else ()
    return any(block["type"] == "document" and outline.is_fetched(block) for block in content)


def worded(line: Line, reword: Reword | None) -> str:
    """The application's text for a line, or ours if it gives none or fails."""
    try:
        return (reword and reword(line)) or line.text
    except Exception as error:
        log.error("The agent's `lines` raised %s, so the default wording is used.", type(error).__name__)
        return line.text

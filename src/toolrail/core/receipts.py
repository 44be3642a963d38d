"""Which side effects a run has touched, and where each stands, from the same facts as their entries."""

from itertools import chain
from typing import Any

from toolrail.core.events import StoredQuote
from toolrail.core.lifecycle import STAGES
from toolrail.core.state import Call, Run, State

Told = dict[str, Any]
"""What the customer may be told of a call. It is JSON, to pass from a child and into the outbox."""


def of_run(state: State, run: Run) -> list[Told]:
    """Those of the agents that it used as tools come last."""
    calls = list(dict.fromkeys(map(state.original, run.calls)))
    own = {
        call.key: told(call) for call in calls if is_worth_telling(call) and not _is_corrected(call, calls)
    }
    return [*own.values(), *(run.inherited.receipts | run.children.receipts).values()]


def has_moved_money(state: State, run: Run) -> bool:
    """Whether `of_run` may have a payment that is done. Every reply asks, so it must be quick."""
    calls = run.calls if state.has_quotes else []
    quoted = (it for it in reversed(calls) if it.receipt or it.outcome == "duplicate")
    others = (run.inherited.receipts | run.children.receipts).values()
    return any(map(is_payment, chain(map(told, map(state.original, quoted)), others)))


def is_payment(told: Told) -> bool:
    """Whether it has moved money."""
    quote = told["quote"]
    return bool(quote and (quote["pays"] or quote["charges"]) and STAGES[told["outcome"]].is_done)


def differs(one: StoredQuote, other: StoredQuote | None) -> bool:
    """Whether two quotes have other money."""
    return any(one.get(name) != (other or {}).get(name) for name in ("pays", "charges"))


def told(call: Call) -> Told:
    return {
        "call": call.id,
        "tool": call.tool,
        "arguments": call.arguments,
        "outcome": call.outcome,
        "uncertain": call.is_uncertain,
        "reviews": call.reviews,
        "summary": call.approval.summary if call.approval else None,
        "quote": call.receipt,
    }


def is_worth_telling(call: Call) -> bool:
    """A side effect is, and any call that a person was asked about. An agent's own calls speak for it."""
    if call.outcome == "duplicate":  # the call that it repeats speaks for it, if that is in this conversation
        return bool(call.finished and call.finished.under_way)
    if call.outcome in ("queued", "replaced") or (call.may_have_acted and not call.is_effect):
        return False
    return call.is_effect or call.approval is not None or bool(call.finished and call.finished.acts)


def _is_corrected(call: Call, calls: list[Call]) -> bool:
    """Whether it was refused, and Claude has used the tool again after reading that."""
    if call.stage.counts or call.approval or call.is_uncertain:
        return False
    later = [it for it in calls if it.tool == call.tool and it.at > call.at]
    if call.outcome == "duplicate":
        return any(it.arguments == call.arguments for it in later)
    was_malformed = call.stage.fault == "claude" and not call.stage.tried
    return any(
        was_malformed or it.stage.is_open or it.stage.is_done or it.arguments == call.arguments
        for it in later
    )

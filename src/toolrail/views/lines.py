"""What toolrail itself tells the customer: where each side effect stands, and why a run has stopped."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from toolrail.core import events as e
from toolrail.core import fold, outline, receipts
from toolrail.core.lifecycle import STAGES
from toolrail.core.limits import DAILY
from toolrail.core.receipts import Told
from toolrail.core.state import Header, Run, State
from toolrail.core.transcript import text_of
from toolrail.logs import log
from toolrail.money import from_stored
from toolrail.records import Receipt, ReceiptState, state_of, utc
from toolrail.views.snapshot import Snapshot


@dataclass(frozen=True)
class Line:
    """One such sentence. `Agent(lines=...)` may give another text for it, in any language."""

    kind: str
    text: str
    facts: Mapping[str, Any] = field(default_factory=dict)
    user: str | None = None
    data: Any = None
    """The conversation's, as in `ctx.data`."""


Reword = Callable[[Line], str | None]

_STANDS = {
    "call_done": "has been carried out",
    "call_failed": "could not be carried out",
    "call_blocked": "has not been started, since an earlier one may have gone through and is being checked",
    "call_denied": "was declined, and has not been carried out",
    "call_declined": "has not been carried out, as you asked",
    "call_expired": "has expired, and has not been carried out",
    "call_in_doubt": "is being checked, since it is not certain whether it went through",
    "call_to_confirm": "needs your confirmation, and has not been carried out yet",
    "call_waiting": "is waiting, and has not been carried out yet",
    "call_under_way": "was still under way when you asked again, and has not been started a second time",
    "call_started": "has been started, and is not finished yet",
}
_TOO_MUCH = "This request needed more work than is allowed for one message.", "Please ask for less at a time."
_CUT = "The answer could not be completed.", "Please try again."
_LINKED = "A linked document cannot be read here.", "Please attach the file itself."
_UNAVAILABLE = "The assistant cannot answer just now.", "Please try again later."
_BY_REASON = {
    "iterations": _TOO_MUCH,
    "identical_turns": _TOO_MUCH,
    "tokens": _TOO_MUCH,
    "usd": _TOO_MUCH,
    **dict.fromkeys(DAILY, ("Today's limit has been reached.", "Please try again tomorrow.")),
    "refusal": ("This request cannot be answered.",),
}


def state_told(told: Told) -> ReceiptState:
    if told["outcome"] == "duplicate":
        return "waiting"
    return state_of(told["outcome"], uncertain=told["uncertain"])


def about_call(told: Told) -> Line:
    """A receipt's sentence. Its text and facts have placeholders."""
    stage, state, quote = STAGES[told["outcome"]], state_told(told), from_stored(told["quote"])
    if told["outcome"] == "duplicate":
        kind = "under_way"
    elif state == "waiting":
        kind = (
            "started"
            if stage.acted == "maybe"
            else "to_confirm"
            if stage.waits_for == "confirmation"
            else "waiting"
        )
    elif state == "not_done":
        kind = told["outcome"] if stage.gated or told["outcome"] == "blocked" else "failed"
    else:
        kind = state
    stands = _STANDS[f"call_{kind}"]
    text = f"Your request ({told['tool'].replace('_', ' ')}) {stands}."
    if quote:
        text = f"Your request {stands}: {quote.text if state == 'not_done' else quote}"
    facts = {name: told[name] for name in ("tool", "arguments", "outcome", "summary")}
    return Line(f"call_{kind}", text, {**facts, "quote": quote})


def about_answer(told: Told) -> Line:
    """For an agent that is used as a tool, whose answer may have been a no."""
    text = f"There is news about your request ({told['tool'].replace('_', ' ')}). Please ask about it later."
    facts = {name: told[name] for name in ("tool", "arguments", "outcome", "summary", "quote")}
    return Line("call_answered", text, facts)


def receipt(told: Told, header: Header, reword: Reword | None, show: Callable[[str], str]) -> Receipt:
    """`show` fills the placeholders in."""
    return as_receipt(told, lambda line: show(worded(line, reword, header)))


def as_receipt(told: Told, word: Callable[[Line], str]) -> Receipt:
    line = about_call(told)
    quote = line.facts["quote"]
    return Receipt(
        call_id=told["call"],
        tool=told["tool"],
        state=state_told(told),
        text=word(line),
        pays=quote and quote.pays,
        charges=quote and quote.charges,
    )


def all_receipts(snapshot: Snapshot, reword: Reword | None) -> list[tuple[datetime, Receipt]]:
    """One for each side effect as it stands now, timed at the end of the last run that touched it.

    A call that waits for the customer has none, since a chat shows its confirmation.
    """
    if not snapshot.state.calls:
        return []
    state, latest = State(), dict[str, tuple[float, Told]]()
    for entry in snapshot.entries:
        run = state.run
        fold.apply(state, entry)
        if run and isinstance(entry.event, e.RunEnded | e.Paused):
            latest |= {it["call"]: (entry.at, it) for it in receipts.of_run(state, run)}
    found = []
    for id, (at, told) in latest.items():
        told = receipts.told(state.calls[id]) if id in state.calls else state.unbilled.receipts.get(id, told)
        if told["outcome"] not in ("pending_confirmation", "replaced"):
            found.append((utc(at), receipt(told, snapshot.header, reword, snapshot.vault.display)))
    return sorted(found, key=lambda pair: pair[0])


def without(notice: str | None, shown: Iterable[Receipt]) -> str:
    """What a notice says besides these receipts."""
    rest = f"\n{notice or ''}\n"
    for it in shown:
        rest = rest.replace(f"\n{it.text}\n", "\n", 1)
    return rest.strip()


def is_reported(run: Run) -> bool:
    """Whether Claude has had its say on what the run did, and no check doubts its figures."""
    return stopped(run) is None and bool(text_of(run.reply).strip()) and run.misstatements < 2


def notice(
    state: State, run: Run, header: Header, reword: Reword | None, show: Callable[[str], str]
) -> str | None:
    touched = receipts.of_run(state, run)
    lines = [about_call(it) for it in touched if state_told(it) != "done" or not is_reported(run)]
    lines += filter(None, [stopped(run, touched)])
    return "\n".join(show(worded(line, reword, header)) for line in lines) or None


def stopped(run: Run, touched: Sequence[Told] = ()) -> Line | None:
    """Why a run stopped short, if it did. Nobody is told to try again what is under way or done."""
    sentences = slice(1 if any(state_told(it) != "not_done" for it in touched) else None)
    if run.ended is None or run.ended.failure:
        return Line("unavailable", " ".join(_UNAVAILABLE[sentences]))
    reason = run.ended.reason
    if reason == "handover" and (run.opened or run.handed_over) and not run.said:
        return Line("with_staff", "A member of staff will answer you here.")
    if reason and run.status in ("limit_reached", "refused", "truncated"):
        why = _LINKED if run.ended.error and _has_linked_document(run) else _BY_REASON.get(reason, _CUT)
        return Line(run.status, " ".join(why[sentences]), {"reason": reason, "detail": run.ended.error})
    if run.objection and not touched:
        return Line("truncated", " ".join(_CUT), {"reason": "check_reply", "detail": run.objection})
    return None


def _has_linked_document(run: Run) -> bool:
    content = run.message.content if run.message else ()
    return any(block["type"] == "document" and outline.is_fetched(block) for block in content)


def worded(line: Line, reword: Reword | None, header: Header | None = None) -> str:
    """The application's text for a line, or ours if it gives none or fails."""
    if reword and header:
        line = replace(line, user=header.user, data=header.data and json.loads(header.data))
    try:
        return (reword and reword(line)) or line.text
    except Exception as error:
        log.error("The agent's `lines` raised %s, so the default wording is used.", type(error).__name__)
        return line.text

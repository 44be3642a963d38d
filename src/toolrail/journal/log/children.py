"""What an agent that is used as a tool posts to its parent, in the transaction that stores the news."""

import hashlib
from collections.abc import Iterator

import sqlalchemy as sa

from toolrail.core import events as e
from toolrail.core import prompts, receipts, steps
from toolrail.core.state import Call, Run, State
from toolrail.journal.log import conversations
from toolrail.privacy.vault import Vault


def child_id(parent: str, tool: str) -> str:
    """A parent has one conversation with each child, so a denial or a doubt there holds for its next call."""
    return "sub_" + hashlib.sha256(f"{parent}/{tool}".encode()).hexdigest()[:25]


def news(child: str, state: State, event: e.Event, vault: Vault) -> Iterator[e.Event]:
    """What the parent must hear of an event that has just been folded in."""
    run = state.run or state.last_run
    if not isinstance(event, e.RunEnded | e.Paused) or run is None:
        return
    awaits, untrusted = steps.awaited(state, state.held.values()), sorted(state.tainted_by)
    used = dict(run.usage), run.tokens, run.cost
    yield e.ChildReported(
        child, run.id, *used, awaits, untrusted, sorted(state.gated), receipts.of_run(state, run)
    )
    if run.updates and (said := vault.redact(words(run))):
        for call in run.updates:
            yield e.CallDeferred(call, prompts.deferred(said), None, 1, 0, child)
    for call, led_to in run.answers.items():
        yield e.CallFinished(call, "ok", answer(run, led_to, vault), is_error=False, attempts=1, late=True)


def words(run: Run) -> str:
    """All that a child said in a run, since its last reply may only refer to what stood beside a call."""
    return "\n\n".join(run.said)


def answer(run: Run, calls: list[Call], vault: Vault) -> str:
    text = vault.redact(words(run))
    if run.ended is None or run.status == "completed" or run.ended.reason in steps.WAITS:
        return str(text)
    effects = [[call.tool, call.arguments, call.outcome] for call in calls if call.may_have_acted]
    return prompts.child_stopped(text, run.ended.reason or "the model failed", effects)


def post(connection: sa.Connection, parent: str, reports: list[e.Event], vault: Vault) -> None:
    """The personal values that an answer has placeholders for go with it."""
    conversations.find(connection, parent, lock=True)
    said = repr(reports)
    conversations.save_secrets(connection, parent, [it for it in vault.secrets if it.placeholder in said])
    for report in reports:
        conversations.post(connection, parent, report)

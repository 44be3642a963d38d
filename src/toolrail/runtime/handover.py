"""What staff do with a conversation, and what they read of it. Python, HTTP and the shell all come here.

Each step is only stored. `journal/log/handover.py` says who may take it, and `core/fold/handover.py` what
Claude hears of it.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from toolrail.core import events as e
from toolrail.display import clean_text
from toolrail.errors import AccessError, ConflictError, NotFoundError, SetupError
from toolrail.journal.log.codec import new_id
from toolrail.journal.log.decisions import MAX_REASON
from toolrail.journal.log.handover import Held
from toolrail.journal.store import Store
from toolrail.options import check_name
from toolrail.records import Message
from toolrail.views.messages import messages
from toolrail.views.snapshot import Snapshot

MAX_TEXT = 20_000
LATEST_MESSAGES = 50


def take_over(store: Store, snapshot: Snapshot, by: str, reason: str | None, instead_of: str | None) -> None:
    """Makes `by` the holder. Without a new reason, that of a handover under way stands."""
    check_name("by", by)
    if instead_of is not None:
        check_name("instead_of", instead_of)
    redacted = snapshot.vault.redact(_text("A reason", reason, MAX_REASON)) if reason else None
    store.post_from_staff(snapshot.header.id, e.HandedOver(by, redacted), snapshot.vault, instead_of)


def say(store: Store, snapshot: Snapshot, text: str, by: str, message_id: str | None) -> None:
    """Writes to the customer, which makes `by` the holder if there is none. A repeat does nothing."""
    id = new_id("msg") if message_id is None else message_id
    check_name("by", by)
    check_name("message_id", id)
    redacted = snapshot.vault.from_staff(_text("A message from staff", text, MAX_TEXT))
    posted = {it.message: it.text for _, _, it in snapshot.posted if isinstance(it, e.StaffSaid)}
    earlier = (posted | snapshot.state.staff_messages).get(id)
    if earlier is None:
        store.post_from_staff(snapshot.header.id, e.StaffSaid(id, by, redacted), snapshot.vault, None)
    elif earlier != redacted:
        raise ConflictError(f"The message_id {id!r} was already used for another message. Give each its own.")


def hand_back(store: Store, snapshot: Snapshot, by: str) -> None:
    """Gives the conversation to Claude. Its driver finds out whether the customer waits for an answer."""
    check_name("by", by)
    store.post_from_staff(snapshot.header.id, e.HandedBack(by, new_id("msg")), snapshot.vault, None)


def _text(what: str, text: object, limit: int) -> str:
    if not isinstance(text, str) or not text.strip() or len(text) > limit:
        raise SetupError(f"{what} is a text of 1 to {limit:,} characters.")
    return clean_text(text)


@dataclass(frozen=True, kw_only=True)
class Handover:
    """A conversation that staff have, with real values."""

    conversation: str
    agent: str
    user: str | None
    since: datetime
    by: str | None
    """Its holder. None if Claude handed it over, and nobody has taken it yet."""
    reason: str | None
    messages: list[Message]
    """The latest."""


def with_staff(
    store: Store,
    agents: Sequence[str] | None,
    *,
    user: str | None = None,
    conversation: str | None = None,
    limit: int | None = None,
) -> list[Handover]:
    """The conversations that staff have, oldest first."""
    found = []
    for held in store.handovers(agents, user, conversation, limit):
        with contextlib.suppress(AccessError, NotFoundError):  # it was erased just now
            found.append(_read(store.snapshot(held.conversation), held))
    return found


def _read(snapshot: Snapshot, held: Held) -> Handover:
    return Handover(
        conversation=held.conversation,
        agent=held.agent,
        user=held.user,
        since=held.since,
        by=held.by,
        reason=snapshot.vault.reveal(held.reason),
        messages=list(messages(snapshot, reveal=True))[-LATEST_MESSAGES:],
    )

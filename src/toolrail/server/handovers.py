"""The conversations that staff have, as a reviewer reads them."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from toolrail.errors import AccessError, NotFoundError
from toolrail.journal.log import handover
from toolrail.journal.store import Store
from toolrail.records import Message, utc
from toolrail.views.messages import messages

LATEST_MESSAGES = 50


@dataclass(frozen=True, kw_only=True)
class Handover:
    """A conversation that staff have, with real values."""

    conversation: str
    agent: str
    user: str | None
    since: datetime
    by: str | None
    """Who took it over last. None if Claude handed it over."""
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
    """Oldest first. It blocks."""
    found = []
    for held in store.with_staff(agents, user, conversation, limit):
        with contextlib.suppress(AccessError, NotFoundError):  # it was erased just now
            found.append(_read(store, held))
    return found


def _read(store: Store, held: handover.Held) -> Handover:
    snapshot = store.snapshot(held.conversation)
    last = snapshot.handover
    return Handover(
        conversation=held.conversation,
        agent=snapshot.header.agent,
        user=snapshot.header.user,
        since=utc(held.since),
        by=last.by if last else None,
        reason=snapshot.vault.reveal(last.reason) if last else None,
        messages=list(messages(snapshot, reveal=True))[-LATEST_MESSAGES:],
    )

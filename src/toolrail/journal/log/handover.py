"""Who has a conversation: Claude, staff at large, or one of them, its holder.

The column `staff_since` changes with the mail that announces it. Every commit checks that column, which is
how a driver in the middle of a run learns that it must stop.

The holder is whoever the latest `HandedOver` names, in the mailbox or else among the events. Each step of
staff is checked against that under the conversation's lock, so two colleagues cannot both have it.
"""

import contextlib
import time
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple, TypeVar, get_args

import sqlalchemy as sa

from toolrail.core import events as e
from toolrail.core.quotations import files_of, with_quotations
from toolrail.errors import ConflictError, JournalError, SetupError
from toolrail.journal.db import tables as t
from toolrail.journal.log import codec, conversations
from toolrail.privacy.vault import Vault
from toolrail.records import utc
from toolrail.views.damage import naming_damage

_KINDS = [kind.__name__ for kind in get_args(e.HandoverEvent)]
_Event = TypeVar("_Event", bound=e.Event)


def post(
    connection: sa.Connection, conversation: str, event: e.HandoverEvent, vault: Vault, instead_of: str | None
) -> None:
    """Stores a step of staff, unless a colleague holds the conversation who is not `instead_of`."""
    header = conversations.find(connection, conversation, lock=True)
    if header.top:
        raise SetupError(f"Conversation {conversation!r} is between two agents. Take over {header.top!r}.")
    if isinstance(event, e.StaffSaid) and not header.with_staff:
        raise ConflictError(f"Claude has conversation {conversation!r}. Take it over before you write in it.")
    if isinstance(event, e.HandedBack) and not header.with_staff:
        return
    held = _handed_over(connection, conversation) if header.with_staff else e.HandedOver()
    if held.by not in (None, event.by, instead_of):
        raise ConflictError(
            f"{held.by} has conversation {conversation!r}. To act in it, first take it over instead of them."
        )
    _mark(connection, conversation, with_staff=not isinstance(event, e.HandedBack))
    if isinstance(event, e.HandedOver):
        event = e.HandedOver(event.by, event.reason or held.reason)
    elif isinstance(event, e.StaffSaid) and held.by is None:
        conversations.post(connection, conversation, e.HandedOver(event.by, held.reason))
    conversations.post(connection, conversation, event)
    conversations.save_secrets(connection, conversation, vault.unsaved)


def follow(
    connection: sa.Connection, conversation: str, entries: Sequence[e.Entry], with_staff: bool
) -> bool:
    """Brings the column in line with committed events, unless newer mail has the last word."""
    if not any(isinstance(entry.event, e.HandoverEvent) for entry in entries):
        return False
    newer = sa.exists().where(t.mailbox.c.conversation == conversation, t.mailbox.c.kind.in_(_KINDS))
    if connection.scalar(sa.select(newer)):
        return False
    _mark(connection, conversation, with_staff=with_staff)
    return True


def _mark(connection: sa.Connection, conversation: str, *, with_staff: bool) -> None:
    since = sa.func.coalesce(t.conversations.c.staff_since, time.time()) if with_staff else None
    connection.execute(
        t.conversations.update().where(t.conversations.c.id == conversation).values(staff_since=since)
    )


class Held(NamedTuple):
    """A conversation that staff have. Its texts hold placeholders."""

    since: datetime
    agent: str
    conversation: str
    user: str | None
    by: str | None
    """Its holder. None if Claude handed it over, and nobody has taken it yet."""
    reason: str | None
    is_answered: bool
    last_words: str


def held(
    connection: sa.Connection,
    agents: Sequence[str] | None,
    user: str | None = None,
    conversation: str | None = None,
    limit: int | None = None,
) -> list[Held]:
    """The conversations that staff have, oldest first."""
    columns = t.conversations.c
    query = sa.select(t.conversations).where(columns.staff_since > 0, columns.erased_at.is_(None))
    if agents is not None:
        # As an expression, so that the small index on `staff_since` is used and not the one on agents.
        query = query.where(columns.agent.concat("").in_(agents))
    if user is not None:
        query = query.where(columns.user_id == user)
    if conversation is not None:
        query = query.where(columns.id == conversation)
    query = query.order_by(columns.staff_since).limit(limit)
    rows, chats = connection.execute(query).all(), query.subquery()
    handovers = _latest(connection, chats, e.HandedOver)
    words = _latest(connection, chats, e.Received, e.StaffSaid)
    found = []
    for row in rows:
        handed, last = handovers.get(row.id, e.HandedOver()), words.get(row.id)
        whose = (utc(row.staff_since), row.agent, row.id, row.user_id)
        found.append(Held(*whose, handed.by, handed.reason, isinstance(last, e.StaffSaid), _words(last)))
    return found


def _words(said: e.Event | None) -> str:
    if isinstance(said, e.Received):
        return " ".join(
            [with_quotations(said.content), *(f"[{it}]" for it in files_of(said.content))]
        ).strip()
    return said.text if isinstance(said, e.StaffSaid) else ""


def _handed_over(connection: sa.Connection, conversation: str) -> e.HandedOver:
    one = sa.select(t.conversations).where(t.conversations.c.id == conversation).subquery()
    return _latest(connection, one, e.HandedOver).get(conversation, e.HandedOver())


def _latest(connection: sa.Connection, chats: sa.Subquery, *kinds: type[_Event]) -> dict[str, _Event]:
    """Each conversation's newest event of these kinds. A damaged one is skipped, and hides no other.

    Unread mail is newer than any event. It is read first, since a driver may move it to the events meanwhile.
    """
    found: dict[str, _Event] = {}
    names = [kind.__name__ for kind in kinds]
    for table, owner, owners_key, order in [
        (t.mailbox, "conversation", chats.c.id, "id"),
        (t.events, "conversation_number", chats.c.number, "seq"),
    ]:
        its = table.alias().c
        wanted = sa.select(its[order]).where(its[owner] == owners_key, its.kind.in_(names))
        newest = wanted.order_by(its[order].desc()).limit(1).scalar_subquery()
        query = sa.select(chats.c.id, table.c.version, table.c.kind, table.c.payload).select_from(chats)
        query = query.join(table, (table.c[owner] == owners_key) & (table.c[order] == newest))
        for conversation, *stored in connection.execute(query):
            with contextlib.suppress(JournalError), naming_damage(conversation):
                if isinstance(event := codec.decode(*stored), kinds):
                    found.setdefault(conversation, event)
    return found

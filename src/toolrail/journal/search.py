"""Finds conversations by their id, their user, or what was said in them.

The database can only match an event's JSON as text, ids and keys included, and SQLite folds the case of
ASCII alone. So it picks the candidates, and the decoded events decide.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from toolrail.core.events import Event, Received, Responded
from toolrail.journal import codec
from toolrail.journal.tables import conversations, events

_PAGE = 500


def matching(connection: sa.Connection, listed: sa.Select[Any], words: str) -> Iterator[sa.Row[Any]]:
    """Those of the `listed` conversations that match, newest first."""
    listed = listed.order_by(conversations.c.created_at.desc(), conversations.c.number.desc())
    for page in _pages(connection, listed):
        found = {row.number for row in page if words in (row.id, row.user_id)}
        found |= _saying(connection, [row.number for row in page], words)
        if found:
            yield from connection.execute(listed.where(conversations.c.number.in_(found))).all()


def _pages(connection: sa.Connection, listed: sa.Select[Any]) -> Iterator[Sequence[Any]]:
    at, number = conversations.c.created_at, conversations.c.number
    query = first = listed.with_only_columns(at, number, conversations.c.id, conversations.c.user_id)
    while page := connection.execute(query.limit(_PAGE)).all():
        yield page
        last = page[-1]
        query = first.where(at <= last.created_at, sa.or_(at < last.created_at, number < last.number))


def _saying(connection: sa.Connection, numbers: list[int], words: str) -> set[int]:
    longest_ascii = max(re.findall(r"[ -~]+", codec.dumps(words)[1:-1]), key=len, default="")
    candidates = sa.select(events).where(
        events.c.conversation_number.in_(numbers),
        events.c.kind.in_(("Received", "Responded")),
        events.c.payload.icontains(longest_ascii, autoescape=True),
    )
    return {
        row.conversation_number
        for row in connection.execute(candidates)
        if _says(codec.decode(row.version, row.kind, row.payload), words.lower())
    }


def _says(event: Event, words: str) -> bool:
    """Looks at the text of messages, and at the tool and the argument values of calls."""
    assert isinstance(event, Received | Responded)
    blocks, said = list(event.content), []
    if isinstance(event, Received):
        blocks += [block for earlier in event.history for block in earlier["content"]]
        said += [event.direct["tool"], event.direct["input"]] if event.direct else []
    for block in blocks:
        said += [block.get("text"), block.get("name"), block.get("input")]
    for value in said:  # it grows meanwhile
        if isinstance(value, dict | list):
            said += value.values() if isinstance(value, dict) else value
        elif value is not None and words in str(value).lower():
            return True
    return False

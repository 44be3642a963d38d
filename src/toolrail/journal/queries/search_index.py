"""Keeps the search index up to date, outside any run.

A conversation is queued for the index while its `indexed_seq` is behind its `seq`, so a commit costs no
further statement. Whoever searches first works the queue off. A conversation's terms are one row, and a very
long one goes on in further rows: a row's id is the conversation's number, followed by 16 bits for the part.
"""

import json
import math
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from toolrail.core import events as e
from toolrail.core.quotations import quoted
from toolrail.core.vocabulary import Block, Secret
from toolrail.errors import JournalError
from toolrail.journal.db.database import Database
from toolrail.journal.db.encryption import keyring_of
from toolrail.journal.db.tables import IS_UNINDEXED, conversations, events, search
from toolrail.journal.log import codec
from toolrail.journal.log.conversations import load_secrets
from toolrail.journal.queries import terms
from toolrail.logs import log
from toolrail.privacy import placeholders
from toolrail.privacy.vault import GIVEN

PART_BITS = 16
PART_BYTES = 200_000
"""The most in one row. A `tsvector` holds a megabyte."""
BATCH = 100
"""Conversations in one transaction, and events of each."""

SAYING = (e.Received, e.Responded, e.CallFinished, e.ApprovalRequested, e.Decided, e.HandedOver, e.StaffSaid)
"""The events that `_texts` finds something in."""
IS_SAYING = events.c.kind.in_([kind.__name__ for kind in SAYING]) & events.c.payload.is_not(None)

Rows = dict[int, list[dict[str, Any]]]
"""The rows to store, by their conversation's number."""

_REFUSED_FOR_GOOD = ("22", "54")
"""PostgreSQL's classes of errors for bad data, and for a limit of its own."""
_NUMBER = conversations.c.number
_QUEUE = sa.select(*conversations.c["number", "id", "user_id", "secrets", "indexed_seq", "seq"]).where(
    IS_UNINDEXED
)
_MARK = conversations.update().where(sa.bindparam("done") == _NUMBER)


def catch_up(database: Database, seconds: float = math.inf) -> bool:
    """Indexes what was stored before now, the newest first. Returns False if the time ran out."""
    deadline = time.monotonic() + seconds
    query = first = _QUEUE.order_by(_NUMBER.desc()).limit(BATCH)
    while batch := database.read(_all, query):
        query = first.where(batch[-1].number > _NUMBER)
        goals = {row.number: row.seq for row in batch}
        while batch:
            _index(database, batch)
            if time.monotonic() > deadline:
                return not database.read(_all, first)
            behind = database.read(_all, _QUEUE.where(_NUMBER.in_(goals)))
            batch = [row for row in behind if row.indexed_seq < goals[row.number]]
    return True


def _all(connection: sa.Connection, query: sa.Select[Any]) -> Sequence[sa.Row[Any]]:
    return connection.execute(query).all()


def forget(connection: sa.Connection, number: int) -> None:
    """Removes a conversation that the caller has locked. On SQLite, `compact` must follow."""
    connection.execute(search.delete().where(_is_part_of(number)))


def compact(connection: sa.Connection) -> None:
    """Rewrites SQLite's index, which until then only notes that a removed word no longer counts."""
    connection.exec_driver_sql(
        "INSERT INTO toolrail_search_words (toolrail_search_words) VALUES ('optimize')"
    )


def said_in(version: int, kind: str, payload: str) -> list[str]:
    """The texts of a stored event. One that cannot be read has none, or it would stop every search."""
    try:
        return list(_texts(codec.decode(version, kind, payload)))
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError, JournalError):
        return []


def secrets_of(connection: sa.Connection, conversation: str, text: str) -> list[Secret]:
    """The personal values that a text stands for or that were given, or nothing if they cannot be read."""
    mentioned = set(placeholders.EXACT.findall(text))
    try:
        found = load_secrets(connection, conversation)
        return [it for it in found if it.placeholder in mentioned or it.kind.startswith(GIVEN)]
    except JournalError:
        return []


def _texts(event: e.Event) -> Iterator[str]:
    """Messages, tools, and the values of arguments and results, but no keys."""
    match event:
        case e.Received():
            yield from _in_blocks([block for earlier in event.history for block in earlier["content"]])
            yield from _in_blocks(event.content)
            if event.direct:
                yield from _values([event.direct["tool"], event.direct["input"]])
            if event.outside:
                yield from _values(event.outside["data"])
        case e.StaffSaid():
            yield event.text
        case e.HandedOver():
            yield from _values(event.reason)
        case e.Responded(is_dropped=False):
            yield from _in_blocks(event.content)
        case e.CallFinished() if event.is_error:
            yield from _values(event.cause)
        case e.CallFinished():
            yield from _values(json.loads(event.text) if event.is_json else event.text)
        case e.ApprovalRequested():
            yield event.summary
        case e.Decided():
            yield from _values([event.reason, event.arguments])


def _in_blocks(blocks: list[Block]) -> Iterator[str]:
    for block in blocks:
        yield from _values([block.get("text"), block.get("title"), block.get("name"), block.get("input")])
        if quoted(block):
            yield block["source"]["data"]


def _values(value: Any) -> Iterator[str]:
    found = [value]
    for item in found:  # it grows meanwhile
        if isinstance(item, dict | list):
            found += item.values() if isinstance(item, dict) else item
        elif item is not None and not isinstance(item, bool):
            yield str(item)


def _index(database: Database, batch: Sequence[Any]) -> None:
    """Adds each conversation's next events. The slow part comes first, while nothing is locked."""
    with database.reading() as connection:
        texts = _next_texts(connection, batch)
        rows = {it.number: _rows(connection, it, _terms(connection, it, texts[it.number])) for it in batch}
    _store_what_fits(database, batch, rows)


def _store_what_fits(database: Database, batch: Sequence[Any], rows: Rows) -> None:
    """Words that the database will never take are left out, or they would hold up all other conversations."""
    try:
        _store(database, batch, rows)
    except JournalError as error:
        state = getattr(getattr(error.__cause__, "orig", None), "sqlstate", None) or ""
        if not state.startswith(_REFUSED_FOR_GOOD):
            raise
        if len(batch) == 1:
            log.warning(
                "A part of conversation number %d cannot be searched (SQLSTATE %s).", batch[0].number, state
            )
            _store(database, batch, {batch[0].number: []})
        else:
            for one in batch:
                _store_what_fits(database, [one], rows)


def _store(database: Database, batch: Sequence[Any], rows: Rows) -> None:
    ends = {row.number: min(row.seq, row.indexed_seq + BATCH) for row in batch}
    with database.writing() as connection:
        # One that was erased meanwhile, or indexed by another process, is left alone.
        locked = connection.execute(_QUEUE.where(_NUMBER.in_(ends)).with_for_update(skip_locked=True))
        as_read = {(row.number, row.indexed_seq) for row in batch}
        numbers = sorted(row.number for row in locked.all() if (row.number, row.indexed_seq) in as_read)
        if new := [part for number in numbers for part in rows[number]]:
            connection.execute(search.delete().where(search.c.id.in_([part["id"] for part in new])))
            connection.execute(search.insert(), new)
        if numbers:
            connection.execute(_MARK, [{"done": number, "indexed_seq": ends[number]} for number in numbers])


def _next_texts(connection: sa.Connection, batch: Sequence[Any]) -> dict[int, list[str]]:
    ranges = [
        (events.c.conversation_number == row.number)
        & events.c.seq.between(row.indexed_seq + 1, row.indexed_seq + BATCH)
        for row in batch
    ]
    texts = defaultdict[int, list[str]](list)
    for row in connection.execute(sa.select(events).where(sa.or_(*ranges), IS_SAYING)).all():
        texts[row.conversation_number] += said_in(row.version, row.kind, row.payload)
    return texts


def _terms(connection: sa.Connection, conversation: Any, texts: list[str]) -> set[str]:
    text = "\n".join(texts)
    found, keyed_hash = terms.of_text(text), keyring_of(connection).keyed_hash
    if conversation.user_id is not None and conversation.indexed_seq == 0:
        found |= terms.of_user(conversation.user_id, keyed_hash)
    if conversation.secrets or placeholders.EXACT.search(text):
        for secret in secrets_of(connection, conversation.id, text):
            found |= terms.of_secret(secret, keyed_hash)
    return found


def _rows(connection: sa.Connection, conversation: Any, new: set[str]) -> list[dict[str, Any]]:
    """The rows that hold the new terms: the conversation's last one if they fit in, or else further ones."""
    id = conversation.number << PART_BITS
    latest = sa.select(search).where(_is_part_of(conversation.number)).order_by(search.c.id.desc()).limit(1)
    if conversation.indexed_seq and (last := connection.execute(latest).first()):
        held = set(last.words.split())
        if new <= held:
            return []
        id, new = (last.id, new | held) if _size(new | held) <= PART_BYTES else (last.id + 1, new)
    parts, room = list[list[str]](), 0
    for term in sorted(new):
        if (size := _size([term])) > room:
            parts.append([])
            room = PART_BYTES
        parts[-1].append(term)
        room -= size
    return [{"id": id + number, "words": " ".join(part)} for number, part in enumerate(parts)]


def _size(words: Collection[str]) -> int:
    return len("".join(words).encode()) + len(words)


def _is_part_of(number: int) -> sa.ColumnElement[bool]:
    return search.c.id.between(number << PART_BITS, ((number + 1) << PART_BITS) - 1)

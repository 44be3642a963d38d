"""Finds conversations by their id, their user, or what was said in them, through the search index."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import sqlalchemy as sa

from toolrail.journal.db.encryption import keyring_of
from toolrail.journal.db.tables import approvals, calls, conversations, events, search
from toolrail.journal.queries import terms
from toolrail.journal.queries.search_index import IS_SAYING, PART_BITS, said_in, secrets_of
from toolrail.privacy import placeholders

FIRST_WINDOW = 500
GROWTH = 16
EXCERPT = 160
"""Characters."""
EXCERPT_EVENTS = 300
"""How far into a conversation an excerpt is looked for."""

_PAGE = 60
_NUMBER = conversations.c.number
_SHIFT = sa.literal_column(str(PART_BITS), sa.Integer)
_FTS5 = sa.table("toolrail_search_words", sa.column("rowid"), sa.column("toolrail_search_words"))
_PIECE = re.compile(f"{placeholders.EXACT.pattern}|{terms.WORD.pattern}")


class Piece(NamedTuple):
    """A stretch of an excerpt."""

    text: str
    is_match: bool


def matching(connection: sa.Connection, listed: sa.Select[Any], words: str) -> Iterator[sa.Row[Any]]:
    """The `listed` conversations that match: the one that an id names, then the others, newest first.

    It looks among the newest conversations, and then ever further back. So a common word, which fills a page
    at once, costs no more in a large journal than a rare one.
    """
    if words.isprintable():
        named = _named(connection, words.strip())
        yield from connection.execute(listed.where(conversations.c.id.in_(named))).all()
        listed = listed.where(conversations.c.id.not_in(named))
    listed = listed.where(conversations.c.erased_at.is_(None))
    listed = listed.order_by(conversations.c.created_at.desc(), _NUMBER.desc())
    wanted, size = _wanted(connection, words), FIRST_WINDOW
    ends = [sa.select(end(_NUMBER)).scalar_subquery() for end in (sa.func.min, sa.func.max)]
    oldest, last = connection.execute(sa.select(*ends)).one()
    while last is not None and last >= oldest:
        found = sorted(
            set(connection.scalars(_holding(connection, wanted, last - size + 1, last))), reverse=True
        )
        for start in range(0, len(found), _PAGE):
            yield from connection.execute(listed.where(_NUMBER.in_(found[start : start + _PAGE]))).all()
        last, size = last - size, size * GROWTH


def holding(connection: sa.Connection, words: str, first: int, last: int) -> set[int]:
    """The numbers of the conversations that match, within a range."""
    return set(connection.scalars(_holding(connection, _wanted(connection, words), first, last)))


def excerpt(connection: sa.Connection, conversation: str, words: str) -> list[Piece]:
    """The passage with the most of what was searched for. A personal value appears as its placeholder."""
    wanted = _wanted(connection, words).terms()
    query = sa.select(events.c.version, events.c.kind, events.c.payload).order_by(events.c.seq)
    number = sa.select(_NUMBER).where(conversations.c.id == conversation).scalar_subquery()
    query = query.where(events.c.conversation_number == number, events.c.seq <= EXCERPT_EVENTS, IS_SAYING)
    texts = [text for stored in connection.execute(query).all() for text in said_in(*stored)]
    for secret in secrets_of(connection, conversation, "\n".join(texts)):
        if wanted & terms.of_secret(secret, keyring_of(connection).keyed_hash):
            wanted.add(placeholders.tag_of(secret.placeholder))
    best = max(texts, key=lambda text: len(wanted & terms.of_text(text)), default="")
    matches = (found for found in _PIECE.finditer(best) if wanted & terms.of_text(found[0]))
    return _around(best, matches)


def _around(text: str, matches: Iterator[re.Match[str]]) -> list[Piece]:
    def outside_placeholder(place: int) -> int:
        near = placeholders.EXACT.finditer(text, max(place - EXCERPT, 0), place + EXCERPT)
        return next((it.end() for it in near if it.start() < place < it.end()), place)

    pieces: list[Piece] = []
    position = end = 0
    for found in matches:
        if not pieces:
            position = outside_placeholder(max(found.start() - EXCERPT // 3, 0))
            end = outside_placeholder(max(position + EXCERPT, found.end()))
            pieces.append(Piece("…" if position else "", is_match=False))
        if found.end() > end:
            break
        pieces += [Piece(text[position : found.start()], is_match=False), Piece(found[0], is_match=True)]
        position = found.end()
    if pieces:
        pieces.append(Piece(text[position:end] + ("…" if end < len(text) else ""), is_match=False))
    return pieces


def _named(connection: sa.Connection, id: str) -> list[str]:
    """The id itself, and the conversation of the call, approval or confirmation that has it."""
    owners = [sa.select(table.c.conversation).where(table.c.id == id) for table in (calls, approvals)]
    return [id, *connection.scalars(sa.union_all(*owners))]


def _wanted(connection: sa.Connection, words: str) -> terms.Group:
    return terms.wanted(words, keyring_of(connection).keyed_hash)


def _holding(connection: sa.Connection, wanted: terms.Group, first: int, last: int) -> sa.Select[Any]:
    low, high = first << PART_BITS, ((last + 1) << PART_BITS) - 1
    if connection.dialect.name == "sqlite":
        test = _FTS5.c.toolrail_search_words.op("MATCH")(wanted.spelled('"', " AND ", " OR "))
        return sa.select(_FTS5.c.rowid.op(">>")(_SHIFT)).where(test, _FTS5.c.rowid.between(low, high))
    from sqlalchemy.dialects.postgresql import TSQUERY

    # With parameters, PostgreSQL soon settles on one plan for all words, and that one reads the whole range.
    query, start, end = (
        sa.literal(it, literal_execute=True) for it in (wanted.spelled("'", " & ", " | "), low, high)
    )
    test = search.c.words.op("@@")(sa.cast(query, TSQUERY))
    return sa.select(search.c.id.op(">>")(_SHIFT)).where(test, search.c.id.between(start, end))

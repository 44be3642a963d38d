"""The tables and indexes behind search and the console. A change here needs a migration."""

from typing import Any

import sqlalchemy as sa

from toolrail.journal.tables import conversations, metadata, usage


class Words(sa.TypeDecorator[str]):
    """Words with spaces between them. PostgreSQL keeps them as a `tsvector`."""

    impl = sa.Text
    cache_ok = True

    def load_dialect_impl(self, dialect: sa.Dialect) -> sa.types.TypeEngine[Any]:
        if dialect.name == "sqlite":
            return sa.Text()
        from sqlalchemy.dialects.postgresql import TSVECTOR

        return TSVECTOR()

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return value and value.replace("'", "")


# Who is signed in to the console. It holds only hashes: of the cookie, and of the token that was used.
sessions = sa.Table(
    "toolrail_sessions",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("token", sa.Text, nullable=False),
    sa.Column("expires_at", sa.Double, nullable=False),
)

# The words of each conversation, in one part or more. `search_index.py` says how an id is made.
search = sa.Table(
    "toolrail_search",
    metadata,
    sa.Column(
        "id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True, autoincrement=False
    ),
    sa.Column("words", Words, nullable=False),
)

# The `seq` up to which a conversation is in `search`.
conversations.append_column(sa.Column("indexed_seq", sa.Integer, nullable=False, server_default="0"))

IS_UNINDEXED = sa.text("indexed_seq < seq AND erased_at IS NULL")
_IS_UNFINISHED = sa.text("status IS NULL")

sa.Index(
    "toolrail_conversations_unindexed",
    conversations.c.number,
    sqlite_where=IS_UNINDEXED,
    postgresql_where=IS_UNINDEXED,
)
sa.Index(
    "toolrail_conversations_unfinished",
    conversations.c.created_at,
    sqlite_where=_IS_UNFINISHED,
    postgresql_where=_IS_UNFINISHED,
)
sa.Index("toolrail_usage_by_time", usage.c.at)

_ADD = "INSERT INTO toolrail_search_words (rowid, words) VALUES (new.id, new.words)"
_REMOVE = (
    "INSERT INTO toolrail_search_words (toolrail_search_words, rowid, words) "
    "VALUES ('delete', old.id, old.words)"
)
_FULL_TEXT = {
    "sqlite": [
        "CREATE VIRTUAL TABLE toolrail_search_words USING fts5"
        "(words, content=toolrail_search, content_rowid=id, tokenize=ascii, detail=none, columnsize=0)",
        f"CREATE TRIGGER toolrail_search_add AFTER INSERT ON toolrail_search BEGIN {_ADD}; END",
        f"CREATE TRIGGER toolrail_search_remove AFTER DELETE ON toolrail_search BEGIN {_REMOVE}; END",
    ],
    # Without a pending list, which every search would have to read through.
    "postgresql": [
        "CREATE INDEX toolrail_search_words ON toolrail_search USING gin (words) WITH (fastupdate = off)"
    ],
}


@sa.event.listens_for(search, "after_create")
def _add_full_text_index(table: sa.Table, connection: sa.Connection, **_: object) -> None:
    for statement in _FULL_TEXT[connection.dialect.name]:
        connection.exec_driver_sql(statement)

"""The console's sessions, the search index, and what the overview reads.

Every existing conversation starts with `indexed` at 0, which queues it for the search index. Its words are
not read here, since personal values may need a key that a migration does not have.
"""

import contextlib
import json

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import TSVECTOR

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "toolrail_sessions",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("token", sa.Text(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=False),
    )
    op.add_column(
        "toolrail_conversations", sa.Column("indexed", sa.Integer(), nullable=False, server_default="0")
    )
    for name, column, condition in [
        ("unindexed", "number", "indexed < seq AND erased_at IS NULL"),
        ("unfinished", "created_at", "status IS NULL"),
    ]:
        where = sa.text(condition)
        op.create_index(
            f"toolrail_conversations_{name}",
            "toolrail_conversations",
            [column],
            sqlite_where=where,
            postgresql_where=where,
        )
    op.create_index("toolrail_usage_by_time", "toolrail_usage", ["at"])
    _add_search()
    _mark_estimates()


def _add_search() -> None:
    op.create_table(
        "toolrail_search",
        sa.Column(
            "id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True, autoincrement=False
        ),
        sa.Column("words", TSVECTOR().with_variant(sa.Text, "sqlite"), nullable=False),
    )
    if op.get_bind().dialect.name == "postgresql":
        op.execute(
            "CREATE INDEX toolrail_search_words ON toolrail_search USING gin (words) WITH (fastupdate = off)"
        )
        return
    op.execute(
        "CREATE VIRTUAL TABLE toolrail_search_words USING fts5"
        "(words, content=toolrail_search, content_rowid=id, tokenize=ascii, detail=none, columnsize=0)"
    )
    op.execute(
        "CREATE TRIGGER toolrail_search_add AFTER INSERT ON toolrail_search BEGIN "
        "INSERT INTO toolrail_search_words (rowid, words) VALUES (new.id, new.words); END"
    )
    op.execute(
        "CREATE TRIGGER toolrail_search_remove AFTER DELETE ON toolrail_search BEGIN "
        "INSERT INTO toolrail_search_words (toolrail_search_words, rowid, words) "
        "VALUES ('delete', old.id, old.words); END"
    )


def _mark_estimates() -> None:
    """Marks the requests that were charged their reservation, because their reply was lost."""
    connection = op.get_bind()
    settled = sa.text("SELECT payload FROM toolrail_events WHERE kind = 'Settled' AND payload IS NOT NULL")
    lost = []
    for payload in connection.scalars(settled):
        with contextlib.suppress(
            ValueError, LookupError, TypeError
        ):  # a damaged row must not stop an upgrade
            event = json.loads(payload)
            if event["lost"] and "usage" not in event:
                lost.append({"id": event["request"]})
    if lost:
        connection.execute(sa.text("UPDATE toolrail_usage SET estimated = true WHERE id = :id"), lost)

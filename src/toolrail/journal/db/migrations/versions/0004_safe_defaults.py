"""Shuts older processes out, and has erased conversations give up their ids. Each step is one function."""

import os

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    _shut_out_the_last_release()
    _index_erased_epochs()
    _rename_erased_conversations()
    _index_words_afresh()


def _shut_out_the_last_release() -> None:
    """A process of it that is still running would go on under the old rules, since it checks the format only
    at its start. It names this column whenever it takes a conversation, but not when it stores a result.
    """
    op.execute("ALTER TABLE toolrail_conversations RENAME COLUMN indexed TO indexed_seq")


def _index_erased_epochs() -> None:
    where = sa.text("erased_at IS NOT NULL")
    op.create_index(
        "toolrail_conversations_erased",
        "toolrail_conversations",
        ["epoch"],
        sqlite_where=where,
        postgresql_where=where,
    )


def _rename_erased_conversations() -> None:
    """Gives each an id that says nothing, wherever the old one stands. The column `id` itself comes last."""
    erased = "FROM toolrail_conversations AS erased WHERE erased.erased_at IS NOT NULL"
    prefix = {"prefix": f"erased_{os.urandom(8).hex()}_"}
    new_id = ":prefix || CAST(erased.number AS TEXT)"
    for table, column in [
        ("toolrail_calls", "conversation"),
        ("toolrail_approvals", "conversation"),
        ("toolrail_usage", "conversation"),
        ("toolrail_conversations", "parent"),
        ("toolrail_conversations", "top"),
        ("toolrail_conversations", "id"),
    ]:
        rename = (
            f"UPDATE {table} SET {column} = (SELECT {new_id} {erased} AND erased.id = {table}.{column}) "
            f"WHERE {column} IN (SELECT erased.id {erased})"
        )
        op.get_bind().execute(sa.text(rename), prefix)


def _index_words_afresh() -> None:
    """The search index has new kinds of terms. It fills again by itself."""
    op.execute("DELETE FROM toolrail_search")
    op.execute("UPDATE toolrail_conversations SET indexed_seq = 0 WHERE indexed_seq > 0")

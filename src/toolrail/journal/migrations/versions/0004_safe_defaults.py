"""Erased conversations give up their ids. Each step is a function of its own."""

import os

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    _index_erased_epochs()
    _rename_erased_conversations()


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

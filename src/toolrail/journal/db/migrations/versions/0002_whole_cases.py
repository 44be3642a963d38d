"""Long conversations, rules, deferred calls, agents as tools, the outbox, handover and encryption."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def _key(name: str) -> sa.Column[str]:
    return sa.Column(name, sa.Text(), primary_key=True)


def _text(name: str) -> sa.Column[str]:
    return sa.Column(name, sa.Text(), nullable=False)


def upgrade() -> None:
    _add_columns()
    op.create_table("toolrail_keys", _key("name"), _text("value"))
    op.create_table(
        "toolrail_checkpoints",
        _key("conversation"),
        _text("code"),
        sa.Column("state", sa.LargeBinary(), nullable=False),
    )
    op.create_table("toolrail_old_messages", _key("conversation"), _key("id"))
    op.create_table(
        "toolrail_claims",
        _key("call"),
        _key("scope"),
        _text("amount"),
        sa.Column("at", sa.Double(), nullable=False),
    )
    op.create_index("toolrail_claims_by_scope", "toolrail_claims", ["scope", "at"])
    op.create_table(
        "toolrail_outbox",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        *map(_text, ("id", "agent", "conversation", "destination", "kind")),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("due_at", sa.Double()),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("failed_at", sa.Double()),
        sa.Column("error", sa.Text()),
        _text("payload"),
    )
    op.create_index("toolrail_outbox_in_order", "toolrail_outbox", ["conversation", "destination", "number"])
    op.create_index("toolrail_outbox_due", "toolrail_outbox", ["agent", "due_at"])


def _add_columns() -> None:
    columns: list[tuple[str, str, Any]] = [
        ("conversations", "data", sa.Text()),
        ("conversations", "secrets", sa.Integer()),
        ("conversations", "staff_since", sa.Double()),
        ("conversations", "channel", sa.Text()),
        ("conversations", "parent", sa.Text()),
        ("conversations", "top", sa.Text()),
        ("conversations", "delegate", sa.Text()),
        ("secrets", "batch", sa.Integer()),
        ("calls", "verdicts", sa.Text()),
        ("calls", "obstacle", sa.Text()),
        ("calls", "completion", sa.Text()),
        ("usage", "estimated", sa.Boolean()),
    ]
    for table, name, kind in columns:
        op.add_column(f"toolrail_{table}", sa.Column(name, kind))
    op.create_index("toolrail_secrets_by_batch", "toolrail_secrets", ["conversation", "batch"])
    op.create_index("toolrail_conversations_by_agent", "toolrail_conversations", ["agent", "created_at"])
    for index, column in [("with_staff", "staff_since"), ("by_top", "top")]:
        where = sa.text(f"{column} IS NOT NULL")
        op.create_index(
            f"toolrail_conversations_{index}",
            "toolrail_conversations",
            [column],
            sqlite_where=where,
            postgresql_where=where,
        )

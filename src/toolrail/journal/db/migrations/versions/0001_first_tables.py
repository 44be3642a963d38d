"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _partial(name: str, table: str, columns: list[str], where: str) -> None:
    op.create_index(name, table, columns, sqlite_where=sa.text(where), postgresql_where=sa.text(where))


def upgrade() -> None:
    op.create_table(
        "toolrail_accounts",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("name"),
    )
    op.create_table(
        "toolrail_approvals",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("call", sa.Text(), nullable=False),
        sa.Column("conversation", sa.Text(), nullable=False),
        sa.Column("tool", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("expires_at", sa.Double()),
        sa.Column("decided_at", sa.Double()),
        sa.Column("decided_by", sa.Text()),
        sa.Column("payload", sa.Text()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("toolrail_approvals_by_call", "toolrail_approvals", ["call"])
    op.create_index("toolrail_approvals_by_conversation", "toolrail_approvals", ["conversation"])
    op.create_index("toolrail_approvals_by_state", "toolrail_approvals", ["state", "created_at"])
    op.create_table(
        "toolrail_calls",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("conversation", sa.Text(), nullable=False),
        sa.Column("agent", sa.Text(), nullable=False),
        sa.Column("account", sa.Text(), nullable=False),
        sa.Column("tool", sa.Text(), nullable=False),
        sa.Column("outcome", sa.Text(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("updated_at", sa.Double(), nullable=False),
        sa.Column("started_at", sa.Double()),
        sa.Column("latency_ms", sa.Double()),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("decided_by", sa.Text()),
        sa.Column("resolved_by", sa.Text()),
        sa.Column("response_id", sa.Text()),
        sa.Column("request_id", sa.Text()),
        sa.Column("finished_seq", sa.Integer()),
        sa.Column("payload", sa.Text()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("toolrail_calls_by_account", "toolrail_calls", ["account", "at"])
    op.create_index("toolrail_calls_by_change", "toolrail_calls", ["updated_at"])
    op.create_index("toolrail_calls_by_conversation", "toolrail_calls", ["conversation", "at"])
    op.create_index("toolrail_calls_by_agent", "toolrail_calls", ["agent", "at"])
    op.create_index("toolrail_calls_by_time", "toolrail_calls", ["at"])
    op.create_index("toolrail_calls_by_tool", "toolrail_calls", ["tool", "at"])
    _partial("toolrail_calls_by_outcome", "toolrail_calls", ["outcome", "at"], "outcome != 'ok'")
    _partial("toolrail_calls_by_tool_outcome", "toolrail_calls", ["tool", "outcome", "at"], "outcome != 'ok'")
    _partial(
        "toolrail_calls_slots", "toolrail_calls", ["account", "tool", "started_at"], "started_at IS NOT NULL"
    )
    op.create_table(
        "toolrail_conversations",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("agent", sa.Text(), nullable=False),
        sa.Column("account", sa.Text(), nullable=False),
        sa.Column("user_id", sa.Text()),
        sa.Column("salt", sa.Text()),
        sa.Column("consent", sa.Boolean(), nullable=False),
        sa.Column("epoch", sa.Integer(), nullable=False),
        sa.Column("seq", sa.Integer(), nullable=False),
        sa.Column("status", sa.Text()),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("updated_at", sa.Double(), nullable=False),
        sa.Column("due_at", sa.Double()),
        sa.Column("erased_at", sa.Double()),
        sa.PrimaryKeyConstraint("number"),
        sa.UniqueConstraint("id"),
    )
    op.create_index("toolrail_conversations_by_account", "toolrail_conversations", ["account", "created_at"])
    op.create_index("toolrail_conversations_by_time", "toolrail_conversations", ["created_at"])
    _partial(
        "toolrail_conversations_by_status",
        "toolrail_conversations",
        ["status", "created_at"],
        "status != 'completed'",
    )
    _partial("toolrail_conversations_due", "toolrail_conversations", ["due_at"], "due_at IS NOT NULL")
    op.create_table(
        "toolrail_definitions",
        sa.Column("hash", sa.Text(), nullable=False),
        sa.Column("body", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("hash"),
    )
    op.create_table(
        "toolrail_events",
        sa.Column("conversation_number", sa.BigInteger(), nullable=False),
        sa.Column("seq", sa.Integer(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("payload", sa.Text()),
        sa.PrimaryKeyConstraint("conversation_number", "seq"),
    )
    op.create_table(
        "toolrail_mailbox",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("conversation", sa.Text(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("payload", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("toolrail_mailbox_by_conversation", "toolrail_mailbox", ["conversation"])
    op.create_table(
        "toolrail_secrets",
        sa.Column("conversation", sa.Text(), nullable=False),
        sa.Column("placeholder", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("value", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("conversation", "placeholder"),
    )
    op.create_table(
        "toolrail_totals",
        sa.Column("day", sa.Text(), nullable=False),
        sa.Column("agent", sa.Text(), nullable=False),
        sa.Column("metric", sa.Text(), nullable=False),
        sa.Column("subject", sa.Text(), nullable=False),
        sa.Column("label", sa.Text(), nullable=False),
        sa.Column("value", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("day", "agent", "metric", "subject", "label"),
    )
    op.create_table(
        "toolrail_usage",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("conversation", sa.Text(), nullable=False),
        sa.Column("account", sa.Text(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("settled", sa.Boolean(), nullable=False),
        sa.Column("tokens", sa.BigInteger(), nullable=False),
        sa.Column("cost", sa.BigInteger()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("toolrail_usage_by_account", "toolrail_usage", ["account", "at", "settled", "cost"])
    op.create_index("toolrail_usage_by_conversation", "toolrail_usage", ["conversation"])

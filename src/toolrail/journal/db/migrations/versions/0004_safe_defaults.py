"""Shuts older processes out, frees erased conversations' ids, and adds tables. Each step is one function."""

import os
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    _shut_out_the_last_release()
    _index_erased_epochs()
    _rename_erased_conversations()
    _index_words_afresh()
    _add_the_ledger()
    _add_pauses()
    _list_runs()
    _index_decisions()


def _shut_out_the_last_release() -> None:
    """A process of it that is still running would go on under the old rules, since it checks the format only
    at its start. It names this column whenever it takes a conversation, but not when it stores a result.
    """
    op.execute("ALTER TABLE toolrail_conversations RENAME COLUMN indexed TO indexed_seq")


def _index_erased_epochs() -> None:
    _index("toolrail_conversations_erased", "toolrail_conversations", ["epoch"], "erased_at IS NOT NULL")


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


def _add_the_ledger() -> None:
    """Filling it takes the journal's keys, so that is done when the journal is next opened."""
    op.rename_table("toolrail_claims", "toolrail_old_claims")
    op.drop_index("toolrail_calls_slots", "toolrail_calls")
    is_open = "'pending_confirmation', 'confirmed', 'pending_approval', 'approved', "
    is_open += "'running', 'deferred', 'unknown'"
    _index("toolrail_calls_open", "toolrail_calls", ["account"], f"outcome IN ({is_open})")
    op.create_table(
        "toolrail_ledger",
        sa.Column("call", sa.Text(), primary_key=True),
        *_required(sa.Text(), "agent", "user_key", "tool", "decided_by", "numbers"),
        *_required(sa.Boolean(), "is_effect", "confirmed", "uncertain", "erased"),
        *_required(sa.Double(), "at"),
        *(sa.Column(name, sa.Text()) for name in ("conversation", "user_id", "pays", "charges", "agreed")),
        *(sa.Column(name, sa.Double()) for name in ("counts_since", "started_at")),
    )
    op.create_index("toolrail_ledger_by_user", "toolrail_ledger", ["user_key", "tool", "started_at"])
    _index("toolrail_ledger_by_time", "toolrail_ledger", ["at", "call"], "is_effect")
    _index("toolrail_ledger_uncertain", "toolrail_ledger", ["user_key"], "uncertain")
    op.create_table(
        "toolrail_ledger_keys",
        sa.Column("key", sa.Text(), primary_key=True),
        sa.Column("batch", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("at", sa.Double(), primary_key=True),
        sa.Column("call", sa.Text(), primary_key=True),
        sa.Column("masked", sa.Text()),
        sqlite_with_rowid=False,
    )
    op.create_index("toolrail_ledger_keys_by_call", "toolrail_ledger_keys", ["call", "key"])
    _index("toolrail_ledger_keys_summed", "toolrail_ledger_keys", ["key", "at"], "batch < 2147483647")
    op.create_table(
        "toolrail_ledger_sums",
        sa.Column("scope", sa.Text(), primary_key=True),
        *_required(sa.Integer(), "batch"),
        *_required(sa.Double(), "since"),
        *_required(sa.Text(), "amount"),
    )
    op.create_table(
        "toolrail_pools",
        *(sa.Column(name, sa.Text(), primary_key=True) for name in ("agent", "hash")),
        *_required(sa.Text(), "body"),
    )
    op.execute("INSERT INTO toolrail_keys (name, value) VALUES ('ledger_built_to', '0')")


def _add_pauses() -> None:
    op.create_table(
        "toolrail_pauses",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        *_required(sa.Double(), "paused_at"),
        *_required(sa.Text(), "paused_by"),
        *(sa.Column(name, sa.Text()) for name in ("tool", "agent", "reason", "lifted_by", "lifted_reason")),
        sa.Column("lifted_at", sa.Double()),
    )


def _list_runs() -> None:
    """Lists the runs that have ended. How those of an erased conversation ended is no longer known."""
    op.create_table(
        "toolrail_runs",
        sa.Column("agent", sa.Text, nullable=False),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("conversation_number", sa.BigInteger, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("reason", sa.Text),
    )
    reasons = {
        "needs_review": "unknown_outcome",
        "refused": "refusal",
        "truncated": "max_tokens context_window empty_reply schema_enforcement_failed unknown_stop_reason "
        "call_not_run cancelled interrupted",
        "limit_reached": "iterations identical_turns tokens usd user_usd_per_day",
        "pending_confirmation": "confirmation",
        "pending_approval": "approval rate_limit obstacle",
        "with_staff": "handover",
    }
    status_of = {reason: status for status, words in reasons.items() for reason in words.split()}
    # A quotation mark inside a JSON text is escaped, so these match only a key.
    has_reason = {reason: f'payload LIKE \'%"reason":"{reason}"%\'' for reason in status_of}
    status = " ".join(f"WHEN {test} THEN '{status_of[reason]}'" for reason, test in has_reason.items())
    reason = " ".join(f"WHEN {test} THEN '{reason}'" for reason, test in has_reason.items())
    fill = (
        "INSERT INTO toolrail_runs (agent, at, conversation_number, status, reason) "
        "SELECT agent, at, number, "
        f"CASE WHEN payload LIKE '%\"failure\":%' THEN 'failed' {status} ELSE 'completed' END, "
        f"CASE {reason} END FROM toolrail_events JOIN toolrail_conversations ON number = conversation_number "
        "WHERE kind = 'RunEnded' AND payload IS NOT NULL"
    )
    op.execute(sa.text(fill.replace(":", r"\:")))
    op.create_index("toolrail_runs_by_agent", "toolrail_runs", ["agent", "at"])


def _index_decisions() -> None:
    _index("toolrail_approvals_by_decision", "toolrail_approvals", ["decided_at"], "decided_by IS NOT NULL")
    op.create_table(
        "toolrail_signatures",
        sa.Column("approval", sa.Text, primary_key=True),
        sa.Column("signed_by", sa.Text, primary_key=True),
        sa.Column("at", sa.Double, nullable=False),
    )
    op.create_index("toolrail_signatures_by_time", "toolrail_signatures", ["at"])


def _required(kind: sa.types.TypeEngine[Any], *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def _index(name: str, table: str, columns: list[str], where: str) -> None:
    op.create_index(name, table, columns, sqlite_where=sa.text(where), postgresql_where=sa.text(where))

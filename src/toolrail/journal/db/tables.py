"""The journal's tables. A change here needs a migration.

`events` is the truth; the other tables are indexes into it, written in the same transaction. Whatever a
user, a tool or Claude wrote is JSON text in a `payload` or `value` column, which erasure clears. It is text
because `jsonb` reorders keys and rejects NUL. Times are Unix seconds, and money is billionths of a dollar.
"""

from typing import Any

import sqlalchemy as sa
from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    text,
)

metadata = MetaData()

_SERIAL = BigInteger().with_variant(Integer, "sqlite")


def _partial(name: str, *columns: str, where: str) -> Index:
    return Index(name, *columns, sqlite_where=text(where), postgresql_where=text(where))


# One row per user. Others refer to it by a random id, so deleting the row forgets the user.
accounts = Table(
    "toolrail_accounts",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
)

conversations = Table(
    "toolrail_conversations",
    metadata,
    Column("number", _SERIAL, primary_key=True),  # stands for the id in `events`, where that would be bulky
    Column("id", Text, nullable=False, unique=True),  # erasure replaces it, so only `number` is never reused
    Column("agent", Text, nullable=False),
    Column("account", Text, nullable=False),
    Column("user_id", Text),
    Column("salt", Text),
    Column("consent", Boolean, nullable=False),
    Column("epoch", Integer, nullable=False),
    Column("seq", Integer, nullable=False),
    Column("status", Text),
    Column("created_at", Double, nullable=False),
    Column("updated_at", Double, nullable=False),
    Column("due_at", Double),
    Column("erased_at", Double),
    Column("data", Text),  # the application's JSON
    Column("secrets", Integer),  # the number of the last batch of secrets
    Column("staff_since", Double),  # while it is handed over
    Column("channel", Text),  # the destination that its customer writes from, such as a Telegram bot
    Column("parent", Text),  # the conversation whose agent uses this one's as a tool
    Column("top", Text),  # the first of its parents
    Column("delegate", Text),  # the names of the tools that lead from the top agent to this one
    Index("toolrail_conversations_by_agent", "agent", "created_at"),
    _partial("toolrail_conversations_with_staff", "staff_since", where="staff_since IS NOT NULL"),
    _partial("toolrail_conversations_by_top", "top", where="top IS NOT NULL"),
    Index("toolrail_conversations_by_account", "account", "created_at"),
    Index("toolrail_conversations_by_time", "created_at"),
    _partial("toolrail_conversations_by_status", "status", "created_at", where="status != 'completed'"),
    _partial("toolrail_conversations_due", "due_at", where="due_at IS NOT NULL"),
    _partial("toolrail_conversations_erased", "epoch", where="erased_at IS NOT NULL"),
)

events = Table(
    "toolrail_events",
    metadata,
    Column("conversation_number", BigInteger, primary_key=True),
    Column("seq", Integer, primary_key=True),
    Column("version", Integer, nullable=False),
    Column("kind", Text, nullable=False),
    Column("at", Double, nullable=False),
    Column("payload", Text),
)

# Events from anyone but the driver, until it takes them in. A row here means that work is due.
mailbox = Table(
    "toolrail_mailbox",
    metadata,
    Column("id", _SERIAL, primary_key=True),
    Column("conversation", Text, nullable=False),
    Column("version", Integer, nullable=False),
    Column("kind", Text, nullable=False),
    Column("at", Double, nullable=False),
    Column("payload", Text, nullable=False),
    Index("toolrail_mailbox_by_conversation", "conversation"),
)

definitions = Table(
    "toolrail_definitions",
    metadata,
    Column("hash", Text, primary_key=True),
    Column("body", Text, nullable=False),
)

# The only place that holds the personal values behind placeholders.
secrets = Table(
    "toolrail_secrets",
    metadata,
    Column("conversation", Text, primary_key=True),
    Column("placeholder", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("value", Text, nullable=False),
    Column("batch", Integer),
    Index("toolrail_secrets_by_batch", "conversation", "batch"),
)

# The journal's own keys, by name.
keys = Table(
    "toolrail_keys",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
)

# A cache of a long conversation's state. It can be deleted at any time.
checkpoints = Table(
    "toolrail_checkpoints",
    metadata,
    Column("conversation", Text, primary_key=True),
    Column("code", Text, nullable=False),
    Column("state", LargeBinary, nullable=False),
)

# The ids of the messages that a checkpoint has left out, so that a repeat is still known.
old_messages = Table(
    "toolrail_old_messages",
    metadata,
    Column("conversation", Text, primary_key=True),
    Column("id", Text, primary_key=True),
)

# One entry for each side effect, and for any other call that waits for a person, or has a rule or a rate.
# Its outcome is that of its row in `calls`. An entry without one was recorded, and has happened.
ledger = Table(
    "toolrail_ledger",
    metadata,
    Column("call", Text, primary_key=True),
    Column("agent", Text, nullable=False),
    Column("conversation", Text),
    Column("user_id", Text),
    Column("user_key", Text, nullable=False),  # a keyed hash, which erasure leaves
    Column("tool", Text, nullable=False),
    Column("is_effect", Boolean, nullable=False),  # it has started, and is no read, agent or repeat
    Column("counts_since", Double),
    Column("started_at", Double),
    Column("at", Double, nullable=False),  # of its effect, or until then of its request
    Column("pays", Text),  # such as "89.90 EUR"
    Column("charges", Text),
    Column("agreed", Text),  # the money of its quote, if its receipt has other money
    Column("confirmed", Boolean, nullable=False),
    Column("decided_by", Text, nullable=False),  # a JSON list
    Column("uncertain", Boolean, nullable=False),
    Column("numbers", Text, nullable=False),  # JSON: decimal numbers by a keyed hash of their path
    Column("erased", Boolean, nullable=False),
    Index("toolrail_ledger_by_user", "user_key", "tool", "started_at"),
    _partial("toolrail_ledger_by_time", "at", "call", where="is_effect"),
    _partial("toolrail_ledger_uncertain", "user_key", where="uncertain"),
)

UNSUMMED = 2**31 - 1

# Keyed hashes of an entry's values and of those whom it counts against. `ledger/counts.py` explains `batch`.
ledger_keys = Table(
    "toolrail_ledger_keys",
    metadata,
    Column("key", Text, primary_key=True),
    Column("batch", Integer, primary_key=True, autoincrement=False),
    Column("at", Double, primary_key=True),
    Column("call", Text, primary_key=True),
    Column("masked", Text),  # for a personal value, a keyed hash of its path
    Index("toolrail_ledger_keys_by_call", "call", "key"),
    _partial("toolrail_ledger_keys_summed", "key", "at", where=f"batch < {UNSUMMED}"),
    sqlite_with_rowid=False,
)

# Running sums over many entries, and over an agent's requests of a day. They can be deleted at any time.
ledger_sums = Table(
    "toolrail_ledger_sums",
    metadata,
    Column("scope", Text, primary_key=True),
    Column("batch", Integer, nullable=False),
    Column("since", Double, nullable=False),
    Column("amount", Text, nullable=False),
)

# Which tools each `Once` and `Total` has ever counted together, as JSON.
pools = Table(
    "toolrail_pools",
    metadata,
    Column("agent", Text, primary_key=True),
    Column("hash", Text, primary_key=True),
    Column("body", Text, nullable=False),
)

# What calls held under `Once` and `Total` before there was a ledger. It is only read.
old_claims = Table(
    "toolrail_old_claims",
    metadata,
    Column("call", Text, primary_key=True),
    Column("scope", Text, primary_key=True),  # a keyed hash of the rule and the values that it counted by
    Column("amount", Text, nullable=False),  # a decimal number
    Column("at", Double, nullable=False),
    Index("toolrail_claims_by_scope", "scope", "at"),
)

pauses = Table(
    "toolrail_pauses",
    metadata,
    Column("number", _SERIAL, primary_key=True),
    Column("tool", Text),
    Column("agent", Text),
    Column("paused_at", Double, nullable=False),
    Column("paused_by", Text, nullable=False),
    Column("reason", Text),
    Column("lifted_at", Double),
    Column("lifted_by", Text),
    Column("lifted_reason", Text),
)

IS_OPEN = (
    "outcome IN ('pending_confirmation', 'confirmed', 'pending_approval', 'approved', "
    "'running', 'deferred', 'unknown')"
)

# What someone must hear: one row for each delivery and destination, until it has arrived.
outbox = Table(
    "toolrail_outbox",
    metadata,
    Column("number", _SERIAL, primary_key=True),
    Column("id", Text, nullable=False),
    Column("agent", Text, nullable=False),
    Column("conversation", Text, nullable=False),
    Column("destination", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("due_at", Double),
    Column("attempts", Integer, nullable=False),
    Column("failed_at", Double),
    Column("error", Text),
    Column("payload", Text, nullable=False),
    Index("toolrail_outbox_in_order", "conversation", "destination", "number"),
    Index("toolrail_outbox_due", "agent", "due_at"),
)

# The audit log. A result is stored once, in the event at `finished_seq`.
calls = Table(
    "toolrail_calls",
    metadata,
    Column("id", Text, primary_key=True),
    Column("conversation", Text, nullable=False),
    Column("agent", Text, nullable=False),
    Column("account", Text, nullable=False),
    Column("tool", Text, nullable=False),
    Column("outcome", Text, nullable=False),
    Column("at", Double, nullable=False),
    Column("updated_at", Double, nullable=False),
    Column("started_at", Double),  # only in rows from before the ledger, which was built from them
    Column("latency_ms", Double),
    Column("attempts", Integer, nullable=False),
    Column("decided_by", Text),
    Column("resolved_by", Text),
    Column("response_id", Text),
    Column("request_id", Text),
    Column("finished_seq", Integer),
    Column("payload", Text),
    Column("verdicts", Text),  # JSON: what each rule said
    Column("obstacle", Text),  # JSON: why an approved call waits
    Column("completion", Text),  # a hash of the result that came for a deferred call
    Index("toolrail_calls_by_time", "at"),
    Index("toolrail_calls_by_change", "updated_at"),
    Index("toolrail_calls_by_conversation", "conversation", "at"),
    Index("toolrail_calls_by_account", "account", "at"),
    Index("toolrail_calls_by_agent", "agent", "at"),
    Index("toolrail_calls_by_tool", "tool", "at"),
    _partial("toolrail_calls_by_outcome", "outcome", "at", where="outcome != 'ok'"),
    _partial("toolrail_calls_by_tool_outcome", "tool", "outcome", "at", where="outcome != 'ok'"),
    _partial("toolrail_calls_open", "account", where=IS_OPEN),
)

# What waits for a person: `kind` is "approval", or "review" for an unknown outcome.
approvals = Table(
    "toolrail_approvals",
    metadata,
    Column("id", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("call", Text, nullable=False),
    Column("conversation", Text, nullable=False),
    Column("tool", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("expires_at", Double),
    Column("decided_at", Double),
    Column("decided_by", Text),
    Column("payload", Text),
    Index("toolrail_approvals_by_state", "state", "created_at"),
    Index("toolrail_approvals_by_conversation", "conversation"),
    Index("toolrail_approvals_by_call", "call"),
    _partial("toolrail_approvals_by_decision", "decided_at", where="decided_by IS NOT NULL"),
)

# Each approval that was not enough by itself, and so left its request pending.
signatures = Table(
    "toolrail_signatures",
    metadata,
    Column("approval", Text, primary_key=True),
    Column("signed_by", Text, primary_key=True),
    Column("at", Double, nullable=False),
    Index("toolrail_signatures_by_time", "at"),
)

# One row per request. Until it is settled, `cost` is its reservation.
usage = Table(
    "toolrail_usage",
    metadata,
    Column("id", Text, primary_key=True),
    Column("conversation", Text, nullable=False),
    Column("account", Text, nullable=False),
    Column("model", Text, nullable=False),
    Column("at", Double, nullable=False),
    Column("settled", Boolean, nullable=False),
    Column("tokens", BigInteger, nullable=False),
    Column("cost", BigInteger),
    Column("estimated", Boolean),  # it was charged its reservation, since no usage came
    Index(
        "toolrail_usage_by_account", "account", "at", "settled", "cost"
    ),  # holds all that a daily cap reads
    Index("toolrail_usage_by_conversation", "conversation"),
)

# Daily sums, so that an overview costs the same however long the log is.
totals = Table(
    "toolrail_totals",
    metadata,
    Column("day", Text, primary_key=True),
    Column("agent", Text, primary_key=True),
    Column("metric", Text, primary_key=True),
    Column("subject", Text, primary_key=True),
    Column("label", Text, primary_key=True),
    Column("value", BigInteger, nullable=False),
)


# One row for each run that `totals` has counted. It holds nothing that erasure would remove.
runs = Table(
    "toolrail_runs",
    metadata,
    Column("agent", Text, nullable=False),
    Column("at", Double, nullable=False),
    Column("conversation_number", BigInteger, nullable=False),
    Column("status", Text, nullable=False),
    Column("reason", Text),
    Index("toolrail_runs_by_agent", "agent", "at"),
)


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

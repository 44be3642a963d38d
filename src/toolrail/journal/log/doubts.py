"""Finds a user's side effects that may have happened, across their conversations."""

import json
from typing import Any, NamedTuple

import sqlalchemy as sa

from toolrail.core import lifecycle
from toolrail.core.state import Header
from toolrail.core.vocabulary import Outcome
from toolrail.journal.db.statements import Statement
from toolrail.journal.db.tables import calls
from toolrail.journal.log import conversations
from toolrail.privacy import Redactor
from toolrail.privacy.vault import Vault


class Doubt(NamedTuple):
    """A call that has started and has no result."""

    conversation: str
    outcome: Outcome
    started_at: float
    arguments: Any
    """With real values."""


_MAYBE = lifecycle.outcomes(lambda stage: stage.is_in_doubt or stage.waits_for == "tool")
_ELSEWHERE = Statement(
    sa.select(calls.c.conversation, calls.c.outcome, calls.c.started_at, calls.c.payload).where(
        calls.c.tool == sa.bindparam("tool"),
        sa.or_(*(calls.c.outcome == sa.literal_column(f"'{outcome}'") for outcome in _MAYBE)),
        calls.c.outcome != sa.literal_column("'ok'"),  # the condition of the index
        calls.c.account.concat("") == sa.bindparam("account"),
        calls.c.conversation != sa.bindparam("here"),
        calls.c.payload.is_not(None),
    )
)


def elsewhere(connection: sa.Connection, header: Header, tool: str) -> list[Doubt]:
    rows = _ELSEWHERE.run(connection, {"tool": tool, "account": header.account, "here": header.id})
    found = []
    for conversation, outcome, started_at, payload in rows.fetchall():
        vault = Vault(Redactor(), salt="")
        vault.load(conversations.load_secrets(connection, conversation))
        found.append(Doubt(conversation, outcome, started_at or 0, vault.reveal(json.loads(payload))))
    return found

"""Stores the results that come after their run: of a deferred call, once, and of one that had timed out."""

from collections.abc import Callable, Sequence

import sqlalchemy as sa

from toolrail.core import events as e
from toolrail.core.lifecycle import STAGES
from toolrail.core.state import Header
from toolrail.errors import ConflictError, NotFoundError
from toolrail.journal.db.database import Database
from toolrail.journal.db.encryption import keyring_of
from toolrail.journal.db.tables import calls
from toolrail.journal.log import conversations
from toolrail.options import TEXT
from toolrail.privacy.vault import Vault


def conversation_of(connection: sa.Connection, call: str, agent: str) -> str:
    TEXT.check("`call_id`", call)
    query = sa.select(calls.c.conversation, calls.c.agent).where(calls.c.id == call)
    found = connection.execute(query).first() if call.isprintable() else None
    if found is None:
        raise NotFoundError(f"There is no call {call!r}.")
    if found.agent != agent:
        raise conversations.OtherAgentError("call", call)
    return str(found.conversation)


def record(connection: sa.Connection, conversation: str, finished: e.CallFinished, vault: Vault) -> bool:
    """Posts a result. The same one again does nothing. Returns whether the call's tool is still running."""
    conversations.find(connection, conversation, lock=True)
    row = connection.execute(sa.select(calls).where(calls.c.id == finished.call)).one()
    stage, mark = (
        STAGES[row.outcome],
        keyring_of(connection).keyed_hash(f"{finished.outcome} {finished.text}"),
    )
    if row.completion is None and (stage.acted == "maybe" or row.resolved_by):
        connection.execute(calls.update().where(calls.c.id == row.id).values(completion=mark))
        conversations.post(connection, conversation, finished)
        conversations.save_secrets(connection, conversation, vault.unsaved)
    elif row.completion is None:
        raise ConflictError(f"Call {row.id} waits for no result: its outcome is '{row.outcome}'.")
    elif row.completion != mark:
        raise ConflictError(f"Call {row.id} has already been completed, with another result.")
    return stage.is_in_hand


def post_late(
    database: Database,
    conversation: str,
    results: Sequence[Callable[[Vault], e.CallFinished]],
    new_vault: Callable[[Header], Vault],
) -> None:
    """Posts results that their own driver could not record. Each is redacted with the vault as it is now."""
    redacted = []
    for result in results:
        with database.reading() as connection:
            header = conversations.find(connection, conversation)
            vault = conversations.load_vault(connection, conversation, new_vault(header))
        redacted.append((result(vault), vault))  # that can take seconds, so no writer waits for it
    with database.writing() as connection:
        conversations.find(connection, conversation, lock=True)
        for finished, vault in redacted:
            # After an erasure the id may be another conversation's, which must get nothing of this one.
            if conversations.has_call(connection, conversation, finished.call):
                conversations.post(connection, conversation, finished)
                conversations.save_secrets(connection, conversation, vault.unsaved)

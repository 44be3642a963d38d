"""Stores the result of a deferred call, once."""

import sqlalchemy as sa

from toolrail.core import events as e
from toolrail.core.lifecycle import STAGES
from toolrail.errors import ConflictError, NotFoundError
from toolrail.journal import conversations
from toolrail.journal.encryption import keyring_of
from toolrail.journal.tables import calls
from toolrail.options import TEXT
from toolrail.privacy.vault import Vault


def conversation_of(connection: sa.Connection, call: str) -> str:
    TEXT.check("`call_id`", call)
    query = sa.select(calls.c.conversation).where(calls.c.id == call)
    found = connection.scalar(query) if call.isprintable() else None
    if found is None:
        raise NotFoundError(f"There is no call {call!r}.")
    return str(found)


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

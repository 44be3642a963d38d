"""Reads a conversation without taking it from its driver."""

from collections.abc import Callable, Iterator

from toolrail.core import events as e
from toolrail.core.state import Header
from toolrail.journal.db.database import Database
from toolrail.journal.log import checkpoints, conversations
from toolrail.privacy.vault import Vault
from toolrail.views.snapshot import Snapshot

NewVault = Callable[[Header], Vault]


def read(
    database: Database, new_vault: NewVault, conversation: str, agent: str | None, about: str | None = None
) -> Snapshot:
    """For a reader who only cares `about` one message or call, it may begin at the last checkpoint."""
    with database.reading() as connection:
        header = conversations.find(connection, conversation, agent)
        snapshot = Snapshot(header, new_vault(header))
        if about is not None:
            state = checkpoints.load(connection, header)
            if not checkpoints.lacks(connection, header, state, [about]):
                snapshot.state = state
    for _ in news(database, snapshot):
        pass
    return snapshot


def news(database: Database, snapshot: Snapshot) -> Iterator[e.Event]:
    """Reads what was stored after a snapshot. Each event is folded in as it is yielded."""
    id = snapshot.header.id
    # In this order, whatever one read mentions is found by the next, even while a run goes on.
    with database.reading() as connection:
        posted = conversations.mail(connection, id)
        entries = conversations.entries(connection, id, snapshot.state.seq)
        snapshot.vault.load(conversations.load_secrets(connection, id))
        snapshot.header = conversations.find_again(connection, snapshot.header)
    snapshot.posted = posted
    return snapshot.extend(entries)

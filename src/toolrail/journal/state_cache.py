"""Recent conversations, so that the next message neither folds a long one again nor loads its vault."""

import threading
from collections import OrderedDict
from dataclasses import dataclass, field

import sqlalchemy as sa

from toolrail.core.state import Header, State
from toolrail.journal import conversations
from toolrail.privacy.vault import Vault

KEPT = 64


@dataclass
class Loaded:
    """What a process has read of a conversation."""

    vault: Vault
    state: State = field(default_factory=State)
    secrets: int | None = None
    """The last batch of secrets that the vault has."""

    def load_secrets(self, connection: sa.Connection, header: Header) -> None:
        """Gives the vault the personal values that were stored since it last got any."""
        if self.secrets != header.secrets:
            self.vault.load(conversations.load_secrets(connection, header.id, self.secrets))
            self.secrets = header.secrets


class StateCache:
    """Holds what was read of the conversations that were driven last."""

    def __init__(self) -> None:
        self._kept: OrderedDict[tuple[str, str], Loaded] = OrderedDict()
        self._guard = threading.Lock()

    def take(self, header: Header) -> Loaded | None:
        """The salt tells a conversation from another of the same id, after an erasure or a restore."""
        with self._guard:
            loaded = self._kept.pop((header.id, header.salt), None)
        return loaded if loaded and loaded.state.seq <= header.seq else None

    def keep(self, header: Header, loaded: Loaded) -> None:
        """The state is all committed, and its driver is done with it."""
        with self._guard:
            self._kept[header.id, header.salt] = loaded
            if len(self._kept) > KEPT:
                self._kept.popitem(last=False)

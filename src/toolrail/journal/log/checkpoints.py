"""Caches a long conversation's state, so that taking it up costs the same at any age.

A checkpoint is no stored format: it counts only for the very code that wrote it. Any other release folds the
events again, and so does whoever needs a message or a call that the checkpoint has left out.
"""

import hashlib
import io
import pickle
import sys
import threading
import zlib
from collections import Counter, OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from toolrail import core
from toolrail.core import trimming
from toolrail.core.state import Header, State
from toolrail.journal.db.database import upsert
from toolrail.journal.db.tables import calls, checkpoints, old_messages
from toolrail.journal.log import conversations
from toolrail.privacy.vault import Vault

EVERY = 200
"""Events between two checkpoints."""


@cache
def _code() -> str:
    sources = [path.read_bytes() for path in sorted(Path(core.__file__).parent.rglob("*.py"))]
    return hashlib.sha256(b"".join([version("toolrail").encode(), *sources])).hexdigest()[:32]


class _Reader(pickle.Unpickler):
    """Builds only the plain classes of `core`, so a row can never make this process run anything."""

    def find_class(self, module: str, name: str) -> Any:
        found = getattr(sys.modules.get(module), name, None)
        if found is Counter or (isinstance(found, type) and found.__module__.startswith("toolrail.core.")):
            return found
        raise pickle.UnpicklingError(f"{module}.{name} is not part of a state")


def load(connection: sa.Connection, header: Header) -> State:
    """The checkpoint, or an empty state if there is none that can be used."""
    if header.seq < EVERY:
        return State()
    query = sa.select(checkpoints.c.state).where(
        checkpoints.c.conversation == header.id, checkpoints.c.code == _code()
    )
    stored = connection.scalar(query)
    try:
        state = _Reader(io.BytesIO(zlib.decompress(stored or b""))).load()
    except Exception:  # it is missing or damaged, and the events are the truth
        return State()
    return state if isinstance(state, State) else State()


def save_if_due(connection: sa.Connection, header: Header, state: State) -> None:
    """Trims the state, which must be all committed, and stores it."""
    if state.run or state.seq - state.checkpoint_seq < EVERY:
        return
    if gone := [{"conversation": header.id, "id": id} for id in trimming.trim(state)]:
        connection.execute(upsert(connection, old_messages).on_conflict_do_nothing(), gone)
    values = {"code": _code(), "state": zlib.compress(pickle.dumps(state, protocol=5), level=1)}
    insert = upsert(connection, checkpoints).values(conversation=header.id, **values)
    connection.execute(insert.on_conflict_do_update(index_elements=["conversation"], set_=values))


def lacks(connection: sa.Connection, header: Header, state: State, ids: Iterable[str]) -> bool:
    """Whether any of these is a message or a call that was trimmed from the state."""
    if not state.whole_since:
        return False
    wanted = [id for id in ids if not (state.received(id) or trimming.has_whole(state, id))]
    is_message = sa.exists().where(old_messages.c.conversation == header.id, old_messages.c.id.in_(wanted))
    is_call = sa.exists().where(calls.c.conversation.concat("") == header.id, calls.c.id.in_(wanted))
    return bool(wanted and connection.scalar(sa.select(is_message | is_call)))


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

"""Reads a conversation as another process writes it."""

import asyncio
import contextlib
from collections.abc import Iterator

from toolrail.core import events as e
from toolrail.core import fold
from toolrail.core.state import State
from toolrail.journal import conversations, progress
from toolrail.journal.conversations import Header
from toolrail.journal.database import Database
from toolrail.privacy.vault import Vault
from toolrail.runtime import vaults
from toolrail.runtime.entry import Runtime

POLL_SECONDS = 0.05


class Watch:
    """One query at a time for all who wait on a journal, however many they are."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiting: dict[asyncio.Future[None], tuple[str, int]] = {}
        self._polling: asyncio.Task[None] | None = None

    async def moved_on(self, conversation: str, seq: int) -> None:
        """Also returns if the conversation is gone or the journal fails. The next read says which."""
        moved = asyncio.get_running_loop().create_future()
        self._waiting[moved] = (conversation, seq)
        if self._polling is None or self._polling.done():
            self._polling = asyncio.create_task(self._poll())
        try:
            await moved
        finally:
            del self._waiting[moved]

    async def aclose(self) -> None:
        for moved in self._waiting:
            moved.cancel()
        if self._polling:
            await self._polling

    async def _poll(self) -> None:
        while waiting := dict(self._waiting):
            positions = {}
            with contextlib.suppress(Exception):
                positions = await self._database.run(self._positions, {id for id, _ in waiting.values()})
            for moved, (conversation, seq) in waiting.items():
                if positions.get(conversation) != seq and not moved.done():
                    moved.set_result(None)
            await asyncio.sleep(POLL_SECONDS)

    def _positions(self, ids: set[str]) -> dict[str, int]:
        with self._database.reading() as connection:
            return progress.positions(connection, ids)


class Follower:
    """A conversation's state and vault, kept up to date from new entries alone."""

    header: Header
    vault: Vault

    def __init__(self, runtime: Runtime, conversation: str) -> None:
        self._runtime = runtime
        self.conversation = conversation
        self.state = State()

    async def catch_up(self) -> None:
        self.header, self.state, self.vault = await self._runtime.read(self.conversation)

    async def news(self) -> Iterator[e.Event]:
        """Each event is folded into the state as it is yielded."""
        self.header, entries, secrets = await self._runtime.database.run(self._read)
        self.vault = vaults.load(self._runtime.new_vault(self.header), secrets)
        return map(self._fold, entries)

    def _fold(self, entry: e.Entry) -> e.Event:
        fold.apply(self.state, entry)
        return entry.event

    def _read(self) -> tuple[Header, list[e.Entry], list[conversations.Secret]]:
        with self._runtime.database.reading() as connection:
            return (
                conversations.find(connection, self.conversation),
                conversations.entries(connection, self.conversation, self.state.seq),
                conversations.load_secrets(connection, self.conversation),
            )

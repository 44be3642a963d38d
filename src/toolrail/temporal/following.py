"""Waits for another process to write to a conversation."""

import asyncio
import contextlib

from toolrail.journal.store import Store

POLL_SECONDS = 0.05


class Watch:
    """One query at a time for all who wait on a journal, however many they are."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._waiting: dict[asyncio.Future[None], tuple[int, int]] = {}
        self._polling: asyncio.Task[None] | None = None

    async def moved_on(self, number: int, seq: int) -> None:
        """Waits until a conversation is past `seq`, or is gone, or the journal fails. A read says which."""
        moved = asyncio.get_running_loop().create_future()
        self._waiting[moved] = (number, seq)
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
                positions = await asyncio.to_thread(self._store.positions, {it for it, _ in waiting.values()})
            for moved, (number, seq) in waiting.items():
                if positions.get(number) != seq and not moved.done():
                    moved.set_result(None)
            await asyncio.sleep(POLL_SECONDS)

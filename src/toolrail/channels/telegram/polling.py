"""Long polling, in which an update is acknowledged only once it is stored."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from telegram import Update

from toolrail.channels.telegram.api import Api
from toolrail.config.destinations import DeliveryError
from toolrail.core.backoff import Backoff
from toolrail.errors import JournalError
from toolrail.logs import log

BACKOFF = Backoff.doubling(1, 60)
PATIENCE = 1.0
"""Seconds to wait for a slow update, such as a large file, before looking for other people's."""


class Poller:
    """Hands each update to `store`, one at a time for each sender. If that raises `JournalError`, the
    update is not acknowledged, and is handed over again."""

    def __init__(self, api: Api, store: Callable[[int, Update], Awaitable[None]]) -> None:
        self._api, self._store = api, store
        self._offset: int | None = None
        self._storing: dict[int, asyncio.Task[None]] = {}
        """By update, until Telegram no longer offers it."""

    async def run(self) -> None:
        failures = 0
        try:
            while True:
                try:
                    await self._poll()
                    failures = 0
                except (DeliveryError, JournalError) as error:
                    failures += 1
                    wait = max(
                        BACKOFF.after(failures), error.retry_after if isinstance(error, DeliveryError) else 0
                    )
                    log.warning("Updates cannot be taken in; trying again in %.0f s. %s", wait, error)
                    await asyncio.sleep(wait)
        finally:
            for task in self._storing.values():
                task.cancel()
            await asyncio.gather(*self._storing.values(), return_exceptions=True)

    async def _poll(self) -> None:
        self._begin(await self._api.updates(self._offset))
        if not self._storing:
            self._offset = None  # after a week of silence, Telegram may go on from a lower id
            return
        await asyncio.wait(self._storing.values(), timeout=PATIENCE)
        open = [id for id, task in self._storing.items() if not task.done() or task.exception()]
        self._offset = min(open, default=max(self._storing) + 1)
        if any(self._storing[id].done() for id in open):
            await self._start_over()

    def _begin(self, updates: Sequence[Update]) -> None:
        known, self._storing = self._storing, {}
        latest: dict[int | None, asyncio.Task[None]] = {}
        for update in updates:
            sender = update.effective_user.id if update.effective_user else None
            task = known.get(update.update_id) or asyncio.create_task(self._after(latest.get(sender), update))
            latest[sender] = self._storing[update.update_id] = task

    async def _after(self, earlier: asyncio.Task[None] | None, update: Update) -> None:
        if earlier:
            await earlier  # and fails with it, so that no message overtakes another
        if update.effective_user:
            await self._store(update.effective_user.id, update)

    async def _start_over(self) -> None:
        """Forgets the updates that failed, so that they are begun again, and raises the first error."""
        await asyncio.wait(self._storing.values())
        errors = {id: error for id, task in self._storing.items() if (error := task.exception())}
        for id in errors:
            del self._storing[id]
        raise errors[min(errors)]

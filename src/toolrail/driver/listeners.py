"""Hands events to the application, in order, without letting it break a run."""

import asyncio
import inspect
from collections.abc import Awaitable

from toolrail.config.settings import OnEvent
from toolrail.events import Event
from toolrail.logs import log


class Listeners:
    """An async callback runs beside the run, so it may be slow, and may decide an approval itself."""

    def __init__(self, *callbacks: OnEvent | None) -> None:
        self._callbacks = [callback for callback in callbacks if callback]
        self._queue: asyncio.Queue[Awaitable[object] | None] = asyncio.Queue()
        self._worker: asyncio.Task[None] | None = None

    def __bool__(self) -> bool:
        return bool(self._callbacks)

    def emit(self, event: Event) -> None:
        for callback in self._callbacks:
            try:
                pending = callback(event)
            except Exception as error:
                _complain(error)
                continue
            if inspect.isawaitable(pending):
                self._worker = self._worker or asyncio.create_task(self._work())
                self._queue.put_nowait(pending)

    async def __aenter__(self) -> "Listeners":
        return self

    async def __aexit__(self, *_: object) -> None:
        """Waits for what is queued, also after an error: an approval's announcement must not be lost."""
        self._callbacks = []
        if self._worker:
            self._queue.put_nowait(None)
            await self._worker

    async def _work(self) -> None:
        while pending := await self._queue.get():
            try:
                await pending
            except Exception as error:
                _complain(error)


def _complain(error: Exception) -> None:
    place = inspect.trace()[-1]
    log.error(
        "on_event raised %s at %s:%s; the run goes on.", type(error).__name__, place.filename, place.lineno
    )

"""Results that their own run could not record: it had timed out, was displaced, or lost the journal."""

import contextlib
import threading
from collections.abc import Awaitable, Callable
from functools import partial

from toolrail.core.backoff import Backoff
from toolrail.driver.driver import LateResult
from toolrail.errors import AccessError, JournalError, NotFoundError, ToolrailError
from toolrail.journal.store import Store
from toolrail.logs import log
from toolrail.runtime import background

EVERY_SECOND = Backoff((1,))
PATIENCE = 3600.0
"""Seconds to keep trying a journal that is down. After that the outcome stays unknown."""


class LateResults:
    """Keeps late results in memory until the mailbox has taken them."""

    def __init__(self, store: Store, posted: Callable[[str], Awaitable[None]]) -> None:
        self._store, self._posted = store, posted
        self._waiting: dict[str, list[LateResult]] = {}
        self._guard, self._posting = threading.Lock(), threading.Lock()

    def deliver(self, conversation: str, result: LateResult) -> None:
        """Takes a late result. It works from any thread, also once the run's own loop has closed."""
        with self._guard:
            self._waiting.setdefault(conversation, []).append(result)
        background.submit(self._keep_trying(conversation))

    def post(self, conversation: str) -> None:
        """Puts what waits into the mailbox. It blocks, and is also called before a conversation is taken."""
        if conversation not in self._waiting:
            return
        with self._posting:
            results = self._waiting.get(conversation, []).copy()
            with contextlib.suppress(AccessError, NotFoundError):  # erased meanwhile
                self._store.post_late(conversation, results)
            with self._guard:
                if rest := self._waiting.pop(conversation, [])[len(results) :]:
                    self._waiting[conversation] = rest

    async def post_all(self) -> None:
        """One more try, for a process that may be about to exit."""
        for conversation in list(self._waiting):
            try:
                await self._store.run(self.post, conversation)
            except JournalError:
                log.error(
                    "A call in conversation %s has a result that the journal cannot take. "
                    "If this process ends first, its outcome will be unknown.",
                    conversation,
                )

    async def _keep_trying(self, conversation: str) -> None:
        if not await EVERY_SECOND.until(partial(self._try, conversation), PATIENCE):
            log.error("A late result in conversation %s could not be stored yet.", conversation)

    async def _try(self, conversation: str) -> bool:
        try:
            await self._store.run(self.post, conversation)
            await self._posted(conversation)
        except ToolrailError as error:
            return isinstance(error, AccessError | NotFoundError)  # erased meanwhile
        return True

"""Results that their own run could not record: it had timed out, was displaced, or lost the journal."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Awaitable, Callable

from toolrail.core.state import Header
from toolrail.driver.driver import LateResult
from toolrail.errors import AccessError, JournalError, NotFoundError, ToolrailError
from toolrail.journal import conversations
from toolrail.journal.database import Database
from toolrail.logs import log
from toolrail.privacy.vault import Vault
from toolrail.runtime import background_loop

PATIENCE = 3600.0
"""Seconds to keep trying a journal that is down. After that the outcome stays unknown."""


class LateResults:
    """Keeps late results in memory until the mailbox has taken them."""

    def __init__(
        self,
        database: Database,
        new_vault: Callable[[Header], Vault],
        posted: Callable[[str], Awaitable[None]],
    ) -> None:
        self._database, self._new_vault, self._posted = database, new_vault, posted
        self._waiting: dict[str, list[LateResult]] = {}
        self._guard, self._posting = threading.Lock(), threading.Lock()

    def deliver(self, conversation: str, result: LateResult) -> None:
        """Takes a late result. It works from any thread, also once the run's own loop has closed."""
        with self._guard:
            self._waiting.setdefault(conversation, []).append(result)
        background_loop.submit(self._keep_trying(conversation))

    def post(self, conversation: str) -> None:
        """Puts what waits into the mailbox. It blocks, and is also called before a conversation is taken."""
        if conversation not in self._waiting:
            return
        with self._posting:
            results = self._waiting.get(conversation, []).copy()
            with contextlib.suppress(AccessError, NotFoundError):  # erased meanwhile
                self._store(conversation, results)
            with self._guard:
                if rest := self._waiting.pop(conversation, [])[len(results) :]:
                    self._waiting[conversation] = rest

    async def post_all(self) -> None:
        """One more try, for a process that may be about to exit."""
        for conversation in list(self._waiting):
            try:
                await self._database.run(self.post, conversation)
            except JournalError:
                log.error(
                    "A call in conversation %s has a result that the journal cannot take. "
                    "If this process ends first, its outcome will be unknown.",
                    conversation,
                )

    def _store(self, conversation: str, results: list[LateResult]) -> None:
        with self._database.writing() as connection:
            header = conversations.find(connection, conversation, lock=True)
            for result in results:
                vault = self._new_vault(header)
                vault.load(conversations.load_secrets(connection, conversation))
                finished = result(vault)
                # After an erasure the id may be another conversation's, which must get nothing of this one.
                if conversations.has_call(connection, conversation, finished.call):
                    conversations.post(connection, conversation, finished)
                    conversations.save_secrets(connection, conversation, vault.unsaved)

    async def _keep_trying(self, conversation: str) -> None:
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            try:
                await self._database.run(self.post, conversation)
                return await self._posted(conversation)
            except (AccessError, NotFoundError):
                return None
            except ToolrailError:
                await asyncio.sleep(1)
        log.error("A late result in conversation %s could not be stored yet.", conversation)
        return None

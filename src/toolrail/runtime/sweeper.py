"""The one loop that finds due work: a run to finish, an expiry, another process's decision, a delivery."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import NamedTuple

from toolrail.core.backoff import Backoff
from toolrail.driver.shutdown import StoppedError
from toolrail.errors import ToolrailError
from toolrail.logs import log_without_text
from toolrail.runtime.runtime import Runtime

SWEEP_SECONDS = 2.0
MAX_RESUMING = 32
LONGEST_PAUSE = 300


class _Failing(NamedTuple):
    """A conversation that could not be resumed so many times, and rests `until` a time."""

    failures: int
    until: float


class Sweeper:
    """Hands each conversation that `find` names to `resume`. One that fails waits longer each time.

    It looks every few seconds, and at once when the journal tells of mail. It also has deliveries sent.
    """

    def __init__(
        self,
        find: Callable[[], Awaitable[Iterable[str]]],
        resume: Callable[[str], Awaitable[object]],
        runtime: Runtime,
    ) -> None:
        self._find, self._resume, self._deliveries = find, resume, runtime.deliveries
        self._resuming: dict[str, asyncio.Task[None]] = {}
        self._failing: dict[str, _Failing] = {}
        self._room = asyncio.Semaphore(MAX_RESUMING)
        self._has_mail = asyncio.Event()
        jobs = self._note_pools(runtime), self._listen(runtime), self._keep_sweeping()
        self._jobs = list(map(asyncio.create_task, jobs))

    async def aclose(self) -> None:
        tasks = [*self._jobs, *self._resuming.values()]
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)

    async def _note_pools(self, runtime: Runtime) -> None:
        with contextlib.suppress(ToolrailError):  # the first message does that too
            await runtime.note_pools()

    async def _listen(self, runtime: Runtime) -> None:
        with contextlib.suppress(ToolrailError):  # the sweep reports that
            await runtime.store.listen(self._has_mail.set)

    async def _keep_sweeping(self) -> None:
        while True:
            self._has_mail.clear()
            self._deliveries.sweep()
            try:
                self._start(await self._find())
            except Exception as error:
                log_without_text("Due work cannot be looked up", error)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(SWEEP_SECONDS):
                    await self._has_mail.wait()

    def _start(self, due: Iterable[str]) -> None:
        now = time.monotonic()
        self._failing = {id: it for id, it in self._failing.items() if now < it.until + LONGEST_PAUSE}
        for conversation in due:
            failing = self._failing.get(conversation)
            if conversation not in self._resuming and (failing is None or failing.until <= now):
                self._resuming[conversation] = asyncio.create_task(self._try(conversation))

    async def _try(self, conversation: str) -> None:
        try:
            async with self._room:
                await self._resume(conversation)
        except StoppedError:
            pass
        except Exception as error:
            failures = self._failing.get(conversation, _Failing(0, 0)).failures + 1
            pause = Backoff.doubling(min(2 * SWEEP_SECONDS, LONGEST_PAUSE), LONGEST_PAUSE).after(failures)
            self._failing[conversation] = _Failing(failures, time.monotonic() + pause)
            log_without_text(f"Conversation {conversation!r} could not be resumed", error)
        finally:
            del self._resuming[conversation]

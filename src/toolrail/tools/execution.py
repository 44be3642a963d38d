"""Runs a tool under its timeout and retries, and says how much is known about what it did."""

import asyncio
import contextlib
import contextvars
import inspect
import threading
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Literal, NamedTuple

from toolrail.core.backoff import Backoff
from toolrail.errors import SetupError, ToolError, TransientError
from toolrail.options import is_async
from toolrail.tools import threads
from toolrail.tools.definition import Tool
from toolrail.tools.failures import is_transient, refusal

BACKOFF = Backoff.doubling(0.2, 8, jitter=0.5)

Kind = Literal["returned", "refused", "unavailable", "crashed", "timeout", "cancelled"]


class ToolEnding(NamedTuple):
    """How the attempts at one call ended."""

    kind: Kind
    value: Any
    error: BaseException | None
    in_doubt: bool
    """A side effect may have happened, and nothing says whether."""
    attempts: int
    latency_ms: float


class Attempt:
    """Users' code, in a task or in a thread of its own, which nobody has to wait for."""

    def __init__(self, work: Callable[[], Any], *, is_async: bool) -> None:
        self.result: tuple[Any, BaseException | None] | None = None
        self._loop = asyncio.get_running_loop()
        self._finished = asyncio.Event()
        self._guard = threading.Lock()
        self._on_late: Callable[[Any, BaseException | None], None] | None = None
        self._task: asyncio.Task[None] | None = None
        if is_async:
            self._spawn(work)
        else:
            threads.start(partial(contextvars.copy_context().run, self._block, work))

    async def wait(self, seconds: float) -> None:
        timer = self._loop.call_later(seconds, self._finished.set)
        try:
            await self._finished.wait()
        finally:
            timer.cancel()

    def abandon(
        self, on_late: Callable[[Any, BaseException | None], None] = lambda *_: None, *, grace: float = 0
    ) -> bool:
        """Stops waiting, and cancels a task after `grace` seconds. False if it has a result after all."""
        with self._guard:
            if self.result is not None:
                return False
            self._on_late = on_late
        if self._task and grace > 0:
            self._loop.call_later(grace, self._task.cancel)
        elif self._task:
            self._task.cancel()
        return True

    def _spawn(self, work: Callable[[], Any]) -> None:
        if self._on_late is None:
            self._task = self._loop.create_task(self._await(work))
            _running.add(self._task)
            self._task.add_done_callback(_running.discard)

    async def _await(self, work: Callable[[], Any]) -> None:
        try:
            self._finish(await work(), None)
        except (Exception, SystemExit, asyncio.CancelledError, BaseExceptionGroup) as error:
            self._finish(None, error)
        self._finished.set()

    def _block(self, work: Callable[[], Any]) -> None:
        then: Callable[[], None] = self._finished.set
        try:
            value = work()
        except BaseException as error:
            self._finish(None, error)
        else:
            if inspect.isawaitable(value):  # a plain wrapper around an async function
                then = lambda: self._spawn(lambda: value)  # noqa: E731
            else:
                self._finish(value, None)
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(then)

    def _finish(self, value: Any, error: BaseException | None) -> None:
        with self._guard:
            self.result = (value, error)
        if self._on_late:
            self._on_late(value, error)


_running: set[asyncio.Task[None]] = set()  # the loop keeps only weak references


class Execution:
    """All the attempts at one call.

    `prepare` gives the work of each attempt. `in_doubt` starts true when it is run again after a crash.
    """

    def __init__(
        self,
        tool: Tool,
        prepare: Callable[[], Awaitable[Callable[[], Any]]],
        *,
        in_doubt: bool,
        on_late: Callable[[ToolEnding], None],
    ) -> None:
        self._tool, self._prepare, self._in_doubt, self._on_late = tool, prepare, in_doubt, on_late
        self._attempt: Attempt | None = None
        self._attempts = 0
        self._began = time.monotonic()
        self._ending: ToolEnding | None = None

    async def run(self) -> ToolEnding:
        self._began = time.monotonic()
        deadline = self._began + self._tool.timeout
        while True:
            try:
                work = await self._prepare()
            except SetupError as error:
                self._ending = self._end("unavailable", None, error, in_doubt=self._in_doubt)
                return self._ending
            self._attempts += 1
            self._attempt = Attempt(work, is_async=self._tool.is_async)
            await self._attempt.wait(deadline - time.monotonic())
            if self._attempt.result is None:
                return self.stop("timeout")
            ending = self._judge(*self._attempt.result)
            self._attempt, self._in_doubt = None, ending.in_doubt
            pause = BACKOFF.after(self._attempts)
            spent = self._attempts >= self._tool.attempts or time.monotonic() + pause >= deadline
            if ending.kind != "unavailable" or spent:
                self._ending = ending
                return ending
            await asyncio.sleep(pause)

    def stop(self, kind: Literal["timeout", "cancelled"]) -> ToolEnding:
        """Gives up waiting. An attempt that is under way may still report to `on_late`."""
        if self._ending is None:
            attempt = self._attempt
            if attempt is None:
                self._ending = self._end(kind, None, None, in_doubt=self._in_doubt)
            elif attempt.abandon(self._late, grace=self._grace()):
                self._ending = self._end(kind, None, None, in_doubt=True)
            else:
                assert attempt.result is not None
                self._ending = self._judge(*attempt.result)
        return self._ending

    @property
    def attempt(self) -> Attempt | None:
        """The one that is under way, or that was abandoned."""
        return self._attempt

    def _grace(self) -> float:
        """A side effect that has started keeps all its time, whoever was waiting for it."""
        return 0 if self._tool.effect == "read" else self._began + self._tool.timeout - time.monotonic()

    def _late(self, value: Any, error: BaseException | None) -> None:
        ending = self._judge(value, error)
        if self._tool.effect != "read" and not ending.in_doubt:
            self._on_late(ending)

    def _judge(self, value: Any, error: BaseException | None) -> ToolEnding:
        if error is None:
            return self._end("returned", value, None, in_doubt=False)
        if isinstance(error, TransientError):
            return self._end("unavailable", None, error, in_doubt=self._in_doubt)
        if not isinstance(error, ToolError):
            error = refusal(error, self._tool.errors, acts=self._tool.effect != "read") or error
        if isinstance(error, ToolError):
            # A refusal speaks for this attempt alone. An earlier one may still have acted.
            return self._end("crashed" if self._in_doubt else "refused", None, error, in_doubt=self._in_doubt)
        repeatable = self._tool.effect != "write" and is_transient(error)
        return self._end("unavailable" if repeatable else "crashed", None, error, in_doubt=True)

    def _end(self, kind: Kind, value: Any, error: BaseException | None, *, in_doubt: bool) -> ToolEnding:
        latency_ms = round((time.monotonic() - self._began) * 1000, 2)
        return ToolEnding(
            kind, value, error, in_doubt and self._tool.effect != "read", self._attempts, latency_ms
        )


async def ask(function: Callable[..., Any], *arguments: object, seconds: float) -> Any:
    """Calls a function of the application's, sync or async, without blocking the loop or waiting for ever."""
    attempt = Attempt(partial(function, *arguments), is_async=is_async(function))
    try:
        await attempt.wait(seconds)
    finally:
        attempt.abandon()
    if attempt.result is None:
        raise TimeoutError(f"a check took more than {seconds:g} s")
    answer, error = attempt.result
    if error is not None:
        raise error if isinstance(error, Exception) else RuntimeError(f"a check raised {error!r}")
    return answer

"""`ctx.deps`: what the agent's `deps_factory` gives, and when it is entered and left.

A context manager may be a transaction, so what a side effect did through it can be rolled back until it is
left. Therefore:

- It is entered when the application's code first needs it, so a call's checks and its tool share it.
- Each attempt at a side effect takes it along, and leaves it before the result counts. That also holds for an
  attempt that nobody waits for any more. Whoever needs `deps` next gets a new one.
- It only ever sees the tool's own exception. Whatever else ends a run leaves it cleanly.
"""

import asyncio
import contextlib
import contextvars
import inspect
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from functools import partial
from typing import Any, TypeVar

from toolrail.tools import Context, threads
from toolrail.tools.execution import ask

T = TypeVar("T")

HOOK_SECONDS = 30.0
"""The time that `deps_factory` and `briefing` each get."""


class NotLeftError(Exception):
    """Leaving the context failed, so nobody knows whether the tool's work was kept."""


class Deps:
    """The `ctx.deps` of one agent, during one run."""

    def __init__(self, given: Any, factory: Callable[[Context], Any] | None) -> None:
        self.value = self._given = given
        self._factory = factory
        self.is_ready = factory is None
        self.context: OpenContext | None = None
        self._tokens: list[contextvars.Token[Any]] = []

    async def prepare(self, ctx: Context) -> None:
        """Calls the factory, and enters what it gives."""
        assert self._factory is not None
        made = await ask(self._factory, ctx, seconds=HOOK_SECONDS)
        if isinstance(made, AbstractAsyncContextManager | AbstractContextManager):
            context, before = OpenContext(made), contextvars.copy_context()
            made, after = await context.entered()
            # What the manager has set, such as the current tenant, must reach the tools.
            changed = [name for name in after if name not in before or before[name] is not after[name]]
            self._tokens += [name.set(after[name]) for name in changed]
            self.context = context
        self.value, self.is_ready = made, True

    def take(self) -> "OpenContext | None":
        """Gives the open context, if there is one, to a caller who will leave it."""
        context, self.context = self.context, None
        if context:
            self.value, self.is_ready = self._given, False
        return context

    async def close(self) -> None:
        while self._tokens:
            token = self._tokens.pop()
            with contextlib.suppress(ValueError):  # it was set in a task that has ended
                token.var.reset(token)
        if context := self.take():
            async with asyncio.timeout(HOOK_SECONDS):
                await asyncio.wrap_future(context.leave(None))


class OpenContext:
    """A context manager that any thread or task can leave.

    Many managers must be entered and left in the same thread or task, so each is held by one of its own.
    """

    def __init__(self, manager: AbstractAsyncContextManager[Any] | AbstractContextManager[Any]) -> None:
        self._entered: Future[tuple[Any, contextvars.Context]] = _uncancellable()
        self._cause: Future[BaseException | None] = _uncancellable()
        self._left: Future[None] = _uncancellable()
        if isinstance(manager, AbstractAsyncContextManager):
            self._task = asyncio.create_task(self._hold_async(manager))
        else:
            threads.start(partial(contextvars.copy_context().run, self._hold, manager))

    async def entered(self) -> tuple[Any, contextvars.Context]:
        """The manager's value, and the context variables as it has set them."""
        try:
            async with asyncio.timeout(HOOK_SECONDS):
                return await asyncio.wrap_future(self._entered)
        except BaseException:
            self.leave(None)
            raise

    def leave(self, cause: BaseException | None) -> Future[None]:
        """Starts to leave, cleanly or with a tool's exception. The future fails with `NotLeftError`."""
        self._cause.set_result(cause)
        return self._left

    def left_after(self, work: Callable[[], Any], *, is_async: bool) -> Callable[[], Any]:
        """An attempt that does `work` and then leaves, and so only succeeds once that is final."""

        def in_thread() -> Any:
            try:
                value = work()
            except BaseException as error:
                self.leave(error).result()
                raise
            if inspect.isawaitable(value):  # a plain wrapper around an async function
                return on_loop(lambda: value)
            self.leave(None).result()
            return value

        async def on_loop(begin: Callable[[], Awaitable[Any]]) -> Any:
            try:
                value = await begin()
            except BaseException as error:
                await asyncio.wrap_future(self.leave(error))
                raise
            await asyncio.wrap_future(self.leave(None))
            return value

        return partial(on_loop, work) if is_async else in_thread

    def _hold(self, manager: AbstractContextManager[Any]) -> None:
        with self._reporting(), manager as value:
            self._entered.set_result((value, contextvars.copy_context()))
            if cause := self._cause.result():
                raise cause

    async def _hold_async(self, manager: AbstractAsyncContextManager[Any]) -> None:
        with self._reporting():
            async with manager as value:
                self._entered.set_result((value, contextvars.copy_context()))
                if cause := await asyncio.wrap_future(self._cause):
                    raise cause

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            if not self._entered.done():
                self._entered.set_exception(error)
            elif not (self._cause.done() and error is self._cause.result()):
                failure = NotLeftError(f"Leaving the context of deps_factory raised {error!r}.")
                failure.__cause__ = error
                self._left.set_exception(failure)
                return
        self._left.set_result(None)


def _uncancellable() -> Future[T]:
    """A waiter that is cancelled must not cancel what others wait for too."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()
    return future
